"""A site's rows for an imputation, and the values that each chain has drawn for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np

from veilfit.common import codec
from veilfit.common.arrays import Floats, Ints
from veilfit.sums import Counts, Memory, Reals
from veilfit.sums.fields import Positives

# While the chains' matrices have no more cells than this, each chain keeps its own.
_HELD_CELLS = 10_000_000


@dataclass(frozen=True)
class Variable:
    """A column, or a part of a survival outcome. A category's values are its levels' indices."""

    name: str
    levels: tuple[str, ...]
    # Its place in the models' matrix: one column, or one for each level but the first.
    features: slice
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def method(self) -> str:
        """As mice names it."""
        return "norm" if not self.levels else "polyreg" if self.levels[2:] else "logreg"


class Scaling(msgspec.Struct, frozen=True):
    """Each feature is (x - centre) / scale. Until it is drawn, a missing one is at its centre."""

    centre: Annotated[Floats, Reals("features")]
    scale: Annotated[Floats, Positives("features")]
    # For each level of each category in turn, whether anyone has it.
    seen: Annotated[Ints, Counts("levels")]

    def encoded(self, variable: Variable, values: Floats) -> Floats:
        raw = values[:, None]
        if variable.levels:
            raw = raw == np.arange(1, len(variable.levels))
        return np.asarray((raw - self.centre[variable.features]) / self.scale[variable.features])


@dataclass(eq=False)
class Rows:
    """In the order of their `keys`, which follow from their cells and not from their place."""

    variables: Sequence[Variable]
    # By variable, then by row. NaN is missing.
    values: Floats
    keys: Ints
    person: Ints | None
    # Where each row stands in the table.
    positions: Ints
    left_out: int
    _scaling: bytes = b""
    # Matrices, each with the chain and the stored arrays whose values it holds.
    _held: dict[int, tuple[Floats, dict[int, tuple[int, Any]]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.missing = [np.flatnonzero(np.isnan(own)) for own in self.values]

    def __len__(self) -> int:
        return len(self.keys)

    def observed(self, column: int) -> Ints:
        return np.flatnonzero(~np.isnan(self.values[column]))

    def as_observed(self, scaling: Scaling) -> Floats:
        """The models' matrix before any draw. Its first feature is the intercept."""
        matrix = np.ones((len(self), len(scaling.centre)))
        for variable, values, missing in zip(
            self.variables, self.values, self.missing, strict=True
        ):
            matrix[:, variable.features] = scaling.encoded(variable, values)
            matrix[missing, variable.features] = 0
        return matrix

    def in_chain(self, chain: int, scaling: Scaling, memory: Memory) -> Floats:
        """The same with the chain's latest draws. The next call may overwrite it."""
        if self._scaling != (key := codec.encode(scaling)):
            self._scaling, self._held = key, {}
        slot = min(chain, _HELD_CELLS // max(1, len(self) * len(scaling.centre)))
        if slot not in self._held:
            self._held[slot] = self.as_observed(scaling), {}
        matrix, holds = self._held[slot]
        for column, variable in enumerate(self.variables):
            drawn, (own, array) = memory.get(f"values {column}"), holds.get(column, (chain, None))
            if drawn is not array or own != chain:
                values = 0 if drawn is None else scaling.encoded(variable, drawn[chain])
                matrix[self.missing[column], variable.features] = values
                holds[column] = chain, drawn
        return matrix

    def store(self, column: int, drawn: Floats, memory: Memory) -> None:
        memory[f"values {column}"] = drawn
        memory[f"keys {column}"] = self.keys[self.missing[column]]


def stored_values(memory: Memory, column: int, chain: int, keys: Ints) -> Floats:
    """What a chain drew for the rows with these keys. Identical rows take its values in turn."""
    stored, order = memory[f"keys {column}"], np.argsort(keys, kind="stable")
    rising, places = keys[order], np.empty(len(keys), np.int64)
    turn = np.arange(len(keys)) - np.searchsorted(rising, rising)
    places[order] = np.searchsorted(stored, rising) + turn
    if places.max(initial=-1) >= len(stored) or (stored[places] != keys).any():
        raise ValueError("some rows of this analysis are not among those that were imputed")
    return np.asarray(memory[f"values {column}"][chain, places], np.float64)
