"""The discrete Gaussian, sampled in integers from the system's random source.

This is the rejection sampler of Canonne, Kamath and Steinke (2020), run on whole arrays. Floating
point never enters, so no draw has a pattern of low bits that gives the noise away.
"""

import os

import numpy as np

from veilfit.common.arrays import Bools, Ints

# With this, every integer below stays under 2^63.
MOST_SD = 2**26
# In standard deviations. The mass that is cut off is below e^-900.
_TAIL = 43
_BATCH = 1 << 16


def discrete_gaussian(sd: int, count: int) -> Ints:
    """Integers k with probability in proportion to exp(-k^2 / (2 sd^2))."""
    if not 1 <= sd <= MOST_SD:
        raise ValueError(f"the noise's standard deviation must be 1 to {MOST_SD} units")
    draws = np.empty(count, np.int64)
    done = 0
    while done < count:
        # Over a third of the proposals are accepted, and nearly half at any real sd.
        accepted = _accepted(sd, min(_BATCH, int(2.2 * (count - done)) + 24))[: count - done]
        draws[done : done + len(accepted)] = accepted
        done += len(accepted)
    return draws


def _accepted(sd: int, proposals: int) -> Ints:
    """Propose a size sd * steps + rest, with chance in proportion to exp(-steps).

    Accepting it with chance exp(-rest / sd - (size - sd)^2 / (2 sd^2)) leaves the Gaussian.
    """
    steps, patience = _geometric(2 * proposals).reshape(2, -1)
    rest, negative = np.divmod(_below(2 * sd, proposals), 2)
    size = sd * np.minimum(steps, _TAIL) + rest
    whole, fraction = np.divmod(2 * sd * rest + (size - sd) ** 2, 2 * sd * sd)
    # Zero has two signs, and would otherwise come twice as often.
    kept = np.flatnonzero((patience >= whole) & (steps < _TAIL) & (size >= negative))
    kept = kept[_chance_of_exp(fraction[kept], 2 * sd * sd)]
    return np.asarray(np.where(negative, -size, size)[kept])


def _geometric(count: int) -> Ints:
    """Integers that reach k with chance exp(-k): the runs of successes between failures."""
    trials = np.empty(0, np.bool_)
    while len(failures := np.flatnonzero(~trials)) < count:
        more = int(1.7 * (count - len(failures))) + 24
        trials = np.concatenate([trials, _chance_of_exp(np.ones(more, np.int64), 1)])
    return np.diff(failures[:count], prepend=-1) - 1


def _chance_of_exp(numerators: Ints, denominator: int) -> Bools:
    """True with chance exp(-x), for x = numerator / denominator in [0, 1].

    Trials with chances x, x/2, x/3, ... first fail at an odd trial with just that chance.
    """
    odd = np.empty(len(numerators), np.bool_)
    going, trial = np.arange(len(numerators)), 1
    while len(going):
        odd[going] = trial % 2
        going = going[_below(denominator * trial, len(going)) < numerators[going]]
        trial += 1
    return odd


def _below(bound: int, count: int) -> Ints:
    """Uniform integers. A word past the last whole multiple of the bound is drawn again."""
    width = 2 if bound <= 256 else 8
    words = np.frombuffer(os.urandom(width * count), f"<u{width}")
    values: Ints = (words % bound).astype(np.int64)
    if len(again := np.flatnonzero(words > 256**width // bound * bound - 1)):
        values[again] = _below(bound, len(again))
    return values
