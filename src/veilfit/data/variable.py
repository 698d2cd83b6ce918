"""One variable at a time, so that a row which misses one still counts for the others."""

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.data import cells
from veilfit.data.evaluate import Cells
from veilfit.data.table import Table
from veilfit.plan.columns import Dictionary
from veilfit.plan.formula import columns_of
from veilfit.plan.variables import Variable
from veilfit.sealing.fixed import LIMIT


def read_variable(variable: Variable, table: Table, dictionary: Dictionary) -> Floats:
    """Each row's number, or the index of its level. NaN where a cell that it needs is missing."""
    if variable.kind == "factor" and variable.node.kind == "column":
        found = cells.codes(table, variable.node.value, dictionary[variable.node.value])
        return np.where(found == cells.MISSING, np.nan, found)
    read = Cells.read(table, columns_of([variable.node]), dictionary)
    values = read.values(variable.node)
    missing = read.missing(variable.node, values)
    unfit = ~missing & ~(np.abs(values) < LIMIT)
    if len(rows := np.flatnonzero(unfit)):
        table.reject(
            f"{variable.name} is {values[rows[0]]:g}, and sums hold finite sizes below 9e15 only. "
            "Correct the cell, declare it missing in the plan's dictionary, or change the term.",
            rows,
        )
    return np.where(missing | unfit, np.nan, values)
