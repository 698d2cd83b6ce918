"""Python functions in a rehearsal, where every party shares one process and no code need travel."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, VeilfitError, listing
from veilfit.models.base import Desk, Entry, Lead, Memory, Model, Query
from veilfit.models.custom.installed import MOST_NUMBERS, Call, admit_call
from veilfit.models.custom.inversion import inverted
from veilfit.models.custom.plugins import described
from veilfit.plan.analyses.custom import MOST_ROUNDS
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.table import Table

Result = TypeVar("Result")

# Opens the total, of this length, of every site's answer to these values.
Total = Callable[[ArrayLike, int], Floats]


class SiteFailed(AnalysisRefused):
    """Only a rehearsal can say which site failed, and why."""

    def __init__(self, site: str, error: Exception) -> None:
        own = isinstance(error, VeilfitError | fixed.OutOfRange)
        super().__init__(
            f"At site {site!r}: {str(error).rstrip('.') if own else described(error)}."
        )
        self.__cause__ = error


class Job(Generic[Result]):
    """The two halves of one call, such as `study.minimize`."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.names = [table.site for table in tables]
        # A user's function may write to its rows.
        self.rows: list[pd.DataFrame] = [table.frame.copy() for table in tables]
        self.warnings: list[str] = []

    def site(self, site: int, query: Floats) -> Floats:
        raise NotImplementedError

    def lead(self, total: Total) -> Result:
        raise NotImplementedError

    def at_each_site(self, function: Callable[[pd.DataFrame], Any]) -> list[Any]:
        found = []
        for name, rows in zip(self.names, self.rows, strict=True):
            try:
                found.append(function(rows))
            except Exception as error:
                raise SiteFailed(name, error) from error
        return found

    def require_alike(self, traits: Sequence[object], what: str, advice: str) -> None:
        for name, trait in zip(self.names, traits, strict=True):
            if trait != traits[0]:
                first, other = (
                    listing(t) if isinstance(t, list) else t for t in (traits[0], trait)
                )
                raise AnalysisRefused(
                    f"{what} {first} at site {self.names[0]!r}, but {other} at site {name!r}. "
                    + advice
                )


class Functions(Model[pd.DataFrame], Generic[Result]):
    """Runs a job through the protocol, and keeps what its lead half returns."""

    result: Result

    def __init__(self, plan: Plan, job: Job[Result]) -> None:
        super().__init__(plan.analysis[0], plan)
        self.job = job
        self.failure: SiteFailed | None = None
        self.refusal: AnalysisRefused | None = None

    @property
    def columns(self) -> list[str]:
        return []

    @property
    def allowance(self) -> dict[type[Query], int]:
        return {Call: MOST_ROUNDS}

    def prepare(self, table: Table) -> pd.DataFrame:
        return table.frame

    def gate_counts(self, rows: pd.DataFrame) -> Slots:
        return fixed.encode_integers([len(rows)])

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        return Counts(sites, fixed.decode_counts(total).item(), 0)

    def admit(self, query: Query, asked: Memory) -> int:
        return admit_call(query)

    def answer(self, rows: pd.DataFrame, query: Query, desk: Desk) -> Slots:
        assert isinstance(query, Call)
        try:
            return fixed.encode(self.job.site(desk.site - 1, query.values.copy()))
        except Exception as error:
            # A fault in the function matters more than another site's overflow.
            if self.failure is None or isinstance(self.failure.__cause__, fixed.OutOfRange):
                self.failure = SiteFailed(self.job.names[desk.site - 1], error)
            raise

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        try:
            self.result = yield from inverted(self._run)
        except AnalysisRefused as refusal:
            self.refusal = refusal
            raise
        return {}

    def _run(self, ask: Callable[[Query], Slots | None]) -> Result:
        def total(query: ArrayLike, length: int) -> Floats:
            values = np.asarray(query, np.float64).ravel()
            if not np.isfinite(values).all():
                raise AnalysisRefused("The fit has diverged: its parameters are no longer finite.")
            if not 1 <= length <= MOST_NUMBERS:
                raise AnalysisRefused(f"A sum holds 1 to {MOST_NUMBERS:,} numbers, not {length:,}.")
            self.failure = None
            if (opened := ask(Call(values, length))) is None:
                assert self.failure is not None
                raise self.failure
            return fixed.decode(opened)

        return self.job.lead(total)
