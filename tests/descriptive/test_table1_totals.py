"""What the lead of an exact Table 1 is sent, and what a site declines to send."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import staged

from veilfit.analyses.table1 import few_values, quartiles
from veilfit.analyses.table1.sums import Narrow, Summarise
from veilfit.common import codec
from veilfit.sums.moments import SLOTS_PER_COLUMN, PooledMoments
from veilfit.sums.rounds import admit
from veilfit.sums.sum import OutsidePlan

GROUPS = list("abcd")


def study(sizes, known):
    """Person i has x = 2^i, so the bits of a sum say whom it covers."""
    group = np.repeat(GROUPS, sizes)
    has_value = np.concatenate([np.arange(size) < n for size, n in zip(sizes, known, strict=True)])
    x = np.where(has_value, 2.0 ** (np.cumsum(has_value) - 1), np.nan)
    rows = pd.DataFrame({"g": group, "x": x}).sort_values("x")
    frames = {f"s{site}": rows.iloc[site::3] for site in range(3)}
    return staged(frames, "table1", "g ~ x", scheme="masks", columns={"g": {"levels": GROUPS}})


def test_no_sum_and_no_difference_of_sums_covers_a_few_people(monkeypatch):
    rng, read, seen = np.random.default_rng(0), PooledMoments.mean_and_sd, []

    def tapped(total, rows):
        seen.append(round(read(total, 1)[0].item()))
        return read(total, rows)

    monkeypatch.setattr(PooledMoments, "mean_and_sd", tapped)
    tables_with_sums = 0
    for _ in range(15):
        sizes = rng.choice([0, 1, 2, 4, 6, 9, 12], 4) + np.array([0, 0, 0, 3])
        known = np.minimum(sizes, rng.choice([2, 8, 12, 12], 4))
        seen.clear()
        study(sizes, known).run()
        tables_with_sums += bool(seen)
        for count in range(1, len(seen) + 1):
            for chosen in itertools.combinations(seen, count):
                assert not 0 < int(np.bitwise_xor.reduce(chosen)).bit_count() < 5, (sizes, known)
    assert tables_with_sums > 8


@pytest.fixture(scope="module")
def model():
    """Group a is small and b covers it; c has too few for a median."""
    stage = study([1, 12, 7, 20], [1, 12, 7, 20])
    stage.run()
    return stage.study.models[0]


def admitted_length(model, query):
    (query,) = admit(model, codec.encode([query]), Counter(), {})
    return model.length(query)


def narrow(variable, group, low=0):
    ends = np.ones(len(group))
    return Narrow(np.array(variable), np.array(group), low * ends, ends)


def summarise(*blocks):
    return Summarise(np.zeros(len(blocks), np.int64), np.array(blocks))


def test_a_site_admits_the_sums_and_brackets_of_large_groups(model):
    assert admitted_length(model, summarise(2, 3, 4)) == 3 * SLOTS_PER_COLUMN
    assert admitted_length(model, narrow([0] * 7, [3] * 6 + [4])) == 7 * quartiles.CUTS


@pytest.mark.parametrize(
    "query",
    [
        summarise(0),
        summarise(1, 4),
        summarise(5),
        narrow([0], [0]),
        narrow([0], [1]),
        narrow([0], [2]),
        narrow([0] * 7, [3] * 7),
        narrow([1], [3]),
        narrow([-1], [3]),
        narrow([0], [3], np.nan),
    ],
)
def test_a_site_refuses_the_rest(model, query):
    with pytest.raises(OutsidePlan):
        admitted_length(model, query)


def test_a_site_refuses_the_overall_column_where_the_groups_would_leave_a_few():
    stage = study([12, 12, 12, 12], [12, 12, 12, 2])
    stage.run()
    for query in summarise(3), summarise(4), narrow([0], [4]):
        with pytest.raises(OutsidePlan):
            admitted_length(stage.study.models[0], query)


def test_hashes_tell_common_codes_apart():
    codes = [*range(-1, 11), 0.5, 1.5, 2.5, 20, 25, 50, 99, 100, 999]
    table = {code: few_values.site_counts(np.full(5, float(code))) for code in codes}
    for rare in codes:
        alone = few_values.site_counts(np.array([float(rare)]))
        for common in itertools.combinations(set(codes) - {rare}, 2):
            assert few_values.has_small_count(alone + sum(map(table.get, common)), 5)
