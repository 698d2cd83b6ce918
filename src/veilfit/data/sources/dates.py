"""Stata, SPSS and SAS store a date as a number, and only its display format says so."""

import re
from typing import Any, NamedTuple

import numpy as np

from veilfit.common.arrays import Floats

_DAY = 86_400
# In seconds, about 6,000 years: what lies further out is no date that Python can hold.
_FURTHEST = 2e11


class _Scale(NamedTuple):
    formats: str
    # None for a duration or a time of day.
    epoch: str | None
    seconds: float = 1
    # For Stata's weeks, months, quarters and half-years: how many make a year.
    in_a_year: int = 0


_STATA = [
    _Scale(r"%-?t?d.*", "1960-01-01", _DAY),
    _Scale(r"%-?t[cC].*", "1960-01-01", 1e-3),
    _Scale(r"%-?tw.*", "1960-01-01", in_a_year=52),
    _Scale(r"%-?tm.*", "1960-01-01", in_a_year=12),
    _Scale(r"%-?tq.*", "1960-01-01", in_a_year=4),
    _Scale(r"%-?th.*", "1960-01-01", in_a_year=2),
]
_SPSS = [
    _Scale("[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS", "1582-10-14"),
    _Scale("[DM]?TIME", None),
]
_ISO = "(B|E|IS|ND)8601"
_SAS = [
    _Scale(
        "DATE|DAY|DOWNAME|(PD)?JUL(DAY|IAN|G|I)|(DDMMYY|MMDDYY|MMYY|YYMM|YYMMDD|YYQR?)[BCDNPS]?"
        "|MONNAME|MONTH|MONYY|YYMON|QTRR?|YEAR|(YY)?WEEK[UVW]|WEEKDAY|(WEEK|WORD)DAT[EX]|NENGO"
        f"|MINGUO|H(EB)?DATE|NLDATE[A-Z]*|[A-Z]{{3}}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|{_ISO}DA",
        "1960-01-01",
        _DAY,
    ),
    _Scale(
        "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|NLDATM[A-Z]*"
        f"|[A-Z]{{3}}DFDT|{_ISO}(D[NTXZ]|LX)",
        "1960-01-01",
    ),
    _Scale(f"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM(E|AP)|{_ISO}(T[MXZ]|LZ)", None),
]
_SCALES = {"Stata": _STATA, "SPSS": _SPSS, "SAS": _SAS, "SAS transport": _SAS}


def as_dates(values: Floats, program: str, display: str) -> Any:
    """Dates or durations, or None if the format is for plain numbers."""
    if program != "Stata":
        display = display.upper().rstrip("0123456789.")
    scale = next((s for s in _SCALES[program] if re.fullmatch(s.formats, display)), None)
    if scale is None:
        return None
    values = values.clip(-_FURTHEST / scale.seconds, _FURTHEST / scale.seconds)
    if scale.in_a_year:
        years, periods = np.divmod(values.clip(-1900, 6000), scale.in_a_year)
        start = np.datetime64(scale.epoch, "Y") + years.astype("m8[Y]")
        if scale.in_a_year == 52:
            return start.astype("M8[s]") + periods.astype("m8[W]")
        return (start + (periods * 12 / scale.in_a_year).astype("m8[M]")).astype("M8[s]")
    elapsed = (values * scale.seconds).astype("m8[s]")
    return np.datetime64(scale.epoch, "s") + elapsed if scale.epoch else elapsed
