"""How a trained model's held-out figures are shown, as part of its kind's view."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.analyses.operating_points.view import ESTIMATED, points_table, precision_recall_chart
from veilfit.analyses.trained.result import Roc, TrainedResult
from veilfit.display import numbers, style
from veilfit.display.gain import gains_table
from veilfit.display.result import UNSET, known
from veilfit.display.style import GREY, Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View, by_row
from veilfit.plan.start import NOT_COVERED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {
    "auc": "Area under the ROC curve",
    "auc_error": "Most that binning can move that area",
    "auc_noise": "SD of the noise in that area",
    "average_precision": "Average precision",
    "average_precision_noise": "SD of the noise in that precision",
    "loss": "Loss",
    "loss_noise": "SD of the noise in that loss",
}
_ADDS_UP = (
    "That model had an ε of its own. The ε stated here covers only what this study opened, and "
    "for people who are in both the two add up."
)
_ROWS = "the held-out rows of all sites"


@dataclass(frozen=True)
class HeldOutDisplay:
    view: View[Any]
    result: TrainedResult

    def tables(self, counts: dict[str, tuple[str, int]]) -> list[TextTable]:
        """`counts` are further rows of the first table, each with its title."""
        view, found = self.view, [self._performance(counts)]
        if points := known(self.result.operating_points):
            found.append(points_table(points))
        findings = view.document.get("rehearsal", {}).get("findings", {}).get(view.name)
        if findings and not view.private:
            found.append(gains_table(findings))
        return found

    def _performance(self, counts: dict[str, tuple[str, int]]) -> TextTable:
        result, earlier = self.result, self.result.start
        header = ["Measure", "This model", "Earlier model"] if earlier else ["Measure", "Value"]
        table = TextTable(header, [], list(self._notes()), key="performance", title="Performance")
        loss = "Mean log loss" if result.family == "logistic" else "Mean squared error"
        for key, title in (_MEASURES | {"loss": loss}).items():
            if (value := known(getattr(result, key))) is None:
                continue
            record: Record = {"measure": key, "value": value}
            if earlier and (before := getattr(earlier, key)) is not UNSET:
                record["earlier"] = before
            table.add(title, *map(numbers.number, list(record.values())[1:]))
            table.records.append(record)
        if result.held_out:
            about = "about " * self.view.private
            table.add(
                f"Held-out {'people' if self.view.counts_people else 'rows'}",
                about + numbers.count(result.held_out),
            )
            table.records.append({"measure": "held_out", "value": result.held_out})
        for key, (title, count) in counts.items():
            table.add(title, numbers.count(count))
            table.records.append({"measure": key, "value": count})
        return table

    def _notes(self) -> Iterator[str]:
        result, keys = self.result, self.view.keys
        if result.start:
            yield (
                "Both are scored on the same held-out rows. The earlier model is flattered if it "
                "was trained on some of them."
            )
        if (start := keys.get("start_from")) and self.view.private and start["private"]:
            yield _ADDS_UP.replace("That model", "The model that this one went on from")
        if known(result.average_precision) is not None:
            yield ESTIMATED
        if result.loss_limit and result.family == "linear":
            yield f"A row's squared error counts up to {numbers.number(result.loss_limit)}."
        if keys.get("weights") and result.held_out:
            yield "The weights apply to training. Here each row counts once."
        if keys.get("cluster") and self.view.private:
            yield "Each person counts once, as the mean of their rows."

    def charts(self) -> list[Chart]:
        found = []
        if roc := known(self.result.roc):
            draw = partial(_draw_roc, roc, known(self.result.auc))
            found.append(Chart("roc", f"ROC curve on {_ROWS}.", draw, (3.4, 3.4), (2.8, 2.8)))
        if points := known(self.result.operating_points):
            average = known(self.result.average_precision)
            found.append(precision_recall_chart(points, average, _ROWS))
        return found

    def records(self) -> dict[str, list[Record]]:
        return {"roc": by_row(known(self.result.roc))}

    def sentences(self) -> Iterator[str]:
        if start := self.view.keys.get("start_from"):
            study = start["study"][:8]
            yield f"Training went on from the model of an earlier study ({study})."
            if self.view.private:
                yield _ADDS_UP if start["private"] else NOT_COVERED
        if self.result.held_out:
            yield "Performance was measured on held-out rows, totalled over the sites."


def _draw_roc(roc: Roc, auc: float | None, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
    axes.plot(roc.false_positive_rate, roc.true_positive_rate, **style.series(0))
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if auc is not None:
        axes.text(0.97, 0.04, f"AUC {auc:.3f}", ha="right", transform=axes.transAxes)
    style.frame(axes, "False positive rate", "True positive rate")
