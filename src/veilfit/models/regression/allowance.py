"""Which queries a regression's plan allows, how often, and how long their answers are.

Nothing here sees a row.
"""

import math
from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from veilfit.errors import AnalysisRefused, PlanError
from veilfit.models import moments
from veilfit.models.base import (
    FormulaModel,
    Memory,
    OutsidePlan,
    Query,
    require,
    require_indices,
    require_reals,
)
from veilfit.models.regression.queries import (
    ALL_ROWS,
    MAX_SLOTS,
    Basis,
    Census,
    Concentration,
    Deal,
    Evaluate,
    Guess,
    Inspect,
    Moments,
    Propose,
    Screen,
    Several,
    Spread,
)
from veilfit.models.regression.sample import Sample
from veilfit.plan.analyses.regression import FOLDS, RegressionAnalysis
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.schema import Plan
from veilfit.privacy.concentration import COUNTS_PER_TERM
from veilfit.privacy.rules import Counts
from veilfit.solvers import admm
from veilfit.solvers.linear import triangle_size
from veilfit.solvers.newton import MAX_EVALUATIONS, MAX_HESSIAN_TERMS
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

# The points on a cross-validation's path.
PENALTIES = 25
# Fits share a round while their answers stay within about this many numbers.
_ROUND_SLOTS = 2_000_000
# A lasso's working set is seldom larger.
_USUAL_WORKING = 300


class Allowance(FormulaModel[Sample]):
    # The totals that a shared baseline adds to an answer, for the risks and for each working term.
    hazard_slots = 0

    def __init__(self, analysis: RegressionAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.analysis = analysis
        self.intercept = self.layout.intercept
        self.weighted = bool(analysis.weights or self.layout.trials)
        self.names = [INTERCEPT] * self.intercept + self.layout.names
        self.screens = self.counted_terms < len(self.layout.names)
        self.by_admm = analysis.solver == "admm"
        default = admm.MAX_ITERATIONS if self.by_admm else MAX_EVALUATIONS
        self.max_iterations = analysis.max_iterations or default
        self.folds = (analysis.folds or FOLDS) if analysis.l1 == "cv" else 0
        # ADMM opens a Hessian only to find aliased terms and standard errors.
        self.opens_hessian = not (self.by_admm and analysis.penalized)
        if self.opens_hessian and not analysis.l1 and self.most_terms > MAX_HESSIAN_TERMS:
            raise PlanError(
                f"The Hessian of {self.most_terms:,} terms is too large to send; the limit is "
                f'{MAX_HESSIAN_TERMS:,}. Set screen or l1, or use solver = "admm" with l2.'
            )

    @property
    @abstractmethod
    def summaries(self) -> list[str]:
        """What, besides the terms, has its moments opened."""

    @abstractmethod
    def inspected(self, terms: int, robust: bool) -> int:
        """The length of the answer to Inspect, or zero if the plan needs none."""

    @property
    def counted_terms(self) -> int:
        return min(len(self.layout.names), self.analysis.screen or len(self.layout.names))

    @property
    def most_terms(self) -> int:
        return self.counted_terms + self.intercept

    @property
    def has_tests(self) -> bool:
        """Errors and tests would ignore a penalty, or the choice that screening made."""
        return not (self.analysis.penalized or self.screens)

    @property
    def may_turn_robust(self) -> bool:
        """Weights that are not whole make the errors robust, unless the plan says not to."""
        return self.weighted and self.analysis.robust is None and self.has_tests

    @property
    def sandwich(self) -> bool:
        """Whether the errors are robust, or may turn out to be."""
        asked = self.analysis.robust or self.analysis.cluster
        return bool(asked and self.has_tests) or self.may_turn_robust

    @cached_property
    def measured_terms(self) -> list[int]:
        """The design's columns that hold a measurement. The gate counts the people in the rest."""
        declared, variables = self.layout.dictionary, self.layout.variables
        counted = [
            v.levels or len(declared.get(v.name, UNDECLARED).values or ()) == 2 for v in variables
        ]
        parts = enumerate(self.layout.parts)
        return [column for column, own in parts if not all(counted[i] for i, _ in own)]

    @property
    def measured_summaries(self) -> list[str]:
        """What else a few people could dominate."""
        return ["weight"] * self.weighted

    @property
    def checks_concentration(self) -> bool:
        return self.rules.min_cell > 1 and bool(self.measured_terms or self.measured_summaries)

    @property
    def fit_slots(self) -> int:
        """About how long one fit's answer is."""
        working = min(self.most_terms, _USUAL_WORKING if self.analysis.l1 else MAX_HESSIAN_TERMS)
        working *= self.opens_hessian
        return 2 + self.most_terms + triangle_size(working) + self.hazard_slots * (1 + working)

    @property
    def wide_terms(self) -> list[int]:
        """The terms of the formula that have several columns."""
        return [term for term, columns in Counter(self.layout.term_of).items() if columns > 1]

    @property
    def refits_terms(self) -> bool:
        """Whether a model without each wide term fits into the same rounds."""
        likelihood_holds = self.has_tests and not self.analysis.cluster
        return likelihood_holds and len(self.wide_terms) * self.fit_slots <= _ROUND_SLOTS

    @property
    def lanes(self) -> int:
        """How many penalties of a cross-validation are fitted at once."""
        fitting = _ROUND_SLOTS // ((self.folds + 1) * self.fit_slots)
        return PENALTIES if self.by_admm else min(max(fitting, 1), PENALTIES)

    @property
    def most_fits(self) -> int:
        if self.folds:
            return (self.folds + 1) * PENALTIES
        return 1 if self.analysis.penalized else 2 + len(self.wide_terms) * self.refits_terms

    @property
    def null_evaluations(self) -> int:
        """The rounds that a model with no term but the intercept may take."""
        return MAX_EVALUATIONS if self.intercept or self.folds else 1

    @property
    def fitting_rounds(self) -> dict[type[Query], int]:
        steps, penalized = self.max_iterations + 1, self.analysis.penalized
        evaluate = self.null_evaluations * (self.screens and self.intercept)
        evaluate += bool(self.hazard_slots) + (self.null_evaluations + 1) * bool(self.folds)
        if self.by_admm:
            evaluate += 0 if penalized else 2 + self.null_evaluations
            return {Evaluate: evaluate, Propose: steps}
        evaluate += steps * (math.ceil(PENALTIES / self.lanes) if self.folds else 1)
        return {Evaluate: evaluate, Propose: 0}

    @property
    def allowance(self) -> dict[type[Query], int]:
        keys, fitting = self.analysis, self.fitting_rounds
        return {
            Moments: 1,
            Concentration: int(self.checks_concentration),
            Spread: int(bool(self.weighted and keys.penalized and keys.standardize)),
            Screen: int(self.screens),
            Deal: int(bool(self.folds)),
            **fitting,
            Several: sum(fitting.values()) * (self.most_fits > 1),
            Inspect: int(self.inspected(1, self.sandwich) > 0),
        }

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        counts = super().pass_gate(sites, total[:-1])
        if counts.people < self.folds * self.rules.min_cell:
            who = "people" if self.analysis.cluster else "rows"
            raise AnalysisRefused(
                f"{counts.people:,} {who} in {self.folds} folds leave fewer than min_cell = "
                f"{self.rules.min_cell} {who} in a fold. Use fewer folds, or give l1 a number."
            )
        return replace(counts, concentrated=fixed.decode_counts(total[-1:]).item() != 0)

    def length(self, query: Query) -> int:
        match query:
            case Moments():
                return moments.SLOTS_PER_COLUMN * (len(self.layout.names) + len(self.summaries))
            case Concentration(basis):
                return COUNTS_PER_TERM * (len(basis.terms) + len(self.measured_summaries))
            case Spread(basis) | Screen(basis):
                return 2 * len(basis.terms)
            case Deal():
                return self.folds
            case Guess(basis):
                return 1 + len(basis.terms) + triangle_size(len(basis.terms))
            case Evaluate(_, beta, working, _, estimate):
                hazards = len(estimate) * (1 + len(working))
                return 1 + len(beta) + triangle_size(len(working)) + hazards
            case Propose(_, z, hazards=estimate):
                return 2 + len(z) + len(estimate)
            case Several(parts):
                return sum(1 + self.length(part) for part in parts)
            case Inspect(_, beta, robust):
                return self.inspected(len(beta), robust)
        raise OutsidePlan

    def admit(self, query: Query, asked: Memory) -> int:
        match query:
            case Spread(basis) | Screen(basis):
                self.admit_basis(basis)
            case Concentration(basis, people, others):
                self.admit_basis(basis)
                require_reals(others, 2 * len(self.measured_summaries))
                require(people > 0)
            case Deal(basis):
                self.admit_basis(basis)
                asked["dealt"] = np.ones(1)
            case Census(basis) | Guess(basis):
                self.admit_fit(basis, ALL_ROWS, asked)
            case Evaluate(basis, beta, working, fold, hazards):
                require_reals(beta, self.admit_fit(basis, fold, asked))
                require_reals(hazards, self.hazard_slots * bool(len(basis.steps)))
                require_indices(working, len(beta))
                require(len(working) <= (MAX_HESSIAN_TERMS if self.opens_hessian else 1))
            case Propose(basis, z, rho, fold, hazards, track):
                require_reals(z, self.admit_fit(basis, fold, asked))
                require_reals(hazards, self.hazard_slots * bool(len(basis.steps)))
                require(0 < rho < np.inf and self.analysis.rho in (None, rho))
                require(0 <= track < self.most_fits)
            case Several(parts):
                require(0 < len(parts) <= self.most_fits)
                allowance = self.allowance
                for part in parts:
                    require(allowance.get(type(part)))
                    self.admit(part, asked)
            case Inspect(basis, beta, robust, (centre, scale), hazards):
                require(self.sandwich or not robust)
                require_reals(beta, self.admit_fit(basis, ALL_ROWS, asked))
                require_reals(hazards, self.hazard_slots * (not self.analysis.penalized))
                require(math.isfinite(centre) and 0 < scale < np.inf)
        require((length := self.length(query)) <= MAX_SLOTS)
        return length

    def admit_basis(self, basis: Basis) -> None:
        require_indices(basis.terms, len(self.names))
        require_reals(basis.centre, len(basis.terms))
        require_reals(basis.scale, len(basis.terms))
        require((basis.scale > 0).all() and math.isfinite(basis.origin))
        require(self.hazard_slots or not len(basis.steps))
        require(0 < basis.unit < np.inf and 0 < basis.weight < np.inf)

    def admit_fit(self, basis: Basis, fold: int, asked: Memory) -> int:
        """The first query with a term fixes the screened ones; later queries may only drop some."""
        self.admit_basis(basis)
        require(fold == ALL_ROWS or (0 <= fold < self.folds and "dealt" in asked))
        # A fold's totals for one step could cover one person.
        require(fold == ALL_ROWS or not len(basis.steps))
        terms = basis.terms[basis.terms >= self.intercept]
        require(len(terms) <= self.counted_terms)
        if self.screens and len(terms):
            require(set(asked.setdefault("kept", terms).tolist()).issuperset(terms.tolist()))
        return len(basis.terms)
