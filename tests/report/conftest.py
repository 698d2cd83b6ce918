import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import veilfit
from veilfit.report import files

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x$", r"\input{x}", "../../up", "[b]&%#_^~--"]
SCRIPTS = ["年齢", "Возраст пациента", "العمر عند التشخيص", "आयु वर्ष", "Größe ≥ 5 μm"]
LONG = "Forced expiratory volume in one second as a percentage of that predicted for age and sex"
WORDINGS = {
    "hostile": (HOSTILE, len(HOSTILE)),
    "scripts": (SCRIPTS, len(SCRIPTS)),
    "three": (["Age", "Dose", "Weight"], 1),
    "hundred": ([f"{LONG}, seated", "W" * 60, f"{LONG}, standing", LONG], 98),
}


def study(words, terms):
    """Table 1, curves and a Cox model, with these words as every title, name, site and label."""
    rng = np.random.default_rng(1)
    frames = {}
    for site in words[:3]:
        frame = pd.DataFrame(rng.normal(size=(150, terms))).add_prefix("x")
        frames[site] = frame.assign(
            time=rng.exponential(np.exp(-0.6 * frame["x0"])),
            event=(rng.random(len(frame)) < 0.7).astype(int),
            arm=rng.choice(["p", "q", "r"], len(frame)),
        )
    names = [f"x{i}" for i in range(terms)]
    columns = {name: {"label": words[i % len(words)]} for i, name in enumerate(names)}
    columns["arm"] = {"label": words[0], "levels": ["p", "q", "r"], "labels": words[-3:]}
    columns["time"] = {"label": words[2], "unit": words[1]}
    analyses = [
        {"model": "table1", "formula": f"arm ~ {' + '.join(names[:6])}"},
        {"model": "km", "formula": "Surv(time, event) ~ arm", "grid": {"step": 0.25, "end": 2.0}},
        {"model": "cox", "formula": f"Surv(time, event) ~ arm + {' + '.join(names)}"},
    ]
    named = [analysis | {"name": words[-1 - i]} for i, analysis in enumerate(analyses)]
    plan = {"title": words[0], "scheme": "masks", "columns": columns, "analysis": named}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return veilfit.rehearse(frames).run(plan).to_dict()


@pytest.fixture
def frozen():
    """A result of format 1, with every kind of analysis. Later releases must still open it."""
    return json.loads(Path(__file__).with_name("format-1.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """The folder of a report in one of WORDINGS, and its words. Each is written once."""
    folders = {}

    def reported(wording):
        if wording not in folders:
            folder = tmp_path_factory.mktemp(wording) / "a" / "b" / "out"
            files.write_result(study(*WORDINGS[wording]), folder)
            folders[wording] = folder
        return folders[wording], WORDINGS[wording][0]

    return reported
