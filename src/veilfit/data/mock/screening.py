"""Which drawn rows a site could really hold. The plan's own expressions are run on them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from veilfit.common.arrays import Bools, Floats
from veilfit.data.cohort import derive
from veilfit.data.evaluate import Cells
from veilfit.data.table import Table
from veilfit.plan import syntax
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import level_key
from veilfit.plan.expressions import LOGICAL, type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node
from veilfit.sealing.fixed import LIMIT


class Screening:
    """The plan's dictionary is complete, and the frame's dates are days."""

    def __init__(self, plan: Plan, frame: pd.DataFrame) -> None:
        self._plan, self._cohort = plan, Cohort(plan)
        # A derived column that strays from its declared values is found below, with its rows.
        self._dictionary = {
            name: column.model_copy(update={"values": None})
            for name, column in plan.columns.items()
        }
        self._table = derive(
            Table("mock", frame, problems=[]), self._cohort.derived, self._dictionary
        )
        # The rows that fail each criterion, by its words.
        self.excluded = {
            f"{node.typed} holds": self._values(node) != 1 for node in self._cohort.criteria
        }
        self.eligible: Bools = ~np.any(
            [np.zeros(len(frame), bool), *self.excluded.values()], axis=0
        )

    def _analyses(self) -> Iterator[tuple[FormulaKeys, Bools]]:
        """Each with the rows that it may use."""
        for keys in self._plan.analysis:
            if isinstance(keys, FormulaKeys):
                subset = self._cohort.subsets.get(keys.name)
                yield keys, self.eligible & (self._values(subset) == 1 if subset else True)

    def needed_groups(self) -> Iterator[tuple[str, Bools]]:
        """The subsets and outcomes that must not be rare, with their rows."""
        for keys, used in self._analyses():
            if subset := self._cohort.subsets.get(keys.name):
                yield f"{subset.typed} holds", used
            outcome = keys.expanded.response
            is_event = bool(outcome and outcome.calls("Surv"))
            outcome = outcome.children[-1] if outcome and is_event else outcome
            if outcome and _computed_parts(outcome) == [outcome] and self._is_condition(outcome):
                values = self._values(outcome)
                yield f"{outcome.typed} holds", used & (values == 1)
                if not is_event:
                    yield f"{outcome.typed} does not hold", used & (values == 0)

    def _is_condition(self, node: Node) -> bool:
        node = self._cohort.derived.get(node.value, node) if node.kind == "column" else node
        return type_of(node, self._dictionary) == LOGICAL

    def faults(self) -> Iterator[tuple[str, Bools]]:
        """What must hold, with the rows in which it does not."""
        for name, column in self._plan.columns.items():
            if column.bounds or (column.values and name in self._cohort.derived):
                values = self._values(syntax.column(name))
                if column.values:
                    inside = np.isin(values, list(map(level_key, column.values)))
                else:
                    low, high = column.bounds or (-np.inf, np.inf)
                    inside = (low <= values) & (values <= high)
                yield f"{name} is as [columns] declares it", ~inside & ~np.isnan(values)
        for keys, used in self._analyses():
            yield from ((need, rows & used) for need, rows in self._faults_in(keys))

    def _cells(self, node: Node) -> Cells:
        return Cells.read(self._table, columns_of([node]), self._dictionary)

    def _values(self, node: Node) -> Floats:
        return self._cells(node).values(node)

    def _faults_in(self, keys: FormulaKeys) -> Iterator[tuple[str, Bools]]:
        formula = keys.expanded
        for node in filter(None, [formula.response, *formula.variables, *formula.offsets]):
            for part in _computed_parts(node):
                if part.kind != "column" or part.value in self._cohort.derived:
                    cells = self._cells(part)
                    values = cells.values(part)
                    finite = (np.abs(values) < LIMIT) | cells.missing(part, values)
                    yield f"{part.typed} is finite", ~finite
        if not (response := formula.response) or not (keys.outcome or response.calls("Surv")):
            return
        if response.calls("Surv"):
            *starts, stop, _ = response.children
            times = self._values(stop)
            yield f"{stop.typed} is above 0", times <= 0
            for start in starts:
                entries = self._values(start)
                yield f"{stop.typed} is after {start.typed}", times <= entries
                if (grid := getattr(keys, "grid", None)) and not keys.cluster:
                    first, last = (grid.rounded_up(np.nan_to_num(t)) for t in (entries, times))
                    need = f"{stop.typed} is a step of the grid after {start.typed}"
                    yield need, (first == last) & (entries < times)
        elif not response.calls("C", "factor") and not type_of(response, self._dictionary).levels:
            yield from self._faults_of_outcome(keys, response)

    def _faults_of_outcome(self, keys: FormulaKeys, outcome: Node) -> Iterator[tuple[str, Bools]]:
        y = self._values(outcome)
        if keys.outcome == "binary":
            yield f"{outcome.typed} lies from 0 to 1", (y < 0) | (y > 1)
        elif keys.model in ("poisson", "negbin"):
            yield f"{outcome.typed} is not negative", y < 0
        elif keys.model == "gamma":
            yield f"{outcome.typed} is above 0", y <= 0
        for score in keys.expanded.variables if keys.model == "validate" else ():
            risk = self._values(score)
            yield f"{score.typed} lies from 0 to 1", (risk < 0) | (risk > 1)


def _computed_parts(node: Node) -> list[Node]:
    """The expressions inside a formula's own functions."""
    if node.calls("Surv", "C", "factor", "strata", "offset", "rcs"):
        inside = node.children[:1] if node.calls("rcs") else node.children
        return [part for own in inside for part in _computed_parts(own)]
    return [node]
