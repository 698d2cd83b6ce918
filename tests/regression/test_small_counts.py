"""Neither a covariance, a fold nor a second table of times gives back a few people."""

import numpy as np
import pandas as pd
import pytest

import veilfit
from veilfit.analyses.regression.options import AssignFolds, HeldOutLoss
from veilfit.sums.rounds import Inquiry


def rows(size=300, both=1, seed=0):
    rng = np.random.default_rng(seed)
    a, b = np.zeros((2, size), int)
    a[: size // 3], b[size // 3 - both : 2 * size // 3] = 1, 1
    frame = pd.DataFrame(
        {"a": a, "b": b, "c": rng.integers(2, size=size), "x": rng.normal(size=size)}
    )
    frame["y"] = frame.x + a + rng.normal(size=size)
    return frame.assign(event=(frame.y > 0.3) * 1, site=np.arange(size) % 3)


def study(frame, **keys):
    return veilfit.rehearse(frame, "site", scheme="masks", **keys)


@pytest.mark.parametrize("coding", [0, 1], ids=["0 and 1", "1 and 2"])
@pytest.mark.parametrize(("model", "outcome"), [("linear", "y"), ("logistic", "event")])
def test_covariances_that_would_count_a_rare_pair_are_withheld(model, outcome, coding):
    frame = rows().assign(b=lambda frame: frame.b + coding)
    fit = getattr(study(frame), model)(f"{outcome} ~ x + a + b + c")
    missing = fit.covariance.isna()
    assert missing.loc["a", "b"] and missing.loc["Intercept", "a"] and missing.loc["x", "b"]
    assert not missing.loc["x", "c"] and not np.diag(missing).any()
    assert fit.contrast({"x": 1, "c": 1})["se"] > 0
    with pytest.raises(veilfit.VeilfitError, match="withheld"):
        fit.contrast({"a": 1, "b": -1})


@pytest.mark.parametrize(("both", "keys"), [(0, {}), (5, {}), (1, {"min_cell": 1})])
def test_other_covariances_are_whole(both, keys):
    fit = study(rows(both=both), **keys).linear("y ~ x + a + b + c")
    assert fit.covariance.notna().all(axis=None)


def test_no_fold_that_is_left_out_holds_a_few_people(monkeypatch):
    people, left_out, go_on = [], set(), Inquiry._go_on

    def noting(self):
        for query, total in zip(self.queries, self._totals or (), strict=False):
            people.extend([total.people] if isinstance(query, AssignFolds) else [])
            left_out.update([query.fold] if isinstance(query, HeldOutLoss) else [])
        go_on(self)

    monkeypatch.setattr(Inquiry, "_go_on", noting)
    fit = study(rows(60, both=10)).linear("y ~ x + c", l1="cv")
    dealt, merged = people
    assert 0 < dealt[dealt > 0].min() < 5 <= merged[sorted(left_out)].min()
    assert merged[sorted(left_out)].sum() == 60 and fit.cv["folds"] == len(left_out) < 10


def test_curves_that_differ_in_times_alone_are_refused():
    curve = {"model": "km", "formula": "Surv(I(x + 5), event) ~ c", "grid": {"step": 1, "end": 9}}
    plan = {"analysis": [{"name": f"at {t}", "times": [t], **curve} for t in (4, 5)]}
    with pytest.raises(veilfit.VeilfitError, match="in times alone"):
        study(rows()).run(plan)


@pytest.mark.parametrize("opposite", [False, True])
def test_two_terms_that_one_person_tells_apart_are_refused(opposite):
    frame = rows().assign(b=lambda frame: (frame.a + opposite + (frame.index == 7)) % 2)
    with pytest.raises(veilfit.VeilfitError, match="tell a from b"):
        study(frame).linear("y ~ x + a + b")
