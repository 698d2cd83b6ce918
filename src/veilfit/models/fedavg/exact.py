"""The lead's half of federated averaging without epsilon."""

from collections.abc import Iterable

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import AnalysisRefused, listing
from veilfit.models import moments
from veilfit.models.base import Entry, Lead, Query
from veilfit.models.fedavg import bins, scores
from veilfit.models.fedavg.bins import Groups, Histogram
from veilfit.models.fedavg.exact_site import (
    MOST_EVALUATIONS,
    Concentration,
    CountClasses,
    Curvature,
    Evaluate,
    ExactSite,
    Moments,
    Part,
    Split,
    SumRanks,
    Train,
)
from veilfit.models.fedavg.learners import Server
from veilfit.models.fedavg.rows import Scaling
from veilfit.plan.columns import UNDECLARED
from veilfit.privacy.concentration import is_concentrated
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

_UNRANKED = np.zeros(0)
# A training loss of this many times the first has diverged: at any time, and at the end.
_RUNAWAY, _WORSE = 1000, 2
# A training loss within this share of the intercept's own is no worse.
_AS_GOOD = 1e-3
# The share of the rows below which a class is rare.
_RARE = 0.02


class ExactFedAvg(ExactSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert isinstance(counts, Split)
        analysis, n, held_out = self.analysis, counts.training.rows, counts.held_out
        mean, sd = moments.pooled_moments((yield from self._total(Moments())), n)
        if counts.concentrated:
            yield from self._require_spread(mean, sd, counts)
        scaling = self.scaling(mean, sd, counts.logistic)
        rate = analysis.learning_rate
        if rate is None:
            curvature = fixed.decode((yield from self._total(Curvature(scaling)))).item() / n
            rate = 1 / (curvature + analysis.proximal or 1)
            if counts.logistic and analysis.local_epochs > 1:
                rate *= _speed_up(counts.training)
        server = Server(self.learner, analysis.momentum)
        # Each round evaluates the weights that it starts from, and the next query ranks them.
        evaluations: list[Floats] = []
        ranked: dict[int, Groups] = {}
        ranks = _UNRANKED
        for round in range(1, analysis.rounds + 1):
            total = yield from self._total(Train(scaling, server.weights, round, rate, ranks))
            trained, update, found = np.split(fixed.decode(total), [1, 1 + len(server.weights)])
            evaluations.append(found[:3].copy())
            self._require_below(_RUNAWAY, evaluations, rate)
            server.apply(update / max(trained.item(), 1))
            ranks = _UNRANKED
            wanted = self.ranks_scores(scaling) and round > 1
            if wanted and (groups := self._groups_of_round(found[3:], ranked.values())):
                ranked[round - 1], ranks = groups, groups.ranks
        weights = server.weights
        found = fixed.decode(
            (yield from self._total(Evaluate(scaling, weights, scores.EDGES, ranks)))
        )
        evaluations.append(found[:3])
        self._require_below(_WORSE, evaluations, rate)

        constant = {self.layout.names[i]: float(mean[i]) for i in np.flatnonzero(sd[:-1] == 0)}
        # Without an intercept, a constant term can stand in for one.
        constant = {name: at for name, at in constant.items() if self.layout.intercept or at == 0}
        warnings = self._warnings([found[0] for found in evaluations], list(constant), counts)
        ranking = dict.fromkeys(["auc", "auc_error", "roc"])
        if self.ranks_scores(scaling):
            ranking |= yield from self._rank_finally(scaling, weights, found[3:], held_out)
            warnings += self._why_unranked(ranking)
        unit = scaling.scale[-1] ** 2
        areas = {t: bins.auc_of(evaluations[t + 1][2], held_out.class_rows) for t in ranked}
        history = [
            {
                "round": round,
                "training_loss": unit * found[0] / n,
                "loss": unit * found[1] / held_out.rows if held_out.rows else None,
                "auc": areas.get(round),
                "epsilon": None,
            }
            for round, found in enumerate(evaluations[1:], 1)
        ]
        history[-1]["auc"] = ranking["auc"]
        withheld = self._why_withheld(history[-1]["training_loss"], sd[-1], counts)
        return self.write_up(weights, scaling, withheld, constant) | {
            **ranking,
            "constant": constant,
            "n": n,
            "held_out": held_out.rows,
            "left_out": counts.left_out,
            "learning_rate": rate,
            "loss": history[-1]["loss"],
            "history": history,
            "warnings": [withheld, *warnings] if withheld else warnings,
        }

    def _total(self, query: Query) -> Lead[Slots]:
        if (total := (yield query)) is None:
            advice = ""
            if isinstance(query, Train | Evaluate) and not self.finds_rate:
                advice = " If a value was too large, the fit has diverged: lower learning_rate."
            raise AnalysisRefused(
                "A site could not compute its part of a total. Its steward has been told why."
                + advice
            )
        return total

    def _require_spread(self, mean: Floats, sd: Floats, counts: Split) -> Lead[None]:
        rows, people, min_cell = counts.training.rows, counts.training.people, self.rules.min_cell
        to_shares = Scaling(mean, np.where(sd > 0, sd, 1) * np.sqrt(rows), counts.logistic)
        total = yield from self._total(Concentration(to_shares, people))
        if len(
            few := np.flatnonzero(is_concentrated(fixed.decode_counts(total), people, min_cell))
        ):
            raise AnalysisRefused(
                f"Fewer than min_cell = {min_cell} of the people trained on all but determine "
                f"{listing([self.layout.names[term] for term in few])}, so the model would show "
                "their outcome. Check for a mistyped value or a missing code, take a logarithm, or "
                "leave the term out."
            )

    def _rows_and_people(self, counted: Floats) -> tuple[Ints, Ints]:
        """From histograms along the last axis. Without `cluster`, each row is a person."""
        halves = np.split(counted.astype(np.int64), 2 if self.analysis.cluster else 1, axis=-1)
        return halves[0], halves[-1]

    def _groups_of_round(self, counted: Floats, earlier: Iterable[Groups]) -> Groups | None:
        """Twice the size of the final model's, so that those do not differ little from them."""
        min_cell = self.rules.min_cell
        groups = Histogram(scores.EDGES, *self._rows_and_people(counted)).grouped(2 * min_cell)
        if groups is None or any(groups.differs_little(other, min_cell) for other in earlier):
            return None
        return groups

    def _rank_finally(
        self, scaling: Scaling, weights: Floats, counted: Floats, held_out: Part
    ) -> Lead[Entry]:
        """The AUC and the ROC curve, as far as there are people enough."""
        min_cell, classes = self.rules.min_cell, held_out.class_rows
        histogram = Histogram(scores.EDGES, *self._rows_and_people(counted))
        groups = histogram.grouped(min_cell)
        for _ in range(MOST_EVALUATIONS - 1):
            edges = histogram.finer_edges(min_cell)
            fine_enough = groups and groups.auc_error(classes) <= bins.WANTED_ERROR
            if fine_enough or len(edges) == len(histogram.edges):
                break
            total = yield from self._total(Evaluate(scaling, weights, edges, _UNRANKED))
            histogram = Histogram(edges, *self._rows_and_people(fixed.decode(total)[3:]))
            groups = histogram.grouped(min_cell)
        if groups is None:
            return {}
        summed_ranks = fixed.decode((yield from self._total(SumRanks(groups.ranks)))).item()
        area = bins.auc_of(summed_ranks, classes)
        found: Entry = {"auc": area, "auc_error": groups.auc_error(classes)}
        edges = groups.curve_edges(area, classes, held_out.class_people, min_cell)
        if len(edges):
            total = yield from self._total(CountClasses(scaling, weights, edges))
            rows, people = self._rows_and_people(fixed.decode(total).reshape(2, -1))
            if len(ends := bins.merged_ends(rows, people, min_cell)) > 1:
                merged = np.diff(np.cumsum(rows, axis=1)[:, ends], prepend=0)
                found["roc"] = scores.roc(merged.ravel().astype(np.float64))
        return found

    def _why_unranked(self, ranking: Entry) -> list[str]:
        if ranking["auc"] is None:
            return [
                "The AUC and the ROC curve are withheld: too few held-out people have different "
                "scores to rank them in groups of min_cell. Raise holdout."
            ]
        if ranking["roc"] is None:
            return [
                "The ROC curve is withheld: wherever the score is cut, only a few held-out people "
                "of one class may lie on one side."
            ]
        return []

    def _why_withheld(self, training_loss: float, response_sd: float, counts: Split) -> str | None:
        if self.analysis.holdout == 0:
            return None
        alone = response_sd**2
        if counts.logistic:
            shares = counts.training.class_rows / counts.training.rows
            alone = -float(shares @ np.log(shares))
        if training_loss <= (1 + _AS_GOOD) * alone:
            return None
        return (
            "The model is withheld: it fits the training rows worse than an intercept alone. "
            "Raise rounds, or change learning_rate or local_epochs."
        )

    def _require_below(self, factor: float, evaluations: list[Floats], rate: float) -> None:
        first, last = evaluations[0][0], evaluations[-1][0]
        if last > factor * first:
            raise AnalysisRefused(
                f"The fit has diverged: after round {len(evaluations) - 1} the training loss is "
                f"higher than at the start. Set learning_rate below {rate:.3g}, or lower momentum."
            )

    def _warnings(self, losses: list[float], constant: list[str], counts: Split) -> list[str]:
        found = []
        if constant:
            found.append(f"The same in every training row, so of no use: {listing(constant)}.")
        values = self.layout.dictionary.get(self.response.name, UNDECLARED).categories
        if len(values) == 2 and not counts.logistic and self.family is None:
            found.append(
                f"{self.response.name} has two values, but not 0 and 1, so the model is linear. "
                f"For a classifier, write I({self.response.name} == {values[1]}) ~ ..."
            )
        # Against the first loss too, or a fit that is all but perfect would never look settled.
        margin = 0.02 * losses[-1] + 0.002 * losses[0]
        if losses[-1] > min(losses) + 5 * margin:
            found.append(
                "The training loss ended well above its lowest, so the fit is unsteady. Lower "
                "learning_rate, momentum or local_epochs, or set proximal."
            )
        elif self.plugin is None and losses[(len(losses) - 1) * 4 // 5] > losses[-1] + margin:
            found.append("The training loss was still falling. More rounds may improve the model.")
        return found


def _speed_up(training: Part) -> float:
    """A rare class flattens the loss, so a round must go further. Sites take it in safe steps."""
    return max(1.0, float(np.sqrt(_RARE * training.rows / training.class_rows.min())))
