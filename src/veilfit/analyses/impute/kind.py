"""Multiple imputation, as the registry takes it."""

from veilfit.analyses.impute import sums
from veilfit.analyses.impute.keys import ImputeKeys
from veilfit.analyses.impute.lead import lead
from veilfit.analyses.impute.model import Imputation
from veilfit.analyses.impute.view import ImputationView
from veilfit.analyses.kind import Kind
from veilfit.plan.schema import Plan


def _build(keys: ImputeKeys, plan: Plan) -> Imputation:
    start = sums.ObservedMoments, sums.ObservedConcentration
    return Imputation(keys, plan).with_halves(
        [*start, sums.CrossProducts, sums.CategoryScores, sums.Draw], lead
    )


KIND = Kind(ImputeKeys, _build, ImputationView)
