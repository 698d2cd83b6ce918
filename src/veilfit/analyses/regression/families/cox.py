"""Cox regression. Its risk sets take a folder of their own, `cox/`."""

from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.cox.family import Cox
from veilfit.analyses.regression.cox.keys import CoxKeys
from veilfit.analyses.regression.cox.shared import SharedCox
from veilfit.analyses.regression.cox.view import CoxView
from veilfit.plan.columns import Dictionary


def _family(keys: CoxKeys, dictionary: Dictionary) -> Cox:
    return SharedCox(keys, dictionary) if keys.baseline == "shared" else Cox(keys, dictionary)


KIND = family_kind(CoxKeys, _family, CoxView)
