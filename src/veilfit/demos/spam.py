"""Five organisations train a spam filter: shared, alone, pooled, and with differential privacy."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Group
from scipy.optimize import minimize
from scipy.special import expit

from veilfit.analyses import build_models, parse_plan
from veilfit.analyses.trained import scores
from veilfit.api.rehearsal import perform
from veilfit.common.arrays import Floats
from veilfit.data.sites import site_tables
from veilfit.demos import DATA
from veilfit.display import style
from veilfit.display.gain import gains_table
from veilfit.display.style import Chart
from veilfit.display.table import TextTable
from veilfit.report.files import save_chart
from veilfit.report.terminal import table_view, text
from veilfit.sums.rounds import run_in_clear

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Entry = dict[str, Any]

TITLE = "A spam filter for five organisations"
SHARED, RARE, RARE_EXACT = "shared", "rare spam, epsilon 2", "rare spam, no noise"
TRADE_OFF: dict[str, Entry] = {SHARED: {}} | {f"epsilon {e}": {"epsilon": e} for e in (10, 1, 0.1)}
RARE_JOBS: dict[str, Entry] = {
    RARE_EXACT: {"rounds": 15},
    RARE: {"rounds": 15, "epsilon": 2, "participation": 0.6},
}
RARE_RATES = (0.045, 0.05, 0.06, 0.07, 0.075)
# Noise is never seeded, so one private fit says little.
REPEATS = 5
_NOT_FEATURES = ["org", "test", "spam"]


def run() -> Entry:
    mail = pd.read_csv(DATA / "spambase.csv.gz")
    rare = rare_spam(mail)
    (result, usual), (second, scarce) = _study(mail, TRADE_OFF), _study(rare, RARE_JOBS)
    # The second split is a study of its own. One document shows both.
    result["analyses"] |= second["analyses"]
    result["plan"]["analysis"] += second["plan"]["analysis"]
    result["rehearsal"]["findings"] |= second["rehearsal"]["findings"]
    result["rounds"] += second["rounds"]
    result.pop("privacy", None)
    findings = result["rehearsal"]["findings"]
    demo = {"usual": usual, "rare": scarce}
    tables = [
        _by_round(result["analyses"][SHARED], usual),
        _by_organisation(findings[SHARED]),
        _trade_off("What privacy costs", result, usual),
        _trade_off("Rare spam, 15 rounds; with epsilon, 3 of 5 train in a round", result, scarce),
    ]
    return result | {"demo": demo | {"tables": tables}}


def rare_spam(mail: pd.DataFrame) -> pd.DataFrame:
    """All good mail, and so much spam as gives each organisation its rate."""
    kept = [mail[mail.spam == 0]]
    for rate, (_, own) in zip(RARE_RATES, mail.groupby("org"), strict=True):
        for _, part in own.groupby("test"):
            wanted = round((part.spam == 0).sum() * rate / (1 - rate))
            kept.append(part[part.spam == 1].sample(wanted, random_state=0))
    return pd.concat(kept).sort_index()


def _study(mail: pd.DataFrame, jobs: Mapping[str, Entry]) -> tuple[Entry, Entry]:
    """The sealed study's result, and what only someone with all the rows can measure."""
    sites = site_tables(mail, "org")
    common = {"model": "fedavg", "formula": "spam ~ .", "holdout": "test"}
    analyses = [{"name": name, **common, **keys} for name, keys in jobs.items()]
    plan = sites.complete(parse_plan({"title": TITLE, "analysis": analyses}))
    result, true_auc = perform(plan, sites), {}
    for model in build_models(plan):
        entries = [result["analyses"][model.name]]
        if model.spend:
            rows = [model.prepare(table) for table in sites.tables]
            entries += [run_in_clear(model, rows) for _ in range(REPEATS - 1)]
        given = [entry for entry in entries if not entry["withheld"]]
        true_auc[model.name] = [_held_out_auc(mail, _slopes(entry)) for entry in given]
    return result, {
        "auc": true_auc,
        "pooled_auc": _held_out_auc(mail, pooled_slopes(mail)),
        "rows": mail.groupby("org").size().to_dict(),
        "spam_rate": mail.groupby("org").spam.mean().to_dict(),
    }


def pooled_slopes(mail: pd.DataFrame) -> Floats:
    """Logistic regression on all training rows in the clear, with a ridge of 1."""
    training = mail[mail.test == 0]
    x, y = training.drop(columns=_NOT_FEATURES).to_numpy(float), training.spam.to_numpy(float)
    sd = x.std(axis=0)
    x = (x - x.mean(axis=0)) / sd

    def objective(beta: Floats) -> tuple[float, Floats]:
        eta = beta[0] + x @ beta[1:]
        errors = expit(eta) - y
        value = scores.losses(eta, y, logistic=True).sum() + beta[1:] @ beta[1:] / 2
        return value, np.concatenate([[errors.sum()], errors @ x + beta[1:]])

    found = minimize(objective, np.zeros(1 + len(sd)), jac=True, method="L-BFGS-B")
    return np.asarray(found.x[1:] / sd)


def _slopes(entry: Entry) -> Floats:
    return np.array([term["estimate"] or 0 for term in entry["coefficients"].values()][1:])


def _held_out_auc(mail: pd.DataFrame, slopes: Floats) -> float | None:
    held = mail[mail.test == 1]
    found = held.drop(columns=_NOT_FEATURES).to_numpy(float) @ slopes
    return scores.exact_auc(found, held.spam.to_numpy(float))


def _three(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def _by_round(entry: Entry, measured: Entry) -> Entry:
    shown = [row for row in entry["history"] if row["round"] in (1, 2, 5, 10, 20, 30)]
    return {
        "title": "Held-out AUC by round, without noise",
        "header": ["Round", *(str(row["round"]) for row in shown), "Pooled fit"],
        "rows": [["AUC", *(_three(row["auc"]) for row in shown), _three(measured["pooled_auc"])]],
        "notes": ["The pooled fit is a logistic regression on all training rows, in the clear."],
    }


def _by_organisation(findings: Mapping[str, Entry]) -> Entry:
    table = gains_table(findings)
    return {key: getattr(table, key) for key in ("title", "header", "rows", "notes")}


def _trade_off(title: str, result: Entry, measured: Entry) -> Entry:
    rows = [["pooled fit", _three(measured["pooled_auc"]), "", ""]]
    for name, areas in measured["auc"].items():
        entry = result["analyses"][name]
        span = f"{min(areas):.3f} to {max(areas):.3f}" if len(areas) > 1 else ""
        noise = f" ± {entry['auc_noise']:.3f}" if entry.get("auc_noise") else ""
        median = _three(float(np.median(areas))) if areas else "withheld"
        if 0 < len(areas) < REPEATS and "privacy" in entry:
            median += f" ({REPEATS - len(areas)} withheld)"
        rows.append([name, median, span, _three(entry["auc"]) + noise])
    return {
        "title": title,
        "header": ["Model", "True AUC", f"Range of {REPEATS} fits", "AUC that the lead saw"],
        "rows": rows,
        "notes": [
            "The true AUC is measured in the clear; with epsilon it is the median of one sealed "
            f"fit and {REPEATS - 1} unsealed repeats. The lead sees noisy histograms (± one SD)."
        ],
    }


def view(result: Mapping[str, Any]) -> Group:
    shared = result["analyses"][SHARED]
    parts: list[Any] = [
        text(result["title"], "bold"),
        text(
            f"Federated averaging of a logistic model on {shared['n']:,} e-mails, with "
            f"{shared['held_out']:,} held out, under {result['scheme']} encryption."
        ),
    ]
    for table in result["demo"]["tables"]:
        parts += [text(""), table_view(TextTable(**table))]
    return Group(*parts)


def draw(result: Mapping[str, Any], folder: Path) -> None:
    usual, rare = result["demo"]["usual"], result["demo"]["rare"]
    seen = "Held-out AUC by round as the lead saw it, so with noise under epsilon."
    for chart in (
        Chart("auc-by-round", seen, partial(_draw_rounds, result, list(TRADE_OFF)[:3], usual)),
        Chart("rare-spam", seen, partial(_draw_rounds, result, list(RARE_JOBS), rare)),
        Chart(
            "trade-off",
            "The true AUC of each private fit that was not withheld.",
            partial(_draw_trade_off, usual),
        ),
    ):
        save_chart(chart, folder)


def _draw_rounds(
    result: Mapping[str, Any], names: list[str], measured: Entry, axes: "Axes"
) -> None:
    lines = []
    for index, name in enumerate(names):
        history = result["analyses"][name]["history"]
        rounds, areas = np.array([[row["round"], row["auc"]] for row in history], float).T
        lines += axes.plot(rounds, areas, zorder=-index, **style.series(index))
    lines.append(axes.axhline(measured["pooled_auc"], color=style.GREY, linewidth=0.8))
    style.legend(axes, lines, [*names, "pooled fit"])
    style.frame(axes, "Round", "Held-out AUC, as the lead saw it")


def _draw_trade_off(measured: Entry, axes: "Axes") -> None:
    found = {keys["epsilon"]: measured["auc"][name] for name, keys in TRADE_OFF.items() if keys}
    given = {epsilon: areas for epsilon, areas in found.items() if areas}
    dots: Entry = {"color": style.series(0)["color"], "alpha": 0.4, "markersize": 4}
    for epsilon, areas in given.items():
        axes.plot([epsilon] * len(areas), areas, "o", **dots)
    lines = axes.plot(list(given), list(map(np.median, given.values())), **style.series(0))
    lines.append(axes.axhline(measured["pooled_auc"], color=style.GREY, linewidth=0.8))
    axes.set_xscale("log")
    style.log_axis(axes, "x")
    style.legend(axes, lines, [f"median of {REPEATS} fits", "pooled fit"])
    style.frame(axes, "Epsilon", "True held-out AUC")
