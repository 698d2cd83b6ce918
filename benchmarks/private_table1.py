"""What noise and clipping do to a private Table 1 of five numbers with honest bounds, at epsilon 1.

python benchmarks/private_table1.py [RUNS]

Errors are against the same rows' exact figures: a mean's in its standard errors, an SD's and a
median's in percent of the SD. Error is the median size over the runs and the table's columns, with
a withheld figure counted as infinitely wrong. Bias is the average of those that are shown.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.table import Table
from veilfit.sums.rounds import run_in_clear

FLCHAIN = Path(__file__).parent.parent / "tests" / "data" / "flchain.csv"
CLINIC = {
    "age": [18, 110],
    "sodium": [100, 180],
    "pressure": [50, 300],
    "bmi": [10, 80],
    "triglycerides": [10, 3000],
}
HARD = {"crp": [0, 500], "cost": [0, 1e6], "visits": [0, 100], "coma": [3, 15], "age": [18, 110]}
SERUM = {"age": [18, 110], "kappa": [0, 50], "lambda": [0, 50], "creatinine": [0, 20]}


def simulated(people: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    columns = {
        "arm": rng.choice(["a", "b"], people),
        "age": rng.normal(62, 12, people).round().clip(18, 110),
        "sodium": rng.normal(139, 3, people).round(),
        "pressure": rng.normal(135, 18, people).round(),
        "bmi": 27 * rng.lognormal(0, 0.18, people),
        "triglycerides": 130 * rng.lognormal(0, 0.5, people),
        "crp": (3 * rng.lognormal(0, 1, people)).clip(0, 500),
        "cost": (rng.random(people) < 0.3) * (2e4 * rng.lognormal(0, 1, people)).clip(0, 1e6),
        "visits": rng.negative_binomial(1, 0.25, people),
        "coma": np.where(rng.random(people) < 0.9, 15, rng.integers(3, 15, people)),
    }
    return pd.DataFrame(columns)


def errors(rows: pd.DataFrame, bounds: dict[str, list[float]], by: str) -> list[dict]:
    columns = {name: {"bounds": ends} for name, ends in bounds.items()}
    keys = {"formula": f"{by} ~ {' + '.join(bounds)}", "epsilon": 1}
    keys["columns"] = columns | {"arm": {"levels": ["a", "b"]}}
    (model,) = build_models(single_analysis_plan("table1", keys))
    sites = [model.prepare(Table(f"site{i}", rows.iloc[i::3])) for i in range(3)]
    found = []
    for name, variable in run_in_clear(model, sites)["variables"].items():
        for group, shown in variable["groups"].items():
            exact = (rows if group == "all" else rows[rows.arm == group])[name].dropna()
            mean, sd, median = np.array([shown[key] for key in ("mean", "sd", "median")], float)
            found.append(
                {
                    "number": name,
                    "mean": (mean - exact.mean()) / exact.sem(),
                    "sd": 100 * (sd / exact.std() - 1),
                    "median": 100 * (median - exact.median()) / exact.std(),
                }
            )
    return found


def summary(found: list[dict]) -> pd.DataFrame:
    signed = pd.DataFrame(found).set_index("number")
    by_number = {"level": "number", "sort": False}
    parts = {
        "error": signed.abs().fillna(np.inf).groupby(**by_number).median(),
        "bias": signed[["mean", "sd"]].groupby(**by_number).mean(),
        "% withheld": 100 * signed[["mean", "sd"]].isna().groupby(**by_number).mean(),
    }
    return pd.concat(parts, axis=1).round(1)


def main(runs: int = 200) -> None:
    flchain = pd.read_csv(FLCHAIN)
    works = {
        "2,000 people": (lambda run: simulated(2000, run), CLINIC, ""),
        "2,000 people in two groups": (lambda run: simulated(2000, run), CLINIC, "arm"),
        "2,000 people, long tails": (lambda run: simulated(2000, run), HARD, ""),
        "20,000 people, long tails": (lambda run: simulated(20_000, run), HARD, ""),
        "flchain": (lambda _: flchain, SERUM, ""),
    }
    for title, (rows, bounds, by) in works.items():
        found = [error for run in range(runs) for error in errors(rows(run), bounds, by)]
        print(title, summary(found), sep="\n", end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
