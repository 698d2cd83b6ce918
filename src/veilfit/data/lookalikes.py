"""Text that stands for no category: a missing cell, a date, an amount or a detection limit."""

import re

from veilfit.plan.columns import level_key

# What SAS, Stata, databases, Excel and people write for a missing cell.
_MISSING = re.compile(
    r"\.[a-z_]?|-{1,3}|[\u2013\u2014]|\?+|n/a|n\.a\.|null|\\n|<na>"
    r"|#(n/a|nv|null!|value!|div/0!|ref!|name\?|num!|spill!|calc!)"
)
# What a value label says of a code for a missing answer.
_NO_ANSWER = re.compile(
    r"(?i)missing|unknown|refus|declin|\bdk\b|^n/?a$|(do not|don.?t) know|prefer not|inapplicable"
    r"|not (known|asked|applicable|available|answered|ascertained|recorded|stated|done|measured)"
    r"|no (answer|response|data)"
)
_NUMBER = r"[-+]?[0-9.,' ]*[0-9]"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mär|mrz|mai|okt|dez)[a-z]*\.?"
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(\d\d){1,2}",
    rf"\d\d?[-/. ]*{_MONTH}[-/, ]*(\d\d){{1,2}}",
    rf"{_MONTH}[- ](\d\d?,? )?\d{{4}}",
    r"(19|20)\d\d-(0[1-9]|1[0-2])|(0[1-9]|1[0-2])/(19|20)\d\d",
]
# The hour of a bare time has two digits, since 1:32 is a titre.
_DATE = re.compile(rf"(?i)({'|'.join(_DAYS)})([ T:,]+\d\d?:\d\d.*)?|[0-2]\d:[0-5]\d(:\d\d)?")
_AMOUNT = re.compile(rf"{_NUMBER} ?[%‰$€£¥]|-?[$€£¥] ?{_NUMBER}")
_WITH_UNIT = re.compile(rf"{_NUMBER} ?([^\W\d_][^\d]*)")
_LIMIT = re.compile(rf"([<>]=?|[≤≥]) ?{_NUMBER} ?%?")
_RANGE = re.compile(r"\d ?%? ?(-|\u2013|to) ?<? ?\d")
_PERCENT = re.compile(r"(-?\d+)(?:[.,](\d\d?))?\s?%")


def looks_missing(cell: object) -> bool:
    return bool(_MISSING.fullmatch(str(level_key(cell))))


def says_no_answer(label: str) -> bool:
    return bool(_NO_ANSWER.search(label))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def is_amount(text: str) -> bool:
    """Such as 25% or $5."""
    return bool(_AMOUNT.fullmatch(text))


def unit_of(text: str) -> str | None:
    """The kg of 72 kg."""
    found = _WITH_UNIT.fullmatch(text)
    return found[1].casefold() if found else None


def is_limit(text: str) -> bool:
    """Such as <5, which is a band or a measurement below the limit of detection."""
    return bool(_LIMIT.fullmatch(text))


def is_range(text: str) -> bool:
    """Such as 21-50."""
    return bool(_RANGE.search(text)) and not is_date(text)


def percentage(cell: object) -> float | None:
    """The 25 of 25%."""
    found = _PERCENT.fullmatch(str(cell).strip())
    return float(f"{found[1]}.{found[2] or 0}") if found else None
