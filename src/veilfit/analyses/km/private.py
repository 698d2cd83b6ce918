"""Private Kaplan-Meier curves, from one noisy count of events and censorings by group and step."""

import numpy as np

from veilfit.analyses.km import curves
from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.result import Curve, KmResult
from veilfit.analyses.km.sums import CurveModel, CurveRows
from veilfit.common.arrays import Bools, Floats
from veilfit.common.errors import PlanError, listing
from veilfit.plan.schema import Plan
from veilfit.privacy import running_totals as running
from veilfit.privacy.mechanism import People
from veilfit.sealing.fixed import Slots
from veilfit.sums import Inputs, Lead, SiteContext
from veilfit.sums.noisy import Noised, NoisySum, PrivateFormulaModel, ask_noisy

MAX_STEPS = 1_000
MAX_POINTS = 10_000
# How often the lead redraws the noise, to see what it does to the estimates.
_REDRAWS = 200
# A curve ends where the number at risk is within this many of its noise's SDs of zero.
_LEAST_SIGNAL = 3


class PrivateKaplanMeier(PrivateFormulaModel[CurveRows], CurveModel):
    def __init__(self, keys: KmKeys, plan: Plan) -> None:
        response = keys.expanded.response
        if response and response.calls("Surv") and len(response.children) == 3:
            raise PlanError(
                "Kaplan-Meier curves with epsilon take no late entry. Use Surv(time, event), or "
                "remove epsilon."
            )
        super().__init__(keys, plan)
        steps = self.grid.steps
        if steps > MAX_STEPS or steps * len(self.names) > MAX_POINTS:
            raise PlanError(
                f"With epsilon, curves may have {MAX_STEPS:,} steps each and {MAX_POINTS:,} in "
                "all; finer ones would show only noise. Use a longer step."
            )
        # Each curve has a histogram of events, and one of censorings that starts with those who
        # are followed past the end. The events leave their last place empty.
        self.histograms = (2 * len(self.names), steps + 1)


class NoisySteps(NoisySum, frozen=True):
    opens = "noisy counts of events and of censored rows, in each group at each step"

    def parts(self, model: PrivateKaplanMeier) -> dict[str, Noised]:
        histograms, places = model.histograms
        return {"counts": Noised(histograms * places, running.bound(places))}

    def at_site(self, model: PrivateKaplanMeier, rows: CurveRows, site: SiteContext) -> Slots:
        # Follow-up often closes at the grid's end, and those rows saw all of the last step.
        to_the_end = rows.design.responses["time"] >= model.grid.end
        censored_at = np.where(to_the_end, 0, model.grid.steps - rows.last)
        return running.answer(
            self.releases(model, site.roster)["counts"],
            model.histograms,
            2 * rows.curve + 1 - rows.event,
            np.where(rows.event, rows.last, censored_at),
            running.rows_of_person(People(len(rows), rows.design.roles.get("cluster"))),
        )


def build(keys: KmKeys, plan: Plan) -> PrivateKaplanMeier:
    return PrivateKaplanMeier(keys, plan).with_halves([NoisySteps], lead)


def lead(model: PrivateKaplanMeier, inputs: Inputs) -> Lead[KmResult]:
    released, sd = (yield from ask_noisy(NoisySteps(), model, inputs.roster))["counts"]
    steps = model.grid.steps
    totals = running.rising(running.totals(released.reshape(*model.shape[:2], 2, steps + 1)))
    at_risk, exposed, events = _life_table(totals)
    # This noise touches no row. It is seeded so that a resumed study gives the same result.
    redrawn = np.random.default_rng(0).normal(0, sd, (_REDRAWS, *totals.shape))
    _, *others = _life_table(running.rising(totals + running.totals(redrawn)))
    survival = curves.product_limit(exposed, events)
    noise = ((curves.product_limit(*others) - survival) ** 2).mean(axis=0)
    count_sd = sd * running.bound(steps + 1) * np.sqrt(2)
    shown = at_risk > _LEAST_SIGNAL * count_sd
    parts = (part.reshape(-1, steps) for part in (at_risk, exposed, events, noise, shown))
    found = {name: _curve(model, *rest) for name, *rest in zip(model.names, *parts, strict=True)}
    warnings = []
    if short := [repr(name) for name, curve in found.items() if len(curve.time) < steps]:
        warnings.append(
            f"The curve of {listing(short)} is withheld from the step at which too few are at "
            f"risk to stand out from the noise (about {_LEAST_SIGNAL * count_sd:,.0f}). Use "
            "fewer groups, an earlier end or a larger epsilon."
        )
    # Only steps that are shown are compared: in the others, noise alone sets the hazard.
    excess = curves.excess_events(others[0] * shown, others[1] * shown)
    excess -= excess.mean(axis=0)
    test = curves.logrank(exposed * shown, events * shown, excess.T @ excess / (_REDRAWS - 1))
    return KmResult(
        method="actuarial estimator",
        n=round(at_risk[..., 0].sum()),
        events=round(events.sum()),
        noise_sd=count_sd,
        curves=found,
        logrank=test,
        stratified_by=model.stratified_by,
        merged=False,
        privacy=model.spend.entry(inputs.roster),
        warnings=warnings,
    )


def _curve(
    model: CurveModel, at_risk: Floats, exposed: Floats, events: Floats, noise: Floats, shown: Bools
) -> Curve:
    # The number at risk never rises, so the steps that are shown come first.
    steps = int(shown.sum())
    times = model.grid.times[:steps]
    found = curves.estimate(exposed[:steps], events[:steps], noise[:steps])
    left = np.rint(events.sum() - np.concatenate([[0], events.cumsum()])[: steps + 1])
    curve = Curve(
        n=round(at_risk[0]),
        time=times.tolist(),
        at_risk=np.rint(at_risk[:steps]).astype(int).tolist(),
        events=(-np.diff(left)).astype(int).tolist(),
        median=found.median(times),
        **found.listed(),
    )
    curve.at = curve.tabulated(model.grid.times[model.tabulated].tolist())
    return curve


def _life_table(totals: Floats) -> tuple[Floats, Floats, Floats]:
    """Those who enter each step, the same with its censored ones as halves, and its events."""
    died, unfailed = totals[..., 0, :-1], totals[..., 1, ::-1]
    events = np.diff(died, prepend=0)
    at_risk = died[..., -1:] - died + events + unfailed[..., :-1]
    return at_risk, at_risk + np.diff(unfailed) / 2, events
