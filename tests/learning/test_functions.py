"""study.sum and study.minimize."""

import sys
import threading

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from learning.cases import customers, pooled, study_of, with_ones
from scipy.special import expit

import veilfit
from veilfit.analyses.custom.inversion import inverted
from veilfit.protocol.study import Study

FRAMES = customers()
ROWS = pooled(FRAMES)
X = ["a"]


@pytest.fixture
def study():
    return study_of(FRAMES)


def value(rows, beta):
    eta = with_ones(rows, X) @ beta
    return np.logaddexp(0, eta).sum() - rows.y @ eta


def gradient(rows, beta):
    return (expit(with_ones(rows, X) @ beta) - rows.y) @ with_ones(rows, X)


def hessian(rows, beta):
    x = with_ones(rows, X)
    return (x.T * expit(x @ beta) * expit(-x @ beta)) @ x


def test_a_sum_keeps_its_shape_and_labels(study):
    assert veilfit.rehearse(FRAMES).sum(len) == 400
    gram = study.sum(lambda rows: with_ones(rows).T @ with_ones(rows))
    np.testing.assert_allclose(gram, with_ones(ROWS).T @ with_ones(ROWS))
    assert study.sum(lambda rows: {"n": len(rows), "y": rows.y.sum()}) == {
        "n": 400,
        "y": ROWS.y.sum(),
    }
    table = study.sum(lambda rows: pd.crosstab(rows.y, rows.test))
    pd.testing.assert_frame_equal(table, pd.crosstab(ROWS.y, ROWS.test).astype(float))


def test_labels_are_matched_by_name_not_by_position(study):
    assert len({rows.y.value_counts().index[0] for rows in FRAMES.values()}) == 2
    assert (
        study.sum(lambda rows: rows.y.value_counts()).to_dict() == ROWS.y.value_counts().to_dict()
    )


def test_a_function_cannot_change_the_rows(study):
    study.sum(lambda rows: rows.pop("a").sum())
    assert study.sum(lambda rows: rows.a.sum()) == pytest.approx(ROWS.a.sum())


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda rows: rows["nope"], "site 's0'.*KeyError: 'nope'"),
        (lambda rows: rows.a.to_numpy(), r"\(120,\) at site 's0', but \(200,\) at site 's1'"),
        (lambda rows: {len(rows): 1}, "labels 120 at site 's0', but 200 at site 's1'"),
        (lambda rows: None, "real numbers"),
        (lambda rows: "1", "real numbers"),
        (lambda rows: 1j, "real numbers"),
        (lambda rows: (1, [2, 3]), "real numbers"),
        (lambda rows: [], "1 to 10,000,000 numbers"),
        (lambda rows: np.nan if len(rows) == 80 else 0, "site 's2'.*not finite"),
        (lambda rows: 1e16, "2\\^53"),
    ],
)
def test_a_bad_sum_is_named(study, fn, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        study.sum(fn)


def test_the_rules_hold_and_epsilon_is_not_silently_dropped():
    with pytest.raises(veilfit.VeilfitError, match=r"min_sites.*s2"):
        study_of(FRAMES | {"s2": ROWS[:0]}).sum(len)
    with pytest.raises(veilfit.VeilfitError, match="cannot cover a custom model"):
        study_of(FRAMES, epsilon=1).sum(len)


@pytest.mark.parametrize(
    ("fn", "keys"),
    [
        (value, {}),
        (value, {"jac": gradient, "hess": hessian, "method": "trust-exact"}),
        (lambda rows, beta: (value(rows, beta), gradient(rows, beta)), {"jac": True}),
    ],
)
def test_minimize_gives_the_pooled_maximum_likelihood_fit_in_one_study(
    study, fn, keys, monkeypatch
):
    created, create = [], Study.create
    monkeypatch.setattr(Study, "create", lambda *given: created.append(1) or create(*given))
    found = study.minimize(fn, [0, 0], **keys)
    wanted = sm.Logit(ROWS.y, with_ones(ROWS, X)).fit(disp=0)
    assert found.success and len(created) == 1
    np.testing.assert_allclose(found.x, wanted.params, atol=1e-6)
    assert found.fun == pytest.approx(-wanted.llf)


def test_minimize_steps_back_from_where_the_objective_is_infinite(study):
    def exponential(rows, rate):
        return rate[0] * rows.b.sum() - len(rows) * np.log(rate[0])

    with pytest.warns(UserWarning, match="infinite"):
        found = study.minimize(exponential, [0.5], method="Nelder-Mead")
    assert found.x[0] == pytest.approx(1 / ROWS.b.mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("fn", "keys", "words"),
    [
        (lambda rows, x: 1 / (int(x[0] == 0) * len(rows)), {}, "site 's0'.*ZeroDivisionError"),
        (lambda rows, x: rows.a - x[0], {}, r"shape \(120,\), not one number"),
        (lambda rows, x: (1.0, x), {}, "set jac=True"),
        (lambda rows, x: 1.0, {"jac": True}, "value and its gradient"),
        (lambda rows, x: (1.0, x[:1]), {"jac": True}, r"not the shape \(2,\)"),
        (lambda rows, x: np.inf, {}, "not finite"),
    ],
)
def test_a_bad_objective_is_named(study, fn, keys, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        study.minimize(fn, [0, 0], **keys)


def test_an_abandoned_lead_leaves_no_thread():
    def stubborn(ask):
        workers.append(threading.current_thread())
        while True:
            try:
                ask("more")
            except Exception:
                continue

    workers, lead = [], inverted(stubborn)
    assert next(lead) == lead.send([1]) == ["more"]
    lead.close()
    workers[0].join(60)
    assert not workers[0].is_alive()


@pytest.mark.parametrize(
    ("extra", "module", "call"),
    [
        ("cvxpy", "custom.consensus.problem", lambda study: study.consensus(len)),
        ("torch", "fedavg.network", lambda study: study.fedavg("y ~ a", network=len)),
    ],
)
def test_a_missing_extra_gives_its_install_command(study, extra, module, call, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"veilfit.analyses.{module}", raising=False)
    monkeypatch.delitem(sys.modules, "veilfit.analyses.custom.consensus.rehearsed", raising=False)
    with pytest.raises(veilfit.VeilfitError, match=f"pip install {extra}"):
        call(study)
