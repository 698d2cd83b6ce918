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
    Concentration,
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
from veilfit.privacy import concentration
from veilfit.solvers import admm, linear
from veilfit.solvers.problem import Loss, Request, derivatives
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design


class RegressionSite(Allowance):
    def summarize(self, design: Design, name: str) -> Floats:
        """One of `summaries`, for each row."""
        if name == "offset":
            return design.offset
        weights = design.roles["weights"]
        return weights if name == "weight" else np.sign(weights % 1)

    @abstractmethod
    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> Loss:
        """The loss of the kept rows, in the basis's units."""

    @abstractmethod
    def inspect(self, rows: Sample, query: Inspect, desk: Desk) -> list[Floats]: ...

    def design(self, rows: Sample) -> Design:
        return rows.design

    def remarks(self, rows: Sample) -> list[str]:
        return rows.remarks

    def gate_counts(self, rows: Sample) -> Slots:
        """Noise in the last slot shows that some site has a doubt, but not how many do."""
        doubt = self.checks_concentration and self.may_be_concentrated(rows.design)
        flag = fixed.noise(1) if doubt else fixed.encode_integers([0])
        return np.concatenate([super().gate_counts(rows), flag])

    def may_be_concentrated(self, design: Design) -> bool:
        if design.person is not None or design.matrix.is_large:
            return True
        x, terms = design.x, self.measured_terms
        others = (self.summarize(design, name)[:, None] for name in self.measured_summaries)
        parts = [x if len(terms) == x.shape[1] else x[:, terms], *others]
        return any(concentration.may_be_concentrated(part, self.rules.min_cell) for part in parts)

    def count_shares(self, rows: Sample, query: Concentration) -> Ints:
        design, basis = rows.design, query.basis
        centre, size = query.others.reshape(2, -1)
        others = np.array([self.summarize(design, name) for name in self.measured_summaries])
        others = (others.reshape(len(centre), len(rows)).T - centre) / size
        blocks = linear.row_blocks(len(rows), len(basis.terms))
        shares = (np.column_stack([rows.block(basis, b), others[b]]) ** 2 for b in blocks)
        if design.person is not None and len(rows):
            shares = (by_cluster(block, design.person) for block in [np.concatenate(list(shares))])
        nobody = np.zeros((concentration.COUNTS_PER_TERM, len(basis.terms) + len(centre)), np.int64)
        return sum((concentration.count_shares(block, query.people) for block in shares), nobody)

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        match query:
            case Moments():
                columns = (self.summarize(rows.design, name)[:, None] for name in self.summaries)
                terms = fixed.total(list(map(moments.site_moments, rows.design.matrix.blocks())))
                return np.concatenate([terms, *map(moments.site_moments, columns)])
            case Concentration():
                return fixed.encode_integers(self.count_shares(rows, query))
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

        key = basis.origin, basis.unit, basis.weight
        return rows.latest(("loss", fold, basis.steps.tobytes()), key, make)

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


def score_products(scores: Floats, person: Ints | None) -> list[Floats]:
    """The middle of the sandwich."""
    totals = scores if person is None else by_cluster(scores, person)
    return [linear.triangle(totals.T @ totals)]


def by_cluster(values: Floats, person: Ints) -> Floats:
    totals = np.zeros((person.max(initial=-1) + 1, values.shape[1]))
    for term, column in enumerate(values.T):
        totals[:, term] = add_by(person, column, len(totals))
    return totals
