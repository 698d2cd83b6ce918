"""`model = "custom"`: a plug-in's `site` fills the vector, and its `lead` asks for the totals."""

import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from veilfit.analyses.custom.inversion import inverted
from veilfit.analyses.custom.keys import CustomKeys
from veilfit.analyses.custom.plugins import Plugin
from veilfit.analyses.custom.view import CustomResult
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, PlanError, described
from veilfit.data.hashing import order_by_content
from veilfit.data.table import Table
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts
from veilfit.sums import FormulaModel, Inputs, Lead, Memory, Reals, SiteContext, Sizes, Sum, require
from veilfit.sums.model import DesignOnly
from veilfit.sums.rounds import MOST_SLOTS


class Call(Sum[Floats], frozen=True):
    opens = "the sum of what the custom model's code computes at each site"
    total = Reals("length")
    values: Annotated[Floats, Reals("values")]
    length: Annotated[int, msgspec.Meta(ge=1)]

    @classmethod
    def allowed(cls, model: Any) -> int:
        return int(model.most_calls)

    def sizes(self, model: Any) -> Sizes:
        return {"length": self.length}

    def admit(self, model: Any, asked: Memory) -> None:
        # Here a plug-in that cannot be imported stops the site, which may then answer later.
        require(model.code)

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Floats:
        answer: Floats = model.answer(rows, self.values.copy(), site)
        return answer


def as_reals(value: Any, what: str) -> Floats:
    """NumPy alone would read None as NaN, parse text and drop imaginary parts."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array.astype(np.float64)
    except ValueError:
        pass
    raise TypeError(
        f"{what} must be a number or one array of real numbers, but is a "
        f"{type(value).__name__} that is neither. Join several arrays with numpy.concatenate"
    )


class Custom(FormulaModel[DesignOnly]):
    replayable = False

    def __init__(self, keys: CustomKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        if self.layout.strata or self.layout.offsets:
            raise PlanError("A custom model takes no strata() or offset(). Make them plain terms.")
        self.keys, self.plugin = keys, Plugin(keys)
        self.usual_rounds = self.most_calls = keys.most_rounds

    @cached_property
    def code(self) -> Any:
        return self.plugin.load("site", "lead")

    def load_plugin(self) -> Any:
        keys = self.keys
        if given := [key for key in ("l1", "l2", "rho", "tolerance") if getattr(keys, key)]:
            raise PlanError(
                f"{given[0]} is for a plug-in that offers problem(). Give this one its settings "
                "under options."
            )
        return self.code

    @property
    def cautions(self) -> list[str]:
        return [*super().cautions, self.plugin.caution]

    def check_roster(self, sites: int) -> None:
        self.plugin.require_pin()

    def prepare(self, table: Table) -> DesignOnly:
        self.plugin.check()
        return DesignOnly(self.build_design(table))

    def arrays(self, held: DesignOnly) -> tuple[Floats, Floats | None]:
        """x and y. They are copies, so that no round depends on a restart before it."""
        rows = held.design
        # A plug-in may remember something for each row, and the file may be sorted anew meanwhile.
        order = order_by_content([*rows.x.T, *rows.responses.values()], len(rows))
        x = np.hstack([np.ones((len(rows), int(self.layout.intercept))), rows.x[order]])
        responses = [values[order] for values in rows.responses.values()]
        return x, np.column_stack(responses) if self.layout.survival else next(
            iter(responses), None
        )

    @property
    def terms(self) -> list[str]:
        return [INTERCEPT] * self.layout.intercept + self.layout.names

    def write_up(self, value: Any, counts: GateCounts) -> CustomResult:
        formula, plugin = self.keys.formula, self.plugin.entry
        return CustomResult(
            formula=formula, n=counts.rows, left_out=counts.left_out, plugin=plugin, value=value
        )

    def answer(self, held: DesignOnly, query: Floats, site: SiteContext) -> Floats:
        x, y = self.arrays(held)
        memory = {key: values.copy() for key, values in site.memory.items()}
        try:
            value = self.code.site(x, y, query, memory, **self.plugin.options)
        except Exception as error:
            raise RuntimeError(f"the plug-in's site() raised {described(error)}") from error
        site.memory = {str(k): as_reals(v, f"memory[{k!r}]").ravel() for k, v in memory.items()}
        return as_reals(value, "what site() returns")


def lead(model: Custom, inputs: Inputs) -> Lead[CustomResult]:
    model.load_plugin()
    return model.write_up((yield from inverted(partial(_run, model))), inputs.counts)


def _run(model: Custom, attempt: Callable[[Sum[Any]], Floats | None]) -> Any:
    name, used = model.plugin.name, 0

    def total(query: ArrayLike, length: int) -> Floats:
        nonlocal used
        call = Call(as_reals(query, "a query").ravel(), operator.index(length))
        if not (np.isfinite(call.values).all() and 1 <= call.length <= MOST_SLOTS):
            raise ValueError(f"total() needs a finite query, and 1 to {MOST_SLOTS:,} numbers")
        if (used := used + 1) > model.most_calls:
            raise AnalysisRefused(
                f"The plug-in {name!r} needs more than rounds = {model.most_calls}. Raise rounds."
            )
        if (opened := attempt(call)) is None:
            raise AnalysisRefused(
                f"At some site the plug-in {name!r} raised an error, or did not return "
                f"{length:,} finite numbers. That site's steward has been told which."
            )
        return opened

    try:
        value = model.code.lead(total, model.terms, **model.plugin.options)
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))
    except AnalysisRefused:
        raise
    except Exception as error:
        raise AnalysisRefused(
            f"In the plug-in {name!r}, lead() ended with {described(error)}."
        ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"its result holds a {type(value).__name__}, which is not plain data")
