"""The disclosure rules, and the pooled counts that they need.

They guard against accidents. They do not stop a lead who means harm.
"""

from dataclasses import dataclass, field

import numpy as np

from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.counting import UNCOUNTED, CountedCells, count_people
from veilfit.data.design import Design
from veilfit.plan.schema import Rules
from veilfit.privacy.merging import is_small
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots

_HEAD = 5


class TooFewSites(AnalysisRefused):
    """A rehearsal adds which sites had no usable row; the lead of a real study is not told."""


class SmallCell(AnalysisRefused):
    """A few people are in a level, or in a combination of levels."""


@dataclass(frozen=True)
class GateCounts:
    """What the gate opens to every party. Without `cluster`, each row is a person."""

    sites: int
    rows: int
    left_out: int
    events: int = 0
    people: int = 0
    people_with_event: int = 0
    # The predictors' levels, and combinations of levels, that nobody has.
    unseen: list[dict[str, str]] = field(default_factory=list)
    # Whether a few people may hold most of some term's variation.
    concentrated: bool = False


def require_sites(sites: int, rules: Rules, what: str = "have a usable row") -> None:
    if sites < rules.min_sites:
        raise TooFewSites(
            f"min_sites asks for {rules.min_sites} sites, and {sites} {what}. With fewer, a site "
            "could take its own numbers from a total and read the rest. Add a site."
        )


def require_site_results(rules: Rules, key: str) -> None:
    """`key` is what asks for them, as the plan has it."""
    if not rules.allow_site_results:
        raise PlanError(
            f"{key} opens each site's own figures, by name, and stewards must agree to that. Set "
            "allow_site_results = true under [rules], and every approval page will show it first."
        )


def require_usable_rows(sites: int, rules: Rules) -> None:
    if not sites:
        raise TooFewSites(
            "No site has a row with a value in every column of this analysis. A column may be "
            "empty, or the values may stand in different rows, as in repeating forms. Take that "
            "column out, or join the rows so that each holds all of a person's values."
        )
    require_sites(sites, rules)


def require_events(counts: GateCounts, rules: Rules, name: str, also: str = "") -> None:
    if counts.people_with_event < rules.min_cell:
        few = "too few events" if counts.events < rules.min_cell else "too few people's events"
        raise AnalysisRefused(
            f"The usable rows hold {few if counts.events else 'no event'}, and min_cell "
            f"asks for {rules.min_cell}. Check how {name} is coded{also}."
        )


def site_counts_length(cells: CountedCells) -> int:
    return _HEAD + cells.size


def site_counts(design: Design, min_cell: int) -> Slots:
    """Rows, rows left out, events, people, people with an event, and the people in each cell.

    A slot with no count to give holds noise: the total then shows only that a number has more than
    two values.
    """
    assert design.cell_counts is not None
    event = design.responses.get("event", np.zeros(len(design)))
    (people,) = count_people(np.zeros(len(design), np.int64), 1, design.person)
    (with_event,) = count_people(np.where(event > 0, 0, -1), 1, design.person)
    in_cells, measured = design.cell_counts
    in_cells = np.where(measured, np.minimum(in_cells, min_cell), in_cells)
    head = [len(design), design.left_out, int(event.sum()), people, with_event]
    counts = np.concatenate([head, in_cells])
    slots, hidden = fixed.encode_integers(counts), counts == UNCOUNTED
    slots[hidden] = fixed.noise(int(hidden.sum()))
    return slots


def apply_rules(
    cells: CountedCells, rules: Rules, terms: int, sites: int, total: Slots
) -> GateCounts:
    """Raises AnalysisRefused if the pooled counts break a rule."""
    head, in_cells = np.split(fixed.decode_counts(total), [_HEAD])
    rows, left_out, events, people, with_event = head.tolist()
    counts = GateCounts(sites, rows, left_out, events, people, with_event, cells.empty(in_cells))
    layout, cluster = cells.layout, cells.layout.roles.get("cluster")
    if cluster and people < rules.min_cell:
        raise AnalysisRefused(
            f"The usable rows are those of {people} values of cluster = {cluster!r}, each counted "
            f"as one person, and min_cell asks for {rules.min_cell}. If they are not people, "
            "remove cluster: so few give no standard errors."
        )
    if layout.survival:
        require_events(counts, rules, layout.responses["event"].name, ", and any grid's end")
    if len(small := np.flatnonzero(is_small(in_cells, rules.min_cell))):
        who = f"people (values of {cluster})" if cluster else "pooled rows"
        names = list(dict.fromkeys(cells.describe(in_cells, small)))
        raise SmallCell(
            f"Fewer than min_cell = {rules.min_cell} {who} have {listing(names)}. Merge the "
            "level with another, leave the term out, or lower min_cell under [rules]."
        )
    if terms > rules.max_terms_per_row * rows:
        raise AnalysisRefused(
            f"{terms:,} terms on {rows:,} rows is more than max_terms_per_row = "
            f"{rules.max_terms_per_row:g} allows. Use fewer terms, set screen = "
            f"{max(1, int(rules.max_terms_per_row * rows))} or less, or raise it under [rules]."
        )
    return counts
