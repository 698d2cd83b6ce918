"""How a model trained by federated averaging is shown, and its predictions."""

import base64
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from scipy.special import expit

from veilfit.analyses.fedavg.result import FedAvgResult, Roc
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.errors import VeilfitError
from veilfit.display import numbers, style
from veilfit.display.forest import whole_forest
from veilfit.display.gain import gains_table
from veilfit.display.result import known
from veilfit.display.style import GREY, Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import by_row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MEASURES = {
    "auc": "Area under the ROC curve",
    "auc_error": "Most that binning can move that area",
    "auc_noise": "SD of the noise in that area",
    "loss": "Loss",
    "loss_noise": "SD of the noise in that loss",
}


class FedAvgView(RegressionView[FedAvgResult]):
    title, result_type = "Federated averaging", FedAvgResult

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.classifies = self.result.family == "logistic"
        self.ratio = "Odds ratio" if self.classifies else None
        if self.keys.get("participation", 1) < 1:
            self.disclosure = (
                "A total of federated averaging covered only the sites sampled for its round, so "
                "subtracting one from another can expose a site."
            )

    def mean(self, eta: Any) -> Any:
        return expit(eta) if self.classifies else eta

    def tables(self) -> list[TextTable]:
        result, found = self.result, [self._performance()]
        findings = self.document.get("rehearsal", {}).get("findings", {}).get(self.name)
        if findings and not self.private:
            found.append(gains_table(findings))
        if result.withheld:
            found[0].notes.append("The model is withheld, so it has no coefficients or weights.")
        elif result.coefficients:
            found.append(self.coefficient_table(["A trained model has no intervals or p-values."]))
        return found

    def _performance(self) -> TextTable:
        result, loss = self.result, "Mean log loss" if self.classifies else "Mean squared error"
        table = TextTable(["Measure", "Value"], [], key="performance", title="Performance")
        for key, title in (_MEASURES | {"loss": loss}).items():
            if (value := known(getattr(result, key))) is not None:
                table.add(title, numbers.number(value))
                table.records.append({"measure": key, "value": value})
        if result.held_out:
            table.add("Held-out rows", "about " * self.private + numbers.count(result.held_out))
            table.records.append({"measure": "held_out", "value": result.held_out})
        table.add("Rounds of training", numbers.count(len(result.history)))
        table.records.append({"measure": "rounds", "value": len(result.history)})
        return table

    def charts(self) -> list[Chart]:
        found = []
        for key, title in (("auc", "Area under the ROC curve"), ("loss", "Loss")):
            if rounds := [row for row in self.records()["history"] if row[key] is not None]:
                noise = ", with one SD of its noise" * (rounds[0][f"{key}_noise"] is not None)
                caption = f"{title} by round of training{noise}."
                found.append(
                    Chart(f"history-{key}", caption, partial(_draw_history, rounds, key, title))
                )
        if roc := known(self.result.roc):
            draw = partial(_draw_roc, roc, known(self.result.auc))
            found.append(
                Chart(
                    "roc",
                    "ROC curve on the held-out rows of all sites.",
                    draw,
                    (3.4, 3.4),
                    (2.8, 2.8),
                )
            )
        return found

    def plots(self) -> list[Chart]:
        return [*self.charts(), whole_forest(self)] if self.coefficients else self.charts()

    def records(self) -> dict[str, list[Record]]:
        return {
            "roc": by_row(known(self.result.roc)),
            "history": msgspec.to_builtins(self.result.history),
        }

    def attachments(self) -> dict[str, bytes]:
        weights = known(self.result.weights)
        return (
            {"safetensors": base64.b64decode(weights.safetensors, validate=True)} if weights else {}
        )

    def sentences(self) -> Iterator[str]:
        keys, result = self.keys, self.result
        what = f"{result.family} model" if result.coefficients else "network"
        rounds = numbers.counted(keys["rounds"], "round")
        yield f"A {what} was trained by federated averaging for {rounds}."
        if self.private:
            yield "Each round took one step along the clipped gradients of the rows that took part."
        else:
            yield f"In each, a site trained for {numbers.counted(keys['local_epochs'], 'epoch')}."
        if keys.get("participation", 1) < 1:
            yield f"Each round sampled {keys['participation']:.0%} of the sites."
        if result.held_out:
            yield "Performance was measured on held-out rows, totalled over the sites."
        if plugin := result.plugin:
            yield f"The network is that of the plug-in {plugin['name']} {plugin['version']}."

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        if self.result.withheld:
            raise VeilfitError(self.result.withheld)
        if self.result.weights:
            raise VeilfitError("A network predicts through torch. docs/fedavg.md shows how.")
        return super().predict(rows, type, times)


def _draw_history(rounds: list[Record], key: str, title: str, axes: "Axes") -> None:
    x, y = [row["round"] for row in rounds], [row[key] for row in rounds]
    noise = [row.get(f"{key}_noise") or 0 for row in rounds]
    axes.plot(x, y, marker="o" if len(x) <= 40 else "", markersize=3, **style.series(0))
    if any(noise):
        axes.errorbar(x, y, noise, fmt="none", ecolor=GREY, elinewidth=0.8)
    style.count_along(axes)
    style.frame(axes, "Round", title)


def _draw_roc(roc: Roc, auc: float | None, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
    axes.plot(roc.false_positive_rate, roc.true_positive_rate, **style.series(0))
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if auc is not None:
        axes.text(0.97, 0.04, f"AUC {auc:.3f}", ha="right", transform=axes.transAxes)
    style.frame(axes, "False positive rate", "True positive rate")
