"""Under the default settings, a figure is right or it is withheld."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHReg
from support import DATA
from trial import fit, trial

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LUNG = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
CGD = pd.read_csv(DATA / "cgd.csv").eval("site = id % 3")
NO_INFERENCE = dict.fromkeys(["se", "lower", "upper", "p"])


def study(rows, site="site", **keys):
    return veilfit.rehearse(rows, site, scheme="masks", **keys)


def has_no_inference(entry):
    terms = entry["coefficients"].values()
    estimated = all(term["estimate"] and NO_INFERENCE.items() <= term.items() for term in terms)
    return estimated and not any(entry["tests"].values()) and not entry.get("proportional_hazards")


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson", "cox"])
@pytest.mark.parametrize("keys", [{"screen": 2}, {"cluster": "ward"}])
def test_screening_and_few_clusters_leave_estimates_alone(model, keys):
    assert has_no_inference(fit(model, trial().assign(ward=np.arange(120) % 3), **keys))


def test_a_fit_that_has_not_converged_has_no_intervals():
    assert has_no_inference(fit("logistic", trial(), max_iterations=1))


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
def test_weights_that_are_not_whole_make_errors_robust_whatever_their_unit(model):
    rows = trial()
    small, large = (fit(model, r, weights="w") for r in (rows, rows.eval("w = 1000 * w")))
    assert small["coefficients"]["z"] == pytest.approx(large["coefficients"]["z"])
    assert small["se_type"] == "robust" and small["tests"]["likelihood_ratio"] is None
    assert fit(model, rows, weights="w", robust=False)["se_type"] == "model"
    assert fit(model, rows.round({"w": 0}), weights="w")["se_type"] == "model"


def test_a_separated_reference_level_takes_the_intercept_and_the_predictions_with_it():
    rows = trial().assign(g=lambda r: np.where((r.event == 1) & (r.b == 1), "a", r.z.gt(5)))
    found = study(rows).logistic("event ~ x + g", columns={"g": {"levels": ["a", "False", "True"]}})
    assert found.separated == ["Intercept", "g[False]", "g[True]"]
    assert found.coefficients["x"]["se"] > 0 and found.predict(rows).isna().all()


def test_only_rows_with_a_separated_term_lose_their_prediction():
    rows = trial().eval("spared = (1 - event) * b")
    predicted = study(rows).logistic("event ~ x + spared").predict(rows)
    kept = rows[rows.spared == 0]
    peer = sm.Logit(kept.event, sm.add_constant(kept.x)).fit(disp=0)
    assert predicted.dropna().to_numpy() == pytest.approx(peer.predict(), rel=1e-6)


@pytest.mark.parametrize("keys", [{}, {"l2": 1}])
@pytest.mark.parametrize("levels", ["zabc", "azbc"])
def test_a_level_or_combination_that_nobody_had_has_no_prediction(levels, keys):
    rows = trial().assign(
        g=list("abc") * 40, h=lambda r: np.where(r.g.ne("a") & r.b.eq(1), "u", "v")
    )
    found = study(rows).linear("y ~ g * h", columns={"g": {"levels": list(levels)}}, **keys)
    predicted = found.predict({"g": ["z", "a", "a", "b"], "h": ["v", "u", "v", "u"]})
    assert predicted.isna().tolist() == [True, True, False, False]


def test_a_number_that_never_varied_predicts_only_at_that_value():
    found = study(trial().assign(dose=5.0)).linear("y ~ x + dose")
    assert found.predict({"x": [0, 0], "dose": [5, 10]}).isna().tolist() == [False, True]


def test_a_lasso_needs_only_the_columns_that_it_kept_and_counts_no_rounding_error():
    rows = trial().eval("twin = x")
    found = study(rows).linear("y ~ x + twin + z", l1=20)
    (kept,) = (name for name in ("x", "twin", "z") if found.coefficients[name]["estimate"])
    assert found.nonzero == 1 and found.predict(rows[[kept]]).notna().all()


def test_shares_count_their_events_and_a_site_without_rows_is_not_counted():
    rows = trial().assign(treated=20, died=lambda r: r["count"].clip(upper=20))
    more = pd.concat([rows, rows[:5].assign(site=9, x=np.nan)])
    found = fit("logistic", more, "I(died / treated) ~ x", weights="treated")
    assert (found["events"], found["trials"], found["sites"]) == (rows.died.sum(), 2400, 3)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_a_shared_baseline_equals_the_pooled_fit_on_the_merged_grid(ties):
    keys = {"baseline": "shared", "grid": {"step": 10, "end": 1100}, "ties": ties}
    found = study(LUNG, "inst").cox("Surv(time, status == 2) ~ age + sex", **keys)
    ends = np.array(found.baseline["time"])
    assert found.merged and ends[-1] == 1030 and len(ends) < 35
    rounded = ends[np.searchsorted(ends, LUNG.time)]
    peer = PHReg(rounded, LUNG[["age", "sex"]], LUNG.status == 2, ties=ties).fit()
    assert (
        pytest.approx(np.array([peer.params, peer.bse]), rel=1e-6)
        == found.summary()[["estimate", "se"]].to_numpy().T
    )
    times = [ends[-2], ends[-2] + 10, ends[-1], ends[-1] + 10]
    survival = found.predict(LUNG[:1], "survival", times).iloc[0]
    assert survival.isna().tolist() == [False, True, False, True]


@pytest.mark.parametrize("min_cell", [1, 5])
def test_a_grid_keeps_every_event_of_a_person_at_risk(min_cell):
    """Breslow's likelihood is that of a Poisson count for each person and step."""
    keys = {"baseline": "shared", "grid": {"step": 30, "end": 450}, "ties": "breslow"}
    formula = "Surv(tstart, tstop, status) ~ treat + age"
    found = study(CGD, min_cell=min_cell).cox(formula, cluster="id", **keys)
    ends = np.array(found.baseline["time"])
    counts = CGD.assign(step=np.searchsorted(ends, CGD.tstop)).groupby(["id", "step"]).status.sum()
    people = CGD.groupby("id").last().reset_index()
    steps = people.merge(pd.Series(range(len(ends)), name="step"), how="cross")
    steps = steps[np.append(0, ends)[steps.step] < steps.tstop]
    steps["events"] = counts.reindex(
        zip(steps.id, steps.step, strict=True), fill_value=0
    ).to_numpy()
    steps = steps[steps.groupby("step").events.transform("sum") > 0]
    peer = sm.formula.poisson("events ~ C(step) + treat + age", steps).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": steps.id, "use_correction": False}
    )
    assert found.events == steps.events.sum() == 76
    assert (
        pytest.approx(np.array([peer.params[-2:], peer.bse[-2:]]), rel=1e-5)
        == found.summary()[["estimate", "se"]].to_numpy().T
    )
    with pytest.raises(veilfit.VeilfitError, match="Add cluster"):
        study(CGD, min_cell=min_cell).cox(formula, **keys)


def test_the_stop_time_may_be_a_term_only_in_rows_split_at_every_event():
    rows = trial(rows=60).assign(start=0.0)
    formula = "Surv(start, time, event) ~ x + x:log(time)"
    with pytest.raises(veilfit.VeilfitError, match="predict the row's own end"):
        study(rows).cox(formula)
    days = rows.loc[rows.index.repeat(rows.time)]
    day = days.groupby(level=0).cumcount() + 1
    split = days.assign(start=day - 1, event=days.event * (day == days.time), time=day)
    assert study(split.reset_index(drop=True)).cox(formula).converged


def test_values_in_different_rows_are_named_as_the_cause():
    rows = trial().assign(y=lambda r: r.y.where(r.b == 1), x=lambda r: r.x.where(r.b == 0))
    with pytest.raises(veilfit.VeilfitError, match=r"^No site has a row .*empty cells in y, x"):
        study(rows).linear("y ~ x")


def test_a_wide_category_goes_block_by_block_or_is_refused_by_name(monkeypatch):
    rows = trial().assign(g=list("abcd") * 30)
    whole = fit("logistic", rows, "event ~ x + g", robust=True)["coefficients"]
    monkeypatch.setattr("veilfit.data.matrix.MOST_BUILT_CELLS", 100)
    monkeypatch.setattr("veilfit.data.matrix._BLOCK_CELLS", 50)
    for name, term in fit("logistic", rows, "event ~ x + g", robust=True)["coefficients"].items():
        assert term == pytest.approx(whole[name])
    with pytest.raises(veilfit.VeilfitError, match="The widest is g, with 3 columns"):
        fit("cox", rows, "Surv(time, event) ~ x + g")


def test_a_nested_term_is_not_called_an_interaction():
    rows = trial().assign(g=list("abc") * 40, h=list("uv") * 60)
    assert "Any effect of g, by h" in repr(study(rows).linear("y ~ h + h:g"))
    assert "Any effect" not in repr(study(rows).linear("y ~ h * g"))
