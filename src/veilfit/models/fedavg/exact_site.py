"""Everything that leaves a site in federated averaging without epsilon."""

import math
from dataclasses import dataclass, replace

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import AnalysisRefused, PlanError
from veilfit.models import moments
from veilfit.models.base import Array, Desk, Memory, OutsidePlan, Query, require, require_reals
from veilfit.models.fedavg import scores
from veilfit.models.fedavg.base import FedAvg
from veilfit.models.fedavg.learners import Linear, Schedule
from veilfit.models.fedavg.rows import Examples, Sample, Scaling
from veilfit.privacy import concentration
from veilfit.privacy.rules import Counts, apply_rules, require_sites, site_counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.subset import without_rows
from veilfit.tables.table import Table

# The final model's histogram, and then ever finer ones.
MOST_EVALUATIONS = 4
_SPLIT_COUNTS = 13
_MOST_SUBSTEPS = 1000


class Moments(Query, frozen=True):
    opens = "the sum and sum of squares of each term and of the response, over the training rows"


class Concentration(Query, frozen=True):
    opens = (
        "if a few people may dominate a term: how many hold over 2% of its sum of squares in the "
        "training rows, and their joint share in steps of 2%"
    )
    # The pooled mean, and the root of the sum of squares about it.
    scaling: Scaling
    people: int


class Curvature(Query, frozen=True):
    opens = "the size-weighted sum of the sites' largest curvatures, which sets the learning rate"
    scaling: Scaling


class Train(Query, frozen=True):
    opens = (
        "the size-weighted sum of the sites' updates, and the training and held-out loss; for a "
        "classifier, a histogram of held-out scores that ignores class, and the positives' summed "
        "ranks in the one before"
    )
    scaling: Scaling
    weights: Array
    round: int
    rate: float
    # For each bin of the last histogram. Empty if their sum is not wanted.
    ranks: Array


class Evaluate(Query, frozen=True):
    opens = (
        "the final model's losses; for a classifier, a finer histogram of held-out scores that "
        "ignores class, and the positives' summed ranks in the one before"
    )
    scaling: Scaling
    weights: Array
    edges: Array
    ranks: Array


class SumRanks(Query, frozen=True):
    opens = "the summed ranks of the held-out positives under the final model, for its AUC"
    ranks: Array


class CountClasses(Query, frozen=True):
    opens = "the held-out rows of each class in a few wide bins of the score, for the ROC curve"
    scaling: Scaling
    weights: Array
    edges: Array


@dataclass(frozen=True)
class Part:
    """The training rows or the held-out rows. The classes mean something only to a classifier."""

    rows: int
    people: int
    class_rows: Ints
    class_people: Ints


@dataclass(frozen=True, kw_only=True)
class Split(Counts):
    training: Part
    held_out: Part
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
            "trained on. A classifier's histograms can show roughly the score of a single "
            "held-out row, though not its class or site.",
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
        may_rank = int(self.family != "linear" and self.analysis.holdout != 0)
        return {
            Moments: 1,
            Concentration: int(self.rules.min_cell > 1),
            Curvature: int(self.finds_rate),
            Train: self.analysis.rounds,
            Evaluate: MOST_EVALUATIONS,
            SumRanks: may_rank,
            CountClasses: may_rank,
        }

    def prepare(self, table: Table) -> Sample:
        rows = super().prepare(table)
        held_out = rows.design.rows[rows.held_out]
        training = (
            self.build_design(without_rows(table, held_out)) if len(held_out) else rows.design
        )
        rows.training_counts = site_counts(training, self.rules.min_cell)
        return rows

    def gate_counts(self, rows: Sample) -> Slots:
        """The usual counts, of all rows and of the training rows.

        Then, for each part: any row, rows, people, positive rows, and the people of each class.
        Last comes noise if a few people may dominate a term.
        """
        assert rows.training_counts is not None
        has_classes = self.family != "linear" and np.isin(rows.y, (0, 1)).all()
        slots = [super().gate_counts(rows), rows.training_counts]
        for part in rows.parts:
            slots.append(fixed.encode_integers([len(part) > 0, len(part), len(rows.people(part))]))
            negatives, positives = part[rows.y[part] == 0], part[rows.y[part] == 1]
            classes = [len(positives), len(rows.people(negatives)), len(rows.people(positives))]
            slots.append(fixed.encode_integers(classes) if has_classes else fixed.noise(3))
        min_cell, x = self.rules.min_cell, rows.training_columns()[:, :-1]
        doubt = min_cell > 1 and (
            self.analysis.cluster or concentration.may_be_concentrated(x, min_cell)
        )
        return np.concatenate([*slots, fixed.noise(1) if doubt else fixed.encode_integers([0])])

    def pass_gate(self, sites: int, total: Slots) -> Split:
        of_all, of_training = np.split(total[:-_SPLIT_COUNTS], 2)
        counts, split = (
            super().pass_gate(sites, of_all),
            fixed.decode_counts(total[-_SPLIT_COUNTS:]),
        )
        counts, by_part = replace(counts, concentrated=bool(split[-1])), split[:-1].reshape(2, -1)
        holders, sizes, people, positives = by_part.T[:4]
        class_people = by_part[:, 4:]
        logistic = bool(positives[0] >= 0)
        if logistic and positives.sum() in (0, sizes.sum()):
            raise AnalysisRefused(
                f"The rows hold one class only: {self.response.name} is always "
                f"{int(positives.any())}. Check how it is coded."
            )
        unit = f" people, by {self.analysis.cluster!r}" if self.analysis.cluster else ""
        for part, name in enumerate(["training", "held-out"][: 1 + (self.analysis.holdout != 0)]):
            if (class_people[part].min() if logistic else people[part]) < self.rules.min_cell:
                problem = "hold too few of one class" if logistic and sizes[part] else "are too few"
                raise AnalysisRefused(
                    f"The {name} rows {problem}; min_cell asks for {self.rules.min_cell}{unit}. "
                    "Change holdout."
                )
            require_sites(int(holders[part]), self.rules, f"have a {name} row")
        try:
            apply_rules(self.counted_cells, self.rules, 0, sites, of_training)
        except AnalysisRefused as refusal:
            raise AnalysisRefused(f"Held-out rows do not count in training. {refusal}") from None
        class_rows = np.column_stack([sizes - positives, positives])
        training, held_out = map(Part, sizes.tolist(), people.tolist(), class_rows, class_people)
        return Split(**vars(counts), training=training, held_out=held_out, logistic=logistic)

    def admit(self, query: Query, asked: Memory) -> int:
        match query:
            case Moments():
                return moments.SLOTS_PER_COLUMN * (len(self.layout.names) + 1)
            case Concentration(scaling, people):
                self.admit_scaling(scaling)
                require(people > 0)
                return concentration.COUNTS_PER_TERM * len(self.layout.names)
            case Curvature(scaling):
                self.admit_scaling(scaling)
                return 1
            case Train(scaling, weights, round, rate):
                self.admit_round(round, asked)
                require(0 < rate < np.inf and self.analysis.learning_rate in (None, rate))
                return 1 + len(weights) + self._admit_evaluation(query, scores.EDGES, asked)
            case Evaluate():
                return self._admit_evaluation(query, query.edges, asked)
            case SumRanks(ranks):
                _admit_ranks(ranks, asked)
                return 1
            case CountClasses():
                require(query.scaling.logistic)
                return 2 * self._admit_histogram(query, query.edges)
        raise OutsidePlan

    def _admit_evaluation(self, query: Train | Evaluate, edges: Floats, asked: Memory) -> int:
        histogram = self._admit_histogram(query, edges)
        _admit_ranks(query.ranks, asked)
        if not self.ranks_scores(query.scaling):
            return 2
        asked["bins"] = np.array([len(edges) + 1])
        return 3 + histogram

    def _admit_histogram(self, query: Train | Evaluate | CountClasses, edges: Floats) -> int:
        self.admit_scaling(query.scaling)
        self.admit_weights(query.weights)
        require_reals(edges, len(edges))
        require(len(edges) <= scores.MOST_EDGES and (np.diff(edges) > 0).all())
        return (len(edges) + 1) * (1 if self.analysis.cluster is None else 2)

    def ranks_scores(self, scaling: Scaling) -> bool:
        return scaling.logistic and self.analysis.holdout != 0

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        match query:
            case Moments():
                return moments.site_moments(rows.training_columns())
            case Concentration(scaling, people):
                x, terms = rows.scaled(scaling)[0].x, len(self.layout.names)
                blocks = rows.people(rows.parts[0]).blocks(lambda some: x[some] ** 2, terms)
                counted = np.zeros((concentration.COUNTS_PER_TERM, terms), np.int64)
                for shares in blocks:
                    counted += concentration.count_shares(shares, people)
                return fixed.encode_integers(counted.ravel())
            case Curvature(scaling):
                training = rows.scaled(scaling)[0]
                curvature = self._curvature(training, scaling) if len(training.y) else 0.0
                desk.memory["curvature"] = np.array([curvature])
                return fixed.encode(len(training.y) * curvature)
            case Train(scaling, weights, round):
                training, update = rows.scaled(scaling)[0], np.zeros(1 + len(weights))
                if len(training.y) and self.is_selected(desk, round):
                    change = self.learner.train(weights, training, self._schedule(query, desk))
                    update = len(training.y) * np.concatenate([[1], change])
                evaluation = self._evaluate(rows, query, scores.EDGES, desk)
                return fixed.encode(np.concatenate([update, evaluation]))
            case Evaluate(scaling, weights, edges):
                answer = fixed.encode(self._evaluate(rows, query, edges, desk))
                if "compared" not in desk.memory:
                    desk.memory["compared"] = np.ones(1)
                    self.compare_with_own(rows, scaling, weights, desk)
                return answer
            case SumRanks(ranks):
                return fixed.encode(_summed_ranks(ranks, desk))
            case CountClasses(scaling, weights, edges):
                x, y = rows.scaled(scaling)[1]
                found, held_out = self.learner.scores(weights, x), rows.parts[1]
                classes = [
                    self._histogram(rows, held_out[y == value], found[y == value], edges)
                    for value in (0, 1)
                ]
                return fixed.encode(np.concatenate(classes).astype(np.float64))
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

    def _evaluate(self, rows: Sample, query: Train | Evaluate, edges: Floats, desk: Desk) -> Floats:
        """The training and held-out loss; for a classifier, the summed ranks and a histogram."""
        losses = []
        for x, y in rows.scaled(query.scaling):
            found = self.learner.scores(query.weights, x)
            losses.append(scores.losses(found, y, query.scaling.logistic).sum())
        if not self.ranks_scores(query.scaling):
            return np.array(losses)
        summed_ranks = _summed_ranks(query.ranks, desk)
        # The positives' own histogram stays here, until the next query ranks its bins.
        desk.memory["positives"] = scores.histogram(found, y, edges)[len(edges) + 1 :]
        histogram = self._histogram(rows, rows.parts[1], found, edges)
        return np.concatenate([losses, [summed_ranks], histogram])

    def _histogram(self, rows: Sample, which: Ints, found: Floats, edges: Floats) -> Ints:
        """Each bin's rows; then, with `cluster`, the people whose middle score lies in it."""
        bins = np.searchsorted(edges, found)
        counted = [bins]
        if self.analysis.cluster is not None:
            person = rows.people(which).of_row
            sizes = np.bincount(person)
            counted.append(bins[np.lexsort([bins, person])][np.cumsum(sizes) - 1 - sizes // 2])
        return np.concatenate([np.bincount(some, minlength=len(edges) + 1) for some in counted])


def _admit_ranks(ranks: Floats, asked: Memory) -> None:
    require_reals(ranks, asked["bins"][0] if len(ranks) and "bins" in asked else 0)


def _summed_ranks(ranks: Floats, desk: Desk) -> float:
    return float(ranks @ desk.memory["positives"]) if len(ranks) else 0.0
