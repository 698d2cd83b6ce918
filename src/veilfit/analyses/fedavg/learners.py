"""What is trained: a model whose weights are one flat vector. Here, the linear one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit

from veilfit.analyses.fedavg.result import FedAvgResult, SavedModel
from veilfit.analyses.fedavg.rows import Examples, Scaling
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.display.result import Estimate
from veilfit.numerics import exact
from veilfit.plan.layout import INTERCEPT, Layout

_POWER_STEPS = 30


@dataclass(frozen=True)
class Schedule:
    """One round of local training."""

    logistic: bool
    rate: float
    epochs: int
    batch_size: int | None
    # FedProx: proximal / 2 * |weights - start|^2 is added to the mean loss.
    proximal: float
    seed: int
    # So is decay / 2 * |weights|^2, without the intercept's.
    decay: float = 0.0

    def batches(self, rows: Examples) -> Iterator[Ints | slice]:
        """Of nearly equal size, so that no last row is trained on by itself."""
        count = math.ceil(len(rows.y) / (self.batch_size or len(rows.y)))
        if count == 1:
            yield from [slice(None)] * self.epochs
            return
        shuffler = np.random.default_rng(self.seed)
        # Rows are lined up along a random direction, so that their order in the file has no part.
        order = np.argsort(rows.x @ shuffler.random(rows.x.shape[1]) + rows.y)
        for _ in range(self.epochs):
            yield from np.array_split(shuffler.permutation(order), count)


class Learner(Protocol):
    """A score is a log-odds, or the scaled response. The loss is log loss, or half its square."""

    # The weights that gradients move come first; the rest are such as running means.
    trainable: int

    @property
    def intercept(self) -> int | None:
        """The place of the weight that is added to every score, if there is one."""

    @property
    def initial(self) -> Floats: ...

    def scores(self, weights: Floats, x: Floats) -> Floats: ...

    def train(self, weights: Floats, rows: Examples, schedule: Schedule) -> Floats:
        """The change in the weights."""

    def row_gradients(self, weights: Floats, rows: Examples, logistic: bool) -> Floats:
        """One for each row, from that row alone."""

    def write_up(self, weights: Floats, scaling: Scaling, result: FedAvgResult) -> None: ...

    def read(self, saved: SavedModel) -> tuple[Scaling, Floats]:
        """An earlier model's own scaling, and its weights. Raises PlanError if it does not fit."""


def penalized(learner: Learner, weights: Floats) -> Floats:
    """The weights that `l2` shrinks, with zero for the others."""
    kept = np.where(np.arange(len(weights)) < learner.trainable, weights, 0)
    if learner.intercept is not None:
        kept[learner.intercept] = 0
    return kept


class LinearLearner:
    """Logistic or linear regression. The intercept's weight, if there is one, comes first."""

    def __init__(self, layout: Layout, private: bool) -> None:
        self.private = private
        self.lead_in = int(layout.intercept)
        self.names = [INTERCEPT] * self.lead_in + layout.names
        self.trainable = len(self.names)
        self.intercept = 0 if layout.intercept else None

    @property
    def initial(self) -> Floats:
        return np.zeros(self.trainable)

    def scores(self, weights: Floats, x: Floats) -> Floats:
        intercept, slopes = weights[: self.lead_in].sum(), weights[self.lead_in :]
        if self.private:
            # How BLAS rounds one row depends on how many others there are.
            return np.asarray(np.multiply(x, slopes, order="C").sum(axis=1) + intercept)
        return np.asarray(x @ slopes + intercept)

    def train(self, weights: Floats, rows: Examples, schedule: Schedule) -> Floats:
        change = np.zeros(len(weights))
        for batch in schedule.batches(rows):
            part = rows.take(batch)
            errors = self._errors(weights + change, part, schedule.logistic)
            slope = self._mean_product(part.x, part.weights * errors)
            if schedule.decay:
                slope += schedule.decay * penalized(self, weights + change)
            change -= schedule.rate * (slope + schedule.proximal * change)
        return change

    def row_gradients(self, weights: Floats, rows: Examples, logistic: bool) -> Floats:
        errors = self._errors(weights, rows, logistic)[:, None]
        return np.hstack([errors[:, : self.lead_in], errors * rows.x])

    def curvature(self, rows: Examples, logistic: bool, batch_size: int | None) -> float:
        """About the most that the mean loss of a batch bends. Its inverse is a safe step size."""
        x = rows.x
        direction, largest = np.random.default_rng(0).normal(size=self.trainable), 0.0
        for _ in range(_POWER_STEPS):
            direction = self._mean_product(x, rows.weights * self.scores(direction, x))
            if (largest := float(np.linalg.norm(direction))) == 0:
                break
            direction /= largest
        if batch_size is not None and batch_size < len(x):
            lengths = rows.weights * (np.einsum("ij,ij->i", x, x) + self.lead_in)
            largest += lengths.max() / batch_size
        return largest / 4 if logistic else largest

    def write_up(self, weights: Floats, scaling: Scaling, result: FedAvgResult) -> None:
        estimates = weights * scaling.scale[-1]
        estimates[self.lead_in :] /= scaling.scale[:-1]
        if self.lead_in:
            estimates[0] += scaling.centre[-1] - exact.dot(estimates[1:], scaling.centre[:-1])
        result.coefficients = dict(
            zip(self.names, map(Estimate.alone, estimates.tolist()), strict=True)
        )

    def read(self, saved: SavedModel) -> tuple[Scaling, Floats]:
        if saved.coefficients.keys() != set(self.names):
            raise PlanError(
                "The model in start_from is a network, or differs in having an intercept. Use "
                "its plugin and its formula, or remove start_from."
            )
        columns = len(self.names) - self.lead_in + 1
        scaling = Scaling(np.zeros(columns), np.ones(columns), saved.family == "logistic")
        return scaling, np.array([saved.coefficients[name] for name in self.names])

    def on_scale(self, coefficients: Floats, scaling: Scaling) -> Floats:
        """The weights that `write_up` would turn into these."""
        weights = coefficients.copy()
        if self.lead_in:
            weights[0] += exact.dot(weights[1:], scaling.centre[:-1]) - scaling.centre[-1]
        weights[self.lead_in :] *= scaling.scale[:-1]
        return np.asarray(weights / scaling.scale[-1])

    def _errors(self, weights: Floats, rows: Examples, logistic: bool) -> Floats:
        scores = self.scores(weights, rows.x)
        return np.asarray((expit(scores) if logistic else scores) - rows.y)

    def _mean_product(self, x: Floats, values: Floats) -> Floats:
        return np.append(np.full(self.lead_in, values.sum()), values @ x) / len(x)


class Server:
    """The shared weights, moved by each round's mean update with Nesterov's momentum."""

    def __init__(self, learner: Learner, momentum: float, start: Floats) -> None:
        self.weights = self._plain = start
        self._trainable = learner.trainable
        self.momentum = momentum
        self._rounds = 0

    def apply(self, update: Floats) -> None:
        # Momentum builds up from nothing, so the first round is a plain step.
        momentum = min(self.momentum, self._rounds / (self._rounds + 3))
        previous, self._plain = self._plain, self.weights + update
        ahead = momentum * (self._plain - previous)
        ahead[self._trainable :] = 0
        self.weights = self._plain + ahead
        self._rounds += 1
