"""How a regression is shown. A family's own view gives its words, and any table of its own."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from veilfit.analyses.regression import tables
from veilfit.analyses.regression.by_site.chart import site_charts
from veilfit.analyses.regression.by_site.view import site_sentences, site_tables
from veilfit.analyses.regression.charts import solver_charts
from veilfit.analyses.regression.effects import view as effects
from veilfit.analyses.regression.inference import barnard_rubin, wald_table
from veilfit.analyses.regression.mixed.view import random_sentences, random_tables
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.subgroups import view as subgroups
from veilfit.analyses.regression.subgroups.chart import subgroup_charts
from veilfit.analyses.validation.display import PredictionDisplay
from veilfit.common.errors import PlanError, VeilfitError, listing, nearest
from veilfit.display import numbers
from veilfit.display.coefficients import CoefficientView
from veilfit.display.forest import forest_charts, whole_forest
from veilfit.display.result import Result
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import by_row
from veilfit.display.weights import TAKEN_AS_KNOWN, WeightedView
from veilfit.plan.layout import INTERCEPT

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", bound=RegressionResult)
_ERRORS = {"model": "model-based", "robust": "robust (HC0)", "cluster": "cluster-robust (HC0)"}


class RegressionView(WeightedView[R], CoefficientView[R]):
    result_type: ClassVar[type[Result]] = RegressionResult

    def mean(self, eta: Any) -> Any:
        """Of the outcome, from the linear predictor."""
        return eta

    @property
    def penalized(self) -> bool:
        return self.result.nonzero is not None

    @property
    def selected(self) -> bool:
        """Whether the rows that measure the fit also chose its terms."""
        return self.penalized or self.result.screened_from is not None

    @property
    def characters(self) -> str:
        names = "".join([*(self.result.by_site or ()), *self._validation.sites])
        return "".join(sorted(c for c in {*super().characters, *names} if not c.isascii()))

    @cached_property
    def _validation(self) -> PredictionDisplay:
        return PredictionDisplay(self, self.result.validation, self.result.risk_groups)

    def references(self) -> dict[str, str | None]:
        alone = (term for term in self.result.terms or () if len(term.variables) == 1)
        return {term.variables[0]: term.reference for term in alone}

    def tables(self) -> list[TextTable]:
        if self.result.pooled_withheld:
            return site_tables(self)
        notes = [*tables.fit_notes(self, self.result), *self.own_notes()]
        others = [effects.table(self, self.result), *site_tables(self)]
        others += [comparison.table() for comparison in subgroups.comparisons(self)]
        others += [
            *random_tables(self, self.result),
            tables.tests_table(self, self.result),
            *self.own_tables(),
            *self._validation.tables(),
        ]
        return [self.coefficient_table(notes), *(table for table in others if table.rows)]

    def own_notes(self) -> Iterator[str]:
        yield from ()

    def own_tables(self) -> list[TextTable]:
        return []

    def own_charts(self) -> list[Chart]:
        return []

    def charts(self) -> list[Chart]:
        return self._charts_after(list(forest_charts(self)))

    def plots(self) -> list[Chart]:
        """A forest plot is not cut into pages."""
        return self._charts_after([whole_forest(self)] if next(forest_charts(self), None) else [])

    def _charts_after(self, forest: list[Chart]) -> list[Chart]:
        if self.result.pooled_withheld:
            return list(site_charts(self))
        return [
            *forest,
            *subgroup_charts(self),
            *site_charts(self),
            *self.own_charts(),
            *self._validation.charts(),
            *solver_charts(self, self.result),
        ]

    def records(self) -> dict[str, list[Record]]:
        return {"cv": by_row(self.result.cv), **self._validation.records()}

    def equation(self) -> str | None:
        from veilfit.analyses.regression.equation import equation

        return None if self.result.pooled_withheld else equation(self, self.result)

    def particulars(self) -> list[str]:
        result = self.result
        sizes = {"l1": result.l1, "l2": result.l2}
        found = [f"outcome {result.outcome}"] * bool(result.outcome) + self.specification()
        return found + [f"{key} = {size:.4g}" for key, size in sizes.items() if size]

    def specification(self) -> list[str]:
        """What sets this fit apart from the plain one, in words that follow a comma."""
        found = []
        if self.result.random:
            found.append("with random effects")
        if method := self.result.method:
            found.append(f"as a {method}" if method.endswith("model") else f"by {method}")
        if self.keys.get("intercepts") == "site":
            found.append("with an intercept for each site")
        column = self.keys.get("weights")
        weights = self.labels.bare(column) if column else self.weights
        return [*found, f"weighted by {weights}"] if weights else found

    def reasons_left_out(self) -> list[str]:
        weighted = self.keys.get("weights") or self.result.trials
        return super().reasons_left_out() + ["a weight of 0"] * bool(weighted)

    def sentences(self) -> Iterator[str]:
        result = self.result
        yield ", ".join([f"{self.title} was fitted", *self.specification()]) + "."
        if result.pooled_withheld:
            yield from site_sentences(self)
            return
        yield from self.own_sentences()
        yield from random_sentences(self, result)
        if result.screened_from:
            kept = len(result.coefficients.keys() - {INTERCEPT})
            yield f"{result.screened_from:,} terms were screened to {kept:,} by pooled score tests."
        yield from self._penalty_sentences()
        if result.separated:
            yield f"No finite estimate exists for {listing(result.separated)} (separation)."
        elif not self.private:
            solver = "consensus ADMM" if result.solver == "admm" else "Newton's method"
            ending = "converged in" if result.converged else "had not converged after"
            iterations = numbers.counted(result.iterations or 0, "iteration")
            yield f"The fit, by {solver}, {ending} {iterations}."
        elif result.converged is False:
            yield "The fit had not come to rest when its fixed number of rounds ran out."
        if self.private and any(term.estimate is None for term in self.coefficients.values()):
            yield "Estimates that the privacy noise left unreliable were withheld."
        if self.has_intervals:
            yield self._interval_sentence()
            if result.pooled_imputations:
                yield "Joint Wald tests were pooled by the D1 method."
            yield from [TAKEN_AS_KNOWN] * bool(self.weights)
        yield from effects.sentences(self, result)
        yield from subgroups.sentences(self)
        yield from site_sentences(self)
        yield from self._validation.sentences()

    def own_sentences(self) -> Iterator[str]:
        yield from ()

    def _penalty_sentences(self) -> Iterator[str]:
        result = self.result
        if sizes := {key: size for key, size in (("l1", result.l1), ("l2", result.l2)) if size}:
            kind = "An elastic-net" if len(sizes) == 2 else "A lasso" if result.l1 else "A ridge"
            given = ", ".join(f"{key} = {size:.4g}" for key, size in sizes.items())
            scale = "standardised" if self.keys.get("standardize", True) else "unscaled"
            spared = f", except {listing(names)}" if (names := self.keys.get("unpenalized")) else ""
            yield f"{kind} penalty ({given}) was applied to the {scale} terms{spared}."
        if result.cv:
            rule = "for the least error"
            if self.keys.get("l1") == "1se":
                rule = "as the largest within one standard error of the least error"
            yield f"l1 was chosen {rule} in {result.cv.folds}-fold cross-validation."
            if result.screened_from and self.document.get("revision"):
                yield "Screening was repeated within each fold."

    def _interval_sentence(self) -> str:
        if self.private:
            return "The 95% intervals allow for the privacy noise."
        kind, reference = self.result.se_type or "model", "Wald's method"
        if count := self.result.pooled_imputations:
            reference = f"Rubin's rules over {count} imputations, with Barnard and Rubin's df,"
        elif self.t_df:
            reference = f"the t distribution on {self.t_df:,} degrees of freedom"
        by = f", clustered by {self.labels.bare(self.keys['cluster'])}" if kind == "cluster" else ""
        errors = f"{_ERRORS[kind]} standard errors{by}"
        return f"The 95% intervals and two-sided p-values use {reference} and {errors}."

    @property
    def t_df(self) -> int | None:
        """Version 0.1.0 used t for a linear model alone, and did not say so."""
        result = self.result
        if result.pooled_imputations:
            return None
        return result.t_df or (result.df_residual if result.model == "linear" else None)

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        from veilfit.analyses.regression.predict import linear_predictor

        kind = self.prediction_type(type, times, "response", "link")
        eta = linear_predictor(self, self.result, rows).eta
        return pd.Series(eta if kind == "link" else self.mean(eta), rows.index, name=kind)

    def predictors(self, with_strata: bool = False) -> list[str]:
        from veilfit.analyses.regression.predict import needed_columns, prediction_layout

        layout = prediction_layout(self, with_strata)
        if self.selected and not hasattr(self.result, "outcomes"):
            layout = layout.restricted(needed_columns(self.result, layout))
        return layout.formula.columns

    @property
    def classes(self) -> list[Any] | None:
        from veilfit.analyses.regression.predict import outcome_classes

        return outcome_classes(self) if self.ratio == "Odds ratio" else None

    def outcome(self) -> str | None:
        return self.result.outcome or super().outcome()

    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        if self.result.covariance is None:
            raise VeilfitError(
                "This fit has no covariance. A penalised, screened, private or trained fit has "
                "none, nor one whose intervals are withheld, nor a result of version 0.1.0."
            )
        names = list(self.coefficients)
        return pd.DataFrame(self.result.covariance, names, names, dtype=float)

    def contrast(self, weights: Mapping[str, float]) -> "pd.Series[float]":
        import pandas as pd

        covariance, known_names = self.covariance(), list(self.coefficients)
        if isinstance(weights, pd.Series):
            weights = weights.to_dict()
        if not isinstance(weights, Mapping) or not all(
            isinstance(w, Real) and math.isfinite(w) for w in weights.values()
        ):
            raise VeilfitError('Give contrast a number for each coefficient, as in {"age": 10}.')
        for name in weights.keys() - set(known_names):
            raise VeilfitError(
                f"The fit has no coefficient {name!r}.{nearest(str(name), known_names)}"
            )
        names = [name for name, weight in weights.items() if weight]
        estimates = np.array([self.coefficients[name].estimate for name in names], float)
        if not names or np.isnan(estimates).any():
            raise VeilfitError(
                "A contrast needs weights that are not zero, on estimated coefficients."
            )
        along = np.array([weights[name] for name in names], float)
        variance = along @ covariance.loc[names, names].to_numpy() @ along
        if np.isnan(variance):
            raise VeilfitError(
                "A covariance of these terms is withheld: one of them may have under min_cell "
                "people in common with another term, or apart from it. Merge levels."
            )
        df: float | None = self.t_df
        if count := self.result.pooled_imputations:
            between = pd.DataFrame(self.result.between_covariance, known_names, known_names, float)
            share = along @ between.loc[names, names].to_numpy() @ along / variance
            df = float(barnard_rubin(share, count, self.result.complete_df or 1))
        (found,) = wald_table(np.array([along @ estimates]), np.sqrt([variance]), df)
        figures = {key: getattr(found, key) for key in ("estimate", "se", "lower", "upper", "p")}
        return pd.Series(figures | self.ratios_of(found), dtype=float)

    def prediction_type(self, given: str | None, times: Any, *types: str) -> str:
        """The first of `types` is the default."""
        if self.result.pooled_withheld:
            raise VeilfitError("The fit to all rows is withheld, so this result predicts nothing.")
        kind = "link" if given == "lp" else types[0] if given is None else given
        if kind not in types:
            raise PlanError(f"This model predicts the types {listing(types)}, not {given!r}.")
        if times is not None and kind != "survival":
            raise PlanError('times goes with type="survival".')
        return kind
