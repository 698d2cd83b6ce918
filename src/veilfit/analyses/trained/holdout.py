"""Which rows are held out. One more person moves nobody else."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from veilfit.common.arrays import Array, Bools, Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.data import cells
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import Layout

TRAINING, HELD_OUT = 0, 1
# A hash of each usable row, and all the columns of those rows that the model reads.
Content = tuple[Array, list[Floats]]


def _column_or_fraction(holdout: Any) -> Any:
    if isinstance(holdout, str) or (type(holdout) in (int, float) and 0 <= holdout < 1):
        return holdout
    raise ValueError(f"is {holdout!r:.40}. Name a 0/1 column, or give a fraction from 0 to below 1")


Holdout = Annotated[str | float, BeforeValidator(_column_or_fraction)]


def require_outside_formula(holdout: str | float, columns: list[str]) -> None:
    if holdout in columns:
        raise PlanError(f"{holdout!r} is the holdout, so take it out of the formula.")


def held_out_rows(
    holdout: str | float,
    layout: Layout,
    table: Table,
    design: Design,
    content: Callable[[], Content],
) -> Bools:
    clusters = design.roles.get("cluster")
    if isinstance(holdout, str):
        marks = design.roles["holdout"]
        table.reject(
            f"the holdout column {holdout!r} must hold 0 (to train on) or 1 (held out). "
            "Recode it, or give a fraction such as holdout = 0.2.",
            design.rows[(marks != 0) & (marks != 1)],
        )
        held: Bools = marks == 1
        return held if clusters is None else np.isin(clusters, clusters[held])
    if (cluster := layout.roles.get("cluster")) is not None:
        found = cells.distinct(table, cluster, layout.dictionary.get(cluster, UNDECLARED))
        names = np.array(list(map(repr, found.keys)), object)
        draws = pd.util.hash_array(names)[found.rows[design.rows]]
    else:
        draws = _draws_by_content(*content())
    return np.asarray(draws / 2.0**64 < holdout)


def shares_of_people(person: Ints | None, rows: int) -> Floats:
    """Each row's share of its person, who counts once."""
    return np.ones(rows) if person is None else 1 / np.bincount(person)[person]


def require_classes(table: Table, design: Design, response: str) -> None:
    y = design.responses["y"]
    table.reject(
        f"the response {response} is neither 0 nor 1. Say which value is positive, as in "
        f'I({response} == 2), or set family = "linear" for a quantity.',
        design.rows[(y != 0) & (y != 1)],
    )


def _draws_by_content(hashes: Array, columns: list[Floats]) -> Array:
    """A hash of each row's values and of how many equal rows precede it.

    Without that count, a table of a few categories would have whole cells held out. Equal rows can
    swap places unnoticed. Rows with only an equal hash cannot, and a plan can make hashes collide.
    """
    repeats = np.zeros(len(hashes), np.int64)
    if len(alike := np.flatnonzero(pd.Series(hashes).duplicated(keep=False))):
        bits = pd.DataFrame({i: own[alike].view(np.int64) for i, own in enumerate(columns)})
        repeats[alike] = bits.groupby(list(bits.columns), sort=False).cumcount()
    pairs = pd.DataFrame({"content": hashes, "repeat": repeats})
    return pd.util.hash_array(pd.util.hash_pandas_object(pairs, index=False).to_numpy())
