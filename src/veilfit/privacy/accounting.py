"""Zero-concentrated differential privacy, converted by Canonne, Kamath and Steinke (2020).

Their bound: rho-zCDP gives (epsilon, delta) for any order a > 1, where

    epsilon = a rho + log(1 - 1/a) + log(1 / (a delta)) / (a - 1).

It is least at the order that solves rho (a - 1)^2 = log(1 / (a delta)).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from veilfit.common.errors import PlanError
from veilfit.numerics import exact
from veilfit.plan.budget import LEAST_EPSILON, PrivacyKeys


@dataclass(frozen=True)
class Spend:
    """What a whole analysis costs. `rho` is what adds up across analyses."""

    epsilon: float
    delta: float
    rho: float
    # The guarantee holds while no more sites than this pool their noise.
    colluding: int = 1
    # The plan's one epsilon, if this is a share of it.
    share_of: float | None = None

    def rho_against(self, colluding: int, roster: int) -> float:
        """The guarantee against another number of colluding sites than was planned for."""
        return self.rho * (roster - self.colluding) / (roster - colluding)

    def entry(self, roster: int) -> dict[str, float]:
        """The `privacy` of a result."""
        alone = epsilon_for(self.rho_against(roster - 1, roster), self.delta)
        return {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "rho": self.rho,
            "colluding": self.colluding,
            "epsilon_if_all_others_collude": max(alone, self.epsilon),
        }


def spend_of(keys: PrivacyKeys) -> Spend:
    """For an analysis that has `epsilon`."""
    assert keys.epsilon is not None and keys.delta is not None and keys.colluding is not None
    rho = rho_for(keys.epsilon, keys.delta)
    if keys.fraction is None:
        return Spend(keys.epsilon, keys.delta, rho, keys.colluding)
    rho *= keys.fraction
    if rho < rho_for(LEAST_EPSILON, keys.delta):
        raise PlanError(
            f"Its share of the plan's epsilon is below {LEAST_EPSILON}, the least that an analysis "
            "can use. Raise its share, or the plan's epsilon."
        )
    return Spend(epsilon_for(rho, keys.delta), keys.delta, rho, keys.colluding, keys.epsilon)


@lru_cache(maxsize=1024)
def epsilon_for(rho: float, delta: float) -> float:
    if rho <= 0:
        return 0.0
    excess = _least_excess(lambda excess: _rho_at(excess, delta) <= rho, delta)
    return max(0.0, _epsilon_at(excess, rho, delta))


@lru_cache(maxsize=1024)
def rho_for(epsilon: float, delta: float) -> float:
    """The largest rho that gives (epsilon, delta)."""
    excess = _least_excess(lambda at: _epsilon_at(at, _rho_at(at, delta), delta) <= epsilon, delta)
    # Rounding must not take a budget that is spent whole past its epsilon.
    return _rho_at(excess, delta) * (1 - 1e-12)


def _rho_at(excess: float, delta: float) -> float:
    """The rho for which 1 + excess is the best order."""
    return (-_log(delta) - _log1p(excess)) / (excess * excess)


def _epsilon_at(excess: float, rho: float, delta: float) -> float:
    tail = (-_log(delta) - _log1p(excess)) / excess
    return (1 + excess) * rho - _log1p(1 / excess) + tail


def _log1p(x: float) -> float:
    rounded = 1 + x
    return x if rounded == 1 else _log(rounded) * (x / (rounded - 1))


@lru_cache(maxsize=16)
def _log(x: float) -> float:
    """The noise's size goes into the lead's queries, so it must be the same on every machine."""
    return float(exact.log(x))


def _least_excess(enough: Callable[[float], bool], delta: float) -> float:
    """By bisection, which spares a steward's commands the import of SciPy."""
    low, high = 1e-100, 1 / delta - 1
    for _ in range(70):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
