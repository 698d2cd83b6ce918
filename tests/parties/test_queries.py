"""Parties of one revision must ask and send the same, whichever release each of them runs."""

import json

import numpy as np
import pytest
from parties.queries import FROZEN_PLANS, QUERIES, asked

from veilfit.protocol.study import REVISION

REFREEZE = "run `python -m parties.queries` in tests/"


def alike(now, frozen):
    """`reals` has the cost, and then a size and a sum for each array. Rounding goes by the size."""
    if now["digest"] != frozen["digest"]:
        return False
    slack = 1e-5 * np.abs(frozen["reals"][1::2]).repeat(2) + 1e-7
    gaps = np.abs(np.subtract(now["reals"], frozen["reals"]))
    return gaps[0] <= 1e-6 * frozen["reals"][0] and (gaps[1:] <= slack).all()


@pytest.mark.slow
@pytest.mark.parametrize("plan", FROZEN_PLANS)
def test_queries_change_only_with_the_revision(plan):
    frozen = json.loads(QUERIES.read_text(encoding="utf-8"))
    assert frozen["revision"] == REVISION, f"The revision has changed, so {REFREEZE}."
    found = asked(plan)
    assert found.keys() == frozen[plan].keys(), f"The plans have changed, so {REFREEZE}."
    for name, now in found.items():
        advice = f"{name!r} has changed. If this revision is released, raise it. Then {REFREEZE}."
        was = frozen[plan][name]
        queries, frozen_queries = now.pop("queries"), was.pop("queries")
        assert now == was and queries.keys() == frozen_queries.keys(), advice
        assert all(alike(query, frozen_queries[step]) for step, query in queries.items()), advice
