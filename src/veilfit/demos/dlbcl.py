"""The lymphoma Cox lasso: 235 patients and 6,416 probes at three sites."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Group

from veilfit.analyses import view_of
from veilfit.analyses.regression.charts import draw_admm_paths
from veilfit.analyses.regression.cox.loss import CoxLoss
from veilfit.analyses.regression.sums import Score
from veilfit.api.rehearsal import perform, single_analysis_plan
from veilfit.common.arrays import Floats, Ints
from veilfit.data.sites import Sites, site_tables
from veilfit.demos import DATA
from veilfit.display import style
from veilfit.display.style import Chart
from veilfit.display.table import TextTable
from veilfit.numerics.newton import newton
from veilfit.numerics.problem import Penalty
from veilfit.report.files import save_chart
from veilfit.report.terminal import table_view, text
from veilfit.sums import Lead
from veilfit.sums.asking import at_once, without_rounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCREEN, L1, FOLDS = 100, 5, 5
JOB = {
    "title": "Lymphoma survival from gene expression",
    "formula": "Surv(time, status) ~ .",
    "ties": "breslow",
    "screen": SCREEN,
    "l1": L1,
    "max_terms_per_row": 0.5,
}
# The ADMM settings are those of homomorphepy's published run.
SOLVERS: dict[str, dict[str, Any]] = {
    "newton": {},
    "admm": {"solver": "admm", "rho": 50, "tolerance": 0.005, "max_iterations": 200},
}

Terms = Mapping[str, Mapping[str, float]]


def load() -> Sites:
    return site_tables(DATA / "dlbcl.csv.gz", "subgroup")


def run() -> dict[str, Any]:
    sites = load()
    pooled = pooled_fit(sites)
    analyses, planned = {}, []
    measured: dict[str, Any] = {}
    for name, keys in SOLVERS.items():
        start = time.perf_counter()
        plan = single_analysis_plan("cox", {"name": name, **JOB, **keys})
        result = perform(sites.complete(plan), sites)
        seconds = time.perf_counter() - start
        analyses[name] = result["analyses"][name]
        planned += result["plan"]["analysis"]
        measured[name] = {"rounds": result["rounds"], "seconds": seconds}
        measured[name] |= _differences(analyses[name]["coefficients"], pooled)
        measured[name]["fingerprint"] = result["fingerprint"]
    # Each solver ran as its own study, so that each has its own time.
    result = validated(sites)
    rounds = result["rounds"] + sum(found["rounds"] for found in measured.values())
    analyses |= result["analyses"]
    whole_plan = result["plan"] | {"analysis": planned + result["plan"]["analysis"]}
    demo = measured | {"pooled": pooled}
    demo["tables"] = [_comparison(analyses, demo)]
    return result | {"rounds": rounds, "plan": whole_plan, "analyses": analyses, "demo": demo}


def validated(sites: Sites) -> dict[str, Any]:
    """The job again without each fold, screening included."""
    keys = {"name": "validated", **JOB, "validate": "folds", "folds": FOLDS}
    return perform(sites.complete(single_analysis_plan("cox", keys)), sites)


def pooled_fit(sites: Sites) -> Terms:
    """The same job on all rows at once, with no sum sealed and no message sent."""
    frames = [table.frame for table in sites.tables]
    probes = frames[0].columns.drop(["subgroup", "time", "status"])
    x = np.vstack([frame[probes].to_numpy(float) for frame in frames])
    times, status = np.vstack([frame[["time", "status"]].to_numpy(float) for frame in frames]).T
    strata = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    loss = CoxLoss(times, status == 1, strata, np.zeros(len(x)), efron=False)
    sd = x.std(axis=0)
    x = ((x - x.mean(axis=0)) / sd)[loss.order]
    zero = loss.at(np.zeros(len(x)))
    strength = np.abs(zero.slope @ x) / np.sqrt(zero.hessian_diagonal(x))
    kept = np.sort(np.argsort(-strength, kind="stable")[:SCREEN])
    x = x[:, kept]

    def evaluate(theta: Floats, working: Ints) -> Lead[Score.Total]:
        at = loss.at(x @ theta)
        return at_once(Score.Total(at.value, at.slope @ x, at.hessian(x[:, working])))

    penalty = Penalty(np.full(SCREEN, L1), np.zeros(SCREEN))
    beta = without_rounds(newton(evaluate, penalty, np.zeros(SCREEN))).theta
    return {
        probes[term]: {"estimate": float(value / sd[term]), "standardized": float(value)}
        for term, value in zip(kept, beta, strict=True)
    }


def _differences(fitted: Terms, pooled: Terms) -> dict[str, Any]:
    def values(terms: Terms, scale: str) -> Floats:
        return np.array([terms.get(name, {scale: 0})[scale] for name in {**pooled, **fitted}])

    found: dict[str, Any] = {}
    for label, scale in (("standardized", "standardized"), ("original", "estimate")):
        gaps = np.abs(values(fitted, scale) - values(pooled, scale))
        found[label] = {"largest": float(gaps.max()), "summed": float(gaps.sum())}
    both = values(fitted, "estimate") * values(pooled, "estimate")
    return found | {"also_in_pooled": int(np.count_nonzero(both))}


def _comparison(fits: Mapping[str, Any], demo: Mapping[str, Any]) -> dict[str, Any]:
    selected = sum(term["estimate"] != 0 for term in demo["pooled"].values())
    rows = [
        ["Iterations", *(str(fits[s]["iterations"]) for s in SOLVERS)],
        ["Rounds", *(str(demo[s]["rounds"]) for s in SOLVERS)],
        ["Seconds, with key set-up", *(f"{demo[s]['seconds']:.2f}" for s in SOLVERS)],
        ["Probes selected", *(str(fits[s]["nonzero"]) for s in SOLVERS)],
        [f"Of the pooled fit's {selected}", *(str(demo[s]["also_in_pooled"]) for s in SOLVERS)],
    ]
    for scale, word in (("standardized", "standardised"), ("original", "original")):
        for size in ("largest", "summed"):
            gaps = (f"{demo[s][scale][size]:.1e}" for s in SOLVERS)
            rows.append([f"{size.title()} difference, {word} scale", *gaps])
    header = ["Measure", "Newton", "ADMM"]
    return {"title": "Against the pooled fit, in the clear", "header": header, "rows": rows}


def view(result: Mapping[str, Any]) -> Group:
    fits = result["analyses"]
    first, validation = fits["newton"], fits["validated"]["validation"]
    out_of_fold = validation["concordance"]
    seen: dict[str, list[str]] = {}
    for column, solver in enumerate(SOLVERS):
        for kind in fits[solver]["opened"]:
            cell = f"{kind['rounds']} x {kind['slots'] // kind['rounds']:,}"
            seen.setdefault(kind["what"], ["", ""])[column] = cell
    header = ["Totals that the coordinator saw (rounds x slots)", "Newton", "ADMM"]
    return Group(
        text(result["title"], "bold"),
        text(
            f"{first['n']} patients at {result['sites']} sites; {first['screened_from']:,} probes "
            f"screened to {SCREEN}; a Cox lasso (l1 = {L1}) stratified by site, under "
            f"{result['scheme']} encryption."
        ),
        table_view(TextTable(**result["demo"]["tables"][0])),
        text(
            f"Concordance is {first['concordance']:.2f} on the rows that chose the probes, and "
            f"{out_of_fold['estimate']:.2f} (SE {out_of_fold['se']:.2f}) out of fold, with "
            f"screening and the lasso repeated in each of {validation['folds']} folds."
        ),
        table_view(TextTable(header, [[what, *cells] for what, cells in seen.items()])),
        text("It saw no site's own numbers: each came masked and, after the gate, encrypted too."),
    )


def draw(result: Mapping[str, Any], folder: Path) -> None:
    admm = view_of(result, "admm")

    def paths(axes: "Axes") -> None:
        draw_admm_paths(admm, axes)
        for probe in admm.entry["admm"]["paths"]:
            pooled = result["demo"]["pooled"][probe]["standardized"]
            axes.plot(admm.entry["iterations"], pooled, "o", color=style.INK, markersize=3)
        axes.set_xlabel("ADMM iteration (dots: the pooled fit)")

    save_chart(Chart("admm-paths", "Encrypted ADMM and the pooled fit.", paths), folder)
