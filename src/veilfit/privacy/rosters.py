"""Totals over different rosters: whose own sums they show by subtraction."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

# A total may hold no fewer sites than this, and nor may a difference of totals.
LEAST_SITES = 3


def exposed_sites(rosters: Sequence[Collection[str]]) -> list[str]:
    """One or two sites whose sums follow from totals over these rosters, or none.

    Four rosters can isolate a site though each two differ by three, so this looks for any linear
    combination: one exists if the rosters' matrix loses rank without those sites' columns.
    """
    groups: dict[tuple[bool, ...], list[str]] = defaultdict(list)
    distinct = list(dict.fromkeys(map(frozenset, rosters)))
    for site in dict.fromkeys(site for roster in rosters for site in roster):
        groups[tuple(site in roster for roster in distinct)].append(site)
    # Sites that are on the same rosters can only be isolated together.
    matrix, members = np.array(list(groups), float), list(groups.values())
    small = [place for place, sites in enumerate(members) if len(sites) < LEAST_SITES]
    rank = np.linalg.matrix_rank(matrix)
    for count in range(1, LEAST_SITES):
        for places in combinations(small, count):
            sites = [site for place in places for site in members[place]]
            rest = np.delete(matrix, places, axis=0)
            if len(sites) < LEAST_SITES and np.linalg.matrix_rank(rest) < rank:
                return sites
    return []
