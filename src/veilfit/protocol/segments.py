"""A round's vector holds a segment for each analysis, each with its own check slot."""

from collections.abc import Sequence

import numpy as np

from veilfit.protocol.messages import Contribution
from veilfit.sealing import fixed, masks
from veilfit.sealing.fixed import Slots

# A segment's total as it is stored, or None if it failed.
Total = bytes | None


def agreed_lengths(contributions: Sequence[Contribution], analyses: int) -> list[int]:
    """Raises ValueError unless all sites cut the vector alike."""
    lengths = contributions[0].lengths
    if any(other.lengths != lengths for other in contributions):
        raise ValueError("the sites' vectors differ in length")
    if len(lengths) != analyses or min(lengths) < 1:
        raise ValueError("the vectors do not hold one segment for each analysis")
    return lengths


def split(total: Slots, lengths: list[int]) -> list[Total]:
    opened = map(masks.unmasked, np.split(total, np.cumsum(lengths[:-1], dtype=int)))
    return [None if segment is None else segment.tobytes() for segment in opened]


def slots(total: Total) -> Slots | None:
    return None if total is None else fixed.from_bytes(total)
