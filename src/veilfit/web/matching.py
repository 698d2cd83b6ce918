"""Each of the plan's columns beside the export's: what the map says, and what is still wrong."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from veilfit.common.errors import DataError, PlanError
from veilfit.data.sitemap import MappedColumn, SiteMap, read_map
from veilfit.data.table import name_key
from veilfit.parties import checking
from veilfit.parties import data as site_data
from veilfit.parties.checking import Checked
from veilfit.parties.page.analyses import what_it_holds
from veilfit.plan.columns import UNDECLARED, Column, LevelFinder, level_key, level_label
from veilfit.protocol.study import Study
from veilfit.web import suggestions
from veilfit.web.drafts import Draft, map_text
from veilfit.web.export import Export, Value, read_export
from veilfit.web.suggestions import MISSING

# Of a wider plan, only the columns that need attention are shown.
MOST_COLUMNS = 60
_MOST_VALUES = 60
_MOST_NOTES = 20
_EVENT_CODES = [0, 1, 2]
# The key of a map's codes for empty cells.
EMPTY = ""
# A list of a column's values says these better.
_OF_A_CODE = re.compile("but the plan allows only|needs numbers, but holds .* Correct the cell")


class Code(NamedTuple):
    value: Value
    # Each is MISSING, the place of one of the plan's levels, or empty.
    meaning: str
    suggested: str


@dataclass
class Match:
    name: str
    column: Column
    entry: MappedColumn
    header: str | None = None
    suggested_header: str | None = None
    examples: list[str] = field(default_factory=list)
    codes: list[Code] = field(default_factory=list)
    unshown_codes: int = 0
    # Whether `column` has the usual codes of an event, and not the plan's own.
    as_event: bool = False
    problems: list[str] = field(default_factory=list)

    @property
    def expected(self) -> str:
        return what_it_holds(self.column)

    @property
    def levels(self) -> list[str]:
        return suggestions.level_titles(self.column)

    @property
    def is_found(self) -> bool:
        return self.header is not None or self.entry.absent

    @property
    def open_codes(self) -> list[Code]:
        return [code for code in self.codes if not code.meaning]

    @property
    def is_ready(self) -> bool:
        return self.is_found and not (self.problems or self.open_codes)

    @property
    def other_missing(self) -> list[str]:
        """The codes for missing that have no line of their own."""
        listed = {code.value.text for code in self.codes}
        return [text for text in map(level_label, self.entry.missing) if text not in listed]


@dataclass
class Matching:
    site_map: SiteMap
    export: Export | None = None
    matches: list[Match] = field(default_factory=list)
    unshown: int = 0
    # Those that are no one column's.
    problems: list[str] = field(default_factory=list)
    checked: Checked | None = None

    @property
    def to_do(self) -> list[Match]:
        return [match for match in self.matches if not match.is_ready]

    @property
    def is_ready(self) -> bool:
        return not (self.problems or self.to_do)

    @property
    def notes(self) -> list[str]:
        """What is said of an analysis's rows means little while columns are still wrong."""
        remarks = self.checked.remarks[:_MOST_NOTES] if self.checked else []
        return [text for text in remarks if self.is_ready or not text.startswith("Analysis ")]

    @property
    def version(self) -> str:
        """A form names what it was drawn from, since its fields go by position."""
        shown = [(m.name, m.header, m.suggested_header, m.codes) for m in self.matches]
        state = map_text(self.site_map), self.export and self.export.headers, shown
        return hashlib.sha256(ascii(state).encode()).hexdigest()


def match_columns(study: Study, site: str, draft: Draft) -> Matching:
    assert draft.data
    found = Matching(read_map(draft.map_path))
    try:
        found.export = export = read_export(draft.data, site, found.site_map)
    except DataError as error:
        found.problems.append(str(error))
        return found
    dictionary = site_data.dictionary_of(study, site)
    entries = {name_key(name): entry for name, entry in found.site_map.columns.items()}
    headers = {name_key(header): header for header in export.headers}
    for name in site_data.columns_needed(study, site):
        entry = entries.get(name_key(name), MappedColumn())
        wanted = entry.name or name
        header = wanted if headers.get(name_key(wanted)) and wanted in export.headers else None
        header = None if entry.absent else header or headers.get(name_key(wanted))
        found.matches.append(Match(name, dictionary.get(name, UNDECLARED), entry, header))
    _check(found, study, site, draft)
    checks_out = found.is_ready
    taken = {match.header for match in found.matches}
    free = [header for header in export.headers if header not in taken]
    if len(found.matches) > MOST_COLUMNS:
        touched = [m for m in found.matches if m.is_ready and m.entry != MappedColumn()]
        shown = [*found.to_do, *touched][:MOST_COLUMNS]
        found.matches, found.unshown = shown, len(found.matches) - len(shown)
    for match in found.matches:
        _fill(match, export, free, checks_out)
    return found


def _check(found: Matching, study: Study, site: str, draft: Draft) -> None:
    """As `site approve` does. Each problem goes to the first column that it names."""
    assert draft.data
    errors: list[DataError] = []
    try:
        table = site_data.read_table(study, site, draft.data, draft.map_path, errors)
        found.checked = checking.check_for_approval(study, table)
        problems = [*map(str, errors), *found.checked.problems]
    except (DataError, PlanError) as error:
        problems = [*map(str, errors), str(error)]
    for problem in problems[: checking.MOST_PRINTED]:
        named = [match for match in found.matches if repr(match.name) in problem]
        first = min(named, key=lambda match: problem.index(repr(match.name)), default=None)
        if first is None:
            found.problems.append(problem)
        elif first.is_found:
            first.problems.append(problem)


def _fill(match: Match, export: Export, free: list[str], checks_out: bool) -> None:
    column = match.column
    if match.header is None:
        if not match.is_found:
            match.suggested_header = suggestions.likely_header(match.name, column, export, free)
        match.examples = export.examples(match.suggested_header) if match.suggested_header else []
        return
    match.examples = export.examples(match.header)
    if not (column.categories or column.type) and _may_be_an_event(match, export):
        match.column = column = column.model_copy(update={"values": _EVENT_CODES, "bounds": None})
        match.as_event = True
    if column.categories:
        values = export.values(match.header, column)
    elif column.type or (checks_out and not match.entry.missing):
        return
    else:
        texts = _stray_texts(export.values(match.header, column))
        # A map that was written by hand may give such a cell a number.
        values = [value for value in texts if value.text not in match.entry.codes]
    codes = [_code(value, match) for value in values[:_MOST_VALUES]]
    match.unshown_codes = len(values) - len(codes)
    match.codes = [c for c in codes if column.categories or c.meaning or not checks_out]
    if not match.entry.codes and any(code.value.is_number for code in match.open_codes):
        # Where the file has 1 and 2 and the plan 0 and 1, the two 1s need not mean the same.
        match.codes = [c._replace(meaning="") if _is_by_chance(c) else c for c in match.codes]
    if column.categories and sum(value.rows for value in values) < export.rows:
        match.codes.append(_code(Value(EMPTY, None, 0, None, False), match))
    if match.open_codes:
        match.problems = [problem for problem in match.problems if not _OF_A_CODE.search(problem)]


def _may_be_an_event(match: Match, export: Export) -> bool:
    """A plan need not list the values of an event, which a site may hold as "dead" and "alive"."""
    codes = list(match.entry.codes.values())
    if not (match.problems or codes) or any(code not in _EVENT_CODES for code in codes):
        return False
    values = export.values(str(match.header), match.column)
    numbers = {level_key(value.text) for value in values if value.is_number}
    return len(values) <= 2 * len(_EVENT_CODES) and numbers <= set(_EVENT_CODES)


def _is_by_chance(code: Code) -> bool:
    return code.value.is_number and code.meaning != MISSING


def _stray_texts(values: list[Value]) -> list[Value]:
    """Among numbers. A column that is mostly text holds identifiers, or is the wrong one."""
    texts = [value for value in values if not value.is_number]
    return texts if 2 * len(texts) <= len(values) else []


def _code(value: Value, match: Match) -> Code:
    entry, column = match.entry, match.column
    readings = [value.text, *filter(None, [value.label])]
    mapped, missing = LevelFinder(list(entry.codes)), LevelFinder(entry.missing, False)
    place = value.place
    for reading in readings:
        if (at := mapped.find(reading)) is not None:
            place = LevelFinder(column.categories).find(list(entry.codes.values())[at])
            break
        if missing.find(reading) is not None:
            return Code(value, MISSING, "")
    if place is not None or value.text == EMPTY:
        return Code(value, MISSING if place is None else str(place), "")
    return Code(value, "", suggestions.likely_meaning(value, column) or "")
