"""study.consensus."""

import numpy as np
import pandas as pd
import pytest
from learning.cases import customers, pooled, study_of, with_ones

import veilfit
from veilfit.demos import DATA

pytestmark = pytest.mark.slow
FRAMES = {site: rows.assign(b=(rows.b - 50) / 10) for site, rows in customers().items()}


@pytest.fixture
def cp():
    import cvxpy

    return cvxpy


def test_the_lymphoma_lasso_follows_the_built_in_admm(cp):
    rows = pd.read_csv(DATA / "dlbcl.csv.gz")
    settings = {"l1": 5, "rho": 50, "tolerance": 0.005, "max_iterations": 200}
    built_in = study_of(rows, site_column="subgroup", max_terms_per_row=0.5).cox(
        "Surv(time, status) ~ .", ties="breslow", screen=100, solver="admm", **settings
    )
    probes = list(built_in.coefficients)
    scaled = (rows[probes] - rows[probes].mean()) / rows[probes].std(ddof=0)

    def cox(own):
        beta, eta = cp.Variable(len(probes)), cp.Variable(len(own))
        events = np.flatnonzero(own.status)
        time = own.time.to_numpy()
        risks = [cp.log_sum_exp(eta[time >= time[event]]) for event in events]
        loss = cp.sum(cp.hstack(risks)) - cp.sum(eta[events])
        return cp.Problem(cp.Minimize(loss), [eta == own[probes].to_numpy() @ beta]), beta

    study = study_of(rows[["subgroup", "time", "status"]].join(scaled), site_column="subgroup")
    found = study.consensus(cox, **settings)
    assert found.success and abs(found.nit - built_in.iterations) <= 1
    shared = min(found.nit, built_in.iterations)
    for probe, path in built_in.admm["paths"].items():
        np.testing.assert_allclose(
            found.iterates[:shared, probes.index(probe)], path[:shared], atol=1e-4
        )
    np.testing.assert_allclose(found.primal[:shared], built_in.admm["primal"][:shared], atol=1e-4)
    wanted = [term["standardized"] for term in built_in.coefficients.values()]
    np.testing.assert_allclose(found.x, wanted, atol=2e-4)


def test_constraints_and_penalties_give_the_pooled_solution_from_one_build_a_site(cp):
    built = []

    def problem(rows, penalty=lambda x: 0):
        built.append(len(rows))
        x = cp.Variable(3)
        loss = cp.sum(cp.huber(with_ones(rows) @ x - rows.y.to_numpy()))
        return cp.Problem(cp.Maximize(-loss - penalty(x)), [x[1] <= 0.1])

    found = study_of(FRAMES).consensus(problem, l1=[0, 3, 3], l2=2)
    assert built == [120, 200, 80]
    whole = problem(pooled(FRAMES), lambda x: 3 * cp.norm1(x[1:]) + cp.sum_squares(x))
    assert found.fun == pytest.approx(whole.solve(), rel=1e-4)
    np.testing.assert_allclose(found.x, whole.variables()[0].value, atol=1e-3)


def test_a_shared_matrix_keeps_its_layout(cp):
    wanted = np.arange(6.0).reshape(2, 3)

    def problem(rows):
        return cp.Problem(cp.Minimize(cp.sum_squares(cp.Variable((2, 3)) - wanted)))

    np.testing.assert_allclose(study_of(FRAMES).consensus(problem).x, wanted, atol=1e-3)


def test_sites_whose_constraints_exclude_each_other_do_not_converge(cp):
    def problem(rows):
        x = cp.Variable()
        return cp.Problem(cp.Minimize(x**2), [x == len(rows)])

    with pytest.warns(UserWarning, match="meets all sites' constraints"):
        assert not study_of(FRAMES).consensus(problem, max_iterations=15).success


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda cp, x, n: cp.Problem(cp.Minimize(-(x**2))), "'s0'.*objective is not convex"),
        (lambda cp, x, n: cp.Problem(cp.Minimize(x), [x**2 >= 1]), "constraints are not convex"),
        (lambda cp, x, n: cp.Problem(cp.Minimize(x), [x >= n, x <= 150]), "'s1'.*infeasible"),
        (lambda cp, x, n: cp.Problem(cp.Minimize(cp.Variable(integer=True))), "integer"),
        (
            lambda cp, x, n: cp.Problem(cp.Minimize(cp.norm(cp.Variable(n)))),
            r"\(200,\) at site 's1'",
        ),
        (lambda cp, x, n: (cp.Problem(cp.Minimize(x)), cp.Variable()), "not in its problem"),
        (lambda cp, x, n: x, "must return a cvxpy Problem"),
    ],
)
def test_a_bad_problem_is_named(cp, build, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        study_of(FRAMES).consensus(lambda rows: build(cp, cp.Variable(), len(rows)))
