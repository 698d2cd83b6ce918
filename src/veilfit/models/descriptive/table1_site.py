"""Everything that leaves a site for an exact Table 1, after the gate: two kinds of query."""

import numpy as np

from veilfit.arrays import Floats
from veilfit.models import moments
from veilfit.models.base import Array, Desk, Memory, Query, require, require_reals
from veilfit.models.descriptive import quartiles
from veilfit.models.descriptive.baseline import BaselineModel, Cohort
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.table import Table

# Whether a number is always 0 or 1, and then whether 0, 1, ... decimal places write it.
SHAPES = 2 + quartiles.MOST_DECIMALS


class Tabulate(Query, frozen=True):
    opens = (
        "in each group, small cells included: its size, each level's count, and each number's sum, "
        "sum of squares and counts by power of 16; how many decimal places each number has"
    )


class Narrow(Query, frozen=True):
    """A bracket at each position. The group after the last one is everyone."""

    opens = "counts of values below cuts that the lead chooses, to find medians and quartiles"
    variable: Array
    group: Array
    low: Array
    high: Array


class Table1Site(BaselineModel):
    @property
    def allowance(self) -> dict[type[Query], int]:
        has_numbers = not all(variable.levels for variable in self.variables)
        return {Tabulate: 1, Narrow: quartiles.ROUNDS * has_numbers}

    def prepare(self, table: Table) -> Cohort:
        return self.read(table, self.dictionary)

    @property
    def lengths(self) -> list[int]:
        """Of the parts of the answer to Tabulate: the groups' sizes, then each variable."""
        groups = len(self.groups)
        number = SHAPES + groups * (len(quartiles.FIRST_CUTS) + moments.SLOTS_PER_COLUMN)
        return [groups, *(groups * len(variable.levels) or number for variable in self.variables)]

    def admit(self, query: Query, asked: Memory) -> int:
        if not isinstance(query, Narrow):
            return sum(self.lengths)
        count, width = len(query.variable), len(self.groups) + 1
        numbers = [index for index, variable in enumerate(self.variables) if not variable.levels]
        require(count and len(query.group) == count)
        require(query.variable.dtype.kind == query.group.dtype.kind == "i")
        require(np.isin(query.variable, numbers).all() and np.isin(query.group, range(width)).all())
        require(np.bincount(query.variable * width + query.group).max() <= quartiles.BRACKETS)
        require_reals(query.low, count)
        require_reals(query.high, count)
        return count * quartiles.CUTS

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if isinstance(query, Narrow):
            brackets = zip(query.variable, query.group, query.low, query.high, strict=True)
            counts = [
                quartiles.counts_up_to(self._sorted(rows, i, group), quartiles.cuts_between(*ends))
                for i, group, *ends in brackets
            ]
            return fixed.encode_integers(counts)
        parts = [fixed.encode_integers(np.bincount(rows.group, minlength=len(self.groups)))]
        for index, variable in enumerate(self.variables):
            parts += self._levels(rows, index) if variable.levels else self._number(rows, index)
        return np.concatenate(parts)

    def _levels(self, rows: Cohort, index: int) -> list[Slots]:
        groups, levels = len(self.groups), len(self.variables[index].levels)
        places = rows.values[index] * groups + rows.group
        places = places[~np.isnan(places)].astype(np.int64)
        return [fixed.encode_integers(np.bincount(places, minlength=levels * groups))]

    def _number(self, rows: Cohort, index: int) -> list[Slots]:
        everyone = self._sorted(rows, index, len(self.groups))
        holds = np.array([np.isin(everyone, [0, 1]).all(), *quartiles.fits_decimals(everyone)])
        # Noise shows that a shape fails somewhere, but not at how many sites.
        parts = [np.where(holds[:, None], np.uint32(0), fixed.noise(SHAPES))]
        for group in range(len(self.groups)):
            values = self._sorted(rows, index, group)
            parts += [
                fixed.encode_integers(quartiles.counts_up_to(values, quartiles.FIRST_CUTS)),
                moments.site_moments(values[:, None]),
            ]
        return parts

    def _sorted(self, rows: Cohort, index: int, group: int) -> Floats:
        if (index, group) not in rows.ascending:
            values = rows.values[index]
            values = values[rows.group == group] if group < len(self.groups) else values
            rows.ascending[index, group] = np.sort(values[~np.isnan(values)])
        return rows.ascending[index, group]
