"""A few numbers that show whether a replay asks what the first run asked.

Another BLAS may change a query's last bits, which is harmless. Any larger change would pair stored
totals with the wrong query, and give a wrong result without a sign.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from veilfit.common import codec

_ROUNDING = 1e-8


class Sketch(msgspec.Struct, frozen=True, array_like=True):
    # Of all but the real numbers.
    digest: bytes
    # For each real number or array of them: its size, and a weighted sum.
    reals: list[tuple[float, float]]

    def matches(self, other: "Sketch") -> bool:
        return self.digest == other.digest and all(
            abs(mine - theirs) <= _ROUNDING * max(size, other_size)
            for (size, mine), (other_size, theirs) in zip(self.reals, other.reals, strict=True)
        )


def sketch(queries: Mapping[int, object]) -> Sketch:
    reals = []

    def without_reals(value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            return [type(value).__name__, without_reals(msgspec.structs.astuple(value))]
        if isinstance(value, Mapping):
            return without_reals(sorted(value.items()))
        if isinstance(value, list | tuple):
            return list(map(without_reals, value))
        if not isinstance(value, float | np.ndarray) or np.asarray(value).dtype.kind != "f":
            return value
        array = np.nan_to_num(np.ravel(value), posinf=0, neginf=0)
        weights = np.linspace(1, 2, len(array))
        reals.append((float(np.abs(array).sum()), float(array @ weights)))
        return np.shape(value)

    return Sketch(hashlib.sha256(codec.encode(without_reals(queries))).digest(), reals)
