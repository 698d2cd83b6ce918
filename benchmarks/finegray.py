"""Fine-Gray regression beside R's survival::finegray and coxph, and its growth with the rows.

python benchmarks/finegray.py

Our times include key set-up and sealing under the default scheme. The peer fits the pooled rows in
the clear, on a table that grows with their square, so it runs on the smaller sizes alone. Both are
processor times.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import veilfit

TERMS, SITES, REPEATS = 10, 3, 3
BESIDE_R, ALONE = (2_000, 5_000), (10_000, 100_000, 1_000_000)
NAMES = [f"x{term}" for term in range(TERMS)]
RIGHT = " + ".join(NAMES)
PEER = f"""
library(survival)
rows <- transform(read.csv(commandArgs(TRUE)[1]), cause = factor(cause), id = seq_along(time))
took <- system.time({{
  expand <- function(own) finegray(Surv(time, cause) ~ ., own, etype = "1")
  long <- do.call(rbind, lapply(split(rows, rows$site), expand))
  fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ {RIGHT} + strata(site), long, fgwt,
               cluster = id, ties = "breslow")
}})
cat(took[["user.self"]] + took[["sys.self"]], format(coef(fit), digits = 15))
"""


def simulated(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, TERMS))
    times = rng.exponential(1000, (3, rows))
    times[1] *= np.exp(-x @ np.linspace(-0.3, 0.3, TERMS))
    return pd.DataFrame(x, columns=NAMES).assign(
        site=np.arange(rows) * SITES // rows,
        time=times.min(axis=0).round(2) + 0.01,
        cause=times.argmin(axis=0),
    )


def ours(rows: pd.DataFrame) -> list[float]:
    """The seconds, and then the estimates."""
    start = time.process_time()
    fit = veilfit.rehearse(rows, "site").finegray(f"Surv(time, cause) ~ {RIGHT}", cause=1)
    return [time.process_time() - start, *(fit.coefficients[name]["estimate"] for name in NAMES)]


def peer(path: Path) -> list[float]:
    printed = subprocess.check_output(["Rscript", "-", path], input=PEER, text=True)
    return list(map(float, printed.split()))


if __name__ == "__main__":
    for size in BESIDE_R:
        pooled = simulated(size)
        with tempfile.TemporaryDirectory() as folder:
            pooled.to_csv(file := Path(folder, "rows.csv"), index=False)
            turns = [(ours(pooled), peer(file)) for _ in range(REPEATS)]
        found, expected = np.median(turns, axis=0)
        print(
            f"{size:,} rows: {found[0]:.2f} s, R {expected[0]:.2f} s, ratio "
            f"{found[0] / expected[0]:.3f}; estimates within "
            f"{np.abs(found - expected)[1:].max():.0e}",
            flush=True,
        )
    for size in ALONE:
        pooled = simulated(size)
        print(f"{size:,} rows: {np.median([ours(pooled)[0] for _ in range(REPEATS)]):.2f} s")
