"""The keys of a model that the stewards have installed."""

from typing import Literal

from veilfit.plan.analyses.base import Analysis


class CustomAnalysis(Analysis):
    model: Literal["custom"]
