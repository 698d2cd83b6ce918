"""How Table 1 is shown."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from veilfit.analyses.table1.chart import balance_chart
from veilfit.analyses.table1.result import ALL, Levels, Number, NumberCell, Table1Result
from veilfit.common.errors import listing
from veilfit.display import numbers
from veilfit.display.numbers import WITHHELD
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import Document
from veilfit.display.weights import WeightedView

if TYPE_CHECKING:
    import pandas as pd


class Table1View(WeightedView[Table1Result]):
    title, result_type = "Baseline characteristics", Table1Result

    def __init__(self, name: str, document: Document, terse: bool = False) -> None:
        super().__init__(name, document, terse)
        self.disclosure = (
            "Withholding small cells protects the result alone. The lead has opened the count of "
            f"every cell{', but for those of a single site' * self.names_sites}."
        )

    def tables(self) -> list[TextTable]:
        return [_table(self)]

    def plots(self) -> list[Chart]:
        return balance_chart(self)

    def sample_note(self) -> str | None:
        """The table's header gives the sizes."""
        return f"Weighted by {self.weights}." if self.weights else None

    def particulars(self) -> list[str]:
        return [f"weighted by {self.weights}"] * bool(self.weights)

    def sentences(self) -> Iterator[str]:
        by, variables = self.result.by, self.result.variables.values()
        how = f" by {self.labels.bare(by)}" if by else ""
        how += f", with {self.weights}" * bool(self.weights)
        yield f"Characteristics were summarised{how}."
        if self.weights:
            yield "Numbers are given as weighted mean (SD), and levels as summed weights (%)."
        elif any(isinstance(found, Number) for found in variables):
            yield "Numbers are given as mean (SD), and as median and quartiles from pooled counts."
        if any(found.smd is not None for found in variables):
            yield "Groups were compared by standardised mean differences."
        if count := self.result.pooled_imputations:
            yield f"Each figure is the mean over {count} imputations, imputed values included."
        if self.names_sites:
            yield "Each site summarised its own rows, and applied the rules to its own counts."
        if not self.private and self.min_cell > 1:
            yield f"Counts below {self.min_cell} were withheld, with figures that reveal them."

    def summary(self) -> "pd.DataFrame":
        return super().summary().set_index(["statistic", "level"], append=True).astype(float)


def _table(view: WeightedView[Table1Result]) -> TextTable:
    result, labels = view.result, view.labels
    by, groups, weighted = result.by, result.groups, result.weighted_n
    header = ["Characteristic"]
    for group, size in groups.items():
        own = group if view.names_sites else labels.group(by or "", group)
        name = "Overall" if group == ALL else own
        weight = f", weighted {numbers.count(weighted[group])}" if weighted else ""
        header.append(f"{name} ({_size(view, size)}{weight})")
    title = f"Characteristics by {labels.bare(by)}" if by else "Characteristics"
    title += ", weighted" * bool(weighted)
    compared = any(found.difference is not None for found in result.variables.values())
    table = TextTable(header + ["SMD"] * compared, [], key="table1", title=title)
    table.records.append({"variable": "", "statistic": "n", "level": ""} | _by_group(groups))
    if weighted:
        table.records.append(table.records[0] | {"statistic": "weighted_n"} | _by_group(weighted))
    for name, found in result.variables.items():
        smd = [_difference_cell(found)] if compared else []
        table.add(labels.column(name), *[""] * len(groups), *smd)
        cells = found.groups
        rows = (
            _number_rows(found.groups, with_medians=not weighted)
            if isinstance(found, Number)
            else _level_rows(view, name, found)
        )
        for row in rows:
            table.add(*row, indent=True)
        if any(cell.missing != 0 for cell in cells.values()):
            missing = (numbers.count(cell.missing) for cell in cells.values())
            table.add("Missing" + " (people)" * bool(weighted), *missing, indent=True)
        table.records.extend(_variable_records(name, found))
    table.notes.extend(_table1_notes(view, table))
    return table


def _difference_cell(variable: Number | Levels) -> str:
    if (smd := variable.difference) is not None:
        return "infinite" if smd == math.inf else numbers.fixed(smd, 2)
    if isinstance(variable, Number):
        return WITHHELD * any(cell.sd is None and cell.n != 0 for cell in variable.groups.values())
    shown = (cell.weighted or cell.counts for cell in variable.groups.values())
    return WITHHELD * any(None in sizes.values() for sizes in shown)


def _size(view: WeightedView[Table1Result], size: float | None) -> str:
    sign = "" if size is None else "≈ " if view.private else "= "
    return f"N {sign}{numbers.count(size)}"


def _decimals(cells: dict[str, NumberCell]) -> int:
    """One precision for all of a variable's figures, set by its spread."""
    spread = max(cell.sd or abs(cell.mean or 0) for cell in cells.values())
    return numbers.decimals_for(spread / 3, 2)


def _number_rows(cells: dict[str, NumberCell], with_medians: bool) -> Iterator[list[str]]:
    decimals = _decimals(cells)

    def shown(cell: NumberCell, form: str, *keys: str) -> str:
        values = [getattr(cell, key) for key in keys]
        if all(value is None for value in values):
            return "" if cell.n == 0 else WITHHELD
        if values[-1] is None and cell.n == 1:
            return numbers.fixed(values[0], decimals)
        return form.format(*(WITHHELD if v is None else numbers.fixed(v, decimals) for v in values))

    yield ["Mean (SD)", *(shown(cell, "{} ({})", "mean", "sd") for cell in cells.values())]
    quartiles = (shown(cell, "{} ({}, {})", "median", "q1", "q3") for cell in cells.values())
    if with_medians:
        yield ["Median (Q1, Q3)", *quartiles]


def _level_rows(view: WeightedView[Table1Result], name: str, found: Levels) -> Iterator[list[str]]:
    for level in found.levels:
        row = [view.labels.level(name, level)]
        for cell in found.groups.values():
            size, share = (cell.weighted or cell.counts)[level], cell.percent[level]
            bracket = "" if size is None or share is None else f" ({numbers.percent(share)})"
            row.append(numbers.count(size) + bracket)
        yield row


def _by_group(values: Mapping[str, Any]) -> Record:
    """Brackets keep a group named `level` apart from that column."""
    return {group if group == ALL else f"[{group}]": value for group, value in values.items()}


def _variable_records(name: str, found: Number | Levels) -> Iterator[Record]:
    def record(statistic: str, values: Mapping[str, Any], level: str = "") -> Record:
        return {"variable": name, "statistic": statistic, "level": level} | _by_group(values)

    cells = msgspec.to_builtins(found.groups)
    for level in found.levels if isinstance(found, Levels) else ():
        for statistic, key in (("count", "counts"), ("weighted",) * 2, ("percent",) * 2):
            if key in cells[ALL]:
                yield record(statistic, {g: cell[key][level] for g, cell in cells.items()}, level)
    for key in ("n", "mean", "sd", "median", "q1", "q3", "missing"):
        if key in cells[ALL]:
            yield record(key, {group: cell[key] for group, cell in cells.items()})
    if len(cells) > 1:
        yield record("smd", {ALL: found.difference})


def _table1_notes(view: WeightedView[Table1Result], table: TextTable) -> Iterator[str]:
    every = view.result.variables
    variables = {name: found for name, found in every.items() if isinstance(found, Number)}
    if len(variables) < len(every):
        size = "weighted n" if view.weights else "n"
        yield f"Levels show {size} (%), of the rows where the value is known."
    steps = [
        f"{found.resolution:.3g} for {view.labels.bare(name)}"
        for name, found in variables.items()
        if found.resolution > 10 ** -(_decimals(found.groups) + 2)
    ]
    if steps:
        yield f"Medians and quartiles have a resolution of {listing(steps, 12)}."
    elif variables and not view.weights:
        yield "Medians and quartiles have a resolution finer than the digits shown."
    rounded = [
        f"{found.rounding:g} for {view.labels.bare(name)}"
        for name, found in variables.items()
        if found.rounding
    ]
    if rounded:
        yield (
            "Where a missing count is withheld, means and SDs are rounded so that they do not give "
            f"it back, to steps of at most {listing(rounded, 12)}."
        )
    if view.private:
        yield "Every figure holds noise, so counts need not add up."
    followed = [
        "{} to {} for {}".format(*map(numbers.number, found.followed), view.labels.bare(name))
        for name, found in variables.items()
        if found.followed
    ]
    if followed:
        yield (
            f"An SD follows values from {listing(followed, 12)}, and a mean at least as far. Any "
            "beyond are pulled in, so a few far outliers count for less than in an exact table."
        )
    if table.header[-1] == "SMD":
        pairs = ", averaged over pairs of groups" * (len(view.result.groups) > 3)
        weighted = ", from the weighted means and SDs" * bool(view.weights)
        yield f"SMD: absolute standardised mean difference{weighted}{pairs}."
    if any(WITHHELD in cell for row in (table.header, *table.rows) for cell in row[1:]):
        small = (
            "a count below min_cell, a figure from which one could be worked out, or a quartile "
            "with fewer people than that on one side"
        )
        small = "it would show the weight of fewer than min_cell people" if view.weights else small
        swamped = "a figure that noise or clipping would swamp"
        yield f"Withheld: {swamped if view.private else small}."
