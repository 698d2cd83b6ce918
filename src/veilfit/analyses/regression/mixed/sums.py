"""All that leaves a site for a mixed model, after a regression's sums for the fit without effects.

A group never spans two sites, so each site integrates out its own groups' effects, and sends only
their part of the likelihood.
"""

from typing import Annotated, NamedTuple, TypeVar

import numpy as np

from veilfit.analyses.regression.mixed.grouping import Grouping
from veilfit.analyses.regression.mixed.integration import GroupedRows, Integral
from veilfit.analyses.regression.mixed.least_squares import Reduced
from veilfit.analyses.regression.mixed.model import MixedModel
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.common import codec
from veilfit.common.arrays import Floats
from veilfit.plan.random_terms import SITE
from veilfit.sums import Reals, SiteContext, Sizes, Sum, Symmetric

T = TypeVar("T")


class _AtVariances(Sum[T], frozen=True):
    basis: Basis
    # Each effect's centre and scale.
    frame: Annotated[Floats, Reals(2, "effects")]
    theta: Annotated[Floats, Reals("variances")]

    def _effects(self, model: MixedModel, rows: Sample) -> Floats:
        centre, scale = self.frame[..., None]
        return np.asarray((model.effect_columns(rows.design) - centre) / scale)

    def reduced(self, model: MixedModel, rows: Sample) -> Reduced:
        def reduce() -> Reduced:
            (block,) = rows.blocks(self.basis, whole=True)
            y, root = (block.y - block.offset) / self.basis.unit, np.sqrt(block.weights)
            w, z = np.vstack([block.x.dense().T, y]) * root, self._effects(model, rows) * root
            return Reduced(model.structure, Grouping(rows.design.person), z, w)

        return rows.latest("reduced", codec.encode([self.basis, self.frame]), reduce)

    def integral(self, model: MixedModel, rows: Sample, beta: Floats) -> Integral:
        (block,) = rows.blocks(self.basis, whole=True)
        groups, x, z = Grouping(rows.design.person), block.x.dense().T, self._effects(model, rows)
        grouped = GroupedRows(model.likelihood, model.structure, model.nodes, block, groups, x, z)
        return Integral(grouped, np.append(beta, self.theta))


class WhitenedSums(_AtVariances["WhitenedSums.Total"], frozen=True):
    opens = (
        "the products of the terms and the outcome with the random effects taken out, and a "
        "log-determinant, each with two derivatives, at the fit's variances so far"
    )

    class Total(NamedTuple):
        products: Annotated[Floats, Symmetric("w")]
        product_slopes: Annotated[Floats, Symmetric("variances", "w")]
        product_curvatures: Annotated[Floats, Symmetric("pairs", "w")]
        log_determinant: Annotated[float, Reals()]
        determinant_slopes: Annotated[Floats, Reals("variances")]
        determinant_curvatures: Annotated[Floats, Symmetric("variances")]

    total = Total

    @classmethod
    def allowed(cls, model: MixedModel) -> int:
        return (model.max_iterations + 1) * model.linear

    def sizes(self, model: MixedModel) -> Sizes:
        size = model.structure.size
        return {"w": self.basis.terms.size + 1, "pairs": size * (size + 1) // 2}

    def at_site(self, model: MixedModel, rows: Sample, site: SiteContext) -> Total:
        covariance = model.structure.covariance(self.theta)
        at, products, determinant = self.reduced(model, rows).derivatives(covariance)
        return self.Total(
            at.products,
            at.product_slopes,
            products[np.triu_indices(len(self.theta))],
            at.log_determinant,
            at.determinant_slopes,
            determinant,
        )


class MarginalScore(_AtVariances["MarginalScore.Total"], frozen=True):
    opens = (
        "the log-likelihood with the random effects integrated out, its gradient, its Hessian and "
        "the variances' information, at the fit's coefficients and variances so far"
    )
    beta: Annotated[Floats, Reals("p")]

    class Total(NamedTuple):
        loss: Annotated[float, Reals()]
        gradient: Annotated[Floats, Reals("q")]
        hessian: Annotated[Floats, Symmetric("q")]
        information: Annotated[Floats, Symmetric("variances")]

    total = Total

    @classmethod
    def allowed(cls, model: MixedModel) -> int:
        return (model.max_iterations + 1) * (not model.linear)

    def sizes(self, model: MixedModel) -> Sizes:
        return {"q": self.basis.terms.size + model.structure.size}

    def at_site(self, model: MixedModel, rows: Sample, site: SiteContext) -> Total:
        if not len(rows):
            size, variances = self.sizes(model)["q"], len(self.theta)
            return self.Total(0, np.zeros(size), np.zeros((size, size)), np.zeros((variances,) * 2))
        integral = self.integral(model, rows, self.beta)
        return self.Total(*integral.loss_and_gradient(), integral.hessian(), integral.information())


class OwnEffects(_AtVariances[Floats], frozen=True):
    opens = "nothing: at the fit, each site works out its own random effects for its steward alone"
    total = Reals(0)
    beta: Annotated[Floats, Reals("p")]

    @classmethod
    def allowed(cls, model: MixedModel) -> int:
        return int(model.has_site_effect)

    def at_site(self, model: MixedModel, rows: Sample, site: SiteContext) -> Floats:
        if len(rows):
            structure, own = model.structure, model.structure.of(SITE)
            if model.linear:
                covariance = structure.covariance(self.theta)
                sums = self.reduced(model, rows).at(covariance).site_sums
                modes = covariance[np.ix_(own, own)] @ sums @ np.append(-self.beta, 1)
            else:
                u = self.integral(model, rows, self.beta).modes[:, 0]
                modes = structure.factor(self.theta) @ u
            effects = structure.own_scale(self.frame)[np.ix_(own, own)] @ modes * self.basis.unit
            for place, effect in zip(own, effects.tolist(), strict=True):
                site.findings[f"own random {structure.effects[place].name}"] = effect
        return np.zeros(0)
