"""cvxpy problems: study.consensus, and a plug-in that offers `problem`."""

import functools
from site import addsitedir

import numpy as np
import pandas as pd
import pytest
from learning.cases import customers, pooled, study_of, with_ones
from parties.consortium import MASKS, SITES, Consortium
from sklearn.linear_model import QuantileRegressor

import veilfit
from veilfit.demos import DATA

pytestmark = pytest.mark.slow
FRAMES = {site: rows.assign(b=(rows.b - 50) / 10) for site, rows in customers().items()}


def costs():
    """Near 3,000, with 300 rows at each site."""
    rng, frames = np.random.default_rng(0), {}
    for site in range(3):
        age, bmi = rng.normal(55 + 5 * site, 12, 300), rng.normal(27, 4, 300)
        cost = 30 * age + 30 * bmi + rng.gamma(2, 400, 300) - 400
        frames[f"s{site}"] = pd.DataFrame({"age": age, "bmi": bmi, "cost": cost})
    return frames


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


def quantile_loss(rows, beta):
    errors = rows.cost.to_numpy() - with_ones(rows, ["age", "bmi"]) @ beta
    return np.maximum(0.9 * errors, -0.1 * errors).sum()


@pytest.mark.parametrize("unit", [1, 1e4, 1e-6])
def test_a_quantile_regression_converges_in_any_unit_and_fun_is_the_objective_at_x(cp, unit):
    def with_slack(rows):
        beta, (over, under) = cp.Variable(3), cp.Variable((2, len(rows)), nonneg=True)
        fits = with_ones(rows, ["age", "bmi"]) @ beta + over - under == rows.cost.to_numpy()
        return cp.Problem(cp.Minimize(cp.sum(0.9 * over + 0.1 * under)), [fits]), beta

    frames = {site: rows.assign(cost=unit * rows.cost) for site, rows in costs().items()}
    found = study_of(frames).consensus(with_slack)
    assert found.success and found.nit < 150
    assert found.fun == pytest.approx(quantile_loss(pooled(frames), found.x), rel=1e-5)
    assert found.fun == pytest.approx(unit * least_quantile_loss(), rel=1e-4)


def test_a_large_budget_does_not_pass_for_convergence(cp):
    def portfolio(rows):
        x, returns = cp.Variable(2), rows[["a", "b"]].to_numpy() / 100
        risk = cp.sum_squares(returns @ x) / 1e6 - returns.sum(axis=0) @ x / 10
        return cp.Problem(cp.Minimize(risk), [x >= 0, cp.sum(x) == 1e6])

    found = study_of(FRAMES).consensus(portfolio)
    assert found.fun == pytest.approx(portfolio(pooled(FRAMES)).solve(solver="CLARABEL"), rel=1e-3)


def least_quantile_loss():
    rows = pooled(costs())
    peer = QuantileRegressor(quantile=0.9, alpha=0).fit(rows[["age", "bmi"]], rows.cost)
    return quantile_loss(rows, np.append(peer.intercept_, peer.coef_))


QUANTILE = """
[[analysis]]
name = "fit"
model = "custom"
plugin = "quantile"
formula = "cost ~ age + bmi"
options = { tau = 0.9 }
"""


def test_a_plugin_s_problem_runs_between_processes_and_across_restarts(tmp_path, example):
    with Consortium(tmp_path / "parties", costs()) as group:
        group.start_relay()
        group.create(QUANTILE)
        pages = [group.approve(site) for site in SITES]
        path = functools.partial(addsitedir, str(example.parent))
        value = group.run_everyone(lambda party: path)["analyses"]["fit"]["value"]
    pages[0].says("the package veilfit-example, version 1.0.0", "of each pair of terms")
    assert value["fun"] == pytest.approx(quantile_loss(pooled(costs()), value["x"]))
    assert value["fun"] == pytest.approx(least_quantile_loss(), rel=1e-4)
    assert list(value["coefficients"]) == ["Intercept", "age", "bmi"]
    with Consortium(tmp_path / "visits", costs()) as group:
        resumed = group.begin(MASKS + QUANTILE + "tolerance = 0.02\n").finish()["analyses"]
        wanted = group.rehearsed()["fit"]["value"]
    assert resumed["fit"]["value"]["x"] == pytest.approx(wanted["x"], rel=1e-4)


def test_a_site_without_rows_changes_nothing(example):
    frames = costs() | {"s3": costs()["s0"].assign(cost=np.nan)}
    with pytest.warns(UserWarning, match="No usable row"):
        fit = study_of(frames).custom("cost ~ age + bmi", plugin="quantile", options={"tau": 0.9})
    assert fit.value["fun"] == pytest.approx(least_quantile_loss(), rel=1e-4)


def test_a_plugin_s_problem_that_is_not_convex_is_refused_before_any_approval(tmp_path, example):
    source = example / "quantile.py"
    source.write_text(source.read_text().replace("cp.maximum", "cp.minimum"))
    with Consortium(tmp_path / "parties", costs()) as group:
        group.create(QUANTILE, status=2).says("objective is not convex")


def test_a_plugin_s_problem_that_has_not_converged_gives_no_figures(example):
    with pytest.raises(veilfit.VeilfitError, match=r"not converged in 4 iterations.*rounds"):
        study_of(costs()).custom("cost ~ age + bmi", plugin="quantile", rounds=8)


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
