"""Mixed models beside lme4.

python benchmarks/mixed.py [ROWS]

Our times include key set-up, sealing under the default scheme and the sites' checks. lme4 fits the
pooled rows in the clear. Both are processor times. It needs R with lme4.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import veilfit

TERMS, SITES, VISITS = 10, 30, 4
NAMES = [f"x{term}" for term in range(TERMS)]
OUTCOMES = {"linear": "y", "logistic": "event"}
CALLS = {"linear": "lmer({}, rows)", "logistic": "glmer({}, rows, binomial)"}
PEER = """
suppressMessages(library(lme4))
rows <- read.csv(commandArgs(TRUE)[1])
# A first fit also loads code, which is no part of its time.
invisible(local({{rows <- rows[seq(1, nrow(rows), 100), ]; {call}}}))
took <- system.time(fit <- {call})
cat(took[["user.self"]] + took[["sys.self"]], format(fixef(fit), digits = 15))
"""


def simulated(rows: int, group: str) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, patient = rng.standard_normal((rows, TERMS)), np.arange(rows) // VISITS
    groups = {"patient": patient, "site": np.sort(rng.integers(SITES, size=rows))[patient * VISITS]}
    eta = x @ np.linspace(-0.3, 0.3, TERMS) + rng.normal(0, 0.7, rows)[groups[group]]
    outcomes = {"y": eta + rng.normal(size=rows), "event": 1 * (rng.logistic(size=rows) < eta)}
    return pd.DataFrame(x, columns=NAMES).assign(**groups, **outcomes).round(4)


def formula(model: str, group: str) -> str:
    return f"{OUTCOMES[model]} ~ {' + '.join(NAMES)} + (1 | {group})"


def ours(model: str, group: str, rows: pd.DataFrame) -> list[float]:
    """The rounds, the seconds, and then the estimates."""
    start = time.process_time()
    fit = getattr(veilfit.rehearse(rows, "site"), model)(formula(model, group))
    estimates = [term["estimate"] for term in fit.coefficients.values()]
    return [fit.rounds, time.process_time() - start, *estimates]


def peer(model: str, group: str, path: Path) -> list[float]:
    script = PEER.format(call=CALLS[model].format(formula(model, group)))
    printed = subprocess.check_output(["Rscript", "-", path], input=script, text=True)
    return list(map(float, printed.split()))


def beside_lme4(rows: int) -> None:
    pooled = simulated(rows, "site")
    with tempfile.TemporaryDirectory() as folder:
        pooled.to_csv(file := Path(folder, "rows.csv"), index=False)
        for model, repeats in (("linear", 3), ("logistic", 1)):
            turns = [
                (ours(model, "site", pooled), peer(model, "site", file)) for _ in range(repeats)
            ]
            (rounds, *found), expected = (
                np.median(side, axis=0) for side in zip(*turns, strict=True)
            )
            print(
                f"{model}, {rows:,} rows, {SITES} sites: {found[0]:.2f} s in {rounds:.0f} rounds, "
                f"{CALLS[model].partition('(')[0]} {expected[0]:.2f} s, ratio "
                f"{found[0] / expected[0]:.3f}; estimates within "
                f"{np.abs(found - expected)[1:].max():.0e}",
                flush=True,
            )


def by_patients(most: int) -> None:
    for patients in (most // 10, most):
        pooled = simulated(patients * VISITS, "patient")
        for model in OUTCOMES:
            rounds, seconds, *_ = ours(model, "patient", pooled)
            print(f"{model}, {patients:,} patients: {seconds:.2f} s in {rounds} rounds", flush=True)


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    beside_lme4(size)
    by_patients(size)
