"""Python functions in a rehearsal, where every party shares one process and no code need travel."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from veilfit.analyses.custom.installed import Call
from veilfit.analyses.custom.inversion import inverted
from veilfit.analyses.custom.keys import MOST_ROUNDS
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, VeilfitError, described, listing
from veilfit.data.table import Table
from veilfit.display.result import Result
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Inputs, Lead, Model, SiteContext, Sum
from veilfit.sums.rounds import MOST_SLOTS

T = TypeVar("T")

# Opens the total, of this length, of every site's answer to these values.
OpenTotal = Callable[[ArrayLike, int], Floats]


class SiteFailed(AnalysisRefused):
    """Only a rehearsal can say which site failed, and why."""

    def __init__(self, site: str, error: Exception) -> None:
        own = isinstance(error, VeilfitError | fixed.OutOfRange)
        super().__init__(
            f"At site {site!r}: {str(error).rstrip('.') if own else described(error)}."
        )
        self.__cause__ = error


class Job(Generic[T]):
    """The two halves of one call, such as `study.minimize`."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.names = [table.site for table in tables]
        # A user's function may write to its rows.
        self.rows: list[pd.DataFrame] = [table.frame.copy() for table in tables]
        self.warnings: list[str] = []

    def site(self, site: int, query: Floats) -> Floats:
        raise NotImplementedError

    def lead(self, total: OpenTotal) -> T:
        raise NotImplementedError

    def model(self, plan: Plan) -> "Functions[T]":
        return Functions(plan, self)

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


class Functions(Model[pd.DataFrame], Generic[T]):
    """Runs a job through the protocol, and keeps what its lead half returns."""

    replayable = False
    asks: Sequence[type[Sum[Any]]] = (Call,)
    result: T

    def __init__(self, plan: Plan, job: Job[T]) -> None:
        super().__init__(plan.analysis[0], plan)
        self.code, self.most_calls = job, MOST_ROUNDS
        self.with_halves(self.asks, Functions._lead)
        self.failure: SiteFailed | None = None
        self.refusal: AnalysisRefused | None = None

    def prepare(self, table: Table) -> pd.DataFrame:
        return table.frame

    def gate_counts(self, rows: pd.DataFrame) -> Slots:
        return fixed.encode_integers([len(rows)])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        return GateCounts(sites, fixed.decode_counts(total).item(), 0)

    def answer(self, rows: pd.DataFrame, query: Floats, site: SiteContext) -> Floats:
        try:
            fixed.encode(answer := self.code.site(site.number - 1, query))
        except Exception as error:
            # A fault in the function matters more than another site's overflow.
            if self.failure is None or isinstance(self.failure.__cause__, fixed.OutOfRange):
                self.failure = SiteFailed(self.code.names[site.number - 1], error)
            raise
        return answer

    def _lead(self, inputs: Inputs) -> Lead[Result]:
        try:
            self.result = yield from self.run_job()
        except AnalysisRefused as refusal:
            self.refusal = refusal
            raise
        return Result()

    def run_job(self) -> Lead[T]:
        return inverted(self._run)

    def _run(self, attempt: Callable[[Sum[Any]], Floats | None]) -> T:
        def total(query: ArrayLike, length: int) -> Floats:
            values = np.asarray(query, np.float64).ravel()
            if not np.isfinite(values).all():
                raise AnalysisRefused("The fit has diverged: its parameters are no longer finite.")
            if not 1 <= length <= MOST_SLOTS:
                raise AnalysisRefused(f"A sum holds 1 to {MOST_SLOTS:,} numbers, not {length:,}.")
            self.failure = None
            if (opened := attempt(Call(values, length))) is None:
                assert self.failure is not None
                raise self.failure
            return opened

        return self.code.lead(total)
