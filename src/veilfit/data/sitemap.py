"""A site's map file: how to read its export, and its own names and codes for the plan's."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from veilfit.common.errors import DataError, PlanError
from veilfit.plan.columns import Level, Section, dates_as_text, has_repeats
from veilfit.plan.files import read_toml
from veilfit.plan.schema import section

FORMAT = 1

Line = Annotated[int, Field(ge=1)]


class MappedColumn(Section):
    # The column's header in the export, if it is not the plan's name.
    name: str | None = None
    # From the export's values to the plan's.
    codes: dict[str, Level] = Field(default_factory=dict)
    missing: list[Level] = Field(default_factory=list)
    # This column's decimal mark, whatever the file's is.
    decimal: Literal[".", ","] | None = None
    # As for strptime.
    date_format: str | None = None
    # The steward has looked at the column, so a doubt about its coding or unit stops nothing.
    confirmed: bool = False
    # The site does not record the column, so it is missing in every row.
    absent: bool = False

    _dates_as_text = field_validator("missing", mode="before")(dates_as_text)

    @field_validator("date_format")
    @classmethod
    def _whole_dates(cls, format: str) -> str:
        if "%y" in format:
            raise ValueError("has %y, a year of two digits. Export all four, and write %Y")
        sample = datetime(1967, 11, 15, tzinfo=timezone.utc)
        with suppress(ValueError, re.error):
            if datetime.strptime(sample.strftime(format), format).date() == sample.date():
                return format
        raise ValueError('needs the day, the month and the year, as in "%d/%m/%Y"')

    @model_validator(mode="after")
    def _one_meaning_each(self) -> "MappedColumn":
        if self.absent and (self.name or self.codes):
            raise ValueError("is absent, so it has no name or codes here: remove them, or absent")
        if has_repeats([*self.codes, *self.missing]):
            raise ValueError('lists one value twice (the number 1 equals 1.0 and "01")')
        return self


class SiteMap(Section):
    format: int = FORMAT
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: Line | None = None
    skip_lines: list[Line] | None = None
    labels: bool = True
    table: str | None = None
    query: str | None = None
    chunk_rows: Line | None = None
    missing: list[Level] = Field(default_factory=list)
    columns: dict[str, MappedColumn] = Field(default_factory=dict)

    _dates_as_text = field_validator("missing", mode="before")(dates_as_text)

    @field_validator("separator", mode="before")
    @classmethod
    def _tab(cls, separator: object) -> object:
        return "\t" if separator in ("tab", "\\t") else separator

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f"{encoding!r} is unknown; names look like cp1250 or utf-8") from None
        return codecs.lookup(encoding).name

    @model_validator(mode="after")
    def _one_source(self) -> "SiteMap":
        if self.table and self.query:
            raise ValueError("has both table and query: keep one")
        return self


def read_map(path: Path | None) -> SiteMap:
    if path is None:
        return SiteMap()
    try:
        document = read_toml(path, "map file")
        if (version := document.get("format", FORMAT)) != FORMAT:
            raise DataError(
                f"The map file {path} has format {version!r}, and this veilfit reads format "
                f"{FORMAT}. Upgrade veilfit."
            )
        if isinstance(document.get("columns"), Mapping):
            document["columns"] = {
                name: _column(entry, name, path) for name, entry in document["columns"].items()
            }
        return section(SiteMap, document, f"the map file {path}")
    except PlanError as error:
        raise DataError(str(error)) from None


def _column(entry: object, name: str, path: Path) -> MappedColumn:
    if name in ("separator", "decimal", "encoding", "query"):
        raise DataError(f"In the map file {path}, move {name} to the top, above [columns].")
    try:
        entry = {"name": entry} if isinstance(entry, str) else entry
        return section(MappedColumn, entry, f"column {name!r} of the map file {path}")
    except PlanError as error:
        hint = ' Put quotes round a name with a dot: "wt.loss" = ...' * ("unknown" in str(error))
        raise PlanError(f"{error}{hint}") from None
