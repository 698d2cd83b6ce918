"""Federated averaging: sites train one model in turns, and only their summed updates are opened."""

from veilfit.models.fedavg.base import FedAvg
from veilfit.models.fedavg.exact import ExactFedAvg
from veilfit.models.fedavg.private import PrivateFedAvg
from veilfit.plan.analyses.fedavg import FedAvgAnalysis
from veilfit.plan.schema import Plan

__all__ = ["FedAvg", "build"]


def build(analysis: FedAvgAnalysis, plan: Plan) -> FedAvg:
    return (ExactFedAvg if analysis.epsilon is None else PrivateFedAvg)(analysis, plan)
