"""Federated averaging, as the registry takes it."""

from typing import Any

from veilfit.analyses.fedavg import exact_site as sums
from veilfit.analyses.fedavg.exact import lead
from veilfit.analyses.fedavg.exact_model import ExactFedAvg
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.view import FedAvgView
from veilfit.analyses.kind import Kind

_SUMS: list[Any] = [
    sums.TrainingMoments,
    sums.TrainingConcentration,
    sums.WeightedMoments,
    sums.LargestCurvature,
    sums.Train,
]
_SUMS += [sums.Evaluate, sums.SumRanks, sums.CountClasses]
KIND = Kind(
    FedAvgKeys, lambda keys, plan: ExactFedAvg(keys, plan).with_halves(_SUMS, lead), FedAvgView
)
