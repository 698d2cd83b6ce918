"""Each family's slopes and curvatures, against differences of its loss."""

import numpy as np
import pytest
from scipy import stats

from veilfit.analyses import build_models, parse_plan
from veilfit.analyses.regression.sample import Basis, Block

ROWS, STEP = 40, 1e-5
SPLINE = {"knots": [0.3, 0.8, 1.5, 3]}
# The model, its outcome, its keys, and its parameters besides the linear predictors.
FAMILIES = [
    ("linear", "amount", {}, []),
    ("logistic", "event", {}, []),
    ("logistic", "share", {"weights": "trials"}, []),
    ("poisson", "count", {}, []),
    ("gamma", "amount", {}, []),
    *(("negbin", "count", {}, [root]) for root in (0, 0.01, 0.22, -0.23, 3)),
    ("ordinal", "level", {}, [-1, 0.2, 0.5]),
    ("multinomial", "level", {}, []),
    ("parametric", "Surv(time, event)", {}, [-0.5, 1.2]),
    ("parametric", "Surv(start, time, event)", SPLINE, [-0.5, 1.2, 0.05, -0.03]),
    # A step of the search may try a hazard that is negative.
    ("parametric", "Surv(start, time, event)", SPLINE, [-0.5, -0.01, 0.001, 0.002]),
]


def row_terms(model, outcome, keys, **responses):
    """The family's terms of some rows, as a function of their parameters; and its predictors."""
    analysis = {"name": "fit", "model": model, "formula": f"{outcome} ~ x", **keys}
    columns = {"level": {"levels": list("abcd")}}
    (built,) = build_models(parse_plan({"columns": columns, "analysis": [analysis]}))
    family, nothing = built.likelihood, np.zeros(0)
    basis = Basis(nothing, nothing, nothing, fixed=np.array([0.1, 0.9, *keys.get("knots", ())]))
    rows = Block(slice(None), None, responses, np.zeros(ROWS), np.ones(ROWS), basis)
    return lambda eta, extra: family.terms(rows, eta, np.array(extra, float)), family.predictors


@pytest.mark.parametrize(("model", "outcome", "keys", "extra"), FAMILIES)
def test_derivatives_equal_differences(model, outcome, keys, extra):
    rng = np.random.default_rng(0)
    time, event = rng.gamma(2, 0.7, ROWS), rng.integers(2, size=ROWS).astype(float)
    counts, levels = rng.geometric(0.2, ROWS) - 1.0, np.arange(ROWS) % 4.0
    y = {"event": event, "share": rng.random(ROWS), "count": counts, "level": levels}
    responses = {"y": y.get(outcome, time), "time": time, "event": event}
    if "start" in outcome:
        responses["start"] = time * rng.uniform(-0.3, 0.9, ROWS).clip(0)
    terms, predictors = row_terms(model, outcome, keys, **responses)
    eta = rng.normal(size=(predictors, ROWS))
    at = terms(eta, extra)
    for index, step in enumerate(STEP * np.eye(predictors + len(extra))):
        of_eta, of_extra = step[:predictors, None], step[predictors:]
        up, down = (terms(eta + sign * of_eta, extra + sign * of_extra) for sign in (1, -1))
        assert at.slope[index] == pytest.approx((up.loss - down.loss) / STEP / 2, 1e-5, 1e-6)
        bend = (up.slope - down.slope) / STEP / 2
        assert at.curvature[index] == pytest.approx(bend, 1e-5, 1e-6)


@pytest.mark.parametrize("theta", [0.01, 1, 19, 21, 1e4])
def test_the_negative_binomial_loss_is_the_density_of_small_and_large_counts(theta):
    counts = np.geomspace(1, 1e6, ROWS).round() - 1
    mean = (counts + 1) * np.random.default_rng(0).lognormal(size=ROWS)
    terms, _ = row_terms("negbin", "count", {}, y=counts)
    expected = -stats.nbinom.logpmf(counts, theta, theta / (theta + mean))
    assert terms(np.log(mean)[None], [theta**-0.5]).loss == pytest.approx(expected, 1e-8)
