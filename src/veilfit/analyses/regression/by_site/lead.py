"""The lead's half of `by_site`: the sites' own estimates first, and then the pooled fit.

The pooled fit, less the estimates that are shown, describes the other sites together. So these
must pass the rules together, or something more is withheld.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from veilfit.analyses.regression.by_site.meta import pool_estimates
from veilfit.analyses.regression.by_site.sums import OwnEstimate, OwnFit, WithheldCounts
from veilfit.analyses.regression.exposure import exposure_columns
from veilfit.analyses.regression.inference import wald_table
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import Meta, RegressionResult
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.display.result import Estimate
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import apply_rules, require_events, require_site_results
from veilfit.sums import Inputs, Lead, ask, ask_each_site

Parts = dict[str, OwnEstimate.Part | None]
_STEADY_SITES = 5


def with_site_estimates(
    build: Callable[[RegressionKeys], Regression], keys: RegressionKeys, plan: Plan
) -> Regression:
    """`build` gives a regression as if it had no `by_site`."""
    require_site_results(plan.rules, "by_site")
    model = build(keys)
    own = [model.layout.names[c] for c in exposure_columns(model.layout, keys.exposure or "")]
    if len(own) != 1 or model.likelihood.predictors > 1:
        several = listing(own) if own[1:] else "one for each level of the outcome"
        raise PlanError(
            f"by_site pools one coefficient, and {keys.exposure} has {several}. Compare two "
            "levels, with subset or a derived column, and use no interaction or spline."
        )
    unset = dict.fromkeys(["exposure", "subgroups", "rho", "tolerance", "max_iterations"])
    bare = keys.model_copy(update=unset | {"solver": "newton"})
    model.own_fit = OwnFit(build(bare), own[0])
    model.additive, model.usual_rounds = False, model.usual_rounds + 1
    model.allowance = {OwnEstimate: 1, WithheldCounts: 1, **model.allowance}
    # Such an estimate and its error give the site's whole table of exposure against outcome.
    gives_table = model.likelihood.counts_events and model.width == 1
    has_totals = bool(plan.analysis[1:] or plan.eligibility)
    model.lead = partial(_lead, model, model.lead, gives_table and has_totals)
    return model


def _lead(
    model: Regression,
    pooled_fit: Callable[[Inputs], Lead[RegressionResult]],
    told_elsewhere: bool,
    inputs: Inputs,
) -> Lead[RegressionResult]:
    """`told_elsewhere` is whether the plan's other figures serve as well as the pooled fit."""
    parts = yield from ask_each_site(model, OwnEstimate())
    shown = {name: part for name, part in parts.items() if part}
    notes = _withheld_note(model, parts)
    safe = not shown or (yield from _others_pass(model, parts, inputs.counts.sites - len(shown)))
    if not safe and told_elsewhere:
        del shown[name := max(shown, key=lambda name: shown[name].se)]
        notes.append(
            f"The estimate of {name} is withheld too, since the plan's pooled counts, less the "
            "other sites', would give those back."
        )
    if safe or told_elsewhere:
        result = yield from pooled_fit(inputs)
    else:
        result = _withheld_fit(model)
    _write_sites(result, model, shown)
    result.warnings[:0] = notes
    return result


def _others_pass(model: Regression, parts: Parts, others: int) -> Lead[bool]:
    """`others` are the sites that have a usable row and no estimate."""
    if others < model.rules.min_sites:
        return not others
    total = yield from ask(WithheldCounts(np.flatnonzero([not part for part in parts.values()])))
    try:
        counts = apply_rules(model.counted_cells, model.rules, model.counted_terms, others, total)
        if model.likelihood.counts_events:
            require_events(counts, model.rules, "")
    except AnalysisRefused:
        return False
    return counts.people >= model.rules.min_cell


def _withheld_fit(model: Regression) -> RegressionResult:
    return RegressionResult(
        formula=model.keys.formula,
        n=None,
        coefficients={name: Estimate() for name in model.names},
        pooled_withheld=True,
        warnings=[
            "The fit to all rows is withheld: less the sites that are shown, it would describe "
            "those that are not. Without them on the roster, it can be shown."
        ],
    )


def _withheld_note(model: Regression, parts: Parts) -> list[str]:
    if not (names := [name for name, part in parts.items() if not part]):
        return []
    return [
        f"No estimate is shown for {listing(names, 30)}. A site withholds it if its own counts are "
        f"below the rules, such as min_cell = {model.rules.min_cell}, or its rows give no finite "
        "one. The meta-analysis leaves it out."
    ]


def _write_sites(
    result: RegressionResult, model: Regression, shown: dict[str, OwnEstimate.Part]
) -> None:
    estimates, errors = np.array(list(shown.values())).reshape(-1, 2).T
    rows = dict(zip(shown, wald_table(estimates, errors, None), strict=True))
    result.by_site = {name: rows.get(name, Estimate()) for name in model.site_names}
    if len(shown) < 2:
        result.meta = Meta(term=model.own_fit.term, sites=len(shown))
        result.warnings.append("There is no meta-analysis, which needs two sites' estimates.")
        return
    result.meta = pool_estimates(model.own_fit.term, estimates, errors)
    if len(shown) < _STEADY_SITES:
        result.warnings.append(
            f"With {len(shown)} sites' estimates, τ², I² and the prediction interval are rough."
        )
