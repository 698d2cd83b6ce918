"""Each term's standard error, and whether the noise leaves one that can be relied on."""

from dataclasses import dataclass

import numpy as np

from veilfit.analyses.private_regression.search import Found
from veilfit.common.arrays import Bools, Floats

# A term is withheld when its information is uncertain by more than this share.
_MOST_DOUBT = 0.4
# Just within that, it is mostly noise that let the term through, so the interval is much wider.
_DOUBLING_DOUBT = 0.33
# The far end of a long tail is carried on, not seen, and may lose more to the clip than was meant.
_UNSEEN_TAIL = 1.4


@dataclass(frozen=True)
class Precision:
    supported: Bools
    # None for a penalised fit.
    errors: Floats | None


def precision(found: Found, to_own: Floats, levers: Floats) -> Precision:
    """`levers` turn each coefficient's error into one in the logarithm of its information."""
    contrasts = to_own @ found.frame
    # How each term moves with the score.
    response = np.linalg.solve(found.information, contrasts.T).T
    squared = (response * response).sum(axis=1)
    step = contrasts @ found.step
    score_noise = found.score_noise**2 + found.information_noise**2 * found.step @ found.step
    from_noise = score_noise * squared

    # The information along a term's response is uncertain by its own noise, and by how far the
    # linear predictor may be off for the people who inform the term.
    doubt = (found.information_noise * squared / (response * contrasts).sum(axis=1)) ** 2
    doubt += levers**2 * (from_noise + step**2)
    # Noise tilts a hidden direction towards every term, so a small share says nothing.
    hidden = (response @ found.hidden * response).sum(axis=1) > squared / 2
    supported = ~hidden & (doubt < _MOST_DOUBT**2) & found.settled & (not found.tail.dominant)
    if found.score_variance is None:
        return Precision(supported, None)
    sampling = (response @ found.score_variance * response).sum(axis=1)
    if found.tail.clip:
        from_noise = from_noise * _UNSEEN_TAIL**2
    # Capping lowers the information, so the last step may overshoot.
    variance = sampling + (from_noise + (step / 2) ** 2) * (1 + doubt / _DOUBLING_DOUBT**2) ** 2
    return Precision(supported, np.sqrt(variance))
