"""Federated averaging, and models of one's own."""

from collections.abc import Iterator, Mapping
from typing import Any

from veilfit.report import numbers
from veilfit.report.subject import Subject
from veilfit.report.tables.base import TextTable
from veilfit.report.tables.regression import coefficient_table

_MEASURES = {
    "auc": "Area under the ROC curve",
    "auc_error": "Most that binning can move that area",
    "auc_noise": "SD of the noise in that area",
    "loss": "Loss",
    "loss_noise": "SD of the noise in that loss",
}
# A table shows this many of a custom model's values; its CSV file holds them all.
_MOST_VALUES = 200


def fedavg_tables(subject: Subject) -> list[TextTable]:
    entry = subject.entry
    table = TextTable(["Measure", "Value"], [], key="performance", title="Performance")
    for key, title in _MEASURES.items():
        if entry.get(key) is not None:
            if key == "loss":
                title = "Mean squared error" if entry.get("family") == "linear" else "Mean log loss"
            table.add(title, numbers.number(entry[key]))
            table.records.append({"measure": key, "value": entry[key]})
    if entry.get("held_out"):
        table.add("Held-out rows", "about " * subject.private + numbers.count(entry["held_out"]))
        table.records.append({"measure": "held_out", "value": entry["held_out"]})
    if history := entry.get("history"):
        table.add("Rounds of training", numbers.count(history[-1]["round"]))
        table.records.append({"measure": "rounds", "value": history[-1]["round"]})
    found = [table, *[_by_site(subject)] * bool(subject.findings and not subject.private)]
    if entry.get("withheld"):
        table.notes.append("The model is withheld, so it has no coefficients or weights.")
    elif entry.get("coefficients"):
        found.append(coefficient_table(subject))
    return found


def _by_site(subject: Subject) -> TextTable:
    measures = list(dict.fromkeys(key for found in subject.findings.values() for key in found))
    table = TextTable(
        ["Site", *measures],
        [],
        ["Only a rehearsal shows these. In a study, each steward sees their own site's alone."],
        key="sites",
        title="At each site",
    )
    for site, found in subject.findings.items():
        table.add(site, *(_cell(found.get(key), 4) for key in measures))
        table.records.append({"site": site, **found})
    return table


def custom_tables(subject: Subject) -> list[TextTable]:
    plugin = subject.entry["plugin"]
    records = [{"name": name, "value": value} for name, value in _leaves(subject.entry["value"])]
    notes = [f"Computed by {plugin['name']} {plugin['version']}, SHA-256 {plugin['sha256']}."]
    if len(records) > _MOST_VALUES:
        notes.append(f"The first {_MOST_VALUES} of {len(records):,} values are shown.")
    rows = [[record["name"], _cell(record["value"], 6)] for record in records[:_MOST_VALUES]]
    return [TextTable(["Name", "Value"], rows, notes, "values", "Values", records=records)]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for position, inner in enumerate(value, 1):
            yield from _leaves(inner, f"{path}[{position}]")
    else:
        yield path or "value", value


def _cell(value: Any, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}g}" if type(value) is float else str(value)
