"""A regression's notes and its table of tests."""

from collections.abc import Iterator
from typing import Any

import msgspec

from veilfit.analyses.regression.result import RegressionResult, Tests
from veilfit.display import numbers
from veilfit.display.coefficients import CoefficientView
from veilfit.display.result import Test, known
from veilfit.display.table import TextTable

_TESTS = {"likelihood_ratio": "Likelihood ratio", "wald": "Wald"}
_ERRORS = {
    "robust": "Standard errors are robust (sandwich).",
    "cluster": "Standard errors are robust and allow for clusters.",
}
POOLED_TESTS = "Tests are pooled over the imputations, and p is that of χ²/df in an F distribution."


def fit_notes(view: CoefficientView[Any], result: RegressionResult) -> Iterator[str]:
    iterations = numbers.counted(result.iterations or 0, "iteration")
    if result.separated:
        yield "A term that separates the outcomes has no finite estimate, and is not estimable."
    elif result.converged is False:
        yield f"NOT CONVERGED after {iterations}."
    if result.nonzero is not None:
        terms = len([name for name in result.coefficients if not view.is_intercept(name)])
        screened = f", screened from {result.screened_from:,}," if result.screened_from else ""
        yield (
            f"{result.nonzero:,} of {numbers.counted(terms, 'term')}{screened} "
            f"{'is' if result.nonzero == 1 else 'are'} not zero. "
            "A penalised fit has no intervals or p-values."
        )
    elif not view.has_intervals:
        yield "Intervals are withheld."
    if result.se_type in _ERRORS and view.has_intervals:
        yield _ERRORS[result.se_type]
    if result.pooled_imputations and view.has_intervals:
        yield "FMI: the fraction of information that is missing."
    if result.r_squared is not None:
        name = "Apparent R²" if result.screened_from else "R²"
        yield f"{name} {result.r_squared:.3f}; residual SD {numbers.number(result.sigma)}."
    if test := known(result.f_test):
        degrees = f"{test.df} and {test.df_residual:,} df"
        degrees += ", given the sites" * (view.keys.get("intercepts") == "site")
        yield f"F = {numbers.number(test.f)} on {degrees}, {numbers.p_clause(test.p)}."
    figures = {"log-likelihood": result.loglik, "deviance": result.deviance, "AIC": result.aic}
    shown = [f"{word} {numbers.fixed(v, 2)}" for word, v in figures.items() if isinstance(v, float)]
    if result.converged and not view.private:
        shown.append(f"converged in {iterations}")
    if said := "; ".join(shown):
        yield f"{said[0].upper()}{said[1:]}."


def chi_squared_cells(test: Test) -> list[str]:
    chisq = "" if test.chisq is None else numbers.fixed(test.chisq, 2)
    return [chisq, str(test.df), numbers.p_value(test.p)]


def tests_table(view: CoefficientView[Any], result: RegressionResult) -> TextTable:
    table = TextTable(
        ["Test", "χ²", "df", "p"], [], key="tests", title="Tests of the model and its terms"
    )
    scopes: dict[str | None, Tests] = {None: result.tests or Tests()}
    scopes.update((result.term_tests or {}).items())
    for term, tests in scopes.items():
        if given := {kind: test for kind in _TESTS if (test := getattr(tests, kind))}:
            table.add("Whole model" if term is None else _tested_effect(view, result, term))
        for kind, test in given.items():
            table.add(_TESTS[kind], *chi_squared_cells(test), indent=True)
            table.records.append(
                {"term": term or "GLOBAL", "test": kind, **msgspec.to_builtins(test)}
            )
    if view.keys.get("intercepts") == "site":
        table.notes.append("Every test keeps the sites' intercepts, and tests the terms alone.")
    if result.pooled_imputations:
        table.notes.append(POOLED_TESTS)
    elif df := next((row["df_residual"] for row in table.records if "df_residual" in row), None):
        table.notes.append(
            f"With clusters, p is that of χ²/df in the F distribution on df and {df:,} degrees "
            "of freedom."
        )
    return table


def _tested_effect(view: CoefficientView[Any], result: RegressionResult, term: str) -> str:
    """In `sex + sex:rx` the second term holds all of rx's effect, and not only how it differs."""
    terms = {found.name: set(found.variables) for found in result.terms or ()}
    own = sorted(terms.get(term, ()), key=term.index)
    within = [name for name in own if terms[term] - {name} not in terms.values()]
    if len(own) < 2 or not within:
        return view.labels.term(term)
    tested = " and ".join(view.labels.column(name) for name in own if name not in within)
    groups = " and ".join(map(view.labels.column, within))
    return f"Any effect of {tested}, by {groups}" if tested else f"Any effect of {groups}"
