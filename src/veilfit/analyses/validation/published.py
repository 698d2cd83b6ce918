"""`model = "validate"`: a score that the plan gives, against an outcome. Nothing is fitted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np
from scipy.special import logit

from veilfit.analyses.kind import Kind
from veilfit.analyses.operating_points.points import OperatingPoints
from veilfit.analyses.validation import figures, pairs
from veilfit.analyses.validation.binary import measure_risks
from veilfit.analyses.validation.display import PredictionDisplay
from veilfit.analyses.validation.grouping import Grouping
from veilfit.analyses.validation.keys import GroupCount
from veilfit.analyses.validation.result import Calibration, Performance, RiskGroups
from veilfit.analyses.validation.risk_groups import NO_GROUPS, measure_groups
from veilfit.analyses.validation.scorer import CERTAIN, Scorer
from veilfit.analyses.validation.sums import BINARY_SUMS
from veilfit.analyses.validation.survival_sums import GROUP_SUMS, PairSums
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.table import Table
from veilfit.display.result import UNSET, Estimate, Maybe, Result
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View
from veilfit.plan.grid import Grid
from veilfit.plan.keys import FormulaKeys, Times
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts, require_events
from veilfit.sealing.fixed import Slots
from veilfit.sums import FormulaModel, Inputs, Lead, ask
from veilfit.sums.model import DesignOnly


class ScoreKeys(FormulaKeys):
    outcome: ClassVar = "binary"
    risk_groups: GroupCount | None = None
    grid: Grid | None = None
    times: Times | None = None


class ScoreResult(Result, kw_only=True):
    """With the keys of `Performance`."""

    formula: str
    auc: Estimate | None = None
    auc_error: Maybe[float] = UNSET
    brier: Maybe[float] = UNSET
    concordance: Estimate | None = None
    calibration: Calibration | None = None
    operating_points: Maybe[OperatingPoints] = UNSET
    average_precision: Maybe[float] = UNSET
    risk_groups: RiskGroups | None = None


class PublishedScore(FormulaModel[DesignOnly]):
    """The design's offset is the score: a log-odds, unless the outcome is a Surv()."""

    usual_rounds = 8

    def __init__(self, keys: ScoreKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.keys, layout = keys, self.layout
        if not layout.responses or len(layout.names) != 1 or layout.offsets or layout.trials:
            raise PlanError(
                "A formula for validation has the outcome before the ~ and one score after it, as "
                "in y ~ plogis(-3 + 0.04 * age) or y ~ risk."
            )
        if not layout.survival and (layout.strata or keys.risk_groups):
            raise PlanError("strata() and risk_groups need an outcome of Surv(time, event).")
        if (keys.grid or keys.times) and not keys.risk_groups:
            raise PlanError("grid and times are those of the curves of risk_groups. Set that too.")
        self.grouping = Grouping(keys, plan, layout) if keys.risk_groups else None
        self.sizes = {"columns": self.width}
        self.additive = not (layout.survival or keys.cluster)

    def prepare(self, table: Table) -> DesignOnly:
        design = self.build_design(table)
        score = design.x[:, 0]
        if self.layout.survival:
            return DesignOnly(replace(design, offset=score))
        y, name = design.responses["y"], self.layout.responses["y"].name
        if (odd := (y != 0) & (y != 1)).any():
            table.reject(
                f"the outcome {name} is {y[odd][0]:g}, not 0 or 1. Say which value is the event, "
                f"as in I({name} == {y[odd][0]:g}) ~.",
                design.rows[odd],
            )
        if (odd := (score < 0) | (score > 1)).any():
            table.reject(
                f"the score {self.layout.names[0]} is {score[odd][0]:g}, which is outside 0 to 1. "
                "Give a probability: put a log-odds in plogis(), or divide a percentage by 100.",
                design.rows[odd],
            )
        log_odds = logit(score.clip(0, 1)).clip(-CERTAIN, CERTAIN)
        return DesignOnly(replace(design, offset=log_odds, responses={"y": y, "event": np.sign(y)}))

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        counts = super().pass_gate(sites, total)
        if not self.layout.survival:
            require_events(counts, self.rules, self.layout.responses["y"].name)
        return counts


def lead(model: PublishedScore, inputs: Inputs) -> Lead[ScoreResult]:
    counts, scorer, clustered = inputs.counts, Scorer.of_offset(), bool(model.keys.cluster)
    result = ScoreResult(formula=model.keys.formula, n=counts.rows, left_out=counts.left_out)
    result.events, result.clusters = counts.events, counts.people if clustered else None
    if not model.layout.survival:
        if not (totals := (yield from measure_risks(scorer, model.rules.min_cell, clustered))):
            name = model.layout.responses["y"].name
            raise AnalysisRefused(f"Every usable row has the event. Check how {name} is coded.")
        result.warnings = totals.write(found := Performance())
        return msgspec.structs.replace(result, **msgspec.structs.asdict(found))
    sums = yield from ask(PairSums(scorer))
    if model.grouping:
        groups = yield from measure_groups(model, scorer, counts.rows)
        result.risk_groups, result.warnings = groups.write() if groups else (None, [NO_GROUPS])
    result.concordance = figures.share_of_pairs(*pairs.concordance(sums))
    return result


def _build(keys: ScoreKeys, plan: Plan) -> PublishedScore:
    model = PublishedScore(keys, plan)
    of_survival: list[Any] = [PairSums, *GROUP_SUMS * bool(model.grouping)]
    return model.with_halves(of_survival if model.layout.survival else BINARY_SUMS, lead)


class ScoreView(View[ScoreResult]):
    title, result_type = "Validation of a given score", ScoreResult

    @cached_property
    def _display(self) -> PredictionDisplay:
        found = msgspec.convert(self.entry, Performance)
        return PredictionDisplay(self, found, self.result.risk_groups)

    def tables(self) -> list[TextTable]:
        return self._display.tables()

    def charts(self) -> list[Chart]:
        return self._display.charts()

    def records(self) -> dict[str, list[Record]]:
        return self._display.records()

    def sentences(self) -> Iterator[str]:
        yield "The score was computed as given, and nothing was fitted."
        yield from self._display.sentences()


KIND = Kind(ScoreKeys, _build, ScoreView)
