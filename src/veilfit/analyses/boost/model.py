"""Boosted trees as a plan fixes them, and a site's rows for them."""

from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from veilfit.analyses.boost.alone import scores_alone
from veilfit.analyses.boost.keys import MOST_DEPTH, BoostKeys
from veilfit.analyses.boost.result import Forest
from veilfit.analyses.boost.trees import Rows, Tree, are_sound
from veilfit.analyses.trained import holdout
from veilfit.analyses.trained.gain import record_gain
from veilfit.analyses.trained.holdout import HELD_OUT, TRAINING
from veilfit.analyses.trained.private_sums import Scored
from veilfit.common.arrays import Array, Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.data import hashing
from veilfit.data.design import Design, build_design
from veilfit.data.table import Table
from veilfit.plan import variables
from veilfit.plan.columns import UNDECLARED, level_key
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.plan.start import meanings_of
from veilfit.plan.variables import Variable
from veilfit.privacy.bounds import value_range
from veilfit.sums import SiteContext, require
from veilfit.sums.noisy import PrivateFormulaModel

TREES_IN_A_ROUND = 12
MOST_COLUMNS = 2000


class Part:
    """The training rows or the held-out rows. It keeps their scores under the last trees."""

    def __init__(self, x: Rows, y: Floats, person: Ints | None) -> None:
        self.x, self.y, self.person = x, y, person
        self.shares = holdout.shares_of_people(person, len(y))
        self._trees: list[Tree] = []
        self._summed = np.zeros(len(y))
        self._by_start: Floats | None = None

    def summed(self, trees: list[Tree]) -> Floats:
        if trees[: len(self._trees)] != self._trees:
            self._trees, self._summed = [], np.zeros(len(self.y))
        self.x.add_scores(trees[len(self._trees) :], self._summed)
        self._trees = trees
        return self._summed

    def by_start(self, start: Forest) -> Floats:
        if self._by_start is None:
            self._by_start = start.intercept + self.x.scores(start.trees)
        return self._by_start


@dataclass(frozen=True, eq=False)
class Parts:
    parts: tuple[Part, Part]


@dataclass(frozen=True, eq=False)
class BoostRows(Parts):
    # Of the response alone, since a row that misses a predictor is still used.
    design: Design

    def __len__(self) -> int:
        return len(self.design)


class Ensemble(msgspec.Struct, frozen=True):
    """A model as a query gives it: intercept + factor * (any earlier model + the trees)."""

    intercept: float
    factor: float
    trees: list[Tree]

    def admit(self, model: "Boost") -> None:
        require(len(self.trees) <= TREES_IN_A_ROUND * model.keys.rounds)
        require(are_sound(self.trees, model.variables, model.keys.depth))

    def scored(self, model: "Boost", rows: Parts, part: int) -> Scored:
        own = rows.parts[part]
        summed = own.summed(self.trees)
        if model.start:
            summed = summed + own.by_start(model.start)
        return Scored(self.intercept + self.factor * summed, own.y, own.shares)

    def rescaled(self, model: "Boost", shift: float, factor: float) -> "Ensemble":
        return Ensemble(shift + factor * self.intercept, factor * self.factor, self.trees)


class Boost(PrivateFormulaModel[BoostRows]):
    def __init__(self, keys: BoostKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.keys, layout = keys, self.layout
        if "y" not in layout.responses or not layout.variables:
            raise PlanError("boost needs a response and predictors, as in fraud ~ a + b.")
        if layout.strata or layout.offsets:
            raise PlanError("boost takes no strata() or offset(). Make them plain terms.")
        holdout.require_outside_formula(keys.holdout, layout.formula.columns)
        self.variables = tree_variables(layout)
        if len(self.variables) > MOST_COLUMNS:
            raise PlanError(
                f"boost takes up to {MOST_COLUMNS:,} columns, not {len(self.variables):,}. They "
                "share one budget, so fewer give a better model."
            )
        self.response, self.holds_out = layout.responses["y"], keys.holdout != 0
        self.family = keys.family or self._family()
        self.logistic = self.family == "logistic"
        self.bounds = (0.0, 1.0) if self.logistic else value_range(self.response.node, plan.columns)
        self.start = self._read_start(plan)

    def _family(self) -> str:
        column = self.layout.dictionary.get(self.response.name, UNDECLARED)
        if self.response.kind != "number" or set(map(level_key, column.categories)) == {0, 1}:
            return "logistic"
        if column.bounds == [0, 1]:
            raise PlanError(
                f"{self.response.name} lies between 0 and 1, which could be a class or a "
                'fraction. Set family = "logistic" or family = "linear".'
            )
        is_bare = self.response.node.kind == "column" and not (column.bounds or column.categories)
        return "logistic" if is_bare else "linear"

    def _read_start(self, plan: Plan) -> Forest | None:
        if not (earlier := self.keys.start_from):
            return None
        forest = earlier.read(Forest)
        earlier.require_same(
            self.keys.formula, terms_of(self.variables), forest.family, self.family
        )
        earlier.require_same_meanings(
            meanings_of(self.layout.formula, plan.model_dump(include={"derive", "columns"}))
        )
        if not are_sound(forest.trees, self.variables, MOST_DEPTH):
            raise PlanError("The trees in start_from are damaged. Name its result.json again.")
        return forest

    @property
    def cautions(self) -> list[str]:
        start = self.keys.start_from
        return [*super().cautions, *(start.cautions(private=True) if start else ())]

    def bounded(self, scores: Floats) -> Floats:
        return scores if self.logistic else scores.clip(*self.bounds)

    def prepare(self, table: Table) -> BoostRows:
        table, layout, remarks = self.clipped(table)
        design = replace(build_design(layout.restricted([]), table), remarks=remarks)
        if self.logistic:
            holdout.require_classes(table, design, self.response.name)
        x, y = Rows.read(self.variables, table, layout.dictionary), design.responses["y"]
        x = x.take(design.rows) if design.left_out else x
        content = partial(_content, x, design)
        held_out = holdout.held_out_rows(self.keys.holdout, layout, table, design, content)

        def part(own: Array) -> Part:
            return Part(x.take(own), y[own], None if design.person is None else design.person[own])

        return BoostRows((part(np.flatnonzero(~held_out)), part(np.flatnonzero(held_out))), design)

    def scored_by_start(self, new: Ensemble, rows: Parts, part: int) -> Scored:
        assert self.start
        own = rows.parts[part]
        return Scored(own.by_start(self.start), own.y, own.shares)

    def compare_with_own(self, rows: Parts, fitted: Ensemble, site: SiteContext) -> None:
        """For the steward. The site's answer does not depend on whether this succeeds."""
        if not self.holds_out:
            return
        training, held_out = rows.parts[TRAINING], rows.parts[HELD_OUT]
        alone = partial(scores_alone, training.x, training.y, held_out.x, self.logistic)
        record_gain(
            site,
            held_out.y,
            held_out.person,
            self.logistic,
            shared=lambda: self.bounded(fitted.scored(self, rows, HELD_OUT).scores),
            alone=alone if len(training.y) else None,
        )


def tree_variables(layout: Layout) -> dict[str, Variable]:
    """Trees find curves and interactions themselves, so a spline is just its number."""
    found = [
        variables.quantity(own.node, layout.dictionary) if own.kind == "spline" else own
        for own in layout.variables
    ]
    return {own.name: own for own in found}


def terms_of(used: dict[str, Variable]) -> list[str]:
    return [name + " (levels)" * (own.kind == "factor") for name, own in used.items()]


def _content(x: Rows, design: Design) -> holdout.Content:
    """By name, so that the order of the formula's terms moves nobody."""
    columns = [x.columns[name].astype(np.float64, copy=False) for name in sorted(x.columns)]
    columns.append(design.responses["y"])
    return hashing.content_hashes(columns, len(design)), columns
