"""Symmetric trees, and their scores on rows. Queries, results and predictions all use these."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from veilfit.common.arrays import Array, Floats, Ints
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan.columns import Dictionary
from veilfit.plan.variables import Variable

# Trees are taken several at a time, as one tree of up to so many splits.
_SPLITS_AT_ONCE = 12


class Split(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row says yes if its number is `above` this, its level is listed, or it is `missing`."""

    column: str
    above: float | None = None
    levels: tuple[str, ...] = ()
    missing: bool = False


Splits = tuple[Split, ...]


class Tree(msgspec.Struct, frozen=True):
    """Every row meets every split. A yes to split k adds 2^k to the number of its leaf."""

    splits: Splits
    values: tuple[float, ...]


def is_sound(splits: Splits, variables: Mapping[str, Variable], most: int) -> bool:
    """Whether the splits suit these columns. A level need not be among today's."""

    def suits(split: Split) -> bool:
        if variables[split.column].kind == "factor":
            return split.above is None
        return not split.levels and math.isfinite(split.above or 0)

    return 1 <= len(splits) <= most and all(s.column in variables and suits(s) for s in splits)


def are_sound(trees: Sequence[Tree], variables: Mapping[str, Variable], most: int) -> bool:
    return all(
        is_sound(tree.splits, variables, most)
        and len(tree.values) == 1 << len(tree.splits)
        and all(map(math.isfinite, tree.values))
        for tree in trees
    )


class Pack(NamedTuple):
    """Some of the trees, by their places, and each row's leaf in them taken as one tree."""

    trees: range
    leaves: Ints


class Rows:
    """A number is NaN where it is missing. A level is its index, or else one past the last."""

    def __init__(self, variables: Mapping[str, Variable], columns: Mapping[str, Array]) -> None:
        self.variables, self.columns = variables, columns
        self.count = len(next(iter(columns.values())))
        # A round's splits come back as trees in the next, and then need no second look at the rows.
        self._last_packs: tuple[list[Splits], list[Pack]] = [], []

    @classmethod
    def read(
        cls, variables: Mapping[str, Variable], table: Table, dictionary: Dictionary
    ) -> "Rows":
        columns: dict[str, Array] = {}
        for name, variable in variables.items():
            values = columns[name] = read_variable(variable, table, dictionary)
            if variable.kind == "factor":
                columns[name] = np.nan_to_num(values, nan=len(variable.levels)).astype(np.int32)
        return cls(variables, columns)

    def take(self, rows: Array) -> "Rows":
        return Rows(self.variables, {name: own[rows] for name, own in self.columns.items()})

    def answers(self, split: Split) -> Array:
        """1 for yes."""
        values, variable = self.columns[split.column], self.variables[split.column]
        if variable.kind == "factor":
            chosen = set(split.levels)
            says_yes = [level in chosen for level in variable.levels]
            return np.array([*says_yes, split.missing], np.uint8).take(values)
        above = math.inf if split.above is None else split.above
        # NaN fails every comparison.
        return np.asarray(~(values <= above) if split.missing else values > above).view(np.uint8)

    def leaves(self, splits: Splits) -> Ints:
        found = np.zeros(self.count, np.uint16)
        for split in reversed(splits):
            found += found
            found += self.answers(split)
        return found.astype(np.int64)

    def packs(self, splits: list[Splits]) -> list[Pack]:
        """For one round's trees."""
        if self._last_packs[0] != splits:
            self._last_packs = splits, list(self._packs(splits))
        return self._last_packs[1]

    def add_scores(self, trees: Sequence[Tree], scores: Floats) -> None:
        splits = [tree.splits for tree in trees]
        for pack in self._last_packs[1] if splits == self._last_packs[0] else self._packs(splits):
            values = np.zeros(1)
            for place in pack.trees:
                values = np.add.outer(trees[place].values, values).ravel()
            scores += values.take(pack.leaves)

    def scores(self, trees: Sequence[Tree]) -> Floats:
        found = np.zeros(self.count)
        self.add_scores(trees, found)
        return found

    def _packs(self, splits: list[Splits]) -> Iterator[Pack]:
        size = _SPLITS_AT_ONCE // max(map(len, splits), default=1)
        for first in range(0, len(splits), size):
            trees = range(first, min(first + size, len(splits)))
            yield Pack(trees, self.leaves(tuple(s for place in trees for s in splits[place])))
