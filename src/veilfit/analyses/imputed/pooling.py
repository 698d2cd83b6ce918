"""From each imputation's result to one. Every figure here is a final one."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from scipy import special

from veilfit.analyses.imputed import rubin, weighted
from veilfit.analyses.km.result import AtTimes, Curve, MeanDifference, Median, RestrictedMean
from veilfit.analyses.propensity.lead import balance_warnings
from veilfit.analyses.propensity.result import Overlap, PropensityResult
from veilfit.analyses.regression import inference
from veilfit.analyses.regression.families.parametric import Tabulated
from veilfit.analyses.regression.result import RegressionResult, Subgroups, Tests
from veilfit.common.errors import AnalysisRefused
from veilfit.display.result import UNSET, Estimate, Test

# The mean of these would ignore the variance between imputations.
_UNCERTAINTY = re.compile(r"(\w+_)?(se|lower|upper|p)")
# Likelihoods of different rows cannot be pooled.
_LIKELIHOODS = ("loglik", "deviance", "null_deviance", "aic")


class Unlike(ValueError):
    """The imputations' results have different parts."""


class Pooler:
    """Pools estimates and tests by Rubin's rules, and takes the mean of any other figure."""

    def __init__(self, complete_df: float) -> None:
        self.complete_df = complete_df
        self.by_type: dict[type, Callable[[Any], Any]] = {
            Estimate: lambda each: rubin.pooled_estimate(each, complete_df),
            inference.WaldTest: self._wald,
            Test: self._chi_squared,
            Tests: lambda each: Tests(wald=self.pooled([own.wald for own in each])),
            Subgroups: self._subgroups,
            Overlap: weighted.overlap,
        }

    def pooled(self, each: Sequence[Any]) -> Any:
        first = each[0]
        if any(own is None or own is UNSET for own in each):
            return first if all(own is first for own in each) else None
        if rule := self.by_type.get(type(first)):
            return rule(each)
        if isinstance(first, msgspec.Struct):
            return self.fields(each)
        if isinstance(first, dict | list):
            if any(len(own) != len(first) for own in each):
                raise Unlike
            if isinstance(first, list):
                return list(map(self.pooled, zip(*each, strict=True)))
            if any(own.keys() != first.keys() for own in each):
                raise Unlike
            return {key: self.pooled([own[key] for own in each]) for key in first}
        if all(own == first for own in each):
            return first
        if isinstance(first, str | bool):
            raise Unlike
        return round(np.mean(each)) if isinstance(first, int) else float(np.mean(each))

    def fields(self, each: Sequence[Any], **given: Any) -> Any:
        """A structure like each, with the fields that are not `given` pooled."""
        for name in set(each[0].__struct_fields__) - given.keys():
            values = [getattr(own, name) for own in each]
            if _UNCERTAINTY.fullmatch(name) and any(own != values[0] for own in values):
                given[name] = [None] * len(values[0]) if isinstance(values[0], list) else None
            else:
                given[name] = self.pooled(values)
        return type(each[0])(**given)

    def _wald(self, each: Sequence[inference.WaldTest]) -> Test:
        if len({own.df for own in each}) > 1:
            raise Unlike
        estimates, covariances = map(np.array, zip(*(own.tested for own in each), strict=True))
        return rubin.pooled_wald(estimates, covariances, self.complete_df)

    def _chi_squared(self, each: Sequence[Test]) -> Test:
        if len({own.df for own in each}) > 1:
            raise Unlike
        return rubin.pooled_chi_squared(np.array([own.chisq for own in each], float), each[0].df)

    def _subgroups(self, each: Sequence[Subgroups]) -> Subgroups:
        if reason := next(filter(None, (own.withheld for own in each)), None):
            return Subgroups({}, None, withheld=reason)
        for level, arms in each[0].counts.items():
            for arm in arms:
                sizes = [own.counts[level][arm] for own in each if arm in own.counts.get(level, ())]
                few = any(size.few_events for size in sizes)
                for size in sizes:
                    size.few_events = few
        try:
            found: Subgroups = self.fields(each)
        except Unlike:
            reason = "A level is too small in some imputations, and not in others. Merge it."
            return Subgroups({}, None, withheld=reason)
        return found


def pooled_result(each: Sequence[Any], model: Any) -> Any:
    """`model` is the analysis that gave each."""
    try:
        if isinstance(each[0], PropensityResult):
            result: Any = _propensity(each, model)
        elif isinstance(each[0], RegressionResult):
            result = _regression(each)
        else:
            result = _descriptive(each)
    except Unlike:
        raise AnalysisRefused(
            "The imputations' results have different terms or steps, so they cannot be pooled. "
            "Merge the rare levels of imputed columns."
        ) from None
    result.pooled_imputations = len(each)
    return result


def distinct_warnings(each: Sequence[Any]) -> list[str]:
    """One of those that differ only in their numbers."""
    found: dict[str, str] = {}
    for warning in (warning for own in each for warning in own.warnings):
        found.setdefault(re.sub(r"[-\d.,]+", "", warning), warning)
    return list(found.values())


def _regression(each: Sequence[RegressionResult]) -> RegressionResult:
    first = each[0]
    pooler, unseen = Pooler(_complete_df(each)), [cell for own in each for cell in own.unseen or ()]
    pooler.by_type[Tabulated] = lambda curves: _tabulated(curves, pooler, first.t_df)
    result: RegressionResult = pooler.fields(
        each,
        **dict.fromkeys([*_LIKELIHOODS, "f_test"], UNSET),
        **dict.fromkeys(["admm", "t_df", "covariance"]),
        iterations=max(own.iterations or 0 for own in each),
        converged=all(own.converged for own in each),
        separated=list(dict.fromkeys(name for own in each for name in own.separated or ())),
        constant={name: x for own in each for name, x in (own.constant or {}).items()},
        unseen=[cell for place, cell in enumerate(unseen) if cell not in unseen[:place]],
        warnings=distinct_warnings(each),
    )
    result.complete_df = int(pooler.complete_df)
    if all(own.covariance is not None for own in each):
        estimates = np.array(
            [[c.estimate for c in own.coefficients.values()] for own in each], float
        )
        within = np.array([own.covariance for own in each], float).mean(axis=0)
        between = (1 + 1 / len(each)) * np.cov(estimates.T).reshape(within.shape)
        result.covariance = (within + between).tolist()
        result.between_covariance = np.where(np.isnan(within), np.nan, between).tolist()
    if first.sigma is not None:
        result.sigma = float(np.sqrt(np.mean(np.array([own.sigma for own in each], float) ** 2)))
    if first.f_test is not UNSET and result.tests and (wald := result.tests.wald):
        result.f_test = inference.f_test(wald, wald.df_residual or result.complete_df)
        if result.f_test:
            result.f_test.p = wald.p
    return result


def _propensity(each: Sequence[PropensityResult], model: Any) -> RegressionResult:
    """Its balance is judged on the mean differences."""
    for own in each:
        of_balance = balance_warnings(model, own)
        own.warnings = [warning for warning in own.warnings if warning not in of_balance]
    result = _regression(each)
    assert isinstance(result, PropensityResult)
    result.warnings += balance_warnings(model, result)
    return result


def _descriptive(each: Sequence[Any]) -> Any:
    """Weighted curves, or a weighted Table 1."""
    df, merged = each[0].n - 1, any(getattr(own, "merged", False) for own in each)
    pooler = Pooler(df)

    def curve(curves: Sequence[AtTimes]) -> Any:
        if any(own.time != curves[0].time for own in curves):
            raise Unlike
        return pooler.fields(curves, **weighted.survival(curves, df, merged))

    pooler.by_type |= {
        AtTimes: curve,
        Curve: curve,
        Median: weighted.median,
        RestrictedMean: partial(weighted.restricted_mean, complete_df=df),
        MeanDifference: partial(weighted.mean_difference, complete_df=df),
    }
    return pooler.fields(each, warnings=distinct_warnings(each))


def _complete_df(each: Sequence[RegressionResult]) -> float:
    """As in mice, a survival model has its events less its terms."""
    found = []
    for own in each:
        is_survival = own.df_residual is None and isinstance(own.events, int)
        size: Any = own.events if is_survival else own.n
        found.append(own.t_df or own.df_residual or size - len(own.coefficients))
    return float(max(min(found), 1))


def _tabulated(each: Sequence[Tabulated], pooler: Pooler, t_df: int | None) -> Tabulated:
    """A parametric model's survival, pooled as the log cumulative hazard."""
    shares = np.array([(own.survival, own.lower) for own in each], float)
    with np.errstate(all="ignore"):
        middle, higher = np.log(-np.log(shares)).swapaxes(0, 1)
        errors = (higher - middle) / special.stdtrit(t_df or np.inf, 0.975)
        found = rubin.pool(middle, errors, pooler.complete_df)
        ends = found.estimate, found.estimate + found.reach, found.estimate - found.reach
        survival, lower, upper = np.exp(-np.exp(ends)).tolist()
    pooled: Tabulated = pooler.fields(each, survival=survival, lower=lower, upper=upper)
    return pooled
