"""Pages from templates. Every value is escaped, and a page may load nothing."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from veilfit.common.text import printable
from veilfit.display import mock
from veilfit.display.table import TextTable

_PHONE_CHARACTERS = 42


def render_page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("veilfit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
    )
    environment.globals["phone_layout"] = _phone_layout
    environment.globals["mock_label"] = mock.LABEL
    return environment


def _phone_layout(table: TextTable) -> tuple[str, str]:
    """How the style sheet should fold a table to fit a phone, and the columns that it then has."""
    label, *widths = table.widths
    if min(label + 2, 18) + sum(widths) + 2 * len(widths) <= _PHONE_CHARACTERS:
        return "", ""
    # A cell may wrap between its numbers, but not within one.
    least = [
        min(max(map(len, " ".join(cells).split()), default=0), 12) + 1
        for cells in list(zip(table.header, *table.rows, strict=True))[1:]
    ]
    if sum(least) > _PHONE_CHARACTERS:
        return "listed", ""
    pairs = zip(least, widths, strict=True)
    return "stacked", " ".join(f"minmax({0.57 * a:.1f}em, {b + 2}fr)" for a, b in pairs)


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
