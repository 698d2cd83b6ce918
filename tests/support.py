"""What many tests share: data, R's results, small studies and the command line."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def from_r(name):
    """What tests/reference/NAME.R printed."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text(encoding="utf-8"))


def cohort(sites=3, rows=40, seed=0):
    """Survival rows by site name. `x` and `z` raise the hazard; `w` does nothing."""
    rng = np.random.default_rng(seed)
    frames = {}
    for site in range(sites):
        x, z, w = rng.normal(size=(3, rows))
        time = rng.exponential(np.exp(-0.7 * x - 0.4 * z))
        event = (rng.random(rows) < 0.7).astype(int)
        frames[f"s{site}"] = pd.DataFrame({"time": time, "event": event, "x": x, "z": z, "w": w})
    return frames


def staged(frames=None, model="cox", formula="Surv(time, event) ~ x + z", **keys):
    """A study of one analysis, ready for its first trip."""
    sites = site_tables(frames or cohort(), None)
    plan = single_analysis_plan(model, {"formula": formula, **keys})
    return Stage(sites.complete(plan), sites.tables)


def veilfit(*arguments, **options):
    """The command line, in its own process."""
    command = [sys.executable, "-m", "veilfit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


def run_guide(name, folder):
    """Runs docs/NAME.md's command on its plan, and gives the page and the finished command.

    Any Python on the page is saved as example.py.
    """
    page = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    shutil.copytree(DATA, folder / "tests" / "data")
    (folder / "plan.toml").write_text(blocks["toml"])
    if "python" in blocks:
        (folder / "example.py").write_text(blocks["python"])
    done = veilfit(*shlex.split(blocks["sh"])[1:], cwd=folder)
    assert done.returncode == 0, done.stderr
    return page, done
