"""Boosted trees, as the registry takes them."""

from veilfit.analyses.boost.keys import BoostKeys
from veilfit.analyses.boost.lead import build
from veilfit.analyses.boost.view import BoostView
from veilfit.analyses.kind import Kind

KIND = Kind(BoostKeys, build, BoostView)
