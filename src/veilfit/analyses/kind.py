"""What the registry needs of a kind of analysis."""

from collections.abc import Callable
from typing import Any, NamedTuple

from veilfit.display.view import View
from veilfit.plan.keys import AnalysisKeys
from veilfit.plan.schema import Plan
from veilfit.sums import Model


class Kind(NamedTuple):
    keys: type[AnalysisKeys]
    # Gives the model with its two halves, from an analysis's keys and the plan.
    build: Callable[[Any, Plan], Model[Any]]
    view: type[View[Any]]
