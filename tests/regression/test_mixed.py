"""Random effects, against lme4 and against their own definitions."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from support import DATA, from_r

import veilfit
from veilfit.common.errors import AnalysisRefused, PlanError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("mixed")
QUICK = {"nested", "logistic slope", "quadrature", "zero"}


@cache
def visits():
    return pd.read_csv(DATA / "visits.csv")


def fitted(model, formula, rows=None, **keys):
    study = veilfit.rehearse(visits() if rows is None else rows, "site", scheme="masks")
    return getattr(study, model)(formula, **keys)


def covariance(effects):
    sd = np.array(list(effects["sd"].values()))
    return np.outer(sd, sd) * np.nan_to_num(np.array(effects["correlation"], float))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES]
)
def test_the_fit_is_that_of_lme4(name):
    expected = CASES[name]
    fit = fitted(**expected["keys"])
    entry, table = fit.to_dict(), fit.summary()
    assert entry["converged"] and entry["checked"] and entry["n"] == expected["n"]
    assert fit.rounds <= 20
    assert np.abs((table.estimate - expected["estimate"]) / table.se).max() < 1e-4
    # glmer's errors come from differences of its loss, which are good to three or four digits.
    np.testing.assert_allclose(table.se, expected["se"], rtol=1e-5 if "sigma" in entry else 1e-3)
    for key in ("loglik", "aic", "sigma"):
        assert entry.get(key) == pytest.approx(expected[key], abs=1e-5)
    assert entry["random"].keys() == expected["covariance"].keys()
    for group, matrix in expected["covariance"].items():
        size = np.abs(matrix).max()
        assert np.abs(covariance(entry["random"][group]) - matrix).max() <= 1e-4 * size + 1e-9
    if expected["own"]:
        found = fit._document["rehearsal"]["findings"]["fit"].values()
        own = [list(effects.values()) for effects in found]
        np.testing.assert_allclose(own, expected["own"], atol=1e-3)


def test_balanced_groups_give_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 8)) + rng.normal(size=(6, 1))
    within, between = y.var(axis=1, ddof=1).mean(), 8 * y.mean(axis=1).var(ddof=1)
    rows = pd.DataFrame({"y": y.ravel(), "site": np.arange(48) // 8})
    fit = fitted("linear", "y ~ (1 | site)", rows)
    assert fit.sigma**2 == pytest.approx(within, 1e-5)
    assert fit.random["site"]["icc"] == pytest.approx(
        (between - within) / (between + 7 * within), 1e-5
    )
    assert fit.summary().se.item() == pytest.approx(np.sqrt(between / 48), 1e-5)
    assert "6 sites give only a rough variance" in " ".join(fit.warnings)


@pytest.mark.slow
def test_quadrature_gives_the_integral_and_its_hessian_the_errors():
    rows = visits().dropna().query("site <= 6")
    fit = fitted("logistic", "event ~ x + (1 | site)", rows, quadrature=25)
    at = np.append(fit.summary().estimate, fit.random["site"]["sd"]["Intercept"])
    sites = [(own.x.to_numpy(), 2 * own.event.to_numpy() - 1) for _, own in rows.groupby("site")]

    def loglik(intercept, slope, sd):
        u = np.linspace(-8, 8, 4001)
        etas = (sign * (intercept + slope * x + sd * u[:, None]) for x, sign in sites)
        masses = (special.expit(eta).prod(axis=1) * stats.norm.pdf(u) for eta in etas)
        return sum(np.log(integrate.trapezoid(mass, u)) for mass in masses)

    def bend(a, b):
        corners = [
            loglik(*at + a + b),
            loglik(*at - a - b),
            loglik(*at + a - b),
            loglik(*at - a + b),
        ]
        return np.dot(corners, [1, 1, -1, -1]) / 4e-6

    steps = np.eye(3) / 1000
    errors = np.sqrt(np.linalg.inv([[-bend(a, b) for a in steps] for b in steps]).diagonal())
    assert fit.loglik == pytest.approx(loglik(*at), abs=1e-8)
    np.testing.assert_allclose(fit.summary().se, errors[:2], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_nearby_covariance_has_a_higher_likelihood(seed):
    """Small, unbalanced groups with variances from none to very large, against dense matrices."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(40), rng.integers(1, 8, 40))
    x, size = rng.normal(3, 1, len(person)), [0, 0.3, 30][seed % 3]
    effects = size * rng.normal(size=(2, 40))[:, person]
    y = x + effects[0] + effects[1] * x * (seed > 2) + rng.normal(size=len(x))
    rows = pd.DataFrame({"site": person % 3, "id": person, "x": x, "y": y})
    fit = fitted("linear", "y ~ x + (x | id)", rows, reml=False)
    z = np.column_stack([np.ones(len(x)), x])

    def loglik(between):
        v = z @ between @ z.T * (person == person[:, None]) + fit.sigma**2 * np.eye(len(x))
        return stats.multivariate_normal.logpdf(y, z @ fit.summary().estimate, v)

    found = covariance(fit.random["id"])
    assert fit.converged and fit.loglik == pytest.approx(loglik(found), abs=1e-5)
    for turn, added in rng.normal(0, 0.02, (10, 2, 2, 2)):
        turned = (np.eye(2) + turn) @ found @ (np.eye(2) + turn).T
        assert max(loglik(turned), loglik(found + added @ added.T)) <= fit.loglik + 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_units_and_the_order_of_rows_change_nothing(model):
    formula = f"{'y' if model == 'linear' else 'count'} ~ x + (x | site)"
    moved = visits().assign(x=1e6 + visits().x * 1e3).sample(frac=1, random_state=0)
    plain, other = (fitted(model, formula, rows) for rows in (visits(), moved))
    np.testing.assert_allclose(other.summary().se.x * 1e3, plain.summary().se.x, rtol=1e-6)
    assert other.random["site"]["icc"] == pytest.approx(plain.random["site"]["icc"], 1e-6)


@pytest.mark.slow
def test_a_variance_of_zero_is_a_result_with_a_note():
    fit, plain = (fitted("linear", f"flat ~ x{more}") for more in (" + (1 | site)", ""))
    assert fit.random["site"]["sd"] == {"Intercept": 0}
    assert "estimated as zero" in fit.warnings[0]
    np.testing.assert_allclose(fit.summary().iloc[:, :2], plain.summary().iloc[:, :2], rtol=1e-6)


@pytest.mark.slow
def test_aliased_and_separated_terms_have_no_estimate_and_the_rest_is_right():
    rows = visits().assign(twice=2 * visits().x, sure=visits().event * (visits().index % 9 == 0))
    fit = fitted("logistic", "event ~ x + twice + sure + (1 | site)", rows).summary()
    rest = fitted("logistic", "event ~ x + (1 | site)", rows[rows.sure == 0]).summary()
    assert fit.loc[["twice", "sure"]].isna().all(axis=None)
    np.testing.assert_allclose(fit.loc["x"], rest.loc["x"], rtol=1e-3)


@pytest.mark.slow
def test_a_term_between_few_sites_has_no_interval():
    fit = fitted("linear", "y ~ x + urban + (1 | site)", visits().query("site <= 8"))
    assert fit.summary().lower.isna().tolist() == [False, False, True]
    assert fit.tests["wald"] is None


@pytest.mark.slow
def test_the_rosters_sites_are_the_groups_whatever_a_column_of_that_name_holds():
    frames = {f"s{site}": own.assign(site="same") for site, own in visits().groupby("site")}
    frames["empty"] = frames["s1"].assign(x=np.nan)
    formula = "event ~ x + (1 | site)"
    fit = veilfit.rehearse(frames, scheme="masks").logistic(formula)
    assert fit.random["site"]["groups"] == 12
    assert fit.loglik == pytest.approx(fitted("logistic", formula).loglik, 1e-10)
    estimate = fit.summary().estimate
    predicted = fit.predict(pd.DataFrame({"x": [1.0]}))
    assert predicted.item() == pytest.approx(special.expit(estimate.sum()))
    assert "Random effects" in str(fit)


@pytest.mark.parametrize(
    ("model", "formula", "keys", "said"),
    [
        ("linear", "y ~ (1 | id) + (1 | week)", {}, "id and week may be crossed"),
        ("linear", "y ~ arm + (1 | arm)", {}, "may be crossed with the sites"),
        ("linear", "y ~ (1 | week/id)", {}, "cannot be fitted"),
        ("linear", "y ~ (1 | log(id))", {}, "cannot be fitted"),
        ("linear", "y ~ x + 1 | site", {}, "Put a random term in brackets"),
        ("linear", "y ~ x - (1 | site)", {}, "with . alone"),
        ("linear", "y ~ (1 | site) + (x | site)", {}, "Two terms give site a random Intercept"),
        ("linear", "y ~ (0 | site)", {}, "write 1, columns or both"),
        ("linear", "y ~ I(x || week)", {}, "write . once"),
        ("linear", "y ~ x", {"reml": False}, "reml goes with a random term"),
        ("linear", "y ~ x + (1 | site)", {"l1": 1.0}, "takes no l1"),
        ("linear", "y ~ (1 | site)", {"quadrature": 5}, "takes no quadrature"),
        ("linear", "y ~ (1 | site)", {"epsilon": 1.0}, "epsilon cannot cover it"),
        ("logistic", "event ~ (1 | site/id)", {}, "Only a linear model"),
        ("logistic", "event ~ (x | id)", {"quadrature": 5}, "one random effect"),
        ("gamma", "y ~ (1 | site)", {}, "a gamma model takes none"),
        ("table1", "~ x + (1 | site)", {}, "a table1 model takes none"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_any_round(model, formula, keys, said):
    with pytest.raises(PlanError, match=said):
        fitted(model, formula, **keys)


def test_a_variance_between_sites_needs_five():
    with pytest.raises(PlanError, match="at least 5 sites, and 4 are on the roster"):
        fitted("linear", "y ~ (1 | site)", visits().query("site <= 4"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "keys", "said"),
    [
        ("y ~ early + (1 | site)", {}, "at least 5 sites, and 4 have a usable row"),
        ("y ~ urban + (1 | site)", {"subset": "site <= 5"}, "needs 6 sites, and 5 have"),
        ("y ~ I(place == 3) + (1 | site)", {}, "would be their own effect"),
        ("y ~ I(place != 3) + (1 | site)", {}, "would be their own effect"),
        ("y ~ (1 | place)", {"subset": "site <= 4"}, "place gives 4 groups"),
        ("y ~ (1 | site/place)", {}, "cannot be told from the sites'"),
        ("y ~ (1 | row)", {}, "varies within fewer than 5 groups"),
        ("age ~ (1 | id)", {}, "varies within fewer than 5 groups"),
        ("y ~ (week | id)", {"subset": "week <= 12"}, "cannot tell 2 random effects"),
        ("y ~ (one | site)", {}, "one is the same in every usable row"),
        ("y ~ (1 | site)", {"weights": "share"}, "set robust = false"),
        ("y ~ I(id <= 4) + (1 | id)", {}, "Fewer than min_cell = 5 people"),
    ],
)
def test_rows_that_cannot_bear_the_model_are_refused(formula, keys, said):
    rows = visits().assign(place=visits().site, row=visits().index, one=1)
    rows = rows.assign(early=rows.x.where(rows.site <= 4), share=rows.trials / 4)
    with pytest.raises(AnalysisRefused, match=said):
        fitted("linear", formula, rows, **keys)


@pytest.mark.slow
def test_groups_lie_within_sites_and_a_rehearsal_says_when_they_seem_not_to():
    rows = visits().assign(local=visits().id - visits().groupby("site").id.transform("min"))
    with pytest.warns(UserWarning, match="values of local occur at several sites"):
        local = fitted("linear", "y ~ (1 | local)", rows)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nested, unique = (fitted("linear", f"y ~ (1 | {g})", rows) for g in ("site:local", "id"))
    assert local.loglik == nested.loglik == pytest.approx(unique.loglik)
