"""The lead's half of a propensity analysis: a logistic fit that ends by checking its weights."""

from typing import Any

import numpy as np

from veilfit.analyses.propensity.keys import PropensityKeys
from veilfit.analyses.propensity.model import SCORE_BINS, Propensity
from veilfit.analyses.propensity.result import BALANCED, Difference, Overlap, PropensityResult
from veilfit.analyses.propensity.sums import Balance, CountScores
from veilfit.analyses.regression.families.logistic import Logistic
from veilfit.analyses.regression.family import Fit
from veilfit.analyses.weighting import ARMS
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.plan import variables
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.layout import Layout
from veilfit.privacy.merging import is_small, run_ends
from veilfit.sums import Lead, ask

_TAME = 'Set max_weight, use estimand = "ATO", or keep to people who could get either treatment'


class PropensityScore(Logistic):
    result_type = PropensityResult
    model: Propensity

    def __init__(self, keys: PropensityKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.other_sums, self.compares_fits = (CountScores, Balance), False

    def lay_out(self, keys: Any, dictionary: Dictionary) -> Layout:
        left = keys.expanded.response
        if not left or left.calls("Surv") or keys.expanded.trials:
            raise PlanError("A propensity formula starts with the exposure, as in treated ~ age.")
        column = left.children[0] if left.calls("C", "factor") and left.children else left
        declared = dictionary.get(column.value, UNDECLARED) if column.kind == "column" else None
        if declared and len(declared.categories) not in (0, 2):
            levels = variables.category(column, dictionary).levels
            raise PlanError(
                f"The exposure {column.value!r} has the levels {listing(levels)}, and a propensity "
                "score needs two. Keep two with subset or [[eligibility]], and say which is "
                f"exposed, as in I({column.value} == {declared.categories[-1]!r}) ~."
            )
        return self.require_terms(super().lay_out(keys, dictionary))

    def check(self, design: Design, table: Table) -> None:
        y, name = design.responses["y"], self.outcome.name
        if (odd := (y != 0) & (y != 1)).any():
            table.reject(
                f"the exposure {name} is {y[odd][0]:g}, and a propensity score needs two levels, "
                f"0 and 1. Say which value is exposed, as in I({name} == {y[odd][0]:g}) ~.",
                design.rows[odd],
            )

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        model, pooled = self.model, fit.pooled
        _require_optimum(model, fit)
        counted: CountScores.Total = yield from fit.at_estimate(CountScores)
        effective = _effective_sizes(model, counted)
        small = [is_small(counted.cells[own], pooled.min_cell).any() for own in model.cells_by_term]
        withheld = np.array(small)[model.layout.term_of]
        mean, sd = pooled.mean[model.intercept :], pooled.sd[model.intercept :]
        columns = np.flatnonzero((sd > 0) & ~withheld)
        last_bins = _runs(counted.bins[None], pooled.min_cell)
        query = Balance(fit.basis, fit.theta, None, columns, mean[columns], sd[columns], last_bins)
        total = yield from ask(query)

        yield from super().conclude(fit, result)
        rows = np.array([pooled.counts.rows - pooled.counts.events, pooled.counts.events])
        result.estimand, names = model.keys.estimand, model.layout.names
        result.arm_n, result.weighted_n, result.effective_n = (
            dict(zip(ARMS, own.tolist(), strict=True)) for own in (rows, counted.weight, effective)
        )
        found = dict(zip(columns.tolist(), _differences(total, rows, counted.weight), strict=True))
        varying = np.flatnonzero(sd > 0).tolist()
        result.balance = {names[column]: found.get(column, Difference()) for column in varying}
        result.overlap = _overlap(last_bins, total.people, pooled.min_cell)
        if model.keys.max_weight:
            result.capped = None if is_small(counted.capped, pooled.min_cell) else counted.capped
        result.warnings += balance_warnings(model, result)


def _require_optimum(model: Propensity, fit: Fit) -> None:
    if fit.solution.flattening is not None:
        raise AnalysisRefused(
            f"The terms predict {model.exposure} without fail for some people (separation), whose "
            "score is 0 or 1. No weight can stand for the treatment that they could not get. "
            "Leave them out by [[eligibility]], merge levels, or drop the term: a Table 1 by "
            f"{model.exposure} shows which it is."
        )
    if not fit.solution.converged:
        raise AnalysisRefused(
            f"The score has not converged within max_iterations = {model.max_iterations}, so its "
            "weights would be wrong. Raise max_iterations."
        )


def _effective_sizes(model: Propensity, counted: CountScores.Total) -> Floats:
    if counted.certain:
        raise AnalysisRefused(
            f"Some people have a score of 0 or 1, or all but: the terms decide their "
            f"{model.exposure}. Check for a mistyped value, take a logarithm of a skewed term, or "
            "leave those people out by [[eligibility]]."
        )
    effective = counted.weight * counted.weight / counted.squared_weight
    if model.rules.min_cell > 1 and effective.min() < 2:
        raise AnalysisRefused(
            f"One person outweighs all the other {ARMS[effective.argmin()]}, so weighted totals "
            f"would describe that person. {_TAME}."
        )
    return effective


def _runs(counts: Ints, min_cell: int) -> Ints:
    """The last bin of each run. A run is never empty, unless the first bins are."""
    ends = run_ends(counts, min_cell)
    return ends if len(ends) else np.array([counts.shape[1] - 1])


def _differences(total: Balance.Total, rows: Ints, weight: Floats) -> list[Difference]:
    sizes = rows[:, None]
    means, weighted = total.sums / sizes, total.weighted / weight[:, None]
    with np.errstate(all="ignore"):
        variances = (total.squares - sizes * means**2).clip(0) / (sizes - 1)
        spread = np.sqrt(variances.mean(axis=0))
        # Under a penalty, a term can be constant within each arm.
        spread[spread < 1e-6] = np.nan
    before, after = ((own[1] - own[0]) / spread for own in (means, weighted))
    return list(map(Difference, before.tolist(), after.tolist()))


def _overlap(last_bins: Ints, people: Ints, min_cell: int) -> Overlap:
    ends = _runs(people, min_cell)
    merged = np.diff(people.cumsum(axis=1)[:, ends], prepend=0)
    return Overlap([0.0, *((last_bins[ends] + 1) / SCORE_BINS).tolist()], *merged.tolist())


def balance_warnings(model: Propensity, result: PropensityResult) -> list[str]:
    found, least = [], model.rules.min_cell
    after = {name: own.after for name, own in result.balance.items()}
    sizes = {name: abs(size) for name, size in after.items() if size and abs(size) > BALANCED}
    if poor := sorted(sizes, key=lambda name: -sizes[name]):
        worst = [f"{name} ({after[name]:.2f})" for name in poor]
        overlap = "" if result.estimand == "ATO" else ', or use estimand = "ATO"'
        found.append(
            f"After weighting, the standardised difference is still above {BALANCED} for "
            f"{listing(worst, 20)}, so a weighted effect may be confounded. Add splines or "
            f"interactions to the score{overlap}."
        )
    if withheld := [name for name, size in after.items() if size is None]:
        found.append(
            f"The balance of {listing(withheld, 20)} is withheld: fewer than min_cell = {least} of "
            "one arm have some level, and its total would show their weights. Merge levels."
        )
    arm = min(ARMS, key=result.effective_n.__getitem__)
    if result.effective_n[arm] < min(result.arm_n.values()) / 2:
        found.append(
            f"A few weights dominate: the {result.arm_n[arm]:,} {arm} count for "
            f"{result.effective_n[arm]:,.0f} of equal weight, so estimates are unsteady. {_TAME}."
        )
    return found
