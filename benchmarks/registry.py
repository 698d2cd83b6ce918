"""Cox and logistic regression at registry scale, and the lasso over every lymphoma probe.

python benchmarks/registry.py [ROWS]

Our times include key set-up, sealing under the default scheme, and the fit's tests and checks.
The peers fit the pooled rows in the clear. It needs lifelines, glum, and R with glmnet.
"""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from lifelines import CoxPHFitter

import veilfit
from veilfit.demos import DATA

TERMS, SITES, REPEATS, L1 = 20, 3, 7, 15
NAMES = [f"x{term}" for term in range(TERMS)]
FORMULAS = {
    "cox": f"Surv(time, event) ~ {' + '.join(NAMES)}",
    "logistic": f"event ~ {' + '.join(NAMES)}",
}
GLMNET = """
suppressMessages({library(glmnet); library(survival)})
rows <- read.csv(commandArgs(TRUE)[1])
x <- as.matrix(rows[setdiff(names(rows), c("time", "status", "subgroup"))])
y <- stratifySurv(Surv(rows$time, rows$status), rows$subgroup)
lambda <- as.numeric(commandArgs(TRUE)[2]) / nrow(x)
took <- system.time(fit <- glmnet(x, y, family = "cox", lambda = lambda))
cat(took[["elapsed"]], fit$df)
"""


def registry(rows: int) -> dict[str, pd.DataFrame]:
    """Follow-up is in whole days. Without ties, lifelines takes minutes."""
    rng, frames = np.random.default_rng(0), {}
    for site in range(SITES):
        x = rng.standard_normal((TERMS, rows // SITES))
        death = rng.exponential(np.exp(-np.linspace(-0.3, 0.3, TERMS) @ x))
        censoring = rng.exponential(2, len(death))
        frames[f"site{site}"] = pd.DataFrame(x.T, columns=NAMES, copy=False).assign(
            time=np.ceil(365 * np.minimum(death, censoring)), event=(death < censoring).astype(int)
        )
    return frames


def ours(model: str, frames: dict[str, pd.DataFrame]) -> np.ndarray:
    fit = getattr(veilfit.rehearse(frames), model)(FORMULAS[model])
    return np.array([fit.coefficients[name]["estimate"] for name in NAMES])


def peer(model: str, pooled: pd.DataFrame) -> np.ndarray:
    if model == "cox":
        fit = CoxPHFitter().fit(pooled, "time", "event", strata="site", batch_mode=True)
        return fit.params_.to_numpy()
    glum = GeneralizedLinearRegressor(family="binomial", alpha=0)
    return glum.fit(pooled[NAMES], pooled["event"]).coef_


def timed(*jobs: Callable[[], object]) -> tuple[np.ndarray, list]:
    """Each job's median seconds, and its result. They take turns, so a slow spell hits them all."""
    times, results = np.empty((REPEATS, len(jobs))), [None] * len(jobs)
    for repeat, job in np.ndindex(times.shape):
        start = time.perf_counter()
        results[job] = jobs[job]()
        times[repeat, job] = time.perf_counter() - start
    return np.median(times, axis=0), results


def beside_peers(rows: int) -> None:
    frames = registry(rows)
    pooled = pd.concat([f.assign(site=i) for i, f in enumerate(frames.values())], ignore_index=True)
    for model, name in (("cox", "lifelines"), ("logistic", "glum")):
        jobs = partial(ours, model, frames), partial(peer, model, pooled)
        (seconds, theirs), (found, expected) = timed(*jobs)
        print(
            f"{model}, {rows:,} rows: {seconds:.2f} s, {name} {theirs:.2f} s, ratio "
            f"{seconds / theirs:.2f}; estimates within {np.abs(found - expected).max():.0e}"
        )


def ten_times(rows: int) -> None:
    fewer, frames = registry(rows), registry(10 * rows)
    for model in FORMULAS:
        shorter, longer = timed(partial(ours, model, fewer), partial(ours, model, frames))[0]
        tracemalloc.start()
        ours(model, frames)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{model}, {10 * rows:,} rows: {longer:.1f} s, {longer / shorter:.1f} times as "
            f"long; peak memory {peak / (10 * rows * TERMS * 8):.2f} design matrices"
        )


def lasso() -> None:
    path = DATA / "dlbcl.csv.gz"
    frames = {
        s: f.drop(columns="subgroup").copy() for s, f in pd.read_csv(path).groupby("subgroup")
    }
    keys = {"ties": "breslow", "l1": L1, "max_terms_per_row": 30}
    formula = "Surv(time, status) ~ ."
    (seconds,), (fit,) = timed(lambda: veilfit.rehearse(frames).cox(formula, **keys))
    printed = subprocess.check_output(["Rscript", "-", path, str(L1)], input=GLMNET, text=True)
    theirs, nonzero = map(float, printed.split())
    print(
        f"lasso, all probes: {seconds:.2f} s in {fit.rounds} rounds, {fit.nonzero} non-zero; "
        f"glmnet {theirs:.2f} s, {nonzero:.0f} non-zero; ratio {seconds / theirs:.2f}"
    )


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    beside_peers(size)
    ten_times(size // 10)
    ten_times(size)
    lasso()
