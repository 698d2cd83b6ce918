"""One round of an exact description."""

from veilfit.errors import AnalysisRefused
from veilfit.models.base import Lead, Query
from veilfit.sums.fixed import Slots


def opened(query: Query) -> Lead[Slots]:
    total = yield query
    if total is None:
        raise AnalysisRefused("A site could not compute its counts. Its steward has the cause.")
    return total
