"""The lead's half of federated averaging without epsilon."""

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, listing
from veilfit.models import moments
from veilfit.models.base import Entry, Lead, Query
from veilfit.models.fedavg import scores
from veilfit.models.fedavg.exact_site import (
    MOST_EVALUATIONS,
    Curvature,
    Evaluate,
    ExactSite,
    Moments,
    Split,
    Train,
)
from veilfit.models.fedavg.learners import Server
from veilfit.models.fedavg.rows import Scaling
from veilfit.plan.columns import UNDECLARED
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

_AUC_SLACK = 5e-4
# A training loss of this many times the first has diverged: at any time, and at the end.
_RUNAWAY, _WORSE = 1000, 2


class ExactFedAvg(ExactSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert isinstance(counts, Split)
        analysis, n = self.analysis, counts.rows - counts.held_out
        server = Server(self.learner, analysis.momentum)
        size = len(server.weights)
        mean, sd = np.zeros(len(self.layout.names) + 1), np.ones(len(self.layout.names) + 1)
        if analysis.standardize:
            mean, sd = moments.pooled_moments((yield from self._total(Moments())), n)
        scaling = self.scaling(mean, sd, counts.logistic)
        rate = analysis.learning_rate
        if rate is None:
            curvature = fixed.decode((yield from self._total(Curvature(scaling)))).item() / n
            rate = 1 / (curvature + analysis.proximal or 1)
        # Each round evaluates the weights that it starts from.
        evaluations = []
        for round in range(1, analysis.rounds + 1):
            total = yield from self._total(Train(scaling, server.weights, round, rate))
            trained, update, evaluation = np.split(fixed.decode(total), [1, 1 + size])
            evaluations.append(evaluation.copy())
            self._require_below(_RUNAWAY, evaluations, rate)
            server.apply(update / max(trained.item(), 1))
        evaluations.append((yield from self._evaluate_finely(scaling, server.weights)))
        self._require_below(_WORSE, evaluations, rate)

        unit = scaling.scale[-1] ** 2
        history = [
            {
                "round": round,
                "training_loss": unit * found[0] / n,
                "loss": unit * found[1] / counts.held_out if counts.held_out else None,
                "auc": scores.auc(found[2:]),
                "epsilon": None,
            }
            for round, found in enumerate(evaluations[1:], 1)
        ]
        return self.write_up(server.weights, scaling, evaluations[-1][2:]) | {
            "n": n,
            "held_out": counts.held_out,
            "left_out": counts.left_out,
            "learning_rate": rate,
            "loss": history[-1]["loss"],
            "history": history,
            "warnings": self._warnings([found[0] for found in evaluations], sd, counts),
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

    def _evaluate_finely(self, scaling: Scaling, weights: Floats) -> Lead[Floats]:
        edges, slack = scores.EDGES, np.inf
        for _ in range(MOST_EVALUATIONS):
            found = fixed.decode((yield from self._total(Evaluate(scaling, weights, edges))))
            counts = found[2:]
            # A slack that finer bins leave as it was comes from scores that are truly tied.
            if not len(counts) or slack == (slack := scores.auc_slack(counts)):
                break
            if slack <= _AUC_SLACK:
                break
            edges = scores.finer_edges(edges, counts)
        return found

    def _require_below(self, factor: float, evaluations: list[Floats], rate: float) -> None:
        first, last = evaluations[0][0], evaluations[-1][0]
        if last > factor * first:
            raise AnalysisRefused(
                f"The fit has diverged: after round {len(evaluations) - 1} the training loss is "
                f"higher than at the start. Set learning_rate below {rate:.3g}, or lower momentum."
            )

    def _warnings(self, losses: list[float], sd: Floats, counts: Split) -> list[str]:
        found = []
        if constant := [self.layout.names[term] for term in np.flatnonzero(sd[:-1] == 0)]:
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
