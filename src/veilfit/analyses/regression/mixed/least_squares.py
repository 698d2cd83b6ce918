"""A site's part of a linear mixed model: W' V^-1 W and log |V|, for W = [X y] and V = I + Z D Z'.

Both come with their first two derivatives by the entries of D.
"""

from typing import Any, NamedTuple

import numpy as np

from veilfit.analyses.regression.mixed import grouping
from veilfit.analyses.regression.mixed.grouping import Grouping
from veilfit.analyses.regression.mixed.structure import Structure
from veilfit.common.arrays import Array, Floats

# An effect that keeps less of its sum of squares in a group, after the earlier ones, has none.
_ROUNDING = 1e-22
# A complex step gives a derivative without subtracting anything.
_STEP = 1e-30


class Whitened(NamedTuple):
    products: Array
    log_determinant: float
    product_slopes: Array
    determinant_slopes: Array
    # Z' V^-1 W for the site's own effects, if it has any.
    site_sums: Array


class Reduced:
    """All that the likelihood needs of the rows. Within each group Z = Q S, with Q orthonormal."""

    def __init__(self, structure: Structure, groups: Grouping, z: Floats, w: Floats) -> None:
        self._structure, inner = structure, structure.inner
        # Effects of the site around the groups are further columns of W, until they are absorbed.
        rest, squares = np.vstack([z, w]), groups.sums(z[:inner] ** 2)
        parts = np.zeros((inner, len(rest), groups.count))
        for effect in range(inner):
            own = groups.sums(rest[effect] ** 2)
            scale = np.where(own > _ROUNDING * squares[effect], own, np.inf) ** -0.5
            unit = rest[effect] * groups.spread(scale)
            parts[effect, effect:] = groups.products(unit[None], rest[effect:])[0]
            rest[effect:] -= unit * groups.spread(parts[effect, effect:])
        self._s, self._between = parts[:, :inner], parts[:, inner:]
        self._within = rest[inner:] @ rest[inner:].T

    def derivatives(self, covariance: Floats) -> tuple[Whitened, Floats, Floats]:
        """With the second derivatives of the products, and of the log-determinant."""
        moved = [self.at(covariance + 1j * _STEP * way) for way in self._structure.directions]
        products = np.array([there.product_slopes.imag for there in moved]) / _STEP
        determinant = np.array([there.determinant_slopes.imag for there in moved]) / _STEP
        return Whitened._make(np.asarray(part).real for part in moved[0]), products, determinant

    def at(self, covariance: Array) -> Whitened:
        inner, s, directions = self._structure.inner, self._s, self._structure.directions
        scaled = np.einsum("ijg,jk->ikg", s, covariance[:inner, :inner])
        across = s.transpose(1, 0, 2)
        shrink, log_determinants = grouping.inverse_of_one_plus(grouping.product(scaled, across))
        shrunk = grouping.product(shrink, self._between)
        sums, precision = grouping.product(across, shrunk), grouping.product(shrink, s)
        own = directions[:, :inner, :inner]
        outer_products = np.tensordot(sums, sums, (-1, -1))
        whitened = Whitened(
            self._within + np.tensordot(self._between, shrunk, ((0, 2), (0, 2))),
            log_determinants.sum(),
            -np.einsum("kab,aibj->kij", own, outer_products),
            np.einsum("kab,ab->k", own, np.tensordot(s, precision, ((0, 2), (0, 2)))),
            sums.sum(axis=-1),
        )
        if inner == len(covariance):
            return whitened
        return _absorb_site(whitened, covariance[inner:, inner:], directions[:, inner:, inner:])


def _absorb_site(groups: Whitened, covariance: Array, directions: Floats) -> Whitened:
    """By Woodbury's identity. The site's effects are the first columns of W."""
    size, products = len(covariance), groups.products
    grown: Any = np.eye(size) + products[:size, :size] @ covariance
    precision, sums = np.split(np.linalg.solve(grown, products[:size]), [size], axis=1)
    residual = np.vstack([-covariance @ sums, np.eye(len(products) - size)])
    posterior = covariance @ np.linalg.inv(grown)
    return Whitened(
        products[size:] @ residual,
        groups.log_determinant + np.linalg.slogdet(grown.real)[1],
        residual.T @ groups.product_slopes @ residual - sums.T @ directions @ sums,
        groups.determinant_slopes
        + np.einsum("kab,ba->k", groups.product_slopes[:, :size, :size], posterior)
        + np.einsum("kab,ba->k", directions, precision),
        sums,
    )
