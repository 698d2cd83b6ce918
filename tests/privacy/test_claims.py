"""What a steward is told of a private analysis, and neighbours that random ones seldom are."""

from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from veilfit.analyses import build_models
from veilfit.analyses.private_regression.scores import Point
from veilfit.analyses.private_regression.sums import Refine
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.data.table import Table
from veilfit.privacy import noise
from veilfit.sums import SiteContext, rounds

GRID = {"step": 2, "end": 10}
ANALYSES = {
    "cox": {"formula": "Surv(time, event) ~ x", "grid": GRID, "baseline": "shared"},
    "km": {"formula": "Surv(time, event) ~ 1", "grid": GRID},
    "table1": {"formula": "~ x"},
    "fedavg": {"formula": "event ~ x", "family": "logistic"},
}


def built(model, **keys):
    keys = {"epsilon": 1, "columns": {"x": {"bounds": [-1, 1]}}} | ANALYSES[model] | keys
    return build_models(single_analysis_plan(model, keys))[0]


def test_the_first_person_with_two_rows_changes_nobody_elses_score():
    rng, model = np.random.default_rng(0), built("cox", cluster="id")
    singles = pd.DataFrame({"id": range(500), "x": rng.uniform(-1, 1, 500), "time": 5, "event": 1})
    person = pd.DataFrame({"id": [500, 500], "x": 0.0, "time": 1, "event": 0})
    query = Refine(Point(np.zeros(3), np.eye(3), 3.0, 3.0, 3.0, 3.0, np.zeros(5), np.full(5, 30.0)))
    rounds.admit(model, codec.encode([query]), Counter(), {})
    with mock.patch.object(noise, "discrete_gaussian", lambda _, n: np.zeros(n, np.int64)):
        without, with_person = (
            query.releases(model, 3)["score_or_tail"].open(
                query.at_site(
                    model, model.prepare(Table("site", frame)), SiteContext({}, 1, 3, b"")
                )
            )
            for frame in (singles, pd.concat([singles, person], ignore_index=True))
        )
    assert np.linalg.norm(with_person - without) <= 1


@pytest.mark.parametrize("model", ANALYSES)
def test_a_steward_is_told_when_epsilon_promises_less_than_it_seems(model):
    assert len(built(model).cautions) == 1
    assert "does not hold against any other site" in built(model, colluding=0).cautions[-1]
    assert "next to nothing" in built(model, epsilon=50).cautions[-1]
