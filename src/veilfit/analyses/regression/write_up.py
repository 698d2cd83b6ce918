"""From a fit to its entry in the result. Nothing here decides a query."""

import numpy as np

from veilfit.analyses.regression import inference, pairs, terms
from veilfit.analyses.regression.crossvalidation import Validated
from veilfit.analyses.regression.doubts import doubts, unconverged_folds
from veilfit.analyses.regression.family import Fit
from veilfit.analyses.regression.fitting import Fitter
from veilfit.analyses.regression.result import AdmmTrace, RegressionResult, Tests
from veilfit.analyses.regression.sample import Basis
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import listing
from veilfit.display.result import UNSET, Estimate, Figure
from veilfit.numerics import exact
from veilfit.sums import moments

# The result lists the ADMM path of this many of the largest coefficients.
_PATHS = 8


class WriteUp:
    """`fitted` is the basis that the solver had, and `reported` the terms that the result lists."""

    def __init__(
        self,
        fitter: Fitter,
        fit: Fit,
        fitted: Basis,
        reported: Ints,
        references: dict[int, int],
        validated: Validated | None,
    ) -> None:
        model, counts = fitter.model, fitter.pooled.counts
        self.fitter, self.model, self.family, self.fit = fitter, model, fitter.family, fit
        self.fitted, self.reported, self.validated = fitted, reported, validated
        self.references = references
        self.clusters = counts.people if model.keys.cluster else None
        self.result = self.family.result_type(
            formula=model.keys.formula,
            n=counts.rows,
            left_out=counts.left_out,
            clusters=self.clusters,
            solver=model.keys.solver,
            iterations=fit.solution.iterations,
            converged=fit.solution.converged,
            coefficients={},
            terms=terms.describe(
                model.layout, reported[model.intercept :] - model.intercept, references
            ),
            unseen=counts.unseen,
            screened_from=model.width if model.screens else None,
        )

    def finish(self) -> RegressionResult:
        """Once the family has concluded."""
        result, keys = self.result, self.model.keys
        if keys.penalized:
            result.l1, result.l2 = (keys.l1 if isinstance(keys.l1, float) else None), keys.l2
            self._write_shrunken()
        else:
            constant = np.setdiff1d(self.reported, self.fitted.terms)
            result.constant = {
                self.model.names[t]: float(self.fit.pooled.mean[t]) for t in constant
            }
            self._write_tested()
        if keys.weighted_by:
            # A score's weights make no likelihood.
            result.loglik = result.deviance = result.null_deviance = result.aic = UNSET
        if self.validated:
            result.cv, result.l1 = self.validated.curve, self.validated.curve.chosen
            result.path = self._paths([fit.theta for fit in self.validated.path])
        if self.model.by_admm:
            trace = self.fit.solution.trace
            result.admm = AdmmTrace(
                self._paths(trace.z, _PATHS), [*trace.primal], [*trace.dual], trace.rho
            )
        result.warnings[:0] = [
            *self._missing_estimates(),
            *doubts(self.model, result, self.references),
        ]
        if self.validated and not self.validated.converged:
            result.warnings.append(unconverged_folds(self.model))
        return result

    def names(self, which: Ints) -> list[str]:
        return self.family.coefficient_names([self.model.names[term] for term in which])

    def on_own_scale(self, theta: Floats) -> Floats:
        """Parameters, or columns of them, on the data's own scale and less the origin."""
        basis, predictors = self.fit.basis, self.family.predictors
        slopes, extras = np.split(theta, [predictors * len(basis.terms)])
        blocks = [
            (block.T * (basis.unit / basis.scale)).T for block in np.split(slopes, predictors)
        ]
        centring = [exact.matmul(basis.centre, block) for block in blocks]
        for block, own in zip(blocks, centring, strict=True):
            block[: self.model.intercept] -= own
        return np.concatenate(
            [*blocks, self.family.extras_on_own_scale(basis, extras, centring[0])]
        )

    def _estimates(self) -> Floats:
        is_intercept = self.fitter.by_parameter(self.fit.basis.terms < self.model.intercept)
        return self.on_own_scale(self.fit.theta) + self.fit.basis.origin * is_intercept

    def _covariance_on_own_scale(self, covariance: Floats) -> Floats:
        return self.on_own_scale(self.on_own_scale(covariance).T)

    def _write_tested(self) -> None:
        fit, result, names = self.fit, self.result, self.names(self.fit.basis.terms)
        assert fit.information is not None
        bread = inference.inverse(fit.information)
        covariance, result.se_type = bread * fit.dispersion, "model"
        if fit.marginal_covariance is not None:
            covariance = fit.marginal_covariance
        elif fit.score_products is not None:
            covariance = bread @ fit.score_products @ bread
            result.se_type = "cluster" if self.clusters else "robust"
        separated = np.zeros(len(fit.theta), bool)
        if fit.solution.flattening is not None:
            separated = self._covariance_on_own_scale(fit.solution.flattening).diagonal() > 0
        result.separated = [name for name, lost in zip(names, separated, strict=False) if lost]

        estimates, own = np.where(separated, np.nan, self._estimates()), None
        errors = np.full(len(estimates), np.nan)
        if self._has_tests:
            fit.covariance, own = covariance, self._covariance_on_own_scale(covariance)
            own[separated] = own[:, separated] = np.nan
            errors = np.sqrt(own.diagonal().clip(0))
            result.t_df = self.clusters - 1 if self.clusters else fit.t_df
        table = inference.wald_table(estimates, errors, result.t_df)
        found = dict(zip(names, table, strict=False))
        result.coefficients = {
            name: found.get(name, Estimate()) for name in self.names(self.reported)
        }
        if own is not None:
            result.covariance = self._reported_covariance(own, names).tolist()

        layout = self.model.layout
        owner = self.fitter.by_parameter(terms.owners(layout, fit.basis.terms), -1)
        result.tests, result.term_tests = self._tests(None, owner >= 0, covariance, separated), {}
        for term in np.intersect1d(self.model.wide_terms, owner).astype(int).tolist():
            tests = self._tests(term, owner == term, covariance, separated)
            result.term_tests[layout.term_name(term)] = tests
        if fit.t_df:
            pairs.refuse_near_twins(self.model, fit)
            result.f_test = inference.f_test(result.tests.wald, result.t_df or 0)
        self.family.write_up(fit, result, table[len(names) :], own)

    def _reported_covariance(self, covariance: Floats, names: list[str]) -> Floats:
        """In the order of the coefficients."""
        hidden = self.fitter.by_parameter(pairs.in_small_cells(self.model, self.fit)) > 0
        withheld = (hidden | hidden[:, None]) & ~np.eye(len(hidden), dtype=bool)
        # An aliased or constant term has the row of nulls that is added here.
        shown = np.pad(np.where(withheld, np.nan, covariance), (0, 1), constant_values=np.nan)
        places = {name: place for place, name in enumerate(names)}
        order = [places.get(name, -1) for name in self.result.coefficients]
        return shown[np.ix_(order, order)]

    @property
    def _has_tests(self) -> bool:
        enough = self.clusters is None or self.clusters >= inference.LEAST_CLUSTERS
        return self.model.has_tests and self.fit.solution.at_optimum and enough

    def _tests(self, term: int | None, which: Bools, covariance: Floats, separated: Bools) -> Tests:
        fit, tests = self.fit, Tests()
        if not self._has_tests:
            return tests
        if not separated[which].any():
            df = self.clusters and self.clusters - 1
            # In the data's own units, which are the same in every imputation.
            unit = self.fitter.by_parameter(fit.basis.unit / fit.basis.scale)[which]
            own = covariance[np.ix_(which, which)] * np.outer(unit, unit)
            tests.wald = inference.wald_test(fit.theta[which] * unit, own, df)
        smaller = fit.without.get(term)
        if smaller and smaller.at_optimum and not (fit.pseudo_likelihood and fit.robust):
            df = len(fit.theta) - len(smaller.theta) + len(smaller.aliased)
            tests.likelihood_ratio = inference.chi_squared(
                self.family.likelihood_ratio(fit, smaller.loss), df
            )
        return tests

    def _write_shrunken(self) -> None:
        pooled = self.fit.pooled
        intercept = self.model.intercept
        predictors = self.family.predictors
        slopes, extras = np.split(self._estimates(), [predictors * len(self.fit.basis.terms)])
        estimates = np.zeros((predictors, len(self.model.names)))
        estimates[:, self.fit.basis.terms] = slopes.reshape(predictors, -1)
        standardized = estimates * pooled.sd
        standardized[:, :intercept] += (estimates @ pooled.mean)[:, None]
        own, scaled = (
            values[:, self.reported].ravel().tolist() for values in (estimates, standardized)
        )
        self.result.nonzero = int(np.count_nonzero(estimates[:, intercept:]))
        self.result.coefficients = {
            name: Estimate.alone(estimate, size)
            for name, estimate, size in zip(self.names(self.reported), own, scaled, strict=True)
        }
        self.family.write_up(self.fit, self.result, list(map(Estimate, extras.tolist())), None)

    def _paths(self, steps: list[Floats], most: int | None = None) -> dict[str, list[Figure]]:
        """The standardised coefficients that are ever non-zero, or the `most` that end largest."""
        basis, names = self.fitted, self.names(self.fitted.terms)
        sizes = basis.unit * self.fit.pooled.sd[basis.terms] / basis.scale
        path = np.array(steps) * self.fitter.by_parameter(
            sizes * (basis.terms >= self.model.intercept)
        )
        shown = np.flatnonzero(path.any(axis=0))
        if most:
            shown = shown[np.argsort(-np.abs(path[-1, shown]), kind="stable")[:most]]
        return {names[place]: path[:, place].tolist() for place in shown}

    def _missing_estimates(self) -> list[str]:
        found = []
        if constant := self.names(np.setdiff1d(self.reported, self.fitted.terms)):
            found.append(
                f"No estimate for {listing(constant, 50)}: the same in every usable row "
                f"(to within {moments.LEAST_SD:g})."
            )
        if aliased := self.names(np.setdiff1d(self.fitted.terms, self.fit.basis.terms)):
            strata = ", or with the sites or strata" * (not self.family.by_row)
            strata += ", or with the sites" * self.model.keys.site_intercepts
            advice = " Centre a column before taking its powers." * ("^" in self.model.keys.formula)
            found.append(
                f"No estimate for {listing(aliased, 50)}: aliased with earlier terms{strata}."
                + advice
            )
        return found
