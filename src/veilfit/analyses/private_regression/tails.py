"""Where to clip, from noisy counts of the people whose scores are long.

Noise hides the last dozen people, and they are the ones that a clip would cut. So a Pareto tail is
drawn through two counts that show, and carried on beyond them.
"""

import math
from typing import NamedTuple

import numpy as np

from veilfit.analyses.private_regression.sums import TAIL_EDGES
from veilfit.common.arrays import Floats
from veilfit.numerics import exact

# In standard deviations of a count's noise: a bin that shows, and the people who make up the tail.
_CLEAR, _TAIL_PEOPLE = 4, 12
# The far bin is counted until it is under one standard deviation of its noise, or over this many.
_WELL_COUNTED, _MOST_ROUNDS = 5, 4
# The least power that is carried on. Nearer to 1, the clip would grow without limit.
_HEAVIEST = 1.3
_FAR = float(TAIL_EDGES[1])


class Tail(NamedTuple):
    # Zero where no tail shows, or where no clip would do.
    clip: float
    # It falls more slowly than the first power, so that a few people outweigh all the others.
    dominant: bool = False


def start(counts: Floats, noise: float, tail_noise: float) -> float:
    """From a histogram whose bins double, and in the unit of its first edge."""
    showing = np.flatnonzero(counts > _CLEAR * noise)
    if not len(showing):
        return 1.0
    last = int(showing[-1])
    surplus = float(counts[last]) / (_TAIL_PEOPLE * tail_noise)
    return math.ldexp(min(max(math.sqrt(math.sqrt(surplus)), 1), 2), last)


class TailCount:
    """Counts the people beyond `start`, in a near and a far bin, each round with this noise."""

    def __init__(self, start: float, noise: float) -> None:
        self.start, self.noise = start, noise
        self.rounds = 0
        self.done = self.moved_out = False
        # Each round's two counts at the present start.
        self.counts: list[Floats] = []

    def add(self, counts: Floats) -> None:
        self.rounds += 1
        self.counts.append(counts)
        far = self._means()[1]
        last = self.rounds == _MOST_ROUNDS
        if far > _WELL_COUNTED * self.noise and not last:
            # So many can be followed further out.
            self.start, self.counts, self.moved_out = self.start * _FAR, [], True
        else:
            # One round alone misses a long tail too often, unless it shows nobody at all.
            least = self._doubt() if len(self.counts) > 1 else 0
            self.done = last or not least < far < _WELL_COUNTED * self._doubt()

    def fitted(self, allowed: float) -> Tail:
        """Finds the clip C beyond which people's excess adds up to about `allowed` * C."""
        near, far = self._means()
        if far <= self._doubt() and not self.moved_out:
            return Tail(0)
        far = max(far, self._doubt() / 2)
        people = max(near + far, (_WELL_COUNTED if self.moved_out else _TAIL_PEOPLE) * self.noise)
        power = exact.log(people / far) / exact.log(_FAR)
        if power < 1:
            return Tail(0, dominant=True)
        power = max(power, _HEAVIEST)
        # Beyond C lie far * (edge / C)^power people, who pass it by C / (power - 1) on average.
        return Tail(self.start * _FAR * exact.power(far / (power - 1) / allowed, 1 / power))

    def _means(self) -> tuple[float, float]:
        near, far = exact.mean(np.array(self.counts), axis=0)
        return float(near), float(far)

    def _doubt(self) -> float:
        return self.noise / math.sqrt(len(self.counts))
