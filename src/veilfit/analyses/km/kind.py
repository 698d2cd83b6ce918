"""Kaplan-Meier curves, as the registry takes them."""

from veilfit.analyses.kind import Kind
from veilfit.analyses.km import weighted_lead
from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.lead import lead
from veilfit.analyses.km.sums import KaplanMeier, Steps
from veilfit.analyses.km.view import KmView
from veilfit.analyses.km.weighted_sums import CountExits, WeighBlocks, WeightedCurves
from veilfit.plan.schema import Plan


def _build(keys: KmKeys, plan: Plan) -> KaplanMeier:
    if keys.weighted_by is None:
        return KaplanMeier(keys, plan).with_halves([Steps], lead)
    return WeightedCurves(keys, plan).with_halves([CountExits, WeighBlocks], weighted_lead.lead)


KIND = Kind(KmKeys, _build, KmView)
