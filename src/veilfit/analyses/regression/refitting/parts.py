"""The parts that validation leaves out in turn: folds or sites, joined until none is too small."""

from dataclasses import dataclass, field

import numpy as np

from veilfit.analyses.regression.refitting.model import Classes, ValidatedRegression
from veilfit.analyses.regression.refitting.sums import (
    MOST_FOLD_COUNTS,
    CountAllSites,
    CountFolds,
    CountSite,
)
from veilfit.analyses.regression.sample import Basis
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sums import Lead, ask, together
from veilfit.sums.fields import UNCOUNTED

# A level with under one in so many people costs less in one fold than fewer folds would.
_NEGLIGIBLE = 50


@dataclass
class Part:
    units: Ints
    counts: Classes
    # Whether it is one site, whose figures are shown under its name.
    named: bool = False

    def others(self, pooled: GateCounts) -> GateCounts:
        own = self.counts
        return GateCounts(
            pooled.sites,
            pooled.rows - own.rows,
            pooled.left_out,
            pooled.events - own.events,
            pooled.people - own.people,
            pooled.people_with_event - own.with_event,
        )


@dataclass
class Parts:
    parts: list[Part]
    # The fold that each joins, if the parts are folds. Choosing l1 must keep them joined.
    into: Ints | None = None
    # Whether the sites' own counts are withheld, since another analysis may hide other sites.
    hides_counts: bool = False
    warnings: list[str] = field(default_factory=list)


def into_folds(model: ValidatedRegression, basis: Basis) -> Lead[Parts]:
    """A level that is too rare to spread over the folds is gathered in the first."""
    least, min_cell, gathered = 4 if model.folds else 3, model.rules.min_cell, np.arange(0)
    for _ in range(MOST_FOLD_COUNTS):
        counted = yield from ask(CountFolds(basis, gathered))
        into, classes = _joined(model, counted)
        filled, sizes = np.flatnonzero(classes[0]), counted.cells.sum(axis=1)
        rare = sizes * _NEGLIGIBLE < counted.classes[2].sum()
        if len(filled) < least:
            rare |= sizes < 2 * least * min_cell
        rare &= is_small(counted.cells, min_cell).any(axis=1)
        if not rare.any():
            break
        gathered = np.union1d(gathered, np.flatnonzero(rare))
    if len(filled) < least:
        raise AnalysisRefused(
            f"Validation needs {least} folds, each with min_cell = {min_cell} people with "
            f"the event{', without it' * model.counts_both_classes} and in any level that it "
            "holds, and the rows fill fewer. Merge rare levels, or remove validate."
        )
    found = Parts([Part(np.flatnonzero(into == f), _classes(classes[:, f])) for f in filled], into)
    if len(gathered):
        found.warnings.append(
            "A level was too rare for every fold to hold min_cell of its people, so they share one "
            "fold. Their scores do without that level, which can understate the performance."
        )
    return found


def _joined(model: ValidatedRegression, counted: CountFolds.Total) -> tuple[Ints, Ints]:
    """The fold that each joins, so that none has a small count; and the classes in those."""
    classes, cells, into = counted.classes.copy(), counted.cells.copy(), np.arange(model.units)
    while np.count_nonzero(classes[0]) > 1:
        is_scarce = model.is_scarce(classes) | is_small(cells, model.rules.min_cell).any(axis=0)
        is_scarce |= (classes[0] > 0) & (classes[1] == 0)
        if not is_scarce.any():
            break
        filled = np.flatnonzero(classes[0])
        rarer = classes[3:].min(axis=0) if model.counts_both_classes else classes[3]
        # Two scarce folds may mend each other.
        scarce, other = filled[np.lexsort([rarer[filled], ~is_scarce[filled]])[:2]]
        into[into == scarce] = other
        for counts in (classes, cells):
            counts[:, other] += counts[:, scarce]
            counts[:, scarce] = 0
    return into, classes


def into_sites(model: ValidatedRegression, basis: Basis) -> Lead[Parts]:
    """Sites below the rules are left out together, or the others' sums would give theirs."""
    opened, pooled = yield from together([ask(CountSite(basis)), ask(CountAllSites())])
    # What any site leaves uncounted is of no concern to the rules.
    counted = pooled != UNCOUNTED
    shown = {site: own * counted for site, own in enumerate(opened) if own is not None}
    below = [name for site, name in enumerate(model.site_names) if site not in shown]
    rest, joined = pooled * counted, []
    for own in shown.values():
        rest = rest - own
    if model.beside_site_results and is_small(_classes(rest).people, model.rules.min_cell):
        raise AnalysisRefused(
            f"{listing(below)} together have fewer than min_cell = {model.rules.min_cell} people, "
            "whom this analysis and the plan's other results by site would show by subtraction. "
            'Take such sites off the roster, or use validate = "folds".'
        )
    while shown and rest[0] and not model.may_be_left_out(rest):
        # The smallest site that is enough, or else the smallest that adds to a small count.
        small = is_small(rest, model.rules.min_cell)
        *_, site = min(
            (not model.may_be_left_out(rest + own), not own[small].any(), int(own[0]), site)
            for site, own in shown.items()
        )
        joined.append(model.site_names[site])
        rest = rest + shown.pop(site)
    rules = (
        f"fewer than min_cell = {model.rules.min_cell} people with the event, without it or in a "
        "level, or too few rows for max_terms_per_row"
    )
    if not shown:
        raise AnalysisRefused(
            f"No site can be left out and shown. These have {rules}: {listing(below)}. Merge rare "
            'levels, or use validate = "folds".'
        )
    found = Parts([Part(np.array([site]), _classes(own), True) for site, own in shown.items()])
    if below:
        found.warnings.append(
            f"The validation at {listing(below, 30)} is withheld. Such a site has {rules}."
        )
    if joined:
        found.warnings[-1] += (
            f" That at {listing(joined, 30)} is withheld too, or subtraction would show them."
        )
    if rest[0] and model.beside_site_results:
        found.hides_counts = True
        found.warnings[-1] += " So are the others' counts, beside the plan's other results by site."
    if rest[0] and len(shown) >= model.rules.min_sites:
        found.parts.append(Part(np.delete(np.arange(model.units), list(shown)), _classes(rest)))
    elif rest[0]:
        found.warnings[-1] += " The pooled figures leave those sites out."
    return found


def _classes(counts: Ints) -> Classes:
    return Classes(*counts[: len(Classes._fields)].tolist())
