"""Everything that leaves a site in a regression: four kinds of query, and their answers."""

from abc import abstractmethod
from functools import cached_property

import msgspec
import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import PlanError
from veilfit.models import moments
from veilfit.models.base import (
    Array,
    Desk,
    FormulaModel,
    Memory,
    OutsidePlan,
    Query,
    require,
    require_indices,
    require_reals,
)
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan
from veilfit.solvers import admm
from veilfit.solvers.newton import MAX_EVALUATIONS, MAX_HESSIAN_TERMS
from veilfit.solvers.problem import Loss, Request, derivatives
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design
from veilfit.tables.table import Table


class Basis(msgspec.Struct, frozen=True):
    """The terms that a query is about, each as (x - centre) / scale."""

    terms: Array
    centre: Array
    scale: Array

    def subset(self, which: Array) -> "Basis":
        return Basis(self.terms[which], self.centre[which], self.scale[which])


class Moments(Query, frozen=True):
    opens = "each term's sum and sum of squares"


class Screen(Query, frozen=True):
    opens = "each term's score and information at zero"
    basis: Basis


class Evaluate(Query, frozen=True):
    opens = "the log-likelihood, its gradient and its Hessian at the lead's coefficients"
    basis: Basis
    beta: Array
    working: Array


class Propose(Query, frozen=True):
    opens = "the sum of the sites' ADMM proposals, their squared residual and the log-likelihood"
    basis: Basis
    z: Array
    rho: float


class Sample:
    """A site's design and loss. It keeps the matrix of the last basis, which rarely changes."""

    def __init__(self, design: Design, loss: Loss) -> None:
        self.design = design
        self.loss = loss
        self.basis: tuple[bytes, ...] = ()
        self.x = np.zeros((0, 0))

    def __len__(self) -> int:
        return len(self.design)

    def matrix(self, basis: Basis) -> Floats:
        wanted = tuple(array.tobytes() for array in msgspec.structs.astuple(basis))
        if wanted != self.basis:
            x = self.design.x
            x = (x if len(basis.terms) == x.shape[1] else x[:, basis.terms])[self.loss.order]
            x -= basis.centre
            x /= basis.scale
            self.basis, self.x = wanted, x
            vars(self).pop("local_problem", None)
        return self.x

    @cached_property
    def local_problem(self) -> admm.LocalProblem:
        return admm.LocalProblem(self.loss, self.x)


class RegressionSite(FormulaModel[Sample]):
    def __init__(self, analysis: RegressionAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.analysis = analysis
        self.screens = self.counted_terms < len(self.layout.names)
        self.by_admm = analysis.solver == "admm"
        default = admm.MAX_ITERATIONS if self.by_admm else MAX_EVALUATIONS
        self.max_iterations = analysis.max_iterations or default
        # ADMM opens a Hessian only to find aliased terms and standard errors.
        self.opens_hessian = not (self.by_admm and analysis.penalized)
        if self.opens_hessian and not analysis.l1 and self.counted_terms > MAX_HESSIAN_TERMS:
            raise PlanError(
                f"The Hessian of {self.counted_terms:,} terms is too large to send; the limit is "
                f'{MAX_HESSIAN_TERMS:,}. Set screen or l1, or use solver = "admm" with l2.'
            )

    @abstractmethod
    def loss(self, design: Design) -> Loss: ...

    @property
    def counted_terms(self) -> int:
        return min(len(self.layout.names), self.analysis.screen or len(self.layout.names))

    @property
    def allowance(self) -> dict[type[Query], int]:
        """How often a site answers each kind of query."""
        steps = self.max_iterations + 1
        return {
            Moments: 1,
            Screen: int(self.screens),
            Evaluate: 2 * self.opens_hessian if self.by_admm else steps,
            Propose: steps if self.by_admm else 0,
        }

    def prepare(self, table: Table) -> Sample:
        design = self.build_design(table)
        return Sample(design, self.loss(design))

    def design(self, rows: Sample) -> Design:
        return rows.design

    def admit(self, query: Query, asked: Memory) -> int:
        match query:
            case Moments():
                return moments.SLOTS_PER_COLUMN * len(self.layout.names)
            case Screen(basis):
                return 2 * self.admit_basis(basis)
            case Evaluate(basis, beta, working):
                require_reals(beta, self.admit_kept(basis, asked))
                require_indices(working, len(beta))
                require(len(working) <= MAX_HESSIAN_TERMS)
                return 1 + len(beta) + len(working) * (len(working) + 1) // 2
            case Propose(basis, z, rho):
                require_reals(z, self.admit_kept(basis, asked))
                require(0 < rho < np.inf and self.analysis.rho in (None, rho))
                return 2 + len(z)
        raise OutsidePlan

    def admit_basis(self, basis: Basis) -> int:
        require_indices(basis.terms, len(self.layout.names))
        require_reals(basis.centre, len(basis.terms))
        require_reals(basis.scale, len(basis.terms))
        require((basis.scale > 0).all())
        return len(basis.terms)

    def admit_kept(self, basis: Basis, asked: Memory) -> int:
        """The first fitting query fixes the screened terms; later ones may only drop some."""
        require(self.admit_basis(basis) <= self.counted_terms)
        if self.screens:
            kept = asked.setdefault("kept", basis.terms)
            require(set(kept.tolist()).issuperset(basis.terms.tolist()))
        return len(basis.terms)

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        match query:
            case Moments():
                return moments.site_moments(rows.design.x)
            case Screen(basis):
                x = rows.matrix(basis)
                zero = self.screening_loss(rows).at(np.zeros(len(x)))
                return fixed.encode([zero.slope @ x, zero.hessian_diagonal(x)])
            case Evaluate(basis, beta, working):
                at = derivatives(rows.loss, rows.matrix(basis), Request(beta, working))
                triangle = at.hessian[np.triu_indices(len(working))]
                return fixed.encode(np.concatenate([[at.value], at.gradient, triangle]))
            case Propose(basis, z, rho):
                rows.matrix(basis)
                kept, last = desk.memory, None
                if kept:
                    last = admm.SiteIterate(kept["x"], kept["dual"], float(kept["rho"][0]))
                last, sent = rows.local_problem.advance(last, admm.Consensus(z, rho))
                kept.update(x=last.x, dual=last.dual, rho=np.array([last.rho]))
                return fixed.encode(np.concatenate([[sent.residual, sent.value], sent.proposals]))
        raise OutsidePlan

    def screening_loss(self, rows: Sample) -> Loss:
        """It must order the rows as `rows.loss` does."""
        return rows.loss
