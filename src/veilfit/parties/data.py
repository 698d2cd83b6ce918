"""A site's data as a study uses it: where it is, what data set it is, and whether it changed."""

import hashlib
from pathlib import Path

from veilfit.protocol.study import Study
from veilfit.store import approvals
from veilfit.store.approvals import Terms
from veilfit.store.home import Home
from veilfit.tables.read import read_site
from veilfit.tables.sitemap import read_map
from veilfit.tables.table import Table


def columns_used(study: Study) -> list[str]:
    return list(dict.fromkeys(column for model in study.models for column in model.columns))


def read(study: Study, key: str, data: str, mapping: str | None) -> tuple[Table, bytes]:
    """The table of the site with this key, and the digest of the columns that the study uses."""
    name = study.site_names[study.site_number(key) - 1]
    table = read_site(data, name, study.plan, Path(mapping) if mapping else None)
    return table, table.digest(columns_used(study))


def stamp(terms: Terms) -> list[tuple[int, int] | None]:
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
