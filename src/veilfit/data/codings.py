"""Sites that code one column in two ways. Only a rehearsal sees them side by side."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from veilfit.common.errors import DataError, listing
from veilfit.data import cells
from veilfit.data.table import Table
from veilfit.data.uses import uses_of
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Column, level_key, spelling
from veilfit.plan.schema import Plan

# With more levels than this, sites that share none are no surprise.
_FEW_LEVELS = 12
# A smaller site may lack a value by chance.
_ENOUGH_ROWS = 20


def require_one_coding(written: Plan, completed: Plan, tables: Sequence[Table]) -> None:
    used = Cohort(completed).sources(uses_of(completed, completed.analysis).columns)
    used = [name for name in used if not completed.columns.get(name, UNDECLARED).type]
    undeclared = [name for name in used if not written.columns.get(name, UNDECLARED).categories]
    for name in _may_hold_0_1_and_2(undeclared, completed, tables):
        _require_one_pair(name, completed, [t for t in tables if not t.confirmed(name)])
    for name in used:
        column = completed.columns.get(name, UNDECLARED)
        labelled = [table for table in tables if table.origin.labels and table.labels(name)]
        _require_same_labels(name, column, [t for t in labelled if not t.confirmed(name)])
        drafted = not written.columns.get(name, UNDECLARED).categories
        if drafted and 4 <= len(column.levels or ()) <= _FEW_LEVELS:
            _require_shared_levels(name, column, [t for t in tables if not t.confirmed(name)])


def _may_hold_0_1_and_2(names: Sequence[str], plan: Plan, tables: Sequence[Table]) -> list[str]:
    """By a glance at the first site."""
    drafted = {name: plan.columns.get(name, UNDECLARED).categories for name in names}
    names = [name for name in names if drafted[name] in ([], [0, 1, 2])]
    if not names or len(tables) < 2:
        return []
    glance = cells.numbers(tables[0].head(_ENOUGH_ROWS).gathering([]), names, plan.columns)
    fits = (np.isin(glance, [0, 1, 2]) | np.isnan(glance)).all(axis=0)
    return [names[index] for index in np.flatnonzero(fits)]


def _require_one_pair(name: str, plan: Plan, tables: Sequence[Table]) -> None:
    """0 and 1 at some sites, and 1 and 2 at the others, are not three values."""
    site_with: dict[tuple[float, ...], str] = {}
    for table in tables:
        held: set[float] = set()
        for chunk in table.chunks():
            values = cells.numbers(chunk.gathering([]), [name], plan.columns)
            held.update(np.unique(values[~np.isnan(values)])[:4].tolist())
            if not (held <= {0, 1} or held <= {1, 2}):
                return
        if table.row_count >= _ENOUGH_ROWS:
            site_with.setdefault(tuple(sorted(held)), table.site)
    if (0, 1) in site_with and (1, 2) in site_with:
        raise DataError(
            f"Column {name!r} holds 0 and 1 at site {site_with[0, 1]!r}, and 1 and 2 at site "
            f"{site_with[1, 2]!r}, so it seems to be coded in two ways. Match them under codes in "
            "a map file (--map), or declare values = [0, 1, 2] under [columns]."
        )


def _require_same_labels(name: str, column: Column, tables: Sequence[Table]) -> None:
    """Where codes are read, each must have one label, and each label one code."""
    if len({id(table.origin) for table in tables}) < 2:
        return
    meanings: dict[tuple[object, str], str] = {}
    for table in tables:
        labels = table.labels(name)
        for chunk in table.chunks():
            for code in cells.distinct(chunk, name, column).cells:
                if code in labels:
                    meanings.setdefault((code, spelling(labels[code])), table.site)
    by_code = sorted(meanings, key=lambda pair: (spelling(pair[0]), pair[1]))
    by_label = sorted(meanings, key=lambda pair: pair[1].casefold())
    for one, other in [*pairwise(by_code), *pairwise(by_label)]:
        shorter, longer = sorted([one[1].casefold(), other[1].casefold()], key=len)
        # M may stand for Male, but No is not Not known.
        alike = shorter == longer or (len(shorter) == 1 and longer.startswith(shorter))
        clash = not alike if one[0] == other[0] else shorter == longer
        if clash and meanings[one] != meanings[other]:
            raise DataError(
                f"The value labels of {name!r} disagree: {spelling(one[0])} is {one[1]!r} at site "
                f"{meanings[one]!r}, and {spelling(other[0])} is {other[1]!r} at site "
                f"{meanings[other]!r}. Declare its levels by label under [columns], or recode it "
                "in a map file (--map). If the codes do agree, set confirmed = true for it there."
            )


def _require_shared_levels(name: str, column: Column, tables: Sequence[Table]) -> None:
    """M and F at one site, and male and female at the others, are not four levels."""
    levels = column.categories
    # Groups of sites that are linked by the levels that they share.
    groups: list[tuple[set[int], list[str]]] = []
    for table in tables:
        held = {
            place
            for chunk in table.chunks()
            for place in cells.distinct(chunk, name, column).places
            if place is not None
        }
        if len(held) > len(levels) - 2:
            return
        sites = [table.site]
        for linked in [group for group in groups if group[0] & held]:
            groups.remove(linked)
            held, sites = held | linked[0], linked[1] + sites
        groups.append((held, sites))

    def in_numbers(places: set[int]) -> bool:
        return all(isinstance(level_key(levels[place]), float) for place in places)

    for (ours, we), (theirs, they) in combinations([g for g in groups if len(g[0]) > 1], 2):
        # Levels that lie within sites, such as wards, are each at one site.
        if len(we) > 1 or len(they) > 1 or in_numbers(ours) != in_numbers(theirs):
            raise DataError(
                f"Column {name!r} holds {listing([levels[p] for p in sorted(ours)])} at site "
                f"{listing(we)}, and {listing([levels[p] for p in sorted(theirs)])} at site "
                f"{listing(they)}. If they mean the same, match them under codes in a map file "
                "(--map); if not, declare the column's levels under [columns]."
            )
