"""Each site writes to its own slots, and only under the rule."""

from collections import Counter
from typing import Annotated, Any, NamedTuple

import numpy as np
import pytest

from veilfit.common import codec
from veilfit.plan.schema import Rules
from veilfit.sums import Counts, Model, NamedSum, PerSite, Reals, ask_each_site, rounds
from veilfit.sums.sum import OutsidePlan


class Own(NamedTuple):
    rows: Annotated[Any, Counts()]
    means: Annotated[Any, Reals("columns")]


class Means(NamedSum[Own], frozen=True):
    total = PerSite(Own)

    def own_part(self, model, rows, site):
        return Own(len(rows), rows.mean(axis=0)) if len(rows) >= 5 else None


class Toy(Model):
    gated = False

    def __init__(self, allowed):
        self.sizes, self.rules = {"columns": 2}, Rules(allow_site_results=allowed)
        self.with_halves([Means], lambda model, inputs: ask_each_site(model, Means()))


def test_each_part_comes_back_under_its_site_and_a_withheld_one_is_none():
    sites = [np.full((5, 2), 1.5), np.ones((4, 2)), np.zeros((6, 2))]
    found = rounds.run_in_clear(Toy(True), sites)
    assert found == {"1": [5, [1.5, 1.5]], "2": None, "3": [6, [0, 0]]}


def test_a_site_answers_only_under_the_rule():
    model = Toy(False)
    model.set_roster("abc")
    with pytest.raises(OutsidePlan):
        rounds.admit(model, codec.encode([Means()]), Counter(), {})
