"""Private Kaplan-Meier curves, from one noisy count of events and censorings by group and step."""

import numpy as np

from veilfit.arrays import Bools, Floats
from veilfit.errors import PlanError, listing
from veilfit.models.base import Desk, Entry, Lead, Memory, Query
from veilfit.models.descriptive import curves, running
from veilfit.models.descriptive.km_site import CurveModel, FollowUp
from veilfit.models.private.base import PrivateFormulaModel, Stage, ask, people_of
from veilfit.plan.analyses.descriptive import KmAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots

MAX_STEPS = 1_000
MAX_POINTS = 10_000
# How often the lead redraws the noise, to see what it does to the estimates.
_REDRAWS = 200
# A curve ends where the number at risk is within this many of its noise's SDs of zero.
_LEAST_SIGNAL = 3


class NoisySteps(Query, frozen=True):
    opens = "noisy counts of events and of censored rows, in each group at each step"


class PrivateKaplanMeier(PrivateFormulaModel[FollowUp], CurveModel):
    def __init__(self, analysis: KmAnalysis, plan: Plan) -> None:
        response = analysis.expanded.response
        if response and response.calls("Surv") and len(response.children) == 3:
            raise PlanError(
                "Kaplan-Meier curves with epsilon take no late entry. Use Surv(time, event), or "
                "remove epsilon."
            )
        super().__init__(analysis, plan)
        steps = self.grid.steps
        if steps > MAX_STEPS or steps * len(self.names) > MAX_POINTS:
            raise PlanError(
                f"With epsilon, curves may have {MAX_STEPS:,} steps each and {MAX_POINTS:,} in "
                "all; finer ones would show only noise. Use a longer step."
            )
        # Each curve has a histogram of events, and one of censorings that starts with those who
        # are followed past the end. The events leave their last place empty.
        self.histograms = (2 * len(self.names), steps + 1)

    @property
    def stages(self) -> dict[type[Query], Stage]:
        return {NoisySteps: Stage(1, 1)}

    def admit(self, query: Query, asked: Memory) -> int:
        return self.histograms[0] * self.histograms[1]

    def answer(self, rows: FollowUp, query: Query, desk: Desk) -> Slots:
        steps = self.grid.steps
        # Follow-up often closes at the grid's end, and those rows saw all of the last step.
        to_the_end = rows.design.responses["time"] >= self.grid.end
        place = np.where(rows.event, rows.last, np.where(to_the_end, 0, steps - rows.last))
        return running.answer(
            self.release(query, running.bound(steps + 1), desk.roster),
            self.histograms,
            2 * rows.curve + 1 - rows.event,
            place,
            running.rows_of_person(people_of(rows.design)),
        )

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        query, steps = NoisySteps(), self.grid.steps
        release = self.release(query, running.bound(steps + 1), roster)
        released = yield from ask(query, release)
        totals = running.rising(running.totals(released.reshape(*self.shape[:2], 2, steps + 1)))
        at_risk, exposed, events = _life_table(totals)
        # This noise touches no row. It is seeded so that a resumed study gives the same result.
        redrawn = np.random.default_rng(0).normal(0, release.sd, (_REDRAWS, *totals.shape))
        _, *others = _life_table(running.rising(totals + running.totals(redrawn)))
        survival = curves.product_limit(exposed, events)
        noise = ((curves.product_limit(*others) - survival) ** 2).mean(axis=0)
        count_sd = release.sd * release.bound * np.sqrt(2)
        shown = at_risk > _LEAST_SIGNAL * count_sd
        parts = (part.reshape(-1, steps) for part in (at_risk, exposed, events, noise, shown))
        found = {name: self._curve(*rest) for name, *rest in zip(self.names, *parts, strict=True)}
        warnings = []
        if short := [repr(name) for name, curve in found.items() if len(curve["time"]) < steps]:
            warnings.append(
                f"The curve of {listing(short)} is withheld from the step at which too few are at "
                f"risk to stand out from the noise (about {_LEAST_SIGNAL * count_sd:,.0f}). Use "
                "fewer groups, an earlier end or a larger epsilon."
            )
        # Only steps that are shown are compared: in the others, noise alone sets the hazard.
        excess = curves.excess_events(others[0] * shown, others[1] * shown)
        excess -= excess.mean(axis=0)
        test = curves.logrank(exposed * shown, events * shown, excess.T @ excess / (_REDRAWS - 1))
        return {
            "method": "actuarial estimator",
            "n": round(at_risk[..., 0].sum()),
            "events": round(events.sum()),
            "noise_sd": count_sd,
            "curves": found,
            "logrank": test,
            "stratified_by": self.stratified_by,
            "merged": False,
            "privacy": self.spend.entry(roster),
            "warnings": warnings,
        }

    def _curve(
        self, at_risk: Floats, exposed: Floats, events: Floats, noise: Floats, shown: Bools
    ) -> Entry:
        # The number at risk never rises, so the steps that are shown come first.
        steps = int(shown.sum())
        times = self.grid.times[:steps]
        curve = curves.estimate(exposed[:steps], events[:steps], noise[:steps])
        left = np.rint(events.sum() - np.concatenate([[0], events.cumsum()])[: steps + 1])
        return {
            "n": round(at_risk[0]),
            "time": times.tolist(),
            "at_risk": np.rint(at_risk[:steps]).astype(int).tolist(),
            "events": (-np.diff(left)).astype(int).tolist(),
            **{key: curves.listed(values) for key, values in curve._asdict().items()},
            "median": curve.median(times),
        }


def _life_table(totals: Floats) -> tuple[Floats, Floats, Floats]:
    """Those who enter each step, the same with its censored ones as halves, and its events."""
    died, unfailed = totals[..., 0, :-1], totals[..., 1, ::-1]
    events = np.diff(died, prepend=0)
    at_risk = died[..., -1:] - died + events + unfailed[..., :-1]
    return at_risk, at_risk + np.diff(unfailed) / 2, events
