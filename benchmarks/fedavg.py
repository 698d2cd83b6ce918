"""Held-out accuracy of federated averaging with its defaults, beside scikit-learn's pooled fit.

python benchmarks/fedavg.py [PRIVATE_FITS]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import datasets, linear_model, metrics, pipeline, preprocessing

import veilfit
from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.sites import site_tables
from veilfit.demos import DATA
from veilfit.sums.rounds import run_in_clear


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


def coefficients(entry):
    """A term that the model ignores has no estimate."""
    return np.array([term["estimate"] or 0 for term in entry["coefficients"].values()])


def private_fits(rows, keys, repeats):
    """The entries of the models that were not withheld."""
    sites = site_tables(rows, "org")
    (model,) = build_models(sites.complete(single_analysis_plan("fedavg", keys)))
    # Each site's own model only informs its steward, and would take most of the time.
    prepared = [model.prepare(table) for table in sites.tables]
    entries = [run_in_clear(model, prepared) for _ in range(repeats)]
    return [entry for entry in entries if not entry["withheld"]]


def spread(values, digits=3):
    if not len(values):
        return "none"
    low, median, high = np.quantile(values, [0, 0.5, 1])
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def measure(name, family, rows, repeats):
    x, held = rows.drop(columns=["org", "test", "y"]), rows.test == 1
    logistic = family == "logistic"
    judge = metrics.roc_auc_score if logistic else metrics.r2_score

    def score(entry):
        intercept, *slopes = coefficients(entry)
        return judge(rows.y[held], intercept + x[held].to_numpy() @ slopes)

    last = linear_model.LogisticRegression() if logistic else linear_model.LinearRegression()
    whole = pipeline.make_pipeline(preprocessing.StandardScaler(), last).fit(
        x[~held], rows.y[~held]
    )
    pooled = judge(rows.y[held], (whole.decision_function if logistic else whole.predict)(x[held]))
    keys = {"formula": "y ~ .", "holdout": "test", "family": family}
    exact = veilfit.rehearse(rows, "org", scheme="masks").fedavg(**keys).to_dict()
    print(f"{name}, {len(rows):,} rows: pooled {pooled:.3f}, without epsilon {score(exact):.3f}")
    if logistic:
        off, stated = abs(exact["auc"] - score(exact)), exact["auc_error"]
        points = len(exact["roc"]["true_positive_rate"]) if exact["roc"] else 0
        print(f"  its AUC is off by {off:.4f}, and at most {stated:.4f}; {points} ROC points")
    for epsilon in (10, 1):
        entries = private_fits(rows, keys | {"epsilon": epsilon}, repeats)
        line = f"  epsilon {epsilon}: {spread(list(map(score, entries)))}"
        if seen := [entry["auc"] for entry in entries if entry["auc"] is not None]:
            line += f"; the lead saw a median of {np.median(seen):.3f}, SD {np.std(seen):.3f}"
        print(f"{line}; {repeats - len(entries)} withheld", flush=True)


def rare_tables():
    rng = np.random.default_rng(1)
    for intercept, slopes in [(-6, [1]), (-8, [2, -1, 0.5, 0, 0])]:
        x = rng.normal(size=(30_000, len(slopes)))
        y = 1 * (rng.random(len(x)) < expit(intercept + x @ slopes))
        yield f"{len(slopes)} normal terms", split(pd.DataFrame(x).add_prefix("x").assign(y=y))
    *_, rows = list(tables())[1]
    yield "flchain, a tenth of the deaths", rows[(rows.y == 0) | (rows.y.cumsum() % 10 == 0)]


def measure_rare(name, rows, repeats):
    """The first slope and the mean prediction, as ratios to those of the training rows' own fit."""
    training = rows[rows.test == 0]
    x = training.drop(columns=["org", "test", "y"]).to_numpy()
    pooled = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    slope = pooled.fit(x, training.y).coef_[0, 0]
    keys = {"formula": "y ~ .", "holdout": "test", "family": "logistic"}
    print(f"{name}, {rows.y.sum()} positives in {len(rows):,} rows")
    for epsilon in (None, 3, 1):
        if epsilon is None:
            entries = [veilfit.rehearse(rows, "org", scheme="masks").fedavg(**keys).to_dict()]
        else:
            entries = private_fits(rows, keys | {"epsilon": epsilon}, repeats)
        found = list(map(coefficients, entries))
        slopes = [beta[1] / slope for beta in found]
        means = [expit(beta[0] + x @ beta[1:]).mean() / training.y.mean() for beta in found]
        line = f"slope {spread(slopes, 2)}, mean {spread(means, 2)}, from {len(found)} given"
        print(f"  epsilon {epsilon}: {line}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fits = int(sys.argv[1]) if sys.argv[1:] else 21
    for table in tables():
        measure(*table, fits)
    for table in rare_tables():
        measure_rare(*table, fits)
