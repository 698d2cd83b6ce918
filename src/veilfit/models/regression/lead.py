"""The lead's half of a regression: fit the model beside those that test it, and write it up."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from veilfit.arrays import Bools, Floats, Ints
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Entry, Lead
from veilfit.models.regression import inference, terms, warnings
from veilfit.models.regression.channel import FAILED, Channel, together
from veilfit.models.regression.crossvalidation import cross_validate
from veilfit.models.regression.fitting import Fitting, Pooled
from veilfit.models.regression.queries import Basis
from veilfit.privacy.rules import Counts
from veilfit.solvers import linear
from veilfit.solvers.newton import MAX_HESSIAN_TERMS, Finish, TooManyActive
from veilfit.solvers.problem import NoStart, Solution

# The result lists the ADMM path of this many of the largest coefficients.
_PATHS = 8


@dataclass
class Fit:
    """A fitted model in its basis's units. The basis has no aliased term."""

    channel: Channel
    pooled: Pooled
    beta: Floats
    value: float
    # The loss's Hessian, in an unpenalised fit.
    information: Floats | None
    # Whether Newton reached the optimum, or else went towards an infinite one: see Solution.
    converged: bool
    flattening: Floats | None
    # Whether rows are no independent draws from the likelihood, given their clusters or weights.
    pseudo_likelihood: bool
    # The middle of the sandwich, if errors are to be robust.
    score_products: Floats | None = None
    # Smaller models: without every term under None, and without a wide term under its number.
    without: dict[int | None, Solution] = field(default_factory=dict)

    @property
    def basis(self) -> Basis:
        return self.channel.basis

    @property
    def df_residual(self) -> int:
        return self.pooled.counts.rows - len(self.beta)


class Regression(Fitting):
    @abstractmethod
    def conclude(self, fit: Fit) -> Lead[Entry]:
        """The model's own part of the entry. It may open more sums, and complete `fit`."""

    def dispersion(self, fit: Fit) -> float:
        """What turns the inverse information into a covariance."""
        return 1 / fit.basis.weight

    def likelihood_ratio(self, fit: Fit, smaller_value: float) -> float:
        return 2 * fit.basis.weight * (smaller_value - fit.value)

    def t_df(self, fit: Fit) -> int | None:
        return None

    def is_robust(self, fit: Fit) -> bool:
        return self.sandwich and bool(fit.pseudo_likelihood or self.analysis.robust)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        try:
            return (yield from self.analyse((yield from self.pool(counts, roster))))
        except NoStart:
            raise AnalysisRefused(FAILED) from None
        except TooManyActive:
            raise AnalysisRefused(
                f"Over {MAX_HESSIAN_TERMS:,} terms are non-zero, which makes the Hessian too "
                'large to send. Raise l1, set screen, or use solver = "admm".'
            ) from None

    def analyse(self, pooled: Pooled) -> Lead[Entry]:
        keys = self.analysis
        if pooled.counts.concentrated:
            yield from self.require_spread(pooled)
        everything, varying = yield from self.standardize(pooled)
        reported = (
            (yield from self.screen(everything, varying)) if self.screens else everything.terms
        )
        rows, references = pooled.counts.rows, {}
        if not (keys.penalized or self.screens):
            sums = rows * pooled.mean[self.intercept :]
            references = terms.moved_references(self.layout, rows, sums)
            dropped = terms.reference_columns(self.layout, references) + self.intercept
            reported = np.delete(reported, dropped)
        basis = everything.subset(np.intersect1d(reported, varying))
        channel = yield from self.open_channel(basis)
        entry: Entry = {"formula": keys.formula, "n": rows}
        entry |= {"left_out": pooled.counts.left_out, "solver": keys.solver}
        entry |= {"clusters": pooled.counts.people} if keys.cluster else {}
        without: dict[int | None, Solution] = {}
        doubts = warnings.of_references(self.layout, references)
        if keys.l1 == "cv":
            found = yield from cross_validate(self, channel, pooled, everything)
            solution, doubts = found.path[found.best], warnings.of_validation(self, found)
            entry |= {"l1": found.curve["chosen"], "l2": keys.l2, "cv": found.curve}
            entry["path"] = self.paths(basis, pooled, [fit.beta for fit in found.path])
        elif keys.penalized:
            alone = self.solve(channel, pooled, keys.l1, keys.l2)
            (solution,) = yield from together([alone], self.length)
            entry |= {"l1": keys.l1, "l2": keys.l2}
        else:
            smaller = self.smaller_fits(channel, pooled)
            fits = [self.solve(channel, pooled), *smaller.values()]
            solution, *rest = yield from together(fits, self.length)
            without = dict(zip(smaller, rest, strict=True))
        free = np.delete(np.arange(len(basis.terms)), solution.aliased)
        tested = solution.hessian is not None and not keys.penalized
        information = np.asarray(solution.hessian)[np.ix_(free, free)] if tested else None
        channel = replace(channel, basis=channel.basis.subset(free))
        fit = Fit(
            channel,
            pooled,
            solution.beta[free],
            solution.value,
            information,
            solution.converged,
            solution.flattening,
            pseudo_likelihood=bool(keys.cluster or pooled.average("fractional weight")),
            without=without,
        )
        entry |= {"iterations": solution.iterations, "converged": solution.converged}
        entry |= yield from self.conclude(fit)
        entry |= self.tested(fit, reported) if tested else self.shrunken(fit, reported)
        columns = reported[self.intercept :] - self.intercept
        entry["terms"] = terms.describe(self.layout, columns, references)
        entry["unseen"] = pooled.counts.unseen
        if not keys.penalized:
            constant = np.setdiff1d(reported, basis.terms).tolist()
            entry["constant"] = {self.names[term]: pooled.mean[term] for term in constant}
        if self.screens:
            entry["screened_from"] = len(self.layout.names)
        if self.by_admm:
            entry["admm"] = self.write_up_trace(basis, pooled, solution)
        said = warnings.of_fit(self, entry, solution, reported, basis.terms)
        return entry | {"warnings": said + doubts + entry.get("warnings", [])}

    def formula_terms(self, columns: Ints) -> Ints:
        """The term of the formula that each column belongs to; -1 for the intercept."""
        return np.array([-1] * self.intercept + self.layout.term_of, np.int64)[columns]

    def smaller_fits(self, channel: Channel, pooled: Pooled) -> dict[int | None, Lead[Solution]]:
        rounds = self.null_evaluations if self.by_admm else self.max_iterations + 1
        fits: dict[int | None, Lead[Solution]] = {None: self.solve_null(channel, rounds)}
        owner = self.formula_terms(channel.basis.terms)
        for track, term in enumerate(self.wide_terms * self.refits_terms, 1):
            line = replace(channel, basis=channel.basis.subset(owner != term), track=track)
            fits[term] = self.solve(line, pooled, finish=min(self.finish, Finish.NEAR))
        return fits

    def estimates(self, basis: Basis, beta: Floats) -> Floats:
        """Coefficients, or columns of them, on the data's own scale and less the origin."""
        own = (beta.T * (basis.unit / basis.scale)).T
        if self.intercept:
            own[0] -= basis.centre @ own
        return own

    def on_own_scale(self, basis: Basis, covariance: Floats) -> Floats:
        return self.estimates(basis, self.estimates(basis, covariance).T)

    def separated(self, fit: Fit) -> Bools:
        """The fitted terms that have no finite estimate."""
        if fit.flattening is None:
            return np.zeros(len(fit.beta), bool)
        return self.on_own_scale(fit.basis, fit.flattening).diagonal() > 0

    def tested(self, fit: Fit, reported: Ints) -> Entry:
        assert fit.information is not None
        bread, basis = linear.inverse(fit.information), fit.basis
        clusters = fit.pooled.counts.people if self.analysis.cluster else 0
        if fit.score_products is None:
            kind, covariance = "model", bread * self.dispersion(fit)
        else:
            kind = "cluster" if clusters else "robust"
            covariance = bread @ fit.score_products @ bread
        estimates = self.estimates(basis, fit.beta)
        estimates[: self.intercept] += basis.origin
        at_optimum = fit.converged or fit.flattening is not None
        has_tests = self.has_tests and at_optimum and not 0 < clusters < inference.LEAST_CLUSTERS
        df = clusters - 1 if clusters else self.t_df(fit)
        if has_tests:
            variances = self.on_own_scale(basis, covariance).diagonal()
            table = inference.wald_table(estimates, np.sqrt(np.maximum(variances, 0)), df)
        else:
            table = list(map(inference.estimate_alone, estimates.tolist()))
        separated, owner = self.separated(fit), self.formula_terms(basis.terms)
        found = {t: row for t, row, no in zip(basis.terms, table, separated, strict=True) if not no}

        def tests(term: int | None) -> Entry:
            columns = np.flatnonzero(owner >= 0 if term is None else owner == term)
            wald = ratio = None
            if has_tests and not separated[columns].any():
                wald = inference.wald_test(fit.beta[columns], covariance[np.ix_(columns, columns)])
            smaller = fit.without.get(term)
            likelihood_holds = not (fit.pseudo_likelihood and self.is_robust(fit))
            if has_tests and likelihood_holds and smaller and smaller.at_optimum:
                df = len(fit.beta) - len(smaller.beta) + len(smaller.aliased)
                ratio = inference.chi_squared(self.likelihood_ratio(fit, smaller.value), df)
            wald = inference.by_clusters(wald, clusters - 1) if clusters else wald
            return {"likelihood_ratio": ratio, "wald": wald}

        coefficients = {self.names[t]: found.get(t, inference.estimate_alone()) for t in reported}
        wide = [term for term in self.wide_terms if term in owner]
        entry: Entry = {"se_type": kind, "coefficients": coefficients, "tests": tests(None)}
        entry["term_tests"] = {self.layout.term_name(term): tests(term) for term in wide}
        entry["separated"] = [self.names[term] for term in basis.terms[separated]]
        if df and self.t_df(fit):
            entry["f_test"] = inference.f_test(tests(None)["wald"], df)
        if not (has_tests and fit.converged) or fit.pseudo_likelihood:
            entry |= {"proportional_hazards": {}} if self.layout.survival else {}
        return entry

    def shrunken(self, fit: Fit, reported: Ints) -> Entry:
        estimates = np.zeros(len(self.names))
        estimates[fit.basis.terms] = self.estimates(fit.basis, fit.beta)
        estimates[: self.intercept] += fit.basis.origin
        standardized = estimates * fit.pooled.sd
        standardized[: self.intercept] += fit.pooled.mean @ estimates
        rows = zip(
            *(a.tolist() for a in (reported, estimates[reported], standardized[reported])),
            strict=True,
        )
        return {
            "nonzero": int(np.count_nonzero(estimates[self.intercept :])),
            "coefficients": {self.names[t]: {"estimate": e, "standardized": s} for t, e, s in rows},
        }

    def paths(
        self, basis: Basis, pooled: Pooled, steps: list[Floats], most: int | None = None
    ) -> dict[str, list[float]]:
        """The standardised coefficients that are ever non-zero, or the `most` that end largest."""
        path = np.array(steps) * (basis.unit * pooled.sd[basis.terms] / basis.scale)
        shown = np.flatnonzero(path.any(axis=0) & (basis.terms >= self.intercept))
        if most:
            shown = shown[np.argsort(-np.abs(path[-1, shown]), kind="stable")[:most]]
        return {self.names[basis.terms[term]]: path[:, term].tolist() for term in shown}

    def write_up_trace(self, basis: Basis, pooled: Pooled, solution: Solution) -> Entry:
        trace = solution.trace
        paths = self.paths(basis, pooled, trace.z, _PATHS)
        return {"primal": trace.primal, "dual": trace.dual, "rho": trace.rho, "paths": paths}
