"""A site's data as a study uses it: where it is, what data set it is, and whether it changed."""

import hashlib
import time
from pathlib import Path

from veilfit.common.errors import DataError, PlanError
from veilfit.data.digest import digest_of, what_differs
from veilfit.data.read import read_site
from veilfit.data.sitemap import read_map
from veilfit.data.table import SourceLost, Table
from veilfit.plan.columns import Column
from veilfit.plan.keys import FormulaKeys
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.site import prepare
from veilfit.protocol.study import Study
from veilfit.store import approvals
from veilfit.store.approvals import Approval, Terms
from veilfit.store.home import Home

# A database has no size or time that would show a change, and some copies keep a file's.
_SECOND_LOOK_SECONDS = 60


class DataChanged(DataError):
    """The data is not what the steward approved, for now."""


class ApprovedData:
    """A running site's rows. They are read at the start, and whenever a file is saved again."""

    def __init__(self, study: Study, key: str, approval: Approval) -> None:
        self._study, self._key, self._approval = study, key, approval
        self._stamp: object = None
        self._found: SiteRows | str = "It has not been read."
        self._read_at = 0.0

    def rows(self) -> SiteRows:
        """Raises DataChanged unless they are the approved ones."""
        if isinstance(self._found, str) and time.monotonic() > self._read_at + _SECOND_LOOK_SECONDS:
            self.forget()
        if (stamp := _stamp(self._approval.terms)) != self._stamp:
            self._found, self._stamp, self._read_at = self._read(), stamp, time.monotonic()
        if isinstance(self._found, str):
            raise DataChanged(self._found)
        return self._found

    def forget(self) -> None:
        self._stamp = None

    def _read(self) -> SiteRows | str:
        """The rows, or else what is wrong with the data."""
        terms, approved = self._approval.terms, self._approval.digest
        try:
            table, digest = read(self._study, self._key, terms.data, terms.mapping)
            if digest == approved:
                return prepare(self._study, table)
        except (DataError, PlanError) as error:
            # Waiting does not mend a database's address or password.
            if terms.content is None and not isinstance(error, SourceLost):
                raise
            return f"{terms.data} cannot be read as it was approved. {error}"
        return f"{terms.data} has changed since it was approved: {what_differs(approved, digest)}."


def columns_used(study: Study) -> list[str]:
    """Those of a site's own table."""
    read = (column for model in study.models for column in model.columns)
    return study.cohort_counts.cohort.columns_read(read)


def read(study: Study, key: str, data: str, mapping: str | None) -> tuple[Table, bytes]:
    """The table of the site with this key, and the digest of the columns that the study uses."""
    name = study.site_name(key)
    table = read_table(study, name, data, Path(mapping) if mapping else None)
    return table, digest_of(table, columns_needed(study, name))


def columns_needed(study: Study, site: str) -> list[str]:
    """An amendment also reads those of the earlier studies that it is compared with."""
    studies = [study, *(old.study for old in study.answered_by(site))]
    return list(dict.fromkeys(name for own in studies for name in columns_used(own)))


def dictionary_of(study: Study, site: str) -> dict[str, Column]:
    plans = [*(old.study.plan for old in study.answered_by(site)), study.plan]
    return {name: column for plan in plans for name, column in plan.columns.items()}


def read_table(
    study: Study,
    site: str,
    data: str,
    mapping: Path | None,
    problems: list[DataError] | None = None,
) -> Table:
    plan, earlier = study.plan, study.answered_by(site)
    if earlier:
        # A reader takes the columns that a plan's analyses name.
        names = FormulaKeys(
            name="earlier", model="", formula="~ .", predictors=columns_needed(study, site)
        )
        update = {"analysis": [*plan.analysis, names], "columns": dictionary_of(study, site)}
        plan = plan.model_copy(update=update)
    people = (keys.person_column for old in earlier for keys in old.study.plan.analysis)
    also = [name for name in people if name in columns_needed(study, site)]
    return read_site(data, site, plan, mapping, also=list(filter(None, also)), problems=problems)


def _stamp(terms: Terms) -> list[tuple[int, int] | None]:
    """Changes when a file is saved again, which is the time to read it again."""
    found: list[tuple[int, int] | None] = []
    for source in filter(None, (terms.data, terms.mapping)):
        try:
            status = Path(source).stat()
            found.append((status.st_size, status.st_mtime_ns))
        except OSError:
            found.append(None)
    return found


def content_hash(data: str) -> str | None:
    """None for what is no file, such as a database."""
    state = hashlib.sha256()
    try:
        with Path(data).open("rb") as file:
            while block := file.read(1 << 20):
                state.update(block)
    except OSError:
        return None
    return state.hexdigest()


def table_of(mapping: Path | None) -> str | None:
    found = read_map(mapping)
    return found.table or found.sheet


def known_as(home: Home, data: str | None, content: str | None, table: str | None) -> list[str]:
    """The data sets that this place, or a file with these bytes, was approved as. Latest first."""
    earlier = [approval.terms for approval in reversed(approvals.every(home))]
    same = [t for t in earlier if t.data == data or (content and t.content == content)]
    return list(dict.fromkeys(terms.dataset for terms in same if terms.table == table))
