"""Where the column whose effect is of interest stands in a formula."""

from typing import NamedTuple

from veilfit.common.errors import PlanError, nearest
from veilfit.plan.columns import UNDECLARED, level_label
from veilfit.plan.formula import columns_of
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable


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


class Arms(NamedTuple):
    """The values that an exposure can be set to: a variable's levels, or a number's two values."""

    position: int
    variable: Variable
    # Of a number. Unless the dictionary lists them they are 0 and 1, which rows may belie.
    values: tuple[float, ...]

    @property
    def levels(self) -> tuple[str, ...]:
        return self.variable.levels or tuple(map(level_label, self.values))

    def term(self, arm: int) -> str:
        """The coefficient that compares this arm with the reference."""
        name = self.variable.name
        return f"{name}[{self.levels[arm]}]" if self.variable.kind == "factor" else name

    def factor(self, arm: int, piece: int) -> float:
        """What the exposure gives, in this arm, to a column that has this piece of it."""
        return self.values[arm] if self.values else float(arm == piece)


def arms_of(layout: Layout, exposure: str) -> Arms | None:
    """None unless one variable holds the exposure and no other column, and it can have arms."""
    position, *others = exposure_variables(layout, exposure)
    variable = layout.variables[position]
    elsewhere = columns_of(v.node for v in [*layout.offsets, *layout.strata])
    if others or exposure in elsewhere or columns_of([variable.node]) != [exposure]:
        return None
    if variable.levels:
        return Arms(position, variable, ())
    values = layout.dictionary.get(exposure, UNDECLARED).values or (0, 1)
    if variable.kind != "number" or variable.node.kind != "column" or len(values) != 2:
        return None
    return Arms(position, variable, tuple(sorted(map(float, values))))
