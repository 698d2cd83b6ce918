"""`model = "custom"`: a plug-in's `site` fills the vector, and its `lead` asks for the totals."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, PlanError
from veilfit.models.base import (
    Array,
    Desk,
    Entry,
    FormulaModel,
    Lead,
    Memory,
    Query,
    require,
    require_reals,
)
from veilfit.models.custom.inversion import inverted
from veilfit.models.custom.plugins import Plugin, described
from veilfit.plan.analyses.custom import CustomAnalysis
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design
from veilfit.tables.hashing import order_by_content
from veilfit.tables.table import Table

MOST_NUMBERS = 10_000_000


class Call(Query, frozen=True):
    opens = "the sum of what the custom model's code computes at each site"
    values: Array
    length: int


def admit_call(query: Query) -> int:
    assert isinstance(query, Call)
    require_reals(query.values, len(query.values))
    require(1 <= query.length <= MOST_NUMBERS)
    return query.length


def as_reals(value: Any, what: str) -> Floats:
    """NumPy alone would read None as NaN, parse text and drop imaginary parts."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array.astype(np.float64)
    except ValueError:
        pass
    raise TypeError(
        f"{what} must be a number or one array of real numbers, but is a "
        f"{type(value).__name__} that is neither. Join several arrays with numpy.concatenate"
    )


class Custom(FormulaModel[Design]):
    def __init__(self, analysis: CustomAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        if self.layout.strata or self.layout.offsets:
            raise PlanError("A custom model takes no strata() or offset(). Make them plain terms.")
        self.analysis = analysis
        self.plugin = Plugin(analysis)

    @cached_property
    def code(self) -> Any:
        return self.plugin.load("site", "lead")

    def load_plugin(self) -> object:
        return self.code

    @property
    def cautions(self) -> list[str]:
        return [*super().cautions, self.plugin.caution]

    def check_roster(self, sites: int) -> None:
        self.plugin.require_pin()

    @property
    def allowance(self) -> dict[type[Query], int]:
        return {Call: self.analysis.rounds}

    def prepare(self, table: Table) -> Design:
        self.plugin.check()
        return self.build_design(table)

    def design(self, rows: Design) -> Design:
        return rows

    def admit(self, query: Query, asked: Memory) -> int:
        # Here a plug-in that cannot be imported stops the site, which may then answer later.
        self.load_plugin()
        return admit_call(query)

    def answer(self, rows: Design, query: Query, desk: Desk) -> Slots:
        assert isinstance(query, Call)
        # A plug-in may remember something for each row, and the file may be sorted anew meanwhile.
        order = order_by_content([*rows.x.T, *rows.responses.values()], len(rows))
        # Copies, so that no round depends on whether the site was restarted before it.
        x = np.hstack([np.ones((len(rows), int(self.layout.intercept))), rows.x[order]])
        responses = [values[order] for values in rows.responses.values()]
        y = np.column_stack(responses) if self.layout.survival else next(iter(responses), None)
        memory = {key: values.copy() for key, values in desk.memory.items()}
        try:
            value = self.code.site(x, y, query.values.copy(), memory, **self.plugin.options)
        except Exception as error:
            raise RuntimeError(f"the plug-in's site() raised {described(error)}") from error
        desk.memory = {str(k): as_reals(v, f"memory[{k!r}]").ravel() for k, v in memory.items()}
        return fixed.encode(as_reals(value, "what site() returns"))

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        self.load_plugin()
        value = yield from inverted(self._run)
        return {
            "formula": self.analysis.formula,
            "n": counts.rows,
            "left_out": counts.left_out,
            "plugin": self.plugin.entry,
            "value": value,
        }

    def _run(self, ask: Callable[[Query], Slots | None]) -> Any:
        name, used = self.plugin.name, 0

        def total(query: ArrayLike, length: int) -> Floats:
            nonlocal used
            call = Call(as_reals(query, "a query").ravel(), operator.index(length))
            if not (np.isfinite(call.values).all() and 1 <= call.length <= MOST_NUMBERS):
                raise ValueError(f"total() needs a finite query, and 1 to {MOST_NUMBERS:,} numbers")
            if (used := used + 1) > self.analysis.rounds:
                raise AnalysisRefused(
                    f"The plug-in {name!r} needs more than rounds = {self.analysis.rounds}. "
                    "Raise rounds."
                )
            if (opened := ask(call)) is None:
                raise AnalysisRefused(
                    f"At some site the plug-in {name!r} raised an error, or did not return "
                    f"{length:,} finite numbers. That site's steward has been told which."
                )
            return fixed.decode(opened)

        terms = [INTERCEPT] * self.layout.intercept + self.layout.names
        try:
            value = self.code.lead(total, terms, **self.plugin.options)
            return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))
        except AnalysisRefused:
            raise
        except Exception as error:
            raise AnalysisRefused(
                f"In the plug-in {name!r}, lead() ended with {described(error)}."
            ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"its result holds a {type(value).__name__}, which is not plain data")
