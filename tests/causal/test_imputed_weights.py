import numpy as np
import pandas as pd
import pytest
from support import DATA

import veilfit
from veilfit.common.errors import PlanError

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.slow]

WHOLE = pd.read_csv(DATA / "rotterdam.csv")
HOLED = WHOLE.assign(
    age=WHOLE.age.mask(WHOLE.index % 4 == 0), size=WHOLE["size"].mask(WHOLE.index % 5 == 0)
)
DIED, TERMS = "Surv(dtime, death)", "age + size + meno + chemo"
FILLED = {"name": "filled", "model": "impute", "formula": f"~ hormon + {TERMS} + {DIED}"}
SCORE = {"name": "ps", "model": "propensity", "formula": f"hormon ~ {TERMS}"}
WEIGHTED = [
    {"name": "cox", "model": "cox", "formula": f"{DIED} ~ hormon"},
    {"name": "table", "model": "table1", "formula": f"hormon ~ {TERMS}"},
    {"name": "km", "model": "km", "formula": f"{DIED} ~ hormon", "grid": {"step": 90, "end": 3600}},
]


def run(rows, imputed=True, weighted=WEIGHTED, score=(), **top):
    analyses = [SCORE | dict(score), *(own | {"weighted_by": "ps"} for own in weighted)]
    if imputed:
        analyses[0] = {"imputed_by": "filled"} | analyses[0]
        analyses.insert(0, FILLED | {"imputations": 5, "iterations": 2})
    return veilfit.rehearse(rows, "era").run({"scheme": "masks", "analysis": analyses, **top})


def figures(fits):
    """Each with the size of a difference that would matter."""
    cox, curve = fits["cox"].coefficients["hormon"], fits["km"].curves["hormon[1]"]
    age = fits["table"].variables["age"]["groups"]["1"]
    return np.transpose(
        [
            (cox["estimate"], cox["se"]),
            (cox["se"], cox["se"] / 3),
            (curve["at"]["survival"][1], curve["at"]["se"][1]),
            (curve["at"]["se"][1], curve["at"]["se"][1] / 2),
            (curve["rmst"]["estimate"], curve["rmst"]["se"]),
            (curve["median"]["lower"], 400),
            (fits["km"].logrank["chisq"], 6),
            (age["mean"], 2),
            (fits["ps"].balance["age"]["after"], 0.15),
            (fits["ps"].effective_n["exposed"], 30),
        ]
    )


@pytest.fixture(scope="module")
def plain():
    return figures(run(WHOLE, imputed=False))


def test_without_a_missing_value_the_figures_are_the_plain_ones(plain):
    assert figures(run(WHOLE))[0] == pytest.approx(plain[0])


@pytest.mark.parametrize("sites_check", [True, False])
def test_weights_are_made_within_each_imputation(plain, sites_check):
    fits = run(HOLED, rules={"sites_check": sites_check})
    assert (np.abs(figures(fits)[0] - plain[0]) < plain[1]).all()
    # Neither column of the Cox model is imputed, so only its weights can vary.
    assert fits["cox"].between_covariance[0][0] > 0
    assert sum(fits["ps"].overlap["exposed"]) == pytest.approx(WHOLE.hormon.sum(), abs=10)
    for name in "ps", "cox", "table", "km":
        assert fits[name].n == len(WHOLE) and "5 imputations" in " ".join(
            fits[name]._view.methods()
        )


def test_refusals():
    with pytest.raises(PlanError, match="same imputations"):
        run(HOLED, weighted=[WEIGHTED[0] | {"imputed_by": "filled"}], score={"imputed_by": None})
    with pytest.raises(PlanError, match="lacks the outcome rtime"):
        run(HOLED, weighted=[WEIGHTED[2] | {"formula": "Surv(rtime, recur) ~ hormon"}])
    alone = WEIGHTED[1] | {"imputed_by": "filled"}
    with pytest.raises(PlanError, match="only beside weighted_by"):
        veilfit.rehearse(HOLED, "era").run({"analysis": [FILLED, alone]})
    by_size = run(HOLED, weighted=[WEIGHTED[2] | {"formula": f"{DIED} ~ size"}])
    assert "size is imputed" in by_size["km"].refused
