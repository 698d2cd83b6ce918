"""What each kind of regression makes of a row: its residual, and the variance that goes with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.plan.layout import Layout
from veilfit.privacy.bounds import Range, value_range


class NullModel(NamedTuple):
    """The model without terms, and the size of a row's variance and residual under it."""

    intercept: float
    variance: float
    residual: float


class Residuals:
    """`ranges` are those of `columns`, whose noisy means give the fit its start."""

    # The predictors bound a residual, so a weight that ignores the outcome can bound a score.
    bounded = False
    log_link = False

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        offsets = [value_range(offset.node, layout.dictionary) for offset in layout.offsets]
        self.offset_range = (
            math.fsum(low for low, _ in offsets),
            math.fsum(high for _, high in offsets),
        )
        self.ranges = self.response_ranges() + [self.offset_range] * bool(offsets)

    def response_ranges(self) -> list[Range]:
        response = self.layout.responses["y"]
        return [(0, 1) if response.levels else value_range(response.node, self.layout.dictionary)]

    def response_columns(self, design: Design, table: Table) -> list[Floats]:
        return [design.responses["y"]]

    def columns(self, design: Design, table: Table) -> list[Floats]:
        return self.response_columns(design, table) + [design.offset] * bool(self.layout.offsets)

    def start(self, centre: Floats, spread: Floats, doubt: Floats) -> NullModel:
        """From the survey of `columns`."""
        found = self.start_without_offset(centre, spread, doubt)
        offset = centre[len(self.ranges) - 1] if self.layout.offsets else 0
        return found._replace(intercept=found.intercept - offset)

    def start_without_offset(self, centre: Floats, spread: Floats, doubt: Floats) -> NullModel:
        return NullModel(centre[0], 1, exact.total(spread[: len(self.ranges)]))

    def residuals(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Each row's residual and variance."""
        return y - eta, np.ones(len(y))

    def residual_reach(self, eta: Floats) -> Floats | float:
        """A residual that any row could well have, so that no outcome within it is clipped."""
        return 0

    def require(
        self, design: Design, table: Table, allowed: Callable[[Floats], object], what: str
    ) -> None:
        y, name = design.responses["y"], self.layout.responses["y"].name
        table.reject(f"the response {name} must be {what}.", design.rows[~np.asarray(allowed(y))])


class BinaryResiduals(Residuals):
    bounded = True

    def response_ranges(self) -> list[Range]:
        return [(0, 1)]

    def response_columns(self, design: Design, table: Table) -> list[Floats]:
        what = "0 or 1. Say which value is the event, as in I(outcome == 2)"
        self.require(design, table, lambda y: (y == 0) | (y == 1), what)
        return super().response_columns(design, table)

    def start_without_offset(self, centre: Floats, spread: Floats, doubt: Floats) -> NullModel:
        margin = min(doubt[0] + 1e-6, 0.5)
        share = min(max(centre[0], margin), 1 - margin)
        variance = share * (1 - share)
        return NullModel(exact.logit(share), variance, 2 * variance)

    def residuals(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        chance = (1 + np.tanh(eta / 2)) / 2
        return y - chance, chance * (1 - chance)

    def residual_reach(self, eta: Floats) -> Floats | float:
        return np.asarray((1 + np.tanh(np.abs(eta) / 2)) / 2)


class CountResiduals(Residuals):
    """The survey sees log(1 + y), since the bounds of a count are seldom near its mean."""

    log_link = True

    def response_ranges(self) -> list[Range]:
        ((low, high),) = super().response_ranges()
        return [(exact.log(1.0 + max(low, 0)), exact.log(1.0 + max(high, 0)))]

    def response_columns(self, design: Design, table: Table) -> list[Floats]:
        self.require(design, table, lambda y: y >= 0, "a count, and so not below zero")
        return [np.log1p(design.responses["y"].clip(0))]

    def start_without_offset(self, centre: Floats, spread: Floats, doubt: Floats) -> NullModel:
        logged = centre[0] / exact.log(2.0) if centre[0] < 1 else centre[0]
        mean = exact.exp(max(logged, min(doubt[0], 1), 1e-6)) - 1
        return NullModel(
            exact.log(mean), mean, min(math.sqrt(mean), 2 * mean) + mean * spread[0] / 2
        )

    def residuals(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return y - mean, mean

    def residual_reach(self, eta: Floats) -> Floats | float:
        return 1


class HazardResiduals(Residuals):
    """Time is counted in units of the grid's end."""

    bounded = log_link = True

    def __init__(self, layout: Layout, end: float) -> None:
        super().__init__(layout)
        self.end = end

    def response_ranges(self) -> list[Range]:
        return [(0, 1), (0, 1)]

    def follow_up(self, design: Design) -> tuple[Floats, Floats, Floats]:
        """Each row's start, stop and event. Follow-up past the end is censored there."""
        time = design.responses["time"] / self.end
        start = design.responses.get("start", np.zeros(len(time))) / self.end
        return start.clip(0, 1), time.clip(0, 1), design.responses["event"] * (time <= 1 + 1e-12)

    def response_columns(self, design: Design, table: Table) -> list[Floats]:
        start, stop, event = self.follow_up(design)
        return [event, stop - start]

    def start_without_offset(self, centre: Floats, spread: Floats, doubt: Floats) -> NullModel:
        events, time = np.maximum(centre[:2], doubt[:2].clip(1e-6, 0.5))
        return NullModel(exact.log(events / time), events, min(2 * events, 0.75))


def family_of(analysis: RegressionKeys, layout: Layout) -> Residuals:
    if analysis.model != "cox":
        if "y" not in layout.responses:
            raise PlanError("Write the response on the left of the formula, as in y ~ age + sex.")
        return {"linear": Residuals, "logistic": BinaryResiduals, "poisson": CountResiduals}[
            analysis.model
        ](layout)
    if not layout.survival:
        raise PlanError("Write the left side of a Cox formula as Surv(time, event).")
    return HazardResiduals(layout, analysis.grid.end)  # type: ignore[attr-defined]
