"""Intervals and tests, from coefficients and their covariance."""

import numpy as np
from scipy import special

from veilfit.arrays import Floats
from veilfit.models.base import Entry
from veilfit.solvers import linear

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


def aliased() -> Entry:
    return dict.fromkeys(_KEYS)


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


def f_test(wald: Entry | None, df_residual: int) -> Entry | None:
    if wald is None:
        return None
    df, f = wald["df"], wald["chisq"] / wald["df"]
    p = float(special.fdtrc(df, df_residual, f))
    return {"f": f, "df": df, "df_residual": df_residual, "p": p}
