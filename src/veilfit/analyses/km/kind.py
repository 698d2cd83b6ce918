"""Kaplan-Meier curves, as the registry takes them."""

from veilfit.analyses.kind import Kind
from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.lead import lead
from veilfit.analyses.km.sums import KaplanMeier, Steps
from veilfit.analyses.km.view import KmView

KIND = Kind(KmKeys, lambda keys, plan: KaplanMeier(keys, plan).with_halves([Steps], lead), KmView)
