"""How often a private regression's intervals hold the exact fit, on tables that no model fits.

python benchmarks/private_coverage.py [--data FOLDER] [--runs N] [--epsilon E] [CASE...]

FOLDER holds stroke-trial.csv (the International Stroke Trial), rotterdam.csv (R's survival
package) and card-default.csv.gz (UCI). Without it, their cases are left out. Both halves of each
model run in the clear, with three sites, one colluding, and the real noise. The exact fits are
statsmodels'.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.table import Table
from veilfit.sums.rounds import run_in_clear

FLCHAIN = Path(__file__).parent.parent / "tests" / "data" / "flchain.csv"
GOAL = 0.9
# Numbers have bounds, and lists are levels or values.
COLUMNS = {
    "stroke-trial.csv": {
        "AGE": (16, 100),
        "RSBP": (60, 300),
        "SEX": ["F", "M"],
        "RCONSC": ["F", "D", "U"],
        "RXASP": ["N", "Y"],
    },
    "randhie": {
        "mdvis": (0, 100),
        "lncoins": (0, 5),
        "idp": [0, 1],
        "physlm": (0, 1),
        "disea": (0, 60),
    },
    "flchain": {
        "age": (50, 105),
        "sex": ["F", "M"],
        "kappa": (0.01, 25),
        "lambda": (0.01, 30),
        "creatinine": (0, 15),
        "g": [0, 1],
        "h": [0, 1],
    },
    "rotterdam.csv": {"age": (18, 100), "nodes": (0, 50), "pgr": (0, 6000), "hormon": [0, 1]},
    "card-default.csv.gz": {
        "LIMIT_BAL": (0, 1e6),
        "AGE": (18, 100),
        "PAY_0": (-2, 9),
        "PAY_AMT1": (0, 1e6),
        "BILL_AMT1": (-2e5, 1e6),
    },
}


class Case(NamedTuple):
    table: str
    model: str
    formula: str
    # The step and the end.
    grid: tuple[int, int] | None = None


VISITS = "mdvis ~ lncoins + idp + physlm + disea"
DEATH = "Surv(futime, death) ~ age"
CASES = {
    "stroke": Case(
        "stroke-trial.csv", "cox", "Surv(TD, DIED) ~ AGE + SEX + RCONSC + RXASP", (30, 180)
    ),
    "stroke-logistic": Case("stroke-trial.csv", "logistic", "DIED ~ AGE + RSBP + RCONSC"),
    "visits-linear": Case("randhie", "linear", VISITS),
    "visits-poisson": Case("randhie", "poisson", VISITS),
    "level-in-130": Case("flchain", "cox", f"{DEATH} + g", (1000, 5000)),
    "level-in-40": Case("flchain", "cox", f"{DEATH} + h", (1000, 5000)),
    "flchain": Case("flchain", "cox", f"{DEATH} + sex + log(kappa) + log(lambda)", (900, 4500)),
    "flchain-skewed": Case("flchain", "cox", f"{DEATH} + sex + kappa", (900, 4500)),
    "creatinine": Case("flchain", "linear", "creatinine ~ age + sex + kappa"),
    "rotterdam": Case("rotterdam.csv", "cox", "Surv(dtime, death) ~ age + nodes", (1000, 5000)),
    "rotterdam-logistic": Case("rotterdam.csv", "logistic", "recur ~ age + nodes + pgr + hormon"),
    "cards": Case("card-default.csv.gz", "logistic", "defaulted ~ LIMIT_BAL + PAY_0 + PAY_AMT1"),
    "payments": Case("card-default.csv.gz", "linear", "PAY_AMT1 ~ LIMIT_BAL + AGE + BILL_AMT1"),
}


def read(table, folder):
    if table == "randhie":
        return sm.datasets.randhie.load_pandas().data
    if table != "flchain":
        return pd.read_csv(folder / table)
    frame = pd.read_csv(FLCHAIN)
    return frame.assign(g=1 * (frame.index % 130 == 0), h=1 * (frame.index % 40 == 0))


def declared(column):
    if isinstance(column, tuple):
        return {"bounds": list(column)}
    return {"levels" if isinstance(column[0], str) else "values": column}


def private_model(case, epsilon):
    columns = {name: declared(column) for name, column in COLUMNS[case.table].items()}
    keys = {"formula": case.formula, "columns": columns, "epsilon": epsilon}
    if case.grid:
        keys |= {"grid": {"step": case.grid[0], "end": case.grid[1]}, "baseline": "shared"}
    return build_models(single_analysis_plan(case.model, keys))[0]


def exact_fit(case, design):
    """The estimates and their standard errors."""
    x, responses = design.x, design.responses
    if not case.grid:
        families = {"linear": "Gaussian", "logistic": "Binomial", "poisson": "Poisson"}
        family = getattr(sm.families, families[case.model])()
        fit = sm.GLM(responses["y"], sm.add_constant(x), family).fit()
        return fit.params, fit.bse
    # A Poisson regression on one row for each person and step. An event at time 0 counts.
    step, end = case.grid
    time, steps = np.maximum(responses["time"], 1e-9), []
    for number, which in enumerate(np.eye(end // step)):
        exposure = (time - number * step).clip(0, step)
        event = responses["event"] * (np.ceil(time / step) == number + 1)
        rows = np.column_stack([exposure, event, x, np.tile(which, (len(x), 1))])
        steps.append(rows[exposure > 0])
    rows = np.vstack(steps)
    fit = sm.GLM(rows[:, 1], rows[:, 2:], sm.families.Poisson(), exposure=rows[:, 0]).fit()
    return fit.params[: x.shape[1]], fit.bse[: x.shape[1]]


def measure(case, frame, epsilon, runs):
    """By term: the share of runs that print it, and what the printed ones are worth."""
    model = private_model(case, epsilon)
    exact, exact_se = exact_fit(case, model.prepare(Table("all", frame)).design)
    sites = [model.prepare(Table(str(site), frame[site::3])) for site in range(3)]
    fits = [run_in_clear(model, sites)["coefficients"] for _ in range(runs)]
    estimate, se, lower, upper = (
        pd.DataFrame([{name: term[key] for name, term in fit.items()} for fit in fits], dtype=float)
        for key in ("estimate", "se", "lower", "upper")
    )
    figures = {
        "printed": se.notna().mean(),
        "covered": ((lower <= exact) & (exact <= upper)).sum() / se.count(),
        "bias / se": ((estimate - exact) / se).mean(),
        "se / exact se": se.median() / exact_se,
    }
    return pd.DataFrame(figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--epsilon", type=float, default=1)
    options = parser.parse_args()
    for name in options.cases or CASES:
        case = CASES[name]
        if ".csv" in case.table and options.data is None:
            continue
        figures = measure(case, read(case.table, options.data), options.epsilon, options.runs)
        print(f"\n{name}: {case.model}, {case.formula} (goal: {GOAL} covered)")
        print(figures.round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
