"""What leaves a site when a model is fitted again without a fold or a site, to validate it.

Each of the fit's own sums is simply asked of the other rows. So what is left out has its own part
of those sums opened, by subtraction.
"""

from dataclasses import replace
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import msgspec
import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.refitting.model import Classes, ValidatedRegression, count_classes
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.common.arrays import Ints
from veilfit.sealing.fixed import MAX_SITES
from veilfit.sums import (
    Counts,
    Indices,
    Memory,
    NamedSum,
    PerSite,
    SiteContext,
    Sizes,
    Sum,
    require,
)
from veilfit.sums.memory import memory_part

# While all its training sets together hold no more numbers than this, a site keeps them all.
_KEPT_CELLS = 1_000_000
MOST_FOLD_COUNTS = 6


class CountFolds(Sum["CountFolds.Total"], frozen=True):
    opens = (
        "the rows and people in each fold of the validation, with and without the event; and its "
        "people in each level, to which each site adds at most min_cell"
    )
    basis: Basis
    # The cells whose people all go into the first fold.
    gathered: Annotated[Ints, Indices("gathered", below="cells")]

    class Total(NamedTuple):
        classes: Annotated[Ints, Counts(len(Classes._fields), "units")]
        cells: Annotated[Ints, Counts("cells", "units")]

    total = Total

    @classmethod
    def allowed(cls, model: ValidatedRegression) -> int:
        return MOST_FOLD_COUNTS

    def admit(self, model: ValidatedRegression, asked: Memory) -> None:
        require("left out with" not in asked and "folds" not in asked)
        asked["units"] = np.ones(1)

    def at_site(self, model: ValidatedRegression, rows: Sample, site: SiteContext) -> Total:
        folds.remember(self.basis, np.arange(model.units), site)
        site.memory["gathered cells"] = self.gathered
        fold = model.units_of(model.rows_for(self, rows, site), site)
        cells = rows.cells.count(fold, model.units, model.rules.min_cell)
        return self.Total(count_classes(rows.design, fold, model.units), cells)


class CountSite(NamedSum[Ints], frozen=True):
    opens = (
        "each site's own rows and people with and without the event, and in each level. Sites "
        "below the rules send none, but the lead and the sites can work out their joint counts"
    )
    total = PerSite(Counts("site counts"))
    basis: Basis

    def admit(self, model: ValidatedRegression, asked: Memory) -> None:
        super().admit(model, asked)
        asked["units"] = np.ones(1)

    def own_part(self, model: ValidatedRegression, rows: Sample, site: SiteContext) -> Ints | None:
        folds.remember(self.basis, np.arange(model.folds), site)
        return model.site_counts(rows) if model.may_be_named(rows) else None


class CountAllSites(Sum[Ints], frozen=True):
    opens = "the same counts over all sites, much as the rules have opened them"
    total = Counts("site counts")

    def at_site(self, model: ValidatedRegression, rows: Sample, site: SiteContext) -> Ints:
        return model.site_counts(rows)


class Refit(Sum[Any], frozen=True):
    """`query` over the rows of the other units. `refit_of` makes a subclass for each kind."""

    kind: ClassVar[type[Sum[Any]]]
    left_out: Annotated[Ints, Indices("left out", below="units")]
    query: Any

    @property
    def total(self) -> Any:
        return self.query.total

    @classmethod
    def allowed(cls, model: ValidatedRegression) -> int:
        return cls.kind.allowed(model) * (MAX_SITES if cls.names_sites else model.units)

    def sizes(self, model: ValidatedRegression) -> Sizes:
        return cast(Sizes, self.query.sizes(model))

    def total_sizes(self, model: ValidatedRegression) -> Sizes:
        return cast(Sizes, self.query.total_sizes(model))

    def admit(self, model: ValidatedRegression, asked: Memory) -> None:
        require("units" in asked and len(self.left_out))
        # No unit is left out in two different companies.
        company = asked.get("left out with", np.full(model.units, -1)).copy()
        first = self.left_out[0]
        known = np.array_equal(np.flatnonzero(company == first), self.left_out)
        require(known or (company[self.left_out] < 0).all())
        company[self.left_out] = first
        asked["left out with"] = company
        self.query.admit(model, self._own(asked))

    def at_site(self, model: ValidatedRegression, rows: Sample, site: SiteContext) -> Any:
        first = int(self.left_out[0])
        keeps_all = len(rows) * model.width * model.units <= _KEPT_CELLS
        training = rows.latest(
            ("training", first * keeps_all), first, lambda: self._training(model, rows, site)
        )
        return self.query.at_site(model, training, replace(site, memory=self._own(site.memory)))

    def _training(self, model: ValidatedRegression, rows: Sample, site: SiteContext) -> Sample:
        unit = model.units_of(rows, site)
        kept = np.flatnonzero(np.isin(unit, self.left_out, invert=True))
        training = Sample(rows.design.take(kept), rows.intercept)
        if model.folds:
            # To choose l1, the other folds serve again. Without a site the rows are dealt anew:
            # were they dealt alike, subtraction would give that site's part of each fold.
            inner = unit[kept]
            if self.names_sites:
                basis = folds.remembered(site)
                salted = basis.but(scale=basis.scale * (1.1 + self.left_out[0] / 7))
                inner = folds.deal(training, salted, model.folds)
            folds.impose(inner, training, model.folds)
        return training

    def _own(self, memory: Memory) -> Memory:
        return memory_part(memory, f"without {self.left_out[0]}")


@cache
def refit_of(kind: type[Sum[Any]], by_site: bool) -> type[Refit]:
    unit = "site" if by_site else "fold"
    opens = f"without each {unit} in turn, and so by subtraction for each {unit}: {kind.opens}"
    made = msgspec.defstruct(
        f"{kind.__name__}Without{unit.title()}",
        [("query", kind)],
        bases=(Refit,),
        module=__name__,
        namespace={"kind": kind, "opens": opens, "names_sites": by_site},
        frozen=True,
    )
    return cast(type[Refit], made)
