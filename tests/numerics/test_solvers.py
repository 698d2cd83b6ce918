"""Solvers in the clear, judged by the conditions that define an optimum."""

from collections import namedtuple

import numpy as np
import pytest

from veilfit.analyses.regression.cox.loss import CoxLoss
from veilfit.numerics.lasso import Quadratic
from veilfit.numerics.newton import newton
from veilfit.numerics.problem import Penalty
from veilfit.sums.asking import at_once, without_rounds

Derivatives = namedtuple("Derivatives", "loss gradient hessian")


def solve(answer, l1):
    penalty, start = Penalty(l1, np.zeros(len(l1))), np.zeros(len(l1))
    return without_rounds(newton(lambda *asked: at_once(answer(*asked)), penalty, start))


def assert_optimal(gradient, beta, l1):
    assert gradient[beta != 0] == pytest.approx(-l1 * np.sign(beta[beta != 0]), abs=1e-6)
    assert (np.abs(gradient) <= l1 + 1e-6).all()


@pytest.mark.parametrize("seed", range(30))
def test_the_quadratic_lasso_is_solved_even_when_singular(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.integers(3, 30), 15))
    hessian, gradient = x.T @ x, -x.T @ rng.normal(size=len(x))
    beta = Quadratic(hessian).minimize(gradient, np.zeros(15), np.full(15, 0.3))
    assert_optimal(gradient + hessian @ beta, beta, 0.3)


@pytest.mark.parametrize("seed", range(4))
def test_the_quadratic_lasso_is_solved_with_far_more_terms_than_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 200)) + seed * rng.normal(size=(40, 1))
    x[:, 100:110] = x[:, :10]
    hessian, gradient = x.T @ x, -x.T @ rng.normal(size=len(x))
    beta = Quadratic(hessian).minimize(gradient, np.zeros(200), np.full(200, 0.05))
    assert_optimal(gradient + hessian @ beta, beta, 0.05)


@pytest.mark.parametrize("l1", [8, 0.5])
def test_a_working_set_finds_the_optimum_over_all_terms(l1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2000))
    time = rng.exponential(np.exp(x[:, :4].sum(axis=1)))
    loss = CoxLoss(time, np.ones(100, bool), np.zeros(100, int), np.zeros(100), True)
    x, sizes = x[loss.order], []

    def answer(theta, working):
        sizes.append(len(working))
        at = loss.at(x @ theta)
        return Derivatives(at.value, at.slope @ x, at.hessian(x[:, working]))

    found = solve(answer, np.full(2000, l1))
    assert found.converged and max(sizes) < 300
    assert_optimal(answer(found.theta, np.arange(0)).gradient, found.theta, l1)


@pytest.mark.parametrize("fails_beyond", [np.inf, 6])
def test_steps_are_halved_where_plain_newton_diverges(fails_beyond):
    def answer(theta, working):
        gap = theta - 3
        root = np.sqrt(1 + gap**2)
        return Derivatives(root[0], gap / root, root[None] ** -3) if gap < fails_beyond else None

    found = solve(answer, np.zeros(1))
    assert found.converged and found.theta == pytest.approx([3])
