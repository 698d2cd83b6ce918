"""Count first: the gate's counts decide whose values may be summed, and every party decides alike.

Sums are taken over blocks that share nobody and hold `min_cell` people or none. So no total, and no
difference of totals, covers fewer.
"""

from dataclasses import dataclass

import numpy as np

from veilfit.common.arrays import Bools, Ints

NOWHERE = -1


@dataclass(frozen=True)
class Blocks:
    """For one number. Group g is block g, or else part of one last block that pools the rest."""

    # Each group's block. If the rest are too few, they are NOWHERE.
    of_group: Ints
    # Those with a value, by block.
    people: Ints
    # By group, and last for everyone: how many have a value for certain, if it can be summed at
    # all, and otherwise 0.
    assured: Ints


def form_blocks(sizes: Ints, present: Ints, unlisted: Bools, min_cell: int) -> Blocks:
    """By group: its size, how many have a value, and whether it is withheld whole."""

    def assured(groups: Bools | int) -> int:
        # Were a figure shown just when `known` is enough, that would tell a small missing count.
        size, known = int(sizes[groups].sum()), int(present[groups].sum())
        least = min(known, size - (min_cell - 1)) if known < size else known
        return least if least >= min_cell else 0

    groups = len(sizes)
    by_group = np.array([0 if unlisted[group] else assured(group) for group in range(groups)])
    rest = by_group == 0
    complete = assured(rest) > 0 or not present[rest].any()
    return Blocks(
        of_group=np.where(rest, groups if complete else NOWHERE, np.arange(groups)),
        people=np.append(np.where(rest, 0, present), present[rest].sum() if complete else 0),
        assured=np.append(by_group, assured(np.ones(groups, bool)) if complete else 0),
    )
