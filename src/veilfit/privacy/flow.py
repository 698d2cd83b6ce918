"""The flow of rows or people through the eligibility criteria, with no small count in it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np

from veilfit.common.arrays import Ints
from veilfit.privacy.merging import is_small, run_ends


class FlowStep(msgspec.Struct):
    """One criterion, or several whose labels are joined by semicolons."""

    label: str
    # Null if it is below min_cell.
    excluded: int | None
    left: int


class Flow(msgspec.Struct, omit_defaults=True):
    rows: int | None
    steps: list[FlowStep]
    # With clusters, every count is of the values of this column.
    cluster: str | None = None
    # The eligible by the levels of a column. Null is withheld.
    arm: str | None = None
    arms: dict[str, int | None] | None = None
    # By analysis, how many it left out for common rows. Null is below min_cell.
    common_rows: dict[str, int | None] | None = None


def merged_flow(labels: Sequence[str], left: Ints, min_cell: int) -> Flow:
    """`left` counts everyone, and then those who are left after each criterion."""
    ends = run_ends(-np.diff(left)[None], min_cell).tolist()
    if not ends:
        # The count that the criteria started from would give the few back.
        return Flow(None, [FlowStep("; ".join(labels), None, int(left[-1]))])
    steps = [
        FlowStep("; ".join(labels[start:end]), int(left[start] - left[end]), int(left[end]))
        for start, end in pairwise([0, *(end + 1 for end in ends)])
    ]
    return Flow(int(left[0]), steps)


def shown_arms(counts: Mapping[str, int], eligible: int, min_cell: int) -> dict[str, int | None]:
    """Where an arm is small, or those in none are few, the next smallest arm is withheld too."""
    hidden = [arm for arm, count in counts.items() if is_small(count, min_cell)]
    others = sorted(
        (arm for arm in counts if arm not in hidden and counts[arm]), key=counts.__getitem__
    )
    if hidden or is_small(eligible - sum(counts.values()), min_cell):
        hidden += others[:1]
    return {arm: None if arm in hidden else count for arm, count in counts.items()}
