"""`subgroups`: the effect in each level, and what is withheld."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from regression.trial_rows import figures, fitted, lung, slow_but
from support import from_r

import veilfit
from veilfit.analyses import build_models
from veilfit.analyses.regression.subgroups import cells
from veilfit.analyses.regression.subgroups.sums import in_refit
from veilfit.analyses.regression.sums import Moments
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.common.errors import PlanError
from veilfit.data.sites import site_tables
from veilfit.privacy.merging import is_small
from veilfit.sums import rounds
from veilfit.sums.sum import OutsidePlan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("effects")["subgroups"]
DIED, SURVIVAL = "dead ~ female", "Surv(time, dead) ~ female"


def by_group(model, formula, group, others=(), **keys):
    """`group` is a function of the rows."""
    rows = lung().assign(group=group)
    keys = {"exposure": "female", "subgroups": ["group", *others]} | keys
    return fitted(model, formula, rows, **keys)


def first(condition, count):
    return condition & (condition.cumsum() <= count)


def log_odds_ratio(rows):
    (a, b), (c, d) = rows.groupby(["female", "dead"]).size().unstack().to_numpy()
    return [np.log(a * d / (b * c)), np.sqrt(1 / a + 1 / b + 1 / c + 1 / d)]


@pytest.mark.parametrize("name", slow_but(CASES, "cox", "three arms"))
def test_effects_and_the_test_of_interaction_equal_r(name):
    want = CASES[name]
    # R's optimisers for these two stop early.
    tolerance = 1e-4 if name in ("ordinal", "multinomial") else 1e-6
    (found,) = fitted(**want["keys"]).subgroups.values()
    for levels, effects in zip(found["by_term"].values(), want["effects"], strict=True):
        for got, effect in zip(levels.values(), effects, strict=True):
            assert figures(got) == pytest.approx(figures(effect), rel=tolerance, abs=tolerance / 10)
    assert found["interaction"]["chisq"] == pytest.approx(want["chisq"], rel=tolerance)
    assert found["interaction"]["df"] == want["df"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("parametric", {}),
        ("cox", {"baseline": "shared", "grid": {"step": 100, "end": 800}}),
        ("cox", {"solver": "admm"}),
    ],
)
def test_a_refit_is_the_model_with_the_interaction(model, keys):
    found = fitted(model, SURVIVAL, exposure="female", subgroups=["band"], **keys).subgroups["band"]
    keys.pop("solver", None)
    crossed = fitted(model, SURVIVAL + " * band", **keys)
    want = crossed.contrast({"female": 1, "female:band[r]": 1})
    assert figures(found["levels"]["r"]) == pytest.approx(figures(want))
    assert found["interaction"] == pytest.approx(crossed.term_tests["female:band"]["wald"])


def test_levels_with_one_arm_or_no_event_cost_no_other_and_no_rounds():
    rows = lung()
    one_arm = first((rows.female == 1) & (rows.band == "p"), 8)
    no_event = (rows.band == "q") & ((rows.dead == 0) | (rows.female == 0))
    group = np.select([one_arm, no_event], ["a one arm", "no event"], rows.band.replace("q", "r"))
    fit = by_group("logistic", DIED, group)
    found = fit.subgroups["group"]
    assert (
        figures(found["levels"]["a one arm"]) == figures(found["levels"]["no event"]) == [None] * 2
    )
    for level in "pr":
        assert figures(found["levels"][level]) == pytest.approx(
            log_odds_ratio(rows[group == level])
        )
    assert found["interaction"]["df"] == 1
    assert "has no rows" in fit.warnings[0] and "has no events" in fit.warnings[1]
    assert figures(fit.coefficients["female"]) == pytest.approx(log_odds_ratio(rows))
    assert fit.rounds <= 12


@pytest.mark.slow
@pytest.mark.parametrize(("model", "formula"), [("cox", SURVIVAL), ("poisson", "count ~ female")])
def test_an_arm_without_events_leaves_the_others_as_in_the_limit(model, formula):
    rows = lung()
    no_event = (rows.band == "q") & ((rows.dead == 0) | (rows.female == 1))
    rows = rows.assign(group=np.where(no_event, "q", rows.band.replace("q", "r")))
    fit = by_group(model, formula + " + age", rows.group)
    limit = fitted(model, formula + " * group + age", rows, min_cell=1)
    found = fit.subgroups["group"]["levels"]
    assert found["q"]["estimate"] is None and "group[q]" in limit.separated
    assert figures(found["p"]) == pytest.approx(figures(limit.coefficients["female"]), rel=1e-5)
    assert fit.rounds <= 13


def test_a_level_with_a_small_arm_is_merged_since_subtraction_would_show_it():
    rows = lung()
    rare = first(rows.female == 1, 2) | first(rows.female == 0, 9)
    group = np.where(rare, "a", rows.band)
    found = by_group("logistic", DIED, group).subgroups["group"]
    least = min("pqr", key=lambda level: (group == level).sum())
    assert found["merged"] == ["a", least] and found["levels"]["a"]["estimate"] is None
    assert "a" not in found["counts"]
    for name in found["counts"]:
        own = rows[np.isin(group, name.split(" or "))]
        assert figures(found["levels"][name]) == pytest.approx(log_odds_ratio(own))


def test_a_column_that_cannot_be_fitted_costs_no_other():
    rows = lung().assign(same="x", local=lambda rows: rows.band.where(rows.site == 0))
    rows["rare"] = first(rows.female == 1, 2) | first(rows.female == 0, 9)
    columns = ["same", "local", "rare", "band"]
    fit = fitted("logistic", DIED, rows, exposure="female", subgroups=columns)
    for column, says in zip(columns, ["one level", "min_sites", "min_cell"], strict=False):
        assert says in fit.subgroups[column]["withheld"] and not fit.subgroups[column]["levels"]
    want = log_odds_ratio(rows[rows.band == "p"])
    assert figures(fit.subgroups["band"]["levels"]["p"]) == pytest.approx(want)
    assert fit.n == len(rows) and "Withheld" in str(fit)


def test_a_few_people_who_miss_the_column_are_left_out_of_the_main_fit_too():
    rows = lung()
    group = rows.band.mask(first(rows.age > 70, 2))
    fit = by_group("logistic", DIED, group)
    assert fit.n == len(rows) - 2 and "the same as its subgroups" in fit.warnings[-1]
    assert figures(fit.coefficients["female"]) == pytest.approx(log_odds_ratio(rows[group.notna()]))


def test_a_small_count_of_events_shows_neither_itself_nor_by_subtraction():
    rows = lung()
    few = first((rows.female == 1) & (rows.dead == 1), 2) | first(rows.dead == 0, 30)
    few |= first((rows.female == 0) & (rows.dead == 1), 9)
    fit = by_group("cox", SURVIVAL, np.where(few, "few", "rest"))
    counts = fit.subgroups["group"]["counts"]
    assert counts["few"]["1"]["events"] is counts["rest"]["1"]["events"] is None
    assert counts["few"]["0"]["events"] == 9
    assert fit.arms["1"] == {"n": rows.female.sum(), "events": rows.dead[rows.female == 1].sum()}
    assert f"<5/{(few & (rows.female == 1)).sum()}" in str(fit)


def test_every_small_count_has_another_value_that_fits_what_is_shown():
    for counts in itertools.product([0, 1, 3, 4, 5, 6, 9], repeat=3):
        table = np.array([counts, [20, 30, 40]]).T
        hidden, named = cells.withheld(table, is_small(table, 5), np.zeros(2, bool), 5)
        assert (hidden >= is_small(table, 5)).all()
        if is_small(sum(counts), 5):
            assert hidden[:, 1].any()
            continue
        # A reader knows the arm's total, and that a count which is only withheld may be large.
        ranges = [
            range(1, 5) if small else range(5 * named.any(), 28) if unknown else [count]
            for count, unknown, small in zip(counts, hidden[:, 0], named[:, 0], strict=True)
        ]
        others = np.array([own for own in itertools.product(*ranges) if sum(own) == sum(counts)])
        assert (others != counts).any(axis=0)[is_small(np.array(counts), 5)].all(), counts


def test_merged_levels_hold_no_small_arm():
    rng = np.random.default_rng(0)
    for people in rng.choice([0, 1, 3, 5, 20], (200, 4, 2)):
        into = cells.merged_levels(people, 5, overlapping=False)
        merged = np.array([people[into == level].sum(axis=0) for level in range(4)])
        assert not is_small(merged, 5).any() or is_small(people.sum(axis=0), 5).any()


@pytest.mark.parametrize(
    ("right", "keys", "says"),
    [
        ("female", {"exposure": None}, "needs exposure"),
        ("female", {"l2": 1.0}, "cannot go with l1, l2 or screen"),
        ("female", {"epsilon": 1}, "subgroups, which epsilon cannot cover"),
        ("female * age", {}, "no interaction or spline"),
        ("0 + arm", {"exposure": "arm"}, "needs its intercept"),
        ("female", {"subgroups": ["female"]}, "which is the exposure"),
        ("female", {"subgroups": ["dead"]}, "part of the outcome"),
        ("female", {"subgroups": ["time"]}, r"cut\(\) under \[derive\]"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(right, keys, says):
    with pytest.raises(PlanError, match=says):
        fitted(
            "logistic", f"dead ~ {right}", **{"exposure": "female", "subgroups": ["band"]} | keys
        )


def test_a_site_answers_for_one_merging_of_the_levels_only():
    plan = single_analysis_plan(
        "logistic", {"formula": DIED, "exposure": "female", "subgroups": ["band"]}
    )
    (model,) = build_models(site_tables(lung(), "site").complete(plan))
    used, asked = Counter(), {}

    def admit(refit, into, query):
        wrapped = in_refit(model)(refit, np.array(into), np.zeros((3, 2), np.int64), query)
        return rounds.admit(model, codec.encode([wrapped]), used, asked)

    admit(0, [0, 0, 2], Moments())
    with pytest.raises(rounds.TooOften):
        admit(0, [0, 0, 2], Moments())
    for refit, into in (0, [0, 1, 2]), (1, [0, 0, 2]):
        with pytest.raises(OutsidePlan) as refusal:
            admit(refit, into, Moments())
        assert refusal.type is OutsidePlan


@pytest.mark.slow
def test_the_forest_plot_has_the_counts_and_the_test():
    fit = fitted("cox", SURVIVAL, exposure="female", subgroups=["band"])
    words = {text.get_text() for text in fit.plot("subgroups").texts}
    cell = lung().query("band == 'p' and female == 1").dead
    p = fit.subgroups["band"]["interaction"]["p"]
    assert {"Overall", f"{cell.sum()}/{len(cell)}", f"{p:.3f}"} <= words


@pytest.mark.parametrize(("edge", "differs"), [(">=", True), (">", False)])
def test_a_level_may_not_all_but_equal_a_subset_or_another_level(edge, differs):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=300), "bmi": rng.normal(29, 4, 300)})
    rows = rows.assign(treated=np.arange(300) % 2, site=np.arange(300) % 3)
    rows.loc[5, "bmi"] = 30
    fit = {"model": "linear", "formula": "y ~ treated"}
    derive = {"band": "cut(bmi, c(-Inf, 30, Inf))"}
    rows["obese"] = np.where(rows.eval(f"bmi {edge} 30"), "yes", "no")
    analyses = [
        fit | {"name": "all", "exposure": "treated", "subgroups": ["band", "obese"]},
        fit | {"name": "part", "subset": f"bmi {edge} 30"},
    ]
    found = veilfit.rehearse(rows, "site").run(
        {"scheme": "masks", "derive": derive, "analysis": analyses}
    )
    whole = found["all"]
    assert whole.n == 300 and len(whole.subgroups["band"]["levels"]) == 2
    assert ("earlier column" in whole.subgroups["obese"].get("withheld", "")) == differs
    assert ("from a subgroup of 'all'" in found["part"].to_dict().get("refused", "")) == differs
