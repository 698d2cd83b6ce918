"""One variable's entry in an exact Table 1, from its totals and what is to be withheld."""

import math
from dataclasses import dataclass, field
from decimal import Decimal

import msgspec
import numpy as np

from veilfit.analyses.table1.differences import level_difference, number_difference
from veilfit.analyses.table1.quartiles import Search
from veilfit.analyses.table1.result import ALL, Levels, LevelsCell, Number, NumberCell
from veilfit.common.arrays import Bools, Ints


@dataclass
class Summary:
    """One variable's totals. The last column is everyone."""

    # By level and column, with a last row for those who miss the variable. A number has one level.
    counts: Ints
    levels: tuple[str, ...]
    hidden: Bools
    small_level: bool
    small_missing: bool
    # Whether it is withheld whole, for the sake of another use of its column.
    linked: bool = False
    # The rest is for a number: the places that write every value, if any do, and the blocks whose
    # mean and SD would give back a count.
    decimals: int | None = None
    revealing: list[int] = field(default_factory=list)
    # By column: the mean and the population SD; the quartiles.
    moments: dict[int, tuple[float, float]] = field(default_factory=dict)
    searches: dict[int, Search] = field(default_factory=dict)

    def shown_counts(self, column: int) -> list[int | None]:
        pairs = zip(self.counts[:, column].tolist(), self.hidden[:, column], strict=True)
        return [None if hidden else count for count, hidden in pairs]


def level_figures(summary: Summary, columns: dict[str, int]) -> Levels:
    groups = {}
    for name, column in columns.items():
        *shown, missing = summary.shown_counts(column)
        counts = dict(zip(summary.levels, shown, strict=True))
        # A count and its percentage give their denominator, and so the missing count.
        present = 0 if missing is None else int(summary.counts[:-1, column].sum())
        percent = {
            level: None if count is None or not present else 100 * count / present
            for level, count in counts.items()
        }
        groups[name] = LevelsCell(missing, counts, percent)
    table = summary.counts[:-1, :-1].astype(float)
    smd = None if summary.hidden.any() else level_difference(table)
    return Levels(levels=list(summary.levels), groups=groups, smd=smd)


def number_figures(summary: Summary, columns: dict[str, int]) -> Number:
    """Where a count is withheld, figures are rounded: in full they show their denominator."""
    groups, resolution, rounding = {}, 0.0, 0.0
    unit = 0 if summary.decimals is None else 1 / 10**summary.decimals
    for name, column in columns.items():
        present, missing = summary.shown_counts(column)
        groups[name] = figures = NumberCell(present, missing)
        if column not in summary.moments:
            continue
        (mean, sd), rows = summary.moments[column], int(summary.counts[0, column])
        # The overall mean weighs the groups' means by their counts.
        weighs = name == ALL and summary.small_missing
        means = [other for other, _ in summary.moments.values()] if weighs else []
        reach = max([unit, sd, *(abs(other - mean) for other in means)])
        step = _round_step(reach / rows) if present is None or weighs else Decimal(0)
        figures.mean, rounding = _rounded(mean, step), max(rounding, float(step))
        if rows > 1:
            figures.sd = _rounded(sd * math.sqrt(rows / (rows - 1)), step)
        if search := summary.searches.get(column):
            found, resolution = search.quartiles(), max(resolution, search.resolution)
            if present is None and unit:
                # Where a quartile lies between two values tells the count, modulo four.
                found = {key: round(value, summary.decimals) + 0.0 for key, value in found.items()}
                resolution = max(resolution, unit / 2)
            groups[name] = msgspec.structs.replace(figures, **found)
    compared = [found for name, found in groups.items() if name != ALL and found.n != 0]
    pairs = np.array([(found.mean, found.sd) for found in compared], float).reshape(-1, 2)
    smd = number_difference(*pairs.T)
    return Number(groups=groups, resolution=resolution, rounding=rounding, smd=smd)


def _round_step(least: float) -> Decimal:
    """The first of ... 0.1, 0.2, 0.5, 1, 2, 5 ... that is at least `least`, or 0 for 0."""
    power = Decimal(least).adjusted()
    steps = (Decimal(digit).scaleb(power) for digit in (0, 1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def _rounded(value: float, step: Decimal) -> float:
    return float(round(Decimal(value) / step) * step) if step else value
