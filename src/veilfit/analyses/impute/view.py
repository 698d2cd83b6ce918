"""How an imputation is shown: what was missing, and whether the chains have mixed."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from veilfit.analyses.impute.posterior import PRIOR_SD
from veilfit.analyses.impute.result import ImputationResult, Trace
from veilfit.common.errors import listing
from veilfit.display import numbers, style
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = {"norm": "linear", "logreg": "logistic", "polyreg": "multinomial"}


class ImputationView(View[ImputationResult]):
    title, result_type = "Multiple imputation", ImputationResult
    disclosure = (
        "No imputed value left a site. The totals of two imputations differ only in the rows that "
        "miss a value, so they show sums over those rows."
    )

    @property
    def traces(self) -> dict[str, Trace]:
        return {name: own.trace for name, own in self.result.columns.items() if own.trace}

    def outcome(self) -> None:
        return None

    def particulars(self) -> list[str]:
        iterations = numbers.counted(self.result.iterations, "iteration")
        return [f"{self.result.imputations} imputations of {iterations}"]

    def reasons_left_out(self) -> list[str]:
        outcome = ["a missing survival outcome"] * ("Surv(" in self.keys["formula"])
        cluster = ["no cluster"] * ("cluster" in self.keys)
        return [*outcome, *cluster, f"a gap that fewer than {self.min_cell} people share"]

    def sentences(self) -> Iterator[str]:
        result, columns = self.result, self.result.columns
        if not self.traces:
            yield "No value was missing."
            return
        shares = [
            f"{self.labels.bare(name)} ({numbers.percent(100 * columns[name].share)})"
            for name in self.traces
        ]
        yield (
            f"Missing values of {listing(shares, len(shares))} were taken to be missing at random, "
            f"and imputed {result.imputations} times by chained equations with "
            f"{numbers.counted(result.iterations, 'iteration')}."
        )
        used = [
            word for key, word in _METHODS.items() if key in {c.method for c in columns.values()}
        ]
        yield (
            f"Each was drawn from a Bayesian {' or '.join(used)} regression on all other listed "
            "columns. These models were fitted on the rows of all sites, and ignore differences "
            "between sites."
        )
        if used != ["linear"]:
            yield f"Log odds ratios had a normal prior with an SD of {PRIOR_SD:g}."
        if any("bounds" in self.plan.get("columns", {}).get(name, ()) for name in self.traces):
            yield "Draws were truncated to the declared bounds."
        if "Surv(" in self.keys["formula"]:
            yield "Survival entered as the event and each site's Nelson-Aalen cumulative hazard."
        if self.plan.get("derive"):
            yield "Derived columns were computed again from the imputed values."

    def tables(self) -> list[TextTable]:
        header = ["Column", "Missing", "Share", "Sites that record it", "Model"]
        note = "The imputation models ignore differences between sites."
        table = TextTable(header, [], [note], "missing", "Missing values")
        for name, own in self.result.columns.items():
            model = _METHODS.get(own.method or "", "").title()
            share = numbers.percent(100 * own.share)
            label = self.labels.column(name)
            table.add(label, numbers.count(own.missing), share, str(own.sites), model)
            figures = {key: getattr(own, key) for key in ("missing", "share", "sites", "method")}
            table.records.append({"column": name} | figures)
        if derived := self.result.derived:
            table.notes.append(f"Derived from these, and in no model: {listing(derived, 20)}.")
        return [table]

    def records(self) -> dict[str, list[Record]]:
        rows = [
            {"column": name, "imputation": chain, "iteration": step, "mean": mean, "sd": sd}
            for name, trace in self.traces.items()
            for chain, own in enumerate(zip(trace.mean, trace.sd, strict=True), 1)
            for step, (mean, sd) in enumerate(zip(*own, strict=True), 1)
        ]
        return {"trace": rows}

    def charts(self) -> list[Chart]:
        return [
            Chart(
                f"trace-{number}",
                f"The imputed values of {self.labels.bare(name)}, with a line for each imputation "
                "and a dark one for their mean. Chains that have mixed cross freely, without a "
                "trend in the later iterations.",
                partial(self._draw, name, trace),
                (5.2, 1.8),
                (2.8, 1.6),
            )
            for number, (name, trace) in enumerate(self.traces.items(), 1)
        ]

    def _draw(self, name: str, trace: Trace, axes: "Axes") -> None:
        means, steps = np.array(trace.mean, float), np.arange(1, self.result.iterations + 1)
        axes.plot(steps, means.T, color=style.series(0)["color"], linewidth=0.6, alpha=0.45)
        axes.plot(steps, means.mean(axis=0), ".-", color=style.INK, linewidth=1.5)
        style.count_along(axes)
        label, method = f"Mean {self.labels.column(name)}", self.result.columns[name].method
        if method == "logreg":
            label = f"Share with {self.labels.group(name, self.labels.levels(name)[1])}"
        elif method == "polyreg":
            label = f"Mean level of {self.labels.bare(name)}, from 0"
        style.frame(axes, "Iteration", label)
