"""Held-out accuracy of federated averaging with its defaults, beside scikit-learn's pooled fit.

python benchmarks/fedavg.py [PRIVATE_FITS]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, linear_model, metrics, pipeline, preprocessing

import veilfit
from veilfit.demos import DATA
from veilfit.models import build_models
from veilfit.models.private.clear import run_in_clear
from veilfit.rehearsal import single_analysis_plan
from veilfit.tables.sites import site_tables


def split(rows):
    """Four sites unless the table has its own, and every fifth row held out."""
    position = np.arange(len(rows))
    return rows.assign(org=rows.get("org", position % 4), test=1 * (position % 5 == 0))


def tables():
    mail = pd.read_csv(DATA / "spambase.csv.gz")
    yield "spambase", "logistic", mail.rename(columns={"spam": "y"})
    rows = pd.read_csv(Path(__file__).parent.parent / "tests" / "data" / "flchain.csv")
    rows = rows.assign(org=rows["sample.yr"], male=1 * (rows.sex == "M"))
    rows = split(rows)[["org", "test", "age", "male", "kappa", "lambda", "death", "futime"]]
    yield "flchain, death", "logistic", rows.drop(columns="futime").rename(columns={"death": "y"})
    yield "flchain, follow-up", "linear", rows.drop(columns="death").rename(columns={"futime": "y"})
    x, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer", "logistic", split(pd.DataFrame(x).add_prefix("x").assign(y=y))
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "diabetes", "linear", split(pd.DataFrame(x).add_prefix("x").assign(y=y))


def measure(name, family, rows, repeats):
    x, held = rows.drop(columns=["org", "test", "y"]), rows.test == 1
    logistic = family == "logistic"
    judge = metrics.roc_auc_score if logistic else metrics.r2_score

    def score(entry):
        intercept, *slopes = (term["estimate"] for term in entry["coefficients"].values())
        return judge(rows.y[held], intercept + x[held].to_numpy() @ slopes)

    last = linear_model.LogisticRegression() if logistic else linear_model.LinearRegression()
    whole = pipeline.make_pipeline(preprocessing.StandardScaler(), last).fit(
        x[~held], rows.y[~held]
    )
    pooled = judge(rows.y[held], (whole.decision_function if logistic else whole.predict)(x[held]))
    keys = {"formula": "y ~ .", "holdout": "test", "family": family}
    exact = score(veilfit.rehearse(rows, "org").fedavg(**keys).to_dict())
    print(f"{name}, {len(rows):,} rows: pooled {pooled:.3f}, without epsilon {exact:.3f}")
    sites = site_tables(rows, "org")
    for epsilon in (10, 1):
        plan = sites.complete(single_analysis_plan("fedavg", keys | {"epsilon": epsilon}))
        (model,) = build_models(plan)
        prepared = [model.prepare(table) for table in sites.tables]
        entries = [run_in_clear(model, prepared)[0] for _ in range(repeats)]
        low, median, high = np.quantile(list(map(score, entries)), [0, 0.5, 1])
        line = f"  epsilon {epsilon}: median {median:.3f} ({low:.3f} to {high:.3f})"
        if seen := [entry["auc"] for entry in entries if entry["auc"] is not None]:
            line += f"; the lead saw a median of {np.median(seen):.3f}, SD {np.std(seen):.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in tables():
        measure(*table, repeats=int(sys.argv[1]) if sys.argv[1:] else 21)
