"""The one table builder: the terminal, the notebook, the report and its exports all show these."""

from veilfit.report import numbers
from veilfit.report.subject import MODEL_NAMES, Entry, Subject
from veilfit.report.tables import km, learning, regression, table1
from veilfit.report.tables.base import Record, TextTable

__all__ = ["TextTable", "describe", "figure_records", "tables"]

_BUILDERS = {
    "km": km.km_tables,
    "table1": table1.table1_tables,
    "fedavg": learning.fedavg_tables,
    "custom": learning.custom_tables,
}
_SIZES = {"n": "rows", "events": "events", "left_out": "rows left out"}


def tables(subject: Subject) -> list[TextTable]:
    """An analysis's tables, the main one first."""
    if subject.refused:
        return []
    return _BUILDERS.get(subject.model, regression.regression_tables)(subject)


def figure_records(subject: Subject) -> dict[str, list[Record]]:
    """The numbers that only figures show."""
    entry = subject.entry
    found = {key: _rows(entry.get(key) or {}) for key in ("cv", "roc")}
    found["baseline"] = [
        {"stratum": stratum, **row}
        for stratum, curve in regression.baselines(subject).items()
        for row in _rows(curve)
    ]
    found["history"] = entry.get("history", [])
    if subject.model == "km":
        found["curves"] = km.curve_records(subject)
    return {key: records for key, records in found.items() if records}


def _rows(part: Entry) -> list[Record]:
    columns = {key: values for key, values in part.items() if isinstance(values, list)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def describe(subject: Subject) -> str:
    """What was fitted, and to how much."""
    entry = subject.entry
    parts = [MODEL_NAMES[subject.model]]
    if entry.get("method"):
        parts[0] += f" ({entry['method']})"
    if entry.get("outcome"):
        parts[0] += f" of {entry['outcome']}"
    if entry.get("stratified_by"):
        parts.append(f"stratified by {' and '.join(entry['stratified_by'])}")
    if subject.shares_baseline:
        parts.append("one baseline for all sites")
    if entry.get("ties"):
        parts.append(f"{entry['ties'].title()} ties")
    parts += [f"{key} = {entry[key]:.4g}" for key in ("l1", "l2") if entry.get(key)]
    about = "about " if subject.private else ""
    sizes = [f"{about}{numbers.count(entry[k])} {of}" for k, of in _SIZES.items() if entry.get(k)]
    said = f"{', '.join(parts)}: {', '.join(sizes)}." if sizes else f"{', '.join(parts)}."
    if subject.guarantee:
        said += f" Differentially private at {subject.guarantee}: every number holds noise."
    return said
