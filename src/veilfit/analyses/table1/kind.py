"""Table 1, as the registry takes it."""

from veilfit.analyses.kind import Kind
from veilfit.analyses.table1 import weighted_lead
from veilfit.analyses.table1.by_site import lead as by_site
from veilfit.analyses.table1.by_site.sums import Outline, OwnColumn, SiteTable1
from veilfit.analyses.table1.lead import lead
from veilfit.analyses.table1.model import Table1Keys
from veilfit.analyses.table1.sums import CountLevels, Narrow, Summarise, Table1, Tabulate
from veilfit.analyses.table1.view import Table1View
from veilfit.analyses.table1.weighted_sums import TabulateAll, Weigh, WeightedTable1
from veilfit.plan.schema import Plan

_SUMS = Tabulate, Summarise, Narrow, CountLevels


def _build(keys: Table1Keys, plan: Plan) -> Table1:
    if keys.by_site:
        return SiteTable1(keys, plan).with_halves([Outline, OwnColumn, *_SUMS], by_site.lead)
    if keys.weighted_by is None:
        return Table1(keys, plan).with_halves(_SUMS, lead)
    sums = TabulateAll, Summarise, Weigh
    return WeightedTable1(keys, plan).with_halves(sums, weighted_lead.lead)


KIND = Kind(Table1Keys, _build, Table1View)
