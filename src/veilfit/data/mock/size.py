"""How many sites and rows a plan needs, so that its rules refuse no analysis."""

import math

from veilfit.data.mock.maker import Maker
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.random_terms import SITE
from veilfit.plan.schema import Plan

MOST_CELLS = 50_000_000
_SITES_FOR_A_VARIANCE = 5
_USUAL_ROWS = 500
# Noise would drown a smaller cohort.
_PRIVATE_ROWS, _MOST_EXPECTED_ROWS = 5000, 50_000
_ROWS_PER_TERM = 20
# In multiples of min_cell, for each combination of levels. Events and subsets take a part only.
_ROWS_PER_CELL = 10


def least_sites(plan: Plan) -> int:
    """Fits that leave one site out need one more, and colluding sites add no noise."""
    leaves_one_out = any(getattr(keys, "validate", None) == "sites" for keys in plan.analysis)
    colluding = max(keys.colluding or 0 for keys in plan.analysis)
    formulas = [keys.expanded for keys in plan.analysis if isinstance(keys, FormulaKeys)]
    varies = any(term.group == SITE for formula in formulas for term, _ in formula.random)
    return max(plan.rules.min_sites + leaves_one_out, colluding + 1, _SITES_FOR_A_VARIANCE * varies)


def enough_rows(maker: Maker, sites: int) -> int:
    """At each site, in round hundreds."""
    plan, rows = maker.plan, float(_USUAL_ROWS)
    rows_per_person = sum(maker.population.rows_per_person) / 2
    for keys in (keys for keys in plan.analysis if isinstance(keys, FormulaKeys)):
        if keys.epsilon is not None:
            expected = min((keys.expected_rows or 0) / sites, _MOST_EXPECTED_ROWS)
            rows = max(rows, expected or _PRIVATE_ROWS * rows_per_person)
            continue
        cells = _cells_by_term(keys, plan)
        terms = min(sum(cells), getattr(keys, "screen", None) or math.inf)
        per_term = 2 / plan.rules.max_terms_per_row
        if not (getattr(keys, "l1", None) or getattr(keys, "l2", None)):
            per_term = max(per_term, _ROWS_PER_TERM)
        groups = max((_levels(n, plan) for n in keys.category_columns), default=1)
        people = _ROWS_PER_CELL * plan.rules.min_cell * groups * max(cells, default=1)
        needed = max(per_term * terms, people * rows_per_person)
        rows = max(rows, needed if getattr(keys, "by_site", None) else needed / sites)
    most = MOST_CELLS // (sites * (len(maker.header) + 1))
    return max(1, min(100 * math.ceil(rows / 100), most))


def _levels(name: str, plan: Plan) -> int:
    return len(plan.columns.get(name, UNDECLARED).categories) or 1


def _cells_by_term(keys: FormulaKeys, plan: Plan) -> list[int]:
    formula = keys.expanded
    levels = [
        max((_levels(name, plan) for name in columns_of([node])), default=1)
        for node in formula.variables
    ]
    return [math.prod(levels[position] for position in term) for term in formula.terms]
