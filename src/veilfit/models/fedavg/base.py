"""What exact and private federated averaging share: the rows, the learner and who takes part."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from veilfit import codec
from veilfit.arrays import Floats
from veilfit.errors import PlanError
from veilfit.models.base import Desk, Entry, FormulaModel, Memory, require, require_reals
from veilfit.models.custom.plugins import Plugin, described
from veilfit.models.fedavg import scores
from veilfit.models.fedavg.learners import Learner, Linear, Schedule, Server
from veilfit.models.fedavg.rows import Examples, Sample, Scaling, held_out_rows
from veilfit.plan.analyses.fedavg import FedAvgAnalysis
from veilfit.plan.columns import UNDECLARED, level_key
from veilfit.plan.schema import Plan
from veilfit.tables.design import Design
from veilfit.tables.table import Table

# A site's own model is trained with the defaults of the exact fit, if the shared one is private.
_EXACT_KEYS = {"name", "model", "formula", "plugin"}


class FedAvg(FormulaModel[Sample]):
    def __init__(self, analysis: FedAvgAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.analysis = analysis
        self.plugin = None if analysis.plugin is None else Plugin(analysis)
        # A rehearsal may give the network itself, in place of a plug-in.
        self.network: Callable[[int], Any] | None = None
        layout = self.layout
        if "y" not in layout.responses or not layout.names:
            raise PlanError("fedavg needs a response and predictors, as in spam ~ a + b.")
        if layout.strata or layout.offsets:
            raise PlanError("fedavg takes no strata() or offset(). Make them plain terms.")
        if analysis.holdout in layout.formula.columns:
            raise PlanError(f"{analysis.holdout!r} is the holdout, so take it out of the formula.")
        self.response = layout.responses["y"]
        declared = layout.dictionary.get(self.response.name, UNDECLARED).categories
        binary = self.response.kind != "number" or set(map(level_key, declared)) == {0, 1}
        # None where the plan leaves it open.
        self.family = analysis.family or ("logistic" if binary else None)

    @cached_property
    def learner(self) -> Learner:
        """A network's code is imported here, so not before the study is approved."""
        private = self.spend is not None
        if self.plugin is None:
            return Linear(self.layout, private)
        from veilfit.models.fedavg.network import Network

        build = self.network or self.plugin.load("network").network
        options = self.plugin.options
        return Network(lambda inputs: build(inputs, **options), self.layout.names, private)

    def load_plugin(self) -> object:
        return self.learner

    @property
    def cautions(self) -> list[str]:
        return [*super().cautions, *([self.plugin.caution] if self.plugin else [])]

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.plugin and not self.network:
            self.plugin.require_pin()

    def prepare(self, table: Table) -> Sample:
        if self.plugin and not self.network:
            self.plugin.check()
        design = self.build_design(table)
        if self.family == "logistic":
            y, name = design.responses["y"], self.response.name
            table.reject(
                f"the response {name} is neither 0 nor 1. Say which value is positive, as in "
                f'I({name} == 2), or set family = "linear".',
                design.rows[(y != 0) & (y != 1)],
            )
        return Sample(design, held_out_rows(self.analysis, self.layout.dictionary, table, design))

    def design(self, rows: Sample) -> Design:
        return rows.design

    def taking_part(self, roster: int) -> int:
        return max(1, math.floor(self.analysis.participation * roster + 0.5))

    def is_selected(self, desk: Desk, round: int) -> bool:
        def ticket(site: int) -> bytes:
            return hashlib.sha256(codec.encode([desk.seed, self.name, round, site])).digest()

        if (wanted := self.taking_part(desk.roster)) == desk.roster:
            return True
        return desk.site in sorted(range(1, desk.roster + 1), key=ticket)[:wanted]

    def admit_scaling(self, scaling: Scaling) -> None:
        for values in (scaling.centre, scaling.scale):
            require_reals(values, len(self.layout.names) + 1)
        require((scaling.scale != 0).all())
        require(self.family in (None, "logistic" if scaling.logistic else "linear"))

    def admit_weights(self, weights: Floats) -> None:
        require_reals(weights, len(self.learner.initial))

    def admit_round(self, round: int, asked: Memory) -> None:
        """In order, or the lead could choose who is selected."""
        require(round == asked.get("round", np.zeros(1))[0] + 1)
        asked["round"] = np.array([round])

    def scaling(self, mean: Floats, sd: Floats, logistic: bool) -> Scaling:
        """From the means and SDs of the terms and then the response."""
        centre, scale = mean.copy(), sd.copy()
        if not self.layout.intercept and self.plugin is None:
            centre, scale = np.zeros(len(mean)), np.sqrt(mean * mean + sd * sd)
        if not self.analysis.standardize:
            centre[:], scale[:] = 0, 1
        if logistic:
            centre[-1], scale[-1] = 0, 1
        return Scaling(centre, np.where(scale > 0, scale, 1), logistic)

    def compare_with_own(self, rows: Sample, scaling: Scaling, weights: Floats, desk: Desk) -> None:
        """For the steward. The site's answer must not depend on whether this succeeds."""
        if not rows.held_out.any():
            return
        desk.findings["held-out rows"] = int(rows.held_out.sum())
        try:
            desk.findings |= self._findings("shared", rows, scaling, weights)
            if not rows.held_out.all():
                training = rows.training_columns()
                sd = np.where(np.ptp(training, axis=0) > 0, training.std(axis=0), 0)
                own = self.scaling(training.mean(axis=0), sd, scaling.logistic)
                alone = self._train_alone(rows.scaled(own)[0], scaling.logistic)
                desk.findings |= self._findings("alone", rows, own, alone)
        except Exception as error:
            desk.notes.append(f"no model could be trained here alone ({described(error)}).")

    def _findings(
        self, which: str, rows: Sample, scaling: Scaling, weights: Floats
    ) -> dict[str, float]:
        x, y = rows.scaled(scaling)[1]
        found = self.learner.scores(weights, x)
        loss = float(scores.losses(found, y, scaling.logistic).mean() * scaling.scale[-1] ** 2)
        if not math.isfinite(loss):
            raise ArithmeticError("its loss is not finite")
        area = scores.exact_auc(found, y) if scaling.logistic else None
        return ({} if area is None else {f"AUC {which}": area}) | {f"loss {which}": loss}

    def _train_alone(self, rows: Examples, logistic: bool) -> Floats:
        analysis, learner = self.analysis, self.learner
        if self.spend is not None:
            analysis = FedAvgAnalysis.model_validate(analysis.model_dump(include=_EXACT_KEYS))
            learner = learner if self.plugin else Linear(self.layout, private=False)
        rate = analysis.learning_rate
        if rate is None:
            assert isinstance(learner, Linear)
            rate = 1 / (learner.curvature(rows.x, logistic, analysis.batch_size) or 1)
        schedule = Schedule(logistic, rate, analysis.local_epochs, analysis.batch_size, 0, 0)
        server = Server(learner, analysis.momentum)
        for round in range(analysis.rounds):
            server.apply(learner.train(server.weights, rows, replace(schedule, seed=round)))
        return server.weights

    def write_up(
        self, weights: Floats, scaling: Scaling, withheld: str | None, unused: Iterable[str]
    ) -> Entry:
        """`withheld` says why the model is not given, if so. `unused` terms have no estimate."""
        entry: Entry = {
            "formula": self.analysis.formula,
            "family": "logistic" if scaling.logistic else "linear",
            "withheld": withheld,
            **self.learner.write_up(weights, scaling),
        }
        if self.plugin is None:
            terms = entry["coefficients"]
            terms |= {name: {"estimate": None} for name in (terms if withheld else unused)}
        elif withheld:
            entry["weights"] = None
        if self.plugin and not self.network:
            entry["plugin"] = self.plugin.entry
        return entry
