"""Private boosted trees beside scikit-learn's on the pooled rows: time, and held-out accuracy.

python benchmarks/boost.py [ROWS]
python benchmarks/boost.py accuracy [FILE RESPONSE SITE_COLUMN HOLDOUT_COLUMN]

Our time includes key set-up, sealing under the default scheme, noise and the evaluation.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import ensemble, linear_model, metrics

import veilfit
from veilfit.demos import DATA, card_payments

COLUMNS, SITES, REPEATS, FITS = 20, 5, 5, 11


def large_table(rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((COLUMNS, rows))
    log_odds = x[0] * x[1] + np.sin(2 * x[2]) + (x[3] > 1) + np.linspace(-0.3, 0.3, 10) @ x[4:14]
    table = pd.DataFrame(x.T).add_prefix("x")
    return table.assign(y=1 * (rng.random(rows) < expit(log_odds - 1.5)))


def speed(rows):
    table, new = np.split(np.arange(rows + 100_000), [rows])
    everything = large_table(len(table) + len(new))
    table, new = everything.iloc[table], everything.iloc[new]
    x, frames = table.drop(columns="y"), {f"s{i}": table[i::SITES].copy() for i in range(SITES)}
    times = []
    # They take turns, so a slow spell hits both.
    for _ in range(REPEATS):
        start = time.perf_counter()
        fit = veilfit.rehearse(frames).boost("y ~ .", epsilon=1)
        middle = time.perf_counter()
        peer = ensemble.HistGradientBoostingClassifier().fit(x, table.y)
        times.append([middle - start, time.perf_counter() - middle])
    ours, theirs = np.median(times, axis=0)
    scores = fit.predict(new), peer.predict_proba(new[x.columns])[:, 1]
    areas = [metrics.roc_auc_score(new.y, own) for own in scores]
    print(
        f"{rows:,} rows: {ours:.1f} s in {fit.rounds} rounds, scikit-learn {theirs:.1f} s, ratio "
        f"{ours / theirs:.2f}; AUC {areas[0]:.3f} and {areas[1]:.3f}"
    )


def tables():
    mail = pd.read_csv(DATA / "spambase.csv.gz")
    yield "spambase", mail.rename(columns={"spam": "y", "org": "site"})
    rows = pd.read_csv(Path(__file__).parent.parent / "tests" / "data" / "flchain.csv")
    rows = rows.drop(columns="futime").rename(columns={"death": "y"})
    yield "flchain", rows.assign(site=rows.index % SITES, test=1 * (rows.index // SITES % 5 == 0))
    banks = card_payments.exports("march").items()
    rows = pd.concat([own.assign(site=bank) for bank, own in banks], ignore_index=True)
    yield "made-up payments", rows.rename(columns={"fraud": "y"}).assign(test=rows.index % 5 // 4)


def accuracy(name, rows):
    x, y, held = rows.drop(columns=["y", "site", "test"]), rows.y, rows.test == 1
    texts = [column for column in x if x[column].dtype.kind not in "iuf"]
    columns = {column: {"levels": sorted(x[column].dropna().unique())} for column in texts}
    coded = pd.get_dummies(x, dtype=float)
    scaled = ((coded - coded.mean()) / coded.std()).fillna(0)
    peers = (
        ensemble.HistGradientBoostingClassifier(random_state=0),
        linear_model.LogisticRegression(),
    )
    pooled = [peer.fit(scaled[~held], y[~held]).predict_proba(scaled[held])[:, 1] for peer in peers]
    areas = [f"{metrics.roc_auc_score(y[held], own):.3f}" for own in pooled]
    print(f"{name}, {len(rows):,} rows, {y.mean():.1%} positive: pooled trees and logistic", *areas)
    study = veilfit.rehearse(rows, site_column="site", scheme="masks", columns=columns)
    for epsilon in (1, 4):
        found = []
        for _ in range(FITS):
            fit = study.boost("y ~ .", holdout="test", epsilon=epsilon)
            if not fit.withheld:
                p = fit.predict(rows)
                precision = metrics.average_precision_score(y[held], p[held])
                error = abs((fit.average_precision or np.nan) - precision)
                found.append([metrics.roc_auc_score(y[held], p[held]), p.mean() / y.mean(), error])
        (area, mean, error), low, high = np.nanmedian(found, 0), np.min(found, 0), np.max(found, 0)
        print(
            f"  epsilon {epsilon}: AUC {area:.3f} ({low[0]:.3f} to {high[0]:.3f}), mean prediction "
            f"over the rate {mean:.3f} ({low[1]:.2f} to {high[1]:.2f}), average precision within "
            f"{error:.3f}; {fit.rounds} rounds, {FITS - len(found)} withheld"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    match sys.argv[1:]:
        case ["accuracy"]:
            for table in tables():
                accuracy(*table)
        case ["accuracy", file, *names]:
            renamed = dict(zip(names, ("y", "site", "test"), strict=True))
            accuracy(Path(file).name, pd.read_csv(file).rename(columns=renamed))
        case given:
            speed(int(given[0]) if given else 1_000_000)
