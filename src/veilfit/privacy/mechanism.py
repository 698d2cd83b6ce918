"""One noisy sum: clip each person's vector, truncate it to a grid, add up, and add noise.

After the truncation all arithmetic is in integers, so one person moves a site's sum by no more
than the bound, exactly. docs/privacy.md has the proof.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.privacy import noise
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots

# The bound in grid units is at most this, so that 2^30 people's sum fits 64 bits.
_MOST_UNITS = 2**32
# Covers the rounding in a norm of up to 10^7 floats.
_INSIDE = 1 - 1e-8
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Release:
    """A total that costs `rho`, where one person's vector is no longer than `bound`.

    Any `roster - colluding` sites together add the noise that this takes.
    """

    bound: float
    rho: float
    roster: int
    colluding: int

    @cached_property
    def share(self) -> float:
        """The standard deviation of one site's noise."""
        return self.bound / math.sqrt(2 * self.rho * (self.roster - self.colluding))

    @property
    def sd(self) -> float:
        """The standard deviation of the noise in the opened total."""
        return self.share * math.sqrt(self.roster)

    @cached_property
    def _share_units(self) -> int:
        return min(noise.MOST_SD, int(_MOST_UNITS * self.share / self.bound))

    @cached_property
    def _units_per_one(self) -> float:
        return self._share_units / self.share

    def answer(self, blocks: Iterable[Floats], length: int) -> Slots:
        """A site's noisy sum. Each row of each block is one person's whole vector."""
        total = np.zeros(length, np.int64)
        for block in blocks:
            total += self._clipped(block).sum(axis=0)
        return self.with_noise(total)

    def answer_sparse(self, people: Ints, slots: Ints, values: Floats, length: int) -> Slots:
        """The same for mostly empty vectors: person people[i] adds values[i] to slot slots[i]."""
        cells, cell_of = np.unique(people.astype(np.int64) * length + slots, return_inverse=True)
        people, slots = np.divmod(cells, length)
        values = np.bincount(cell_of, values, len(cells)).astype(np.float64)
        with np.errstate(all="ignore"):
            scale = self._scale(np.bincount(people, values * values).astype(np.float64))[people]
        total = np.zeros(length, np.int64)
        np.add.at(total, slots, (np.where(scale > 0, values, 0) * scale).astype(np.int64))
        return self.with_noise(total)

    def answer_bounded(self, vector: Floats) -> Slots:
        """A vector that is no sum, and that the caller proves one person moves by at most a bound.

        Use it through `with_room_for_rounding`.
        """
        return self.with_noise(
            (vector * self._units_per_one).clip(-(2**62), 2**62).astype(np.int64)
        )

    def in_units(self, terms: Floats, shares: Floats, copies: int) -> Floats:
        """For `CellSums`: each column, clipped, as its share of that in whole grid units."""
        with np.errstate(all="ignore"):
            squares = terms[0] * terms[0]
            for row in terms[1:]:
                squares += row * row
            scale = self._scale(squares) * (shares / math.sqrt(copies))
            units = np.trunc(terms * scale)
        units[:, scale == 0] = 0
        return np.asarray(units)

    def with_noise(self, total: Ints) -> Slots:
        """A site's sum in grid units, with its share of the noise."""
        drawn = noise.discrete_gaussian(self._share_units, total.size)
        return fixed.encode_integers(total.ravel() + drawn)

    def with_room_for_rounding(self, length: int) -> "Release":
        """Truncating a whole vector can part neighbours by up to two more units in each slot."""
        room = 2 * math.sqrt(length) / (self.bound * self._units_per_one)
        return replace(self, bound=self.bound / (1 - room))

    def open(self, total: Slots) -> Floats:
        """The lead's reading of the sites' total."""
        return np.ldexp(fixed.decode(total), 64) / self._units_per_one

    def _clipped(self, block: Floats) -> Ints:
        block = np.asarray(block, np.float64)
        with np.errstate(all="ignore"):
            scale = self._scale(np.einsum("ij,ij->i", block, block))
            scaled = block * scale[:, None]
        scaled[scale == 0] = 0
        # Conversion truncates towards zero, which never lengthens a vector.
        return scaled.astype(np.int64)

    def _scale(self, squared_norms: Floats) -> Floats:
        """To grid units. It is zero for a person whose vector is not finite."""
        shrink = np.minimum(1, _INSIDE * self.bound / np.sqrt(squared_norms))
        return np.where(np.isfinite(squared_norms), shrink * self._units_per_one, 0)


class People:
    """Which rows are one person's: those of a cluster, or else each row by itself."""

    def __init__(self, rows: int, clusters: Floats | None = None) -> None:
        numbers = np.arange(rows) if clusters is None else clusters
        # Each row's person, from zero.
        self.of_row: Ints = np.unique(numbers, return_inverse=True)[1]
        self._order = np.argsort(self.of_row, kind="stable")
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(self.of_row))])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def sums(self, values: Floats) -> Floats:
        """Each person's total of a number that every row has."""
        return np.bincount(self.of_row, values, len(self)).astype(np.float64)

    def blocks(self, terms: Callable[[Ints], Floats], length: int) -> Iterator[Floats]:
        """Each person's vector, a few people at a time. `terms` gives those of the rows named."""
        first, most = 0, max(1, _BLOCK // length)
        while first < len(self):
            reach = np.searchsorted(self._starts, self._starts[first] + most, side="right") - 1
            last = max(first + 1, int(reach))
            starts = self._starts[first : last + 1]
            block = terms(self._order[starts[0] : starts[-1]])
            if len(block) > last - first:
                block = np.add.reduceat(block, starts[:-1] - starts[0])
            yield block
            first = last
