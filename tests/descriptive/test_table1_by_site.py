"""Table 1 by site: each column is the site's own, and none follows from the pooled one."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from support import DATA

import veilfit
from veilfit.common.errors import PlanError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LEVELS = list("abcd")


def table(rows, formula, **keys):
    study = veilfit.rehearse(rows, "site", scheme="masks", allow_site_results=True)
    return study.table1(formula, **{"by_site": True} | keys)


def visits():
    return pd.read_csv(DATA / "visits.csv").assign(
        site=lambda rows: "s" + (rows.site % 3).astype(str)
    )


def test_each_column_describes_its_sites_rows():
    rows = visits().assign(few=lambda rows: (rows["count"] > 2) * (1 + (rows.site == "s0")))
    found = table(rows, "~ y + arm + event + few").to_dict()
    for site, own in [("all", rows), *rows.groupby("site")]:
        y, arm, event, few = (v["groups"][site] for v in found["variables"].values())
        assert found["groups"][site] == y["n"] == len(own)
        assert [y[key] for key in ("mean", "sd", "q1", "median", "q3")] == pytest.approx(
            [own.y.mean(), own.y.std(), *own.y.quantile([0.25, 0.5, 0.75])]
        )
        assert arm["counts"] == own.arm.value_counts().to_dict()
        assert event["percent"]["1"] == pytest.approx(100 * own.event.mean())
        assert few["mean"] == pytest.approx(own.few.mean())


def test_a_small_site_is_withheld_with_the_next_smallest():
    rows = visits()
    rows.loc[:2, "site"], rows.loc[3:14, "site"] = "tiny", "small"
    fit = table(rows, "~ y + event")
    assert [site for site, size in fit.groups.items() if size is None] == ["small", "tiny"]
    for site in ("small", "tiny"):
        assert set(fit.variables["y"]["groups"][site].values()) == {None}
    assert fit.variables["y"]["groups"]["s0"]["mean"] is not None
    assert "withheld" in str(fit)


def test_the_mean_of_a_few_values_is_covered_by_another_sites():
    rows = visits()
    rows.loc[rows.site == "s0", "y"] = np.nan
    rows.loc[rows.index[rows.site == "s0"][:2], "y"] = 100, 120
    cells = table(rows, "~ y").variables["y"]["groups"]
    assert cells["s0"]["mean"] is None and cells["s0"]["n"] is None
    assert [cell["mean"] for cell in cells.values()].count(None) == 2


def test_a_site_without_a_value_is_shown_as_such():
    rows = visits()
    rows.loc[rows.site == "s0", ["y", "event"]] = np.nan
    rows.loc[rows.index[rows.site == "s1"][::2], "site"] = "s3"
    y, event = (v["groups"]["s0"] for v in table(rows, "~ y + event").variables.values())
    size = (rows.site == "s0").sum()
    assert (y["n"], y["missing"], y["mean"]) == (0, size, None)
    assert (event["counts"], event["missing"]) == ({"0": 0, "1": 0}, size)


def shown_counts(cell):
    return [*cell["counts"].values(), cell["missing"]]


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(40)]
)
def test_no_small_count_follows_from_the_table_and_a_pooled_one(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice(
        [0, 1, 3, 6, 20, 40], (rng.integers(3, 6), 5), p=[0.25, 0.07, 0.08, 0.2, 0.2, 0.2]
    )
    counts[:3, 0] += 5
    counts[3:] = counts[3:] * (seed % 3 > 0) + np.eye(5, dtype=int)[seed % 4]
    cells = [(f"s{site}", [*LEVELS, None][level]) for site, level in np.ndindex(counts.shape)]
    rows = pd.DataFrame(np.repeat(np.array(cells), counts.ravel(), axis=0), columns=["site", "g"])
    keys = {"columns": {"g": {"levels": LEVELS}}}
    fit = table(rows, "~ g", **keys)
    pooled, *own = map(shown_counts, fit.variables["g"]["groups"].values())

    # What a reader knows, as sums of cells: every figure that is shown, and the rows in all.
    places = np.eye(counts.size).reshape(*counts.shape, -1)
    known = [places.sum(axis=(0, 1))]
    known += [
        places[cell] for cell in np.ndindex(counts.shape) if own[cell[0]][cell[1]] is not None
    ]
    known += [places[s].sum(axis=0) for s in range(len(own)) if fit.groups[f"s{s}"] is not None]
    known += [places[:, level].sum(axis=0) for level in range(5) if pooled[level] is not None]
    shown = np.array(own, float)
    assert ((shown == counts) | np.isnan(shown)).all()
    for cell in places[(counts > 0) & (counts < 5)]:
        least, most = (
            sign * optimize.linprog(sign * cell, A_eq=known, b_eq=known @ counts.ravel()).fun
            for sign in (1, -1)
        )
        assert most - least >= 1 - 1e-9


@pytest.mark.parametrize(
    ("formula", "keys", "said"),
    [
        ("~ y", {"allow_site_results": False}, "Set allow_site_results = true"),
        ("~ y", {"epsilon": 1.0}, "epsilon cannot cover"),
        ("arm ~ y", {}, "the table's columns are the sites"),
    ],
)
def test_what_cannot_be_by_site_is_refused(formula, keys, said):
    with pytest.raises(PlanError, match=said):
        table(visits(), formula, **keys)


def test_a_plan_holds_one_table_by_site():
    analyses = [{"name": n, "model": "table1", "formula": "~ y", "by_site": True} for n in "ab"]
    plan = {"rules": {"allow_site_results": True}, "analysis": analyses}
    with pytest.raises(PlanError, match="could give back what another withholds"):
        veilfit.rehearse(visits(), "site").run(plan)
