"""What exact and private federated averaging share: the rows, the learner and who takes part."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import structs

from veilfit.analyses.custom.plugins import Plugin
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.learners import Learner, LinearLearner, Schedule, Server
from veilfit.analyses.fedavg.result import FedAvgResult, SavedModel
from veilfit.analyses.fedavg.rows import Examples, Scaling, SplitRows, content_hashes
from veilfit.analyses.trained.gain import record_gain
from veilfit.analyses.trained.holdout import (
    Content,
    held_out_rows,
    require_classes,
    require_outside_formula,
)
from veilfit.analyses.trained.private_sums import Scored
from veilfit.common import codec
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.data.table import Table
from veilfit.display.result import Estimate
from veilfit.plan.columns import UNDECLARED, level_key
from veilfit.plan.schema import Plan
from veilfit.plan.start import meanings_of
from veilfit.sums import FormulaModel, Memory, Reals, SiteContext, Sum, require

T = TypeVar("T")
# A site's own model is trained with the defaults of the exact fit, if the shared one is private.
_EXACT_KEYS = {"name", "model", "formula", "plugin"}


class FedAvg(FormulaModel[SplitRows]):
    def __init__(self, keys: FedAvgKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.keys = keys
        self.plugin = None if keys.plugin is None else Plugin(keys)
        self.replayable = self.plugin is None
        # A rehearsal may give the network itself, in place of a plug-in.
        self.network: Callable[[int], Any] | None = None
        layout = self.layout
        if "y" not in layout.responses or not layout.names:
            raise PlanError("fedavg needs a response and predictors, as in spam ~ a + b.")
        if layout.strata or layout.offsets:
            raise PlanError("fedavg takes no strata() or offset(). Make them plain terms.")
        require_outside_formula(keys.holdout, layout.formula.columns)
        self.holds_out = keys.holdout != 0
        self.response = layout.responses["y"]
        declared = layout.dictionary.get(self.response.name, UNDECLARED).categories
        binary = self.response.kind != "number" or set(map(level_key, declared)) == {0, 1}
        self.sizes = {"columns": self.width + 1, "terms": self.width}
        # None where the plan leaves it open.
        self.family: str | None = keys.family or ("logistic" if binary else None)
        self.start = keys.start_from and keys.start_from.read(SavedModel)
        if keys.start_from and self.start:
            keys.start_from.require_same(keys.formula, layout.names, self.start.family, self.family)
            keys.start_from.require_same_meanings(
                meanings_of(layout.formula, plan.model_dump(include={"derive", "columns"}))
            )
            self.family = self.start.family
            if self.plugin is None:
                self.learner.read(self.start)

    @cached_property
    def learner(self) -> Learner:
        """A network's code is imported here, so not before the study is approved."""
        private = self.spend is not None
        if self.plugin is None:
            return LinearLearner(self.layout, private)
        from veilfit.analyses.fedavg.network import Network

        build = self.network or self.plugin.load("network").network
        options = self.plugin.options
        return Network(lambda inputs: build(inputs, **options), self.layout.names, private)

    def load_plugin(self) -> Learner:
        if self.start:
            self.learner.read(self.start)
        return self.learner

    @cached_property
    def earlier(self) -> tuple[Scaling, Floats]:
        """The model of `start_from`, on its own scaling."""
        assert self.start
        return self.learner.read(self.start)

    def first_weights(self, scaling: Scaling) -> tuple[Scaling, Floats]:
        """An earlier network keeps the scaling that it was trained on."""
        if not self.start:
            return scaling, self.learner.initial.copy()
        own, weights = self.earlier
        if isinstance(self.learner, LinearLearner):
            return scaling, self.learner.on_scale(weights, scaling)
        return structs.replace(own, weight=scaling.weight), weights.copy()

    @property
    def cautions(self) -> list[str]:
        found = [*super().cautions, *([self.plugin.caution] if self.plugin else [])]
        start = self.keys.start_from
        return found + (start.cautions(self.spend is not None) if start else [])

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.plugin and not self.network:
            self.plugin.require_pin()

    def prepare(self, table: Table) -> SplitRows:
        if self.plugin and not self.network:
            self.plugin.check()
        design = self.build_design(table)
        if self.family == "logistic":
            require_classes(table, design, self.response.name)

        def content() -> Content:
            return content_hashes(design), [*design.x.T, design.responses["y"]]

        held_out = held_out_rows(self.keys.holdout, self.layout, table, design, content)
        return SplitRows(design, held_out)

    def taking_part(self, roster: int) -> int:
        return max(1, math.floor(self.keys.participation * roster + 0.5))

    def is_selected(self, site: SiteContext, round: int) -> bool:
        def ticket(number: int) -> bytes:
            return hashlib.sha256(codec.encode([site.seed, self.name, round, number])).digest()

        if (wanted := self.taking_part(site.roster)) == site.roster:
            return True
        return site.number in sorted(range(1, site.roster + 1), key=ticket)[:wanted]

    def admit_round(self, round: int, asked: Memory) -> None:
        """In order, or the lead could choose who is selected."""
        require(round == asked.get("round", np.zeros(1))[0] + 1)
        asked["round"] = np.array([round])

    def scaling(self, mean: Floats, sd: Floats, logistic: bool) -> Scaling:
        """From the means and SDs of the terms and then the response."""
        centre, scale = mean.copy(), sd.copy()
        if not self.layout.intercept and self.plugin is None:
            centre, scale = np.zeros(len(mean)), np.sqrt(mean * mean + sd * sd)
        if not self.keys.standardize:
            centre[:], scale[:] = 0, 1
        if logistic:
            centre[-1], scale[-1] = 0, 1
        return Scaling(centre, np.where(scale > 0, scale, 1), logistic)

    def compare_with_own(self, rows: SplitRows, fitted: "Fitted", site: SiteContext) -> None:
        """For the steward. The site's answer does not depend on whether this succeeds."""

        if not self.holds_out:
            return
        scaling = fitted.scaling

        def scored(on: Scaling, weights: Floats) -> Floats:
            found = self.learner.scores(weights, rows.scaled(on)[1].x)
            return np.asarray(on.centre[-1] + on.scale[-1] * found)

        def alone() -> Floats:
            training = rows.training_columns()
            sd = np.where(np.ptp(training, axis=0) > 0, training.std(axis=0), 0)
            own = self.scaling(training.mean(axis=0), sd, scaling.logistic)
            decay = (self.keys.l2 or 0) / rows.training_weight(own)
            return scored(own, self._train_alone(rows.scaled(own)[0], scaling.logistic, decay))

        held_out = rows.parts[1]
        record_gain(
            site,
            rows.y[held_out],
            rows.people(held_out).of_row,
            scaling.logistic,
            shared=lambda: scored(scaling, fitted.weights),
            alone=None if rows.held_out.all() else alone,
        )

    def _train_alone(self, rows: Examples, logistic: bool, decay: float) -> Floats:
        keys, learner = self.keys, self.learner
        if self.spend is not None:
            keys = FedAvgKeys.model_validate(keys.model_dump(include=_EXACT_KEYS))
            learner = learner if self.plugin else LinearLearner(self.layout, private=False)
        rate = keys.learning_rate
        if rate is None:
            assert isinstance(learner, LinearLearner)
            rate = 1 / (learner.curvature(rows, logistic, keys.batch_size) + decay or 1)
        schedule = Schedule(logistic, rate, keys.local_epochs, keys.batch_size, 0, 0, decay)
        server = Server(learner, keys.momentum, learner.initial)
        for round in range(keys.rounds):
            server.apply(learner.train(server.weights, rows, replace(schedule, seed=round)))
        return server.weights

    def write_up(
        self, weights: Floats, scaling: Scaling, withheld: str | None, unused: Iterable[str]
    ) -> FedAvgResult:
        """`withheld` says why the model is not given, if so. `unused` terms have no estimate."""
        family = "logistic" if scaling.logistic else "linear"
        result = FedAvgResult(formula=self.keys.formula, family=family, withheld=withheld)
        self.learner.write_up(weights, scaling, result)
        if self.plugin is None:
            terms = result.coefficients
            terms |= {name: Estimate.alone(None) for name in (terms if withheld else unused)}
        elif withheld:
            result.weights = None
        if self.plugin and not self.network:
            result.plugin = self.plugin.entry
        result.l2, result.warnings = self.keys.l2, [withheld] if withheld else []
        if start := self.keys.start_from:
            result.warnings += start.warnings(self.spend is not None)
        return result


class Scaled(Sum[T], frozen=True):
    scaling: Scaling

    def admit(self, model: Any, asked: Memory) -> None:
        require(model.family in (None, "logistic" if self.scaling.logistic else "linear"))


class Fitted(msgspec.Struct, frozen=True):
    """A model as a query gives it."""

    scaling: Scaling
    weights: Annotated[Floats, Reals("weights")]

    def admit(self, model: FedAvg) -> None:
        require(model.family in (None, "logistic" if self.scaling.logistic else "linear"))
        require(len(self.weights) == len(model.learner.initial))

    def scored(self, model: FedAvg, rows: SplitRows, part: int) -> Scored:
        x, y, _ = rows.scaled(self.scaling)[part]
        return Scored(model.learner.scores(self.weights, x), y, rows.shares(part))

    def rescaled(self, model: FedAvg, shift: float, factor: float) -> "Fitted":
        """Of a linear model with an intercept."""
        weights = factor * self.weights
        weights[0] += shift
        return Fitted(self.scaling, weights)
