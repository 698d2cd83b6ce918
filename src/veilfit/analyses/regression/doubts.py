"""What a regression's result says of the figures that it withholds."""

from veilfit.analyses.regression import inference
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import RegressionResult
from veilfit.common.errors import listing


def doubts(model: Regression, result: RegressionResult, references: dict[int, int]) -> list[str]:
    """`references` gives, by variable, a level that stands in for an absent first one."""
    keys, found = model.keys, []
    if result.separated:
        firth = " set firth = true," * (hasattr(keys, "firth") and not keys.site_intercepts)
        found.append(
            f"No finite estimate for {listing(result.separated, 50)} (separation), so it is "
            f"withheld. Merge levels, drop the term,{firth} or set l2."
        )
    elif not result.converged:
        found.append(
            f"The fit has not converged within max_iterations = {model.max_iterations}, so "
            "it is not the pooled fit, and has no intervals or tests. Raise max_iterations."
        )
    if model.screens and not keys.penalized:
        found.append(
            "These terms were screened on the same rows. Intervals and tests would ignore that "
            "choice, so they are withheld, and the estimates tend to be too large."
        )
    compares = model.has_tests and model.likelihood.compares_fits
    compares &= not (keys.cluster or keys.weighted_by)
    if result.term_tests and compares and not model.refits_terms:
        found.append(
            "Terms have Wald tests only: refitting without each would be too much to send."
        )
    if model.has_tests and result.clusters and result.clusters < inference.LEAST_CLUSTERS:
        found.append(
            f"{keys.cluster} gives only {result.clusters} clusters. Intervals and tests need "
            f"{inference.LEAST_CLUSTERS}, so they are withheld."
        )
    for position, level in references.items():
        factor = model.layout.variables[position]
        found.append(
            f"No usable row has {factor.name} = {factor.levels[0]}, so the reference level is "
            f"{factor.levels[level]}. To choose another, list it first in levels."
        )
    return found


def unconverged_folds(model: Regression) -> str:
    return (
        "Some fits of the cross-validation have not converged within max_iterations = "
        f"{model.max_iterations}, so l1 may be badly chosen. Raise max_iterations."
    )
