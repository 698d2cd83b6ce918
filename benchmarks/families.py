"""Ordinal and negative binomial regression beside MASS.

python benchmarks/families.py [ROWS]

Our times include key set-up, sealing under the default scheme, and the fit's tests and checks.
The peers fit the pooled rows in the clear. Both are processor times. It needs R with MASS.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import veilfit

TERMS, SITES, REPEATS, LEVELS = 10, 3, 3, [0, 1, 2, 3]
NAMES = [f"x{term}" for term in range(TERMS)]
RIGHT = " + ".join(NAMES)
MODELS = {
    "ordinal": ("grade", f"polr(factor(grade) ~ {RIGHT}, rows, Hess = TRUE)"),
    "negbin": ("count", f"glm.nb(count ~ {RIGHT}, rows)"),
}
PEER = """
library(MASS)
rows <- read.csv(commandArgs(TRUE)[1])
took <- system.time(fit <- {call})
cat(took[["user.self"]] + took[["sys.self"]], format(tail(coef(fit), {terms}), digits = 15))
"""


def simulated(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, TERMS))
    eta = x @ np.linspace(-0.3, 0.3, TERMS)
    return pd.DataFrame(x, columns=NAMES).assign(
        site=np.arange(rows) * SITES // rows,
        grade=np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1.5]),
        count=rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, rows)),
    )


def ours(model: str, rows: pd.DataFrame) -> list[float]:
    """The seconds, and then the estimates."""
    start = time.process_time()
    method = getattr(veilfit.rehearse(rows, "site"), model)
    fit = method(f"{MODELS[model][0]} ~ {RIGHT}", columns={"grade": {"levels": LEVELS}})
    return [time.process_time() - start, *(fit.coefficients[name]["estimate"] for name in NAMES)]


def peer(model: str, path: Path) -> list[float]:
    script = PEER.format(call=MODELS[model][1], terms=TERMS)
    printed = subprocess.check_output(["Rscript", "-", path], input=script, text=True)
    return list(map(float, printed.split()))


if __name__ == "__main__":
    pooled = simulated(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    with tempfile.TemporaryDirectory() as folder:
        pooled.to_csv(file := Path(folder, "rows.csv"), index=False)
        for name, (_, call) in MODELS.items():
            turns = [(ours(name, pooled), peer(name, file)) for _ in range(REPEATS)]
            found, expected = np.median(turns, axis=0)
            print(
                f"{name}, {len(pooled):,} rows: {found[0]:.2f} s, {call.partition('(')[0]} "
                f"{expected[0]:.2f} s, ratio {found[0] / expected[0]:.2f}; estimates within "
                f"{np.abs(found - expected)[1:].max():.0e}",
                flush=True,
            )
