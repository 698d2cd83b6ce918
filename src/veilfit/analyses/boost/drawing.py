"""Draws the splits of new trees: mostly on columns, and pairs of splits, that have mattered."""

import hashlib
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from veilfit.analyses.boost.leaves import Evidence
from veilfit.analyses.boost.survey import Marginal
from veilfit.analyses.boost.trees import Split
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.plan.variables import Variable

# Every column keeps this much promise, so that none is given up.
_FLOOR = 0.3
# Evidence fades by this factor in each round. A cut's fades sooner, since its effect gets fitted.
_FADING, _CUTS_FADING = 0.97, 0.85
# A pair is remembered for its evidence beyond this. Up to such a share of trees start from one.
_NOTABLE, _FROM_PAIRS = 3, 0.25
# For a column with missing values, the chance that a split asks only whether it is missing.
_MISSING_ALONE = 0.25
_COMMON_LEVELS = 64
# The chance of a cut in a tail, against another's, until there is evidence for it.
_IN_A_TAIL = 0.15


class Drawn(NamedTuple):
    column: int
    split: Split


class SplitDrawer:
    def __init__(
        self, variables: Mapping[str, Variable], marginals: Mapping[str, Marginal], seed: float
    ) -> None:
        """`seed` is some noisy total, so that each study draws other splits."""
        self._variables, self._marginals = list(variables.values()), list(marginals.values())
        chances = [
            dict.fromkeys(own.cuts(), 1.0) | dict.fromkeys(own.tail_cuts(), _IN_A_TAIL)
            for own in self._marginals
        ]
        self._cuts = list(map(sorted, chances))
        self._cut_chances = [np.array([own[cut] for cut in sorted(own)]) for own in chances]
        self._cut_evidence = [np.zeros(len(own)) for own in chances]
        self._seed, self._draws = seed, itertools.count()
        self._excess, self._tries = np.zeros((2, len(variables)))
        self._pairs: list[tuple[Drawn, Drawn]] = []
        self._pair_weights: list[float] = []
        self._weights = self._column_weights()

    def promise(self, tree: list[Drawn]) -> Floats:
        return np.asarray(self._weights[[own.column for own in tree]] / (1 + _FLOOR))

    def draw(self, depth: int) -> list[Drawn]:
        tree, weights = [], np.array(self._pair_weights)
        if self._pairs and self._random() < _FROM_PAIRS * min(1, exact.total(weights) / 10):
            tree = list(map(self._moved, self._pairs[self._choose(weights)]))
        while len(tree) < depth:
            # A column comes again only once all have come.
            uses = np.bincount([own.column for own in tree], minlength=len(self._weights))
            column = self._choose(self._weights * (uses == uses.min()))
            tree.append(Drawn(column, self._split(column)))
        return tree

    def learn(self, trees: list[list[Drawn]], evidence: list[Evidence]) -> None:
        """From one round."""
        for tree, found in zip(trees, evidence, strict=True):
            for own, excess in zip(tree, found.splits, strict=True):
                self._excess[own.column] += excess
                self._tries[own.column] += 1
                self._credit_cut(own, excess)
            for (first, second), excess in found.pairs.items():
                if excess > _NOTABLE:
                    self._pairs.append((tree[first], tree[second]))
                    self._pair_weights.append(excess - _NOTABLE)
                    for own in self._pairs[-1]:
                        self._excess[own.column] += (excess - _NOTABLE) / 2
        self._excess *= _FADING
        self._tries *= _FADING
        self._cut_evidence = [own * _CUTS_FADING for own in self._cut_evidence]
        self._pair_weights = [weight * _FADING for weight in self._pair_weights]
        self._weights = self._column_weights()

    def _credit_cut(self, drawn: Drawn, excess: float) -> None:
        """And its neighbours, so that the search can walk along a column."""
        if excess > _NOTABLE and drawn.split.above in (cuts := self._cuts[drawn.column]):
            place = cuts.index(drawn.split.above)
            self._cut_evidence[drawn.column][max(place - 1, 0) : place + 2] += excess - _NOTABLE

    def _column_weights(self) -> Floats:
        sizes = np.sqrt((self._excess / (self._tries + 1)).clip(0))
        return np.asarray(sizes / (exact.mean(sizes) + 0.5) + _FLOOR)

    def _split(self, column: int) -> Split:
        variable, marginal, cuts = self._variables[column], self._marginals[column], self._cuts
        if variable.kind == "factor":
            return self._split_of_levels(variable, marginal)
        if marginal.missing and (not cuts[column] or self._random() < _MISSING_ALONE):
            return Split(variable.name, missing=True)
        # Where noise has hidden a column, zero is the best guess.
        chances = self._cut_chances[column] + np.sqrt(self._cut_evidence[column]) / 6
        above = cuts[column][self._choose(chances)] if cuts[column] else 0.0
        if marginal.missing:
            return Split(variable.name, above, missing=self._random() < 0.5)
        # No missing value was seen, so one goes with the most rows.
        higher = exact.total(marginal.people[marginal.edges[1:] > above])
        return Split(variable.name, above, missing=bool(2 * higher > exact.total(marginal.people)))

    def _split_of_levels(self, variable: Variable, marginal: Marginal) -> Split:
        """One level, or half of the common ones. Being missing is a level, and the last."""
        people = marginal.likely_people
        if len(people) < 4 or self._random() < 0.5:
            chosen = [self._choose(np.sqrt(people))]
        else:
            common = np.argsort(-people, kind="stable")[:_COMMON_LEVELS].tolist()
            chosen = sorted(sorted(common, key=lambda _: self._random())[: len(common) // 2])
        levels = tuple(variable.levels[place] for place in chosen if place < len(variable.levels))
        return Split(variable.name, levels=levels, missing=len(levels) < len(chosen))

    def _moved(self, drawn: Drawn) -> Drawn:
        """To the next cut on either side, or not at all."""
        split, cuts = drawn.split, self._cuts[drawn.column]
        if split.above not in cuts:
            return drawn
        place = min(max(cuts.index(split.above) + self._below(3) - 1, 0), len(cuts) - 1)
        return Drawn(drawn.column, Split(split.column, cuts[place], missing=split.missing))

    def _random(self) -> float:
        """From a hash, so that a lead who resumes draws the same. The splits are no secret."""
        digest = hashlib.sha256(f"{self._seed} {next(self._draws)}".encode()).digest()
        return int.from_bytes(digest[:6], "big") / 2**48

    def _below(self, count: int) -> int:
        return int(self._random() * count)

    def _choose(self, weights: Floats) -> int:
        running = np.add.accumulate(weights)
        return int(np.searchsorted(running, self._random() * running[-1], side="right"))
