"""Whether a site's unit or coding of a column is that of the others.

Sites add up a coarse figure for each column, each with the same weight, and compare their own with
the total. A wrong unit multiplies every value, so sizes are measured in doublings.
"""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.data import cells
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Dictionary

SLOTS = 3
# A site with fewer people takes no part, and cannot be far off.
LEAST_PEOPLE = 10
_LEAST_FOR_A_SHARE = 30
# A column with fewer different values holds codes or counts.
_LEAST_VALUES = 5
_SAMPLE = 5000
# Figures are rounded to these parts of a doubling, or of a share of 1.
_SIZE_STEPS, _SHARE_STEPS = 4, 8
# Gaps in doublings, and in the site's own SDs. Pounds and kilograms are 1.14 doublings apart.
_FAR, _GROSS = (0.85, 2.2), (0.95, 3.0)
# A smaller gap is measured in the others' SD too. That would hide it if several sites shared it.
_BEYOND_HOSPITALS = 3.0
# Sites can differ severalfold in their follow-up. The nearest units are weeks and days.
_LEAST_GAP_OF_TIMES = 2.5
# In pooled SDs. Where sites fall into two camps, only the smaller is 1 or more from the mean.
_ODD_ONE_OUT = 0.85
# A share and the others' mean lie at least this far on either side of one half.
_MIRRORED = 0.3


class Gap(enum.IntEnum):
    NONE = 0
    FAR = 1
    GROSS = 2


class Compared(NamedTuple):
    name: str
    # Whether it has two levels or values, which a site may have swapped.
    two_valued: bool
    is_time: bool
    # It is judged on the rows that meet this many criteria: those before any that uses it.
    criteria: int


class Typical(NamedTuple):
    """A site's share of the second value; or the median and SD of its sizes, in doublings."""

    centre: float
    spread: float = 0.0


def sampled(chunk: Table) -> Table:
    return chunk.thinned(max(1, chunk.row_count // _SAMPLE))


def read(table: Table, column: Compared, dictionary: Dictionary) -> Floats:
    """NaN where a row says nothing of the unit or coding."""
    if column.two_valued:
        codes = cells.codes(table, column.name, dictionary.get(column.name, UNDECLARED))
        return np.where(codes == cells.MISSING, np.nan, codes)
    sizes = np.abs(cells.numbers(table, [column.name], dictionary)[:, 0])
    return np.log2(np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan))


def typical(column: Compared, values: Floats, people: int, min_cell: int) -> Typical | None:
    """`values` are the known ones of `read`."""
    if people < max(_LEAST_FOR_A_SHARE if column.two_valued else LEAST_PEOPLE, 2 * min_cell):
        return None
    if column.two_valued:
        return Typical(float(values.mean()))
    if len(np.unique(values)) < _LEAST_VALUES:
        return None
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    # Where most values are one number, the quartiles say nothing of the others.
    return Typical(middle, (high - low) / 1.35 or float(values.std()))


def contribution(column: Compared, own: Typical | None) -> list[int]:
    """One for the site, its rounded centre, and the mean square of its sizes."""
    if own is None:
        return [0] * SLOTS
    if column.two_valued:
        return [1, round(own.centre * _SHARE_STEPS), 0]
    centre, spread = (round(figure * _SIZE_STEPS) for figure in own)
    return [1, centre, centre * centre + spread * spread]


def gap(column: Compared, own: Typical | None, total: Sequence[int] | Ints) -> tuple[Gap, float]:
    """How far off the site is, and the others' mean centre."""
    sites, centres, squares = map(int, total)
    if own is None or sites < 2:
        return Gap.NONE, math.nan
    _, centre, square = contribution(column, own)
    others = (centres - centre) / (sites - 1)
    if column.two_valued:
        low, high = sorted([own.centre, others / _SHARE_STEPS])
        mirrored = low < 0.5 - _MIRRORED and high > 0.5 + _MIRRORED
        return Gap.FAR if mirrored else Gap.NONE, others / _SHARE_STEPS
    distance, spread = abs(own.centre - others / _SIZE_STEPS), own.spread
    stands_out = abs(centre - centres / sites) >= _ODD_ONE_OUT * _sd(sites, centres, squares)
    if not stands_out or (column.is_time and distance < _LEAST_GAP_OF_TIMES):
        return Gap.NONE, others / _SIZE_STEPS
    if distance < _BEYOND_HOSPITALS:
        spread = max(spread, _sd(sites - 1, centres - centre, squares - square) / _SIZE_STEPS)
    passed = [distance >= max(size, sds * spread) for size, sds in (_FAR, _GROSS)]
    return Gap(sum(passed)), others / _SIZE_STEPS


def _sd(count: int, total: int, squares: int) -> float:
    return math.sqrt(max(count * squares - total * total, 0)) / count


def steward_note(column: Compared, own: Typical, found: Gap, others: float) -> str:
    if column.two_valued:
        return (
            f"Column {column.name!r} has its second value in {own.centre:.0%} of rows here, and in "
            f"about {others:.0%} at the other sites. Check that its codes are not swapped. The "
            "lead is told only how many sites are far off."
        )
    consequence = (
        "The analyses that use it are refused. Export it in the plan's unit or, if it is right, "
        "set confirmed = true for it in a map file (--map); then ask the lead for a new study."
        if found is Gap.GROSS
        else "Check its unit."
    )
    return (
        f"Column {column.name!r} is typically {2**own.centre:.3g} here, and about {2**others:.2g} "
        f"at the other sites. {consequence} The lead is told only how many sites are far off."
    )
