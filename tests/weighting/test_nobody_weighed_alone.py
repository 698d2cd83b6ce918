"""No weighted total, and no difference of totals, covers fewer than min_cell people.

Whom a total covers is found from outside: each person's weight is doubled in turn, and the sums
that the study really asked are answered again.
"""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from weighting.rotterdam import run

from veilfit.analyses.propensity.model import Propensity
from veilfit.data.table import Table
from veilfit.sealing import fixed
from veilfit.sums import rounds
from veilfit.sums.sum import pack

SCORE = {"formula": "treated ~ age + stage"}
GRID = {"step": 1, "end": 12}
CURVES = "km", "Surv(time, event) ~ treated", {"grid": GRID}
SHARED = "cox", "Surv(time, event) ~ treated", {"grid": GRID, "baseline": "shared"}
TABLE = "table1", "treated ~ age + stage + smoker + marker + rare", {}
COLUMNS = {"stage": {"levels": ["a", "b", "c", "d"]}}


def patients(seed, rows=150):
    """Small cells abound: in late steps, in stage d, and among those who miss the marker."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows).round(1)
    treated = (rng.logistic(size=rows) < 0.7 * age - 0.4).astype(int)
    stage = rng.choice(["a", "b", "c"], rows)
    exposed, unexposed = np.flatnonzero(treated), np.flatnonzero(1 - treated)
    stage[[*exposed[:2], *unexposed[:7]]] = "d"
    frame = {
        "era": np.arange(rows) % 3,
        "time": np.ceil(rng.exponential(7, rows)),
        "event": (rng.random(rows) < 0.7).astype(int),
        "smoker": rng.integers(2, size=rows),
        "marker": np.where(np.isin(range(rows), exposed[3:5]), np.nan, rng.normal(size=rows)),
        "rare": np.isin(range(rows), [exposed[6], *unexposed[8:20]]) * rng.uniform(1, 2, rows),
    }
    return pd.DataFrame({"age": age, "treated": treated, "stage": stage, **frame})


def influence(frame, analyses, kinds, score=SCORE, **top):
    """By total of these kinds of sum and by person, what doubling a weight of 1 adds."""
    asked, answer = [], rounds.answer

    def recording(model, rows, queries, site):
        if site.number == 1:
            asked.extend((model, q, site) for q in queries if type(q).__name__ in kinds)
        return answer(model, rows, queries, site)

    with mock.patch.object(rounds, "answer", recording):
        found = run(analyses, score, frame, columns=COLUMNS, **top).to_dict()["analyses"]
    assert not any("refused" in entry for entry in found.values()), found
    assert {type(query).__name__ for _, query, _ in asked} == set(kinds)
    pooled = {model: model.prepare(Table("all", frame)) for model, _, _ in asked}

    def totals(doubled):
        def capped(_, weights):
            return weights._replace(weight=1.0 + (np.arange(len(frame)) == doubled))

        for rows in pooled.values():
            rows.weighted = None
        with mock.patch.object(Propensity, "capped", capped):
            parts = [
                kinds[type(query).__name__](query, query.at_site(model, own, site))
                for model, query, site in asked
                for own in [model.rows_for(query, pooled[model], site)]
            ]
        return np.concatenate(parts, axis=None)

    return np.array([totals(person) for person in range(len(frame))]).T - totals(-1)[:, None]


def whole(query, total):
    return fixed.decode(pack(query.total, total))


def fewest_alike(effects):
    """People whom no total tells apart are together in any combination of totals."""
    covered = effects[:, np.abs(effects).max(axis=0) > 1e-9]
    return np.unique(covered.round(7) + 0.0, axis=1, return_counts=True)[1].min()


def fewest_covered(effects):
    """By any total or any difference of two. It is 1 if some combination gives one weight."""
    _, sizes, directions = np.linalg.svd(effects, full_matrices=False)
    if (directions[sizes > 1e-8] ** 2).sum(axis=0).max() > 1 - 1e-6:
        return 1
    effects = np.vstack([effects, np.zeros(effects.shape[1])])
    people = (np.abs(effects[:, None] - effects) > 1e-9).sum(axis=2)
    return people[people > 0].min()


BY_STEP = {
    "WeighBlocks": whole,
    "RiskSetTotals": whole,
    "GridScore": lambda query, total: np.append(total.risk, total.terms),
}
BY_CELL = {
    "CountScores": lambda query, total: total.weight,
    "Balance": lambda query, total: total.weighted,
    "Weigh": whole,
}
seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]
)


@seeds
def test_in_curves_beside_a_shared_baseline(seed):
    effects = influence(patients(seed), {"curves": CURVES, "fit": SHARED}, BY_STEP)
    assert fewest_alike(effects) >= 5


@seeds
@pytest.mark.parametrize("groups", ["treated", "smoker", "1"])
def test_in_curves_even_where_the_exposed_have_a_known_weight(seed, groups):
    frame, curves = patients(seed), ("km", f"Surv(time, event) ~ {groups}", CURVES[2])
    effects = influence(frame, {"km": curves}, {"WeighBlocks": whole}, SCORE | {"estimand": "ATT"})
    assert fewest_alike(effects[:, frame.treated == 0]) >= 5


@seeds
def test_in_table_1_and_the_balance(seed):
    assert fewest_covered(influence(patients(seed), {"table": TABLE}, BY_CELL)) >= 5


@pytest.mark.slow
def test_without_the_rule_these_would_show_one_person():
    frame, rules = patients(0), {"min_cell": 1}
    assert fewest_alike(influence(frame, {"km": CURVES, "fit": SHARED}, BY_STEP, rules=rules)) == 1
    assert fewest_covered(influence(frame, {"table": TABLE}, BY_CELL, rules=rules)) == 1


def test_what_is_withheld_is_null_and_the_rest_is_shown():
    found = run({"table": TABLE}, SCORE, patients(0), columns=COLUMNS).to_dict()["analyses"]
    balance, variables = found["ps"]["balance"], found["table"]["variables"]
    assert [name for name in balance if balance[name]["after"] is not None] == ["age"]
    assert variables["stage"]["groups"]["1"]["weighted"]["d"] is None
    assert variables["stage"]["groups"]["1"]["percent"]["a"] > 0
    assert [variables[name]["groups"]["1"]["mean"] for name in ("marker", "rare")] == [None, None]
    assert variables["age"]["smd"] is not None and variables["smoker"]["smd"] is not None
    assert "stage, marker, rare are withheld" in found["table"]["warnings"][0]
    counts = np.array([found["ps"]["overlap"][arm] for arm in ("exposed", "unexposed")])
    assert counts.sum() == 150 and not ((counts > 0) & (counts < 5)).any()


@pytest.mark.parametrize(
    ("model", "formula", "cell"),
    [
        ("linear", "age ~ treated + stage", "treated = 1 and stage = d"),
        ("logistic", "I(rare > 0) ~ treated", r"treated = 1 and I(rare > 0) = TRUE"),
        ("poisson", "ceiling ~ treated", "and ceiling other than 0"),
    ],
)
def test_a_regression_with_a_small_weighted_cell_is_refused(model, formula, cell):
    frame = patients(0).assign(ceiling=lambda rows: np.ceil(2 * rows.rare))
    assert cell in run({"fit": (model, formula, {})}, SCORE, frame, columns=COLUMNS)["fit"].refused


def test_under_an_att_only_the_unexposed_count_in_a_regression_s_cells():
    frame, fit = patients(0), {"fit": ("linear", "age ~ treated + smoker + flag", {})}
    exposed = frame.treated == 1
    # One of the unexposed, and every other one of the exposed, both smokes and has the flag.
    frame["flag"] = np.where(exposed, frame.index % 2, 1 - frame.smoker)
    frame.loc[frame.index[~exposed][:40:2], "flag"] = 0
    frame.loc[frame.index[~exposed & (frame.smoker == 1)][0], "flag"] = 1
    ate, att = (run(fit, SCORE | {"estimand": e}, frame)["fit"] for e in ("ATE", "ATT"))
    assert ate.n == 150
    assert "smoker = 1 and flag = 1" in att.refused and "among the unexposed" in att.refused


@pytest.mark.parametrize("stepped", [CURVES, SHARED])
def test_a_few_events_past_the_grid_cannot_be_had_by_subtraction(stepped):
    frame, risk = patients(0), ("logistic", "event ~ treated", {})
    frame["time"] = frame.time.clip(upper=12)
    assert run({"a": stepped, "risk": risk}, SCORE, frame)["a"].n == 150
    frame.loc[frame.index[frame.event == 1][0], "time"] = 13
    assert "after the grid's end" in run({"a": stepped, "risk": risk}, SCORE, frame)["a"].refused
    assert run({"a": stepped}, SCORE, frame)["a"].n == 150


def test_rows_are_common_within_each_arm():
    """Ten people miss the outcome, but one arm's weights would differ by one person's."""
    frame = patients(0)
    lacking = [frame.index[frame.treated == 1][-1], *frame.index[frame.treated == 0][-9:]]
    frame.loc[lacking, "time"] = np.nan
    fits = run({"curves": CURVES}, SCORE, frame, columns=COLUMNS)
    assert (fits["ps"].n, fits["curves"].n) == (149, 140)
    assert fits["ps"].arm_n["exposed"] == fits["curves"].curves["treated[1]"]["n"]
