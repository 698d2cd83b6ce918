"""How the lead's solvers get their totals, alone or several to a round."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from veilfit import codec
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Lead, Query
from veilfit.models.regression.queries import (
    ALL_ROWS,
    MAX_SLOTS,
    Basis,
    Evaluate,
    Propose,
    Several,
)
from veilfit.solvers import admm, linear
from veilfit.solvers.problem import Derivatives, Request
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

Asked = TypeVar("Asked")
Told = TypeVar("Told")
Result = TypeVar("Result")

FAILED = (
    "A site could not compute its part of a total. Its steward has been told why. "
    "Very large values or offsets are the usual cause."
)


@dataclass
class Channel:
    """One fit's line to the sites. `dataclasses.replace` gives another fit a line of its own."""

    basis: Basis
    fold: int = ALL_ROWS
    track: int = 0

    def evaluate(self, request: Request) -> Lead[Derivatives | None]:
        total = yield Evaluate(self.basis, request.beta, request.working, self.fold)
        return None if total is None else read_derivatives(total, request)

    def propose(self, asked: admm.Consensus) -> Lead[admm.Proposals | None]:
        total = yield Propose(self.basis, asked.z, float(asked.rho), self.fold, track=self.track)
        return None if total is None else read_proposals(total)


def read_derivatives(total: Slots, request: Request) -> Derivatives:
    values, terms = fixed.decode(total), len(request.beta)
    hessian = linear.from_triangle(values[1 + terms :], len(request.working))
    return Derivatives(float(values[0]), values[1 : 1 + terms], hessian)


def read_proposals(total: Slots) -> admm.Proposals:
    values = fixed.decode(total)
    return admm.Proposals(float(values[0]), float(values[1]), values[2:])


def required(total: Told | None) -> Told:
    if total is None:
        raise AnalysisRefused(FAILED)
    return total


def over_sums(
    solver: Generator[Asked, Told, Result], ask: Callable[[Asked], Lead[Told]]
) -> Lead[Result]:
    """Run a solver whose every request is answered by sealed sums."""
    try:
        asked = next(solver)
        while True:
            asked = solver.send((yield from ask(asked)))
    except StopIteration as stop:
        result: Result = stop.value
        return result


def together(fits: Sequence[Lead[Result]], length: Callable[[Query], int]) -> Lead[list[Result]]:
    """Run fits in the same rounds. Those that ask the same thing share one total."""
    results: dict[int, Result] = {}
    totals: dict[int, Slots | None] = dict.fromkeys(range(len(fits)))
    while True:
        keys: dict[int, bytes] = {}
        parts: dict[bytes, Any] = {}
        for index, total in totals.items():
            try:
                query = fits[index].send(total)
            except StopIteration as stop:
                results[index] = stop.value
            else:
                keys[index] = codec.encode(query)
                parts[keys[index]] = query
        if not parts:
            return [results[index] for index in range(len(fits))]
        opened = dict(zip(parts, (yield from _ask(list(parts.values()), length)), strict=True))
        totals = {index: opened[key] for index, key in keys.items()}


def _ask(parts: list[Any], length: Callable[[Query], int]) -> Lead[list[Slots | None]]:
    query = parts[0] if len(parts) == 1 else Several(parts)
    if length(query) > MAX_SLOTS:
        raise AnalysisRefused(
            f"One round would need {length(query):,} numbers, and the limit is {MAX_SLOTS:,}. "
            "Set screen, or use fewer folds or a coarser grid."
        )
    total = yield query
    if total is None or len(parts) == 1:
        return [total] * len(parts)
    opened, start = [], 0
    for part in parts:
        stop = start + 1 + length(part)
        opened.append(None if total[start].any() else total[start + 1 : stop])
        start = stop
    return opened
