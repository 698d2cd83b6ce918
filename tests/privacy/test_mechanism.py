"""The accountant, the sampler, clipping and bounds."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ROOT

from veilfit.common.errors import PlanError
from veilfit.data.design import build_design
from veilfit.data.table import Table
from veilfit.plan.columns import Column
from veilfit.plan.formula import expand
from veilfit.plan.layout import Layout
from veilfit.privacy import noise
from veilfit.privacy.accounting import Spend, epsilon_for, rho_for
from veilfit.privacy.bounds import clip_table, term_ranges, without_codes
from veilfit.privacy.mechanism import People, Release
from veilfit.sealing import fixed

FALSE_ALARM = 1e-7


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(noise, "discrete_gaussian", lambda _, count: np.zeros(count, np.int64))


@pytest.mark.parametrize("oracle", ["dp_accounting", "opendp"])
def test_the_accountant_agrees_with_other_libraries(oracle):
    frozen = ROOT / "tests" / "reference" / "accounting.json"
    cases = json.loads(frozen.read_text(encoding="utf-8"))["cases"]
    epsilons = [case[oracle] for case in cases]
    assert min(epsilons) < 0.01 and max(epsilons) > 1000
    ours = [epsilon_for(case["rho"], case["delta"]) for case in cases]
    assert ours == pytest.approx(epsilons, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("delta", [1e-30, 1e-5, 1e-3])
@pytest.mark.parametrize("epsilon", [0.001, 0.01, 1, 1000, 1e6])
def test_a_budget_spent_whole_stays_just_within_its_epsilon(epsilon, delta):
    assert epsilon * (1 - 1e-9) < epsilon_for(rho_for(epsilon, delta), delta) <= epsilon


def test_a_site_alone_is_covered_by_its_own_share_only():
    entry = Spend(1, 1e-5, rho_for(1, 1e-5), colluding=1).entry(roster=5)
    assert entry["rho"] == pytest.approx(0.030557, abs=1e-6)
    assert entry["epsilon_if_all_others_collude"] == epsilon_for(4 * entry["rho"], 1e-5)


@pytest.mark.parametrize("sd", [1, 3, 10])
def test_the_sampler_has_the_discrete_gaussians_chances(sd):
    draws, reach = noise.discrete_gaussian(sd, 100_000), int(3.5 * sd)
    support = np.arange(-20 * sd, 20 * sd + 1)
    chances = np.bincount(support.clip(-reach, reach) + reach, np.exp(-((support / sd) ** 2) / 2))
    seen = np.bincount(draws.clip(-reach, reach) + reach)
    assert stats.chisquare(seen, chances / chances.sum() * len(draws)).pvalue > FALSE_ALARM


def test_the_sampler_is_normal_at_its_working_size_and_in_short_draws():
    counts = [100_000, 0, *[3] * 200]
    draws = np.concatenate([noise.discrete_gaussian(noise.MOST_SD, count) for count in counts])
    assert stats.kstest(draws / noise.MOST_SD, "norm").pvalue > FALSE_ALARM
    assert stats.kstest(draws[100_000:] / noise.MOST_SD, "norm").pvalue > FALSE_ALARM
    assert stats.chisquare(np.bincount(draws % 16)).pvalue > FALSE_ALARM


def test_the_honest_sites_shares_add_up_to_the_noise_that_rho_needs():
    release, length = Release(bound=2, rho=0.02, roster=5, colluding=2), 30_000
    opened = release.open(fixed.total([release.answer([], length) for _ in range(3)]))
    assert opened.std() == pytest.approx(2 / math.sqrt(2 * 0.02), rel=0.025)
    assert release.sd == pytest.approx(10 * math.sqrt(5 / 3))


def test_people_are_clipped_whole_and_what_is_not_finite_counts_as_zero(noiseless):
    rows = np.array([[3, 0], [0.3, -0.4], [0, 4], [np.nan, 1], [1, np.inf], [1e300, 1e300]])
    people, release = People(6, np.array([7.0, 2, 7, 3, 4, 5])), Release(1, 1, 3, 1)
    dense = release.answer(people.blocks(rows.__getitem__, 2), 2)
    sparse = release.answer_sparse(people.of_row.repeat(2), np.tile([0, 1], 6), rows.ravel(), 2)
    for answer in (dense, sparse):
        assert release.open(answer) == pytest.approx([0.6 + 0.3, 0.8 - 0.4], abs=1e-6)


def test_no_block_splits_a_person():
    rng = np.random.default_rng(0)
    clusters, values = rng.integers(30, size=200).astype(float), rng.normal(size=(200, 1))
    blocks = list(People(200, clusters).blocks(values.__getitem__, length=2**15))
    assert len(blocks) > 10
    assert np.vstack(blocks)[:, 0] == pytest.approx(pd.Series(values[:, 0]).groupby(clusters).sum())


@pytest.mark.parametrize("rho", [1e-12, 1e-3, 1, 1e6])
def test_one_person_never_passes_the_bound_in_exact_integers(noiseless, rho):
    rng, release = np.random.default_rng(0), Release(0.7, rho, 1024, 1)
    for length in (1, 2, 1000):
        for size in 10.0 ** rng.uniform(-1, 100, 20):
            units = release.answer([size * rng.normal(size=(1, length))], length)
            squared = sum(int(unit) ** 2 for unit in units.view("<i8")[:, 0])
            assert squared <= 2 * rho * 1023 * release._share_units**2


COLUMNS = {
    "a": Column(bounds=[-2, 3]),
    "b": Column(bounds=[0.5, 8], missing=[0.5]),
    "g": Column(levels=["x", "y"]),
}


@pytest.mark.parametrize(
    "term",
    [
        "log(b)",
        "a:b",
        "g:a",
        "I(a^2)",
        "I(a^3)",
        "I(a^0)",
        "I(b^-2)",
        "I(a/b)",
        "I(b^a)",
        "abs(a)",
        "I(-a-b)",
        "exp(a)",
        "rcs(a,-1,0,2)",
        "I(z>1)",
    ],
)
def test_a_terms_range_is_that_of_its_values_within_the_bounds(term):
    a, b = (grid.ravel() for grid in np.meshgrid(np.arange(-4, 6.0), [0, 1, 99]))
    frame = pd.concat(pd.DataFrame({"a": a, "b": b, "z": a, "g": g}) for g in "xy")
    table, remarks = clip_table(Table("s", frame), ["a", "b"], COLUMNS)
    layout = Layout(expand(f"~ {term}"), without_codes(COLUMNS), {})
    x, (low, high) = build_design(layout, table).x, term_ranges(layout)
    assert len(x) == len(frame)
    assert low == pytest.approx(x.min(axis=0)) and high == pytest.approx(x.max(axis=0))
    assert "'a' is outside its bounds [-2, 3] in 24 of 60 rows" in remarks[0]


@pytest.mark.parametrize(
    ("term", "said"),
    [
        ("z", "needs bounds for column 'z'"),
        ("log(a)", "infinite or undefined"),
        ("sqrt(a)", "infinite or undefined"),
        ("I(b/a)", "infinite or undefined"),
        ("I(a^-1)", "infinite or undefined"),
        ("I(a^0.5)", "infinite or undefined"),
        ("exp(exp(b))", "infinite or undefined"),
        ("I(b^30)", "pass 9e15"),
    ],
)
def test_a_term_without_a_finite_range_is_refused(term, said):
    with pytest.raises(PlanError, match=said):
        term_ranges(Layout(expand(f"~ {term}"), COLUMNS, {}))
