"""Everything that leaves a site in federated averaging without epsilon."""

from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from veilfit.analyses import bins
from veilfit.analyses.fedavg.base import Fitted, Scaled
from veilfit.analyses.fedavg.exact_model import ExactFedAvg
from veilfit.analyses.fedavg.learners import LinearLearner, Schedule
from veilfit.analyses.fedavg.rows import Scaling, SplitRows
from veilfit.analyses.trained import scores
from veilfit.analyses.trained.holdout import HELD_OUT
from veilfit.common.arrays import Floats, Ints
from veilfit.privacy import concentration
from veilfit.sealing import fixed
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sizes, Sum, require
from veilfit.sums.fields import Positives
from veilfit.sums.moments import MomentSums, PooledMoments

# The final model's histogram, and then ever finer ones.
MOST_EVALUATIONS = 4
MOST_SUBSTEPS = 100
# Times the inverse curvature. Gradient descent diverges from 2.
_LONGEST_STEP = 1.5
_DIVERGED = (
    "A site could not compute its part of a total. Its steward has been told why. If a value was "
    "too large, the fit has diverged: lower learning_rate."
)
T = TypeVar("T")


class TrainingMoments(Sum[PooledMoments], frozen=True):
    opens = (
        "the sum and sum of squares of each term, of the response and of any weight, over the "
        "training rows"
    )
    total = MomentSums("summed")

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Any:
        return [np.column_stack([rows.training_columns(), *model.training_weights(rows)])]


class WeightedMoments(Scaled[Floats], frozen=True):
    opens = "the weighted sum and sum of squares of each term and of the response"
    total = Reals(2, "columns")

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return int(model.weighted)

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Floats:
        x, y, weights = rows.scaled(self.scaling)[0]
        columns = np.column_stack([x, y])
        weights = weights * rows.training_weight(self.scaling) / max(len(y), 1)
        return np.array([weights @ columns, weights @ columns**2])


class TrainingConcentration(Sum[Ints], frozen=True):
    opens = (
        "how many people hold over 2% of each term's or the weight's sum of squares in the "
        "training rows, and their joint share in steps of 2% (only if a few may dominate one)"
    )
    total = Counts(concentration.COUNTS_PER_TERM, "guarded")
    # The pooled mean, and the root of the sum of squares about it.
    centre: Annotated[Floats, Reals("guarded")]
    scale: Annotated[Floats, Positives("guarded")]
    people: Annotated[int, msgspec.Meta(gt=0)]

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return int(model.rules.min_cell > 1)

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Ints:
        x, width = (model.guarded_columns(rows) - self.centre) / self.scale, len(self.centre)
        counted = np.zeros((concentration.COUNTS_PER_TERM, width), np.int64)
        for shares in rows.people(rows.parts[0]).blocks(lambda some: x[some] ** 2, width):
            counted += concentration.count_shares(shares, self.people)
        return counted


class LargestCurvature(Scaled[float], frozen=True):
    opens = "the size-weighted sum of the sites' largest curvatures, which sets the learning rate"
    total = Reals()

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return int(model.finds_rate)

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> float:
        own, curvature = rows.scaled(self.scaling)[0], 0.0
        if len(own.y) and isinstance(model.learner, LinearLearner):
            curvature = model.learner.curvature(own, self.scaling.logistic, model.keys.batch_size)
        site.memory["curvature"] = np.array([curvature])
        return rows.training_weight(self.scaling) * curvature


class Evaluation(NamedTuple):
    training_loss: Annotated[float, Reals()]
    held_out_loss: Annotated[float, Reals()]
    # Of the positives, in the histogram before this one.
    summed_ranks: Annotated[float, Reals()]
    histogram: Annotated[Ints, Counts("kinds", "bins")]


class _Scored(Sum[T], frozen=True):
    """A sum that holds a histogram of the held-out scores, if the model is a classifier."""

    fitted: Fitted
    edges: Annotated[Floats, Reals("edges")]

    @property
    def scaling(self) -> Scaling:
        return self.fitted.scaling

    def total_sizes(self, model: ExactFedAvg) -> Sizes:
        return {"bins": (len(self.edges) + 1) * model.ranks_scores(self.scaling)}

    def admit(self, model: ExactFedAvg, asked: Memory) -> None:
        self.fitted.admit(model)
        require(len(self.edges) <= bins.MOST_EDGES and (np.diff(self.edges) > 0).all())

    def histogram(self, model: ExactFedAvg, rows: SplitRows, which: Ints, found: Floats) -> Ints:
        """Each bin's rows; then, with `cluster`, the people whose middle score lies in it."""
        counted = [found]
        if model.keys.cluster is not None:
            counted.append(bins.middle_scores(found, rows.people(which).of_row))
        return np.array([bins.count_in_bins(some, self.edges) for some in counted])


class _Evaluated(_Scored[T], frozen=True):
    # For each bin of the last histogram. Empty if their sum is not wanted.
    ranks: Annotated[Floats, Reals("ranked")]

    def admit(self, model: ExactFedAvg, asked: Memory) -> None:
        super().admit(model, asked)
        _admit_ranks(self.ranks, asked)
        asked["bins"] = np.array([self.total_sizes(model)["bins"]])

    def evaluate(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Evaluation:
        (x, y, weights), logistic = rows.scaled(self.scaling)[0], self.scaling.logistic
        weights = weights * rows.training_weight(self.scaling) / max(len(y), 1)
        trained = scores.losses(model.learner.scores(self.fitted.weights, x), y, logistic)
        found, y, _ = self.fitted.scored(model, rows, HELD_OUT)
        losses = float(weights @ trained), float(scores.losses(found, y, logistic).sum())
        summed_ranks, histogram = _summed_ranks(self.ranks, site), np.zeros(0, np.int64)
        if model.ranks_scores(self.scaling):
            # The positives' own histogram stays here, until the next query ranks its bins.
            site.memory["positives"] = scores.histogram(found, y, self.edges)[len(self.edges) + 1 :]
            histogram = self.histogram(model, rows, rows.parts[1], found)
        return Evaluation(losses[0], losses[1], summed_ranks, histogram)


class Train(_Evaluated["Train.Total"], frozen=True):
    opens = (
        "the size-weighted sum of the sites' updates, and the training and held-out loss; for a "
        "classifier, a histogram of held-out scores that ignores class, and the positives' summed "
        "ranks in the previous histogram"
    )
    failure = _DIVERGED
    round: int
    rate: Annotated[float, msgspec.Meta(gt=0)]
    # Each step is taken in so many parts.
    substeps: Annotated[int, msgspec.Meta(ge=1, le=MOST_SUBSTEPS)]
    # l2 over the pooled rows' weight.
    decay: Annotated[float, msgspec.Meta(ge=0)] = 0.0

    class Total(NamedTuple):
        size: Annotated[float, Reals()]
        update: Annotated[Floats, Reals("weights")]
        before: Annotated[Evaluation, Evaluation]

    total = Total

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return model.keys.rounds

    def admit(self, model: ExactFedAvg, asked: Memory) -> None:
        super().admit(model, asked)
        model.admit_round(self.round, asked)
        require(model.keys.learning_rate in (None, self.rate))
        require(model.finds_rate or self.substeps == 1)
        require(model.keys.l2 or not self.decay)
        require(np.array_equal(self.edges, bins.EDGES))

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Total:
        training, weights = rows.scaled(self.scaling)[0], self.fitted.weights
        change = np.zeros(len(weights))
        if trained := rows.training_weight(self.scaling) * model.is_selected(site, self.round):
            change = model.learner.train(weights, training, self._schedule(model, site))
        return self.Total(trained, trained * change, self.evaluate(model, rows, site))

    def _schedule(self, model: ExactFedAvg, site: SiteContext) -> Schedule:
        keys, rate = model.keys, self.rate / self.substeps
        if model.finds_rate and (keys.local_epochs > 1 or keys.batch_size):
            # The rate suits the pooled rows, and would diverge where a site's own loss bends more.
            # Such a site takes shorter steps, and no more of them: its timing would show that.
            rate /= max(1, rate * (site.memory["curvature"][0] + self.decay) / _LONGEST_STEP)
        return Schedule(
            logistic=self.scaling.logistic,
            rate=rate,
            epochs=keys.local_epochs * self.substeps,
            batch_size=keys.batch_size,
            proximal=keys.proximal,
            seed=self.round * fixed.MAX_SITES + site.number,
            decay=self.decay,
        )


class Evaluate(_Evaluated[Evaluation], frozen=True):
    opens = (
        "the final model's losses; for a classifier, a finer histogram of held-out scores that "
        "ignores class, and the positives' summed ranks in the previous histogram"
    )
    total, failure = Evaluation, _DIVERGED

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return MOST_EVALUATIONS

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Evaluation:
        evaluation = self.evaluate(model, rows, site)
        if model.informs_steward and "compared" not in site.memory:
            site.memory["compared"] = np.ones(1)
            model.compare_with_own(rows, self.fitted, site)
        return evaluation


class SumRanks(Sum[float], frozen=True):
    opens = "the summed ranks of the held-out positives under the final model, for its AUC"
    total = Reals()
    ranks: Annotated[Floats, Reals("ranked")]

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return int(model.may_rank)

    def admit(self, model: ExactFedAvg, asked: Memory) -> None:
        _admit_ranks(self.ranks, asked)

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> float:
        return _summed_ranks(self.ranks, site)


class CountClasses(_Scored[Ints], frozen=True):
    opens = "the held-out rows of each class in a few wide bins of the score, for the thresholds"
    total = Counts(2, "kinds", "bins")

    @classmethod
    def allowed(cls, model: ExactFedAvg) -> int:
        return int(model.may_rank)

    def admit(self, model: ExactFedAvg, asked: Memory) -> None:
        super().admit(model, asked)
        require(self.scaling.logistic)

    def at_site(self, model: ExactFedAvg, rows: SplitRows, site: SiteContext) -> Ints:
        (found, y, _), held_out = self.fitted.scored(model, rows, HELD_OUT), rows.parts[1]
        return np.array(
            [self.histogram(model, rows, held_out[y == c], found[y == c]) for c in (0, 1)]
        )


def _admit_ranks(ranks: Floats, asked: Memory) -> None:
    require(len(ranks) in (0, *asked.get("bins", ())))


def _summed_ranks(ranks: Floats, site: SiteContext) -> float:
    return float(ranks @ site.memory["positives"]) if len(ranks) else 0.0
