"""What makes a model private: a budget that the plan fixes, split over a fixed number of sums."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.data.design import Design, build_design
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy.accounting import Spend, spend_of
from veilfit.privacy.bounds import clip_table, without_codes
from veilfit.privacy.mechanism import Release
from veilfit.sealing.fixed import Slots
from veilfit.sums.asking import Lead, ask
from veilfit.sums.fields import Packed
from veilfit.sums.model import DesignRows, FormulaModel, Model, Rows
from veilfit.sums.sum import SiteContext, Sizes, Sum

_WEAK_EPSILON = 10


class Noised(NamedTuple):
    """One part of a noisy total."""

    length: int
    # The most that one person's vector may measure.
    bound: float = 1.0
    # Its weight among the sum's parts.
    weight: float = 1.0


class NoisySum(Sum[Slots], frozen=True):
    total = Packed("slots")
    failure = (
        "A site could not answer, which no rows can cause under epsilon. Its steward has the "
        "cause; check that all sites run the same veilfit."
    )

    # Of all the sums of this kind, in the analysis's budget.
    weight: ClassVar[float] = 1.0

    @classmethod
    def weight_in(cls, model: Any) -> float:
        return cls.weight

    def parts(self, model: Any) -> dict[str, Noised]:
        raise NotImplementedError

    def vectors(self, model: Any, rows: Any, site: SiteContext) -> dict[str, Iterable[Floats]]:
        """Site: for each part, its people's vectors in blocks. The mechanism clips each."""
        raise NotImplementedError

    def releases(self, model: "PrivateModel[Any]", roster: int) -> dict[str, Release]:
        parts = self.parts(model)
        whole = float(exact.total(np.array([part.weight for part in parts.values()], np.float64)))
        rho, colluding = model.cost(self) / whole, model.spend.colluding
        return {n: Release(p.bound, p.weight * rho, roster, colluding) for n, p in parts.items()}

    def total_sizes(self, model: Any) -> Sizes:
        return {"slots": sum(part.length for part in self.parts(model).values())}

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Slots:
        vectors, releases = self.vectors(model, rows, site), self.releases(model, site.roster)
        parts = self.parts(model).items()
        return np.concatenate([releases[n].answer(vectors[n], part.length) for n, part in parts])


class Opened(NamedTuple):
    values: Floats
    # The standard deviation of the noise in each.
    noise: float


def ask_noisy(query: NoisySum, model: "PrivateModel[Any]", roster: int) -> Lead[dict[str, Opened]]:
    total, opened, releases = (yield from ask(query)), {}, query.releases(model, roster)
    for name, part in query.parts(model).items():
        own, total = np.split(total, [part.length])
        opened[name] = Opened(releases[name].open(own), releases[name].sd)
    return opened


class PrivateModel(Model[Rows]):
    """List it before the class that reads the rows. All its sums are noisy."""

    spend: Spend
    additive = False

    def __init__(self, keys: Any, *others: Any) -> None:
        super().__init__(keys, *others)
        self.spend = spend_of(keys)
        self.cluster: str | None = keys.cluster

    @property
    def usual_rounds(self) -> int:  # type: ignore[override]
        return sum(self.allowance.values())

    @property
    def cautions(self) -> list[str]:
        unit, units = "one row", "rows"
        if self.cluster is not None:
            unit, units = f"all rows with one value of {self.cluster!r}", "such values"
        found = [
            *super().cautions,
            f"Epsilon covers {unit} at one site. Someone with k {units}, here or at other sites, "
            "has only k-fold group privacy.",
        ]
        if self.spend.colluding == 0:
            found.append(
                "With colluding = 0, epsilon does not hold against any other site, or a lead that "
                "is also a site: each sees the result and knows its own noise."
            )
        if (epsilon := self.spend.share_of or self.spend.epsilon) > _WEAK_EPSILON:
            found.append(
                f"Epsilon {epsilon:g} promises a person next to nothing, and no rule on counts "
                "applies. Treat the analysis as an exact one."
            )
        return found

    def cost(self, query: Sum[Any]) -> float:
        return self.cost_of(type(query))

    def cost_of(self, asked: type[Sum[Any]]) -> float:
        """It depends on the kind of sum alone, so no lead can ask for less noise."""
        weights = {
            kind: kind.weight_in(self) for kind in self.allowance if issubclass(kind, NoisySum)
        }
        share = weights[asked] / float(exact.total(np.array([*weights.values()], np.float64)))  # type: ignore[index]
        # Rounding must not let the sums add up to more than the whole.
        return self.spend.rho * (1 - 1e-11) * share / self.allowance[asked]

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.spend.colluding >= sites:
            raise PlanError(
                f"colluding = {self.spend.colluding} leaves none of the {sites} sites to add the "
                f"noise. Set it to {sites - 1} or less."
            )


def _require_people(layout: Layout) -> None:
    """Refuses a formula under which epsilon would not cover a whole person."""
    cluster = layout.roles.get("cluster")
    # Clipping it would merge people.
    if cluster in layout.formula.columns:
        raise PlanError(
            f"{cluster!r} identifies people, so with epsilon it cannot also stand in the "
            "formula. Take it out."
        )
    if "start" in layout.responses and cluster is None:
        raise PlanError(
            "With Surv(start, stop, event) a person has several rows, and epsilon must cover "
            'them all. Add cluster = "the column that identifies a person".'
        )


class PrivateFormulaModel(PrivateModel[DesignRows], FormulaModel[DesignRows]):
    def __init__(self, keys: FormulaKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        _require_people(self.layout)

    def clipped(self, table: Table) -> tuple[Table, Layout, list[str]]:
        """With each column clipped to its bounds; how to read it; and what to tell its steward."""
        layout = self.layout
        clipped, remarks = clip_table(table, layout.formula.columns, layout.dictionary)
        return (
            clipped,
            Layout(layout.formula, without_codes(layout.dictionary), layout.roles),
            remarks,
        )

    def build_design(self, table: Table) -> Design:
        clipped, layout, remarks = self.clipped(table)
        return replace(build_design(layout, clipped), remarks=remarks)
