"""What leaves a site in every regression. Each model adds its own last sums, in `inspect`."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from veilfit import codec
from veilfit.arrays import Floats, Ints
from veilfit.models import moments
from veilfit.models.base import Desk, OutsidePlan, Query
from veilfit.models.regression import folds
from veilfit.models.regression.allowance import Allowance
from veilfit.models.regression.queries import (
    ALL_ROWS,
    Basis,
    Deal,
    Evaluate,
    Inspect,
    Moments,
    Propose,
    Screen,
    Several,
    Spread,
)
from veilfit.models.regression.risk_sets import add_by
from veilfit.models.regression.sample import Sample
from veilfit.solvers import admm, linear
from veilfit.solvers.problem import Loss, Request, derivatives
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design


class RegressionSite(Allowance):
    @abstractmethod
    def summarize(self, design: Design, name: str) -> Floats:
        """One of `summaries`, for each row."""

    @abstractmethod
    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> Loss:
        """The loss of the kept rows, in the basis's units."""

    @abstractmethod
    def inspect(self, rows: Sample, query: Inspect, desk: Desk) -> list[Floats]: ...

    def design(self, rows: Sample) -> Design:
        return rows.design

    def remarks(self, rows: Sample) -> list[str]:
        return rows.remarks

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        match query:
            case Moments():
                columns = (self.summarize(rows.design, name)[:, None] for name in self.summaries)
                return np.concatenate(list(map(moments.site_moments, [rows.design.x, *columns])))
            case Several(parts):
                return np.concatenate([self.answer_part(rows, part, desk) for part in parts])
        return fixed.encode(np.concatenate(list(map(np.ravel, self.sums(rows, query, desk)))))

    def answer_part(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        try:
            return np.concatenate([fixed.encode([0]), self.answer(rows, query, desk)])
        except ArithmeticError as error:
            desk.notes.append(f"sent noise in place of one fit's answer, since {error}.")
            return fixed.noise(1 + self.length(query))

    def sums(self, rows: Sample, query: Query, desk: Desk) -> list[Floats]:
        match query:
            case Spread(basis):
                x, weights = rows.block(basis, slice(None)), rows.weights(basis)
                return [weights @ x, weights @ x**2]
            case Screen(basis):
                return [sum(self.scores(rows, basis, desk), np.zeros((2, len(basis.terms))))]
            case Deal(basis):
                desk.memory.update(terms=basis.terms, centre=basis.centre, scale=basis.scale)
                return [add_by(self.dealt(rows, desk), rows.weights(basis), self.folds)]
            case Evaluate(basis, beta, working, fold):
                return self.evaluate(self.parts(rows, basis, fold, desk), Request(beta, working))
            case Propose(basis, fold=fold):
                return self.propose(rows, *self.bound(rows, basis, fold, desk), query, desk)
            case Inspect():
                return self.inspect(rows, query, desk)
        raise OutsidePlan

    def scores(self, rows: Sample, basis: Basis, desk: Desk) -> Iterator[Floats]:
        for loss, x in self.parts(rows, basis, ALL_ROWS, desk):
            zero = loss.at(np.zeros(len(x)))
            yield np.array([zero.slope @ x, zero.hessian_diagonal(x)])

    def evaluate(self, parts: Iterator[tuple[Loss, Floats]], request: Request) -> list[Floats]:
        value, gradient = np.zeros(1), np.zeros(len(request.beta))
        hessian = np.zeros((len(request.working),) * 2)
        for loss, x in parts:
            at = derivatives(loss, x, request)
            value += at.value
            gradient += at.gradient
            hessian += at.hessian
        return [value, gradient, linear.triangle(hessian)]

    def propose(
        self, rows: Sample, loss: Loss, x: Floats, query: Propose, desk: Desk
    ) -> list[Floats]:
        key = codec.encode((query.basis, query.fold, query.hazards))
        local = rows.latest("local problem", key, lambda: admm.LocalProblem(loss, x))
        names = [f"{field} {query.track}" for field in admm.SiteIterate._fields]
        last = None
        if names[0] in desk.memory:
            point, dual, rho = (desk.memory[name] for name in names)
            last = admm.SiteIterate(point, dual, float(rho[0]))
        last, sent = local.advance(last, admm.Consensus(query.z, query.rho))
        desk.memory.update(zip(names, (last.x, last.dual, np.array([last.rho])), strict=True))
        return [np.array([sent.residual, sent.value]), sent.proposals]

    def dealt(self, rows: Sample, desk: Desk) -> Ints:
        basis = Basis(desk.memory["terms"], desk.memory["centre"], desk.memory["scale"])
        return rows.latest(
            "folds", codec.encode(basis), lambda: folds.deal(rows, basis, self.folds)
        )

    def fold_loss(self, rows: Sample, basis: Basis, fold: int, desk: Desk) -> Loss:
        def make() -> Loss:
            if fold == ALL_ROWS:
                return self.loss(rows, basis, np.arange(len(rows)))
            return self.loss(rows, basis, np.flatnonzero(self.dealt(rows, desk) != fold))

        return rows.latest(("loss", fold), (basis.origin, basis.unit, basis.weight), make)

    def bound(self, rows: Sample, basis: Basis, fold: int, desk: Desk) -> tuple[Loss, Floats]:
        """A loss, and the matrix in its order."""
        loss = self.fold_loss(rows, basis, fold, desk)
        if not len(basis.terms):
            return loss, np.zeros((len(loss.order), 0))
        key = codec.encode((basis, fold))
        return loss, rows.latest("matrix", key, lambda: rows.matrix(basis, loss.order))

    def parts(
        self, rows: Sample, basis: Basis, fold: int, desk: Desk
    ) -> Iterator[tuple[Loss, Floats]]:
        """Losses that add up to the site's, each with its matrix."""
        yield self.bound(rows, basis, fold, desk)


def score_products(scores: Floats, clusters: Floats | None) -> list[Floats]:
    """The middle of the sandwich, and the number of independent units behind it."""
    if clusters is not None:
        found, member = np.unique(clusters, return_inverse=True)
        totals = np.zeros((len(found), scores.shape[1]))
        for term, column in enumerate(scores.T):
            totals[:, term] = add_by(member, column, len(found))
        scores = totals
    return [np.array([len(scores)], np.float64), linear.triangle(scores.T @ scores)]
