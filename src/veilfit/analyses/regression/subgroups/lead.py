"""The lead's half of `subgroups`. The refits run in the same rounds as the main fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from veilfit.analyses.regression.lead import fit_and_write_up
from veilfit.analyses.regression.result import RegressionResult, Subgroups
from veilfit.analyses.regression.subgroups.cells import merged_levels
from veilfit.analyses.regression.subgroups.model import Subgrouped, SubgroupGate
from veilfit.analyses.regression.subgroups.refit import Refit, RefitCounts
from veilfit.analyses.regression.subgroups.sums import ArmCounts, in_refit
from veilfit.analyses.regression.subgroups.write_up import Refitted, write_up
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.privacy.merging import is_small
from veilfit.sums import Inputs, Lead, Sum, ask, together
from veilfit.sums.asking import translated


def lead(
    main: Callable[[Any, Inputs], Lead[RegressionResult]], model: Subgrouped, inputs: Inputs
) -> Lead[RegressionResult]:
    gate = inputs.counts
    assert isinstance(gate, SubgroupGate)
    refits = [_attempt(model, place, inputs, own) for place, own in enumerate(gate.refits)]
    first, *outcomes = yield from together([main(model, inputs), *refits])
    result: RegressionResult = first
    found = {refit.column: own for refit, own in zip(model.refits, outcomes, strict=True)}
    result.subgroups = {}
    for column in model.keys.subgroups or ():
        outcome = found.get(column, AnalysisRefused("It has only one level."))
        if isinstance(outcome, AnalysisRefused):
            result.subgroups[column] = Subgroups({}, None, withheld=str(outcome))
            result.warnings.append(f"The subgroups by {column} are withheld. {outcome}")
        else:
            result.subgroups[column] = write_up(outcome, result)
    return result


def _attempt(
    model: Subgrouped, place: int, inputs: Inputs, counts: RefitCounts | AnalysisRefused
) -> Lead[Refitted | AnalysisRefused]:
    """One refit's refusal costs no other."""
    if isinstance(counts, AnalysisRefused):
        return counts
    try:
        return (yield from _refit(model, place, inputs, counts))
    except AnalysisRefused as refusal:
        return refusal


def _refit(model: Subgrouped, place: int, inputs: Inputs, counts: RefitCounts) -> Lead[Refitted]:
    refit, least = model.refits[place], model.rules.min_cell
    people, missing = counts.people[:-1], counts.people[-1]
    into = merged_levels(people, least, overlapping=bool(model.keys.cluster))
    _require_two_levels(refit, people, into)
    asker = _Asker(model, place, into, np.zeros(people.shape, np.int64))
    query = ArmCounts(place, into, people.shape[1] > 1, not is_small(missing, least).any())
    fitting = fit_and_write_up(
        refit.family, refit.model, Inputs(inputs.roster, counts.gate, inputs.sources)
    )
    # The counts come first, so they are read before the refit's second query is made.
    tallies, fitted = yield from together([asker.count(query), translated(fitting, asker.wrap)])
    return Refitted(refit, counts.people, into, tallies, asker.silent > 0, fitted)


def _require_two_levels(refit: Refit, people: Ints, into: Ints) -> None:
    if len(set(into[people.any(axis=1)].tolist())) > 1:
        return
    if not len(small := np.flatnonzero(is_small(people, refit.min_cell).any(axis=1))):
        raise AnalysisRefused("All usable rows have the same level.")
    raise AnalysisRefused(
        f"Fewer than min_cell = {refit.min_cell} people are in "
        f"{'an arm of ' * (people.shape[1] > 1)}{listing([refit.levels[i] for i in small])}, and "
        "the main fit less the other levels would show them."
    )


@dataclass
class _Asker:
    model: Subgrouped
    place: int
    into: Ints
    silent: Ints

    def wrap(self, query: Sum[Any]) -> Sum[Any]:
        return in_refit(self.model)(self.place, self.into, self.silent, query)

    def count(self, query: ArmCounts) -> Lead[ArmCounts.Total]:
        """Newton's method would take some twenty rounds to find what the counts show at once."""
        total: ArmCounts.Total = yield from ask(query)
        if len(total.people_with) and not getattr(self.model.keys, "firth", False):
            at_limit = total.people_with == 0
            if len(total.people_without):
                at_limit |= total.people_without == 0
            self.silent = (at_limit & (total.rows > 0))[:-1].astype(np.int64)
        return total
