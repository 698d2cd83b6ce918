"""Accuracy and coverage of private regression, with three sites of which one may collude.

python benchmarks/privacy.py [RUNS] [COHORTS]

Both halves of each model run in the clear, with the real noise. diffprivlib_peer.py gives the
peer's figures, private_coverage.py those on real tables, and private_survival.py those of
Kaplan-Meier curves.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import veilfit
from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.table import Table
from veilfit.sums.rounds import run_in_clear

DATA = Path(__file__).parent.parent / "tests" / "data"
SIMULATED = {"age": {"bounds": [-4, 4]}, "bmi": {"bounds": [-4, 4]}, "sex": {"values": [0, 1]}}
FLCHAIN = {
    "age": {"bounds": [50, 105]},
    "sex": {"levels": ["F", "M"]},
    "kappa": {"bounds": [0.01, 25]},
    "lambda": {"bounds": [0.01, 30]},
}


def private(kind, **keys):
    """Gives a function from a frame to the coefficients, as a table."""
    (model,) = build_models(single_analysis_plan(kind, keys))

    def fit(frame):
        sites = [model.prepare(Table(str(site), frame[site::3])) for site in range(3)]
        terms = run_in_clear(model, sites)["coefficients"]
        return pd.DataFrame.from_dict(terms, orient="index", dtype=float)

    return fit


def median_error(fit, frame, exact, runs, scale=1):
    """A withheld estimate counts as an infinite error."""
    errors = [((fit(frame).estimate - exact) * scale).abs().fillna(np.inf) for _ in range(runs)]
    return np.median(np.max(errors, axis=1))


def logistic(runs):
    frame = pd.read_csv(DATA / "simulated-logistic.csv")
    keys = {"formula": "y ~ age + bmi + sex", "columns": SIMULATED}
    exact = veilfit.rehearse(frame, "site").logistic(**keys).summary().estimate
    for epsilon, goal in [(0.5, 0.1), (1, 0.06), (2, 0.03)]:
        error = median_error(private("logistic", epsilon=epsilon, **keys), frame, exact, runs)
        print(f"Logistic at epsilon {epsilon}: {error:.3f} (goal {goal})", flush=True)
    admm = private("logistic", epsilon=1, solver="admm", l2=1, **keys)
    print(f"Noisy ADMM at epsilon 1: {median_error(admm, frame, exact, runs):.3f}", flush=True)


def hazards(runs):
    frame = pd.read_csv(DATA / "flchain.csv")
    formula = "Surv(futime, death) ~ age + sex + log(kappa) + log(lambda)"
    keys = {"formula": formula, "columns": FLCHAIN}
    exact = veilfit.rehearse(frame, "sample.yr").cox(**keys).summary().estimate
    terms = [frame.age, frame.sex == "M", np.log(frame.kappa), np.log(frame["lambda"])]
    fit = private("cox", epsilon=1, grid={"step": 900, "end": 4500}, baseline="shared", **keys)
    error = median_error(fit, frame, exact, runs, np.std(terms, axis=1))
    print(f"Log hazard ratios per SD at epsilon 1: {error:.3f} (goal 0.08)", flush=True)


def coverage(kind, cohorts, rows=3000, intercept=-0.5, reach=4):
    rng, truth = np.random.default_rng(), np.array([intercept, 0.4, -0.3, 0.6])
    columns = SIMULATED | {name: {"bounds": [-reach, reach]} for name in ("age", "bmi")}
    if kind != "logistic":
        columns["y"] = {"bounds": [-2 * reach, 2 * reach] if kind == "linear" else [0, 100]}
    fit = private(kind, formula="y ~ age + bmi + sex", columns=columns, epsilon=1)
    covered, given = [], []
    for _ in range(cohorts):
        x = np.column_stack([rng.normal(size=(rows, 2)), rng.integers(2, size=rows)])
        eta = truth[0] + x @ truth[1:]
        if kind == "logistic":
            y = rng.binomial(1, 1 / (1 + np.exp(-eta)))
        else:
            y = rng.normal(eta) if kind == "linear" else rng.poisson(np.exp(eta))
        found = fit(pd.DataFrame(x, columns=list(SIMULATED)).assign(y=y))
        covered.append((found.lower <= truth) & (truth <= found.upper))
        given.append(found.se.notna())
    shares = np.sum(covered, axis=0) / np.sum(given, axis=0)
    print(
        f"Coverage, {kind}, intercept {intercept}, bounds at {reach} SD: {shares.mean():.3f} "
        f"(by term {shares.round(3)}; {1 - np.mean(given):.1%} withheld; goal 0.93 to 0.98)",
        flush=True,
    )


def main(runs=100, cohorts=500):
    logistic(runs)
    hazards(runs)
    for kind in ("logistic", "linear", "poisson"):
        coverage(kind, cohorts)
    coverage("logistic", cohorts, intercept=-3, reach=50)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
