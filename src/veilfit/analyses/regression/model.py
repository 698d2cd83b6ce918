"""What a regression's plan fixes: its terms, its likelihood, and how many fits it may take."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from veilfit.analyses.regression.keys import FOLDS, RegressionKeys
from veilfit.analyses.regression.sample import Block, Sample
from veilfit.common.arrays import Bools, Floats
from veilfit.common.errors import AnalysisRefused, PlanError, nearest
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.numerics import admm
from veilfit.numerics.newton import MAX_EVALUATIONS, MAX_HESSIAN_TERMS
from veilfit.numerics.symmetric import triangle_size
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import INTERCEPT, Layout
from veilfit.plan.schema import Plan
from veilfit.privacy import concentration
from veilfit.privacy.rules import GateCounts, require_events
from veilfit.sealing.fixed import Slots
from veilfit.sums import Flags, FormulaModel
from veilfit.sums.rounds import ROUND_SLOTS

# The points on a cross-validation's path.
PENALTIES = 25
Summaries = dict[str, Callable[[Design], Floats]]


class RowTerms(NamedTuple):
    """Each row's loss, with its derivatives by the linear predictors and then the extras."""

    loss: Floats
    # By parameter, then by row; and by two parameters, then by row.
    slope: Floats
    curvature: Floats

    @classmethod
    def of_one(cls, loss: Floats, slope: Floats, curvature: Floats) -> "RowTerms":
        return cls(loss, slope[None], curvature[None, None])


class Likelihood:
    """The site's half of a family.

    Its parameters are a coefficient for each term in each linear predictor, and then `extras`.
    """

    predictors = 1
    extras: tuple[str, ...] = ()
    # Whether each row's loss is its own, so that sums over rows add up.
    by_row = True
    # Of a generalised linear model, as named in links.py.
    link: str | None = None
    # Whether the rules need min_cell rows whose outcome is not zero.
    counts_events = False
    # Whether smaller models are fitted too, for likelihood-ratio tests.
    compares_fits = True
    # The names of what `at_fit` gives.
    totals_at_fit: ClassVar[tuple[str, ...]] = ()

    def __init__(self, keys: Any, layout: Layout) -> None:
        self.keys, self.layout = keys, layout
        # A score's weights stand for no trials, and its own analysis judges their spread.
        self.has_own_weights = bool(keys.weights or layout.trials)
        self.weighted = self.has_own_weights or keys.weighted_by is not None

    def check(self, design: Design, table: Table) -> None:
        """Rejects the rows whose outcome it cannot take."""

    def summaries(self) -> Summaries:
        """What, besides the terms, has its sum and sum of squares opened."""
        found: Summaries = {"offset": lambda rows: rows.offset} if self.layout.offsets else {}
        if self.weighted:
            found["weight"] = lambda rows: rows.roles["weights"]
            found["fractional weight"] = lambda rows: np.sign(rows.roles["weights"] % 1)
        return found

    def guarded_summaries(self) -> list[str]:
        """Those that a few people must not dominate, any more than a term."""
        return ["weight"] * self.has_own_weights

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        """Unweighted. `eta` has a row for each linear predictor, without the offset."""
        raise NotImplementedError

    def expected_curvature(self, rows: Block, eta: Floats, extra: Floats) -> Floats:
        """For a family whose errors come from the expected information, and not the observed."""
        raise NotImplementedError

    def at_fit(self, rows: Block, eta: Floats, extra: Floats) -> list[Floats]:
        """Each row's part, weighted, of each of `totals_at_fit`."""
        return []


class Regression(FormulaModel[Sample]):
    # With `by_site`: what each site fits to its own rows.
    own_fit: Any = None

    def __init__(self, keys: RegressionKeys, plan: Plan, likelihood: Likelihood) -> None:
        super().__init__(keys, plan, likelihood.layout)
        self.keys, self.likelihood = keys, likelihood
        self.intercept = self.layout.intercept
        self.names = [INTERCEPT] * self.intercept + self.layout.names
        self.unpenalized = self._unpenalized()
        if keys.screen:
            spared = int(self.unpenalized[self.intercept :].sum())
            self.counted_terms = min(self.width, keys.screen + spared)
        self.screens = self.counted_terms < self.width
        # Errors and tests would ignore a penalty, or the choice that screening made.
        self.has_tests = not (keys.penalized or self.screens)
        self.by_admm = keys.solver == "admm"
        default = admm.MAX_ITERATIONS if self.by_admm else MAX_EVALUATIONS
        self.max_iterations = keys.max_iterations or default
        self.folds = (keys.folds or FOLDS) if keys.cross_validated else 0
        needs_all_rows = self.by_admm or self.folds or keys.cluster or keys.site_intercepts
        self.additive = likelihood.by_row and not needs_all_rows
        self.summaries = likelihood.summaries()
        self.guarded = likelihood.guarded_summaries()
        self.sizes = {"terms": len(self.names), "columns": self.width, "folds": self.folds}
        self.sizes |= {"summaries": len(self.summaries), "guarded": len(self.guarded)}
        iterations = min(100, self.max_iterations)
        self.usual_rounds = iterations + 4 if self.by_admm else 25 if self.folds else 8
        # ADMM opens a Hessian only to find aliased terms and standard errors.
        self.opens_hessian = not (self.by_admm and keys.penalized)
        if self.opens_hessian and not keys.l1 and self.most_parameters > MAX_HESSIAN_TERMS:
            raise PlanError(
                f"The Hessian of {self.most_parameters:,} terms is too large to send; the limit is "
                f'{MAX_HESSIAN_TERMS:,}. Set screen or l1, or use solver = "admm" with l2.'
            )

    def _unpenalized(self) -> Bools:
        """A term is named as a whole, or by one of its coefficients."""
        layout, spared = self.layout, np.zeros(len(self.names), bool)
        spared[: self.intercept] = not self.keys.penalizes_intercept
        owners = list(map(layout.term_name, layout.term_of)) if self.keys.unpenalized else []
        for name in self.keys.unpenalized or ():
            if not any(own := [name in pair for pair in zip(owners, layout.names, strict=True)]):
                raise PlanError(
                    f"unpenalized names {name!r}, which is no term.{nearest(name, owners)}"
                )
            spared[self.intercept :] |= own
        return spared

    def parameters(self, terms: int) -> int:
        return terms * self.likelihood.predictors + len(self.likelihood.extras)

    @property
    def most_parameters(self) -> int:
        return self.parameters(self.counted_terms + self.intercept)

    @property
    def may_be_robust(self) -> bool:
        """Weights that are not whole make the errors robust, unless the plan says not to."""
        by_weights = self.likelihood.weighted and self.keys.robust is None
        return self.has_tests and bool(self.keys.robust or self.keys.cluster or by_weights)

    @cached_property
    def wide_terms(self) -> list[int]:
        """The terms of the formula that have several coefficients, and so a test of their own."""
        columns = Counter(self.layout.term_of).items()
        return [term for term, count in columns if count * self.likelihood.predictors > 1]

    @property
    def refits_terms(self) -> bool:
        """Whether the model is fitted without each wide term, for its likelihood-ratio test."""
        slots = len(self.wide_terms) * triangle_size(self.most_parameters + 1)
        compares = self.has_tests and self.likelihood.compares_fits
        return (
            compares and not (self.keys.cluster or self.keys.weighted_by) and slots <= ROUND_SLOTS
        )

    @property
    def most_fits(self) -> int:
        """The null models aside."""
        if self.folds:
            return (self.folds + 1) * PENALTIES
        return 1 + len(self.wide_terms) * self.refits_terms

    @property
    def most_evaluations(self) -> int:
        nulls = (self.folds + 1) * self.screens + bool(self.folds) + (not self.keys.penalized)
        each = 2 * self.opens_hessian if self.by_admm else self.max_iterations + 1
        # A null model without parameters has nothing to search for.
        each_null = MAX_EVALUATIONS if self.parameters(self.intercept) or self.folds else 1
        return nulls * each_null + self.most_fits * each + 1

    @cached_property
    def measured_columns(self) -> list[int]:
        """The design's columns that hold a measurement. The gate counts the people in the rest."""
        declared = (self.layout.dictionary.get(v.name, UNDECLARED) for v in self.layout.variables)
        counted = [
            variable.levels or len(column.values or ()) == 2
            for variable, column in zip(self.layout.variables, declared, strict=True)
        ]
        parts = enumerate(self.layout.parts)
        return [column for column, own in parts if not all(counted[i] for i, _ in own)]

    @property
    def checks_concentration(self) -> bool:
        return self.rules.min_cell > 1 and bool(self.measured_columns or self.guarded)

    def prepare(self, table: Table) -> Sample:
        design = self.build_design(table)
        self.likelihood.check(design, table)
        if self.likelihood.counts_events:
            events = {"event": np.sign(design.responses["y"])}
            design = replace(design, responses=design.responses | events)
        return Sample(design, self.intercept, self.parameters(1) ** 2)

    def gate_counts(self, rows: Sample) -> Slots:
        doubt = self.checks_concentration and self._may_be_concentrated(rows.design)
        return np.concatenate([super().gate_counts(rows), Flags().pack(doubt)])

    def _may_be_concentrated(self, design: Design) -> bool:
        if design.person is not None or design.matrix.is_large:
            return True
        x, columns = design.x, self.measured_columns
        others = (self.summaries[name](design)[:, None] for name in self.guarded)
        parts = [x if len(columns) == x.shape[1] else x[:, columns], *others]
        return any(concentration.may_be_concentrated(part, self.rules.min_cell) for part in parts)

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        counts, least = super().pass_gate(sites, total[:-1]), self.rules.min_cell
        if self.likelihood.counts_events:
            require_events(counts, self.rules, self.layout.responses["y"].name)
        if counts.people < self.folds * least:
            who = "people" if self.keys.cluster else "rows"
            raise AnalysisRefused(
                f"{counts.people:,} {who} in {self.folds} folds leave fewer than min_cell = "
                f"{least} {who} in a fold. Use fewer folds, or give l1 a number."
            )
        return replace(counts, concentrated=Flags().unpack(total[-1:], {}))
