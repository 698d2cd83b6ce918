"""Five banks train a fraud model, choose a threshold, deploy it, and retrain a month later."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Group

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.results import Fit
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables
from veilfit.demos import card_payments
from veilfit.display import numbers
from veilfit.display.gain import gains_table
from veilfit.display.table import TextTable
from veilfit.report.files import prepare_folder
from veilfit.report.terminal import table_view, text
from veilfit.report.writing import write_whole

Entry = dict[str, Any]

TITLE = "A fraud model for five banks"
PLAN = {
    "title": TITLE,
    "name": "fraud",
    "formula": (
        "fraud ~ amount + hour + channel + account_days + km_from_home + payments_today + "
        "device_score + age"
    ),
    "epsilon": 4,
    "columns": {"channel": {"levels": card_payments.CHANNELS}},
}
# The share of payments that the banks can review.
REVIEWED = 0.01


def run() -> Entry:
    """April's result, with each step's table."""
    months = {month: card_payments.exports(month) for month in card_payments.MONTHS}
    march, gains = _study(months["march"])
    old = Fit(march, "fraud")
    points = pd.DataFrame(old.operating_points)
    chosen = int((points.flagged - REVIEWED).abs().argmin())
    threshold = float(points.threshold[chosen])
    april, _ = _study(months["april"], start_from=old)
    tables = [
        _thresholds(old, points, chosen),
        _renamed(gains_table(gains), "2. Does my bank gain? Each steward sees their own line"),
        _deployed(old, threshold, months["april"]),
        _renamed(Fit(april, "fraud")._view.tables()[0], "4. April's study goes on from March's"),
    ]
    shown = [{key: getattr(t, key) for key in ("title", "header", "rows", "notes")} for t in tables]
    return april | {"demo": {"threshold": threshold, "tables": shown}}


def _study(exports: Mapping[str, pd.DataFrame], **keys: Any) -> tuple[Entry, Entry]:
    """The result, and what each bank's steward alone would be told."""
    plan = single_analysis_plan("boost", PLAN | keys)
    stage = Stage(plan, site_tables(exports, None).tables)
    stage.study.models[0].informs_steward = not keys
    result = stage.run()
    return result | {"rehearsal": {"notes": [], "findings": {}}}, stage.findings.get("fraud", {})


def _renamed(table: TextTable, title: str) -> TextTable:
    return TextTable(table.header, table.rows, [], title=title)


def _thresholds(fit: Fit, points: pd.DataFrame, chosen: int) -> TextTable:
    table = TextTable(
        ["Threshold", "Flagged", "Recall", "Precision", ""],
        [],
        [f"On about {fit.held_out:,} held-out payments, with an AUC of {fit.auc:.3f}."],
        title="1. March's study, and its thresholds",
    )
    for place, point in points[points.flagged < 0.12].iloc[::-1].iterrows():
        shares = (numbers.percent(100 * point[key]) for key in ("flagged", "recall", "precision"))
        table.add(numbers.number(point.threshold), *shares, "chosen" * (place == chosen))
    return table


def _deployed(fit: Fit, threshold: float, exports: Mapping[str, pd.DataFrame]) -> TextTable:
    table = TextTable(
        ["Bank", "Payments", "Frauds", "Flagged", "Frauds caught"],
        [],
        [f"veilfit.load(...).to_sklearn(threshold={threshold:.3g}) gives it to a Pipeline."],
        title="3. March's model, deployed on April's payments",
    )
    for bank, rows in exports.items():
        flagged = np.asarray(fit.predict(rows) > threshold)
        shares = flagged.mean(), flagged[rows.fraud == 1].mean()
        counts = map(numbers.count, (len(rows), rows.fraud.sum()))
        table.add(bank, *counts, *(numbers.percent(100 * share) for share in shares))
    return table


def view(result: Mapping[str, Any]) -> Group:
    parts: list[Any] = [
        text(result["title"], "bold"),
        text(
            f"Boosted trees on {sum(card_payments.PAYMENTS.values()):,} made-up payments a month, "
            f"at epsilon {PLAN['epsilon']} each and under {result['scheme']} encryption. With "
            "--out, the banks' exports are written too, for docs/banks.md."
        ),
    ]
    for table in result["demo"]["tables"]:
        parts += [text(""), table_view(TextTable(**table))]
    return Group(*parts)


def draw(result: Mapping[str, Any], folder: Path) -> None:
    """The report has its figures. This writes the exports."""
    for month in card_payments.MONTHS:
        prepare_folder(folder / month)
        for bank, rows in card_payments.exports(month).items():
            write_whole(folder / month / f"{bank}.csv", rows.to_csv(index=False))
