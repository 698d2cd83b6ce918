"""The lead's half of federated averaging with epsilon. It sees noisy totals only."""

from dataclasses import dataclass

import msgspec
import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, listing
from veilfit.models.base import Entry, Lead, Query
from veilfit.models.fedavg import private_scaling, private_scores, scores
from veilfit.models.fedavg.learners import Server
from veilfit.models.fedavg.private_scores import Window
from veilfit.models.fedavg.private_site import (
    Evaluate,
    Gradient,
    Magnitudes,
    Moments,
    PrivateSite,
    Size,
)
from veilfit.models.fedavg.rows import Scaling
from veilfit.models.private.base import ask
from veilfit.privacy.accounting import epsilon_for
from veilfit.privacy.rules import Counts

# The first step's length, where the plan sets no learning rate. Later ones shrink as in AdaGrad.
_STRIDE = {"logistic": 0.7, "linear": 0.5, "network": 2.0}
_MUTED = 1e30
# Classes are uneven if one has less than this share of the people.
_EVEN = 1 / 3


@dataclass(frozen=True)
class _Baseline:
    """What is known before training, which is all that an intercept alone would use."""

    n: float
    # The same, kept clear of zero.
    people: float
    intercept: float
    # The SD of a linear model's scaled response, and the share of a classifier's rarer class.
    spread: float = 1.0
    rarer: float = 0.5

    def most_loss(self, logistic: bool) -> float:
        """A rare class's loss is about the size of the intercept, and must count in full."""
        return abs(self.intercept) + 4 if logistic else 9 * self.spread**2


class PrivateFedAvg(PrivateSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        warnings: list[str] = []
        mean, sd = yield from self._find_moments(roster, warnings)
        scaling = self.scaling(mean, sd, self.logistic)
        baseline = yield from self._find_baseline(mean[-1], sd[-1], scaling, roster)
        # From zero, most rounds would go on finding a rare class's intercept.
        start = baseline.intercept if self.analysis.learning_rate is None else 0.0
        window = Window(start)
        weights, clip, history = yield from self._train(scaling, baseline, start, window, roster)
        entry = yield from self._judge(scaling, weights, baseline, window, roster)
        history[-1] |= {key: entry[key] for key in private_scores.FIGURES}
        history[-1]["epsilon"] = self.spend.epsilon
        return entry | {
            "n": max(0, int(baseline.n + 0.5)),
            "clip": clip,
            "history": history,
            "privacy": self.spend.entry(roster),
            "warnings": [*entry["warnings"], *warnings],
        }

    def _find_baseline(
        self, mean: float, sd: float, scaling: Scaling, roster: int
    ) -> Lead[_Baseline]:
        release = self.release_for(Size(), roster)
        sizes = yield from ask(Size(), release)
        n, sizes = float(sizes.sum()), np.maximum(sizes, release.sd)
        people = max(n, 3 * release.sd, 1)
        if self.logistic:
            log_odds = float(np.log(sizes[1] / sizes[0]))
            return _Baseline(n, people, log_odds, rarer=float(sizes.min() / sizes.sum()))
        centre, scale = scaling.centre[-1], scaling.scale[-1]
        return _Baseline(n, people, float((mean - centre) / scale), float(sd / scale) or 1.0)

    def _train(
        self, scaling: Scaling, baseline: _Baseline, start: float, window: Window, roster: int
    ) -> Lead[tuple[Floats, float, list[Entry]]]:
        """The model, its clip, and the history of all but the last round's figures."""
        analysis, trainable = self.analysis, self.learner.trainable
        server = Server(self.learner, analysis.momentum, start)
        stride = _STRIDE["network" if self.plugin else str(self.family)]
        most_loss, uneven = baseline.most_loss(self.logistic), baseline.rarer < _EVEN
        query = Gradient(scaling, server.weights, np.zeros(0), 0, 1.0, most_loss, uneven)
        release = self.release_for(query, roster)
        selected = baseline.people * self.taking_part(roster) / roster
        # So many people of even classes would tell as much.
        informative = selected * 4 * baseline.rarer * (1 - baseline.rarer)
        clip = analysis.clip or self._default_clip(informative / release.sd)
        noise_square = trainable * (clip * release.sd / selected) ** 2

        history: list[Entry] = []
        average, squares = np.zeros(len(server.weights)), 0.0
        averaged = analysis.rounds - analysis.rounds // 4
        spent = self.spend.rho * self._share_before(Gradient)
        for round in range(1, analysis.rounds + 1):
            edges = window.edges(release.sd) if self.logistic else np.zeros(0)
            query = Gradient(scaling, server.weights, edges, round, clip, most_loss, uneven)
            summed, evaluation = np.split((yield from ask(query, release)), [trainable])
            # Each round evaluates the weights that it starts from.
            if history and analysis.holdout != 0:
                history[-1] |= private_scores.figures(evaluation, release.sd, query)
                if self.logistic:
                    window.follow(private_scores.histogram_of(evaluation, True), release.sd)
            gradient = clip * summed / selected
            squares += float(gradient @ gradient)
            rate = analysis.learning_rate or stride / np.sqrt(squares)
            if analysis.learning_rate is None:
                # Momentum piles up noise, so it falls towards 0.5 as noise fills the gradients.
                noise_share = min(1, round * noise_square / squares)
                server.momentum = min(analysis.momentum, 0.9 - 0.4 * noise_share)
            server.apply(np.pad(-rate * gradient, (0, len(average) - trainable)))
            if not np.abs(server.weights).max() < 1e30:
                raise AnalysisRefused("The fit has diverged. Lower learning_rate.")
            if round > analysis.rounds - averaged:
                average += server.weights / averaged
            spent += self.cost(query)
            epsilon = epsilon_for(spent, self.spend.delta)
            blank = dict.fromkeys(private_scores.FIGURES)
            history.append({"round": round, **blank, "epsilon": epsilon})
        return average, clip, history

    def _judge(
        self, scaling: Scaling, weights: Floats, baseline: _Baseline, window: Window, roster: int
    ) -> Lead[Entry]:
        """The model if it is any good, and its figures on the held-out rows."""
        muted = [self.layout.names[i] for i in np.flatnonzero(scaling.scale[:-1] >= _MUTED)]
        most_loss = baseline.most_loss(self.logistic)
        query = Evaluate(
            scaling, weights, np.zeros(0), most_loss, baseline.intercept, baseline.spread
        )
        release = self.release_for(query, roster)
        if self.logistic:
            query = msgspec.structs.replace(query, edges=window.final_edges(release.sd))
        gain, evaluation = np.split((yield from ask(query, release)), [2])
        withheld = None
        if not private_scores.beats_intercept(gain, release.sd, baseline.people, query):
            withheld = (
                "The model is withheld: it is worse than an intercept alone, or too little better "
                "to tell through the noise. Raise epsilon, use fewer terms, or declare bounds "
                "under [columns]."
            )
        entry = self.write_up(weights, scaling, withheld, muted)
        entry |= dict.fromkeys([*private_scores.FIGURES, "roc"])
        entry |= {"held_out": 0, "warnings": [withheld] if withheld else []}
        if self.analysis.holdout != 0:
            histogram = private_scores.histogram_of(evaluation, self.logistic)
            entry |= private_scores.figures(evaluation, release.sd, query)
            entry["held_out"] = max(0, int(histogram.sum() + 0.5))
            entry["roc"] = None if entry["auc"] is None else scores.roc(histogram)
            entry["warnings"] += self._doubts(entry)
        return entry

    def _share_before(self, kind: type[Query]) -> float:
        weights = [stage.weight for stage in self.stages.values()]
        return sum(weights[: list(self.stages).index(kind)]) / sum(weights)

    def _find_moments(self, roster: int, warnings: list[str]) -> Lead[tuple[Floats, Floats]]:
        """The noisy mean and SD of each term, and then of the response."""
        centre, scale = (guess.copy() for guess in self.first_guess)
        names, beyond = [*self.layout.names, self.response.name], np.zeros(len(scale), bool)
        if Magnitudes in self.stages:
            release = self.release_for(Magnitudes(), roster)
            found = yield from ask(Magnitudes(), release)
            scale[self.unbounded], clear = private_scaling.typical_sizes(found, release.sd)
            if self.analysis.standardize and not clear.all():
                warnings.append(
                    f"Noise hid the size of {listing([names[i] for i in self.unbounded[~clear]])}. "
                    "That does little harm where a column is mostly zero; otherwise declare its "
                    "bounds under [columns]."
                )
        for _ in range(self.allowance.get(Moments, 0)):
            query = Moments(Scaling(centre, scale, self.logistic))
            release = self.release_for(query, roster)
            found = yield from ask(query, release)
            centre, scale, beyond = private_scaling.improved(centre, scale, found, release.sd)
        if self.analysis.standardize and beyond[:-1].any():
            # On a scale far too small, one column would drown all the others.
            scale[:-1][beyond[:-1]] = _MUTED
            muted = listing([names[i] for i in np.flatnonzero(beyond[:-1])])
            warnings.append(
                f"No scale was found for {muted}, which the model therefore ignores. Declare "
                "bounds under [columns]."
            )
        return centre, scale

    def _default_clip(self, people_per_noise: float) -> float:
        """Less clipping means less bias and more noise, which more people can afford."""
        if self.plugin:
            return 1.0
        usual_length = np.sqrt(self.learner.trainable)
        share = np.clip(0.2 * np.cbrt(people_per_noise / usual_length), 0.3, 4)
        if self.logistic:
            return float(share * usual_length)
        # A skewed response has long gradients, which count for as much as adds little noise.
        affordable = min(0.15 * people_per_noise / usual_length, 50 * usual_length)
        return float(max(3 * share * usual_length, affordable))

    def _doubts(self, entry: Entry) -> list[str]:
        found = []
        if entry["loss"] is None:
            found.append("The held-out loss is withheld: it is lost in the noise, or out of range.")
        if self.logistic and entry["auc"] is None:
            found.append(
                "One class of the held-out rows is absent, or too small to tell from the noise, so "
                f"the AUC is withheld. Check how {self.response.name} is coded, or raise epsilon."
            )
        elif self.logistic and entry["auc_noise"] > 0.05:
            found.append(f"Noise alone moves the AUC by about {entry['auc_noise']:.2f}.")
        return found
