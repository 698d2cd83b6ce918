"""Multiple imputation beside mice, with the same methods and iterations.

python benchmarks/imputation.py [ROWS]

Our time includes key set-up, sealing under the default scheme and the gate. The peer imputes the
pooled rows in the clear. Both are processor times. It needs R with mice.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import veilfit

SITES, IMPUTATIONS, ITERATIONS, REPEATS, MISSING = 3, 5, 5, 2, 0.15
NAMES = [f"x{column}" for column in range(11)]
METHODS = {"x1": "norm", "x2": "norm", "x3": "norm", "x9": "logreg", "x10": "logreg"}
PEER = f"""
suppressMessages(library(mice))
rows <- read.csv(commandArgs(TRUE)[1])[-1]
rows[c("x9", "x10")] <- lapply(rows[c("x9", "x10")], factor)
methods <- c({", ".join(repr(METHODS.get(name, "")) for name in NAMES)})
took <- system.time(
  filled <- mice(rows, {IMPUTATIONS}, methods, maxit = {ITERATIONS}, printFlag = FALSE)
)
cat(took[["user.self"]] + took[["sys.self"]], mean(unlist(filled$imp$x1)))
"""


def simulated(rows: int) -> pd.DataFrame:
    """Values go missing more often as x0 rises."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, len(NAMES))) + 0.7 * rng.standard_normal((rows, 1))
    x[:, -2:] = x[:, -2:] > 0
    frame = pd.DataFrame(x, columns=NAMES)
    for name in METHODS:
        frame.loc[rng.random(rows) < 2 * MISSING / (1 + np.exp(-frame.x0)), name] = np.nan
    frame.insert(0, "site", np.arange(rows) * SITES // rows)
    return frame


def ours(rows: pd.DataFrame) -> list[float]:
    """The seconds, the mean of one column's imputed values, and the rounds."""
    start = time.process_time()
    fit = veilfit.rehearse(rows, "site").impute(
        "~ " + " + ".join(NAMES), imputations=IMPUTATIONS, iterations=ITERATIONS
    )
    mean = np.mean(fit.columns["x1"]["trace"]["mean"], axis=0)[-1]
    return [time.process_time() - start, mean, fit.rounds]


def peer(path: Path) -> list[float]:
    printed = subprocess.check_output(["Rscript", "-", path], input=PEER, text=True)
    return [*map(float, printed.split()), 0]


if __name__ == "__main__":
    pooled = simulated(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    with tempfile.TemporaryDirectory() as folder:
        pooled.to_csv(file := Path(folder, "rows.csv"), index=False)
        found, expected = np.median([(ours(pooled), peer(file)) for _ in range(REPEATS)], axis=0)
    print(
        f"{len(pooled):,} rows: {found[0]:.2f} s in {found[2]:.0f} rounds, mice {expected[0]:.2f} "
        f"s, ratio {found[0] / expected[0]:.3f}; imputed means {found[1]:.3f} and {expected[1]:.3f}"
    )
