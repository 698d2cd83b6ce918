"""How a lead half asks: a generator that yields the sums of a round, and is sent their totals.

A total is None if some site could not compute its part.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from veilfit.common import codec
from veilfit.common.errors import AnalysisRefused
from veilfit.sums.sum import Sum

T = TypeVar("T")
Lead = Generator[list[Sum[Any]], list[Any], T]


def attempt(query: Sum[T]) -> Lead[T | None]:
    totals: list[T | None] = yield [query]
    return totals[0]


def ask(query: Sum[T]) -> Lead[T]:
    """A total that failed refuses the analysis."""
    if (total := (yield from attempt(query))) is None:
        raise AnalysisRefused(query.failure)
    return total


def together(leads: Sequence[Lead[Any]]) -> Lead[list[Any]]:
    """Run several in the same rounds, and give their results. Equal sums are asked once."""
    results: dict[int, Any] = {}
    totals: dict[int, Any] = dict.fromkeys(range(len(leads)))
    while True:
        wanted: dict[int, list[bytes]] = {}
        queries: dict[bytes, Sum[Any]] = {}
        for index, own in totals.items():
            try:
                asked = leads[index].send(own)
            except StopIteration as stop:
                results[index] = stop.value
            else:
                wanted[index] = list(map(codec.encode, asked))
                queries.update(zip(wanted[index], asked, strict=True))
        if not queries:
            return [results[index] for index in range(len(leads))]
        opened = dict(zip(queries, (yield list(queries.values())), strict=True))
        totals = {index: [opened[key] for key in keys] for index, keys in wanted.items()}


def translated(lead: Lead[T], translate: Callable[[Sum[Any]], Sum[Any]]) -> Lead[T]:
    """The same lead half, with another sum of the same total asked in place of each."""
    totals: Any = None
    while True:
        try:
            queries = lead.send(totals)
        except StopIteration as stop:
            result: T = stop.value
            return result
        totals = yield list(map(translate, queries))


def at_once(value: T) -> Lead[T]:
    """For a step that some models take without asking anything."""
    yield from ()
    return value


def without_rounds(lead: Lead[T]) -> T:
    """The result of a lead half that gets its totals some other way."""
    try:
        next(lead)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("it asked for a round")
