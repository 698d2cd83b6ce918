"""What a column's name, label or unit suggests where the plan says no more."""

import re
from typing import TypeVar

from veilfit.plan.columns import Column

T = TypeVar("T")
Range = tuple[float, float]

_RANGES: dict[str, Range] = {
    "age": (18, 95),
    "bmi": (16, 45),
    "weight": (45, 130),
    "height": (145, 200),
    "sbp systolic": (90, 200),
    "dbp diastolic": (50, 120),
    "yob birth": (1930, 2000),
    "year": (2005, 2020),
}
# About five years.
_FOLLOW_UP: dict[str, float] = {
    "year years": 5,
    "month months": 60,
    "week weeks": 260,
    "day days": 1825,
}
_OPPOSITES = [("F", "M"), ("female", "male"), ("no", "yes"), ("N", "Y"), ("alive", "dead")]
SEX = {"sex", "gender"}
DATE = {"date", "dob", "dt"}
BIRTH = {"born", "birth", "dob", "birthdate"}
DEATH = {"died", "death", "dod"}
YES_OR_NO = {
    *("arm", "treat", "treated", "treatment", "rx", "exposed", "smoker", "diabetes", "chemo"),
    *("male", "female", "dead", "died", "death", "event", "is", "has"),
}


def words(name: str, column: Column) -> set[str]:
    text = f"{name} {column.label or ''} {column.unit or ''}"
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}


def usual_range(words: set[str]) -> Range | None:
    return _first(_RANGES, words)


def usual_follow_up(words: set[str]) -> float | None:
    return _first(_FOLLOW_UP, words)


def opposite(level: str) -> str:
    """A second level, for a column of which the plan names one."""
    for pair in _OPPOSITES:
        for one, other in (pair, pair[::-1]):
            if level.casefold() == one.casefold():
                return other.title() if level.istitle() else other
    return "other" if level.casefold() != "other" else "another"


def _first(table: dict[str, T], words: set[str]) -> T | None:
    return next((value for keys, value in table.items() if words & set(keys.split())), None)
