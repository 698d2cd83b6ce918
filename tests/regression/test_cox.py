"""Cox regression against R, hand-worked cases and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from support import DATA, cohort, from_r
from trial import trial

import veilfit
from veilfit.analyses.regression.cox.loss import CoxLoss

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FORMULA = "Surv(time, event) ~ x + z"


def point(time, event, x, beta, efron=True, strata=None):
    x = np.array(x, float).reshape(len(time), -1)
    strata = np.zeros(len(x), int) if strata is None else strata
    loss = CoxLoss(np.array(time, float), np.array(event) == 1, strata, np.zeros(len(x)), efron)
    at = loss.at(x[loss.order] @ np.atleast_1d(beta))
    return at.value, at.slope @ x[loss.order], at.hessian(x[loss.order])


@pytest.mark.parametrize("r", from_r("cox"), ids=lambda r: f"{r['ties']} {r['formula']}")
def test_equals_r(r):
    fit = veilfit.rehearse(DATA / "lung.csv", "inst", scheme="masks").cox(
        r["formula"], ties=r["ties"]
    )
    table = fit.summary()[["estimate", "se", "lower", "upper", "p"]]
    assert table.to_numpy() == pytest.approx(np.array(r["terms"]), rel=1e-6)
    assert (fit.n, fit.events, fit.loglik) == pytest.approx((r["n"], r["events"], r["loglik"]))


def test_two_tied_deaths_worked_by_hand():
    # Risks 2, 1, 1. Breslow divides by 4 twice; Efron by 4, then by 4 - 3/2.
    rows = [1, 1, 2], [1, 1, 0], [1, 0, 0], np.log(2)
    value, score, information = point(*rows, efron=False)
    assert (value, score[0], information[0, 0]) == pytest.approx((np.log(8), 0, 2 * 0.5 * 0.5))
    value, score, information = point(*rows)
    assert (value, score[0], information[0, 0]) == pytest.approx((np.log(5), -0.1, 0.25 + 0.24))


@pytest.mark.parametrize("seed", range(20))
def test_derivatives_equal_statsmodels_with_ties_and_strata(seed):
    rng = np.random.default_rng(seed)
    time, event, strata = rng.integers(1, 9, 60), rng.random(60) < 0.6, rng.integers(3, size=60)
    x, beta, efron = rng.normal(size=(60, 3)), rng.normal(size=3), seed % 2 == 0
    peer = PHReg(time, x, event, strata=strata, ties="efron" if efron else "breslow")
    value, score, information = point(time, event, x, beta, efron, strata)
    assert value == pytest.approx(-peer.loglike(beta))
    assert score == pytest.approx(-peer.score(beta))
    assert information == pytest.approx(-peer.hessian(beta))


@pytest.mark.parametrize("sign", [1, -1])
def test_stays_exact_at_huge_linear_predictors(sign):
    x = np.arange(6.0)
    value, score, information = point(x + 1, np.ones(6), x, sign * 1000.0)
    # Each death's risk set is all but wholly its first row, or its last.
    assert (value, score[0]) == pytest.approx((15_000, 15) if sign > 0 else (0, 0), abs=1e-9)
    assert information[0, 0] == pytest.approx(0, abs=1e-9)


def test_times_that_differ_by_rounding_are_tied():
    rest = [1, 1, 1], [1, 0, 2], 0.5
    assert point([0.1 + 0.2, 0.3, 1], *rest)[0] == point([0.3, 0.3, 1], *rest)[0]
    assert point([0.3001, 0.3, 1], *rest)[0] != point([0.3, 0.3, 1], *rest)[0]


def test_schemes_give_the_same_bits():
    study = veilfit.rehearse(cohort())
    assert study.cox(FORMULA).to_dict() == study.cox(FORMULA, scheme="masks").to_dict()


def test_a_small_spread_far_from_zero_is_kept():
    moved = {name: frame.assign(x=frame.x + 1e9) for name, frame in cohort().items()}
    near, far = (veilfit.rehearse(rows).cox(FORMULA).summary() for rows in (cohort(), moved))
    pd.testing.assert_frame_equal(near, far, rtol=1e-4)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("solver", [{}, {"solver": "admm", "tolerance": 1e-8}])
def test_penalised_fits_meet_the_optimality_conditions(solver, standardize):
    frames = {name: frame.assign(x=frame.x * 3) for name, frame in cohort().items()}
    keys = {"l1": 9, "l2": 4, "standardize": standardize, "scheme": "masks", **solver}
    fit = veilfit.rehearse(frames).cox(FORMULA + " + w", **keys)
    rows, beta = pd.concat(frames), fit.summary()["estimate"].to_numpy()
    x = rows[["x", "z", "w"]].to_numpy()
    scale = x.std(axis=0) if standardize else np.ones(3)
    peer = PHReg(rows.time, x, rows.event, strata=rows.index.codes[0], ties="efron")
    pull = peer.score(beta) / scale - 4 * beta * scale
    assert pull[:2] == pytest.approx([9, 9], abs=1e-5)
    assert beta[2] == 0 and abs(pull[2]) < 9 and fit.nonzero == 2


def test_screening_keeps_the_strongest_terms():
    fit = veilfit.rehearse(cohort()).cox("Surv(time, event) ~ w + z + x", screen=2)
    assert list(fit.coefficients) == ["z", "x"]


@pytest.mark.parametrize("solver", ["newton", "admm"])
def test_a_fit_that_has_not_converged_says_so(solver):
    with pytest.warns(UserWarning, match="not converged"):
        fit = veilfit.rehearse(cohort()).cox(FORMULA, solver=solver, max_iterations=2)
    assert not fit.converged and "NOT CONVERGED" in repr(fit)


def test_a_stratum_without_rows_does_not_shift_the_others_baselines():
    rows = trial().assign(g=list("bc") * 60)
    new, found = pd.DataFrame({"x": 0, "g": list("abc")}), []
    for levels in "abc", "bca":
        study = veilfit.rehearse(rows, "site", scheme="masks")
        keys = {"baseline": "shared", "grid": {"step": 5, "end": 10}, "min_cell": 1}
        keys["columns"] = {"g": {"levels": list(levels)}}
        cox = study.cox("Surv(time, event) ~ x + strata(g)", **keys)
        found.append(cox.predict(new, "survival", [5])[5].tolist())
    assert np.isnan(found[0]).tolist() == [True, False, False]
    assert found[0] == pytest.approx(found[1], nan_ok=True)
