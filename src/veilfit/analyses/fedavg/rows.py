"""A site's training and held-out rows, and the scale on which a model sees them."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from veilfit.analyses.trained.holdout import shares_of_people
from veilfit.common.arrays import Array, Bools, Floats, Ints
from veilfit.data.design import Design
from veilfit.privacy.mechanism import People
from veilfit.sealing.fixed import Slots
from veilfit.sums import Reals
from veilfit.sums.fields import Positives


class Scaling(msgspec.Struct, frozen=True):
    """Each term, and then the response, as (value - centre) / scale."""

    centre: Annotated[Floats, Reals("columns")]
    scale: Annotated[Floats, Positives("columns")]
    logistic: bool
    # Rows' weights are divided by this, their pooled mean.
    weight: Annotated[float, msgspec.Meta(gt=0)] = 1.0


class Examples(NamedTuple):
    x: Floats
    y: Floats
    # They have a mean of 1 at the site.
    weights: Floats

    def take(self, rows: Ints | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.weights[rows])


class SplitRows:
    """It keeps the rows on the last scaling, which rarely changes."""

    def __init__(self, design: Design, held_out: Bools) -> None:
        self.design = design
        self.held_out = held_out
        self.y = design.responses["y"]
        self.weights = design.roles.get("weights", np.ones(len(design)))
        # The training rows and the held-out rows, in the order of a hash of their values. So
        # no batch and no rounding depends on how the table was sorted.
        order = np.lexsort([self.weights, content_hashes(design)])
        self.parts: tuple[Ints, Ints] = order[~held_out[order]], order[held_out[order]]
        # The training rows as the gate counts them. Only a fit without epsilon sets it.
        self.training_counts: Slots | None = None
        self._scaled: dict[bytes, tuple[Examples, Examples]] = {}

    def __len__(self) -> int:
        return len(self.design)

    def training_columns(self) -> Floats:
        """The terms, and then the response."""
        return np.column_stack([self.design.x[self.parts[0]], self.y[self.parts[0]]])

    def training_weight(self, scaling: Scaling) -> float:
        """Without weights, the number of training rows."""
        return float(self.weights[self.parts[0]].sum() / scaling.weight)

    def shares(self, part: int) -> Floats:
        person, which = self.design.person, self.parts[part]
        return shares_of_people(None if person is None else person[which], len(which))

    def people(self, which: Ints) -> People:
        clusters = self.design.roles.get("cluster")
        return People(len(which), None if clusters is None else clusters[which])

    def scaled(self, scaling: Scaling) -> tuple[Examples, Examples]:
        """The training rows and the held-out rows."""
        key = scaling.centre.tobytes() + scaling.scale.tobytes()
        if key not in self._scaled:
            self._scaled = {key: (self.on_scale(0, scaling), self.on_scale(1, scaling))}
        return self._scaled[key]

    def on_scale(self, part: int, scaling: Scaling) -> Examples:
        which = self.parts[part]
        x = self.design.x[which]
        x -= scaling.centre[:-1]
        x /= scaling.scale[:-1]
        y, weights = (self.y[which] - scaling.centre[-1]) / scaling.scale[-1], self.weights[which]
        return Examples(x, y, weights / weights.mean() if len(which) else weights)


def content_hashes(design: Design) -> Array:
    frame = pd.DataFrame(design.x, copy=False).assign(y=design.responses["y"])
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
