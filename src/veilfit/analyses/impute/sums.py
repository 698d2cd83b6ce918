"""All that leaves a site, after the gate, in an imputation. No drawn value does."""

from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from scipy import special

from veilfit.analyses.impute import draws
from veilfit.analyses.impute.model import Imputation
from veilfit.analyses.impute.rows import Rows, Scaling
from veilfit.analyses.regression.sums import by_person
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics.newton import MAX_EVALUATIONS
from veilfit.numerics.symmetric import gram
from veilfit.privacy.concentration import COUNTS_PER_TERM, count_shares
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sizes, Sum, Symmetric, require
from veilfit.sums.moments import SeparateMoments

T = TypeVar("T")


class ObservedMoments(Sum[Any], frozen=True):
    opens = "the sum and sum of squares of each number's recorded values"
    total = SeparateMoments("numbers")

    @classmethod
    def allowed(cls, model: Imputation) -> int:
        return int(bool(model.numbers))

    def at_site(self, model: Imputation, rows: Rows, site: SiteContext) -> list[Floats]:
        return [rows.values[column][rows.observed(column)] for column in model.numbers]


class ObservedConcentration(Sum[Ints], frozen=True):
    """The scaling gives each number a pooled sum of squares of 1."""

    opens = (
        "how many people hold over 2% of each number's sum of squares, and their joint share in "
        "steps of 2%"
    )
    total = Counts(COUNTS_PER_TERM, "numbers")
    scaling: Scaling
    people: int

    @classmethod
    def allowed(cls, model: Imputation) -> int:
        return int(model.rules.min_cell > 1 and bool(model.numbers))

    def at_site(self, model: Imputation, rows: Rows, site: SiteContext) -> Ints:
        features = [model.variables[column].features.start for column in model.numbers]
        squares = rows.as_observed(self.scaling)[:, features] ** 2
        return count_shares(by_person(squares, rows.person), self.people)


class OfColumn(Sum[T], frozen=True):
    """About one column's model, whose coefficients run by level and then by predictor."""

    scaling: Scaling
    column: int

    @classmethod
    def allowed(cls, model: Imputation) -> int:
        return model.most_steps

    def sizes(self, model: Imputation) -> Sizes:
        require(0 <= self.column < len(model.listed))
        count = model.coefficients(self.column)
        return {"q": count, "q by q": count * count}

    def predicted(self, model: Imputation, x: Floats, theta: Floats) -> Floats:
        """By level but the first, then by row. `x` holds the column's own features too."""
        predictors = model.predictors(self.column)
        slopes = np.zeros((len(theta) // len(predictors), model.width))
        slopes[:, predictors] = theta.reshape(len(slopes), len(predictors))
        return slopes @ x.T

    def log_odds(self, model: Imputation, x: Floats, theta: Floats) -> Floats:
        """Of every level. One that nobody has is impossible."""
        odds = np.vstack([np.zeros(len(x)), self.predicted(model, x, theta)])
        odds[self.scaling.seen[model.level_range(self.column)] == 0] = -np.inf
        return np.asarray(odds - odds.max(axis=0))


class CrossProducts(OfColumn[Floats], frozen=True):
    opens = (
        "in each imputation, the cross-products of all columns over the rows that have a value of "
        "one number"
    )
    total = Symmetric("chains", "features")

    def at_site(self, model: Imputation, rows: Rows, site: SiteContext) -> Floats:
        missing, products = rows.missing[self.column], []
        by_subtraction = 3 * len(missing) < len(rows)
        taken = missing if by_subtraction else rows.observed(self.column)
        for chain in range(model.keys.imputations):
            x = rows.in_chain(chain, self.scaling, site.memory)
            part = x.take(taken, axis=0)
            products.append(x.T @ x - part.T @ part if by_subtraction else part.T @ part)
        return np.array(products)


class CategoryScores(OfColumn["CategoryScores.Total"], frozen=True):
    """Until the first draw the chains are alike, and one stands for all."""

    opens = (
        "in each imputation, the log-likelihood, gradient and Hessian of one category's model, "
        "over the rows that have a value of it"
    )
    theta: Annotated[Floats, Reals("fits", "q")]

    class Total(NamedTuple):
        loss: Annotated[Floats, Reals("fits")]
        gradient: Annotated[Floats, Reals("fits", "q")]
        hessian: Annotated[Floats, Symmetric("fits", "q")]

    total = Total

    @classmethod
    def allowed(cls, model: Imputation) -> int:
        categories = sum(bool(own.levels) for own in model.listed)
        return categories * (model.keys.iterations + 1 + MAX_EVALUATIONS)

    def admit(self, model: Imputation, asked: Memory) -> None:
        require(model.listed[self.column].levels and len(self.theta) in (1, model.keys.imputations))

    def at_site(self, model: Imputation, rows: Rows, site: SiteContext) -> Total:
        observed, found = rows.observed(self.column), []
        levels = np.arange(len(model.listed[self.column].levels))
        has_level = rows.values[self.column][observed] == levels[:, None]
        for chain, theta in enumerate(self.theta):
            x = rows.in_chain(chain, self.scaling, site.memory).take(observed, axis=0)
            found.append(self._derivatives(model, x, has_level, theta))
        return self.Total(*map(np.array, zip(*found, strict=True)))

    def _derivatives(
        self, model: Imputation, x: Floats, has_level: Bools, theta: Floats
    ) -> tuple[float, Floats, Floats]:
        log_odds, own = self.log_odds(model, x, theta), model.predictors(self.column)
        odds = np.exp(log_odds)
        totals = odds.sum(axis=0)
        loss, chance = np.log(totals).sum() - log_odds[has_level].sum(), odds[1:] / totals
        blocks = np.empty((len(chance), len(own)) * 2)
        for a, b in zip(*np.triu_indices(len(chance)), strict=True):
            weights = chance[a] * (1 - chance[a] if a == b else chance[b])
            block = gram(x, weights)[np.ix_(own, own)]
            blocks[a, :, b] = blocks[b, :, a] = block if a == b else -block
        gradient = ((chance - has_level[1:]) @ x)[:, own]
        return loss, gradient.ravel(), blocks.reshape(len(theta), len(theta))


class Draw(OfColumn[Floats], frozen=True):
    """Each chain's posterior. Its covariance is `root` times its transpose, times any variance.

    The parameters are drawn from the key that all sites share, and so are the same at each. The
    values are drawn from a key that this site alone has.
    """

    opens = "in each imputation, the sum and sum of squares of the values drawn for one column"
    total = Reals(2, "chains")
    step: int
    estimate: Annotated[Floats, Reals("chains", "q")]
    root: Annotated[Floats, Reals("chains", "q by q")]
    # For a number: the residuals' sum of squares, and its degrees of freedom.
    residuals: Annotated[Floats, Reals(2, "chains")]

    def admit(self, model: Imputation, asked: Memory) -> None:
        """No random number is used twice."""
        require(self.step == asked.get("draws", np.zeros(1))[0])
        asked["draws"] = np.array([self.step + 1])

    def at_site(self, model: Imputation, rows: Rows, site: SiteContext) -> Floats:
        variable, missing = model.variables[self.column], rows.missing[self.column]
        (chains, count), purpose = self.estimate.shape, (model.name, self.step)
        shared = draws.uniforms(site.seed, ("parameters", purpose), chains, count + 1)
        drawn = draws.uniforms(
            site.own_seed, ("values", site.number, purpose), chains, len(missing)
        )
        for chain, own in enumerate(drawn):
            x = rows.in_chain(chain, self.scaling, site.memory).take(missing, axis=0)
            noise = self.root[chain].reshape(count, count) @ special.ndtri(shared[chain, 1:])
            if variable.levels:
                below = np.exp(self.log_odds(model, x, self.estimate[chain] + noise)).cumsum(axis=0)
                drawn[chain] = (own * below[-1] > below[:-1]).sum(axis=0)
                continue
            squares, df = self.residuals[:, chain]
            sd = np.sqrt(squares / special.chdtri(df, shared[chain, 0]))
            (mean,) = self.predicted(model, x, self.estimate[chain] + sd * noise)
            centre, scale = self.unit(model)
            drawn[chain] = draws.truncated_normal(
                centre + scale * mean, scale * sd, variable.bounds, own
            )
        rows.store(self.column, drawn, site.memory)
        centre, scale = self.unit(model)
        scaled = (drawn - centre) / scale
        return np.array([scaled.sum(axis=1), (scaled**2).sum(axis=1)])

    def unit(self, model: Imputation) -> tuple[float, float]:
        """The centre and scale of the total. A category's values are its levels' indices."""
        variable = model.variables[self.column]
        if variable.levels:
            return 0.0, 1.0
        feature = variable.features.start
        return self.scaling.centre[feature], self.scaling.scale[feature]
