"""What a site adds up for cumulative incidence: each cause's events and the rows that leave."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import model_validator

from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.sums import CurveRows, KaplanMeier
from veilfit.common.arrays import Ints
from veilfit.common.errors import PlanError
from veilfit.data.counting import count_people
from veilfit.plan.causes import CauseLayout, cause_columns
from veilfit.plan.schema import Plan
from veilfit.sums import Counts, SiteContext, Sum

MAX_CAUSES = 20


class IncidenceKeys(KmKeys):
    @model_validator(mode="after")
    def _each_row_counts_once(self) -> "IncidenceKeys":
        for key in ("cluster", "weighted_by", "imputed_by"):
            if getattr(self, key, None) is not None:
                raise ValueError(
                    f"sets {key}, which incidence does not take: each row counts as one person. "
                    'Remove it, or use model = "finegray"'
                )
        return self

    @property
    def category_columns(self) -> list[str]:
        return [*super().category_columns, *cause_columns(self.expanded)]


class Incidence(KaplanMeier):
    lay_out = CauseLayout

    def __init__(self, keys: IncidenceKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.cause = self.layout.responses["cause"]
        self.sizes |= {"causes": len(self.cause.levels) - 1, "curves": len(self.names)}
        if self.sizes["causes"] > MAX_CAUSES:
            raise PlanError(
                f"{self.cause.name} has {self.sizes['causes']:,} causes, and the limit is "
                f"{MAX_CAUSES}. Merge some."
            )


class CauseSteps(Sum["CauseSteps.Total"], frozen=True):
    opens = "the counts of each cause's events and of rows that leave, in each group at each step"

    class Total(NamedTuple):
        events: Annotated[Ints, Counts("curves", "causes", "steps")]
        leaving: Annotated[Ints, Counts("curves", "steps")]

    total, lead_alone = Total, True

    def at_site(self, model: Incidence, rows: CurveRows, site: SiteContext) -> Total:
        shape = tuple(model.sizes[name] for name in ("curves", "causes", "steps"))
        curves, causes, steps = shape
        step = np.minimum(rows.last, steps - 1)
        cause = rows.design.responses["cause"].astype(np.int64) - 1
        cell = np.where(rows.event > 0, (rows.curve * causes + cause) * steps + step, -1)
        return self.Total(
            count_people(cell, math.prod(shape), None),
            count_people(rows.curve * steps + step, curves * steps, None),
        )
