"""Each site's own estimate, their pooling as in metafor, and what is withheld with a site."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import DATA, from_r

import veilfit
from veilfit.analyses.regression.by_site.meta import between_variance
from veilfit.common.errors import PlanError, VeilfitError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("by_site")
CRUDE = {"formula": "event ~ arm", "exposure": "arm", "by_site": True}


@cache
def data(name):
    rows = pd.read_csv(DATA / f"{name}.csv")
    if name == "flchain":
        return rows[rows.futime > 0].assign(era=rows["sample.yr"].clip(upper=2000))
    return rows


def study(rows, site="site"):
    return veilfit.rehearse(rows, site, scheme="masks", allow_site_results=True)


def tables(**sites):
    """For each site: events and others among the treated, and then among controls."""
    cells = [(1, 1), (1, 0), (0, 1), (0, 0)]
    rows = [(site, *cell) for site, own in sites.items() for cell in np.repeat(cells, own, axis=0)]
    return pd.DataFrame(rows, columns=["site", "arm", "event"])


LARGE = {"a": (10, 30, 20, 20), "b": (30, 70, 50, 50), "c": (8, 12, 9, 11)}
TWO_EVENTS = (1, 9, 1, 9)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "cox")) for name in CASES]
)
def test_the_estimates_are_those_of_r_and_their_pooling_that_of_metafor(name):
    case = CASES[name]
    keys = dict(case["keys"])
    method = getattr(study(data(case["data"]), case["site"]), keys.pop("model"))
    fit = method(**keys, by_site=True).to_dict()
    own = pd.DataFrame(fit["by_site"]).T
    np.testing.assert_allclose(own[["estimate", "se"]].T, [case["estimate"], case["se"]], rtol=1e-6)
    assert {key: fit["meta"][key] for key in case["meta"]} == pytest.approx(
        case["meta"], 1e-5, 1e-9
    )
    assert fit["checked"] and fit["coefficients"] == method(**keys).coefficients


@pytest.mark.parametrize("seed", range(8))
def test_no_other_variance_has_a_higher_restricted_likelihood(seed):
    rng = np.random.default_rng(seed)
    variances = np.exp(rng.normal(0, 3, rng.integers(2, 9)))
    estimates = rng.normal(0, np.sqrt(variances + seed % 3))
    contrasts = np.diff(np.eye(len(estimates)), axis=0)

    def loglik(tau2):
        covariance = contrasts @ np.diag(variances + tau2) @ contrasts.T
        return stats.multivariate_normal.logpdf(contrasts @ estimates, cov=covariance)

    best = loglik(between_variance(estimates, variances))
    assert best >= max(map(loglik, np.geomspace(1e-6, 1e4, 60))) - 1e-9


def test_one_withheld_site_withholds_the_pooled_fit_which_is_never_opened():
    fit = study(tables(**LARGE, d=TWO_EVENTS)).logistic(**CRUDE)
    entry = fit.to_dict()
    assert set(entry["by_site"]["d"].values()) == {None}
    assert entry["by_site"]["a"]["estimate"] == pytest.approx(np.log(1 / 3))
    assert entry["by_site"]["a"]["se"] == pytest.approx(np.sqrt(1 / 10 + 1 / 30 + 2 / 20))
    assert entry["meta"] == study(tables(**LARGE)).logistic(**CRUDE).meta
    assert entry["n"] is None and "events" not in entry and "effects" not in entry
    assert fit.summary().isna().all(axis=None)
    assert "Hessian" not in json.dumps(entry["opened"])
    assert "Withheld" in str(fit)
    with pytest.raises(VeilfitError, match="withheld"):
        fit.predict(tables(**LARGE))


@pytest.mark.parametrize(("last", "shown"), [(TWO_EVENTS, True), ((0, 9, 0, 9), False)])
def test_the_pooled_fit_stays_if_the_withheld_sites_pass_the_rules_together(last, shown):
    fit = study(tables(**LARGE, d=TWO_EVENTS, e=TWO_EVENTS, f=last)).logistic(**CRUDE)
    assert fit.meta["sites"] == 3
    assert (fit.coefficients["arm"]["estimate"] is not None) == shown


def test_a_site_without_a_usable_row_withholds_nothing_else():
    rows = tables(**LARGE, d=TWO_EVENTS)
    fit = study(rows.assign(arm=rows.arm.where(rows.site != "d"))).logistic(**CRUDE)
    assert (fit.n, fit.meta["sites"], fit.by_site["d"]["estimate"]) == (320, 3, None)


def test_a_crude_estimate_is_covered_by_a_second_site_if_the_plan_gives_the_pooled_table():
    analyses = [
        {"name": "fit", "model": "logistic", **CRUDE},
        {"name": "table", "model": "table1", "formula": "arm ~ event"},
    ]
    plan = {"scheme": "masks", "rules": {"allow_site_results": True}, "analysis": analyses}
    fit = veilfit.rehearse(tables(**LARGE, d=TWO_EVENTS), "site").run(plan)["fit"]
    assert [site for site, own in fit.by_site.items() if own["estimate"] is None] == ["c", "d"]
    assert (fit.n, fit.meta["sites"]) == (340, 2)


def test_a_site_that_separates_is_withheld_and_one_estimate_is_not_pooled():
    rows = tables(a=LARGE["a"], b=(0, 20, 10, 10), c=(10, 10, 0, 0))
    fit = study(rows).logistic(**CRUDE)
    assert [own["se"] is None for own in fit.by_site.values()] == [False, True, True]
    assert fit.meta["estimate"] is None and fit.plot("by-site")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"allow_site_results": False}, "Set allow_site_results = true"),
        ({"exposure": None}, "needs exposure"),
        ({"epsilon": 1.0}, "epsilon cannot cover"),
        ({"l2": 1.0}, "cannot go with l2"),
        ({"formula": "event ~ arm * x"}, "pools one coefficient, and arm has arm, arm:x"),
    ],
)
def test_what_has_no_estimate_by_site_is_refused(keys, said):
    with pytest.raises(PlanError, match=said):
        study(tables(**LARGE).assign(x=np.arange(320))).logistic(**CRUDE | keys)
