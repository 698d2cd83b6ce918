"""Table 1."""

import math
from collections.abc import Iterator

from veilfit.errors import listing
from veilfit.report import numbers
from veilfit.report.numbers import WITHHELD
from veilfit.report.subject import Entry, Subject
from veilfit.report.tables.base import Record, TextTable

EVERYONE = "all"


def table1_tables(subject: Subject) -> list[TextTable]:
    entry, labels = subject.entry, subject.labels
    by, groups = entry["by"], entry["groups"]
    header = ["Characteristic"]
    for group, size in groups.items():
        name = "Overall" if group == EVERYONE else labels.group(by, group)
        header.append(f"{name} ({_size(subject, size)})")
    title = f"Characteristics by {labels.bare(by)}" if by else "Characteristics"
    compared = any(difference(found) is not None for found in entry["variables"].values())
    table = TextTable(header + ["SMD"] * compared, [], key="table1", title=title)
    table.records.append({"variable": "", "statistic": "n", "level": ""} | _by_group(groups))
    for name, found in entry["variables"].items():
        smd = [_difference_cell(found)] if compared else []
        table.add(labels.column(name), *[""] * len(groups), *smd)
        cells = {group: found["groups"][group] for group in groups}
        rows = _number_rows(cells) if found["kind"] == "number" else _level_rows(subject, name)
        for row in rows:
            table.add(*row, indent=True)
        if any(cell.get("missing", 0) != 0 for cell in cells.values()):
            missing = (numbers.count(cell["missing"]) for cell in cells.values())
            table.add("Missing", *missing, indent=True)
        table.records.extend(_variable_records(name, found))
    table.notes.extend(_table1_notes(subject, table))
    return [table]


def difference(variable: Entry) -> float | None:
    """The standardised difference, which a result cannot hold as a number if it is infinite."""
    return math.inf if variable.get("smd_infinite") else variable.get("smd")


def _difference_cell(variable: Entry) -> str:
    if (smd := difference(variable)) is not None:
        return "infinite" if smd == math.inf else numbers.fixed(smd, 2)
    cells = variable["groups"].values()
    if variable["kind"] == "number":
        return WITHHELD if any(cell["sd"] is None and cell["n"] != 0 for cell in cells) else ""
    return WITHHELD if any(None in cell["counts"].values() for cell in cells) else ""


def _size(subject: Subject, size: float | None) -> str:
    sign = "" if size is None else "≈ " if subject.private else "= "
    return f"N {sign}{numbers.count(size)}"


def _decimals(cells: Entry) -> int:
    """One precision for all of a variable's figures, set by its spread."""
    spread = max(cell["sd"] or abs(cell["mean"] or 0) for cell in cells.values())
    return numbers.decimals_for(spread / 3, 2)


def _number_rows(cells: dict[str, Entry]) -> Iterator[list[str]]:
    decimals = _decimals(cells)

    def shown(cell: Entry, form: str, *keys: str) -> str:
        values = [cell[key] for key in keys]
        if all(value is None for value in values):
            return "" if cell.get("n") == 0 else WITHHELD
        if values[-1] is None and cell.get("n") == 1:
            return numbers.fixed(values[0], decimals)
        return form.format(*(WITHHELD if v is None else numbers.fixed(v, decimals) for v in values))

    yield ["Mean (SD)", *(shown(cell, "{} ({})", "mean", "sd") for cell in cells.values())]
    if any("median" in cell for cell in cells.values()):
        quartiles = (shown(cell, "{} ({}, {})", "median", "q1", "q3") for cell in cells.values())
        yield ["Median (Q1, Q3)", *quartiles]


def _level_rows(subject: Subject, name: str) -> Iterator[list[str]]:
    found = subject.entry["variables"][name]
    for level in map(str, found["levels"]):
        row = [subject.labels.level(name, level)]
        for group in subject.entry["groups"]:
            size, share = (found["groups"][group][key][level] for key in ("counts", "percent"))
            bracket = "" if size is None or share is None else f" ({numbers.percent(share)})"
            row.append(numbers.count(size) + bracket)
        yield row


def _by_group(values: Entry) -> Record:
    """Brackets keep a group named `level` apart from that column."""
    return {group if group == EVERYONE else f"[{group}]": value for group, value in values.items()}


def _variable_records(name: str, found: Entry) -> Iterator[Record]:
    def record(statistic: str, values: Entry, level: str = "") -> Record:
        return {"variable": name, "statistic": statistic, "level": level} | _by_group(values)

    cells = found["groups"]
    for level in map(str, found.get("levels", ())):
        for statistic, key in (("count", "counts"), ("percent", "percent")):
            yield record(statistic, {g: cell[key][level] for g, cell in cells.items()}, level)
    for key in ("n", "mean", "sd", "median", "q1", "q3", "missing"):
        if key in cells[EVERYONE]:
            yield record(key, {group: cell[key] for group, cell in cells.items()})
    if len(cells) > 1:
        yield record("smd", {EVERYONE: difference(found)})


def _table1_notes(subject: Subject, table: TextTable) -> Iterator[str]:
    variables = subject.entry["variables"]
    if any(found["kind"] == "levels" for found in variables.values()):
        yield "Levels show n (%), of the rows where the value is known."
    steps = [
        f"{found['resolution']:.3g} for {subject.labels.bare(name)}"
        for name, found in variables.items()
        if found.get("resolution") and found["resolution"] > 10 ** -(_decimals(found["groups"]) + 2)
    ]
    if steps:
        yield f"Medians and quartiles have a resolution of {listing(steps, 12)}."
    elif any(found["kind"] == "number" for found in variables.values()):
        yield "Medians and quartiles have a resolution finer than the digits shown."
    rounded = [
        f"{found['rounding']:g} for {subject.labels.bare(name)}"
        for name, found in variables.items()
        if found.get("rounding")
    ]
    if rounded:
        yield (
            "Where a missing count is withheld, means and SDs are rounded so that they do not give "
            f"it back, to steps of at most {listing(rounded, 12)}."
        )
    if subject.private:
        yield "Every figure holds noise, so counts need not add up."
    followed = [
        "{} to {} for {}".format(*map(numbers.number, found["followed"]), subject.labels.bare(name))
        for name, found in variables.items()
        if "followed" in found
    ]
    if followed:
        yield (
            f"An SD follows values from {listing(followed, 12)}, and a mean at least as far. Any "
            "beyond are pulled in, so a few far outliers count for less than in an exact table."
        )
    if table.header[-1] == "SMD":
        pairs = ", averaged over pairs of groups" * (len(subject.entry["groups"]) > 3)
        yield f"SMD: absolute standardised mean difference{pairs}."
    if any(WITHHELD in cell for row in (table.header, *table.rows) for cell in row[1:]):
        small = (
            "a count below min_cell, a figure from which one could be worked out, or a quartile "
            "with fewer people than that on one side"
        )
        swamped = "a figure that noise or clipping would swamp"
        yield f"Withheld: {swamped if subject.private else small}."
