"""A small table with an outcome for every model, and a quick way to fit one."""

import numpy as np
import pandas as pd

import veilfit

TERMS = ["x", "z", "b"]
OUTCOMES = {"linear": "y", "logistic": "event", "poisson": "count", "cox": "Surv(time, event)"}
FORMULAS = {model: f"{outcome} ~ x + z + b" for model, outcome in OUTCOMES.items()}


def trial(seed=0, rows=120):
    """`x` has a strong effect, `b` a weak one and `z` none. `w` serves as a weight."""
    rng = np.random.default_rng(seed)
    x, z, b = rng.normal(size=rows), rng.normal(5, 3, rows), rng.integers(2, size=rows)
    eta = 0.9 * x + 0.4 * b
    columns = {
        "site": np.arange(rows) * 3 // rows,
        "y": 3 + eta + rng.normal(size=rows),
        "event": (rng.logistic(size=rows) < eta + 0.5).astype(int),
        "count": rng.poisson(np.exp(eta)),
        "time": np.ceil(rng.exponential(8 * np.exp(-eta))).clip(max=30),
        "w": rng.uniform(0.5, 3, rows),
    }
    return pd.DataFrame({"x": x, "z": z, "b": b, **columns})


def fit(model, rows, formula=None, **keys):
    """The entry, with the plan's rounds."""
    study = veilfit.rehearse(rows, "site", scheme="masks")
    found = getattr(study, model)(formula or FORMULAS[model], **keys)
    return found.to_dict() | {"rounds": found.rounds}
