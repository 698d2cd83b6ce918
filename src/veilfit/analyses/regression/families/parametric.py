"""Weibull's model, and Royston and Parmar's: log cumulative hazard = s(log time) + x beta.

s is a line, or a natural cubic spline. All sites share it, and time is not cut into steps.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, model_validator
from scipy.special import ndtri, stdtrit

from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Family, Fit, Pooled
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Regression, RowTerms, Summaries
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis, Block, Sample
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.counting import count_people
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.display import numbers, style, survival
from veilfit.display.coefficients import estimates_table
from veilfit.display.result import Estimate, Figure, Part
from veilfit.display.style import Chart
from veilfit.display.table import TextTable
from veilfit.display.view import by_row
from veilfit.numerics import exact
from veilfit.plan.columns import Dictionary
from veilfit.plan.grid import round_multiples
from veilfit.plan.keys import Positive, Times
from veilfit.plan.layout import Layout
from veilfit.sums import Counts, Lead, Memory, Reals, SiteContext, Sum, ask, require

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_DF = 10
# The outer knots that `df` places. The first and last event times would each be one person's.
_OUTER_CENTILE = 0.05
# Each round of the search cuts a knot's bracket into so many parts.
_SEARCH_ROUNDS, _PARTS = 3, 8
# A slope of s below this, for one SD of log time, counts as a hazard of nothing.
_LEAST_SLOPE = 1e-3


class ParametricKeys(RegressionKeys):
    knots: Annotated[list[Positive], Field(min_length=2, max_length=MOST_DF + 1)] | None = None
    df: Annotated[int, Field(ge=1, le=MOST_DF)] | None = None
    times: Times | None = None

    @model_validator(mode="after")
    def _knots_rise(self) -> "ParametricKeys":
        if self.knots and self.df:
            raise ValueError("sets both knots and df. Keep one")
        if any(later <= earlier for earlier, later in pairwise(self.knots or ())):
            raise ValueError("has knots out of order. List them from the earliest, each once")
        return self


class Tabulated(Part):
    """Survival where the terms are `at`, and the offset is at its mean."""

    time: list[float]
    survival: list[Figure]
    lower: list[Figure]
    upper: list[Figure]
    at: dict[str, float]
    offset: float


class ParametricResult(RegressionResult, kw_only=True):
    # Times. Weibull's model has none.
    knots: list[float] | None = None
    # The coefficients of 1, of log time and of each inner knot's term.
    spline: dict[str, Estimate] | None = None
    baseline: Tabulated | None = None


class EventsBetween(Sum[Ints], frozen=True):
    opens = (
        "how many people have an event between times that place, or are, the spline's knots; "
        "neighbouring counts can place one event's time"
    )
    total = Counts("spans")
    after: Annotated[Floats, Reals("spans")]
    until: Annotated[Floats, Reals("spans")]

    @classmethod
    def allowed(cls, model: Regression) -> int:
        keys = model.likelihood.keys
        return 1 if keys.knots else (1 + _SEARCH_ROUNDS) * ((keys.df or 1) > 1)

    def admit(self, model: Regression, asked: Memory) -> None:
        require(len(self.after) <= len(model.likelihood.extras) * _PARTS)
        if knots := model.likelihood.keys.knots:
            require(self.after.tolist() == knots[:-1] and self.until.tolist() == knots[1:])

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Ints:
        time, event = (rows.design.responses[role] for role in ("time", "event"))
        spans = zip(self.after, self.until, strict=True)
        inside = (np.where((event > 0) & (time > a) & (time <= b), 0, -1) for a, b in spans)
        return np.concatenate([count_people(own, 1, rows.design.person) for own in inside])


def spline_terms(x: Floats, knots: Floats, derivative: bool = False) -> Floats:
    """Rows of 1, x, and for each inner knot a cubic that is linear beyond the outer ones."""
    beyond = np.maximum(x - knots[:, None], 0)
    cubes = 3 * beyond * beyond if derivative else beyond * beyond * beyond
    line = [np.zeros(len(x)), np.ones(len(x))] if derivative else [np.ones(len(x)), x]
    if not len(knots):
        return np.array(line)
    share = ((knots[-1] - knots[1:-1]) / (knots[-1] - knots[0]))[:, None]
    return np.vstack([*line, cubes[1:-1] - share * cubes[0] - (1 - share) * cubes[-1]])


class Parametric(Family):
    """A basis's fixed numbers are the mean and SD of log time, and then the knots as times."""

    result_type, other_sums, convex = ParametricResult, (EventsBetween,), False

    def lay_out(self, keys: Any, dictionary: Dictionary) -> Layout:
        layout = Layout(keys.expanded, dictionary, keys.role_columns)
        if not layout.survival:
            raise PlanError("A parametric model's formula starts with Surv(time, event) ~.")
        size = len(keys.knots) if keys.knots else 1 + (keys.df or 1)
        self.extras = tuple(f"gamma{index}" for index in range(size))
        return layout

    def check(self, design: Design, table: Table) -> None:
        time, names = design.responses["time"], self.layout.responses
        if (odd := time <= 0).any():
            table.reject(
                f"the time {names['time'].name} is {time[odd][0]:g}, and this model takes its "
                f"logarithm. Shift it, as in Surv(I({names['time'].name} + 0.5), ...).",
                design.rows[odd],
            )
        if "start" in names and (odd := design.responses["start"] < 0).any():
            problem = (
                f"the start {names['start'].name} is negative. Count time from an earlier day."
            )
            table.reject(problem, design.rows[odd])

    def summaries(self) -> Summaries:
        def weighted(rows: Design, values: Floats) -> Floats:
            return values * rows.roles.get("weights", 1)

        def log_time(rows: Design) -> Floats:
            return np.log(rows.responses["time"])

        return super().summaries() | {
            "time": lambda rows: rows.responses["time"],
            "log time": log_time,
            "outcome": lambda rows: weighted(rows, rows.responses["event"]),
            "at risk": lambda rows: weighted(
                rows, rows.responses["time"] - rows.responses.get("start", 0)
            ),
        }

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        (centre, scale), knots = rows.basis.fixed[:2], rows.basis.fixed[2:]
        knots, event = (np.log(knots) - centre) / scale, rows.responses["event"]

        def at(time: Floats) -> tuple[Floats, Floats, Floats]:
            """Standardised log time; the log cumulative hazard, and its derivatives."""
            x = (np.log(time) - centre) / scale
            along = np.vstack([np.ones(len(x)), spline_terms(x, knots)])
            return x, eta[0] + rows.offset + extra @ along[1:], along

        x, log_hazard, along = at(rows.responses["time"])
        rise = np.vstack([np.zeros(len(x)), spline_terms(x, knots, derivative=True)])
        log_rise, by_rise, by_rise_twice = _log_continued(extra @ rise[1:])
        hazard = np.exp(log_hazard)
        exposure = RowTerms(hazard, hazard * along, hazard * along * along[:, None])
        if (start := rows.responses.get("start")) is not None:
            _, log_before, early = at(np.where(start > 0, start, rows.responses["time"]))
            before = np.where(start > 0, np.exp(log_before), 0)
            missed = before, before * early, before * early * early[:, None]
            # A falling cumulative hazard must gain nothing, or the loss would have no floor.
            sign = np.where(before > hazard, -1, 1)
            exposure = RowTerms(*(sign * (a - b) for a, b in zip(exposure, missed, strict=True)))
        log_rate = log_hazard + log_rise - np.log(scale * rows.responses["time"])
        return RowTerms(
            exposure.loss - event * log_rate,
            exposure.slope - event * (along + by_rise * rise),
            exposure.curvature - event * by_rise_twice * rise * rise[:, None],
        )

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        centre, scale = pooled.summaries["log time"]
        if scale < 1e-9:
            raise AnalysisRefused('Every usable row has the same time. Use model = "logistic".')
        knots = np.zeros(0)
        if len(self.extras) > 2:
            knots = np.array(
                self.keys.knots or (yield from self._find_knots(pooled, centre, scale)), np.float64
            )
            yield from self._require_events_between(knots, pooled.min_cell)
        return basis.but(fixed=np.concatenate([[centre, scale], knots]))

    def _find_knots(self, pooled: Pooled, centre: float, scale: float) -> Lead[Floats]:
        """Near the centiles of the event times, and rounded to three digits."""
        people, spans = pooled.counts.people_with_event, len(self.extras) - 1
        if people < 2 * pooled.min_cell * spans:
            raise AnalysisRefused(
                f"df = {spans} needs {2 * pooled.min_cell * spans} people with an event, to keep "
                "min_cell of them between and beyond its knots. Lower df."
            )
        outer = min(max(_OUTER_CENTILE * people, pooled.min_cell), people / spans / 2)
        ranks = (np.arange(spans + 1) * people / spans).clip(outer, people - outer)
        # By Chebyshev's inequality, fewer than `outer` rows lie further out.
        reach = scale * min(math.sqrt(pooled.counts.rows / outer), 16)
        low, width = np.full(len(ranks), centre - reach), 2 * reach
        for _ in range(_SEARCH_ROUNDS):
            width /= _PARTS
            cuts = exact.exp((low[:, None] + width * np.arange(1, _PARTS)).ravel())
            below = yield from ask(EventsBetween(np.zeros(len(cuts)), cuts))
            low += width * np.count_nonzero(below.reshape(len(ranks), -1) < ranks[:, None], axis=1)
        knots = np.array([float(f"{knot:.3g}") for knot in exact.exp(low + width)])
        if len(tied := knots[1:][np.diff(knots) <= 0]):
            raise AnalysisRefused(
                f"So many events share a time that two knots fall at {tied[0]:g}. Lower df, or "
                "give knots."
            )
        return knots

    def _require_events_between(self, knots: Floats, min_cell: int) -> Lead[None]:
        people = yield from ask(EventsBetween(knots[:-1], knots[1:]))
        if len(few := np.flatnonzero(people < min_cell)):
            # Knots that were found would be the times of those few.
            where = "two of the knots. Lower df"
            if self.keys.knots:
                where = (
                    f"the knots at {knots[few[0]]:g} and {knots[few[0] + 1]:g}. Move or remove one"
                )
            raise AnalysisRefused(
                f"Fewer than min_cell = {min_cell} people have an event between {where}."
            )

    def null_start(self, basis: Basis, pooled: Pooled) -> Floats:
        """A constant hazard. With late entry the loss is not convex, so a steep one may be nearer.

        That is so when time is age: the times then vary little, as a high power of time has it.
        """
        start, (centre, scale) = super().null_start(basis, pooled), basis.fixed[:2]
        power = max(1, 1 / scale) if "start" in self.layout.responses else 1
        at_risk, time = pooled.weighted_mean("at risk"), pooled.average("time")
        # Of the cumulative hazard at a typical exit, the share that falls after entry.
        share = 1 - exact.power(max(1 - at_risk / time, 1e-9), power)
        log_hazard = exact.log(pooled.weighted_mean("outcome") / share)
        log_hazard += power * (centre - exact.log(time)) - pooled.average("offset")
        start[len(basis.terms) :][:2] = log_hazard, power * scale
        return start

    def conclude(self, fit: Fit, result: ParametricResult) -> Lead[None]:
        (centre, scale), knots = fit.basis.fixed[:2], fit.basis.fixed[2:]
        # The slope is constant beyond the outer knots.
        times = np.geomspace(knots[0], knots[-1], 2000) if len(knots) else np.ones(1)
        x, at_knots = ((np.log(t) - centre) / scale for t in (times, knots))
        slopes = fit.theta[len(fit.basis.terms) :] @ spline_terms(x, at_knots, derivative=True)
        if slopes.min() < _LEAST_SLOPE:
            where = f" around time {times[slopes.argmin()]:.3g}" if len(knots) else ""
            raise AnalysisRefused(
                f"The fitted hazard is negative or nil{where}, so the model describes no survival. "
                'Use fewer or other knots, or model = "cox".'
            )
        result.events, result.knots = fit.pooled.counts.events, knots.tolist()
        return super().conclude(fit, result)

    def log_cumulative_hazard(self, basis: Basis, extras: Floats, times: Floats) -> Floats:
        (centre, scale), knots = basis.fixed[:2], basis.fixed[2:]
        x, at_knots = ((exact.log(t) - centre) / scale for t in (times, knots))
        return exact.times(spline_terms(x, at_knots).T, extras)

    def extras_on_own_scale(self, basis: Basis, extras: Floats, centring: Floats) -> Floats:
        centre, scale = basis.fixed[:2]
        constant = extras[0] - extras[1] * centre / scale - centring
        return np.array([constant, extras[1] / scale, *extras[2:] / scale**3])

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        result.spline = dict(zip(self.extras, extras, strict=True))
        at, _ = fit.typical_row(self.layout.names)
        times, offset = (
            np.array(self.keys.times or _round_times(fit.pooled)),
            fit.pooled.average("offset"),
        )
        row = np.repeat(np.array([*at.values()])[:, None], len(times), axis=1)
        along = np.vstack([row, spline_terms(np.log(times), np.log(fit.basis.fixed[2:]))])
        estimates = [*(result.coefficients[name] for name in at), *extras]
        # A term that is at zero needs no estimate.
        used = along.any(axis=1)
        log_hazard = np.array([e.estimate for e in estimates], float)[used] @ along[used] + offset
        reach = np.full(len(times), np.nan)
        if covariance is not None:
            variances = np.einsum(
                "it,ij,jt->t", along[used], covariance[np.ix_(used, used)], along[used]
            )
            quantile = stdtrit(result.t_df, 0.975) if result.t_df else ndtri(0.975)
            reach = quantile * np.sqrt(variances)
        middle, lower, upper = np.exp(
            -np.exp([log_hazard, log_hazard + reach, log_hazard - reach])
        ).tolist()
        result.baseline = Tabulated(times.tolist(), middle, lower, upper, at, offset)


def _log_continued(value: Floats) -> tuple[Floats, Floats, Floats]:
    """log and its derivatives, continued as a parabola so that no trial step fails at a site."""
    inside = np.maximum(value, _LEAST_SLOPE)
    short = value / inside - 1
    return np.log(inside) + short - short * short / 2, (1 - short) / inside, -1 / (inside * inside)


def _round_times(pooled: Pooled) -> list[float]:
    """Up to the sum of squares of the times over their sum, which is within the follow-up."""
    mean, sd = pooled.summaries["time"]
    horizon = mean + sd * sd / mean
    step = 10.0 ** (math.floor(math.log10(horizon)) - 1)
    return [float(f"{step * count:.6g}") for count in round_multiples(step, int(horizon / step))]


class ParametricView(RegressionView[ParametricResult]):
    title, ratio, result_type = "Parametric survival regression", "Hazard ratio", ParametricResult

    def specification(self) -> list[str]:
        form = "Royston-Parmar" if self.result.knots else "Weibull"
        return [f"with one {form} baseline for all sites", *super().specification()]

    def own_sentences(self) -> Iterator[str]:
        if knots := self.result.knots:
            # Commas would read as those of the thousands.
            places = "; ".join(map(numbers.plain, knots[:-1]))
            chosen = "" if self.keys.get("knots") else ", near centiles of the event times"
            yield (
                "The log cumulative hazard was a natural cubic spline in log time, with knots at "
                f"{places} and {survival.duration(self, knots[-1])}{chosen}."
            )
        if survival.has_late_entry(self):
            yield "Each row was at risk from its start time."

    @property
    def _typical(self) -> str:
        at = self.result.baseline.at if self.result.baseline else {}
        values = [f"{self.labels.term(term)} = {x:.4g}" for term, x in at.items() if x]
        if len(values) < len(at):
            values.append(f"{'other' if values else 'all'} terms at zero or their reference level")
        return f" with {listing(values)}" if values else ""

    def own_tables(self) -> list[TextTable]:
        header = [survival.time_label(self), "Survival" + " (95% CI)" * self.has_intervals]
        note, rows = f"The model's survival{self._typical}.", by_row(self.result.baseline)
        table = TextTable(header, [], [note], "survival-by-time", "Survival", records=rows)
        for row in rows:
            table.add(numbers.plain(row["time"]), survival.percent_cell(row))
        title = "The log cumulative hazard's coefficients of 1, log time and any inner knots"
        return [table, estimates_table("baseline", title, "Parameter", self.result.spline or {})]

    def own_charts(self) -> list[Chart]:
        if not (baseline := self.result.baseline) or None in baseline.survival:
            return []
        limits = " Bars are 95% confidence intervals." * self.has_intervals
        return [
            Chart(
                "baseline",
                f"The model's survival{self._typical}.{limits}",
                partial(self._draw, baseline),
            )
        ]

    def _draw(self, baseline: Tabulated, axes: "Axes") -> None:
        times = np.linspace(0, max(baseline.time), 200)
        terms = ((self.coefficients[name].estimate or 0) * x for name, x in baseline.at.items())
        curve = self._survival(np.array([sum(terms) + baseline.offset]), times)[0]
        axes.plot(times, curve, linewidth=1.5, **style.series(0))
        lower, upper = (np.array(limit, float) for limit in (baseline.lower, baseline.upper))
        axes.vlines(baseline.time, lower, upper, color=style.series(0)["color"], linewidth=1)
        axes.set(xlim=(0, None), ylim=(0, 1.02))
        style.frame(axes, survival.time_label(self), "Survival probability")

    def _survival(self, eta: Floats, times: Floats) -> Floats:
        gamma = np.array([term.estimate for term in (self.result.spline or {}).values()], float)
        terms = spline_terms(np.log(np.where(times > 0, times, 1)), np.log(self.result.knots or []))
        return np.asarray(np.exp(-np.exp(eta[:, None] + gamma @ terms) * (times > 0)))

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        from veilfit.analyses.regression.predict import checked_times, linear_predictor

        kind = self.prediction_type(type, times, "link", "risk", "survival")
        eta = linear_predictor(self, self.result, rows).eta
        if kind != "survival":
            return pd.Series(eta if kind == "link" else np.exp(eta), rows.index, name=kind)
        wanted = checked_times(
            self.result.baseline and self.result.baseline.time if times is None else times
        )
        return pd.DataFrame(self._survival(eta, wanted), rows.index, pd.Index(wanted, name="time"))


KIND = family_kind(ParametricKeys, Parametric, ParametricView)
