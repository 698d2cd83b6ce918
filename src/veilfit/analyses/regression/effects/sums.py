"""What leaves a site for `effects`: its rows' predictions, were every row in each arm."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from veilfit.analyses.regression.exposure import Arms, arms_of
from veilfit.analyses.regression.links import LINKS
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.sample import Basis, Block, Sample
from veilfit.analyses.regression.site_intercepts import OwnIntercept, limit_of, own_intercept
from veilfit.analyses.regression.sums import AtParameters, ScoreProducts
from veilfit.common.arrays import Floats
from veilfit.sums import Reals, SiteContext, Sizes, Symmetric


def compared_arms(model: Regression) -> Arms | None:
    """None if the plan alone shows that the model has no effects."""
    exposure = model.keys.exposure
    return arms_of(model.layout, exposure) if exposure and model.likelihood.link else None


class Predictions(AtParameters["Predictions.Total"], frozen=True):
    opens = (
        "the summed predictions at the fit, were every row in each arm of the exposure, and their "
        "derivatives by the coefficients"
    )
    # Predictions are divided by this, so that no total depends on the outcome's unit.
    size: Annotated[float, msgspec.Meta(gt=0)]
    robust: bool

    class Total(NamedTuple):
        sums: Annotated[Floats, Reals("arms")]
        gradients: Annotated[Floats, Reals("arms", "q")]
        # With an intercept for each site: what their errors add to the sums' covariance, and for
        # robust errors the products of that part with the scores.
        added_covariance: Annotated[Floats, Symmetric("site arms")]
        with_scores: Annotated[Floats, Reals("robust site arms", "q")]

    total = Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(model.has_tests and compared_arms(model) is not None)

    def sizes(self, model: Regression) -> Sizes:
        arms = len(_arms(model).levels)
        own = arms * model.keys.site_intercepts
        robust = own * (self.robust and model.may_be_robust)
        return super().sizes(model) | {"arms": arms, "site arms": own, "robust site arms": robust}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        if not model.keys.site_intercepts:
            sums, gradients = self._predict(model, rows, self.basis, self.theta)
            return self.Total(sums, gradients, np.zeros((0, 0)), np.zeros((0, len(self.theta))))
        if own := own_intercept(self, model, rows, site):
            return self._with_own_intercept(model, own, site)
        arms, count = len(_arms(model).levels), len(self.theta)
        each = (limit_of(model, rows) or 0) * rows.weights(self.basis).sum() / self.size
        zeros = np.zeros((arms, count))
        return self.Total(
            np.full(arms, each), zeros, np.zeros((arms, arms)), zeros[: arms * self.robust]
        )

    def _with_own_intercept(self, model: Regression, own: OwnIntercept, site: SiteContext) -> Total:
        """Besides following the coefficients, the intercept moves by its score over H[0, 0]."""
        sums, gradients = self._predict(model, own.rows, own.basis, own.theta)
        # A term that is constant at this site still changes with the arm.
        varying = own._replace(constant=np.zeros(len(self.theta), bool))
        projection, information = varying.projection(model, site)
        per_score = gradients[:, 0] / (information or np.inf)
        score_variance, with_scores = information, np.zeros((0, len(self.theta)))
        if self.robust:
            products = own.plain(ScoreProducts).at_site(model, own.rows, site)[0]
            score_variance, with_scores = products[0], np.outer(per_score, projection @ products)
        added = np.outer(per_score, per_score) * score_variance
        return self.Total(sums, gradients @ projection.T, added, with_scores)

    def _predict(
        self, model: Regression, rows: Sample, basis: Basis, theta: Floats
    ) -> tuple[Floats, Floats]:
        link, arms, count = LINKS[model.likelihood.link or ""], _arms(model), len(basis.terms)
        sums, gradients = np.zeros(len(arms.levels)), np.zeros((len(arms.levels), len(theta)))
        for block in rows.blocks(basis):
            for arm, x in enumerate(_in_each_arm(model, arms, rows, block)):
                eta = block.offset + basis.unit * (x @ theta[:count])
                sums[arm] += block.weights @ link.mean(eta)
                gradients[arm, :count] += basis.unit * (block.weights * link.slope(eta)) @ x
        return sums / self.size, gradients / self.size


def _arms(model: Regression) -> Arms:
    arms = compared_arms(model)
    assert arms is not None
    return arms


def _in_each_arm(model: Regression, arms: Arms, rows: Sample, block: Block) -> Iterator[Floats]:
    """The block's standardised terms, with the exposure set to each arm in turn."""
    basis, x, changed = block.basis, block.x.dense(), {}
    for place, column in enumerate((basis.terms - rows.intercept).tolist()):
        pieces = dict(model.layout.parts[column]) if column >= 0 else {}
        if arms.position in pieces:
            rest = rows.design.matrix.column(column, block.rows, without=arms.position)
            changed[place] = pieces[arms.position], rest
    for arm in range(len(arms.levels)):
        for place, (piece, rest) in changed.items():
            x[:, place] = (arms.factor(arm, piece) * rest - basis.centre[place]) / basis.scale[
                place
            ]
        yield x
