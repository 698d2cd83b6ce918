"""Weighted curves and their test, with the robust variances of R's survival.

People of one curve who leave alike differ only by their weight, so each one's influence is their
weight times a number that they share. A variance then needs only their summed squared weights.
"""

from typing import NamedTuple

import numpy as np

from veilfit.analyses.km import curves
from veilfit.analyses.km.weighted_sums import CENSORED, EVENT
from veilfit.common.arrays import Floats
from veilfit.display.result import Test


class WeightedTable(NamedTuple):
    """The last two axes are how people leave, and the step."""

    weight: Floats
    squared_weight: Floats

    @property
    def at_risk(self) -> Floats:
        return _from_each_on(self.weight.sum(axis=-2))

    @property
    def events(self) -> Floats:
        return self.weight[..., EVENT, :]


def estimate(table: WeightedTable) -> curves.Estimates:
    """Of one curve, as from survfit(robust = TRUE)."""
    per_event, per_step = _influence_on_log(table)
    survived, squares = per_step.cumsum(), table.squared_weight
    left = squares[CENSORED] * survived**2 + squares[EVENT] * (survived - per_event) ** 2
    staying = np.append(_from_each_on(squares.sum(axis=0))[1:], 0)
    survival = curves.product_limit(table.at_risk, table.events)
    return curves.with_band(survival, survival**2 * (left.cumsum() + staying * survived**2))


def area_variance(table: WeightedTable, area_after: Floats) -> float:
    """Of the area under one curve. `area_after` is that to the right of each step's end."""
    per_event, per_step = _influence_on_log(table)
    survived, squares = (area_after * per_step).cumsum(), table.squared_weight
    died = survived - area_after * per_event
    return float(squares[CENSORED] @ survived**2 + squares[EVENT] @ died**2)


def logrank(table: WeightedTable) -> Test | None:
    """The robust score test of coxph with Breslow's ties. The first axes are group and stratum."""
    at_risk, events = table.at_risk, table.events
    shares = curves.ratio(at_risk, at_risk.sum(axis=0))
    hazard = curves.ratio(events.sum(axis=0), at_risk.sum(axis=0))
    variance = np.zeros((len(shares), len(shares)))
    for own, squares in zip(np.eye(len(shares)), table.squared_weight, strict=True):
        gap = own[:, None, None] - shares
        expected = (gap * hazard).cumsum(axis=-1)
        for exit, residual in (CENSORED, -expected), (EVENT, gap - expected):
            flat = residual.reshape(len(own), -1)
            variance += (flat * squares[:, exit].ravel()) @ flat.T
    # Overlap weights are small, and the test does not depend on their scale.
    scale = table.weight.max(initial=0) or 1
    return curves.chi_squared(curves.excess_events(at_risk, events) / scale, variance / scale**2)


def _influence_on_log(table: WeightedTable) -> tuple[Floats, Floats]:
    """What a unit of weight takes off log survival by an event, and adds by being at risk."""
    at_risk, events = table.at_risk, table.events
    survivors = table.weight[CENSORED] + np.append(at_risk[1:], 0)
    per_event = curves.ratio(np.ones(len(events)), survivors)
    return per_event, per_event * curves.ratio(events, at_risk)


def _from_each_on(values: Floats) -> Floats:
    return np.flip(np.flip(values, -1).cumsum(axis=-1), -1)
