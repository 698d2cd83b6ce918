"""Federated averaging in the result."""

import msgspec

from veilfit.analyses.regression.result import RegressionResult
from veilfit.display.result import UNSET, Estimate, Figure, Maybe, Part


class Performance(msgspec.Struct):
    """On the held-out rows. The noise is an SD, in a private fit."""

    loss: Figure = None
    loss_noise: Figure = None
    auc: Figure = None
    auc_noise: Figure = None


class Round(Performance, kw_only=True):
    round: int
    training_loss: Figure = None
    # Spent by then.
    epsilon: Figure = None


class Roc(Part):
    false_positive_rate: list[float]
    true_positive_rate: list[float]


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


class FedAvgResult(RegressionResult, kw_only=True):
    family: str
    # Why the model is not given.
    withheld: Maybe[str] = UNSET
    coefficients: dict[str, Estimate] = {}
    weights: Maybe[NetworkWeights] = UNSET
    scaling: NetworkScaling | None = None
    plugin: dict[str, str | None] | None = None
    held_out: Maybe[int] = UNSET
    learning_rate: float | None = None
    clip: float | None = None
    history: list[Round] = []
    loss: Maybe[float] = UNSET
    loss_noise: Maybe[float] = UNSET
    auc: Maybe[float] = UNSET
    auc_noise: Maybe[float] = UNSET
    # The most that binning the scores can move the AUC.
    auc_error: Maybe[float] = UNSET
    roc: Maybe[Roc] = UNSET
