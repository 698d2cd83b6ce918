"""Under the default rules, no total and no difference of totals covers a few people."""

import itertools

import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort
from trial import fit, trial

import veilfit
from veilfit.analyses.regression.cox.grid_sums import RiskSetTotals
from veilfit.sealing import fixed, tags
from veilfit.sums.rounds import Inquiry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FEW = {1, 2, 3, 4}
FLCHAIN = pd.read_csv(DATA / "flchain.csv").eval("site = `sample.yr` % 3")


@pytest.fixture
def tapped(monkeypatch):
    """Each sum after the gate, with the slots that the lead opened."""
    opened, advance = [], Inquiry.advance

    def tap(inquiry, total):
        ends = np.cumsum([1 + inquiry.model.length(query) for query in inquiry.queries])
        for query, own in zip(inquiry.queries, np.split(total, ends[:-1]), strict=True):
            opened.append((query, own[1:]))
        advance(inquiry, total)

    monkeypatch.setattr(Inquiry, "advance", tap)
    return opened


def run(rows, formulas, site=None, **keys):
    plan = [
        {"name": name, "model": "linear" if formula[0] == "y" else "table1", "formula": formula}
        for name, formula in formulas.items()
    ]
    plan[-1] |= keys
    return veilfit.rehearse(rows, site).run({"scheme": "masks", "analysis": plan})


@pytest.mark.parametrize(
    ("gaps", "sizes"),
    [((0, 0), (120, 120)), ((1, 0), (119, 119)), ((2, 2), (116, 116)), ((3, 2), (117, 118))],
)
def test_analyses_on_nearly_the_same_rows_use_the_same_rows(gaps, sizes):
    frames = {name: rows.rename(columns={"w": "y"}) for name, rows in cohort().items()}
    frames["s0"].loc[range(gaps[0]), "x"] = frames["s1"].loc[range(gaps[1]), "z"] = np.nan
    result = run(frames, {"x": "y ~ x", "z": "y ~ z"})
    assert tuple(fit.n for fit in result.values()) == sizes
    assert all(fit.n + fit.left_out == 120 for fit in result.values())
    assert hasattr(result["z"], "common_rows_with") == (gaps in [(1, 0), (2, 2)])
    assert any("the same as 'x'" in text for text in result.warnings) == (gaps in [(1, 0), (2, 2)])


def test_analyses_that_share_no_column_keep_their_rows():
    rows = trial()
    rows.loc[0, "x"] = np.nan
    assert [fit.n for fit in run(rows, {"a": "y ~ x", "b": "~ z"}, "site").values()] == [119, 120]


def test_one_persons_many_rows_are_one_person():
    rows = trial().assign(id=np.arange(120) // 6)
    rows.loc[:5, "z"] = np.nan
    result = run(rows, {"crude": "y ~ x", "adjusted": "y ~ x + z"}, "site", cluster="id")
    assert [fit.n for fit in result.values()] == [114, 114]


@pytest.mark.parametrize("seed", range(8))
def test_no_two_analyses_sums_differ_by_a_few_people(seed):
    """Each row's `y` is a power of two, so a mean tells exactly which rows are in it."""
    rng, columns = np.random.default_rng(seed), list("abcd")
    rows = pd.DataFrame(rng.normal(size=(45, 4)), columns=columns).mask(rng.random((45, 4)) < 0.05)
    rows = rows.assign(y=2.0 ** np.arange(45), site=np.arange(45) % 3)
    plan = [{"name": c, "model": "table1", "formula": f"~ y + {c}"} for c in columns[:1]]
    plan += [{"name": c, "model": "table1", "formula": f"I({c} < 99) ~ y"} for c in columns[1:]]
    result = veilfit.rehearse(rows, "site").run({"scheme": "masks", "analysis": plan})
    figures = [fit.variables["y"]["groups"]["all"] for fit in result.values()]
    members = [round(found["mean"] * found["n"]) for found in figures]
    assert [found.bit_count() for found in members] == [found["n"] for found in figures]
    assert not {(a ^ b).bit_count() for a, b in itertools.combinations(members, 2)} & FEW


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("Surv(time, event) ~ x", {}),
        ("Surv(time, event) ~ x + strata(b)", {}),
        ("Surv(time, event) ~ x", {"l1": "cv", "folds": 3}),
        ("Surv(start, time, event) ~ x", {"cluster": "id"}),
    ],
)
def test_no_step_of_a_shared_baseline_covers_a_few_people(tapped, formula, keys):
    rows = trial(rows=300).assign(id=range(300), start=lambda r: (r.time - 3).clip(0) * r.b)
    fit("cox", rows, formula, baseline="shared", grid={"step": 1, "end": 30}, **keys)
    (census,) = (total for query, total in tapped if isinstance(query, RiskSetTotals))
    # At coefficients of zero, a sum of risks is a number of people.
    census = census[: -tags.COUNT]
    events = fixed.decode_counts(census).reshape(4, -1, 31)[0]
    at_risk, dying = fixed.decode(census).round().reshape(4, -1, 31)[2:]
    assert events.sum() > 150 and (events == dying).all()
    for risk, died in zip(at_risk, dying, strict=True):
        risk, died = risk[risk > 0][::-1], died[risk > 0][::-1]
        assert len(risk) > 3 and not {*risk, *died, *(risk - died)} & FEW
        if "start" not in formula:
            assert not {*-np.diff(risk), *((risk - died)[:-1] - risk[1:])} & FEW
    assert {query.fold for query, _ in tapped if hasattr(query, "hazards")} == {None}


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("I(2 * (age == 101))", "age == 101 = TRUE"),
        ("age + I(age + (age == 101))", "age == 101 = TRUE"),
        ("age + offset(1000 * (age > 100))", "age > 100 = TRUE"),
        ("old * odd", "old = 1 and odd = 1"),
        ("I(exp(20 * (age - 101)))", "all but determine"),
        ("I(7 + exp(20 * (age - 101)))", "all but determine"),
        ("age + typo", "all but determine typo"),
        ("lambda + lambda:old:odd", "min_cell"),
        ("dose", "dose other than 0"),
    ],
)
def test_a_term_that_isolates_someone_is_refused(terms, named):
    oldest, old = FLCHAIN.age == 101, FLCHAIN.age > 80
    odd = oldest | (~old & (FLCHAIN.index % 2 == 0))
    rows = FLCHAIN.assign(old=1 * old, odd=1 * odd, typo=FLCHAIN["lambda"] + 1e4 * oldest)
    rows["dose"] = (rows.index < 3) * rows["lambda"]
    with pytest.raises(veilfit.VeilfitError, match=named):
        fit("linear", rows, f"kappa ~ {terms}")


def test_weights_that_a_few_people_hold_are_refused():
    rows = trial().assign(w=lambda r: r.w.mask(r.index == 7, 1e4))
    with pytest.raises(veilfit.VeilfitError, match="all but determine the weight"):
        fit("linear", rows, weights="w")


@pytest.mark.parametrize("sites", [3, 60])
def test_a_skewed_or_sparse_column_passes(sites):
    rng = np.random.default_rng(3)
    rows = trial().assign(cost=np.exp(1.2 * rng.normal(size=120)), site=np.arange(120) % sites)
    rows["dose"] = (rows.index % 15 == 0) * rows.w
    squares = (rows.cost - rows.cost.mean()) ** 2
    assert squares.nlargest(4).sum() > 0.7 * squares.sum()
    assert fit("linear", rows, "y ~ cost + dose")["converged"]


def test_the_rules_count_people():
    rows = trial().assign(id=np.arange(120) // 6, rare=lambda r: 1 * (r.id == 0))
    assert fit("linear", rows, "y ~ rare")["converged"]
    with pytest.raises(veilfit.VeilfitError, match=r"people \(values of id\) have rare = 1"):
        fit("linear", rows, "y ~ rare", cluster="id")
    with pytest.raises(veilfit.VeilfitError, match="too few people's events"):
        fit("cox", rows, "Surv(time, rare) ~ x", cluster="id")
