"""All that leaves a site for `by_site`, besides a regression's own sums."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Sample
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.privacy.rules import site_counts, site_counts_length
from veilfit.sealing.fixed import LIMIT, Slots
from veilfit.sums import Inputs, Memory, NamedSum, PerSite, Reals, SiteContext, Sizes, Sum
from veilfit.sums.fields import Indices, Packed
from veilfit.sums.named import on_own_rows
from veilfit.sums.sum import require


@dataclass(frozen=True)
class OwnFit:
    """What each site fits to its own rows, and the coefficient that it gives."""

    model: Regression
    term: str


class OwnEstimate(NamedSum["OwnEstimate.Part"], frozen=True):
    opens = (
        "by name, each site's own estimate of the exposure and its standard error, or that the "
        "site has none to give. A result may withhold one more site's, so that readers cannot "
        "subtract, but the lead and the sites have seen it"
    )

    class Part(NamedTuple):
        estimate: Annotated[float, Reals()]
        se: Annotated[float, Reals()]

    total = PerSite(Part)

    def own_part(self, model: Any, rows: Sample, site: SiteContext) -> Part | None:
        if not len(rows):
            return None
        own: OwnFit = model.own_fit
        with suppress(AnalysisRefused):
            term = _fit_alone(own.model, rows, site).coefficients.get(own.term)
            if term and term.estimate is not None and term.se and 0 < term.se < LIMIT:
                return self.Part(term.estimate, term.se)
        site.notes.append("withheld its own estimate: its rows are below the rules, or give none.")
        return None


def _fit_alone(model: Regression, rows: Sample, site: SiteContext) -> RegressionResult:
    own = Sample(rows.design, model.intercept, model.parameters(1) ** 2)
    counts = model.pass_gate(1, model.gate_counts(own))
    result: RegressionResult = on_own_rows(model, model.lead(Inputs(1, counts)), own, site)
    return result


class WithheldCounts(Sum[Slots], frozen=True):
    opens = (
        "if min_sites or more sites give no estimate of their own, the counts that the rules need "
        "of those sites together"
    )
    total = Packed("gate")
    withheld: Annotated[Ints, Indices("withheld", below="roster")]

    def sizes(self, model: Any) -> Sizes:
        return {"gate": site_counts_length(model.counted_cells)}

    def admit(self, model: Any, asked: Memory) -> None:
        require(len(self.withheld) >= model.rules.min_sites)

    def at_site(self, model: Any, rows: Sample, site: SiteContext) -> Slots:
        counts = site_counts(rows.design, model.rules.min_cell)
        return counts if site.number - 1 in self.withheld else np.zeros_like(counts)
