"""Everything that leaves a site for boosted trees. Every total holds noise.

No split is chosen from a site's rows: the lead draws them, knowing only earlier noisy totals.
trained/private_sums.py has the three sums that calibrate and judge the finished model.
"""

import math

import numpy as np
from scipy.special import expit

from veilfit.analyses.boost import signs
from veilfit.analyses.boost.model import TREES_IN_A_ROUND, Boost, Ensemble, Parts
from veilfit.analyses.boost.trees import Splits, is_sound
from veilfit.analyses.trained import private_sums as shared
from veilfit.analyses.trained.holdout import TRAINING
from veilfit.analyses.trained.private_sums import OfScores, OfTrainingRows, Positive
from veilfit.common.arrays import Floats
from veilfit.plan.columns import MAX_LEVELS
from veilfit.privacy.cells import CellSums
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, SiteContext, require
from veilfit.sums.noisy import Noised

# The weights of a linear model's error and of its count; their squares add up to 1.
ERROR_WEIGHT, COUNT_WEIGHT = 0.96, 0.28


class Histograms(OfTrainingRows, frozen=True):
    opens = "a noisy histogram of each column and of the response, by order of magnitude or level"
    weight = 5
    # For each column and then the response. A bin holds its upper edge; the last holds the missing.
    edges: list[list[float]]

    def admit(self, model: Boost, asked: Memory) -> None:
        super().admit(model, asked)
        require(len(self.edges) == len(model.variables) + 1)
        for own in self.edges:
            require(len(own) <= MAX_LEVELS + 2 and all(map(math.isfinite, own)))

    def parts(self, model: Boost) -> dict[str, Noised]:
        *columns, response = (len(own) + 2 for own in self.edges)
        found = {str(place): Noised(bins) for place, bins in enumerate(columns)}
        return found | {"response": Noised(response, weight=1 + len(columns) / 6)}

    def at_site(self, model: Boost, rows: Parts, site: SiteContext) -> Slots:
        own, releases = rows.parts[TRAINING], self.releases(model, site.roster).values()
        answers, ones = [], np.ones((1, len(own.y)))
        counted = {release: CellSums(release, ones, own.shares) for release in set(releases)}
        columns = [*own.x.columns.values(), own.y]
        for values, edges, release in zip(columns, self.edges, releases, strict=True):
            # Sorted values are binned far faster. NaN sorts after infinity.
            values = np.sort(values) if own.person is None else values
            bins = np.searchsorted([*sorted(edges), math.inf], values)
            answers.append(release.with_noise(counted[release].by_cell(bins, len(edges) + 2)))
        return np.concatenate(answers)


class FinerHistograms(Histograms, frozen=True):
    opens = "the same histograms, with their crowded bins cut finer"

    @classmethod
    def allowed(cls, model: Boost) -> int:
        return 2


class LeafSums(OfScores, frozen=True):
    opens = (
        "for twelve trees whose splits saw no row, noisy signed sums over their leaves of the "
        "model's errors and curvatures; for a quantity, also the noisy sum of squared errors"
    )
    weight = 74
    fitted: Ensemble
    trees: list[Splits]
    # A classifier's curvature counts this many times. A linear model's error counts up to this.
    scale: Positive
    # And towards the sum of squares, up to this.
    widest: Positive

    @classmethod
    def allowed(cls, model: Boost) -> int:
        return model.keys.rounds

    def admit(self, model: Boost, asked: Memory) -> None:
        super().admit(model, asked)
        depth = model.keys.depth
        require(len(self.trees) == TREES_IN_A_ROUND)
        require(all(len(s) == depth and is_sound(s, model.variables, depth) for s in self.trees))

    def parts(self, model: Boost) -> dict[str, Noised]:
        found = {"leaves": Noised((2 * TREES_IN_A_ROUND) << model.keys.depth)}
        return found if model.logistic else found | {"squares": Noised(1, weight=0.05)}

    def at_site(self, model: Boost, rows: Parts, site: SiteContext) -> Slots:
        scores, y, shares = self.fitted.scored(model, rows, TRAINING)
        scores = model.bounded(scores)
        releases, depth = self.releases(model, site.roster), model.keys.depth
        terms = self._terms(model, scores, y)
        sums = CellSums(releases["leaves"], terms, shares, TREES_IN_A_ROUND * signs.copies(depth))
        leaves = []
        for pack in rows.parts[TRAINING].x.packs(self.trees):
            joint = sums.by_cell(pack.leaves, 1 << depth * len(pack.trees))
            for place in range(len(pack.trees)):
                # The leaves of later trees, of this one, and of earlier ones.
                by_tree = joint.reshape(2, -1, 1 << depth, 1 << depth * place)
                leaves.append(by_tree.sum(axis=(1, 3)))
        answers = [releases["leaves"].with_noise(np.array(leaves) @ signs.weighted(depth).T)]
        if release := releases.get("squares"):
            squares = ((y - scores)[None] / self.widest) ** 2
            answers.append(release.with_noise(CellSums(release, squares, shares).total()))
        return np.concatenate(answers)

    def _terms(self, model: Boost, scores: Floats, y: Floats) -> Floats:
        """Each row's error and curvature, a vector no longer than 1."""
        if not model.logistic:
            errors = ((y - scores) / self.scale).clip(-1, 1)
            return np.array([ERROR_WEIGHT * errors, np.full(len(y), COUNT_WEIGHT)])
        p = expit(scores)
        terms, longest = np.array([y - p, self.scale * p * (1 - p)]), np.maximum(p, 1 - p)
        # The divisor ignores y, so it biases nothing. The less likely class just reaches 1.
        terms /= np.sqrt(longest * longest + terms[1] * terms[1])
        return terms


class ScoreSpread(shared.ScoreSpread, frozen=True):
    weight = 2.5
    fitted: Ensemble


class Errors(shared.Errors, frozen=True):
    weight = 8
    fitted: Ensemble


class FinalEvaluation(shared.FinalEvaluation, frozen=True):
    weight = 5.5
    fitted: Ensemble
