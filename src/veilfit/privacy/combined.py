"""What all the private analyses of a plan spend together."""

import math
from collections.abc import Sequence
from typing import Any

from veilfit.privacy.accounting import Spend, epsilon_for

MIXED = (
    "The plan also has exact analyses, and no epsilon covers what they open. For the guarantee to "
    "hold for a person, give every analysis an epsilon."
)


def combined(spends: Sequence[Spend], roster: int) -> dict[str, Any]:
    """At the least delta among them, and against the fewest colluding sites."""
    rho = math.fsum(spend.rho for spend in spends)
    delta = min(spend.delta for spend in spends)
    epsilon = spends[0].share_of or epsilon_for(rho, delta)
    entry = Spend(epsilon, delta, rho, min(spend.colluding for spend in spends)).entry(roster)
    exposed = math.fsum(spend.rho_against(roster - 1, roster) for spend in spends)
    return entry | {"epsilon_if_all_others_collude": max(epsilon, epsilon_for(exposed, delta))}
