"""Intervals and tests, from coefficients and their covariance."""

import numpy as np
from scipy import special

from veilfit.arrays import Floats
from veilfit.models.base import Entry
from veilfit.solvers import linear

# With fewer, a sandwich is too unsteady for any interval.
LEAST_CLUSTERS = 10
_KEYS = ("estimate", "se", "lower", "upper", "p")


def wald_table(estimates: Floats, errors: Floats, df: int | None) -> list[Entry]:
    """95% intervals and p-values: by Student's t if `df` is given, else normal."""
    with np.errstate(all="ignore"):
        below = -np.abs(estimates / errors)
    if df is None:
        reach, tail = float(special.ndtri(0.975)), special.ndtr(below)
    else:
        reach, tail = float(special.stdtrit(df, 0.975)), special.stdtr(df, below)
    columns = estimates, errors, estimates - reach * errors, estimates + reach * errors, 2 * tail
    return [dict(zip(_KEYS, row, strict=True)) for row in np.column_stack(columns).tolist()]


def estimate_alone(estimate: float | None = None) -> Entry:
    return dict.fromkeys(_KEYS) | {"estimate": estimate}


def chi_squared(statistic: float | Floats, df: int) -> Entry | None:
    if df < 1:
        return None
    statistic = max(float(statistic), 0.0)
    return {"chisq": statistic, "df": df, "p": float(special.chdtrc(df, statistic))}


def wald_test(beta: Floats, covariance: Floats) -> Entry | None:
    """None if the covariance is singular, as a sandwich of too few clusters is."""
    if not (covariance.diagonal() > 0).all():
        return None
    errors = np.sqrt(covariance.diagonal())
    correlation, z = covariance / np.outer(errors, errors), beta / errors
    if linear.aliased(correlation):
        return None
    return chi_squared(z @ linear.solve(correlation, z), len(beta))


def by_clusters(wald: Entry | None, df_residual: int) -> Entry | None:
    """The same statistic, referred to F since its covariance comes from so many clusters."""
    test = f_test(wald, df_residual)
    return wald and test and wald | {"df_residual": df_residual, "p": test["p"]}


def f_test(wald: Entry | None, df_residual: int) -> Entry | None:
    if wald is None:
        return None
    df, f = wald["df"], wald["chisq"] / wald["df"]
    p = float(special.fdtrc(df, df_residual, f))
    return {"f": f, "df": df, "df_residual": df_residual, "p": p}
