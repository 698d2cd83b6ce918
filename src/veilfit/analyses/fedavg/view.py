"""How a model trained by federated averaging is shown, and its predictions."""

import base64
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from scipy.special import expit

from veilfit.analyses.custom.keys import PluginKeys
from veilfit.analyses.fedavg.result import FedAvgResult, SavedModel
from veilfit.analyses.regression.view import RegressionView
from veilfit.analyses.trained.starts import Start
from veilfit.analyses.trained.view import HeldOutDisplay
from veilfit.common.arrays import Floats
from veilfit.common.errors import VeilfitError
from veilfit.data.design import build_design
from veilfit.data.table import Table
from veilfit.display import numbers, style
from veilfit.display.forest import whole_forest
from veilfit.display.result import known
from veilfit.display.style import GREY, Chart
from veilfit.display.table import Record, TextTable
from veilfit.plan.layout import INTERCEPT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class FedAvgView(RegressionView[FedAvgResult]):
    title, result_type = "Federated averaging", FedAvgResult

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.classifies = self.result.family == "logistic"
        self.ratio = "Odds ratio" if self.classifies else None
        self._held_out = HeldOutDisplay(self, self.result)
        if self.keys.get("participation", 1) < 1:
            self.disclosure = (
                "A total of federated averaging covered only the sites sampled for its round, so "
                "subtracting one from another can expose a site."
            )

    def mean(self, eta: Any) -> Any:
        return expit(eta) if self.classifies else eta

    def tables(self) -> list[TextTable]:
        result = self.result
        found = self._held_out.tables({"rounds": ("Rounds of training", len(result.history))})
        if result.withheld:
            found[0].notes.append("The model is withheld, so it has no coefficients or weights.")
        elif result.coefficients:
            found.append(self.coefficient_table(["A trained model has no intervals or p-values."]))
        return found

    def charts(self) -> list[Chart]:
        found = []
        for key, title in (("auc", "Area under the ROC curve"), ("loss", "Loss")):
            if rounds := [row for row in self.records()["history"] if row[key] is not None]:
                noise = ", with one SD of its noise" * (rounds[0][f"{key}_noise"] is not None)
                caption = f"{title} by round of training{noise}."
                found.append(
                    Chart(f"history-{key}", caption, partial(_draw_history, rounds, key, title))
                )
        return found + self._held_out.charts()

    def plots(self) -> list[Chart]:
        return [*self.charts(), whole_forest(self)] if self.coefficients else self.charts()

    def records(self) -> dict[str, list[Record]]:
        return {
            **self._held_out.records(),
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
        if column := keys.get("weights"):
            yield f"Training rows were weighted by {self.labels.bare(column)}."
        yield from self._penalty_sentences()
        yield from self._held_out.sentences()
        if plugin := result.plugin:
            yield f"The network is that of the plug-in {plugin['name']} {plugin['version']}."

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        if self.result.withheld:
            raise VeilfitError(self.result.withheld)
        if not self.result.weights:
            return super().predict(rows, type, times)
        import pandas as pd

        kind, eta = self.prediction_type(type, times, "response", "link"), self._network(rows)
        return pd.Series(eta if kind == "link" else self.mean(eta), rows.index, name=kind)

    def _network(self, rows: "pd.DataFrame") -> Floats:
        """Its scores, through the plug-in that the result pins."""
        from veilfit.analyses.custom.plugins import Plugin
        from veilfit.analyses.fedavg.network import Network
        from veilfit.analyses.regression.predict import prediction_layout

        if not self.result.plugin:
            raise VeilfitError(
                "This network was given as a Python object, which a result cannot hold. Load its "
                "weights into your module, as docs/fedavg.md shows, or name it as a plugin."
            )
        named = {
            key: self.keys.get(key) for key in ("plugin", "package", "version", "sha256", "options")
        }
        plugin = Plugin(PluginKeys(name=self.name, model="fedavg", formula="", **named))
        layout, build = prediction_layout(self, False), plugin.load("network").network
        network = Network(lambda inputs: build(inputs, **plugin.options), layout.names, False)
        scaling, weights = network.read(self.start().parameters)
        design, eta = build_design(layout, Table("new rows", rows)), np.full(len(rows), np.nan)
        found = network.scores(weights, (design.x - scaling.centre[:-1]) / scaling.scale[:-1])
        eta[design.rows] = scaling.centre[-1] + scaling.scale[-1] * found
        return eta

    def start(self) -> Start:
        result = self.result
        if result.withheld:
            raise VeilfitError(result.withheld)
        # A term without an estimate had no part in the scores.
        estimates = {name: term.estimate or 0.0 for name, term in result.coefficients.items()}
        terms = result.scaling.terms if result.scaling else [n for n in estimates if n != INTERCEPT]
        return Start(
            terms, SavedModel(result.family, estimates, known(result.weights), result.scaling)
        )


def _draw_history(rounds: list[Record], key: str, title: str, axes: "Axes") -> None:
    x, y = [row["round"] for row in rounds], [row[key] for row in rounds]
    noise = [row.get(f"{key}_noise") or 0 for row in rounds]
    axes.plot(x, y, marker="o" if len(x) <= 40 else "", markersize=3, **style.series(0))
    if any(noise):
        axes.errorbar(x, y, noise, fmt="none", ecolor=GREY, elinewidth=0.8)
    style.count_along(axes)
    style.frame(axes, "Round", title)
