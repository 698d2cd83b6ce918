"""From a generalised linear model's linear predictor to its mean."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.common.arrays import Floats


class Link(NamedTuple):
    mean: Callable[[Floats], Floats]
    # The mean's derivative.
    slope: Callable[[Floats], Floats]
    # The means at a linear predictor of minus infinity, and of plus infinity, if they are finite.
    limits: tuple[float, ...]


IDENTITY = Link(np.asarray, np.ones_like, ())
LOG = Link(np.exp, np.exp, (0.0,))
LOGIT = Link(special.expit, lambda eta: special.expit(eta) * special.expit(-eta), (0.0, 1.0))
LINKS = {"identity": IDENTITY, "log": LOG, "logit": LOGIT}
