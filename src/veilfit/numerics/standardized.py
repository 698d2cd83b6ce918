"""Products with standardised columns, without the pass over the rows that would make them."""

from itertools import combinations_with_replacement

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import symmetric

# In SDs. A column centred this near zero loses under two digits by being summed as it is.
_NEAR = 8


class Standardized:
    """The columns (x - centre) / scale, after a column of ones if `centre` is one longer than x."""

    def __init__(self, x: Floats, centre: Floats, scale: Floats) -> None:
        self.ones = len(centre) - x.shape[1]
        self.centre, self.scale = centre[self.ones :], scale[self.ones :]
        if (far := np.abs(self.centre) > _NEAR * self.scale).any():
            x, self.centre = x - self.centre * far, self.centre * ~far
        self.x = x

    def __len__(self) -> int:
        return len(self.x)

    def times(self, beta: Floats) -> Floats:
        slopes = beta[self.ones :] / self.scale
        return np.asarray(self.x @ slopes + (beta[: self.ones].sum() - self.centre @ slopes))

    def sums(self, weights: Floats) -> Floats:
        """Each column's weighted sum."""
        total = weights.sum()
        slopes = (weights @ self.x - total * self.centre) / self.scale
        return np.concatenate([np.full(self.ones, total), slopes])

    def gram(self, weights: Floats) -> Floats:
        """Each pair of columns' weighted sum of products."""
        total, sums = weights.sum(), weights @ self.x
        centred = sums - total * self.centre
        inner = symmetric.gram(self.x, weights)
        inner -= np.outer(sums, self.centre) + np.outer(self.centre, centred)
        inner /= np.outer(self.scale, self.scale)
        if not self.ones:
            return inner
        edge = centred / self.scale
        return np.block([[total, edge], [edge[:, None], inner]])

    def hessian(self, curvature: Floats, predictors: int, working: Ints) -> Floats:
        """By the working parameters, from the rows' by linear predictors and then extras."""
        if len(curvature) == 1:
            return self.columns(working).gram(curvature[0, 0])
        parts: dict[tuple[int, int], Floats] = {}
        for first, second in combinations_with_replacement(range(len(curvature)), 2):
            if second < predictors:
                part = self.gram(curvature[first, second])
            elif first < predictors:
                part = self.sums(curvature[first, second])[:, None]
            else:
                part = curvature[first, second].sum().reshape(1, 1)
            parts[second, first], parts[first, second] = part.T, part
        order = range(len(curvature))
        return np.block([[parts[i, j] for j in order] for i in order])[np.ix_(working, working)]

    def columns(self, which: Ints) -> "Standardized":
        if len(which) == self.ones + self.x.shape[1]:
            return self
        ones = np.ones(np.count_nonzero(which < self.ones))
        own = which[len(ones) :] - self.ones
        centre, scale = np.append(ones, self.centre[own]), np.append(ones, self.scale[own])
        return Standardized(self.x[:, own], centre, scale)

    def dense(self) -> Floats:
        matrix = np.empty((len(self.x), self.ones + self.x.shape[1]), order="F")
        matrix[:, : self.ones] = 1
        np.subtract(self.x, self.centre, out=matrix[:, self.ones :])
        matrix[:, self.ones :] *= 1 / self.scale
        return matrix
