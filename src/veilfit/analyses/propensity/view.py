"""How a propensity analysis is shown."""

from collections.abc import Iterator

from veilfit.analyses.propensity.charts import love_plot, overlap_plot
from veilfit.analyses.propensity.result import BALANCED, PropensityResult
from veilfit.analyses.regression.charts import solver_charts
from veilfit.analyses.regression.families.logistic import LogisticView
from veilfit.analyses.weighting import ARMS
from veilfit.display import numbers, weights
from veilfit.display.result import UNSET
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable

_FORMULAS = {
    "ATE": "1/p if exposed and 1/(1 \N{MINUS SIGN} p) if not, unstabilised",
    "ATT": "1 if exposed and p/(1 \N{MINUS SIGN} p) if not",
    "ATO": "1 \N{MINUS SIGN} p if exposed and p if not",
}


class PropensityView(LogisticView):
    title, result_type = "Propensity score", PropensityResult
    result: PropensityResult

    @property
    def exposure(self) -> str:
        return str(self.keys["formula"]).partition("~")[0].strip().strip("`")

    @property
    def arm_labels(self) -> dict[str, str]:
        if len(levels := self.labels.levels(self.exposure)) != len(ARMS):
            return {arm: arm.capitalize() for arm in ARMS}
        return {arm: self.labels.group(self.exposure, levels[i]) for i, arm in enumerate(ARMS)}

    def particulars(self) -> list[str]:
        return [
            f"{self.result.estimand} weights",
            *super().particulars()[bool(self.result.outcome) :],
        ]

    def describe(self) -> str:
        exposed = numbers.count(self.result.arm_n["exposed"])
        return super().describe().replace(f" {exposed} events", f" {exposed} exposed")

    def sample_note(self) -> str:
        arms = self.result.arm_n
        size, exposed = numbers.count(sum(arms.values())), numbers.count(arms["exposed"])
        return f"Exposure: {self.outcome()}. N = {size}, of whom {exposed} exposed."

    def tables(self) -> list[TextTable]:
        fitted = [table for table in super().tables() if table.key == "coefficients"]
        return [self._balance(), self._sizes(), *fitted]

    def charts(self) -> list[Chart]:
        overlap = overlap_plot(self.result.overlap, self.arm_labels, self.min_cell)
        return [*love_plot(self), *overlap, *solver_charts(self, self.result)]

    def plots(self) -> list[Chart]:
        return self.charts()

    def records(self) -> dict[str, list[Record]]:
        bins = self.result.overlap
        rows = (
            zip(bins.edges, bins.edges[1:], bins.unexposed, bins.exposed, strict=False)
            if bins
            else ()
        )
        overlap = [dict(zip(("lower", "upper", *ARMS), row, strict=True)) for row in rows]
        return super().records() | {"overlap": overlap}

    def sentences(self) -> Iterator[str]:
        result = self.result
        yield (
            f"The propensity score p, the probability of {self.outcome()}, was estimated by "
            "logistic regression on all sites' rows."
        )
        yield from self._penalty_sentences()
        if count := result.pooled_imputations:
            yield (
                f"The score and the weights were estimated within each of {count} imputations, "
                "and the balance is the mean over them."
            )
        estimand = result.estimand or ""
        yield f"Weights for {weights.ESTIMANDS[estimand]} were {_FORMULAS[estimand]}."
        if result.capped is not UNSET:
            yield self._capping()
        yield (
            "Balance was judged by standardised mean differences, with the unweighted pooled SD "
            f"before and after weighting, against a limit of {BALANCED}."
        )

    def _capping(self) -> str:
        capped = self.result.capped
        if capped == 0:
            return f"No weight reached the limit of {self.keys['max_weight']:g}."
        people = f"fewer than {self.min_cell}" if capped is None else f"{capped:,}"
        return f"Weights were cut to {self.keys['max_weight']:g} at most, for {people} people."

    def _balance(self) -> TextTable:
        table = TextTable(
            ["Characteristic", "SMD, unweighted", "SMD, weighted"],
            [],
            [
                "SMD: the mean of the exposed less that of the unexposed, over the root of the "
                "mean of their unweighted variances."
            ],
            key="balance",
            title="Balance before and after weighting",
        )
        for name, own in self.result.balance.items():
            sizes = {"before": own.before, "after": own.after}
            cells = (numbers.WITHHELD if v is None else numbers.fixed(v, 2) for v in sizes.values())
            table.add(self.labels.term(name), *cells)
            table.records.append({"term": name, "label": self.labels.term(name), **sizes})
        return table

    def _sizes(self) -> TextTable:
        result = self.result
        notes = ["Effective N: the squared sum of the weights over the sum of their squares."]
        if result.capped is not UNSET:
            notes.append(self._capping())
        header = ["Arm", "N", "Weighted N", "Effective N"]
        table = TextTable(header, [], notes, key="weights", title="Sizes of the arms")
        for arm, label in self.arm_labels.items():
            own = {
                "n": result.arm_n[arm],
                "weighted_n": result.weighted_n[arm],
                "effective_n": result.effective_n[arm],
            }
            table.add(label, *map(numbers.count, own.values()))
            table.records.append({"arm": arm, **own})
        return table
