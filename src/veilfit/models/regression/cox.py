"""Cox regression, stratified by site: no risk set crosses a site, so the likelihood is a sum."""

from veilfit.errors import PlanError
from veilfit.models.base import Entry, Lead
from veilfit.models.regression.cox_loss import CoxLoss
from veilfit.models.regression.lead import Regression
from veilfit.models.regression.site import Sample
from veilfit.plan.analyses.regression import CoxAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts
from veilfit.tables.design import Design


class Cox(Regression):
    def __init__(self, analysis: CoxAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.ties = analysis.ties
        if set(self.layout.responses) != {"time", "event"}:
            raise PlanError("A Cox formula starts with Surv(time, event) ~.")
        if not self.layout.names:
            raise PlanError("A Cox formula needs a term after the ~.")

    def loss(self, design: Design) -> CoxLoss:
        return _loss(design, efron=self.ties == "efron")

    def screening_loss(self, rows: Sample) -> CoxLoss:
        return _loss(rows.design, efron=False)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        entry = yield from super().lead(counts, roster)
        if counts.negative_times:
            entry["warnings"].append(
                f"Some follow-up times ({self.layout.responses['time'].name}) are below zero."
            )
        strata = ["site", *(variable.name for variable in self.layout.strata)]
        return {"events": counts.events, "ties": self.ties, "stratified_by": strata} | entry


def _loss(design: Design, efron: bool) -> CoxLoss:
    time, event = design.responses["time"], design.responses["event"]
    return CoxLoss(time, event == 1, design.strata, design.offset, efron)
