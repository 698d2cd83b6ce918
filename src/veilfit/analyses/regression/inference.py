"""Intervals and tests, from coefficients and their covariance."""

import math

import numpy as np
from scipy import linalg, special

from veilfit.analyses.regression.result import FTest
from veilfit.common.arrays import Floats
from veilfit.display.result import Estimate, Test
from veilfit.numerics import exact

# With fewer, a sandwich is too unsteady for any interval.
LEAST_CLUSTERS = 10
_MOST_EXACT = 300


class WaldTest(Test, dict=True):
    """Outside the result, it keeps the estimates and their covariance, by which it is pooled."""

    @property
    def tested(self) -> tuple[Floats, Floats]:
        return vars(self)["estimates"], vars(self)["covariance"]


def barnard_rubin(share: Floats | float, imputations: int, complete_df: float) -> Floats:
    """The degrees of freedom of a pooled estimate, with this share of its variance imputation's."""
    share = np.maximum(share, 1e-4)
    observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
    return np.asarray(observed / (1 + observed * share * share / (imputations - 1)))


def inverse(matrix: Floats) -> Floats:
    """The same at every site, unless that would be slow."""
    if len(matrix) <= _MOST_EXACT:
        return exact.inverse(matrix)
    try:
        return np.asarray(linalg.cho_solve(linalg.cho_factor(matrix), np.eye(len(matrix))))
    except (linalg.LinAlgError, ValueError):
        return exact.inverse(matrix)


# Final figures.
def wald_table(estimates: Floats, errors: Floats, df: float | None) -> list[Estimate]:
    """95% intervals and p-values: by Student's t if `df` is given, else normal. NaN is withheld."""
    with np.errstate(all="ignore"):
        below = -np.abs(estimates / errors)
    if df is None:
        reach, tail = float(special.ndtri(0.975)), special.ndtr(below)
    else:
        reach, tail = float(special.stdtrit(df, 0.975)), special.stdtr(df, below)
    columns = estimates, errors, estimates - reach * errors, estimates + reach * errors, 2 * tail
    rows = np.column_stack(columns).tolist()
    return [Estimate(*(None if math.isnan(value) else value for value in row)) for row in rows]


# Final figures.
def chi_squared(statistic: float | Floats, df: int) -> Test | None:
    if df < 1:
        return None
    statistic = max(float(statistic), 0.0)
    return Test(statistic, df, float(special.chdtrc(df, statistic)))


# Final figures.
def wald_test(beta: Floats, covariance: Floats, df_residual: int | None = None) -> Test | None:
    """Referred to F if `df_residual` is given. None if the covariance is singular."""
    if not (covariance.diagonal() > 0).all():
        return None
    errors = np.sqrt(covariance.diagonal())
    correlation, z = covariance / np.outer(errors, errors), beta / errors
    if len(z) and np.linalg.eigvalsh(correlation)[0] < 1e-12:
        return None
    if not (plain := chi_squared(z @ inverse(correlation) @ z, len(beta))):
        return None
    test = WaldTest(plain.chisq, plain.df, plain.p)
    vars(test).update(estimates=beta, covariance=covariance)
    if df_residual and (by_f := f_test(test, df_residual)):
        test.p, test.df_residual = by_f.p, df_residual
    return test


# Final figures.
def f_test(wald: Test | None, df_residual: int) -> FTest | None:
    if wald is None or wald.chisq is None:
        return None
    f = wald.chisq / wald.df
    return FTest(f, wald.df, df_residual, float(special.fdtrc(wald.df, df_residual, f)))
