"""All that leaves a site, after the gate, in a regression without a penalty or screening.

Each class is one kind of total: the lead sends its fields, and a site answers with `at_site`.
What one row adds to the likelihood is in the family's own file, such as families/logistic.py.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.sample import Basis, Block, Sample
from veilfit.common.arrays import Floats, Ints
from veilfit.numerics.newton import MAX_HESSIAN_TERMS
from veilfit.privacy.concentration import COUNTS_PER_TERM, count_shares
from veilfit.sums import Counts, Indices, Memory, Reals, SiteContext, Sizes, Sum, Symmetric, require
from veilfit.sums.moments import MomentSums

T = TypeVar("T")


class Moments(Sum["Moments.Total"], frozen=True):
    opens = (
        "the sum and sum of squares of each term, of the outcome or times, the offset and the "
        "weight, and of simple functions of these, such as logarithms and levels"
    )

    class Total(NamedTuple):
        terms: Annotated[Any, MomentSums("columns")]
        summaries: Annotated[Any, MomentSums("summaries")]

    total = Total

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        summaries = np.array([of_rows(rows.design) for of_rows in model.summaries.values()])
        return self.Total(
            rows.design.matrix.blocks(), [summaries.reshape(len(summaries), len(rows)).T]
        )


class Concentration(Sum[Ints], frozen=True):
    """Each column is centred at its pooled mean, and scaled to a sum of squares of 1."""

    opens = (
        "how many people hold over 2% of each term's sum of squares, and their joint share in "
        "steps of 2% (only if a few may dominate a term)"
    )
    total = Counts(COUNTS_PER_TERM, "checked")
    basis: Basis
    # The centres and scales of the weights, and of a computed outcome.
    guarded: Annotated[Floats, Reals(2, "guarded")]
    people: int

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(model.checks_concentration)

    def sizes(self, model: Regression) -> Sizes:
        return {"checked": self.basis.terms.size + len(model.guarded)}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Ints:
        design, (centre, scale) = rows.design, self.guarded
        others = np.array([model.summaries[name](design) for name in model.guarded])
        others = (others.reshape(len(centre), len(rows)).T - centre) / scale
        counts = np.zeros((COUNTS_PER_TERM, len(self.basis.terms) + len(centre)), np.int64)
        for block in rows.blocks(self.basis, whole=design.person is not None):
            squares = np.column_stack([block.x.dense(), others[block.rows]]) ** 2
            counts += count_shares(by_person(squares, design.person), self.people)
        return counts


class AtParameters(Sum[T], frozen=True):
    """A sum at the lead's parameters, `theta`."""

    basis: Basis
    theta: Annotated[Floats, Reals("q")]
    # In cross-validation, the fold that is left out.
    fold: int | None

    def sizes(self, model: Regression) -> Sizes:
        return {"q": model.parameters(self.basis.terms.size)}

    def admit(self, model: Regression, asked: Memory) -> None:
        """The first query with a term fixes the screened ones; later queries may only drop some."""
        require(self.fold is None or (0 <= self.fold < model.folds and "folds" in asked))
        terms = self.basis.terms[self.basis.terms >= model.intercept]
        require(len(terms) <= model.counted_terms)
        if model.screens and len(terms):
            require(np.isin(terms, asked.setdefault(f"kept {self.fold}", terms)).all())

    def blocks(
        self, model: Regression, rows: Sample, site: SiteContext, whole: bool = False
    ) -> Iterator[tuple[Block, Floats, Floats]]:
        """Each block of rows, with its linear predictors and the family's other parameters."""
        predictors = model.likelihood.predictors
        slopes, extra = np.split(self.theta, [predictors * len(self.basis.terms)])
        used = folds.outside(self.fold, rows, model.folds, site)
        for block in rows.blocks(self.basis, used, whole):
            yield block, np.array(list(map(block.x.times, np.split(slopes, predictors)))), extra


class Score(AtParameters["Score.Total"], frozen=True):
    opens = "the log-likelihood, its gradient and its Hessian at the fit's coefficients so far"
    # The parameters whose Hessian is wanted.
    working: Annotated[Ints, Indices("w", below="q")]

    class Total(NamedTuple):
        loss: Annotated[float, Reals()]
        gradient: Annotated[Floats, Reals("q")]
        hessian: Annotated[Floats, Symmetric("w")]

    total: ClassVar[Any] = Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.most_evaluations

    def admit(self, model: Regression, asked: Memory) -> None:
        super().admit(model, asked)
        unpenalized = model.parameters(int(model.unpenalized.sum()))
        require(len(self.working) <= (MAX_HESSIAN_TERMS if model.opens_hessian else unpenalized))

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        loss, gradient = 0.0, np.zeros(len(self.theta))
        hessian = np.zeros((len(self.working), len(self.working)))
        for block, eta, extra in self.blocks(model, rows, site):
            terms = model.likelihood.terms(block, eta, extra)
            slopes = block.weights * terms.slope
            loss += float(block.weights @ terms.loss)
            of_terms = [block.x.sums(slope) for slope in slopes[: len(eta)]]
            gradient += np.concatenate([*of_terms, slopes[len(eta) :].sum(axis=1)])
            if len(self.working):
                hessian += block.x.hessian(block.weights * terms.curvature, len(eta), self.working)
        return self.Total(loss, gradient, hessian)


class ScoreProducts(AtParameters[Floats], frozen=True):
    opens = "for robust errors, the summed products of each person's scores at the fit"
    total = Symmetric("q")

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(model.may_be_robust)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        person, products = rows.design.person, np.zeros((len(self.theta), len(self.theta)))
        for block, eta, extra in self.blocks(model, rows, site, whole=person is not None):
            slopes = block.weights * model.likelihood.terms(block, eta, extra).slope
            of_terms = [block.x.dense() * slope[:, None] for slope in slopes[: len(eta)]]
            scores = by_person(np.column_stack([*of_terms, slopes[len(eta) :].T]), person)
            products += scores.T @ scores
        return products


class FitTotals(AtParameters[Floats], frozen=True):
    opens = "one more sum at the fit: its log-likelihood, deviance or Pearson's chi-squared"
    total = Reals("totals")

    def sizes(self, model: Regression) -> Sizes:
        return super().sizes(model) | {"totals": len(model.likelihood.totals_at_fit)}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        totals = np.zeros(len(model.likelihood.totals_at_fit))
        for block, eta, extra in self.blocks(model, rows, site):
            totals += np.sum(model.likelihood.at_fit(block, eta, extra), axis=1)
        return totals


def by_person(values: Floats, person: Ints | None) -> Floats:
    """Rows added up within each cluster, if there are clusters."""
    if person is None:
        return values
    totals = np.zeros((person.max(initial=-1) + 1, values.shape[1]))
    for place, column in enumerate(values.T):
        totals[:, place] = np.bincount(person, column, len(totals))
    return totals
