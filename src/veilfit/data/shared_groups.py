"""What only a rehearsal can see: whether the groups of a random term recur at several sites."""

from collections.abc import Iterator, Sequence

import pandas as pd

from veilfit.data.table import Table
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.random_terms import SITE
from veilfit.plan.schema import Plan


def shared_group_notes(plan: Plan, tables: Sequence[Table]) -> Iterator[str]:
    for keys in plan.analysis:
        if not isinstance(keys, FormulaKeys) or "|" not in keys.formula:
            continue
        bare = (term.group for term, _ in keys.expanded.random if not term.nested)
        for column in set(bare) - {SITE} - set(plan.derive or ()):
            values = pd.concat(
                [table.column(column).dropna().drop_duplicates() for table in tables]
            )
            if values.duplicated().any():
                yield (
                    f"Analysis {keys.name!r}: some values of {column} occur at several sites, and "
                    f"each site's are taken as groups of its own. If that is meant, write "
                    f"site:{column} after the bar. Groups that span sites cannot be fitted."
                )
