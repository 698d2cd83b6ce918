"""A view of any model that has coefficients: their table, and what its forest plot needs."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from veilfit.display import numbers
from veilfit.display.result import Estimate, known
from veilfit.display.table import Record, TextTable
from veilfit.display.view import R, View
from veilfit.plan.layout import INTERCEPT

if TYPE_CHECKING:
    import pandas as pd

_RATIO_LIMITS = "ratio_lower", "ratio_upper"


class Line(NamedTuple):
    """A row of the coefficient table and of the forest plot. A heading has no `term`."""

    label: str
    term: str | None = None
    indent: bool = False
    reference: bool = False


class CoefficientView(View[R]):
    # What the exponential of a coefficient is called, if it means anything.
    ratio: str | None = None

    @property
    def coefficients(self) -> dict[str, Estimate]:
        return getattr(self.result, "coefficients", None) or {}

    @property
    def penalized(self) -> bool:
        return False

    @property
    def has_intervals(self) -> bool:
        return any(term.lower is not None for term in self.coefficients.values())

    @property
    def effect_title(self) -> str:
        return (self.ratio or "Coefficient") + " (95% CI)" * self.has_intervals

    def references(self) -> dict[str, str | None]:
        """By column, the level that the fit compares the others with, where it says so."""
        return {}

    def is_intercept(self, term: str | None) -> bool:
        return term == INTERCEPT

    def label_of(self, term: str) -> str:
        return self.labels.term(term)

    def lines(self) -> Iterator[Line]:
        return self.lines_of(self.coefficients)

    def lines_of(self, terms: dict[str, Estimate]) -> Iterator[Line]:
        """A factor's levels stand under its name. A penalised fit's zeros are left out."""
        labels, stated = self.labels, self.references()
        sparse = self.penalized and not self.private
        for column, names in groupby(terms, lambda name: (labels.level_of(name) or [None])[0]):
            group = list(names)
            shown = [name for name in group if terms[name].estimate or not sparse]
            levels = {f"{column}[{own}]": own for own in labels.levels(column)} if column else {}
            absent = levels.keys() - set(group)
            # Where the first level has no rows, the fit names the level that stands in for it.
            references = (
                {f"{column}[{stated[column]}]"} & levels.keys() if column in stated else absent
            )
            # After screening, the levels that are absent are not one reference.
            if column is None or not shown or len(absent) > 1:
                yield from (Line(labels.term(name), name) for name in shown)
            elif self.terse and not labels.has_words(column):
                yield from (Line(name, name, reference=name in references) for name in levels)
            else:
                yield Line(labels.column(column))
                for name, level in levels.items():
                    yield Line(labels.level(column, level), name, True, name in references)

    def estimate_of(self, line: Line) -> Estimate:
        return self.coefficients.get(line.term or "", Estimate())

    def effect(self, line: Line) -> str:
        term = self.estimate_of(line)
        if line.term is None or line.reference:
            return "Reference" * line.reference
        if term.estimate is None:
            return "Withheld" if self.private else "Not estimable"
        if self.ratio is None:
            return numbers.interval(term.estimate, term.lower, term.upper)
        return (
            ""
            if self.is_intercept(line.term)
            else numbers.ratio(term.estimate, term.lower, term.upper)
        )

    def coefficient_table(self, notes: list[str]) -> TextTable:
        terms = self.coefficients.values()
        columns = {"estimate": "Coefficient"} if self.ratio else {}
        for key, title in (("se", "SE"), ("standardized", "Standardised"), ("fmi", "FMI")):
            if any(known(getattr(term, key)) is not None for term in terms):
                columns[key] = title
        tested = any(term.p is not None for term in terms)
        table = TextTable(
            ["Characteristic", self.effect_title, *["p"] * tested, *columns.values()],
            [],
            notes,
            key="coefficients",
            title=f"{self.ratio or 'Coefficient'}s",
            records=list(map(self._record, self.coefficients)),
        )
        for line in self.lines():
            term = self.estimate_of(line)
            others = (numbers.number(known(getattr(term, key))) for key in columns)
            cells = self.effect(line), *[numbers.p_value(term.p)] * tested, *others
            table.add(line.label, *cells, indent=line.indent)
        return table

    def _record(self, name: str) -> Record:
        term = self.coefficients[name]
        ratios = self.ratios_of(Estimate() if self.is_intercept(name) else term)
        if "lower" not in (figures := self.entry["coefficients"][name]):
            ratios = {key: value for key, value in ratios.items() if key not in _RATIO_LIMITS}
        return {"term": name, "label": self.label_of(name), **figures, **ratios}

    def ratios_of(self, term: Estimate) -> dict[str, float | None]:
        if not self.ratio:
            return {}
        keys = self.ratio.lower().replace(" ", "_"), *_RATIO_LIMITS
        return dict(
            zip(keys, map(numbers.exp, (term.estimate, term.lower, term.upper)), strict=True)
        )

    def summary(self) -> "pd.DataFrame":
        if not self.coefficients:
            return super().summary()
        import pandas as pd

        terms = pd.DataFrame(list(map(self._record, self.coefficients)))
        return terms.drop(columns="label").set_index("term").astype(float)


def estimates_table(key: str, title: str, heading: str, rows: dict[str, Estimate]) -> TextTable:
    """For parameters that are no effects, such as thresholds."""
    interval = " (95% CI)" * any(row.lower is not None for row in rows.values())
    table = TextTable([heading, f"Estimate{interval}", "SE"], [], key=key, title=title)
    for name, row in rows.items():
        shown = (
            "Not estimable"
            if row.estimate is None
            else numbers.interval(row.estimate, row.lower, row.upper)
        )
        table.add(name, shown, numbers.number(row.se))
        table.records.append({heading.lower(): name, **msgspec.to_builtins(row)})
    return table
