"""What every model asks of the sites. `python -m parties.queries`, in tests/, freezes it anew."""

import json
from collections import Counter
from unittest import mock

import numpy as np
from parties.every_model import PLANS, site_frames
from parties.freeze import FROZEN

from veilfit.analyses import parse_plan
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables
from veilfit.privacy import noise
from veilfit.protocol.sketch import sketch
from veilfit.protocol.study import REVISION

QUERIES = FROZEN / "queries.json"
FROZEN_PLANS = "exact", "private", "cohort", "by site", "validated"
# Rounding may decide whether a fit takes one more step, so the later ones of a kind are left out.
_OF_EACH_KIND = 3


def _fixed_noise(sd, count):
    """In proportion to the real noise, so that a change in its size shows in the next query."""
    return np.rint(sd * np.cos(np.arange(count))).astype(np.int64)


def _one_eigenbasis(matrix, eigh=np.linalg.eigh):
    """Each LAPACK picks its own signs, and its own axes for equal eigenvalues. This picks one."""
    ramp = np.sqrt(np.arange(2, len(matrix) + 2))
    values, vectors = eigh(matrix + np.diag(1e-6 * np.abs(matrix).max(initial=0) * ramp))
    return values, vectors * np.sign(ramp @ vectors)


def asked(plan_name):
    """By analysis: its gate's lengths, its allowance, and its first queries of each kind."""
    sites = site_tables(site_frames(), None)
    stage = Stage(sites.complete(parse_plan(PLANS[plan_name])), sites.tables)
    lead, models = stage.coordinator, stage.study.models
    queries, seen, round = [{} for _ in models], Counter(), 0
    with (
        mock.patch.object(noise, "discrete_gaussian", _fixed_noise),
        mock.patch.object(np.linalg, "eigh", _one_eigenbasis),
    ):
        while lead.state.result_json is None:
            stage.trip()
            if lead.state.round == round:
                continue
            round = lead.state.round
            for index, sums in lead.agenda.queries.items():
                for query in sums:
                    kind = type(query).__name__
                    seen[index, kind] += 1
                    if (count := seen[index, kind]) <= _OF_EACH_KIND:
                        queries[index][f"{kind} {count}"] = _described(models[index], query)
    entries = json.loads(lead.state.result_json)["analyses"]
    return {
        model.name: {
            "allowance": {kind.__name__: most for kind, most in model.allowance.items()},
            "gate": [len(totals.get(index, b"")) for totals in lead.state.gate],
            "slots": _slots_of_single_rounds(entries[model.name]),
            "queries": queries[index],
        }
        for index, model in enumerate(models)
    }


def _slots_of_single_rounds(entry):
    """No later query shows what a total holds if it is opened once, at the end."""
    return [opened["slots"] for opened in entry["opened"] if opened["rounds"] == 1]


def _described(model, query):
    found = sketch({0: [query]})
    reals = [model.cost(query), *(value for pair in found.reals for value in pair)]
    return {"digest": found.digest.hex()[:16], "reals": [float(f"{real:.8g}") for real in reals]}


if __name__ == "__main__":
    frozen = {"revision": REVISION} | {name: asked(name) for name in FROZEN_PLANS}
    QUERIES.write_text(json.dumps(frozen) + "\n", encoding="utf-8")
