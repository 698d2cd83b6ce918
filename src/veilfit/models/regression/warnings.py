"""What a reader of a fit must be told."""

import numpy as np

from veilfit.arrays import Ints
from veilfit.errors import listing
from veilfit.models import moments
from veilfit.models.base import Entry
from veilfit.models.regression.allowance import Allowance
from veilfit.models.regression.crossvalidation import Validated
from veilfit.models.regression.inference import LEAST_CLUSTERS
from veilfit.plan.layout import Layout
from veilfit.solvers.problem import Solution


def of_fit(
    model: Allowance, entry: Entry, solution: Solution, reported: Ints, fitted: Ints
) -> list[str]:
    def named(terms: Ints) -> str:
        return listing([model.names[term] for term in terms], 50)

    found, keys = [], model.analysis
    if len(constant := np.setdiff1d(reported, fitted)):
        found.append(
            f"No estimate for {named(constant)}: the same in every usable row "
            f"(to within {moments.LEAST_SD:g})."
        )
    if solution.aliased:
        strata = ", or with the sites or strata" * model.layout.survival
        advice = " Centre a column before taking its powers." * ("^" in keys.formula)
        found.append(
            f"No estimate for {named(fitted[solution.aliased])}: aliased with earlier "
            f"terms{strata}.{advice}"
        )
    if separated := entry.get("separated"):
        found.append(
            f"No finite estimate for {listing(separated, 50)} (separation), so it is withheld. "
            "Merge levels, drop the term, or set l2."
        )
    elif not solution.converged:
        found.append(
            f"The fit has not converged within max_iterations = {model.max_iterations}, so "
            "it is not the pooled fit, and has no intervals or tests. Raise max_iterations."
        )
    if model.screens and not keys.penalized:
        found.append(
            "These terms were screened on the same rows. Intervals and tests would ignore that "
            "choice, so they are withheld, and the estimates tend to be too large."
        )
    if entry.get("term_tests") and model.has_tests and not (keys.cluster or model.refits_terms):
        found.append(
            "Terms have Wald tests only: refitting without each would be too much to send."
        )
    if model.has_tests and entry.get("clusters", LEAST_CLUSTERS) < LEAST_CLUSTERS:
        found.append(
            f"{keys.cluster} gives only {entry['clusters']} clusters. Intervals and tests need "
            f"{LEAST_CLUSTERS}, so they are withheld."
        )
    return found


def of_references(layout: Layout, references: dict[int, int]) -> list[str]:
    factors = [(layout.variables[variable], level) for variable, level in references.items()]
    return [
        f"No usable row has {factor.name} = {factor.levels[0]}, so the reference level is "
        f"{factor.levels[level]}. To choose another, list it first in levels."
        for factor, level in factors
    ]


def of_validation(model: Allowance, validated: Validated) -> list[str]:
    found = []
    if not validated.converged:
        found.append(
            f"Some fits of the cross-validation have not converged within max_iterations = "
            f"{model.max_iterations}, so l1 may be badly chosen. Raise max_iterations."
        )
    if model.screens:
        found.append(
            "These terms were screened on all rows, so the cross-validated error is too low, "
            "and so is the l1 that it chose."
        )
    return found
