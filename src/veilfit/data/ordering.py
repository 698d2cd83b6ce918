"""The order of drafted levels, whose first is the reference and whose second is an event."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from veilfit.common.errors import DataError
from veilfit.plan.columns import Level, LevelFinder, spelling

# Outcomes for which the alphabet, which R would follow, puts the event second.
_EVENT_SECOND = {
    ("no", "yes"),
    ("n", "y"),
    ("non", "oui"),
    ("no", "si"),
    ("no", "sí"),
    ("f", "t"),
    ("neg", "pos"),
    ("negative", "positive"),
    ("absent", "present"),
    ("alive", "dead"),
    ("alive", "died"),
    ("alive", "deceased"),
    ("benign", "malignant"),
    ("ham", "spam"),
    ("censored", "dead"),
    ("censored", "death"),
    ("censored", "died"),
    ("censored", "event"),
}
_NEGATIONS = ("no", "no ", "no_", "not ", "not_", "non", "non-", "non ", "non_")


def in_stored_order(
    levels: Sequence[Level], orders: Sequence[Sequence[object]]
) -> list[Level] | None:
    """The levels in an order that agrees with each site's, and those that no site stores last.

    None if no site stores an order of them, or if two sites' orders contradict each other.
    """
    finder = LevelFinder(levels)
    sorter: TopologicalSorter[int] = TopologicalSorter()
    already = True
    for order in orders:
        places = dict.fromkeys(place for cell in order if (place := finder.find(cell)) is not None)
        for before, after in pairwise(places):
            sorter.add(after, before)
            already &= before < after
    try:
        stored = list(sorter.static_order())
    except CycleError:
        return None
    if stored and already:
        return list(levels)
    others = sorted(set(range(len(levels))).difference(stored))
    return [levels[place] for place in (*stored, *others)] if stored else None


def event_second(name: str, levels: Sequence[Level]) -> list[Level]:
    """An outcome's two levels, where their words leave no doubt which is the event."""
    ordered = sorted(levels, key=lambda level: spelling(level).casefold())
    first, second = (spelling(level).casefold() for level in ordered)
    negated = any(first == negation + second for negation in _NEGATIONS)
    numbered = (first[:1], second[:1]) == ("0", "1") and not second[1:2].isdigit()
    if (first, second) in _EVENT_SECOND or negated or numbered:
        return ordered
    raise DataError(
        f"The outcome {name!r} holds {ordered[0]!r} and {ordered[1]!r}, and nothing says which is "
        f'the event. Under [columns], declare its levels with the event second: "{name}" = '
        f'{{ levels = ["{ordered[0]}", "{ordered[1]}"] }}, or the reverse.'
    )
