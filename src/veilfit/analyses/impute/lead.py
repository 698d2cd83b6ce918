"""The lead's half of an imputation. Each round draws one column, and fits the next one's model."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from veilfit.analyses.impute import posterior
from veilfit.analyses.impute.model import Imputation, MissingCounts
from veilfit.analyses.impute.posterior import Posterior
from veilfit.analyses.impute.result import ImputationResult, ImputedColumn, Trace
from veilfit.analyses.impute.rows import Scaling
from veilfit.analyses.impute.sums import (
    CategoryScores,
    CrossProducts,
    Draw,
    ObservedConcentration,
    ObservedMoments,
)
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.numerics.newton import Finish, newton
from veilfit.numerics.problem import Derivatives, NoStart, Penalty
from veilfit.privacy.concentration import is_concentrated
from veilfit.sums import Inputs, Lead, Sum, ask, attempt, together

# The chance that a mixed imputation is said to drift.
_FALSE_ALARM = 0.002
_LEAST_ITERATIONS = 4


class _OneChain(NamedTuple):
    loss: float
    gradient: Floats
    hessian: Floats


class Equation:
    """One incomplete column's model, in every chain."""

    def __init__(self, model: Imputation, column: int, scaling: Scaling, missing: int, rows: int):
        self.model, self.column, self.scaling = model, column, scaling
        self.variable, self.missing, self.observed = (
            model.variables[column],
            missing,
            rows - missing,
        )
        self.theta = np.zeros((model.keys.imputations, model.coefficients(column)))
        self.free = np.ones(self.theta.shape[1], bool)
        # For the first sweep and then each iteration: the mean and the SD of each chain's draws.
        self.trace: list[Floats] = []

    def start(self) -> Lead[None]:
        """A category's model is fitted in full once, so that one step can then keep up with it."""
        if not (self.variable.levels and len(self.free)):
            return

        def evaluate(theta: Floats, working: Ints) -> Lead[Derivatives | None]:
            at = yield from attempt(CategoryScores(self.scaling, self.column, theta[None]))
            return None if at is None else _OneChain(at.loss[0], at.gradient[0], at.hessian[0])

        none = Penalty.none(len(self.free))
        try:
            found = yield from newton(evaluate, none, self.theta[0], finish=Finish.NEAR)
        except NoStart:
            raise AnalysisRefused(Sum.failure) from None
        self.free[found.aliased] = False
        if not found.converged:
            culprits = self.free.copy()
            if found.flattening is not None:
                culprits[self.free] = found.flattening.diagonal() > 0
            raise AnalysisRefused(
                f"The imputation model of {self.variable.name} separates: "
                f"{listing(self.owners(culprits)) or 'a column'} rules out one of its levels for "
                "some rows, so it has no finite fit. Merge rare levels, or leave that column out "
                f"of the imputation. If {self.variable.name} follows from other columns, make it "
                "under [derive]."
            )
        self.theta[:] = found.theta

    def fit(self, undrawn: list[slice]) -> Lead[Posterior]:
        """The model does without the features that are still `undrawn`."""
        used, predictors = np.ones(self.model.width, bool), self.model.predictors(self.column)
        for features in undrawn:
            used[features] = False
        if self.variable.levels:
            at = yield from ask(CategoryScores(self.scaling, self.column, self.theta))
            free = self.free & np.resize(used[predictors], len(self.free))
            found = posterior.of_category(self.theta, at.gradient, at.hessian, free)
        else:
            products = yield from ask(CrossProducts(self.scaling, self.column))
            own = self.variable.features.start
            found = posterior.of_number(
                products * np.outer(used, used), predictors, own, self.observed
            )
        if not undrawn:
            self.theta, self.free = found.estimate, ~found.aliased
        return found

    def draw(self, step: int, found: Posterior) -> Lead[None]:
        root = found.root.reshape(len(found.root), len(self.free) * len(self.free))
        query = Draw(self.scaling, self.column, step, found.estimate, root, found.residuals)
        mean, square = (yield from ask(query)) / self.missing
        centre, scale = query.unit(self.model)
        sd = np.sqrt((square - mean * mean).clip(0) * self.missing / max(self.missing - 1, 1))
        self.trace.append(np.array([centre + scale * mean, scale * sd]))

    def owners(self, coefficients: Bools) -> list[str]:
        """The variables that these coefficients belong to."""
        predictors = self.model.predictors(self.column)
        features = predictors[coefficients.reshape(-1, len(predictors)).any(axis=0)]
        return [
            own.name
            for own in self.model.variables
            if ((features >= own.features.start) & (features < own.features.stop)).any()
        ]


def lead(model: Imputation, inputs: Inputs) -> Lead[ImputationResult]:
    counts = inputs.counts
    assert isinstance(counts, MissingCounts)
    if not counts.incomplete:
        return _written_up(model, counts, [])
    scaling = yield from _pooled_scaling(model, counts)
    equations = [
        Equation(model, model.names.index(name), scaling, counts.missing[name], counts.rows)
        for name in counts.incomplete
    ]
    yield from together([equation.start() for equation in equations])
    owed: list[Lead[Any]] = []
    # A first sweep draws each column from those before it. Columns that are alike and missing
    # together would take many iterations to move away from any fixed start.
    for step, equation in enumerate(equations * (1 + model.keys.iterations)):
        undrawn = [later.variable.features for later in equations[step + 1 :]]
        *_, found = yield from together([*owed, equation.fit(undrawn)])
        owed = [equation.draw(step, found)]
    yield from owed[0]
    return _written_up(model, counts, equations)


def _pooled_scaling(model: Imputation, counts: MissingCounts) -> Lead[Scaling]:
    centre, scale, in_levels = (
        np.zeros(model.width),
        np.ones(model.width),
        np.array(counts.in_levels),
    )
    for column, variable in enumerate(model.variables):
        if variable.levels:
            own = in_levels[model.level_range(column)]
            centre[variable.features] = own[1:] / own.sum()
    scaling = Scaling(centre, scale, (in_levels > 0).astype(np.int64))
    if not model.numbers:
        return scaling
    numbers, root = [model.variables[column] for column in model.numbers], np.ones(model.width)
    for variable, moments in zip(numbers, (yield from ask(ObservedMoments())), strict=True):
        missing = counts.missing.get(variable.name, 0)
        (mean,), (sd,) = moments.mean_and_sd(counts.rows - missing)
        if missing and sd and math.isclose(sd * sd, mean * (1 - mean), rel_tol=1e-9):
            raise AnalysisRefused(
                f"{variable.name} is always 0 or 1, and would be imputed as a measurement. Under "
                f"[columns], declare {variable.name} = {{ values = [0, 1] }}."
            )
        centre[variable.features], scale[variable.features] = mean, sd or 1
        root[variable.features] = math.sqrt(counts.rows - missing)
    if ObservedConcentration in model.allowance:
        query = ObservedConcentration(Scaling(centre, scale * root, scaling.seen), counts.people)
        few = is_concentrated((yield from ask(query)), counts.people, model.rules.min_cell)
        if names := [own.name for own, dominated in zip(numbers, few, strict=True) if dominated]:
            raise AnalysisRefused(
                f"Fewer than min_cell = {model.rules.min_cell} people all but determine "
                f"{listing(names)}, so the models' totals would show their rows. Check for a "
                "mistyped value or a missing code, impute its logarithm, or leave the column out."
            )
    return scaling


# Final figures.
def _written_up(
    model: Imputation, counts: MissingCounts, equations: list[Equation]
) -> ImputationResult:
    columns = {
        name: ImputedColumn(missing, missing / counts.rows, counts.recorded_at[name])
        for name, missing in counts.missing.items()
    }
    warnings = [] if equations else ["No value is missing, so every imputation is the same."]
    seen = np.array(counts.in_levels) > 0
    # A level that nobody has is aliased as a matter of course.
    sparse = {v.name for i, v in enumerate(model.variables) if not seen[model.level_range(i)].all()}
    for equation in equations:
        name, (mean, sd) = equation.variable.name, np.transpose(equation.trace[1:], (1, 2, 0))
        columns[name].method = equation.variable.method
        columns[name].trace = Trace(mean.tolist(), sd.tolist())
        if model.keys.iterations >= _LEAST_ITERATIONS:
            alarm = _FALSE_ALARM / (2 * len(equations))
            columns[name].drifts = _drifts(mean, alarm) or _drifts(sd, alarm)
        aliased = [own for own in equation.owners(~equation.free) if own not in sparse]
        if aliased and name not in sparse:
            warnings.append(
                f"In the rows that have a value of {name}, a term of {listing(aliased)} is "
                "constant or follows from the others, so that model does without it."
            )
    if drifting := [name for name, column in columns.items() if column.drifts]:
        warnings.append(
            f"The draws of {listing(drifting)} were still drifting in the later half of the "
            "iterations, so the chains may not have mixed. Look at the trace, and raise iterations."
        )
    return ImputationResult(
        n=counts.rows,
        left_out=counts.left_out,
        imputations=model.keys.imputations,
        iterations=model.keys.iterations,
        columns=columns,
        derived=model.passive or None,
        warnings=warnings,
    )


def _drifts(figures: Floats, alarm: float) -> bool:
    """A paired t test between the middle iteration and the last. The chains are independent."""
    chains, iterations = figures.shape
    change = figures[:, -1] - figures[:, (iterations - 1) // 2]
    reach = special.stdtrit(chains - 1, 1 - alarm / 2) * change.std(ddof=1) / math.sqrt(chains)
    return bool(abs(change.mean()) > reach + 1e-9 * np.abs(figures).max())
