"""How each column is drawn: as the dictionary says, or else as the clues suggest."""

import math
from dataclasses import dataclass, replace
from datetime import date

from veilfit.data.mock import customs
from veilfit.data.mock.clues import Clue, Clues, Role
from veilfit.data.mock.customs import Range
from veilfit.data.mock.distributions import BELL, FLAT, SKEWED, Categories, Numbers
from veilfit.data.mock.tracing import YEAR, Quantity
from veilfit.plan.columns import UNDECLARED, Column, Level, day_number, level_key

_ANY_DATES = day_number(date(2015, 1, 1)), day_number(date(2020, 12, 31))
_ANY_FOLLOW_UP = 0, 5 * 365
_LIFETIMES = 18 * YEAR, 95 * YEAR
# Positive, since a formula may take the logarithm.
_ANY_NUMBERS = 1, 10
_ANY_COUNTS = 0, 20
_ANY_WEIGHTS = 1, 5
_HELD_OUT = 0.2
# A number column is rounded to about this many different values.
_STEPS = 50


@dataclass(frozen=True)
class Recipe:
    """A column is drawn by itself, or as a gap after (+1) or before (-1) its `anchor` column."""

    draws: Categories | Numbers
    quantity: Quantity
    anchor: str | None = None
    direction: int = 1


def recipes(clues: Clues, names: list[str]) -> dict[str, Recipe]:
    """By column, with each anchor before what hangs on it."""
    own = {name: Recipe(_by_itself(name, clues), Quantity(name)) for name in names}
    gaps = [key for key in list(clues.of) if key.since and _orders_its_columns(key, clues, own)]

    def suits_as_anchor(name: str) -> tuple[bool, bool, bool]:
        """A bounded column comes first, and then a start of follow-up, such as admission."""
        starts = [clues.of[gap] for gap in gaps if gap.since == name]
        return (
            bool(clues.plan.columns.get(name, UNDECLARED).bounds),
            any(Role.FOLLOW_UP in clue.roles for clue in starts),
            bool(starts) and not clues.words(name) & customs.BIRTH,
        )

    linked = {name for gap in gaps for name in gap}
    ordered = {name: recipe for name, recipe in own.items() if name not in linked}
    for first in sorted((name for name in names if name in linked), key=suits_as_anchor)[::-1]:
        reached = [] if first in ordered else [first]
        if first in clues.dates and reached:
            own[first] = Recipe(_anchor_dates(first, gaps, clues), Quantity(first))
        ordered.setdefault(first, own[first])
        for anchor in reached:
            for gap in (gap for gap in gaps if anchor in gap):
                name, direction = (gap.since, -1) if anchor == gap.column else (gap.column, 1)
                if name and name not in ordered:
                    ordered[name] = Recipe(_gap(gap, clues), gap, anchor, direction)
                    reached.append(name)
    return ordered


def _anchor_dates(name: str, gaps: list[Quantity], clues: Clues) -> Categories | Numbers:
    """A start must lead up to the dates with which the plan compares what follows it."""
    clue, column = clues.of[Quantity(name)], clues.plan.columns.get(name, UNDECLARED)
    for gap in (gap for gap in gaps if gap.since == name):
        if (marks := clues.of[Quantity(gap.column)].thresholds) and not column.bounds:
            usual = min(marks) - _gap(gap, clues).high, max(marks)
            return _dates(replace(clue, usual=usual), clues.words(name), None)
    return _by_itself(name, clues)


def _orders_its_columns(gap: Quantity, clues: Clues, own: dict[str, Recipe]) -> bool:
    if not all(name in own and isinstance(own[name].draws, Numbers) for name in gap):
        return False
    if gap.column in clues.dates or gap.since in clues.dates:
        return set(gap) <= clues.dates
    # Start and stop times that count from zero are cut from one follow-up instead.
    from_zero = any(
        own.start == [Quantity(gap.since or "")] and own.stop == [Quantity(gap.column)]
        for own in clues.follow_ups
    ) and not ("age" in clues.words(gap.column) or _lowest(gap.column, clues) > 1)
    return bool(clues.of[gap].roles & {Role.FOLLOW_UP, Role.COUNT}) and not from_zero


def _lowest(name: str, clues: Clues) -> float:
    return (clues.plan.columns.get(name, UNDECLARED).bounds or [0])[0]


def _gap(gap: Quantity, clues: Clues) -> Numbers:
    clue, words = clues.of[gap], clues.words(gap.column)
    if Role.COUNT in clue.roles:
        return Numbers(5, 60, 0, SKEWED)
    if clues.words(gap.since or "") & customs.BIRTH:
        return _numbers(replace(clue, roles=set()), clue.usual or _LIFETIMES, None, whole=True)
    is_date = gap.column in clues.dates
    in_years = "age" in words or "year" in words
    usual = clue.usual or ((0, 10) if in_years and not is_date else None)
    # What follows a start, such as an operation, is over by the end like any follow-up.
    roles = clue.roles if clue.usual and clue.usual[0] > 0 else {Role.FOLLOW_UP}
    return _numbers(replace(clue, roles=roles), usual, None, whole=is_date)


def _by_itself(name: str, clues: Clues) -> Categories | Numbers:
    column, clue = clues.plan.columns.get(name, UNDECLARED), clues.of[Quantity(name)]
    words = clues.words(name)
    bounds = (column.bounds[0], column.bounds[1]) if column.bounds else None
    if name in clues.dates:
        return _dates(clue, words, bounds)
    usual = clue.usual or customs.usual_range(words)
    if listed := column.categories or _guessed_categories(name, column, clues, usual):
        if Role.HOLDOUT in clue.roles and len(listed) == 2:
            return Categories(listed, [1 - _HELD_OUT, _HELD_OUT])
        # The first level is commonest, as a reference usually is.
        return Categories(listed, [1 + 0.5 / place for place in range(1, len(listed) + 1)])
    if usual and usual[0] > 0:
        # An age on the time scale is still an age.
        clue = replace(clue, roles=clue.roles - {Role.FOLLOW_UP})
    return _numbers(clue, usual, bounds, whole=bool(clue.roles & {Role.COUNT, Role.WEIGHT}))


def _guessed_categories(
    name: str, column: Column, clues: Clues, usual: Range | None
) -> list[Level]:
    """Empty for a number."""
    clue, words = clues.of[Quantity(name)], clues.words(name)
    named: list[Level] = [*(column.labels if isinstance(column.labels, dict) else ())]
    tested = list({level_key(v): _plain(v) for v in [*clue.tested_for, *named]}.values())
    numbers = sorted(float(value) for value in tested if not isinstance(value, str))
    if Role.CAUSE in clue.roles:
        if numbers:
            return list(map(_plain, sorted({0, 1, 2, *numbers})))
        causes = [level for level in tested if level_key(level) != "censored"] or ["event"]
        return ["censored", *causes, *["other"] * (len(causes) < 2)]
    if len(numbers) < len(tested):
        if len(tested) == 1:
            return [customs.opposite(str(tested[0])), *tested]
        # Or a condition that lists them all would hold for everyone.
        is_pair = customs.opposite(str(tested[0])) == tested[1] or "other" in tested
        return tested if is_pair or named else [*tested, "other"]
    if clue.roles & {Role.BINARY, Role.HOLDOUT}:
        return list(map(_plain, numbers)) if len(numbers) == 2 else [0, 1]
    if Role.CATEGORY not in clue.roles and (
        column.bounds
        or usual
        or clue.thresholds
        or clue.spans
        or clue.roles & {Role.FOLLOW_UP, Role.COUNT, Role.WEIGHT}
    ):
        return []
    if numbers:
        spare = numbers[0] - 1 if numbers[0] >= 1 else numbers[-1] + 1
        is_pair = len(numbers) == 2 and numbers[0] + 1 == numbers[1] <= 2
        return list(map(_plain, numbers if is_pair or named else sorted([*numbers, spare])))
    if column.bounds:
        low, high = math.ceil(column.bounds[0]), math.floor(column.bounds[1])
        return list(range(low, min(high, low + 4) + 1))
    if words & customs.SEX:
        private = any(keys.epsilon is not None for keys in clues.plan.analysis)
        return [0, 1] if private or clues.uses.only_numbers(name) else ["F", "M"]
    if clues.uses.outcomes[name] & {"ordered", "unordered"}:
        return [1, 2, 3]
    is_plain_outcome = Role.OUTCOME in clue.roles and "number" in clues.uses.outcomes[name]
    if Role.EXPOSURE in clue.roles or (words & customs.YES_OR_NO and not is_plain_outcome):
        return [0, 1]
    return [1, 2, 3] if Role.CATEGORY in clue.roles else []


def _plain(level: Level) -> Level:
    key = level_key(level)
    if isinstance(key, str):
        return level
    return int(key) if key.is_integer() else key


def _dates(clue: Clue, words: set[str], bounds: Range | None) -> Numbers:
    ends: Range = _ANY_DATES
    if words & customs.BIRTH:
        ends = _ANY_DATES[0] - _LIFETIMES[1], _ANY_DATES[0] - _LIFETIMES[0]
    ends = clue.usual or ends
    if clue.thresholds:
        ends = min(clue.thresholds) - 3 * YEAR, max(clue.thresholds) + 3 * YEAR
    low, high = _within(_widest(clue.spans) or bounds or ends, clue, bounds)
    return Numbers(low, high, 0, FLAT, sorted(clue.thresholds))


def _numbers(clue: Clue, usual: Range | None, bounds: Range | None, whole: bool) -> Numbers:
    thresholds, is_follow_up = sorted(clue.thresholds), Role.FOLLOW_UP in clue.roles
    tested = [float(value) for value in clue.tested_for if not isinstance(value, str)]
    if ends := _widest(clue.spans) or bounds:
        pass
    elif is_follow_up:
        ends = usual or _ANY_FOLLOW_UP
        if thresholds and thresholds[-1] >= ends[1]:
            ends = 0, 2 * thresholds[-1]
    elif marks := thresholds + (tested if usual else []):
        ends = _around(min(marks), max(marks), usual)
    elif Role.WEIGHT in clue.roles:
        ends = _ANY_WEIGHTS
    else:
        ends = _ANY_COUNTS if Role.COUNT in clue.roles else usual or _ANY_NUMBERS
    low, high = _within(ends, clue, bounds)
    # Only whole numbers meet a test such as nodes > 0 exactly.
    whole = whole or (thresholds[:1] == [low] == [0] and high >= 5 and not is_follow_up)
    steps = 4 * _STEPS if is_follow_up else _STEPS
    decimals = 0 if whole else max(0, math.ceil(math.log10(steps / (high - low))))
    if is_follow_up:
        low = max(low, 10.0**-decimals)
        return Numbers(low, high, decimals, FLAT, thresholds, ends_follow_up=True)
    shape = SKEWED if low == 0 or Role.RISK in clue.roles or 0 < 100 * low < high else BELL
    return Numbers(low, high, decimals, shape, thresholds, tested)


def _around(first: float, last: float, usual: Range | None) -> Range:
    """A range with room on both sides of the thresholds."""
    if usual:
        low, high = usual
        reach = max(high - low, 40)
        if low - reach <= first and last <= high + reach:
            room = (high - low) / 10
            below = max(first - room, first / 2) if first >= 0 else first - room
            return min(low, below), max(high, last + room)
    room = (last - first) / 2 or abs(last) / 2 or 10
    return (max(first - room, first / 2) if first >= 0 else first - room), last + room


def _widest(spans: list[Range]) -> Range | None:
    return max(spans, key=lambda span: span[1] - span[0], default=None)


def _within(ends: Range, clue: Clue, bounds: Range | None) -> Range:
    """The part of a range that keeps to each limit, or else the limit itself."""
    for limit in [*clue.limits, *filter(None, [bounds])]:
        shared = max(ends[0], limit[0]), min(ends[1], limit[1])
        ends = shared if shared[0] < shared[1] else limit
    return ends
