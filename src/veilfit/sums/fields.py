"""What a query or a total may hold. A field's length, packing and admission follow from its shape.

A shape's dimensions are numbers, or names of sizes. A query's first field with a new name sets it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from veilfit.numerics import symmetric
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots

# In place of a count that a site does not give. It travels as noise, and the total reads the same.
UNCOUNTED = -1


class Field:
    def __init__(self, *dimensions: str | int) -> None:
        self.dimensions = dimensions

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[d] if isinstance(d, str) else d for d in self.dimensions)

    def length(self, sizes: Mapping[str, int]) -> int:
        """In slots."""
        return math.prod(self.shape(sizes))

    def admits(self, value: Any, sizes: Mapping[str, int]) -> bool:
        return False

    def pack(self, value: Any) -> Slots:
        raise NotImplementedError

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        raise NotImplementedError

    def _shaped(self, values: Any, sizes: Mapping[str, int]) -> Any:
        return values.reshape(self.shape(sizes)) if self.dimensions else values.item()


class Reals(Field):
    """Finite numbers, in fixed point."""

    def admits(self, value: Any, sizes: Mapping[str, int]) -> bool:
        return value.dtype.kind == "f" and bool(np.isfinite(value).all())

    def pack(self, value: Any) -> Slots:
        return fixed.encode(value)

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        return self._shaped(fixed.decode(total), sizes)


class Positives(Reals):
    def admits(self, value: Any, sizes: Mapping[str, int]) -> bool:
        return super().admits(value, sizes) and bool((value > 0).all())


class Symmetric(Reals):
    """Matrices whose side is the last dimension. One triangle of each is sent."""

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        shape = super().shape(sizes)
        return (*shape, shape[-1])

    def length(self, sizes: Mapping[str, int]) -> int:
        *count, _, side = self.shape(sizes)
        return math.prod(count) * symmetric.triangle_size(side)

    def pack(self, value: Any) -> Slots:
        return fixed.encode(symmetric.triangle(value))

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        *count, _, side = self.shape(sizes)
        triangles = fixed.decode(total).reshape(*count, symmetric.triangle_size(side))
        return symmetric.from_triangle(triangles, side)


class Counts(Field):
    """Whole numbers from zero, or UNCOUNTED."""

    def admits(self, value: Any, sizes: Mapping[str, int]) -> bool:
        return value.dtype.kind == "i" and bool((value >= 0).all())

    def pack(self, value: Any) -> Slots:
        slots, hidden = fixed.encode_integers(value), np.ravel(value) == UNCOUNTED
        slots[hidden] = fixed.noise(int(hidden.sum()))
        return slots

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        return self._shaped(fixed.decode_counts(total), sizes)


class Flags(Counts):
    """Whether something holds at any site. The total does not show at how many."""

    def pack(self, value: Any) -> Slots:
        return super().pack(np.where(value, UNCOUNTED, 0))

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        return self._shaped(fixed.decode_counts(total) != 0, sizes)


class Indices(Counts):
    """In a query: positions among `below` things. They rise, so that none repeats."""

    def __init__(self, dimension: str, below: str) -> None:
        super().__init__(dimension)
        self.below = below

    def admits(self, value: Any, sizes: Mapping[str, int]) -> bool:
        edges = np.concatenate([[-1], value, [sizes[self.below]]])
        return value.dtype.kind == "i" and bool((edges[1:] > edges[:-1]).all())


class Packed(Field):
    """Slots that the site has filled itself, as the noise mechanism does."""

    def pack(self, value: Any) -> Slots:
        return np.asarray(value)

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        return total
