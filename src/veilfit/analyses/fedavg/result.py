"""Federated averaging in the result."""

import msgspec

from veilfit.analyses.trained.result import TrainedResult
from veilfit.display.result import UNSET, Figure, Maybe, Part


class Round(msgspec.Struct, kw_only=True):
    """On the held-out rows, but for `training_loss`. The noise is an SD, in a private fit."""

    loss: Figure = None
    loss_noise: Figure = None
    auc: Figure = None
    auc_noise: Figure = None
    round: int
    training_loss: Figure = None
    # Spent by then.
    epsilon: Figure = None


class NetworkWeights(Part):
    # Base64.
    safetensors: str
    parameters: int


class NetworkScaling(Part):
    terms: list[str]
    centre: list[float]
    scale: list[float]
    response_centre: float
    response_scale: float


class FedAvgResult(TrainedResult, kw_only=True):
    weights: Maybe[NetworkWeights] = UNSET
    scaling: NetworkScaling | None = None
    plugin: dict[str, str | None] | None = None
    learning_rate: float | None = None
    clip: float | None = None
    history: list[Round] = []


class SavedModel(Part):
    """What `start_from` carries: a linear model's coefficients, or a network."""

    family: str
    coefficients: dict[str, float] = {}
    weights: NetworkWeights | None = None
    scaling: NetworkScaling | None = None
