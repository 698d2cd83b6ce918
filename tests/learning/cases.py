"""Small cohorts for training, and the example plug-in installed in a folder."""

import shutil
import sys

import numpy as np
import pandas as pd
from scipy.special import expit
from support import ROOT

import veilfit
from veilfit.demos import DATA

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SPAMBASE = DATA / "spambase.csv.gz"
EXAMPLE = ROOT / "examples" / "plugin"


def customers(sizes=(120, 200, 80), seed=0):
    """Sites that differ. `y` is a class and `amount` a number; both follow `a` and `b`."""
    rng, frames = np.random.default_rng(seed), {}
    for site, rows in enumerate(sizes):
        a, b = rng.normal(site / 2, 1, rows), rng.normal(50, 10, rows)
        eta = a - (b - 50) / 10 - 0.5
        frames[f"s{site}"] = pd.DataFrame(
            {
                "a": a,
                "b": b,
                "y": (rng.random(rows) < expit(eta)).astype(int),
                "amount": 1000 + 100 * eta + rng.normal(0, 50, rows),
                "test": (np.arange(rows) % 4 == 0).astype(int),
            }
        )
    return frames


def rare_outcome(rows, intercept, seed=1, slope=1):
    """Three sites, with normal x and logit P(y) = slope * x + intercept."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    y = rng.random(rows) < expit(slope * x + intercept)
    table = pd.DataFrame({"x": x, "y": y.astype(int)})
    return {f"s{site}": table[site::3] for site in range(3)}


def transactions(rows, seed=0, phone=0.0):
    """So many at each of three sites. The class `y` and the quantity `cost` follow a step, a
    missing value and an interaction, and `noise` does nothing."""
    rng, frames = np.random.default_rng(seed), {}
    for site in range(3):
        amount, year = rng.lognormal(4, 1, rows).round(2), rng.integers(2015, 2025, rows)
        channel = rng.choice(["shop", "web", "phone"], rows, p=[0.5, 0.3, 0.2])
        device = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
        eta = 1.2 * (year > 2020) + 1.5 * np.isnan(device) + 2 * (amount > 60) * (channel == "web")
        eta += 0.5 * np.log(amount) - 4.5 + phone * (channel == "phone")
        frames[f"s{site}"] = pd.DataFrame(
            {
                "amount": amount,
                "year": year,
                "channel": channel,
                "device": device,
                "noise": rng.normal(size=rows),
                "y": (rng.random(rows) < expit(eta)).astype(int),
                "cost": (500 + 80 * eta + rng.normal(0, 40, rows)).clip(0, 1000),
                "test": (np.arange(rows) % 4 == 0).astype(int),
            }
        )
    return frames


def pooled(frames):
    return pd.concat(frames.values(), ignore_index=True)


def study_of(frames, **defaults):
    return veilfit.rehearse(frames, scheme="masks", **defaults)


def estimates(fit):
    return np.array([term["estimate"] for term in fit.coefficients.values()])


def with_ones(rows, columns=("a", "b")):
    return np.column_stack([np.ones(len(rows)), rows[list(columns)]])


def install_example(folder):
    """Lays the package out as pip does, from its own pyproject.toml. Returns its folder."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    package = folder / "veilfit_example"
    shutil.copytree(EXAMPLE / package.name, package, ignore=shutil.ignore_patterns("__pycache__"))
    info = folder / f"veilfit_example-{project['version']}.dist-info"
    info.mkdir()
    points = project["entry-points"]["veilfit.models"]
    files = {
        "METADATA": ["Metadata-Version: 2.1", *(f"{k}: {project[k]}" for k in ("name", "version"))],
        "entry_points.txt": ["[veilfit.models]", *(f"{k} = {v}" for k, v in points.items())],
        "RECORD": [f"{package.name}/{path.name},," for path in package.iterdir()],
    }
    for name, lines in files.items():
        (info / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return package


def forget_example():
    for name in [name for name in sys.modules if name.startswith("veilfit_example")]:
        del sys.modules[name]
