"""One analysis's rounds: a site's vector for a round's sums, and the lead half's progress.

In the vector, each sum's slots follow one that is zero unless the site could not compute them.
"""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from veilfit.common import codec
from veilfit.common.errors import AnalysisRefused
from veilfit.data.table import SourceLost
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums.chunks import Chunks
from veilfit.sums.model import Inputs, Model
from veilfit.sums.sum import (
    Memory,
    OutsidePlan,
    SiteContext,
    Sizes,
    SourceMemory,
    Sum,
    length,
    pack,
    require,
    unpack,
)

# The most numbers in one sum: 160 MB.
MOST_SLOTS = 10_000_000
# Sums share a round while they stay within this many numbers.
ROUND_SLOTS = 2_000_000
_SUCCEEDED = fixed.encode_integers([0])


class TooOften(OutsidePlan):
    """The plan allows such a sum, but no more of them."""


def admit(model: Model[Any], data: bytes, used: Counter[str], asked: Memory) -> list[Sum[Any]]:
    """Site: read a round's sums and count them as used. No refusal can depend on its rows."""
    kinds: Any = reduce(operator.or_, model.allowance)
    try:
        queries: list[Sum[Any]] = codec.decode(data, list[kinds])
    except codec.Malformed:
        raise OutsidePlan from None
    lengths = list(map(model.length, queries))
    require(queries and sum(lengths) <= (ROUND_SLOTS if queries[1:] else MOST_SLOTS))
    for query in queries:
        query.admit(model, asked)
        used[type(query).__name__] += 1
        if used[type(query).__name__] > model.allowance[type(query)]:
            raise TooOften
    return queries


def answer(model: Model[Any], rows: Any, queries: Sequence[Sum[Any]], site: SiteContext) -> Slots:
    """Site: its vector. A table in chunks is read once for the round."""
    pieces = rows.pieces() if isinstance(rows, Chunks) else [rows]
    vector, size = None, 0.0
    for piece in pieces:
        own = np.concatenate([_answer_one(model, piece, query, site) for query in queries])
        if vector is None:
            vector = own
        else:
            vector, size = fixed.add(vector, [own]), size + _largest_real(own)
    assert vector is not None
    if size >= fixed.LIMIT * fixed.MAX_SITES / site.roster:
        site.notes.append("sent noise, since its chunks add up to more than a sum can hold.")
        return fixed.noise(len(vector))
    return vector


def _largest_real(slots: Slots) -> float:
    """Noise, which stands for a failure or a flag, is larger than any real number."""
    sizes = np.abs(fixed.decode(slots))
    return float(sizes[sizes < fixed.LIMIT].max(initial=0))


def _answer_one(model: Model[Any], rows: Any, query: Sum[Any], site: SiteContext) -> Slots:
    # Whatever goes wrong must look the same from outside, or it would be a test on these rows.
    declared = model.length(query)
    try:
        with np.errstate(all="ignore"):
            own = model.rows_for(query, rows, site)
            slots = pack(query.total, query.at_site(model, own, site))
        if len(slots) != declared:
            raise ValueError(f"the answer has {len(slots)} numbers, not {declared}")
    except SourceLost:
        # No query causes this, and the round can still be answered later.
        raise
    except Exception as error:
        note = f"sent noise in place of an answer, since {str(error) or type(error).__name__}."
        site.notes += [note] * (note not in site.notes)
        return fixed.noise(1 + declared)
    return np.concatenate([_SUCCEEDED, slots])


def is_shared(model: Model[Any], queries: Sequence[Sum[Any]]) -> bool:
    """Whether the sites are sent this round's total."""
    return model.checked and not any(query.lead_alone for query in queries)


class Inquiry:
    """A lead half under way. `queries` are the next round's sums; there are none at the end."""

    def __init__(self, model: Model[Any], inputs: Inputs) -> None:
        self.model = model
        self.queries: list[Sum[Any]] = []
        # In slots, for each of them.
        self.lengths: list[int] = []
        self.outcome: Any = None
        # Whether sites can follow it to the end.
        self.checked = model.checked
        self._lead = model.lead(inputs)
        # Of what the lead half last asked: the totals so far, and the sums for later rounds.
        self._totals: Any = None
        self._waiting: list[Sum[Any]] = []
        self._sizes: list[Sizes] = []
        self._go_on()

    def advance(self, total: Slots | None) -> None:
        """`total` is None if the masks did not cancel."""
        for query, sizes, slots in zip(self.queries, self._sizes, self.lengths, strict=True):
            opened = None
            if total is not None:
                own, total = total[: 1 + slots], total[1 + slots :]
                opened = None if own[0].any() else unpack(query.total, own[1:], sizes)
            self._totals.append(opened)
        self._go_on()

    def _go_on(self) -> None:
        self.queries, self._sizes, self.lengths = [], [], []
        try:
            if not self._waiting:
                self._waiting, self._totals = self._lead.send(self._totals), []
            self._fill_round()
        except StopIteration as stop:
            self.outcome = stop.value
        except AnalysisRefused as refusal:
            self.outcome = refusal

    def _fill_round(self) -> None:
        try:
            sizes = list(map(self.model.sizes_of, self._waiting))
        except OutsidePlan:
            raise AnalysisRefused(
                "The fit has diverged: its figures are no longer finite."
            ) from None
        pairs = zip(self._waiting, sizes, strict=True)
        lengths = np.array([length(query.total, own) for query, own in pairs])
        if lengths.max() > MOST_SLOTS:
            raise AnalysisRefused(
                f"One total would need {lengths.max():,} numbers, and the limit is {MOST_SLOTS:,}. "
                "Use fewer terms or a coarser grid, or set screen."
            )
        count = max(1, int(np.count_nonzero(lengths.cumsum() <= ROUND_SLOTS)))
        self.queries, self._waiting = self._waiting[:count], self._waiting[count:]
        self._sizes, self.lengths = sizes[:count], lengths[:count].tolist()
        self.checked = is_shared(self.model, self.queries)


def run_in_clear(
    model: Model[Any], sites: Sequence[Any], sources: Mapping[str, Sequence[Any]] | None = None
) -> dict[str, Any]:
    """The same rounds without sealing, for forecasts. `sites` are as `model.prepare` gives them.

    `sources` has the same, by name, for each analysis that it builds on.
    """
    results: dict[str, Any] = {}
    memories: list[dict[str, SourceMemory]] = [{} for _ in sites]
    for source in model.builds_on:
        rows, asked = (sources or {})[source.name], Memory()
        results[source.name], queries, kept = _in_clear(source, rows, results, memories)
        for query in queries:
            query.admit(source, asked)
        for memory, own in zip(memories, kept, strict=True):
            memory[source.name] = SourceMemory(asked, own)
    return as_entry(_in_clear(model, sites, results, memories)[0])


def _in_clear(
    model: Model[Any],
    sites: Sequence[Any],
    results: Mapping[str, Any],
    memories: list[dict[str, SourceMemory]],
) -> tuple[Any, list[Sum[Any]], list[Memory]]:
    """The result, every query, and what each site kept."""
    gate, count, asked = None, len(sites), []
    model.set_roster([str(number) for number in range(1, count + 1)])
    model.informs_steward = False
    if model.gated:
        usable = [len(rows) > 0 for rows in sites].count(True)
        gate = model.pass_gate(usable, fixed.total(list(map(model.gate_counts, sites))))
    given = {key: results[source.name] for key, source in model.sources.items()}
    inquiry = Inquiry(model, Inputs(count, gate, given))
    contexts = [SiteContext({}, i + 1, count, b"", sources=memories[i]) for i in range(count)]
    while queries := inquiry.queries:
        asked += queries
        pairs = zip(sites, contexts, strict=True)
        inquiry.advance(fixed.total([answer(model, rows, queries, site) for rows, site in pairs]))
    if isinstance(inquiry.outcome, AnalysisRefused):
        raise inquiry.outcome
    return inquiry.outcome, asked, [site.memory for site in contexts]


def as_entry(result: Any) -> dict[str, Any]:
    """A lead half's result as the plain data of result.json, in which NaN is null."""
    entry: dict[str, Any] = msgspec.json.decode(
        msgspec.json.encode(result, enc_hook=lambda v: v.tolist())
    )
    return entry
