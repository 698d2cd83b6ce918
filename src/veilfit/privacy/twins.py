"""Two versions of one column that differ for a few people show those people by subtraction.

Capping an age at 100 is harmless, until the plan sums the uncapped age too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import Dictionary
from veilfit.plan.expressions import DATE, conditions_in, type_of
from veilfit.plan.syntax import Node, column


class Twins(NamedTuple):
    derived: str
    other: str
    # Where this holds, the two part ways. Without one, it is wherever their values differ.
    condition: Node | None = None

    def refusal(self, min_cell: int) -> str:
        where = f", those with {self.condition.typed}" if self.condition else ""
        return (
            f"The derived column {self.derived!r} parts from {self.other!r} for fewer than "
            f"min_cell = {min_cell} people{where}, so the totals of the two would show them. Use "
            "one of the two throughout the plan."
        )


def twins_of(
    used: Iterable[str], summed: Iterable[str], cohort: Cohort, dictionary: Dictionary
) -> Iterator[Twins]:
    """Of the derived columns that an analysis has `used`, among all that the plan has `summed`."""
    for name in sorted(cohort.derived.keys() & set(used)):
        sources, own = set(cohort.sources([name])), type_of(column(name), dictionary)
        rescaled = None
        for other in sorted(set(summed) - {name}):
            if sources.isdisjoint(theirs := cohort.sources([other])):
                continue
            kind = type_of(column(other), dictionary)
            if len(kind.levels) == len(own.levels) and (kind == DATE) == (own == DATE):
                yield Twins(name, other)
                if sources == set(theirs) and not own.levels:
                    rescaled = rescaled or other
        # In other units the two differ everywhere, so each branch of the expression is counted.
        for step in cohort.steps_to(name) if rescaled else ():
            for condition in conditions_in(step):
                opposite = Node("prefix", "!", f"!({condition.typed})", (condition,))
                yield from (Twins(name, str(rescaled), side) for side in (condition, opposite))
