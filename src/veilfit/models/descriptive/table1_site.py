"""Everything that leaves a site for an exact Table 1: counts first, and then sums and brackets."""

import numpy as np

from veilfit.arrays import Bools, Floats, Ints
from veilfit.models import moments
from veilfit.models.base import Array, Desk, Memory, Query, require, require_reals
from veilfit.models.descriptive import few_values, quartiles
from veilfit.models.descriptive.baseline import BaselineModel, Cohort
from veilfit.models.descriptive.blocks import Blocks, form_blocks
from veilfit.models.descriptive.withholding import hide_groups
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.table import Table

# Whether 0, 1, ... decimal places write a number.
PLACES = 1 + quartiles.MOST_DECIMALS
# How many of a block's values are not zero, and then how often each of a few values occurs.
BLOCK_SLOTS = 1 + few_values.SLOTS


class Tabulate(Query, frozen=True):
    opens = (
        "in each group, small cells included: each level's count; for each number, how many values "
        "are not zero and, if it has four values at most, how often each occurs; how many decimal "
        "places each number has"
    )


class Summarise(Query, frozen=True):
    """A number and one of its blocks at each position."""

    opens = "each number's sum and sum of squares, in groups where min_cell people have a value"
    variable: Array
    block: Array


class Narrow(Query, frozen=True):
    """A bracket at each position. The group after the last one is everyone."""

    opens = (
        "counts of values below cuts that the lead chooses, to find medians and quartiles, in "
        "groups where twice min_cell people have a value"
    )
    variable: Array
    group: Array
    low: Array
    high: Array


class Table1Site(BaselineModel):
    # Each party sets these itself as it passes the gate, so none of them is the lead's word.
    sizes: Ints
    unlisted: Bools
    present: dict[int, Ints]
    blocks: dict[int, Blocks]

    @property
    def numbers(self) -> list[int]:
        return [index for index, variable in enumerate(self.variables) if not variable.levels]

    @property
    def cautions(self) -> list[str]:
        return [
            "So that each site can keep small groups out of the sums, every party sees each "
            "group's size and how many in it have a value of each number, however few."
        ]

    @property
    def allowance(self) -> dict[type[Query], int]:
        once = 1 if self.numbers else 0
        return {Tabulate: 1, Summarise: once, Narrow: quartiles.ROUNDS * once}

    def prepare(self, table: Table) -> Cohort:
        return self.read(table, self.dictionary)

    def gate_counts(self, rows: Cohort) -> Slots:
        """Also each group's size, and how many in it have a value of each number."""
        counted = [rows.group, *(rows.group[~np.isnan(rows.values[i])] for i in self.numbers)]
        counts = [np.bincount(groups, minlength=len(self.groups)) for groups in counted]
        return np.concatenate([super().gate_counts(rows), fixed.encode_integers(counts)])

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        common, by_group = np.split(total, [-len(self.groups) * (1 + len(self.numbers))])
        counts, min_cell = super().pass_gate(sites, common), self.rules.min_cell
        self.sizes, *present = fixed.decode_counts(by_group).reshape(-1, len(self.groups))
        self.unlisted = hide_groups(self.sizes, min_cell)
        self.present = dict(zip(self.numbers, present, strict=True))
        self.blocks = {
            index: form_blocks(self.sizes, known, self.unlisted, min_cell)
            for index, known in self.present.items()
        }
        return counts

    @property
    def lengths(self) -> list[int]:
        """Of each variable's part of the answer to Tabulate."""
        groups = len(self.groups)
        number = PLACES + groups + (groups + 1) * BLOCK_SLOTS
        return [groups * len(variable.levels) or number for variable in self.variables]

    def admit(self, query: Query, asked: Memory) -> int:
        if isinstance(query, Summarise):
            for index, block in self._positions(query.variable, query.block, most=1):
                require(self.blocks[index].people[block])
            return len(query.block) * moments.SLOTS_PER_COLUMN
        if isinstance(query, Narrow):
            for index, group in self._positions(query.variable, query.group, quartiles.BRACKETS):
                assured = int(self.blocks[index].assured[group])
                require(quartiles.allowed(assured, self.rules.min_cell))
            require_reals(query.low, len(query.group))
            require_reals(query.high, len(query.group))
            return len(query.group) * quartiles.CUTS
        return sum(self.lengths)

    def _positions(self, variable: Array, place: Array, most: int) -> list[tuple[int, int]]:
        """Pairs of a number and a place up to the number of groups, none more than `most` times."""
        width = len(self.groups) + 1
        require(len(variable) and len(place) == len(variable))
        require(variable.dtype.kind == place.dtype.kind == "i")
        require(np.isin(variable, self.numbers).all() and np.isin(place, range(width)).all())
        require(np.bincount(variable * width + place).max() <= most)
        return list(zip(variable.tolist(), place.tolist(), strict=True))

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if isinstance(query, Summarise):
            blocks = [
                self._block(rows, *at) for at in zip(query.variable, query.block, strict=True)
            ]
            return np.concatenate([moments.site_moments(values[:, None]) for values in blocks])
        if isinstance(query, Narrow):
            brackets = zip(query.variable, query.group, query.low, query.high, strict=True)
            counts = [
                quartiles.counts_up_to(self._sorted(rows, i, group), quartiles.cuts_between(*ends))
                for i, group, *ends in brackets
            ]
            return fixed.encode_integers(counts)
        parts = [
            self._levels(rows, index) if variable.levels else self._number(rows, index)
            for index, variable in enumerate(self.variables)
        ]
        return np.concatenate(parts)

    def _levels(self, rows: Cohort, index: int) -> Slots:
        groups, levels = len(self.groups), len(self.variables[index].levels)
        places = rows.values[index] * groups + rows.group
        places = places[~np.isnan(places)].astype(np.int64)
        return fixed.encode_integers(np.bincount(places, minlength=levels * groups))

    def _number(self, rows: Cohort, index: int) -> Slots:
        """Noise shows that something fails to hold, but not at how many sites."""
        groups, blocks = len(self.groups), self.blocks[index]
        everyone = self._sorted(rows, index, groups)
        fits = np.array(quartiles.fits_decimals(everyone))
        parts = [np.where(fits[:, None], np.uint32(0), fixed.noise(PLACES))]
        if np.isin(everyone, [0, 1]).all():
            ones = np.bincount(rows.group[rows.values[index] == 1], minlength=groups)
            parts.append(fixed.encode_integers(ones))
        else:
            parts.append(fixed.noise(groups))
        # A handful of people have few values in any column, and hashes would tell which.
        counted = (blocks.people >= 2 * self.rules.min_cell) | few_values.are_few(everyone)
        for block in range(groups + 1):
            values = self._block(rows, index, block)
            parts += [
                fixed.encode_integers([np.count_nonzero(values)]),
                few_values.site_counts(values) if counted[block] else fixed.noise(few_values.SLOTS),
            ]
        return np.concatenate(parts)

    def _block(self, rows: Cohort, index: int, block: int) -> Floats:
        members = np.flatnonzero(self.blocks[index].of_group == block).tolist()
        return np.concatenate([np.zeros(0), *(self._sorted(rows, index, g) for g in members)])

    def _sorted(self, rows: Cohort, index: int, group: int) -> Floats:
        if (index, group) not in rows.ascending:
            values = rows.values[index]
            values = values[rows.group == group] if group < len(self.groups) else values
            rows.ascending[index, group] = np.sort(values[~np.isnan(values)])
        return rows.ascending[index, group]
