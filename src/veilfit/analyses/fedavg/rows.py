"""A site's training and held-out rows, and the scale on which a model sees them."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.common.arrays import Array, Bools, Floats, Ints
from veilfit.data import cells
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.privacy.mechanism import People
from veilfit.sealing.fixed import Slots
from veilfit.sums import Reals
from veilfit.sums.fields import Positives


class Scaling(msgspec.Struct, frozen=True):
    """Each term, and then the response, as (value - centre) / scale."""

    centre: Annotated[Floats, Reals("columns")]
    scale: Annotated[Floats, Positives("columns")]
    logistic: bool


class Examples(NamedTuple):
    x: Floats
    y: Floats


class SplitRows:
    """It keeps the rows on the last scaling, which rarely changes."""

    def __init__(self, design: Design, held_out: Bools) -> None:
        self.design = design
        self.held_out = held_out
        self.y = design.responses["y"]
        # The training rows and the held-out rows, in the order of a hash of their values. So
        # no batch and no rounding depends on how the table was sorted.
        order = np.argsort(_content_hashes(design).to_numpy(), kind="stable")
        self.parts: tuple[Ints, Ints] = order[~held_out[order]], order[held_out[order]]
        # The training rows as the gate counts them. Only a fit without epsilon sets it.
        self.training_counts: Slots | None = None
        self._scaled: dict[bytes, tuple[Examples, Examples]] = {}

    def __len__(self) -> int:
        return len(self.design)

    def training_columns(self) -> Floats:
        """The terms, and then the response."""
        return np.column_stack([self.design.x[self.parts[0]], self.y[self.parts[0]]])

    def people(self, which: Ints) -> People:
        clusters = self.design.roles.get("cluster")
        return People(len(which), None if clusters is None else clusters[which])

    def scaled(self, scaling: Scaling) -> tuple[Examples, Examples]:
        """The training rows and the held-out rows."""
        key = scaling.centre.tobytes() + scaling.scale.tobytes()
        if key not in self._scaled:
            training, held_out = self.parts
            self._scaled = {key: (self._scale(training, scaling), self._scale(held_out, scaling))}
        return self._scaled[key]

    def _scale(self, which: Ints, scaling: Scaling) -> Examples:
        x = self.design.x[which]
        x -= scaling.centre[:-1]
        x /= scaling.scale[:-1]
        return Examples(x, (self.y[which] - scaling.centre[-1]) / scaling.scale[-1])


def held_out_rows(
    analysis: FedAvgKeys, dictionary: Dictionary, table: Table, design: Design
) -> Bools:
    """Where a person falls depends on nobody else, so one more person moves no other."""
    clusters = design.roles.get("cluster")
    if isinstance(analysis.holdout, str):
        marks = design.roles["holdout"]
        table.reject(
            f"the holdout column {analysis.holdout!r} must hold 0 (to train on) or 1 (held out). "
            "Recode it, or give a fraction such as holdout = 0.2.",
            design.rows[(marks != 0) & (marks != 1)],
        )
        held: Bools = marks == 1
        return held if clusters is None else np.isin(clusters, clusters[held])
    if analysis.cluster is not None:
        column = dictionary.get(analysis.cluster, UNDECLARED)
        found = cells.distinct(table, analysis.cluster, column)
        names = np.array(list(map(repr, found.keys)), object)
        draws = pd.util.hash_array(names)[found.rows[design.rows]]
    else:
        draws = _draws_by_content(design)
    return np.asarray(draws / 2.0**64 < analysis.holdout)


def _content_hashes(design: Design) -> "pd.Series[int]":
    frame = pd.DataFrame(design.x, copy=False).assign(y=design.responses["y"])
    return pd.util.hash_pandas_object(frame, index=False)


def _draws_by_content(design: Design) -> Array:
    """A hash of each row's values and of how many equal rows precede it.

    Without that count, a table of a few categories would have whole cells held out.
    """
    content = _content_hashes(design)
    pairs = pd.DataFrame({"content": content, "repeat": content.groupby(content).cumcount()})
    return pd.util.hash_array(pd.util.hash_pandas_object(pairs, index=False).to_numpy())
