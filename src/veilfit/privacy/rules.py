"""The disclosure rules, and the pooled counts that they need.

They guard against accidents. They do not stop a lead who means harm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Ints
from veilfit.errors import AnalysisRefused, listing
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Rules
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import NOT_TWO_VALUED, Design

_HEAD = 4


class TooFewSites(AnalysisRefused):
    """A rehearsal adds which sites had no usable row; the lead of a real study is not told."""


@dataclass(frozen=True)
class Counts:
    """What the gate opens to every party."""

    sites: int
    rows: int
    left_out: int
    events: int = 0
    negative_times: bool = False


def require_sites(sites: int, rules: Rules, what: str = "have a usable row") -> None:
    if sites < rules.min_sites:
        raise TooFewSites(
            f"min_sites asks for {rules.min_sites} sites, and {sites} {what}. With fewer, a site "
            "could take its own numbers from a total and read the rest. Add a site."
        )


def require_events(events: int, rules: Rules, name: str, also: str = "") -> None:
    if events < rules.min_cell:
        raise AnalysisRefused(
            f"The usable rows hold {'too few events' if events else 'no event'}, and min_cell "
            f"asks for {rules.min_cell}. Check how {name} is coded{also}."
        )


def site_counts(design: Design) -> Slots:
    """Rows, rows left out, events, any time below zero, each level, each two-valued column.

    A slot with no count to give holds noise: the total then shows only that some site has a
    negative time, or that a column has more than two values.
    """
    events = design.responses.get("event", np.zeros(0)).sum()
    negative = (design.responses.get("time", np.zeros(0)) < 0).any()
    head = [len(design), design.left_out, int(events), NOT_TWO_VALUED if negative else 0]
    counts = np.concatenate([head, *design.level_counts, design.pair_counts])
    slots = fixed.encode_integers(counts)
    hidden = counts == NOT_TWO_VALUED
    slots[hidden] = fixed.noise(int(hidden.sum()))
    return slots


def apply_rules(layout: Layout, rules: Rules, terms: int, sites: int, total: Slots) -> Counts:
    """Raises AnalysisRefused if the pooled counts break a rule."""
    pooled = fixed.decode_counts(total)
    rows, left_out, events, negative = pooled[:_HEAD].tolist()
    if layout.survival:
        require_events(events, rules, layout.responses["event"].name, ", and any grid's end")
    if small := list(dict.fromkeys(_small_cells(layout, pooled[_HEAD:], rows, rules.min_cell))):
        raise AnalysisRefused(
            f"Fewer than min_cell = {rules.min_cell} pooled rows have {listing(small)}. Merge the "
            "level with another, leave the column out, or lower min_cell under [rules]."
        )
    if terms > rules.max_terms_per_row * rows:
        raise AnalysisRefused(
            f"{terms:,} terms on {rows:,} rows is more than max_terms_per_row = "
            f"{rules.max_terms_per_row:g} allows. Use fewer terms, set screen = "
            f"{max(1, int(rules.max_terms_per_row * rows))} or less, or raise it under [rules]."
        )
    return Counts(sites, rows, left_out, events, negative != 0)


def _small_cells(layout: Layout, pooled: Ints, rows: int, min_cell: int) -> Iterator[str]:
    def small(counts: Ints) -> list[int]:
        # An empty cell describes nobody.
        return list(np.flatnonzero((counts > 0) & (counts < min_cell)))

    for variable in layout.categorical:
        counts, pooled = np.split(pooled, [len(variable.levels)])
        yield from (f"{variable.name} = {variable.levels[index]}" for index in small(counts))
    names = layout.number_columns + [variable.name for variable in layout.computed]
    firsts = np.where(pooled == NOT_TWO_VALUED, 0, rows - pooled)
    for side, counts in enumerate([firsts, pooled]):
        for index in small(counts):
            yield f"{names[index]} = {layout.pairs.get(index, (0, 1))[side]:g}"
