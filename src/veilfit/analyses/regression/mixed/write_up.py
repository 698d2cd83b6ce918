"""From a mixed fit to its entry in the result. Nothing here decides a query."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from veilfit.analyses.regression.family import Pooled
from veilfit.analyses.regression.inference import LEAST_CLUSTERS
from veilfit.analyses.regression.mixed.criteria import Criterion
from veilfit.analyses.regression.mixed.model import MixedModel
from veilfit.analyses.regression.mixed.search import Found, coefficients_covariance
from veilfit.analyses.regression.result import RandomEffects, RegressionResult, Tests
from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Floats
from veilfit.common.errors import listing
from veilfit.display.result import UNSET, known
from veilfit.numerics import exact
from veilfit.plan.random_terms import SITE

# An entry of L that is smaller is zero, as for lme4's isSingular.
_SINGULAR = 1e-4


def write_up_mixed(
    write_up: WriteUp, criterion: Criterion, found: Found, beta: Floats
) -> RegressionResult:
    """`write_up` is that of the fit without random effects, whose family has concluded."""
    model, plain, result, at = criterion.model, write_up.fit, write_up.result, found.point
    if at.profile:
        covariance, dispersion = at.profile.inverse * at.profile.dispersion, at.profile.dispersion
        result.sigma = math.sqrt(dispersion * plain.basis.weight) * plain.basis.unit
        result.loglik = _linear_loglik(criterion, at.loss, plain.pooled)
    else:
        covariance, dispersion = coefficients_covariance(at, len(beta)), 1.0
        if (loglik := known(result.loglik)) is not None:
            result.loglik = loglik + plain.loss * plain.basis.weight - at.loss
    result.deviance = result.null_deviance = UNSET
    result.r_squared = result.adjusted_r_squared = result.df_residual = None
    if (loglik := known(result.loglik)) is not None:
        result.aic = 2 * (len(beta) + model.structure.size + model.linear - loglik)
    result.iterations = found.iterations
    result.converged = found.converged and plain.solution.flattening is None
    result.method, result.clusters = _method(model), None

    flattening = plain.solution.flattening if found.converged else None
    solution = replace(plain.solution, converged=result.converged, flattening=flattening)
    write_up.fit = replace(plain, solution=solution, theta=beta, t_df=None)
    write_up.fit.marginal_covariance = covariance
    write_up.finish()
    theta = at.parameters[-model.structure.size :]
    _write_variances(result, criterion, plain.pooled, theta, dispersion)
    _mind_few_groups(result, model)
    return result


def _method(model: MixedModel) -> str:
    if model.linear:
        return "REML" if model.reml else "maximum likelihood"
    if model.nodes > 1:
        return f"adaptive Gauss-Hermite quadrature with {model.nodes} nodes"
    return "Laplace's approximation"


def _linear_loglik(criterion: Criterion, loss: float, pooled: Pooled) -> float:
    basis, df = criterion.basis, criterion.df
    units = df * (1 + math.log(2 * math.pi * basis.unit**2 / df))
    units += 2 * np.log(basis.scale).sum() * criterion.model.reml
    weights = pooled.total("log weight") - criterion.rows * math.log(basis.weight)
    return float((weights - units) / 2 - loss)


def _write_variances(
    result: RegressionResult, criterion: Criterion, pooled: Pooled, theta: Floats, dispersion: float
) -> None:
    model, structure = criterion.model, criterion.model.structure
    theta = np.where(np.abs(theta) < _SINGULAR, 0, theta)
    unit = math.sqrt(dispersion) * criterion.basis.unit
    factor = exact.product(structure.own_scale(criterion.frame), structure.factor(theta)) * unit
    covariance = exact.product(factor, factor.T)
    means = np.array([pooled.average(model.slope_name(p), 1) for p in range(len(covariance))])
    # What each effect adds to the variance of a row whose terms are at their means.
    shares = means * exact.times(covariance, means)
    whole = shares.sum() + _residual_variance(result, model, pooled)
    result.random = {}
    for group in reversed(structure.groups):
        own = structure.of(group)
        names, sd = [structure.effects[p].name for p in own], np.sqrt(covariance.diagonal()[own])
        with np.errstate(all="ignore"):
            correlation = (covariance[np.ix_(own, own)] / np.outer(sd, sd)).clip(-1, 1)
        np.fill_diagonal(correlation, 1)
        result.random[group] = RandomEffects(
            groups=pooled.counts.sites if group == SITE else pooled.counts.people,
            sd=dict(zip(names, sd.tolist(), strict=True)),
            correlation=correlation.tolist(),
            # Rows of one group share their site too.
            icc=float(shares[own[0] :].sum() / whole),
        )
        if zero := [name for name, size in zip(names, sd, strict=True) if not size]:
            result.warnings.append(
                f"The variance of {listing(zero)} between {_plural(group)} is estimated as zero "
                "(a singular fit): they differ no more than chance would make them."
            )
        elif not structure.factor(theta).diagonal()[own].all():
            result.warnings.append(
                f"The random effects of {group} are estimated as perfectly correlated (a singular "
                "fit). The rows may not support so many."
            )


def _residual_variance(result: RegressionResult, model: MixedModel, pooled: Pooled) -> float:
    """On the scale of the linear predictor. A count's is Nakagawa's lognormal approximation."""
    if result.sigma is not None:
        return result.sigma**2 / pooled.average("weight", 1.0)
    if model.kind == "logistic":
        return math.pi**2 / 3
    return math.log1p(1 / pooled.weighted_mean("outcome"))


def _mind_few_groups(result: RegressionResult, model: MixedModel) -> None:
    """Wald's intervals take the variances as known."""
    for group, effects in (result.random or {}).items():
        if effects.groups >= LEAST_CLUSTERS:
            continue
        result.warnings.append(
            f"{effects.groups} {_plural(group)} give only a rough variance, so the intervals of "
            f"{listing(list(effects.sd))} may be too narrow."
        )
        between = model.between_sites.tolist() if group == SITE else []
        names = [n for c in between if (n := model.layout.names[c]) in result.coefficients]
        for name in names:
            term = result.coefficients[name]
            result.coefficients[name] = structs.replace(term, lower=None, upper=None, p=None)
        for column in between:
            (result.term_tests or {}).pop(model.layout.term_name(model.layout.term_of[column]), 0)
        if names:
            result.tests = Tests()
            result.warnings.append(
                f"Intervals and tests of {listing(names)} are withheld: a term that varies only "
                f"between sites needs {LEAST_CLUSTERS} sites for them."
            )


def _plural(group: str) -> str:
    return "sites" if group == SITE else f"groups of {group}"
