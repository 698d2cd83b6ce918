"""The lead's half of federated averaging with epsilon. It sees noisy totals only."""

import numpy as np
from scipy.special import ndtri

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, listing
from veilfit.models.base import Entry, Lead, Query
from veilfit.models.fedavg import private_scaling, scores
from veilfit.models.fedavg.learners import Server
from veilfit.models.fedavg.private_site import (
    EVALUATION_WEIGHTS,
    MOST_EDGES,
    MOST_LOSS,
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
from veilfit.privacy.mechanism import Release
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots

# The first step's length, where the plan sets no learning rate. Later ones shrink as in AdaGrad.
_STRIDE = {"logistic": 1.2, "linear": 0.5, "network": 2.0}
_MUTED = 1e30


class _Window:
    """Where the held-out scores lie, tracked through the noisy histograms themselves."""

    def __init__(self) -> None:
        self.centre, self.spread, self.people = 0.0, 1.5, 0.0
        self._seen = 0

    def edges(self, sd: float) -> Floats:
        """More bins lose less to ties, but each brings its own noise."""
        bins = int(np.clip(1.5 * (self.people / sd) ** 0.4, 4, MOST_EDGES + 1))
        return np.asarray(self.centre + self.spread * ndtri(np.arange(1, bins) / bins))

    def final_edges(self, sd: float) -> Floats:
        """Closer where the classes overlap. Elsewhere a bin would bring noise and break no ties."""
        places = ndtri(np.arange(1, 2000) / 2000)
        grid = self.centre + self.spread * places
        overlap = np.cumsum(1 / np.cosh(grid.clip(-100, 100) / 2))
        bins = int(np.clip(2 * (self.people / sd) ** 0.4, 4, MOST_EDGES + 1))
        return np.unique(np.interp(np.arange(1, bins) / bins, overlap / overlap[-1], grid))

    def follow(self, counts: Floats, sd: float) -> None:
        both = counts.reshape(2, -1).sum(axis=0)
        self._seen += 1
        self.people += (max(both.sum(), 0) - self.people) / self._seen
        noise = sd * np.sqrt(len(counts))
        weight = self.people / (self.people**2 + (3 * noise) ** 2)
        # With the window in place, every bin holds the same share.
        place = np.linspace(-1, 1, len(both))
        off_centre = np.clip(weight * (both @ place), -1, 1)
        too_wide = np.clip(weight * (both @ (np.abs(place) - np.abs(place).mean())), -1, 1)
        self.centre += 1.3 * self.spread * off_centre
        self.spread = float(np.clip(self.spread * np.exp(1.5 * too_wide), 1e-3, 1e3))


class PrivateFedAvg(PrivateSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        analysis, warnings = self.analysis, list[str]()
        server, window = Server(self.learner, analysis.momentum), _Window()
        trainable = self.learner.trainable
        scaling = yield from self._find_scaling(roster, warnings)
        sizing = self.release_for(Size(), roster)
        n = (yield from ask(Size(), sizing)).item()
        selected = max(n, 3 * sizing.sd, 1) * self.taking_part(roster) / roster
        stride = _STRIDE["network" if self.plugin else str(self.family)]

        history: list[Entry] = []
        average, squares = np.zeros(len(server.weights)), 0.0
        averaged = (analysis.rounds + 1) // 2
        query = Gradient(scaling, server.weights, np.zeros(0), 0, 1.0)
        release = self.release_for(query, roster)
        clip = analysis.clip or self._default_clip(selected / release.sd)
        spent = self.spend.rho * self._share_before(Gradient)
        for round in range(1, analysis.rounds + 1):
            edges = window.edges(release.sd) if self.logistic else np.zeros(0)
            query = Gradient(scaling, server.weights, edges, round, clip)
            total = yield from _answered(query)
            # Each round evaluates the weights that it starts from.
            if history and analysis.holdout != 0:
                figures, histogram = self._figures(total[trainable:], release, scaling)
                history[-1] |= figures
                if histogram is not None:
                    window.follow(histogram, release.sd)
            gradient = clip * release.open(total[:trainable]) / selected
            squares += float(gradient @ gradient)
            rate = analysis.learning_rate or stride / np.sqrt(squares)
            server.apply(np.pad(-rate * gradient, (0, len(average) - trainable)))
            if not np.abs(server.weights).max() < 1e30:
                raise AnalysisRefused("The fit has diverged. Lower learning_rate.")
            if round > analysis.rounds - averaged:
                average += server.weights / averaged
            spent += self.cost(query)
            epsilon = epsilon_for(spent, self.spend.delta)
            blank = dict.fromkeys(["loss", "loss_noise", "auc", "auc_noise"])
            history.append({"round": round, **blank, "epsilon": epsilon})

        histogram, held_out = None, 0.0
        if analysis.holdout != 0:
            release = self.release_for(Evaluate(scaling, average, np.zeros(0)), roster)
            edges = window.final_edges(release.sd) if self.logistic else np.zeros(0)
            total = yield from _answered(Evaluate(scaling, average, edges))
            figures, histogram = self._figures(total, release, scaling)
            history[-1] |= figures
            held_out = release.open(total)[1:].sum() / EVALUATION_WEIGHTS[self.logistic][0]
            warnings += self._doubts(figures, histogram, release)
        history[-1]["epsilon"] = self.spend.epsilon
        return self.write_up(average, scaling, histogram) | {
            "n": max(0, int(n + 0.5)),
            "held_out": max(0, int(held_out + 0.5)),
            "loss": history[-1]["loss"],
            "loss_noise": history[-1]["loss_noise"],
            "auc_noise": history[-1]["auc_noise"],
            "clip": clip,
            "history": history,
            "privacy": self.spend.entry(roster),
            "warnings": warnings,
        }

    def _share_before(self, kind: type[Query]) -> float:
        weights = [stage.weight for stage in self.stages.values()]
        return sum(weights[: list(self.stages).index(kind)]) / sum(weights)

    def _find_scaling(self, roster: int, warnings: list[str]) -> Lead[Scaling]:
        centre, scale = (guess.copy() for guess in self.first_guess)
        names, beyond = [*self.layout.names, self.response.name], np.zeros(len(scale), bool)
        if Magnitudes in self.stages:
            release = self.release_for(Magnitudes(), roster)
            found = yield from ask(Magnitudes(), release)
            scale[self.unbounded], clear = private_scaling.typical_sizes(found, release.sd)
            if not clear.all():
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
        if beyond[:-1].any():
            # On a scale far too small, one column would drown all the others.
            scale[:-1][beyond[:-1]] = _MUTED
            muted = listing([names[i] for i in np.flatnonzero(beyond[:-1])])
            warnings.append(
                f"No scale was found for {muted}, which the model therefore ignores. Declare "
                "bounds under [columns]."
            )
        return self.scaling(centre, scale, self.logistic)

    def _default_clip(self, people_per_noise: float) -> float:
        """Less clipping means less bias and more noise, which more people can afford."""
        if self.plugin:
            return 1.0
        usual_length = np.sqrt(self.learner.trainable)
        share = np.clip(0.2 * np.cbrt(people_per_noise / usual_length), 0.3, 2)
        return float(share * usual_length * (1 if self.logistic else 3))

    def _figures(
        self, total: Slots, release: Release, scaling: Scaling
    ) -> tuple[Entry, Floats | None]:
        of_bin, of_loss = EVALUATION_WEIGHTS[self.logistic]
        opened, figures = release.open(total), Entry()
        counts = opened[1:] / of_bin
        # A loss that noise has pushed out of its range stays null: at zero it would look perfect.
        if 0 < (summed := opened[0] / of_loss) < (people := counts.sum()):
            unit = MOST_LOSS[self.logistic] * scaling.scale[-1] ** 2 / people
            of_count = summed / people * np.sqrt(len(counts)) / of_bin
            spread = release.sd * np.hypot(1 / of_loss, of_count)
            figures = {"loss": float(unit * summed), "loss_noise": float(unit * spread)}
        if not self.logistic:
            return figures, None
        noise = scores.auc_noise(counts, release.sd / of_bin)
        return figures | {"auc": scores.auc(counts), "auc_noise": noise}, counts

    def _doubts(self, figures: Entry, counts: Floats | None, release: Release) -> list[str]:
        if counts is None:
            if figures.get("loss_noise", np.inf) < figures.get("loss", 0) / 2:
                return []
            return [
                "The held-out loss is lost in the noise, or out of range, so the model may be of "
                "no use. Raise epsilon, or declare bounds under [columns]."
            ]
        if counts.reshape(2, -1).sum(axis=1).min() < 5 * release.sd * np.sqrt(len(counts) / 2):
            return [
                "One class of the held-out rows is absent, or too small to tell from the noise, so "
                f"the AUC says little. Check how {self.response.name} is coded, or raise epsilon."
            ]
        if figures["auc_noise"] > 0.05:
            return [f"Noise alone moves the AUC by about {figures['auc_noise']:.2f}."]
        return []


def _answered(query: Query) -> Lead[Slots]:
    if (total := (yield query)) is None:
        raise AnalysisRefused("A site could not answer. Its steward has been told why.")
    return total
