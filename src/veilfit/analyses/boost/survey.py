"""Where each column's values lie, from three rounds of noisy histograms. Bounds are not needed."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from veilfit.analyses.boost.model import Boost
from veilfit.analyses.boost.sums import FinerHistograms, Histograms
from veilfit.common.arrays import Bools, Floats
from veilfit.common.errors import PlanError
from veilfit.numerics import exact
from veilfit.plan.columns import UNDECLARED, Dictionary, level_key
from veilfit.plan.variables import Variable
from veilfit.privacy.bounds import value_range
from veilfit.sums import Lead
from veilfit.sums.noisy import Opened, ask_noisy

_POWERS = np.ldexp(1.0, 2 * np.arange(-12, 28))
# Powers of 4 on both sides of a bin that holds zero alone.
_MAGNITUDES = np.concatenate([-_POWERS[::-1], [-1e-300, 0], _POWERS])
# In SDs of the noise: a count that stands clear among many empty bins, one that is likely to be
# real, and what each piece of a bin should hold.
_CLEAR, _LIKELY, _PIECE = 3.5, 2.5, 4
_MOST_PIECES = 120
_CUTS = 24
# The shares of the people that further cuts leave in a tail, if those are so many people at least.
_TAILS, _FEWEST = np.ldexp(1.0, -np.arange(6, 13)), 40
# A bin with less than this share of a column's range is taken for one value.
_NARROW = 0.03


@dataclass(frozen=True)
class Marginal:
    """People by bin. A bin holds its upper edge; if `discrete`, it holds nothing else."""

    edges: Floats
    discrete: bool = False
    bounded: bool = False
    people: Floats = field(default_factory=lambda: np.zeros(0))
    missing: float = 0.0
    # The SD of the noise in `people`, if `discrete`.
    noise: float = math.inf

    @classmethod
    def unseen(cls, variable: Variable, dictionary: Dictionary) -> "Marginal":
        # A factor's missing values have the index after its last level.
        values = [float(i) for i in range(len(variable.levels) + (variable.kind == "factor"))]
        if not values and variable.node.kind == "column":
            listed = dictionary.get(variable.name, UNDECLARED).values or ()
            values = sorted(float(level_key(value)) for value in listed)
        if values:
            return cls(np.array([np.nextafter(values[0], -math.inf), *values]), discrete=True)
        with suppress(PlanError):
            low, high = value_range(variable.node, dictionary)
            inside = _MAGNITUDES[(low <= _MAGNITUDES) & (high > _MAGNITUDES)]
            return cls(np.array([np.nextafter(low, -math.inf), *inside, high]), bounded=True)
        return cls(_MAGNITUDES)

    def first_seen(self, opened: Opened) -> "Marginal":
        counts, missing, sd = opened.values[1:-2], opened.values[-1], opened.noise
        found = replace(self, missing=float(missing) if missing > _LIKELY * sd else 0.0)
        if self.discrete:
            return replace(found, people=counts, noise=sd)
        zero, clear = self.edges[1:] == 0, counts > _CLEAR * sd
        if not clear.any():
            clear = counts >= (counts.max() if self.bounded else max(counts.max(), _LIKELY * sd))
        beside = np.pad(clear & ~zero, 1)
        kept = clear | ((beside[2:] | beside[:-2]) & (counts > sd)) | (zero & (counts > 2 * sd))
        return replace(found, people=np.where(kept, np.maximum(counts, sd), 0))

    def finer_edges(self, sd: float) -> Floats:
        if self.discrete:
            return self.edges
        # By the root of their people, so that a tail is cut up too.
        share = np.sqrt(self.people) / max(exact.total(np.sqrt(self.people)), 1)
        pieces = np.minimum(np.ceil(_MOST_PIECES * share), self.people // (_PIECE * sd)).clip(1)
        pieces[self.edges[1:] == 0] = 1
        # Runs of empty bins become one.
        used = np.pad(self.people > 0, 1)
        edges = [self.edges[used[1:] | used[:-1]]]
        for place in np.flatnonzero(pieces > 1):
            low, high = self.edges[place : place + 2]
            edges.append(low + (high - low) * np.arange(1, pieces[place]) / pieces[place])
        return np.unique(np.concatenate(edges)) if used.any() else self.edges[[0, -1]]

    def seen_again(self, edges: Floats, opened: Opened) -> "Marginal":
        counts, sd = opened.values[1:-2], opened.noise
        if self.discrete:
            weight = 1 / (1 + np.square(sd / self.noise))
            people = self.people + weight * (counts - self.people)
            return replace(self, people=people, noise=float(sd * np.sqrt(weight)))
        # Each bin's people are shared among those of its pieces that show through the noise.
        whole = np.searchsorted(self.edges, edges[1:]) - 1
        shown = np.where(counts > _LIKELY * sd, counts, 0) + 1e-9
        in_whole = np.zeros(len(self.people))
        np.add.at(in_whole, whole, shown)
        people = self.people[whole] * shown / in_whole[whole]
        return replace(self, edges=edges, people=np.where(people > 1e-3, people, 0))

    @property
    def likely_people(self) -> Floats:
        return np.maximum(self.people, self.noise / 3) if self.discrete else self.people

    @property
    def single_valued(self) -> Bools:
        used = np.flatnonzero(self.likely_people > 0)
        if self.discrete or not len(used):
            return np.ones(len(self.people), bool)
        reach = self.edges[used[-1] + 1] - self.edges[used[0]]
        narrow = (np.diff(self.edges) < _NARROW * reach) | (self.edges[1:] == 0)
        # So is a short bin around a whole number, if nearly everyone is in such bins.
        whole = (np.diff(self.edges) < 0.5) & (np.diff(np.floor(self.edges)) == 1)
        counted = exact.total(self.people[whole]) > 0.9 * exact.total(self.people)
        return np.asarray(narrow | (whole & counted))

    def at(self, shares: Floats, people: Floats) -> tuple[Floats, Floats, Floats]:
        """Its quantiles, if its bins held so many `people`; and the edges of the bin of each."""
        used = np.flatnonzero(people > 0)
        running = np.append(0, np.add.accumulate(people[used]))
        wanted = shares * running[-1]
        place = (np.searchsorted(running, wanted) - 1).clip(0, len(used) - 1)
        low, high = self.edges[used[place]], self.edges[used[place] + 1]
        inside = low + (high - low) * (wanted - running[place]) / people[used[place]]
        return np.where(self.single_valued[used[place]], high, inside), low, high

    def cuts(self) -> list[float]:
        """Evenly in a root of the bins' people, so that thin stretches get their share."""
        people = self.likely_people
        rooted = np.where(people > 0, exact.power(np.maximum(people, 1e-9), 0.65), 0)
        return self._cuts_at((np.arange(_CUTS) + 0.5) / _CUTS, rooted)

    def tail_cuts(self) -> list[float]:
        """Beyond those. A rare class may lie in the last hundredth of a column."""
        shares, inner = _TAILS[_TAILS * exact.total(self.likely_people) >= _FEWEST], self.cuts()
        outer = self._cuts_at(np.append(shares, 1 - shares), self.likely_people)
        return [cut for cut in outer if not inner[0] <= cut <= inner[-1]]

    def _cuts_at(self, shares: Floats, people: Floats) -> list[float]:
        if not len(used := np.flatnonzero(people > 0)):
            return []
        cuts, low, _ = self.at(shares, people)
        # Nobody lies above the last bin, unless it holds zero and noise has hidden the rest.
        if len(used) > 1 or self.edges[used[0] + 1] != 0:
            cuts = np.where(cuts == self.edges[used[-1] + 1], low, cuts)
        return [float(cut) for cut in np.unique(cuts)]

    @property
    def is_unresolved(self) -> bool:
        """Whether no two different values showed, though the plan allows many."""
        if self.discrete or self.missing or not self.people.any():
            return not (self.discrete or self.missing)
        # Where nearly all are zero, the rest may well show.
        alone = self.people > 0.98 * exact.total(self.people)
        return bool((alone & (self.edges[1:] != 0)).any() or (self.people > 0).sum() < 2)

    def mean_and_sd(self) -> tuple[float, float]:
        values = self.at((np.arange(2000) + 0.5) / 2000, self.likely_people)[0]
        mean = float(exact.mean(values))
        return mean, float(np.sqrt(exact.mean((values - mean) * (values - mean))))


def survey(model: Boost, roster: int) -> Lead[tuple[dict[str, Marginal], Marginal]]:
    """Of each column, and of the response."""
    dictionary = model.layout.dictionary
    response = model.response
    if model.logistic:
        response = response._replace(kind="logical", levels=("FALSE", "TRUE"))
    found = [Marginal.unseen(own, dictionary) for own in (*model.variables.values(), response)]
    opened = yield from ask_noisy(Histograms([m.edges.tolist() for m in found]), model, roster)
    found = list(map(Marginal.first_seen, found, opened.values()))
    releases = FinerHistograms([[]] * len(found)).releases(model, roster).values()
    for _ in range(model.allowance[FinerHistograms]):
        edges = [own.finer_edges(release.sd) for own, release in zip(found, releases, strict=True)]
        opened = yield from ask_noisy(FinerHistograms([e.tolist() for e in edges]), model, roster)
        found = list(map(Marginal.seen_again, found, edges, opened.values()))
    return dict(zip(model.variables, found, strict=False)), found[-1]
