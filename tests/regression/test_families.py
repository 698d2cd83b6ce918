"""The gamma, negative binomial, ordinal, multinomial and parametric models, and Firth's."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import DATA, from_r

import veilfit
from veilfit.common.errors import AnalysisRefused, PlanError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("families")
SURVIVAL = "Surv(time, dead)"


@cache
def lung():
    """With the columns that families.R adds."""
    rows = pd.read_csv(DATA / "lung.csv").dropna(subset=["inst", "ph.ecog", "ph.karno"])
    return rows.assign(
        site=rows.inst % 3,
        whole=rows.age % 3 + 1,
        part=(rows.time % 7 + 1) / 5,
        grade=rows["ph.ecog"].clip(upper=2).astype(int),
        band=np.array(["a", "b", "c"])[rows.age % 3],
        months=rows.time // 30,
        dead=rows.status - 1,
        entry=rows.age % 2 * (rows.time // 3),
        shift=rows["ph.karno"] / 100,
        rare=((rows.status == 2) & (rows.age % 10 == 0)).astype(int),
    )


def fitted(model, formula, rows=None, **keys):
    study = veilfit.rehearse(lung() if rows is None else rows, "site", scheme="masks")
    return getattr(study, model)(formula, **keys)


def parameters(fit):
    """The coefficients, and then any thresholds or terms of the spline."""
    entry = fit.to_dict()
    tables = (entry.get(key, {}) for key in ("coefficients", "thresholds", "spline"))
    return pd.DataFrame([row for table in tables for row in table.values()], dtype=float)


def assert_within(expected, found, tolerance, path="entry"):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_within(value, found[key], tolerance, f"{path}.{key}")
    else:
        assert np.array(found) == pytest.approx(np.array(expected), tolerance, tolerance / 10), path


def named(case):
    return " ".join(map(str, case["keys"].values()))


@pytest.mark.parametrize("case", [case for case in CASES if "estimates" in case], ids=named)
def test_a_fit_equals_r(case):
    fit = fitted(**case["keys"])
    # polr's Hessian is numerical, and it and multinom stop short of the optimum.
    tolerance = 1e-4 if "predicted" in case and "levels" in fit.to_dict() else 1e-5
    assert fit.converged
    assert_within(case["estimates"], parameters(fit), tolerance)
    assert_within(case["entry"], fit.to_dict(), tolerance)
    if "predicted" in case:
        kind = "survival" if "times" in case["keys"] else None
        assert_within(case["predicted"], fit.predict(lung().head(3), kind), tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if "parameters" in case], ids=named)
def test_a_penalised_fit_is_the_optimum_that_r_finds(case):
    fit = fitted(**case["keys"])
    found = [*parameters(fit).estimate, *filter(None, [fit.to_dict().get("theta")])]
    assert_within(case["parameters"], found, 1e-5)


@cache
def simulated(rows=300):
    """`x` matters to every outcome, and `z` to none."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, rows))
    return pd.DataFrame({"site": np.arange(rows) % 3, "x": x, "z": z}).assign(
        grade=np.digitize(x + rng.logistic(size=rows), [-1, 1]),
        count=rng.poisson(np.exp(x) * rng.gamma(2, 0.5, rows)),
        time=rng.exponential(np.exp(-x)),
        dead=(rng.random(rows) < 0.7).astype(int),
    )


OUTCOMES = {"gamma": "time", "negbin": "count", "ordinal": "grade", "multinomial": "grade"}
OUTCOMES["parametric"] = SURVIVAL


@pytest.mark.slow
@pytest.mark.parametrize("model", OUTCOMES)
def test_aliased_terms_and_blocks_of_rows_change_nothing(model, monkeypatch):
    rows = simulated().assign(twice=lambda rows: 2 * rows.x)
    plain = fitted(model, f"{OUTCOMES[model]} ~ x + z", rows)
    monkeypatch.setattr("veilfit.numerics.symmetric._BLOCK", 1)
    monkeypatch.setattr("veilfit.numerics.symmetric._LEAST_ROWS", 37)
    fit = fitted(model, f"{OUTCOMES[model]} ~ x + twice + z", rows)
    assert "twice: aliased" in fit.warnings[0]
    assert_within(parameters(plain), parameters(fit).dropna(), 1e-7)
    assert_within(plain.predict(rows), fit.predict(rows), 1e-7)
    assert fit.aic == pytest.approx(plain.aic)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gamma", "negbin", "ordinal", "parametric"])
def test_screening_keeps_the_term_that_matters(model):
    fit = fitted(model, f"{OUTCOMES[model]} ~ z + x", simulated(), screen=1)
    alone = fitted(model, f"{OUTCOMES[model]} ~ x", simulated())
    assert_within(parameters(alone).estimate, parameters(fit).estimate, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("model", OUTCOMES)
def test_cross_validation_gives_the_fit_at_its_penalty(model):
    formula = f"{OUTCOMES[model]} ~ x + z"
    fit = fitted(model, formula, simulated(), l1="cv", folds=3)
    assert not fit.warnings
    assert fit.l1 < fit.cv["l1"][2]
    given = fitted(model, formula, simulated(), l1=fit.l1)
    assert_within(parameters(given).estimate, parameters(fit).estimate, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "which"),
    [
        ("negbin", "count == 0"),
        ("ordinal", "grade == 2"),
        ("multinomial", "grade == 2"),
        ("parametric", "dead == 0"),
    ],
)
def test_a_term_that_separates_is_withheld(model, which):
    rows = simulated().eval(f"flag = ({which}) & (z > 0)")
    fit = fitted(model, f"{OUTCOMES[model]} ~ x + flag", rows)
    assert {name.split(":")[-1] for name in fit.separated} == {"flag"}
    assert all(fit.coefficients[name]["estimate"] is None for name in fit.separated)
    missing = pd.DataFrame(fit.predict(rows)).isna().all(axis=1)
    assert missing.tolist() == rows.flag.tolist()


def test_two_levels_give_logistic_regression():
    rows = simulated().eval("high = grade > 0")
    expected = parameters(fitted("logistic", "high ~ x", rows))
    assert_within(expected, parameters(fitted("multinomial", "high ~ x", rows)), 1e-7)
    slope, threshold = parameters(fitted("ordinal", "I(grade > 0) ~ x", rows)).estimate
    assert [-threshold, slope] == pytest.approx(expected.estimate.tolist())


def test_counts_without_overdispersion_give_the_poisson_fit():
    rows = simulated().eval("count = grade")
    fit, poisson = (fitted(model, "count ~ x", rows) for model in ("negbin", "poisson"))
    assert fit.theta is None
    assert "this is the Poisson fit" in fit.warnings[0]
    assert_within(parameters(poisson), parameters(fit), 1e-7)
    assert [fit.deviance, fit.aic] == pytest.approx([poisson.deviance, poisson.aic])


@pytest.mark.parametrize("theta", [0.05, 1e5])
def test_very_large_counts_converge(theta):
    rng, rows = np.random.default_rng(1), simulated()
    mean = 1e6 * np.exp(rows.x / 2) * rng.gamma(theta, 1 / theta, len(rows))
    fit = fitted("negbin", "count ~ x", rows.assign(count=rng.poisson(mean)))
    assert fit.converged
    assert abs(fit.theta - theta) < 3 * fit.theta_se


def test_df_puts_knots_near_the_centiles_and_those_knots_repeat_the_fit():
    fit = fitted("parametric", f"{SURVIVAL} ~ age", df=3)
    events = lung().query("dead == 1").time
    assert [(events <= knot).mean() for knot in fit.knots] == pytest.approx(
        [0.05, 1 / 3, 2 / 3, 0.95], abs=0.02
    )
    assert fitted("parametric", f"{SURVIVAL} ~ age", knots=fit.knots).spline == fit.spline


def test_two_knots_give_weibulls_model():
    fit, weibull = (fitted("parametric", f"{SURVIVAL} ~ age", knots=k) for k in ([5, 900], None))
    assert fit.to_dict() == weibull.to_dict()


def test_a_spline_takes_age_as_its_time():
    rows = pd.read_csv(DATA / "flchain.csv").iloc[::3].eval("last = age + (futime + 0.5) / 365")
    rows["site"] = np.arange(len(rows)) % 3
    formula = "Surv(age, last, death) ~ sex"
    weibull, spline = (fitted("parametric", formula, rows, df=df) for df in (1, 4))
    assert spline.converged
    assert spline.loglik > weibull.loglik


def test_a_negative_hazard_is_refused():
    rows = simulated()
    early_or_late = np.where(rows.z > 0, 1, 100) * np.exp(rows.x / 20)
    with pytest.raises(AnalysisRefused, match="hazard is negative"):
        fitted("parametric", f"{SURVIVAL} ~ 1", rows.assign(time=early_or_late), df=3)


TEXT = {"grade": lambda rows: np.array(["mild", "moderate", "severe"])[rows.grade]}


@pytest.mark.parametrize(
    ("model", "changes", "keys", "message"),
    [
        ("ordinal", TEXT, {}, "no declared order"),
        ("ordinal", {}, {"columns": {"grade": {"levels": [0, 1, 2, 3]}}}, "site has grade = 3"),
        ("multinomial", {}, {"columns": {"grade": {"levels": [3, 0, 1, 2]}}}, "has grade = 3"),
        ("ordinal", {"grade": [2] * 4 + [0, 1] * 148}, {}, "min_cell"),
        ("multinomial", {"grade": [0] * 4 + [2, 1] * 148}, {}, "min_cell"),
        ("multinomial", {}, {"screen": 1}, "Use l1, not screen"),
        ("gamma", {"time": range(300)}, {}, r"I\(time \+ 0.5\)"),
        ("negbin", {"count": 1.5}, {}, "not a whole number"),
        ("negbin", {}, {"solver": "admm"}, "Newton's method"),
        ("parametric", {"time": range(300)}, {}, r"I\(time \+ 0.5\)"),
        ("parametric", {}, {"knots": [1, 0.5, 2]}, "knots out of order"),
        ("parametric", {}, {"knots": [0.1, 500, 600]}, "between the knots at 500 and 600"),
        ("parametric", {}, {"knots": [0.1, 1, 2], "df": 2}, "both knots and df"),
        ("parametric", {"time": [1, 1, 1, 2, 3] * 60}, {"df": 3}, "share a time.*Lower df"),
        *((model, {}, {"epsilon": 1}, "no proof") for model in OUTCOMES),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, changes, keys, message):
    with pytest.raises(veilfit.VeilfitError, match=message):
        fitted(model, f"{OUTCOMES[model]} ~ x + z", simulated().assign(**changes), **keys)


@pytest.mark.parametrize("keys", [{"l2": 1}, {"solver": "admm"}, {"epsilon": 1}], ids=str)
def test_firth_goes_with_no_other_method(keys):
    with pytest.raises(PlanError, match="firth"):
        fitted("logistic", "dead ~ x", simulated(), firth=True, **keys)


def test_firth_converges_where_few_rows_have_all_the_leverage():
    x = np.random.default_rng(0).normal(size=(45, 10))
    rows = pd.DataFrame(x, columns=list("abcdefghij")).assign(site=np.arange(45) % 3)
    fit = fitted("logistic", "I(a > 0) ~ a + b + c + d + e + f + g + h + i + j", rows, firth=True)
    assert fit.converged
    design = np.column_stack([np.ones(45), x])
    chance = fit.predict(rows).to_numpy()
    weighted = design * np.sqrt(chance * (1 - chance))[:, None]
    leverage = (weighted @ np.linalg.pinv(weighted)).diagonal()
    score = ((x[:, 0] > 0) - chance + leverage * (0.5 - chance)) @ design
    assert np.abs(score).max() < 1e-6


def test_a_lasso_converges_from_where_the_loss_is_not_convex():
    rows = simulated().assign(count=lambda rows: np.rint(np.exp(rows.x + rows.z / 2)))
    assert fitted("negbin", "count ~ x + z", rows, l1=0.5).converged


def test_tables_use_the_labels_of_levels():
    grade = {"levels": [0, 1, 2], "labels": {"0": "mild", "1": "fair", "2": "bad"}}
    ordinal, multinomial = (
        repr(fitted(model, "grade ~ x", simulated(), columns={"grade": grade}))
        for model in ("ordinal", "multinomial")
    )
    assert "mild|fair" in ordinal
    assert "bad against mild" in multinomial


@pytest.mark.slow
@pytest.mark.parametrize("model", OUTCOMES)
def test_a_streamed_table_gives_the_same_fit(model, tmp_path):
    pytest.importorskip("pyarrow")
    paths = {f"s{site}": tmp_path / f"s{site}.parquet" for site in range(3)}
    for site, path in enumerate(paths.values()):
        simulated().query(f"site == {site}").to_parquet(path, index=False)
    (chunks := tmp_path / "map.toml").write_text("chunk_rows = 30\n", encoding="utf-8")
    study = veilfit.rehearse(paths, maps=dict.fromkeys(paths, chunks), scheme="masks")
    formula = f"{OUTCOMES[model]} ~ x + z"
    keys = {"robust": True} | ({"df": 3} if model == "parametric" else {})
    held = fitted(model, formula, simulated(), **keys)
    assert_within(parameters(held), parameters(getattr(study, model)(formula, **keys)), 1e-7)
