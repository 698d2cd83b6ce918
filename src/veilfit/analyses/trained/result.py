"""A trained model's figures on its held-out rows, in the result."""

from veilfit.analyses.operating_points.points import OperatingPoints
from veilfit.analyses.regression.result import RegressionResult
from veilfit.display.result import UNSET, Estimate, Figure, Maybe, Part


class Roc(Part):
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class Earlier(Part, kw_only=True):
    """The model of `start_from`, on the same held-out rows."""

    loss: Figure
    loss_noise: Figure = None
    auc: Maybe[float] = UNSET
    auc_noise: Figure = None
    auc_error: Figure = None
    average_precision: Maybe[float] = UNSET
    average_precision_noise: Figure = None


class TrainedResult(RegressionResult, kw_only=True):
    """A figure's `_noise` is the SD that privacy noise adds to it."""

    family: str
    # Why the model is not given.
    withheld: Maybe[str] = UNSET
    coefficients: dict[str, Estimate] = {}
    held_out: Maybe[int] = UNSET
    loss: Maybe[float] = UNSET
    loss_noise: Maybe[float] = UNSET
    # With epsilon, a row's loss counts up to this.
    loss_limit: float | None = None
    auc: Maybe[float] = UNSET
    auc_noise: Maybe[float] = UNSET
    # The most that binning the scores can move the AUC.
    auc_error: Maybe[float] = UNSET
    roc: Maybe[Roc] = UNSET
    operating_points: Maybe[OperatingPoints] = UNSET
    average_precision: Maybe[float] = UNSET
    average_precision_noise: Maybe[float] = UNSET
    start: Earlier | None = None
