"""Pools a propensity score, and the curves and tables that it weights. These are final figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from veilfit.analyses.imputed import rubin
from veilfit.analyses.km.lead import MERGED_DECIMALS
from veilfit.analyses.km.result import AtTimes, Curve, MeanDifference, Median, RestrictedMean
from veilfit.analyses.propensity.result import Overlap
from veilfit.display.result import Estimate

_Z = float(special.ndtri(0.975))  # Final figure.


def overlap(each: Sequence[Overlap]) -> Overlap:
    """The mean counts, between the edges that every imputation has."""
    edges = sorted(set.intersection(*(set(own.edges) for own in each)))

    def between_edges(own: Overlap) -> Any:
        below = np.pad(np.cumsum([own.unexposed, own.exposed], axis=1), ((0, 0), (1, 0)))
        return np.diff(below[:, np.searchsorted(own.edges, edges)])

    counts = np.rint(np.mean(list(map(between_edges, each)), axis=0)).astype(np.int64)
    return Overlap(edges, *counts.tolist())


def survival(each: Sequence[AtTimes | Curve], complete_df: float, merged: bool) -> dict[str, Any]:
    """With a band on the log scale, and rounded if each imputation's is."""
    shares, errors = np.array([(own.survival, own.se) for own in each], float).swapaxes(0, 1)
    found = rubin.pool(shares, errors, complete_df)
    with np.errstate(all="ignore"):
        middle, spread = found.estimate, np.exp(found.reach / found.estimate)
        figures = np.array([middle, found.se, middle / spread, np.minimum(1, middle * spread)])
    figures = figures.round(MERGED_DECIMALS) if merged else figures
    listed = np.where(np.isnan(figures), None, figures).tolist()  # type: ignore[call-overload]
    return dict(zip(("survival", "se", "lower", "upper"), listed, strict=True))


def median(each: Sequence[Median]) -> Median:
    """Each side of the interval is widened by the variance between imputations.

    Where some imputation does not reach its median, the earliest lower limit stands.
    """
    middle, *limits = np.array([(own.estimate, own.lower, own.upper) for own in each], float).T
    between = (1 + 1 / len(each)) * middle.var(ddof=1)
    below, above = np.sqrt(((limits - middle) ** 2).mean(axis=1) + _Z * _Z * between)
    figures = middle.mean() + np.array([0, -below, above])
    if np.isnan(figures[0]):
        figures[1] = limits[0].min()
    return Median(*(None if np.isnan(x) else max(float(x), 0.0) for x in figures))


def restricted_mean(each: Sequence[RestrictedMean], complete_df: float) -> RestrictedMean:
    own = _by_rubin(each, complete_df)
    return RestrictedMean(own.estimate, own.se, own.lower, own.upper)


def mean_difference(each: Sequence[MeanDifference], complete_df: float) -> MeanDifference:
    own = _by_rubin(each, complete_df)
    return MeanDifference(each[0].reference, own.estimate, own.se, own.lower, own.upper, own.p)


def _by_rubin(each: Sequence[RestrictedMean | MeanDifference], complete_df: float) -> Estimate:
    estimates = [Estimate(own.estimate, own.se, own.lower, own.upper) for own in each]
    return rubin.pooled_estimate(estimates, complete_df)
