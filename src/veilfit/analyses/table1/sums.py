"""Everything that leaves a site for an exact Table 1: counts first, and then sums and brackets."""

from collections import Counter
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from veilfit.analyses.table1 import few_values, quartiles
from veilfit.analyses.table1.blocks import Blocks, form_blocks
from veilfit.analyses.table1.model import BaselineModel, Cohort, Table1Keys
from veilfit.analyses.table1.withholding import hide_groups
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data.table import Table
from veilfit.plan.formula import columns_of
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Counts, Flags, Memory, Reals, SiteContext, Sum, require
from veilfit.sums.fields import UNCOUNTED
from veilfit.sums.moments import PooledMoments, SeparateMoments

T = TypeVar("T")


class Table1(BaselineModel):
    # Each party sets these itself as it passes the gate, so none of them is the lead's word.
    group_sizes: Ints
    unlisted: Bools
    present: dict[int, Ints]
    blocks: dict[int, Blocks]

    def __init__(self, keys: Table1Keys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.numbers = [
            index for index, variable in enumerate(self.variables) if not variable.levels
        ]
        # The levels on which a number's queries depend, and the others.
        tied = self._tied_to_numbers()
        self.tied_levels = [index for index in tied if index not in self.numbers]
        self.other_levels = [index for index in range(len(self.variables)) if index not in tied]
        self.usual_rounds = 6 * bool(self.numbers) + bool(self.other_levels)
        self.sizes = {"groups": len(self.groups), "blocks": len(self.groups) + 1}
        for name, which in (("tied levels", self.tied_levels), ("other levels", self.other_levels)):
            self.sizes[name] = sum(len(self.variables[index].levels) for index in which)
        self.sizes["numbers"] = len(self.numbers)

    def _tied_to_numbers(self) -> list[int]:
        """The numbers, and the variables that share a column with one, or with one of those."""
        sources = [set(columns_of([variable.node])) for variable in self.variables]
        tied: list[int] = []
        found = self.numbers
        while len(found) > len(tied):
            tied, columns = found, set().union(*(sources[index] for index in found))
            found = [index for index, own in enumerate(sources) if own & columns or index in tied]
        return tied

    def level_counts(self, rows: Cohort, which: list[int]) -> Ints:
        groups, counts = len(self.groups), [np.zeros(0, np.int64)]
        for index in which:
            places, levels = rows.values[index] * groups + rows.group, self.variables[index].levels
            known = places[~np.isnan(places)].astype(np.int64)
            counts.append(np.bincount(known, minlength=len(levels) * groups))
        return np.concatenate(counts)

    @property
    def cautions(self) -> list[str]:
        return [
            "So that each site can keep small groups out of the sums, every party sees each "
            "group's size and how many in it have a value of each number, however few."
        ]

    def prepare(self, table: Table) -> Cohort:
        return self.read(table, self.dictionary)

    def gate_counts(self, rows: Cohort) -> Slots:
        """Also each group's size, and how many in it have a value of each number."""
        counted = [rows.group, *(rows.group[~np.isnan(rows.values[i])] for i in self.numbers)]
        counts = [np.bincount(groups, minlength=len(self.groups)) for groups in counted]
        return np.concatenate([super().gate_counts(rows), fixed.encode_integers(counts)])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        common, by_group = np.split(total, [-len(self.groups) * (1 + len(self.numbers))])
        counts, min_cell = super().pass_gate(sites, common), self.rules.min_cell
        self.group_sizes, *present = fixed.decode_counts(by_group).reshape(-1, len(self.groups))
        self.unlisted = hide_groups(self.group_sizes, min_cell)
        self.present = dict(zip(self.numbers, present, strict=True))
        self.blocks = {
            index: form_blocks(self.group_sizes, known, self.unlisted, min_cell)
            for index, known in self.present.items()
        }
        return counts

    def ascending(self, rows: Cohort, index: int, group: int) -> Floats:
        """A number's values in a group. The group after the last one is everyone."""
        if (index, group) not in rows.ascending:
            values = rows.values[index]
            values = values[rows.group == group] if group < len(self.groups) else values
            rows.ascending[index, group] = np.sort(values[~np.isnan(values)])
        return rows.ascending[index, group]

    def block(self, rows: Cohort, index: int, block: int) -> Floats:
        members = np.flatnonzero(self.blocks[index].of_group == block).tolist()
        return np.concatenate([np.zeros(0), *(self.ascending(rows, index, g) for g in members)])


class CountLevels(Sum[Ints], frozen=True):
    opens = "each level's count in each group, small cells included"
    total, lead_alone = Counts("other levels", "groups"), True

    @classmethod
    def allowed(cls, model: Table1) -> int:
        return int(bool(model.other_levels))

    def at_site(self, model: Table1, rows: Cohort, site: SiteContext) -> Ints:
        return model.level_counts(rows, model.other_levels)


class Tabulate(Sum["Tabulate.Total"], frozen=True):
    opens = (
        "in each group, small cells included: how many of a numeric column's values are not zero, "
        "how often each occurs if it has four at most, and the counts of any levels made of it; "
        "how many decimal places each numeric column has"
    )

    class Total(NamedTuple):
        levels: Annotated[Ints, Counts("tied levels", "groups")]
        # Whether 0, 1, ... decimal places fail to write a number.
        too_few_places: Annotated[Bools, Flags("numbers", 1 + quartiles.MOST_DECIMALS)]
        # Uncounted unless the number is always 0 or 1.
        ones: Annotated[Ints, Counts("numbers", "groups")]
        not_zero: Annotated[Ints, Counts("numbers", "blocks")]
        by_value: Annotated[Ints, Counts("numbers", "blocks", *few_values.SHAPE)]

    total = Total

    @classmethod
    def allowed(cls, model: Table1) -> int:
        return int(bool(model.numbers))

    def at_site(self, model: Table1, rows: Cohort, site: SiteContext) -> Total:
        groups = len(model.groups)
        fits, ones, not_zero, by_value = [], [], [], []
        for index in model.numbers:
            everyone = model.ascending(rows, index, groups)
            fits.append(quartiles.fits_decimals(everyone))
            counts = np.bincount(rows.group[rows.values[index] == 1], minlength=groups)
            ones.append(np.where(np.isin(everyone, [0, 1]).all(), counts, UNCOUNTED))
            # A handful of people have few values in any column, and hashes would tell which.
            large = model.blocks[index].people >= 2 * model.rules.min_cell
            for block, counted in enumerate(large | few_values.are_few(everyone)):
                values = model.block(rows, index, block)
                not_zero.append(np.count_nonzero(values))
                by_value.append(np.where(counted, few_values.site_counts(values), UNCOUNTED))
        counted_numbers = (np.array(part, np.int64) for part in (ones, not_zero, by_value))
        return self.Total(
            model.level_counts(rows, model.tied_levels), ~np.array(fits, bool), *counted_numbers
        )


class _ByPlace(Sum[T], frozen=True):
    """At each position, a number and one of its groups or blocks."""

    variable: Annotated[Ints, Counts("n")]
    place: Annotated[Ints, Counts("n")]

    @property
    def positions(self) -> list[tuple[int, int]]:
        return list(zip(self.variable.tolist(), self.place.tolist(), strict=True))

    def require_places(self, model: Table1, most: int) -> None:
        """None may come more than `most` times."""
        require(
            np.isin(self.variable, model.numbers).all() and (self.place <= len(model.groups)).all()
        )
        require(0 < max(Counter(self.positions).values(), default=0) <= most)


class Summarise(_ByPlace[list[PooledMoments]], frozen=True):
    opens = (
        "each numeric column's sum and sum of squares, in groups where min_cell people have a value"
    )
    total = SeparateMoments("n")

    @classmethod
    def allowed(cls, model: Table1) -> int:
        return int(bool(model.numbers))

    def admit(self, model: Table1, asked: Memory) -> None:
        self.require_places(model, most=1)
        require(all(model.blocks[index].people[block] for index, block in self.positions))

    def at_site(self, model: Table1, rows: Cohort, site: SiteContext) -> Any:
        return [model.block(rows, *position) for position in self.positions]


class Narrow(_ByPlace[Ints], frozen=True):
    opens = (
        "counts of values below cuts that narrow in on medians and quartiles, in groups where "
        "twice min_cell people have a value"
    )
    total = Counts("n", quartiles.CUTS)
    low: Annotated[Floats, Reals("n")]
    high: Annotated[Floats, Reals("n")]

    @classmethod
    def allowed(cls, model: Table1) -> int:
        return quartiles.ROUNDS * bool(model.numbers)

    def admit(self, model: Table1, asked: Memory) -> None:
        self.require_places(model, quartiles.BRACKETS)
        for index, group in self.positions:
            require(
                quartiles.allowed(int(model.blocks[index].assured[group]), model.rules.min_cell)
            )

    def at_site(self, model: Table1, rows: Cohort, site: SiteContext) -> Ints:
        cuts = map(quartiles.cuts_between, self.low, self.high)
        values = (model.ascending(rows, *position) for position in self.positions)
        return np.array(list(map(quartiles.counts_up_to, values, cuts)))
