"""All that follows from a sum's declaration: packing, admission, allowance, batching, chunks."""

from collections import Counter
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.data.read import read_site
from veilfit.sealing import fixed
from veilfit.sums import (
    Counts,
    Flags,
    Indices,
    Inputs,
    Model,
    Reals,
    SiteContext,
    Sum,
    Symmetric,
    ask,
    attempt,
    rounds,
    together,
)
from veilfit.sums.chunks import Chunks, Prepared
from veilfit.sums.fields import UNCOUNTED, Positives
from veilfit.sums.moments import MomentSums
from veilfit.sums.sum import OutsidePlan, length, pack, unpack

seeds = pytest.mark.parametrize("seed", range(5))
COLUMNS = 6


class Inner(NamedTuple):
    counts: Annotated[Any, Counts(2, "m")]
    flags: Annotated[Any, Flags("n")]


class Nested(NamedTuple):
    scalar: Annotated[Any, Reals()]
    inner: Annotated[Inner, Inner]
    matrices: Annotated[Any, Symmetric("m", "n")]
    table: Annotated[Any, Reals("n", "m")]


class Scaled(Sum[Floats], frozen=True):
    """The sums of some columns, each over its own scale."""

    total = Reals("p")
    columns: Annotated[Ints, Indices("p", below="columns")]
    scale: Annotated[Floats, Positives("p")]
    shift: float = 0.0

    @classmethod
    def allowed(cls, model):
        return model.most

    def at_site(self, model, rows, site):
        return (rows[:, self.columns] / self.scale + self.shift).sum(axis=0)


class Undeclared(Scaled, frozen=True):
    pass


class Toy(Model):
    """Its rows are a matrix."""

    checked = False

    def __init__(self, lead=None, most=100):
        self.sizes, self.most = {"columns": COLUMNS}, most
        self.with_halves([Scaled], lambda model, inputs: lead)


def random_query(rng):
    columns = np.sort(rng.choice(COLUMNS, rng.integers(2, COLUMNS), replace=False))
    return Scaled(columns, rng.uniform(1, 2, len(columns)))


def admitted(model, queries, used=None):
    return rounds.admit(model, codec.encode(queries), Counter() if used is None else used, {})


def context():
    return SiteContext({}, 1, 3, b"")


def run(lead, sites):
    """The lead half's result, and each round's sums. Every round is admitted as a site would."""
    model, asked, used = Toy(lead), [], Counter()
    inquiry = rounds.Inquiry(model, Inputs(len(sites)))
    while inquiry.queries:
        asked.append(admitted(model, inquiry.queries, used))
        answers = [rounds.answer(model, rows, asked[-1], context()) for rows in sites]
        inquiry.advance(fixed.total(answers))
    return inquiry.outcome, asked


@pytest.mark.parametrize("seed", range(20))
def test_packed_parts_add_up_field_by_field(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(4, size=2).tolist()
    sizes, parts = {"m": m, "n": n}, []
    for _ in range(3):
        # Eighths add without rounding.
        square, table = (rng.integers(-99, 99, shape) / 8 for shape in [(m, n, n), (n, m)])
        inner = Inner(rng.integers(UNCOUNTED, 9, (2, m)), rng.random(n) < 0.3)
        parts.append(Nested(rng.integers(-99, 99) / 8, inner, square + square.mT, table))
    packed = [pack(Nested, part) for part in parts]
    assert {len(slots) for slots in packed} == {length(Nested, sizes)}
    assert length(Nested, sizes) == 1 + 2 * m + n + m * n * (n + 1) // 2 + n * m
    total = unpack(Nested, fixed.total(packed), sizes)
    for name in ("scalar", "matrices", "table"):
        assert np.array_equal(getattr(total, name), sum(getattr(part, name) for part in parts))
    counts, flags = map(np.array, zip(*(part.inner for part in parts), strict=True))
    hidden = (counts == UNCOUNTED).any(axis=0)
    assert np.array_equal(total.inner.counts, np.where(hidden, UNCOUNTED, counts.sum(axis=0)))
    assert np.array_equal(total.inner.flags, flags.any(axis=0))


@seeds
def test_moments_keep_a_small_spread_far_from_zero(seed):
    rng, field = np.random.default_rng(seed), MomentSums(3)
    centre, spread = np.array([0, 1e9, 7.1]), rng.integers(-8, 8, (60, 3)) / [8, 8, np.inf]
    sites = np.split(centre + spread, np.sort(rng.integers(61, size=2)))
    mean, sd = field.unpack(fixed.total([field.pack([x]) for x in sites]), {}).mean_and_sd(60)
    assert mean == pytest.approx(centre + spread.mean(axis=0), rel=1e-14)
    assert sd == pytest.approx(spread.std(axis=0), rel=1e-12, abs=0)


@seeds
def test_only_the_declared_shapes_and_ranges_are_admitted(seed):
    good = random_query(np.random.default_rng(seed))
    columns, scale = good.columns, good.scale
    assert codec.encode(admitted(Toy(), [good])) == codec.encode([good])
    scales = [scale[1:], scale[:, None], np.array(1.0), columns + 1, -scale, 0 * scale]
    scales += [np.r_[scale[1:], odd] for odd in (np.nan, np.inf)]
    places = [columns[::-1], columns[1:], columns[None], 1.0 * columns, 0 * columns]
    places += [np.r_[-1, columns[1:]], np.r_[columns[:-1], COLUMNS]]
    wrong = [replace(good, scale=own) for own in scales]
    wrong += [replace(good, columns=own) for own in places]
    wrong += [replace(good, shift=np.nan), Undeclared(columns, scale), {"type": "Scaled"}]
    for queries in [[], good, *([good, query] for query in wrong)]:
        with pytest.raises(OutsidePlan):
            admitted(Toy(), queries)


@seeds
def test_the_allowance_counts_sums_however_they_share_rounds(seed):
    rng, used = np.random.default_rng(seed), Counter()
    batches = rng.integers(1, 5, size=4).tolist()
    model = Toy(most=sum(batches))
    for size in batches:
        admitted(model, [random_query(rng) for _ in range(size)], used)
    with pytest.raises(rounds.TooOften):
        admitted(model, [random_query(rng)], used)
    with pytest.raises(rounds.TooOften):
        admitted(model, [random_query(rng)] * (sum(batches) + 1))


def in_turn(queries):
    totals = []
    for query in queries:
        totals.append((yield from ask(query)))
    return totals


@seeds
@pytest.mark.parametrize("room", [3, 9, 1000])
def test_batching_changes_no_total(seed, room, monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SLOTS", room)
    rng = np.random.default_rng(seed)
    sites, shared = rng.normal(size=(3, 10, COLUMNS)), random_query(rng)
    lists = [[shared, *(random_query(rng) for _ in range(count))] for count in (0, 3, 1, 2)]
    found, asked = run(together(list(map(in_turn, lists))), sites)
    for totals, queries in zip(found, lists, strict=True):
        for total, query in zip(totals, queries, strict=True):
            assert total == pytest.approx(sites.sum(axis=(0, 1))[query.columns] / query.scale)
    # The one that they share is asked once.
    assert sum(map(len, asked)) == 7
    assert all(sum(len(query.scale) for query in own) <= room for own in asked if own[1:])
    assert room < 1000 or len(asked) == 4


def test_a_site_refuses_a_round_beyond_the_limits(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SLOTS", 3)
    monkeypatch.setattr(rounds, "MOST_SLOTS", 4)
    two, four, five = (Scaled(np.arange(size), np.ones(size)) for size in (2, 4, 5))
    assert admitted(Toy(), [four])
    for queries in ([two, two], [five]):
        with pytest.raises(OutsidePlan):
            admitted(Toy(), queries)
    assert "the limit is 4" in str(run(ask(five), [])[0])


def test_a_sum_that_fails_at_one_site_fails_alone():
    sites = np.ones((3, 2, COLUMNS))
    sites[1, 0, 0] = 1e300
    large, small = (Scaled(np.array([column]), np.ones(1)) for column in (0, 1))
    assert run(together([attempt(large), attempt(small)]), sites)[0] == [None, [6]]
    assert isinstance(run(ask(large), sites)[0], AnalysisRefused)


@pytest.mark.parametrize(
    ("model", "chunk_rows"), [("linear", 7), ("logistic", 23), ("poisson", 59)]
)
def test_chunks_answer_every_sum_as_the_whole_table_does(model, chunk_rows, tmp_path):
    rng = np.random.default_rng(chunk_rows)
    frame = pd.DataFrame({"y": rng.integers(2, size=60), "x": rng.normal(size=60)})
    # In one case, no row of the first chunk is usable.
    frame.loc[:7, "x"] = np.nan
    frame.to_parquet(path := tmp_path / "site.parquet")
    (site_map := tmp_path / "map.toml").write_text(f"chunk_rows = {chunk_rows}")
    plan = single_analysis_plan(model, {"formula": "y ~ x", "robust": True})
    (model,) = build_models(plan)
    whole, chunked = (Prepared(model, read_site(str(path), "a", plan, m)) for m in (None, site_map))
    assert isinstance(chunked.rows, Chunks) and not isinstance(whole.rows, Chunks)
    assert len(chunked) == len(whole) == 52

    gate = model.pass_gate(3, fixed.total([chunked.gate_counts()] * 3))
    inquiry, kinds = rounds.Inquiry(model, Inputs(3, gate)), set()
    while queries := inquiry.queries:
        kinds |= {type(query).__name__ for query in queries}
        for query in queries:
            found, expected = (
                unpack(query.total, slots[1:], model.sizes_of(query))
                for slots in (
                    rounds.answer(model, own.rows, [query], context()) for own in (chunked, whole)
                )
            )
            assert numbers_in(found) == pytest.approx(numbers_in(expected), abs=1e-10)
        inquiry.advance(fixed.total([rounds.answer(model, whole.rows, queries, context())] * 3))
    assert kinds >= {"Moments", "Score", "ScoreProducts"}


def numbers_in(total):
    if hasattr(total, "mean_and_sd"):
        total = total.mean_and_sd(52)
    return (
        np.concatenate(list(map(numbers_in, total)))
        if isinstance(total, tuple)
        else np.ravel(total)
    )
