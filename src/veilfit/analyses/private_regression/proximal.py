"""A site's local step in noisy ADMM, with a number of operations that no row's values change.

The lead would see a site fail, or stop early, so nothing here tests for convergence. Nesterov's
method runs for as many steps as the worst rows could need. docs/privacy.md has the bound.
"""

import math

import numpy as np

from veilfit.common.arrays import Floats

# No coordinate leaves this range, which keeps rounding errors far below the tolerance.
BOX = 1e3
# The result is within this, over rho, of the exact minimum.
TOLERANCE = 1e-5


def local_step(
    u: Floats, y: Floats, weight: Floats, offset: Floats, rho: float, anchor: Floats
) -> Floats:
    """Minimises the weighted logistic loss + rho/2 |x - anchor|^2 within the box.

    Each row's weight * |u| and weight * |u|^2 must be at most 1.
    """
    rows = max(len(y), 1)
    curvature = rows / 4 + rho
    root = math.sqrt(curvature / rho)
    momentum = (root - 1) / (root + 1)
    x = ahead = anchor.clip(-BOX, BOX)
    for _ in range(math.ceil(2 * root * math.log(2 * rows / TOLERANCE))):
        chance = (1 + np.tanh((u @ ahead + offset) / 2)) / 2
        slope = (weight * (chance - y)) @ u + rho * (ahead - anchor)
        last, x = x, (ahead - slope / curvature).clip(-BOX, BOX)
        ahead = x + momentum * (x - last)
    return x
