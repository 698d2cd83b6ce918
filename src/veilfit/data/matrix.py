"""A design matrix that is built only when a fit asks for it, whole or a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import DataError
from veilfit.data.evaluate import spline_piece
from veilfit.plan.layout import Layout

# Numbers that categories, splines and interactions may add to a matrix that is held whole: 480 MB.
# A Cox fit holds three such matrices.
MOST_BUILT_CELLS = 60_000_000
_BLOCK_CELLS = 6_000_000


class Matrix:
    """`numbers` are the number columns. `inputs` are, by position, each other variable's values
    or the indices of its levels."""

    def __init__(
        self, layout: Layout, numbers: Floats, inputs: Mapping[int, Floats | Ints]
    ) -> None:
        self.shape = len(numbers), len(layout.names)
        self._layout, self._numbers, self._inputs = layout, numbers, inputs
        self._built = built_columns(layout)
        self._whole: Floats | None = None

    @property
    def built_cells(self) -> int:
        """How many of its numbers are not simply the table's own."""
        return self.shape[0] * len(self._built)

    @property
    def is_large(self) -> bool:
        """Whether a fit that can go a block at a time should."""
        return self.built_cells > MOST_BUILT_CELLS // 3

    def whole(self) -> Floats:
        if self._whole is None:
            self._whole = self._build(slice(None))
            joined = {i for parts in self._layout.parts if parts[1:] for i, _ in parts}
            self._numbers, self._inputs = self._whole, {i: self._inputs[i] for i in joined}
        return self._whole

    def block(self, rows: slice) -> Floats:
        if self._whole is None and self.is_large:
            return self._build(rows)
        return self.whole()[rows]

    def blocks(self) -> Iterator[Floats]:
        """One, unless the matrix is large."""
        rows = self.shape[0]
        size = max(1, _BLOCK_CELLS // self.shape[1]) if self.is_large else max(1, rows)
        return (self.block(slice(start, start + size)) for start in range(0, max(1, rows), size))

    def take(self, rows: Ints) -> "Matrix":
        inputs = {position: values[rows] for position, values in self._inputs.items()}
        taken = Matrix(self._layout, self._numbers[rows], inputs)
        if self._whole is not None:
            taken._whole = taken._numbers
        return taken

    def recoded(self, position: int, into: Ints) -> "Matrix":
        """While it is not yet whole: the same with each level of a variable put `into` another."""
        inputs = {**self._inputs, position: into[self._inputs[position].astype(np.int64)]}
        return Matrix(self._layout, self._numbers, inputs)

    def column(self, column: int, rows: slice = slice(None), without: int | None = None) -> Floats:
        """One of the built columns, while the matrix is not yet whole.

        Or, at any time, the product of a column's variables `without` the one at that position.
        """
        product = np.ones(len(self._numbers[rows]))
        for position, piece in self._layout.parts[column]:
            if position == without:
                continue
            variable, values = self._layout.variables[position], self._inputs[position][rows]
            if variable.levels:
                product *= values == piece
            else:
                product *= spline_piece(np.asarray(values, np.float64), variable.knots, piece)
        return product

    def _build(self, rows: slice) -> Floats:
        numbers, plain = self._numbers[rows], list(self._layout.plain.values())
        if plain and plain == list(range(plain[0], plain[0] + self.shape[1])):
            return numbers[:, plain[0] : plain[-1] + 1]
        x = np.empty((len(numbers), self.shape[1]), order="F")
        for column, position in self._layout.plain.items():
            x[:, column] = numbers[:, position]
        for column in self._built:
            x[:, column] = self.column(column, rows)
        return x


def built_columns(layout: Layout) -> list[int]:
    return [column for column in range(len(layout.names)) if column not in layout.plain]


def require_room(analysis: str, layout: Layout, matrices: Sequence[Matrix]) -> None:
    """For a fit that holds these matrices whole, in one process."""
    if (cells := sum(matrix.built_cells for matrix in matrices)) <= MOST_BUILT_CELLS:
        return
    term, columns = Counter(layout.term_of[c] for c in built_columns(layout)).most_common(1)[0]
    raise DataError(
        f"Analysis {analysis!r}: its terms would take {cells * 8 / 1e9:.1f} GB. The limit is "
        f"{MOST_BUILT_CELLS * 8 / 1e9:.1f} GB. The widest is {layout.term_name(term)}, with "
        f"{columns:,} columns. Merge its levels or, in a Cox model, put it in strata()."
    )
