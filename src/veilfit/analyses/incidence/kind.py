"""Cumulative incidence, as the registry takes it."""

from veilfit.analyses.incidence.lead import lead
from veilfit.analyses.incidence.sums import CauseSteps, Incidence, IncidenceKeys
from veilfit.analyses.incidence.view import IncidenceView
from veilfit.analyses.kind import Kind

KIND = Kind(
    IncidenceKeys,
    lambda keys, plan: Incidence(keys, plan).with_halves([CauseSteps], lead),
    IncidenceView,
)
