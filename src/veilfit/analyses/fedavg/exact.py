"""The lead's half of federated averaging without epsilon."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from veilfit.analyses import bins
from veilfit.analyses.bins import Groups, Histogram
from veilfit.analyses.fedavg.base import Fitted
from veilfit.analyses.fedavg.exact_doubts import doubts, why_unranked, why_withheld
from veilfit.analyses.fedavg.exact_model import ExactFedAvg, RowsCounted, Split
from veilfit.analyses.fedavg.exact_site import (
    MOST_EVALUATIONS,
    MOST_SUBSTEPS,
    CountClasses,
    Evaluate,
    Evaluation,
    LargestCurvature,
    SumRanks,
    Train,
    TrainingConcentration,
    TrainingMoments,
    WeightedMoments,
)
from veilfit.analyses.fedavg.learners import Server
from veilfit.analyses.fedavg.result import FedAvgResult, Round
from veilfit.analyses.fedavg.rows import Scaling
from veilfit.analyses.operating_points.cuts import review_edges
from veilfit.analyses.operating_points.points import average_precision, operating_points
from veilfit.analyses.trained import scores
from veilfit.analyses.trained.result import Earlier
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.display.result import known
from veilfit.privacy.concentration import is_concentrated
from veilfit.privacy.merging import is_small
from veilfit.sums import Inputs, Lead, ask

_UNRANKED = np.zeros(0)
# A training loss of this many times the first has diverged: at any time, and at the end.
_RUNAWAY, _WORSE = 1000, 2
# The share of the rows below which a class is rare.
_RARE = 0.02
_SAME_ROWS = (
    "The earlier model's figures are withheld. Its own result may have been scored on the same "
    "rows but for a few, which the difference would show."
)


class _Steps(NamedTuple):
    rate: float
    # Sites take each step in so many parts.
    substeps: int
    decay: float


def lead(model: ExactFedAvg, inputs: Inputs) -> Lead[FedAvgResult]:
    counts = inputs.counts
    assert isinstance(counts, Split)
    rows, held_out = counts.training.rows, counts.held_out
    mean, sd, weight = yield from _find_moments(model, counts)
    scaling = replace(model.scaling(mean, sd, counts.logistic), weight=weight)
    scaling, first = model.first_weights(scaling)
    steps = yield from _find_steps(model, scaling, counts)
    weights, evaluations, ranked = yield from _train(model, Fitted(scaling, first), steps)

    unit, history = scaling.scale[-1] * scaling.scale[-1], []
    for round, found in enumerate(evaluations[1:], 1):
        loss = unit * found.held_out_loss / held_out.rows if held_out.rows else None
        history.append(
            Round(loss=loss, round=round, training_loss=unit * found.training_loss / rows)
        )
    areas = {r: bins.auc_of(evaluations[r + 1].summed_ranks, held_out.class_rows) for r in ranked}
    for row in history:
        row.auc = areas.get(row.round)

    constant = {model.layout.names[i]: float(mean[i]) for i in np.flatnonzero(sd[:-1] == 0)}
    # Without an intercept, a constant term can stand in for one.
    constant = {name: at for name, at in constant.items() if model.layout.intercept or at == 0}
    last_loss = unit * evaluations[-1].training_loss / rows
    withheld = why_withheld(model, last_loss, mean[-1], sd[-1], counts.logistic)
    result = model.write_up(weights, scaling, withheld, constant)
    result.n, result.held_out, result.left_out = rows, held_out.rows, counts.left_out
    result.constant, result.learning_rate = constant, steps.rate
    result.history, result.loss = history, history[-1].loss
    result.auc = result.auc_error = result.roc = None
    if (start := model.keys.start_from) and held_out.rows:
        if is_small(abs(held_out.rows - (start.held_out or 0)), model.rules.min_cell):
            result.start = Earlier(loss=None, auc=None)
            result.warnings.append(_SAME_ROWS)
        else:
            result.start = Earlier(loss=unit * evaluations[0].held_out_loss / held_out.rows)
            if 0 in ranked:
                result.start.auc = areas[0]
                result.start.auc_error = ranked[0].auc_error(held_out.class_rows)
    if model.ranks_scores(scaling):
        result.operating_points = result.average_precision = None
        final = Evaluate(Fitted(scaling, weights), bins.EDGES, _UNRANKED)
        yield from _rank_finally(model, final, evaluations[-1], held_out, result)
        history[-1].auc = known(result.auc)
        result.warnings += why_unranked(result)
    result.warnings += doubts(model, [e.training_loss for e in evaluations], list(constant), counts)
    return result


def _find_moments(model: ExactFedAvg, counts: Split) -> Lead[tuple[Floats, Floats, float]]:
    """The mean and SD of each term and then of the response, and the mean weight."""
    rows, response = counts.training.rows, model.width
    mean, sd = (yield from ask(TrainingMoments())).mean_and_sd(rows)
    if counts.concentrated:
        yield from _require_spread(
            model, np.delete(mean, response), np.delete(sd, response), counts
        )
    if not model.weighted:
        return mean, sd, 1.0
    mean, sd, weight = mean[:-1], sd[:-1], float(mean[-1])
    scaling = Scaling(mean, np.where(sd > 0, sd, 1), counts.logistic, weight)
    shift, square = (yield from ask(WeightedMoments(scaling))) / rows
    return mean + sd * shift, sd * np.sqrt((square - shift * shift).clip(0)), weight


def _find_steps(model: ExactFedAvg, scaling: Scaling, counts: Split) -> Lead[_Steps]:
    decay = (model.keys.l2 or 0) / (counts.training.rows * scaling.weight)
    if model.keys.learning_rate:
        return _Steps(model.keys.learning_rate, 1, decay)
    curvature = (yield from ask(LargestCurvature(scaling))) / counts.training.rows
    rate = 1 / (curvature + model.keys.proximal + decay or 1)
    if not (counts.logistic and model.keys.local_epochs > 1):
        return _Steps(rate, 1, decay)
    faster = min(_speed_up(counts.training), MOST_SUBSTEPS)
    return _Steps(rate * faster, math.ceil(faster), decay)


def _train(
    model: ExactFedAvg, first: Fitted, steps: _Steps
) -> Lead[tuple[Floats, list[Evaluation], dict[int, Groups]]]:
    """Each round evaluates the weights that it starts from, and the next query ranks them."""
    scaling, ranks = first.scaling, _UNRANKED
    server = Server(model.learner, model.keys.momentum, first.weights)
    evaluations: list[Evaluation] = []
    ranked: dict[int, Groups] = {}
    for round in range(1, model.keys.rounds + 1):
        fitted = Fitted(scaling, server.weights)
        total = yield from ask(Train(fitted, bins.EDGES, ranks, round, *steps))
        evaluations.append(total.before)
        _require_below(_RUNAWAY, evaluations, steps.rate)
        server.apply(total.update / (total.size or 1))
        ranks, wanted = _UNRANKED, model.ranks_scores(scaling) and (round > 1 or model.start)
        if wanted and (groups := _groups_of_round(model, total.before, ranked.values())):
            ranked[round - 1], ranks = groups, groups.ranks
    fitted = Fitted(scaling, server.weights)
    evaluations.append((yield from ask(Evaluate(fitted, bins.EDGES, ranks))))
    # An earlier model's loss may be far below what a new penalty allows.
    _require_below(_RUNAWAY if model.start else _WORSE, evaluations, steps.rate)
    return server.weights, evaluations, ranked


def _require_spread(model: ExactFedAvg, mean: Floats, sd: Floats, counts: Split) -> Lead[None]:
    rows, people, min_cell = counts.training.rows, counts.training.people, model.rules.min_cell
    scale = np.where(sd > 0, sd, 1) * np.sqrt(rows)
    total = yield from ask(TrainingConcentration(mean, scale, people))
    if len(few := np.flatnonzero(is_concentrated(total, people, min_cell))):
        raise AnalysisRefused(
            f"Fewer than min_cell = {min_cell} of the people trained on all but determine "
            f"{listing([model.guarded_names[term] for term in few])}, so the model would show "
            "their outcome. Check for a mistyped value or a missing code, take a logarithm, or "
            "leave the term out."
        )


def _groups_of_round(
    model: ExactFedAvg, found: Evaluation, earlier: Iterable[Groups]
) -> Groups | None:
    """Twice the size of the final model's, so that those do not differ little from them."""
    min_cell = model.rules.min_cell
    groups = Histogram(bins.EDGES, *found.histogram[[0, -1]]).grouped(2 * min_cell)
    if groups is None or any(groups.differs_little(other, min_cell) for other in earlier):
        return None
    return groups


def _rank_finally(
    model: ExactFedAvg,
    final: Evaluate,
    found: Evaluation,
    held_out: RowsCounted,
    result: FedAvgResult,
) -> Lead[None]:
    """The AUC and the operating points, as far as there are people enough."""
    min_cell, classes = model.rules.min_cell, held_out.class_rows
    histogram = Histogram(final.edges, *found.histogram[[0, -1]])
    groups = histogram.grouped(min_cell)
    for _ in range(MOST_EVALUATIONS - 1):
        edges = histogram.finer_edges(min_cell)
        fine_enough = groups and groups.auc_error(classes) <= bins.WANTED_ERROR
        if fine_enough or len(edges) == len(histogram.edges):
            break
        found = yield from ask(Evaluate(final.fitted, edges, _UNRANKED))
        histogram = Histogram(edges, *found.histogram[[0, -1]])
        groups = histogram.grouped(min_cell)
    if groups is None:
        return
    area = bins.auc_of((yield from ask(SumRanks(groups.ranks))), classes)
    result.auc, result.auc_error = area, groups.auc_error(classes)
    if len(edges := review_edges(groups, area, classes, held_out.class_people, min_cell)):
        by_class = yield from ask(CountClasses(final.fitted, edges))
        rows, people = by_class[:, 0], by_class[:, -1]
        if len(ends := bins.merged_ends(rows, people, min_cell)) > 1:
            merged = np.diff(np.cumsum(rows, axis=1)[:, ends], prepend=0)
            result.roc = scores.roc(merged.ravel().astype(np.float64))
            result.operating_points = operating_points(merged, edges[ends[:-1]])
            result.average_precision = average_precision(merged, groups.running)


def _require_below(factor: float, evaluations: list[Evaluation], rate: float) -> None:
    first, last = evaluations[0].training_loss, evaluations[-1].training_loss
    if last > factor * first:
        raise AnalysisRefused(
            f"The fit has diverged: after round {len(evaluations) - 1} the training loss is "
            f"higher than at the start. Set learning_rate below {rate:.3g}, or lower momentum."
        )


def _speed_up(training: RowsCounted) -> float:
    """A rare class flattens the loss, so a round must go further. Sites take it in safe steps."""
    return max(1.0, float(np.sqrt(_RARE * training.rows / training.class_rows.min())))
