"""Where the column whose effect is of interest stands in a formula."""

from veilfit.common.errors import PlanError, nearest
from veilfit.plan.formula import columns_of
from veilfit.plan.layout import Layout


def require_exposure(layout: Layout, exposure: str) -> None:
    columns = columns_of(variable.node for variable in layout.variables)
    if exposure not in columns:
        raise PlanError(
            f"exposure names {exposure!r}, which is no column among the formula's terms."
            + (nearest(exposure, columns) or " Add it after the ~.")
        )


def exposure_variables(layout: Layout, exposure: str) -> list[int]:
    """The positions of the formula's variables that read the exposure."""
    return [i for i, v in enumerate(layout.variables) if exposure in columns_of([v.node])]


def exposure_columns(layout: Layout, exposure: str) -> list[int]:
    """The design's columns, the intercept aside, whose value depends on the exposure."""
    own = set(exposure_variables(layout, exposure))
    return [c for c, parts in enumerate(layout.parts) if any(i in own for i, _ in parts)]
