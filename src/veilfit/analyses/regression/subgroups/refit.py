"""One subgroup column's refit: the model with that column and its interaction with the exposure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from veilfit.analyses.regression.exposure import arms_of, exposure_variables
from veilfit.analyses.regression.family import Family
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.sample import Sample
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.counting import count_people
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan import syntax, variables
from veilfit.plan.formula import columns_of
from veilfit.plan.layout import Layout
from veilfit.privacy.rules import GateCounts, require_sites
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Counts
from veilfit.sums.fields import UNCOUNTED

MOST_LEVELS = 30
# What the main fit alone does.
_NOT_REFITTED = ("exposure", "subgroups", "by_site", "validate", "risk_groups")
_OF_ADMM = ("solver", "rho", "tolerance", "max_iterations")
# On the scale of a log hazard, as good as minus infinity.
_NO_HAZARD = -50.0

Build = Callable[[RegressionKeys], Regression]


class RefitRows(NamedTuple):
    """`level` and `arm` are by row of the main fit. A missing level is one past the last."""

    sample: Sample
    level: Ints
    arm: Ints
    # Whether a number that is taken to be 0 or 1 has another value.
    has_third_value: bool


@dataclass(frozen=True)
class RefitCounts:
    gate: GateCounts
    # By level, the missing one last, and by arm. An exposure that is a measurement has one arm.
    people: Ints


def require_one_effect(layout: Layout, keys: RegressionKeys) -> None:
    exposure = keys.exposure or ""
    position, *others = exposure_variables(layout, exposure)
    variable, terms = layout.variables[position], layout.formula.terms
    if others or variable.knots or [term for term in terms if position in term] != [(position,)]:
        raise PlanError(
            f"subgroups needs {exposure} to have one effect, so it must stand in one term, and in "
            "no interaction or spline. The interaction with each subgroup is added for you."
        )
    if variable.levels and ((position, 0),) in layout.parts:
        raise PlanError(
            f"subgroups compares the levels of {exposure} with the first, so the formula needs its "
            "intercept. Remove the 0 or the -1."
        )
    taken = {exposure: "the exposure", keys.cluster: "the cluster"}
    taken |= dict.fromkeys(columns_of([layout.formula.response]), "part of the outcome")
    for column in filter(taken.get, keys.subgroups or ()):
        raise PlanError(f"subgroups names {column!r}, which is {taken[column]}. Take it out.")


class Refit:
    def __init__(self, main: Regression, column: str, build: Build) -> None:
        layout, keys = main.layout, main.keys
        self.column, self.min_cell = column, main.rules.min_cell
        self.variable = variables.category(syntax.column(column), layout.dictionary)
        self.levels = self.variable.levels
        (position,) = exposure_variables(layout, keys.exposure or "")
        self.arms = arms_of(layout, keys.exposure or "")
        self.exposure = layout.variables[position]
        self.arm_count = len(self.exposure.levels) or (2 if self.arms else 1)
        self.model = build(_refit_keys(keys, layout, position, column))
        family = self.model.likelihood
        assert isinstance(family, Family)
        self.family, family.compares_fits = family, False
        own = self.model.layout.variables
        self.position = own.index(self.variable)
        self.exposure_position = [v.name for v in own].index(self.exposure.name)
        # Small levels are merged, where the gate would refuse them.
        cells = self.model.counted_cells
        cells.crossings = [
            crossing for crossing in cells.crossings if self.variable not in crossing
        ]

    def prepare(self, table: Table, main: Sample) -> RefitRows:
        dictionary, used = self.model.layout.dictionary, main.design.rows
        level = read_variable(self.variable, table, dictionary)[used]
        arm, third = np.zeros(len(used)), False
        if self.arm_count > 1:
            arm = read_variable(self.exposure, table, dictionary)[used]
        if self.arms and (values := self.arms.values):
            arm, third = arm == values[1], not np.isin(arm, values).all()
        level = np.nan_to_num(level, nan=len(self.levels))
        return RefitRows(
            self.model.prepare(table), level.astype(np.int64), arm.astype(np.int64), third
        )

    def gate_counts(self, rows: RefitRows, person: Ints | None) -> Slots:
        places = len(self.levels) + 1
        by_level = count_people(rows.level, places, person)
        cell = rows.level * self.arm_count + rows.arm
        by_arm = count_people(cell, places * self.arm_count, person)
        by_arm[:] = UNCOUNTED if rows.has_third_value else by_arm
        unmerged = self.merged(rows, np.arange(len(self.levels)))
        head = Counts().pack(np.concatenate([[len(unmerged) > 0], by_level, by_arm]))
        return np.concatenate([head, self.model.gate_counts(unmerged)])

    def pass_gate(self, total: Slots) -> RefitCounts | AnalysisRefused:
        places = len(self.levels) + 1
        size = 1 + places * (1 + self.arm_count)
        (sites,), by_level, by_arm = np.split(fixed.decode_counts(total[:size]), [1, 1 + places])
        try:
            require_sites(int(sites), self.model.rules, f"have a row with {self.column}")
            gate = self.model.pass_gate(int(sites), total[size:])
        except AnalysisRefused as refusal:
            return refusal
        return RefitCounts(gate, (by_level if UNCOUNTED in by_arm else by_arm).reshape(places, -1))

    def merged(self, rows: RefitRows, into: Ints) -> Sample:
        """The refit's rows, with each level put `into` another or itself."""
        sample = rows.sample

        def recode() -> Sample:
            return sample.but(matrix=sample.design.matrix.recoded(self.position, into))

        return sample.latest("merged", into.tobytes(), recode)

    def without_cells(self, sample: Sample, rows: RefitRows, into: Ints, cells: Bools) -> Sample:
        """As in the limit, where the coefficients of these cells have run off to infinity."""

        def silence() -> Sample:
            known, design = rows.level < len(self.levels), sample.design
            arm = rows.arm[known] * (cells.shape[1] > 1)
            silent = cells[into[rows.level[known]], arm]
            if self.model.layout.survival:
                return sample.but(offset=design.offset + _NO_HAZARD * silent)
            weights: Floats = design.roles.get("weights", np.ones(len(design))) * ~silent
            return sample.but(roles=design.roles | {"weights": weights})

        return sample.latest("without cells", cells.tobytes(), silence) if cells.any() else sample


def _refit_keys(keys: RegressionKeys, layout: Layout, exposure: int, column: str) -> RegressionKeys:
    nodes = layout.formula.variables
    factors = (i for i, v in enumerate(layout.variables) if v.name == column and v.kind == "factor")
    own = next((_typed(nodes[i]) for i in factors), f"C(`{column}`)")
    fields = type(keys).model_fields
    reset = _NOT_REFITTED + _OF_ADMM * (keys.solver == "admm")
    changes = {key: fields[key].default for key in reset if key in fields}
    formula = f"{keys.formula} + {own} + {_typed(nodes[exposure])}:{own}"
    return keys.model_copy(update=changes | {"formula": formula})


def _typed(node: syntax.Node) -> str:
    return f"`{node.value}`" if node.kind == "column" else node.typed
