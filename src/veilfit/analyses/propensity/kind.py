"""Propensity scores, as the registry takes them."""

from veilfit.analyses.propensity.keys import PropensityKeys
from veilfit.analyses.propensity.lead import PropensityScore
from veilfit.analyses.propensity.model import Propensity
from veilfit.analyses.propensity.view import PropensityView
from veilfit.analyses.regression.build import family_kind

KIND = family_kind(PropensityKeys, PropensityScore, PropensityView, Propensity)
