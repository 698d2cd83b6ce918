"""Everything that leaves a site in federated averaging without epsilon."""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, PlanError
from veilfit.models import moments
from veilfit.models.base import Array, Desk, Memory, OutsidePlan, Query, require, require_reals
from veilfit.models.fedavg import scores
from veilfit.models.fedavg.base import FedAvg
from veilfit.models.fedavg.learners import Linear, Schedule
from veilfit.models.fedavg.rows import Examples, Sample, Scaling
from veilfit.privacy.rules import Counts, require_sites
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

# The final model's histogram, and then ever finer ones.
MOST_EVALUATIONS = 4
_SPLIT_COUNTS = 6
_MOST_SUBSTEPS = 1000


class Moments(Query, frozen=True):
    opens = "the sum and sum of squares of each term and of the response, over the training rows"


class Curvature(Query, frozen=True):
    opens = "the size-weighted sum of the sites' largest curvatures, which sets the learning rate"
    scaling: Scaling


class Train(Query, frozen=True):
    opens = (
        "the size-weighted sum of the sites' updates, the training and held-out loss, and a "
        "classifier's histogram of held-out scores by class"
    )
    scaling: Scaling
    weights: Array
    round: int
    rate: float


class Evaluate(Query, frozen=True):
    opens = (
        "the final model's losses, and a classifier's fine histogram of held-out scores by class"
    )
    scaling: Scaling
    weights: Array
    edges: Array


@dataclass(frozen=True, kw_only=True)
class Split(Counts):
    held_out: int
    logistic: bool


class ExactSite(FedAvg):
    @property
    def finds_rate(self) -> bool:
        return self.analysis.learning_rate is None

    @property
    def cautions(self) -> list[str]:
        found = [
            *super().cautions,
            "Without epsilon, the trained model and its updates can reveal rows that it was "
            "trained on, and a classifier's histograms are fine enough to show the score and class "
            "of single held-out rows, though not their site.",
        ]
        if self.analysis.participation < 1:
            found.append(
                "allow_subsets: each round adds the updates of only some sites "
                f"({self.analysis.participation:.0%}). By subtracting rounds with and without your "
                "site, or in a round that selects it alone, the lead can learn your site's own "
                "update and size."
            )
        return found

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.analysis.participation < 1 and not self.rules.allow_subsets:
            raise PlanError(
                "With participation below 1, the lead could subtract one round's total from "
                "another's and expose a site. Add epsilon, or set allow_subsets = true under "
                "[rules], which the stewards will be shown."
            )

    @property
    def allowance(self) -> dict[type[Query], int]:
        return {
            Moments: int(self.analysis.standardize),
            Curvature: int(self.finds_rate),
            Train: self.analysis.rounds,
            Evaluate: MOST_EVALUATIONS,
        }

    def gate_counts(self, rows: Sample) -> Slots:
        parts = rows.y[~rows.held_out], rows.y[rows.held_out]
        counts = [*(len(y) > 0 for y in parts), *map(len, parts), *((y == 1).sum() for y in parts)]
        slots = fixed.encode_integers(counts)
        if not np.isin(rows.y, (0, 1)).all():
            slots[-2:] = fixed.noise(2)
        return np.concatenate([super().gate_counts(rows), slots])

    def pass_gate(self, sites: int, total: Slots) -> Split:
        counts = super().pass_gate(sites, total[:-_SPLIT_COUNTS])
        holders, sizes, positives = fixed.decode_counts(total[-_SPLIT_COUNTS:]).reshape(3, 2)
        logistic = self.family != "linear" and bool(positives[0] >= 0)
        if logistic and positives.sum() in (0, sizes.sum()):
            raise AnalysisRefused(
                f"The rows hold one class only: {self.response.name} is always "
                f"{int(positives.any())}. Check how it is coded."
            )
        for part, name in enumerate(["training", "held-out"][: 1 + (self.analysis.holdout != 0)]):
            cells = [positives[part], sizes[part] - positives[part]] if logistic else [sizes[part]]
            if min(cells) < self.rules.min_cell:
                problem = "hold too few of one class" if logistic and sizes[part] else "are too few"
                raise AnalysisRefused(
                    f"The {name} rows {problem}; min_cell asks for {self.rules.min_cell}. "
                    "Change holdout."
                )
            require_sites(int(holders[part]), self.rules, f"have a {name} row")
        return Split(**vars(counts), held_out=int(sizes[1]), logistic=logistic)

    def admit(self, query: Query, asked: Memory) -> int:
        match query:
            case Moments():
                return moments.SLOTS_PER_COLUMN * (len(self.layout.names) + 1)
            case Curvature(scaling):
                self.admit_scaling(scaling)
                return 1
            case Train(scaling, weights, round, rate):
                self.admit_scaling(scaling)
                self.admit_weights(weights)
                self.admit_round(round, asked)
                require(0 < rate < np.inf and self.analysis.learning_rate in (None, rate))
                return 1 + len(weights) + self._evaluation_length(scaling, scores.EDGES)
            case Evaluate(scaling, weights, edges):
                self.admit_scaling(scaling)
                self.admit_weights(weights)
                require_reals(edges, len(edges))
                require(len(edges) <= scores.MOST_EDGES and (np.diff(edges) > 0).all())
                return self._evaluation_length(scaling, edges)
        raise OutsidePlan

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        match query:
            case Moments():
                return moments.site_moments(rows.columns(~rows.held_out))
            case Curvature(scaling):
                training = rows.scaled(scaling)[0]
                curvature = self._curvature(training, scaling) if len(training.y) else 0.0
                desk.memory["curvature"] = np.array([curvature])
                return fixed.encode(len(training.y) * curvature)
            case Train(scaling, weights, round, _):
                training, update = rows.scaled(scaling)[0], np.zeros(1 + len(weights))
                if len(training.y) and self.is_selected(desk, round):
                    change = self.learner.train(weights, training, self._schedule(query, desk))
                    update = len(training.y) * np.concatenate([[1], change])
                evaluation = self._evaluate(rows, scaling, weights, scores.EDGES)
                return fixed.encode(np.concatenate([update, evaluation]))
            case Evaluate(scaling, weights, edges):
                answer = fixed.encode(self._evaluate(rows, scaling, weights, edges))
                if "compared" not in desk.memory:
                    desk.memory["compared"] = np.ones(1)
                    self.compare_with_own(rows, scaling, weights, desk)
                return answer
        raise OutsidePlan

    def _curvature(self, training: Examples, scaling: Scaling) -> float:
        assert isinstance(self.learner, Linear)
        return self.learner.curvature(training.x, scaling.logistic, self.analysis.batch_size)

    def _schedule(self, query: Train, desk: Desk) -> Schedule:
        analysis, parts = self.analysis, 1
        if self.finds_rate and (analysis.local_epochs > 1 or analysis.batch_size):
            # The rate suits the pooled rows. Where a site's own loss bends more, it covers the
            # same distance in smaller steps, or its local training would diverge.
            bend = query.rate * desk.memory["curvature"][0]
            parts = max(1, math.ceil(min(bend / 1.5, _MOST_SUBSTEPS)))
        return Schedule(
            logistic=query.scaling.logistic,
            rate=query.rate / parts,
            epochs=analysis.local_epochs * parts,
            batch_size=analysis.batch_size,
            proximal=analysis.proximal,
            seed=query.round * fixed.MAX_SITES + desk.site,
        )

    def _evaluation_length(self, scaling: Scaling, edges: Floats) -> int:
        return 2 + 2 * (len(edges) + 1) * (scaling.logistic and self.analysis.holdout != 0)

    def _evaluate(self, rows: Sample, scaling: Scaling, weights: Floats, edges: Floats) -> Floats:
        """The training loss, the held-out loss, and the histogram."""
        losses = []
        for x, y in rows.scaled(scaling):
            found = self.learner.scores(weights, x)
            losses.append(scores.losses(found, y, scaling.logistic).sum())
        whole = np.concatenate([losses, scores.histogram(found, y, edges)])
        return whole[: self._evaluation_length(scaling, edges)]
