"""Columns, levels and terms in the words of the plan's dictionary."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from veilfit.plan.columns import LevelFinder, level_key, level_label

_CALL = re.compile(r"(\w+)\(\s*`?([^`(),]+?)`?\s*\)")
_SPLINE = re.compile(r"rcs\(\s*`?([^`(),]+?)`?\s*,(?:[^()]|c\([^()]*\))*\)(?:\[(\d+)\])?")


class Labels:
    def __init__(self, columns: Mapping[str, Mapping[str, Any]]) -> None:
        self._columns = columns

    def has_words(self, column: str) -> bool:
        return bool({"label", "labels"} & self._columns.get(column, {}).keys())

    def unit(self, column: str) -> str | None:
        return self._columns.get(column, {}).get("unit")

    def bare(self, column: str) -> str:
        return str(self._columns.get(column, {}).get("label", column))

    def column(self, name: str) -> str:
        """A column with its unit, or a function of one."""
        if name not in self._columns:
            if (call := _CALL.fullmatch(name)) and self.column(call[2]) != call[2]:
                inner = self.column(call[2])
                return inner if call[1] in ("C", "factor") else f"{call[1]}({inner})"
            if spline := _SPLINE.fullmatch(name):
                piece = f" term {spline[2]}" if spline[2] else ""
                return f"{self.column(spline[1])}, spline{piece}"
        unit = self.unit(name)
        return f"{self.bare(name)} ({unit})" if unit else self.bare(name)

    def levels(self, column: str) -> list[str]:
        entry = self._columns.get(column, {})
        return list(map(level_label, entry.get("levels") or entry.get("values") or ()))

    def level(self, column: str, level: str) -> str:
        return self._level_labels.get(self._key(column, level), level)

    def group(self, column: str, level: str) -> str:
        """A level away from its column's name. Its own label needs none; a code does."""
        own = self._level_labels.get(self._key(column, level))
        return own or f"{self.bare(column)}: {level}"

    def level_of(self, term: str) -> tuple[str, str] | None:
        """The column and level that a name such as `sex[female]` stands for."""
        return None if term in self._columns else self._level_terms.get(term)

    def term(self, name: str) -> str:
        """A coefficient or a curve, readable without a heading above it."""
        whole = name in self._columns or self.level_of(name)
        parts = [name] if whole else name.split(":")
        worded = list(map(self._part, parts))
        return name if worded == parts else " \N{MULTIPLICATION SIGN} ".join(worded)

    def _part(self, name: str) -> str:
        if (found := self.level_of(name)) and self.has_words(found[0]):
            return f"{self.bare(found[0])}: {self.level(*found)}"
        return self.column(name)

    def _key(self, column: str, level: str) -> tuple[str, float | str]:
        """Levels such as BB and Bb differ, but the label of "male" is that of Male."""
        levels, finder = self._finders.get(column, ([], LevelFinder([])))
        place = finder.find(level)
        return column, level_key(level) if place is None else levels[place]

    @cached_property
    def _finders(self) -> dict[str, tuple[list[str], LevelFinder]]:
        levels = {column: self.levels(column) for column in self._columns}
        return {column: (own, LevelFinder(own, False)) for column, own in levels.items()}

    @cached_property
    def _level_terms(self) -> dict[str, tuple[str, str]]:
        return {f"{c}[{level}]": (c, level) for c in self._columns for level in self.levels(c)}

    @cached_property
    def _level_labels(self) -> dict[tuple[str, float | str], str]:
        found: dict[tuple[str, float | str], str] = {}
        for column, entry in self._columns.items():
            given = entry.get("labels", {})
            listed = isinstance(given, list)
            pairs = zip(self.levels(column), given, strict=True) if listed else given.items()
            found |= {self._key(column, level): label for level, label in pairs}
        return found
