"""A plug-in's model, as the registry takes it."""

from veilfit.analyses.custom import installed
from veilfit.analyses.custom.consensus import offered, sums
from veilfit.analyses.custom.keys import CustomKeys
from veilfit.analyses.custom.view import CustomView
from veilfit.analyses.kind import Kind
from veilfit.plan.schema import Plan


def _build(keys: CustomKeys, plan: Plan) -> installed.Custom:
    if keys.solver:
        return offered.OfferedProblem(keys, plan).with_halves(sums.SUMS, offered.lead)
    return installed.Custom(keys, plan).with_halves([installed.Call], installed.lead)


KIND = Kind(CustomKeys, _build, CustomView)
