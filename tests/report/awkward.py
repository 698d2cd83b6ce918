"""Studies whose text tries to be code, is long, or is not Latin."""

import numpy as np
import pandas as pd

import veilfit

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x$", r"\input{x}", "../../up", "[b]&%#_^~--"]
SCRIPTS = ["年齢（診断時）", "Возраст пациента", "العمر عند التشخيص", "आयु वर्ष", "Größe ≥ 5 μm"]
LONG = "Forced expiratory volume in one second as a percentage of that predicted for age and sex"


def rows(terms, sites=("a", "b", "c"), size=150):
    rng = np.random.default_rng(1)
    frames = {}
    for site in sites:
        frame = pd.DataFrame(rng.normal(size=(size, terms))).add_prefix("x")
        frames[site] = frame.assign(
            time=rng.exponential(np.exp(-0.6 * frame["x0"])),
            event=(rng.random(size) < 0.7).astype(int),
            arm=rng.choice(["p", "q", "r"], size),
        )
    return frames


def study(words, terms=None, sites=("a", "b", "c")):
    """Table 1, curves and a Cox model, with these words as every title, name and label."""
    terms = terms or len(words)
    names = [f"x{i}" for i in range(terms)]
    columns = {name: {"label": words[i % len(words)]} for i, name in enumerate(names)}
    columns["arm"] = {"label": words[0], "levels": ["p", "q", "r"], "labels": words[-3:]}
    columns["time"] = {"label": words[2], "unit": words[1]}
    grid = {"step": 0.25, "end": 2.0}
    analyses = [
        {"model": "table1", "formula": f"arm ~ {' + '.join(names[:6])}"},
        {"model": "km", "formula": "Surv(time, event) ~ arm", "grid": grid},
        {"model": "cox", "formula": f"Surv(time, event) ~ arm + {' + '.join(names)}"},
    ]
    named = [analysis | {"name": words[-1 - i]} for i, analysis in enumerate(analyses)]
    plan = {"title": words[0], "scheme": "masks", "columns": columns, "analysis": named}
    return veilfit.rehearse(rows(terms, sites)).run(plan).to_dict()
