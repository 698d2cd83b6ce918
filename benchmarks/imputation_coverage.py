"""How often pooled 95% intervals cover the truth, where complete cases are biased.

python benchmarks/imputation_coverage.py [STUDIES]

A number and a 0/1 column go missing more often as the outcome rises. The rounds run without
sealing, which changes no figure.
"""

import sys

import numpy as np
import pandas as pd

from veilfit.analyses import build_models, parse_plan
from veilfit.data.table import Table
from veilfit.sums.rounds import run_in_clear

SITES, ROWS = 3, 200
TRUTH = {"Intercept": 1.0, "x": 0.5, "b": 0.6, "z": -0.4}


def simulated(rng: np.random.Generator) -> pd.DataFrame:
    z = rng.standard_normal(ROWS)
    b = (rng.logistic(size=ROWS) < 0.5 * z).astype(float)
    x = 0.4 * z + 0.5 * b + rng.standard_normal(ROWS)
    y = np.column_stack([np.ones(ROWS), x, b, z]) @ [*TRUTH.values()] + rng.standard_normal(ROWS)
    x[rng.logistic(size=ROWS) < 1.5 * (y - 2.2)] = np.nan
    b[rng.logistic(size=ROWS) < y - 3] = np.nan
    return pd.DataFrame({"y": y, "x": x, "b": b, "z": z})


def study(seed: int) -> list[list[tuple[float, bool]]]:
    """For imputed rows and for complete cases: each term's error, and whether it is covered."""
    rng = np.random.default_rng(seed)
    tables = [Table(str(site), simulated(rng)) for site in range(SITES)]
    # Without keys, the draws follow from the analysis's name.
    name, fit = f"filled {seed}", {"model": "linear", "formula": "y ~ x + b + z"}
    filled = {"model": "impute", "formula": "~ y + x + b + z", "imputations": 5, "iterations": 5}
    analyses = [
        filled | {"name": name},
        fit | {"name": "pooled", "imputed_by": name},
        fit | {"name": "complete"},
    ]
    plan = parse_plan({"columns": {"b": {"values": [0, 1]}}, "analysis": analyses})
    source, *models = build_models(plan)
    sources, found = {name: list(map(source.prepare, tables))}, []
    for model in models:
        terms = run_in_clear(model, list(map(model.prepare, tables)), sources)["coefficients"]
        pairs = zip(terms.values(), TRUTH.values(), strict=True)
        found.append([(t["estimate"] - true, t["lower"] < true < t["upper"]) for t, true in pairs])
    return found


if __name__ == "__main__":
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    means = np.mean(list(map(study, range(studies))), axis=0)
    for way, terms in zip(("Imputed", "Complete cases"), means, strict=True):
        for term, (bias, covered) in zip(TRUTH, terms, strict=True):
            print(f"{way}, {term}: bias {bias:+.3f}, covered in {covered:.1%} of {studies:,}")
