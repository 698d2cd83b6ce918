"""A custom model's entry in the result, and how it is shown."""

from collections.abc import Iterator, Mapping
from typing import Any

from veilfit.display import numbers
from veilfit.display.result import Result
from veilfit.display.table import TextTable
from veilfit.display.view import View

# A table shows this many values; its CSV file holds them all.
_MOST_VALUES = 200


class CustomResult(Result, kw_only=True):
    formula: str
    plugin: dict[str, str | None]
    # Whatever the plug-in's lead() returned, as plain data.
    value: Any


class CustomView(View[CustomResult]):
    title, result_type = "Custom model", CustomResult

    def tables(self) -> list[TextTable]:
        plugin = self.result.plugin
        records = [{"name": name, "value": value} for name, value in _leaves(self.result.value)]
        notes = [f"Computed by {plugin['name']} {plugin['version']}, SHA-256 {plugin['sha256']}."]
        if len(records) > _MOST_VALUES:
            notes.append(f"The first {_MOST_VALUES} of {len(records):,} values are shown.")
        rows = [
            [record["name"], numbers.any_value(record["value"], 6)]
            for record in records[:_MOST_VALUES]
        ]
        return [TextTable(["Name", "Value"], rows, notes, "values", "Values", records=records)]

    def sentences(self) -> Iterator[str]:
        yield "The model is the plug-in {name} {version}.".format_map(self.result.plugin)
        if self.keys.get("solver"):
            yield "The sum of the sites' convex problems was minimised by consensus ADMM."


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for position, inner in enumerate(value, 1):
            yield from _leaves(inner, f"{path}[{position}]")
    else:
        yield path or "value", value
