"""The arithmetic that decides queries, against NumPy's and SciPy's."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_max_ulp
from scipy import special
from sklearn.isotonic import isotonic_regression

from veilfit.numerics import exact


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def positive_definite(rng, size):
    x = rng.normal(size=(size + 3, size))
    return x.T @ x * 10.0 ** rng.integers(-8, 9)


def test_a_total_adds_from_first_to_last_however_the_array_is_stored(rng):
    values = rng.normal(size=(300, 5)) * 10.0 ** rng.integers(-9, 9, (300, 5))
    expected = np.zeros(5)
    for row in values:
        expected += row
    for found in exact.total(values, 0), exact.total(values.T), exact.total(values.T.copy()):
        assert found.tolist() == expected.tolist()
    assert exact.total(np.zeros(0)) == 0 and exact.total(np.zeros((3, 0))).tolist() == [0] * 3


def test_products_equal_numpy_s(rng):
    rows, inner, columns = rng.integers(0, 9, 3)
    a, b = rng.normal(size=(rows, inner)), rng.normal(size=(inner, columns))
    u, v = rng.normal(size=rows) * (rng.random(rows) < 0.7), rng.normal(size=inner)
    for found, expected in [
        (exact.product(a, b), a @ b),
        (exact.times(a, v), a @ v),
        (exact.matmul(u, a, b), u @ a @ b),
        (exact.matmul(a.T, a, v), a.T @ a @ v),
        (exact.matmul(u, a, v), u @ a @ v),
        (exact.gram(a, u), a.T @ np.diag(u) @ a),
        (exact.norm(v), np.linalg.norm(v)),
        (exact.trace(a), np.trace(a)),
    ]:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, atol=1e-13)


def test_exp_and_log_are_right_to_the_last_bits(rng):
    x = np.concatenate([rng.uniform(-700, 709, 2000), rng.normal(size=2000), [0]])
    assert_array_max_ulp(exact.exp(x), np.exp(x), 4)
    positive = np.concatenate([np.exp(x), 1 + rng.normal(size=2000) * 1e-9, [5e-324, 1.7e308]])
    assert_array_max_ulp(exact.log(positive), np.log(positive), 4)


def test_exp_and_log_at_their_edges():
    assert exact.exp(0.0) == 1 and exact.log(1.0) == 0 and exact.exp(-math.inf) == 0
    assert 1e307 < exact.exp(math.inf) < math.inf and math.isnan(exact.exp(math.nan))
    assert np.isnan(exact.log(np.array([0, -1, math.nan]))).all()
    assert exact.expit(np.array([-1e9, 1e9])) == pytest.approx([0, 1])


def test_the_functions_made_of_them_equal_scipy_s(rng):
    share, x = rng.uniform(0.001, 0.999, 500), rng.normal(0, 20, 500)
    assert_allclose(exact.logit(share), special.logit(share), 1e-13, 1e-15)
    assert_allclose(exact.expit(x), special.expit(x), 1e-14)
    assert_allclose(exact.power(share, 2.7), share**2.7, 1e-13)
    assert_allclose(exact.hypot(share, x), np.hypot(share, x), 1e-15)
    assert_allclose(exact.normal_score(share), special.ndtri(share), atol=0.06)


def test_interpolation_equals_numpy_s_at_ties_and_beyond_the_ends(rng):
    x = np.sort(rng.integers(0, 8, rng.integers(2, 12))).astype(float)
    y, at = rng.normal(size=len(x)), np.append(x, rng.uniform(-2, 10, 50))
    assert_allclose(exact.interpolate(at, x, y), np.interp(at, x, y), atol=1e-14)


def test_the_isotonic_fit_equals_scikit_learn_s(rng):
    values = rng.normal(size=rng.integers(1, 60)).cumsum()
    assert_allclose(exact.isotonic(values), isotonic_regression(values), atol=1e-12)


@pytest.mark.parametrize("size", [0, 1, 2, 25])
def test_solutions_and_inverses_equal_lapack_s(rng, size):
    matrix, right = positive_definite(rng, size), rng.normal(size=size)
    assert_allclose(exact.solve(matrix, right), np.linalg.solve(matrix, right), 1e-8)
    assert_allclose(exact.inverse(matrix) @ matrix, np.eye(size), atol=1e-10)


def test_newton_s_step_goes_downhill_where_the_loss_is_not_convex(rng):
    for _ in range(20):
        root, gradient = rng.normal(size=(6, 6)), rng.normal(size=6)
        assert exact.solve(root + root.T, gradient) @ gradient > 0


def test_the_aliased_terms_are_those_that_add_no_rank(rng):
    x = rng.normal(size=(40, 9))
    for term in np.sort(rng.choice(9, 3, replace=False)):
        x[:, term] = x[:, :term] @ rng.normal(size=term)
    ranks = [np.linalg.matrix_rank(x[:, : term + 1]) for term in range(9)]
    assert exact.aliased(x.T @ x) == np.flatnonzero(np.diff(ranks, prepend=0) == 0).tolist()


@pytest.mark.parametrize("size", [1, 2, 7, 12])
def test_eigenvalues_equal_lapack_s_even_when_they_repeat(rng, size):
    turn = np.linalg.qr(rng.normal(size=(size, size)))[0]
    for spectrum in rng.normal(size=size), rng.integers(-1, 2, size), np.zeros(size):
        matrix = turn * spectrum @ turn.T
        values, vectors = exact.eigh(matrix)
        assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-13)
        assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-13)
        assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-13)
