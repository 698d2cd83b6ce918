"""Random draws that follow from a key, so that a site which restarts makes the same ones."""

import hashlib

import numpy as np
from scipy import special

from veilfit.common import codec
from veilfit.common.arrays import Floats


def uniforms(key: bytes, purpose: object, *shape: int) -> Floats:
    """Strictly between 0 and 1. NumPy's generators may change between its releases."""
    stream = hashlib.shake_128(codec.encode([key, purpose])).digest(8 * int(np.prod(shape)))
    whole = np.frombuffer(stream, "<u8") >> np.uint64(12)
    return np.asarray(np.ldexp(whole + 0.5, -52).reshape(shape))


def truncated_normal(mean: Floats, sd: float, bounds: tuple[float, float], share: Floats) -> Floats:
    """The quantiles at `share`, of normal distributions that are cut off at the bounds."""
    low, high = bounds
    if not sd or low == -np.inf:
        return np.asarray((mean + sd * special.ndtri(share)).clip(low, high))
    # Only the lower tail keeps its precision, so an interval above the mean is mirrored.
    sign = np.where(low + high > 2 * mean, -1.0, 1.0)
    near, far = special.log_ndtr(np.sort(sign * (np.array([[low], [high]]) - mean) / sd, axis=0))
    quantile = special.ndtri_exp(far + np.log(share + (1 - share) * np.exp(near - far)))
    return np.asarray((mean + sign * sd * quantile).clip(low, high))
