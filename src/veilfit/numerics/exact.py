"""Arithmetic that gives the same bits on every machine, for whatever decides a query.

It uses only what IEEE 754 fixes: elementwise + - * / and square roots, comparisons, scaling by
powers of two, and sums in a fixed order. BLAS, LAPACK, `numpy.sum` and the system's `exp` and `log`
all differ in their last bits from one processor or release to the next.
"""

import math
from typing import Any, TypeVar

import numpy as np

from veilfit.common.arrays import Floats

Real = TypeVar("Real", float, Floats)

# log 2 in two parts. The first has few enough bits that its multiples are exact.
_LOG_2, _LOG_2_REST = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = [1 / math.factorial(power) for power in range(14)]
_ATANH_SERIES = [1 / odd for odd in range(1, 24, 2)]
# A term is aliased when less than this share of the largest curvature is its own.
_ALIASED = 1e-11
# A pivot below this share of the largest curvature is rounding error.
_LEAST_PIVOT = 1e-14
_MOST_SWEEPS = 30


def total(values: Floats, axis: int = -1) -> Any:
    """The sum along an axis, from first to last."""
    if not values.shape[axis]:
        return np.zeros(np.delete(values.shape, axis))[()]
    return np.add.accumulate(values, axis).take(-1, axis)


def mean(values: Floats, axis: int = -1) -> Any:
    return total(values, axis) / values.shape[axis]


def trace(matrix: Floats) -> float:
    return float(total(matrix.diagonal()))


def dot(left: Floats, right: Floats) -> float:
    return float(total(left * right))


def norm(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


def hypot(first: Real, second: Real) -> Real:
    root: Real = np.sqrt(first * first + second * second)
    return root


def times(matrix: Floats, vector: Floats) -> Floats:
    """A matrix times a vector."""
    if not (count := len(vector)):
        return np.zeros(len(matrix))
    # Half the columns are added to the other half at a time, which keeps one order for every row.
    terms = np.multiply(matrix.T, vector[:, None], dtype=np.float64, order="C")
    while count > 1:
        half = count // 2
        terms[:half] += terms[count - half : count]
        count -= half
    return np.asarray(terms[0].copy())


def product(left: Floats, right: Floats) -> Floats:
    """A matrix times a matrix."""
    result = np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        result += column[:, None] * row
    return result


def matmul(*factors: Floats) -> Any:
    """Like `@` between matrices and vectors, from left to right."""
    result = factors[0]
    for factor in factors[1:]:
        if factor.ndim == 1:
            result = total(result * factor)
        else:
            result = times(factor.T, result) if result.ndim == 1 else product(result, factor)
    return result


def gram(x: Floats, weights: Floats) -> Floats:
    """x' diag(weights) x"""
    used = weights != 0
    return product(x[used].T * weights[used], x[used])


def exp(x: Real) -> Real:
    bounded = np.clip(x, -750, 709)
    twos = np.rint(bounded / _LOG_2)
    rest = bounded - twos * _LOG_2 - twos * _LOG_2_REST
    power: Real = np.ldexp(_polynomial(_EXP_SERIES, rest), np.nan_to_num(twos).astype(np.int32))
    return power


def log(x: Real) -> Real:
    """NaN for zero or less."""
    fraction, twos = np.frexp(np.where(np.asarray(x) > 0, x, np.nan))
    low = fraction < math.sqrt(0.5)
    fraction, twos = np.where(low, 2 * fraction, fraction), twos - low
    ratio = (fraction - 1) / (fraction + 1)
    rest = 2 * ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
    logarithm: Real = twos * _LOG_2 + (rest + twos * _LOG_2_REST)
    return logarithm


def power(base: Real, exponent: float) -> Real:
    """Of a positive number."""
    return exp(exponent * log(base))


def logit(share: Real) -> Real:
    return log(share / (1 - share))


def expit(x: Real) -> Real:
    return 1 / (1 + exp(-x))


def normal_score(share: Floats) -> Floats:
    """Nearly the normal quantile, by Tukey's lambda distribution."""
    return 4.91 * (power(share, 0.14) - power(1 - share, 0.14))


def interpolate(at: Floats, x: Floats, y: Floats) -> Floats:
    """Like `numpy.interp`, whose products some processors fuse."""
    left = (np.searchsorted(x, at, side="right") - 1).clip(0, len(x) - 2)
    width = x[left + 1] - x[left]
    share = np.where(width > 0, (at - x[left]) / np.where(width > 0, width, 1), at >= x[left])
    return np.asarray(y[left] + share.clip(0, 1) * (y[left + 1] - y[left]))


def isotonic(values: Floats) -> Floats:
    """The nearest sequence that never falls: the largest of the least means of runs around each."""
    sums, places = np.append(0, np.add.accumulate(values)), np.arange(len(values))
    lengths = places - places[:, None] + 1
    means = np.where(lengths > 0, (sums[1:] - sums[:-1, None]) / lengths.clip(1), np.inf)
    least = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(np.where(lengths > 0, least, -np.inf).max(axis=0))


def _polynomial(coefficients: list[float], x: Any) -> Any:
    value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


def solve(matrix: Floats, right: Floats) -> Floats:
    """For a symmetric matrix, by elimination.

    A pivot that is not positive is taken by its size. Where a loss is not convex, Newton's step
    then still goes downhill.
    """
    size = len(matrix)
    least = _LEAST_PIVOT * max(np.abs(matrix.diagonal()).max(initial=0), 1e-30)
    system = np.column_stack([matrix, right])
    for row in range(size):
        system[row, row + 1 :] /= max(abs(system[row, row]), least)
        system[row + 1 :, row + 1 :] -= system[row + 1 :, row, None] * system[row, row + 1 :]
    solution = system[:, size:]
    for row in reversed(range(1, size)):
        solution[:row] -= system[:row, row, None] * solution[row]
    return solution.reshape(right.shape).copy()


def inverse(matrix: Floats) -> Floats:
    return solve(matrix, np.eye(len(matrix)))


def log_determinant(matrix: Floats) -> float:
    """NaN unless the matrix is positive definite."""
    rest = matrix.copy()
    for row in range(len(rest)):
        later = slice(row + 1, None)
        rest[later, later] -= rest[later, row, None] * (rest[row, later] / rest[row, row])
    return float(total(log(rest.diagonal())))


def aliased(hessian: Floats, size: float = 1e-4) -> list[int]:
    """The terms that are combinations of earlier ones, by an elimination that skips them.

    `size` is the curvature to compare with, if the matrix has none larger. A negative curvature
    belongs to a loss that is not convex, and is no alias.
    """
    least = _ALIASED * max(hessian.diagonal().max(initial=0), size)
    rest, found = hessian.copy(), []
    for term in range(len(rest)):
        if abs(pivot := rest[term, term]) <= least:
            found.append(term)
        else:
            later = slice(term + 1, None)
            rest[later, later] -= rest[later, term, None] * (rest[term, later] / pivot)
    return found


def eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """A symmetric matrix's rising eigenvalues and its eigenvectors as columns, by Jacobi."""
    size = len(matrix)
    # The matrix is turned from both sides, and the vectors ride below it.
    both = np.vstack([(matrix + matrix.T) / 2, np.eye(size)])
    seats, turned = np.arange(size + size % 2), both[:size]
    for _ in range(_MOST_SWEEPS):
        if np.abs(turned - np.diag(turned.diagonal())).max(initial=0) <= 1e-15 * np.abs(turned).max(
            initial=0
        ):
            break
        # As in a tournament, each round turns disjoint pairs, and every pair meets once.
        for _ in seats[1:]:
            pairs = np.array([seats, seats[::-1]])[:, : len(seats) // 2]
            first, second = pairs[:, (pairs < size).all(axis=0)]
            twice, gap = 2 * turned[first, second], turned[second, second] - turned[first, first]
            divisor = np.copysign(np.abs(gap) + hypot(gap, twice), gap)
            tangent = twice / np.where(divisor == 0, 1, divisor)
            cosine = 1 / np.sqrt(1 + tangent * tangent)
            for side in (both, turned.T):
                left, right = side[:, first] * cosine, side[:, second] * cosine
                side[:, first], side[:, second] = left - tangent * right, right + tangent * left
            turned[first, second] = turned[second, first] = 0
            seats[1:] = np.roll(seats[1:], 1)
    order = np.argsort(turned.diagonal(), kind="stable")
    return turned.diagonal()[order], both[size:, order]
