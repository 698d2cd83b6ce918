"""Plans that weight the Rotterdam patients."""

import warnings

import pandas as pd
from support import DATA

import veilfit

ROWS = pd.read_csv(DATA / "rotterdam.csv")
SCORE = "hormon ~ age + meno + size + log1p(nodes) + chemo"
GRID = {"step": 90, "end": 3600}
SURVIVAL = "Surv(dtime, death) ~ "


def plan(analyses, score=None, **top):
    """`analyses` are (model, formula, keys) by name. The score is named "ps"."""
    entries = [
        {"name": name, "model": model, "formula": formula, "weighted_by": "ps", **keys}
        for name, (model, formula, keys) in analyses.items()
    ]
    source = {"name": "ps", "model": "propensity", "formula": SCORE, **(score or {})}
    return {"scheme": "masks", "analysis": [source, *entries], **top}


def run(analyses, score=None, rows=ROWS, **top):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return veilfit.rehearse(rows, "era").run(plan(analyses, score, **top))


def entries(*arguments, **keys):
    return run(*arguments, **keys).to_dict()["analyses"]
