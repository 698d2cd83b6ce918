"""Made-up rows, and plans that between them use every model and its main variants."""

import numpy as np
import pandas as pd

from veilfit.plan.sources import SOURCE_MODELS

_COLUMNS = {
    "x": {"bounds": [-4, 4], "label": "Marker"},
    "z": {"bounds": [-4, 4]},
    "w": {"bounds": [-4, 4]},
    "y": {"bounds": [-4, 10]},
    "count": {"bounds": [0, 40]},
    "arm": {"levels": ["control", "low", "high"]},
    "cause": {"values": [0, 1, 2]},
    "sex": {"levels": ["F", "M"]},
}
_TERMS = "x + z + arm"
_SURVIVAL = "Surv(time, event) ~ "
_SHARED = {"baseline": "shared", "grid": {"step": 5, "end": 20}}
_BOTH_WAYS = {
    "linear": ("linear", f"y ~ {_TERMS}", {}),
    "logistic": ("logistic", f"event ~ {_TERMS}", {}),
    "poisson": ("poisson", f"count ~ {_TERMS}", {}),
    "shared": ("cox", _SURVIVAL + _TERMS, _SHARED),
    "admm": ("logistic", "event ~ x + z", {"solver": "admm", "max_iterations": 25}),
    "ridge": ("linear", "y ~ x + z + w", {"l2": 20.0}),
    "cluster": ("linear", "y ~ x + z", {"cluster": "person"}),
    "km": ("km", _SURVIVAL + "sex", {"grid": {"step": 2, "end": 20}}),
    "table1": ("table1", "sex ~ x + arm", {}),
    "fedavg": ("fedavg", "event ~ x + z", {"family": "logistic", "rounds": 5}),
}
_PRIVATE_ONLY = {
    "trees": ("boost", f"event ~ {_TERMS} + time", {"rounds": 3}),
    "trees of a quantity": ("boost", f"y ~ {_TERMS}", {"rounds": 2, "depth": 2}),
}
_EXACT_ONLY = {
    "cox": ("cox", _SURVIVAL + "rcs(x, -1, 0, 1) + z * sex", {}),
    "strata": ("cox", _SURVIVAL + "x + strata(sex)", {"ties": "breslow"}),
    "shared strata": ("cox", _SURVIVAL + "x + strata(sex)", _SHARED),
    "cox cluster": ("cox", _SURVIVAL + "x + z", {"cluster": "person"}),
    "lasso": ("linear", "y ~ x + z + w", {"l1": 20.0}),
    "cv": ("logistic", "event ~ x + z + w", {"l1": "cv", "folds": 3}),
    "screen": ("cox", _SURVIVAL + "x + z + w", {"screen": 2}),
    "weights": ("poisson", "count ~ x + offset(log(time))", {"weights": "weight"}),
    "weighted fedavg": ("fedavg", "y ~ x + z", {"weights": "weight", "l2": 20.0, "rounds": 3}),
    "refused": ("logistic", "I(x > 3.9) ~ z", {}),
    "gamma": ("gamma", "time ~ x + arm", {}),
    "negbin": ("negbin", "count ~ z + arm", {}),
    "ordinal": ("ordinal", "arm ~ x + y", {}),
    "multinomial": ("multinomial", "arm ~ y + sex", {}),
    "weibull": ("parametric", _SURVIVAL + "x + arm", {}),
    "spline": ("parametric", "Surv(I(time / 4), time, event) ~ x + sex", {"df": 2}),
    "incidence": ("incidence", "Surv(time, cause) ~ sex", {"grid": {"step": 2, "end": 20}}),
    "finegray": ("finegray", "Surv(time, cause) ~ x + sex", {"cause": 1}),
    "effects": ("gamma", "time ~ x * arm", {"exposure": "arm", "intercepts": "site"}),
    "risks": ("logistic", "event ~ x + sex", {"exposure": "sex", "intercepts": "site"}),
    "means": ("linear", "y ~ x + sex", {"exposure": "sex"}),
    "subgroups": ("cox", _SURVIVAL + "sex + x", {"exposure": "sex", "subgroups": ["arm"]}),
    "linear mixed": ("linear", "y ~ x + (1 + z | ward)", {}),
    "logistic mixed": ("logistic", "event ~ x + (1 | ward)", {}),
    "firth": ("logistic", "event ~ x + sex", {"firth": True}),
}
_COHORT = {
    "derive": {"band": "cut(x, c(-Inf, 0, Inf))", "capped": "pmin(z, 1)"},
    "eligibility": [{"label": "Not too low", "keep": "w > -1.5"}],
}
_OF_COHORT = {
    "all": ("linear", "y ~ band + capped + sex", {"exposure": "sex"}),
    "women": ("linear", "y ~ z", {"subset": 'sex == "F"'}),
    "men": ("linear", "y ~ z", {"subset": 'sex == "M"'}),
}
_WEIGHTED = {"weighted_by": "score"}
_EXACT_ONLY |= {
    "score": ("propensity", "sex ~ x + arm", {"max_weight": 2.2}),
    "weighted table1": ("table1", "sex ~ z + arm", _WEIGHTED),
    "weighted km": ("km", _SURVIVAL + "sex", _WEIGHTED | {"grid": _SHARED["grid"]}),
    "weighted shared": ("cox", _SURVIVAL + "sex", _WEIGHTED | _SHARED),
    "weighted logistic": ("logistic", "event ~ sex + z", _WEIGHTED | {"exposure": "sex"}),
}
_GAPS = {"x_seen": "ifelse(count == 1, NA, x)", "arm_seen": "ifelse(weight == 1, NA, arm)"}
_FILLED = {"imputed_by": "filled"}
_IMPUTED = {
    "filled": (
        "impute",
        "~ x_seen + arm_seen + sex + Surv(time, event)",
        {"imputations": 2, "iterations": 2},
    ),
    "cox": ("cox", _SURVIVAL + "x_seen + arm_seen", _FILLED),
    "score": ("propensity", "sex ~ x_seen", _FILLED),
    "km": ("km", _SURVIVAL + "sex", _WEIGHTED | {"grid": _SHARED["grid"]}),
}
_BY_SITE = {
    "estimates": ("cox", _SURVIVAL + "x + sex", {"exposure": "sex"}),
    "table1": ("table1", "~ x + arm", {}),
}
_FOLDS = {"validate": "folds", "folds": 4}
_VALIDATED = {
    "lasso": ("logistic", "event ~ x + z + w", _FOLDS | {"l1": "cv"}),
    "cox": ("cox", _SURVIVAL + "x + z", _FOLDS | _SHARED),
    "weibull": ("parametric", _SURVIVAL + "x + z", _FOLDS | {"risk_groups": 3}),
    "given": ("validate", "event ~ plogis(0.5 + 0.6 * x)", {}),
}
_PLUGINS = {
    "probit": ("custom", "event ~ x + z", {"plugin": "probit"}),
    "network": ("fedavg", "event ~ x + z", {"plugin": "small-network", "rounds": 3}),
}


def _plan(title, analyses, **common):
    entries = [
        {"name": name, "model": model, "formula": formula, **keys, **common}
        for name, (model, formula, keys) in analyses.items()
    ]
    return {"title": title, "scheme": "masks", "columns": _COLUMNS, "analysis": entries}


PLANS = {
    "exact": _plan("Exact", _BOTH_WAYS | _EXACT_ONLY),
    "private": _plan("Private", _BOTH_WAYS | _PRIVATE_ONLY, epsilon=8.0, cluster="person"),
    "cohort": _plan("Cohort", _OF_COHORT) | _COHORT,
    "imputed": _plan("Imputed", _IMPUTED) | {"derive": _GAPS},
    "by site": _plan("By site", _BY_SITE, by_site=True) | {"rules": {"allow_site_results": True}},
    "validated": _plan("Validated", _VALIDATED),
    "plugins": _plan("Plug-ins", _PLUGINS),
}


def with_sources(analysis, plan):
    """Sources come first in these plans."""
    named = {analysis.get(key) for key in SOURCE_MODELS}
    for other in reversed(PLANS[plan]["analysis"]):
        if other["name"] in named:
            named |= {other.get(key) for key in SOURCE_MODELS}
    return [*(other for other in PLANS[plan]["analysis"] if other["name"] in named), analysis]


def site_frames(rows=300):
    # Unlike Generator's, RandomState's streams are the same in every NumPy.
    rng, frames = np.random.RandomState(0), {}
    for site in range(3):
        x, z, w = rng.normal(size=(3, rows)).round(2).clip(-3.5, 3.5)
        arm = rng.randint(3, size=rows)
        eta = 0.6 * x - 0.3 * z + 0.2 * arm
        frames[f"s{site}"] = pd.DataFrame(
            {
                "person": site * rows + np.arange(rows) * 9 // 10,
                "ward": site * rows + np.arange(rows) % 8,
                "x": x,
                "z": z,
                "w": w,
                "arm": np.array(_COLUMNS["arm"]["levels"])[arm],
                "sex": rng.choice(["F", "M"], rows),
                "y": (3 + eta + rng.normal(size=rows)).round(2),
                "event": (rng.logistic(size=rows) < eta + 0.5).astype(int),
                "count": rng.poisson(np.exp(eta)),
                "time": np.ceil(rng.exponential(10 * np.exp(-eta))).clip(max=30),
                "weight": rng.randint(1, 4, rows),
            }
        ).assign(cause=lambda rows: rows.event * (1 + (rows.w > 0)))
    return frames
