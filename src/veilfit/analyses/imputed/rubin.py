"""Rubin's rules, and the tests that go with them. Every figure here is a final one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.analyses.regression.inference import barnard_rubin
from veilfit.common.arrays import Floats
from veilfit.display.result import Estimate, Test

# Beyond this, F is chi-squared over its degrees of freedom.
_MOST_DF = 1e7


class Pooled(NamedTuple):
    """NaN wherever any imputation's figure is."""

    estimate: Floats
    se: Floats
    df: Floats
    # The fraction of missing information.
    fmi: Floats

    @property
    def reach(self) -> Floats:
        """Half the width of the 95% interval."""
        return np.asarray(special.stdtrit(self.df, 0.975) * self.se)


def pool(estimates: Floats, errors: Floats, complete_df: float) -> Pooled:
    """The imputations run along the first axis."""
    between = (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + between
    share = between / np.where(total == 0, 1, total)
    df = barnard_rubin(share, len(estimates), complete_df)
    fmi = share + (1 - share) * 2 / (df + 3)
    return Pooled(estimates.mean(axis=0), np.sqrt(total), df, fmi)


def pooled_estimate(each: Sequence[Estimate], complete_df: float) -> Estimate:
    estimates, errors = np.array([(own.estimate, own.se) for own in each], float).T
    found = pool(estimates, errors, complete_df)
    with np.errstate(all="ignore"):
        p = 2 * special.stdtr(found.df, -abs(found.estimate) / found.se)
    limits = found.estimate - found.reach, found.estimate + found.reach
    figures = found.estimate, found.se, *limits, p, found.df, found.fmi
    estimate, se, lower, upper, tail, df, fmi = (None if np.isnan(x) else float(x) for x in figures)
    if any(own.lower is None for own in each):
        lower = upper = tail = None
    return Estimate(estimate, se, lower, upper, tail, df=df, fmi=fmi)


def pooled_wald(estimates: Floats, covariances: Floats, complete_df: float) -> Test:
    """Li, Raghunathan and Rubin's D1, with Reiter's degrees of freedom, as in mice's `D1`."""
    (m, k), unit = estimates.shape, np.sqrt(covariances.mean(axis=0).diagonal())
    within, estimates = covariances.mean(axis=0) / np.outer(unit, unit), estimates / unit
    between, mean = np.cov(estimates.T).reshape(k, k), estimates.mean(axis=0)
    r = max((1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k, 1e-12)
    return _by_f(mean @ np.linalg.solve(within, mean) / (1 + r), k, _wald_df(m, k, r, complete_df))


def _wald_df(m: int, k: int, r: float, complete_df: float) -> float:
    t, adjusted = k * (m - 1), (complete_df + 1) / (complete_df + 3) * complete_df
    a = r * t / max(t - 2, 1)
    c1, c2 = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
    if t <= 4 or c2 <= 0:
        # Reiter's expansion needs more imputations and rows than these.
        return min(t * (1 + 1 / k) * (1 + 1 / r) ** 2 / 2, adjusted / (1 + r))
    terms = c1 / (1 + a) ** 2 + 8 * c1 / ((1 + a) * c2) + 4 / (1 + a) + 4 / c1
    terms += 16 * c1 / c2**2 + 8 / c2
    return 4 + c2 / (1 + a * a * terms / (t - 4))


def pooled_chi_squared(statistics: Floats, k: int) -> Test:
    """Li, Meng, Raghunathan and Rubin's D2, for a test that has no estimates, as in mice's `D2`."""
    m = len(statistics)
    r = max((1 + 1 / m) * np.sqrt(statistics).var(ddof=1), 1e-12)
    f = max(statistics.mean() / k - (m + 1) / (m - 1) * r, 0) / (1 + r)
    return _by_f(k * f, k, math.pow(k, -3 / m) * (m - 1) * (1 + 1 / r) ** 2)


def _by_f(chisq: float, k: int, df: float) -> Test:
    if df > _MOST_DF:
        return Test(float(chisq), k, float(special.chdtrc(k, chisq)))
    return Test(float(chisq), k, float(special.fdtrc(k, df, chisq / k)), max(1, round(df)))
