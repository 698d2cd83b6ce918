"""From the form of the matching page to an ordinary map."""

import re
from collections.abc import Mapping
from typing import Any

from veilfit.common.errors import DataError
from veilfit.data.sitemap import MappedColumn, SiteMap
from veilfit.data.table import name_key
from veilfit.plan.schema import section
from veilfit.web.matching import EMPTY, Match, Matching
from veilfit.web.suggestions import MISSING

ABSENT = "absent"
_TEXT_OPTIONS = "separator", "decimal", "encoding", "sheet", "table"


def map_from_form(matching: Matching, form: Mapping[str, str]) -> SiteMap:
    """Whatever the page does not show stays as it was."""
    options = matching.site_map.model_dump(exclude_defaults=True, exclude={"columns"})
    options |= {key: form[key] or None for key in _TEXT_OPTIONS if key in form}
    options["header_line"] = next(iter(_lines(form.get("header_line", ""))), None)
    skipped = form.get("skip_lines", "").strip().lower()
    options["skip_lines"] = [] if skipped == "none" else _lines(skipped) or None
    options["labels"] = "ignore_labels" not in form
    shown = {name_key(match.name) for match in matching.matches}
    columns = {n: e for n, e in matching.site_map.columns.items() if name_key(n) not in shown}
    headers = matching.export.headers if matching.export else []
    for index, match in enumerate(matching.matches):
        own = {key.partition("-")[2]: v for key, v in form.items() if key.startswith(f"{index}-")}
        keys = _column(match, headers, own, form.get("accept") == str(index))
        entry = section(MappedColumn, _given(keys), f"column {match.name!r}")
        if entry != MappedColumn():
            columns[match.name] = entry
    return section(SiteMap, _given(options) | {"columns": columns}, "the file's settings")


def _column(
    match: Match, headers: list[str], form: Mapping[str, str], accepts: bool
) -> dict[str, Any]:
    """`accepts` takes the suggestions that the page showed, where nothing else was chosen."""
    if form.get("header") == ABSENT:
        return {"absent": True}
    header = {str(place): own for place, own in enumerate(headers)}.get(form.get("header", ""))
    header = header or (match.suggested_header if accepts else None)
    name = None if header is None or name_key(header) == name_key(match.name) else header
    if header is None or header != match.header:
        # Codes belong to the column that they were chosen for.
        return {"name": name}
    typed = [code.strip() for code in form.get("missing", "").split(";") if code.strip()]
    codes, missing = _codes(match, form, accepts)
    return {
        "name": name,
        "codes": codes,
        "missing": list(dict.fromkeys([*missing, *(code for code in typed if code not in codes)])),
        "decimal": form.get("decimal") or None,
        "date_format": form.get("date_format") or None,
        "confirmed": "confirmed" in form,
    }


def _codes(
    match: Match, form: Mapping[str, str], accepts: bool
) -> tuple[dict[str, object], list[str]]:
    levels = {str(place): level for place, level in enumerate(match.column.categories)}
    shown = {text for code in match.codes for text in (code.value.text, code.value.label)}
    codes: dict[str, object] = {k: v for k, v in match.entry.codes.items() if k not in shown}
    missing, as_they_stand = [], not codes
    for place, (value, _, suggested) in enumerate(match.codes):
        meaning = form.get(f"code-{place}") or (suggested if accepts else "")
        if meaning in levels:
            codes[value.text] = levels[meaning]
            as_they_stand &= meaning == str(value.place)
        elif meaning == MISSING and value.text != EMPTY:
            missing.append(value.text)
    return {} if as_they_stand else codes, missing


def _lines(text: str) -> list[int]:
    words = re.findall(r"[^\s,;]+", text)
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise DataError(f"{text!r:.60} names no line. Write line numbers, such as 3, 120.")
    return list(map(int, words))


def _given(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
