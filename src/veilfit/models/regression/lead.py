"""The lead's half of a regression: standardise, screen, solve, and write up."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, listing
from veilfit.models import moments
from veilfit.models.base import Entry, Lead
from veilfit.models.regression import inference
from veilfit.models.regression.site import Basis, Evaluate, Moments, Propose, RegressionSite, Screen
from veilfit.privacy.rules import Counts
from veilfit.solvers import admm, linear
from veilfit.solvers.newton import MAX_HESSIAN_TERMS, TooManyActive, newton
from veilfit.solvers.problem import Derivatives, NoStart, Penalty, Request, Solution
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

Asked = TypeVar("Asked")
Told = TypeVar("Told")
Result = TypeVar("Result")

_FAILED = (
    "A site could not compute its part of a total. Its steward has been told why. "
    "Very large values or offsets are the usual cause."
)
# The result lists the ADMM path of this many of the largest coefficients.
_PATHS = 8


class Regression(RegressionSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        mean, sd = moments.pooled_moments(required((yield Moments())), counts.rows)
        basis = Basis(np.arange(len(sd)), mean, np.where(sd > 0, sd, 1))
        if self.screens:
            basis = yield from self.screen(basis, sd)
        reported = basis.terms
        basis = basis.subset(sd[basis.terms] > 0)
        trace = admm.Trace()
        try:
            if self.by_admm:
                solution = yield from self.solve_by_admm(basis, counts, roster, trace)
            else:
                solution = yield from self.solve_by_newton(basis)
        except NoStart:
            raise AnalysisRefused(_FAILED) from None
        except TooManyActive:
            raise AnalysisRefused(
                f"Over {MAX_HESSIAN_TERMS:,} terms are non-zero, which makes the Hessian too "
                'large to send. Raise l1, set screen, or use solver = "admm".'
            ) from None
        names = [self.layout.names[term] for term in reported]
        fitted = [self.layout.names[term] for term in basis.terms]
        entry = self.write_up(counts, solution, names, fitted, basis.scale)
        if self.by_admm:
            entry["admm"] = self.write_up_trace(trace, fitted)
        return entry

    def screen(self, basis: Basis, sd: Floats) -> Lead[Basis]:
        score, information = fixed.decode(required((yield Screen(basis)))).reshape(2, -1)
        # Information that is only rounding error would make a large ratio of no score.
        informative = (sd > 0) & (information > 1e-11 * information.max())
        strength = np.zeros(len(sd))
        strength[informative] = np.abs(score[informative]) / np.sqrt(information[informative])
        # Rounded, so that terms which tie exactly are taken by position.
        ranked = np.argsort(-strength.round(10), kind="stable")
        return basis.subset(np.sort(ranked[: self.counted_terms]))

    def penalty(self, sd: Floats) -> Penalty:
        """The plan's penalty, on coefficients of columns divided by `sd`."""
        weight = np.ones(len(sd)) if self.analysis.standardize else 1 / sd
        return Penalty(self.analysis.l1 * weight, self.analysis.l2 * weight**2)

    def solve_by_newton(self, basis: Basis) -> Lead[Solution]:
        start = np.zeros(len(basis.terms))
        solver = newton(self.penalty(basis.scale), start, self.allowance[Evaluate])
        return (yield from over_sums(solver, lambda request: evaluate(basis, request)))

    def solve_by_admm(
        self, basis: Basis, counts: Counts, roster: int, trace: admm.Trace
    ) -> Lead[Solution]:
        everything = np.arange(len(basis.terms))
        aliased = []
        if self.opens_hessian:
            at_zero = yield from evaluate(basis, Request(np.zeros(len(everything)), everything))
            aliased = linear.aliased(required(at_zero).hessian)
        free = np.delete(everything, aliased)
        inner = basis.subset(free)
        # Columns of unlike size slow ADMM, so they stay scaled unless a setting depends on it.
        if not self.analysis.standardize and (self.analysis.rho or self.analysis.tolerance):
            inner = Basis(inner.terms, inner.centre, np.ones(len(free)))
        settings = admm.Settings(
            rho=self.analysis.rho or max(counts.events or counts.rows / 4, roster) / roster,
            adapt=self.analysis.rho is None,
            tolerance=self.analysis.tolerance or admm.TOLERANCE,
            max_iterations=self.max_iterations,
        )
        solver = admm.admm(self.penalty(inner.scale), roster, settings, trace)
        solution = yield from over_sums(solver, lambda asked: propose(inner, asked))

        def standardized(z: Floats) -> Floats:
            beta = np.zeros(len(everything))
            beta[free] = z * (basis.scale[free] / inner.scale)
            return beta

        trace.z = list(map(standardized, trace.z))
        solution = replace(solution, beta=standardized(solution.beta), aliased=aliased)
        if self.opens_hessian:
            at_end = yield from evaluate(basis, Request(solution.beta, everything))
            solution.hessian = required(at_end).hessian
        return solution

    def write_up(
        self, counts: Counts, solution: Solution, names: list[str], fitted: list[str], sd: Floats
    ) -> Entry:
        entry: Entry = {
            "formula": self.analysis.formula,
            "n": counts.rows,
            "left_out": counts.left_out,
            "loglik": -solution.value,
            "solver": self.analysis.solver,
            "iterations": solution.iterations,
            "converged": solution.converged,
            "warnings": self.warnings(solution, names, fitted),
        }
        if self.screens:
            entry["screened_from"] = len(self.layout.names)
        if self.analysis.penalized:
            entry |= {"l1": self.analysis.l1, "l2": self.analysis.l2}
            entry["nonzero"] = int(np.count_nonzero(solution.beta))
            found = inference.penalized_terms(fitted, solution.beta, sd)
            blank = {"estimate": 0.0, "standardized": 0.0}
            entry["coefficients"] = {name: found.get(name, dict(blank)) for name in names}
        else:
            found = inference.tested_terms(fitted, solution, sd)
            entry["coefficients"] = {name: found.get(name, inference.aliased()) for name in names}
        return entry

    def write_up_trace(self, trace: admm.Trace, fitted: list[str]) -> Entry:
        path = np.array(trace.z)
        largest = np.argsort(-np.abs(path[-1]), kind="stable")[:_PATHS]
        paths = {fitted[term]: path[:, term].tolist() for term in largest}
        return {"primal": trace.primal, "dual": trace.dual, "rho": trace.rho, "paths": paths}

    def warnings(self, solution: Solution, names: list[str], fitted: list[str]) -> list[str]:
        found = []
        if constant := sorted(set(names).difference(fitted), key=names.index):
            found.append(
                f"No estimate for {listing(constant)}: the same in every usable row "
                f"(to within {moments.LEAST_SD:g})."
            )
        if solution.aliased:
            found.append(
                f"No estimate for {listing([fitted[term] for term in solution.aliased], 50)}: "
                "aliased with earlier terms, or with the sites or strata."
            )
        if solution.diverging:
            found.append(
                f"The fit has not converged: {listing([fitted[t] for t in solution.diverging])} "
                "may be infinite (separation). Merge levels, drop the term, or set l2."
            )
        elif not solution.converged:
            found.append(
                f"The fit has not converged within max_iterations = {self.max_iterations}, so "
                "its numbers are not the pooled fit's. Raise max_iterations."
            )
        if self.screens and not self.analysis.penalized:
            found.append(
                "These terms were screened on the same rows, so their intervals are too narrow "
                "and their p-values too small."
            )
        return found


def required(total: Told | None) -> Told:
    if total is None:
        raise AnalysisRefused(_FAILED)
    return total


def over_sums(
    solver: Generator[Asked, Told, Result], ask: Callable[[Asked], Lead[Told]]
) -> Lead[Result]:
    """Run a solver whose every request is answered by sealed sums."""
    try:
        asked = next(solver)
        while True:
            asked = solver.send((yield from ask(asked)))
    except StopIteration as stop:
        result: Result = stop.value
        return result


def evaluate(basis: Basis, request: Request) -> Lead[Derivatives | None]:
    total = yield Evaluate(basis, request.beta, request.working)
    return None if total is None else _derivatives(total, len(request.beta), len(request.working))


def propose(basis: Basis, asked: admm.Consensus) -> Lead[admm.Proposals | None]:
    total = yield Propose(basis, asked.z, float(asked.rho))
    if total is None:
        return None
    values = fixed.decode(total)
    return admm.Proposals(float(values[0]), float(values[1]), values[2:])


def _derivatives(total: Slots, terms: int, working: int) -> Derivatives:
    values = fixed.decode(total)
    hessian = np.zeros((working, working))
    upper = np.triu_indices(working)
    hessian[upper] = hessian.T[upper] = values[1 + terms :]
    return Derivatives(float(values[0]), values[1 : 1 + terms], hessian)
