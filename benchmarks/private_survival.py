"""The largest error of a private Kaplan-Meier curve at epsilon 1, as a median over runs.

python benchmarks/private_survival.py [RUNS]

It is measured at ten times, against the curve of the unrounded times: R's for flchain.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.sites import site_tables
from veilfit.sums.rounds import run_in_clear

TESTS = Path(__file__).parent.parent / "tests"
END, TIMES, GOAL = 4500, 10, 0.004


def median_error(rows: pd.DataFrame, exact: list[float], steps: int, runs: int) -> float:
    keys = {"formula": "Surv(futime, death) ~ 1", "grid": {"step": END / steps, "end": END}}
    (model,) = build_models(single_analysis_plan("km", keys | {"epsilon": 1}))
    sites = [model.prepare(table) for table in site_tables(rows, "site").tables]
    errors, stride = [], steps // TIMES
    for _ in range(runs):
        survival = run_in_clear(model, sites)["curves"]["all"]["survival"]
        errors.append(np.abs(np.array(survival[stride - 1 :: stride]) - exact).max())
    return float(np.median(errors))


def simulated(shape: float, rows: int = 8000) -> tuple[pd.DataFrame, list[float]]:
    """Weibull times with uniform censoring, at three sites."""
    rng = np.random.default_rng(0)
    death, loss = END * rng.weibull(shape, rows), rng.uniform(0, 2 * END, rows)
    time, died = np.minimum(death, loss), death < loss
    curve = stats.ecdf(stats.CensoredData.right_censored(time, ~died)).sf
    frame = pd.DataFrame({"futime": time, "death": died.astype(int), "site": np.arange(rows) % 3})
    return frame, curve.evaluate(np.linspace(0, END, TIMES + 1)[1:]).tolist()


def main(runs: int = 50) -> None:
    flchain = pd.read_csv(TESTS / "data" / "flchain.csv")
    from_r = json.loads((TESTS / "reference" / "descriptive.json").read_text(encoding="utf-8"))
    exact = from_r["flchain_survival"]
    cohorts = {
        "flchain, a site for each year": (flchain.assign(site=flchain["sample.yr"]), exact),
        "flchain, three sites": (flchain.assign(site=flchain.index % 3), exact),
        "simulated, falling hazard": simulated(0.6),
        "simulated, rising hazard": simulated(2),
    }
    for name, cohort in cohorts.items():
        for steps in 10, 50, 150:
            error = median_error(*cohort, steps, runs)
            print(f"{name:30} {steps:3} steps: {error:.4f}, {error / GOAL:.2f} of {GOAL}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
