"""Table 1, as the registry takes it."""

from veilfit.analyses.kind import Kind
from veilfit.analyses.table1.lead import lead
from veilfit.analyses.table1.model import Table1Keys
from veilfit.analyses.table1.sums import CountLevels, Narrow, Summarise, Table1, Tabulate
from veilfit.analyses.table1.view import Table1View

_SUMS = Tabulate, Summarise, Narrow, CountLevels
KIND = Kind(Table1Keys, lambda keys, plan: Table1(keys, plan).with_halves(_SUMS, lead), Table1View)
