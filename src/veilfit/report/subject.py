"""One analysis of a result, with what the plan says about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from veilfit.report import numbers
from veilfit.report.labels import Labels

Entry = Mapping[str, Any]
Document = Mapping[str, Any]

MODEL_NAMES = {
    "cox": "Cox regression",
    "linear": "Linear regression",
    "logistic": "Logistic regression",
    "poisson": "Poisson regression",
    "km": "Kaplan-Meier estimate",
    "table1": "Baseline characteristics",
    "fedavg": "Federated averaging",
    "custom": "Custom model",
}
_RATIOS = {
    "cox": "Hazard ratio",
    "logistic": "Odds ratio",
    "poisson": "Rate ratio",
    "fedavg": "Odds ratio",
}


@dataclass(frozen=True)
class Subject:
    name: str
    entry: Entry
    # The analysis's keys in the plan.
    keys: Mapping[str, Any]
    labels: Labels
    result: Document
    # Terms without labels keep their names in result.json, as suits a terminal.
    terse: bool = False

    @property
    def model(self) -> str:
        return str(self.entry["model"])

    @property
    def refused(self) -> bool:
        return "refused" in self.entry

    @property
    def private(self) -> bool:
        return bool(self.entry.get("privacy")) or "epsilon" in self.keys or self.shares_budget

    @property
    def shares_budget(self) -> bool:
        """Whether the plan has one epsilon for all its analyses."""
        return "epsilon" in self.result.get("plan", {})

    @property
    def guarantee(self) -> str | None:
        """The epsilon and delta to state for the analysis, if it has any."""
        if not (spent := self.entry.get("privacy")):
            return None
        if self.shares_budget:
            spent = self.result["privacy"]
        scope = " for the whole plan" if self.shares_budget else ""
        return f"ε = {numbers.epsilon(spent['epsilon'])}, δ = {spent['delta']:g}{scope}"

    @property
    def penalized(self) -> bool:
        return "nonzero" in self.entry

    @property
    def shares_baseline(self) -> bool:
        """A private Cox model does, whatever its plan says."""
        return self.model == "cox" and (self.private or self.keys.get("baseline") == "shared")

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is called, if it means anything."""
        return None if self.entry.get("family") == "linear" else _RATIOS.get(self.model)

    @property
    def characters(self) -> str:
        """Those beyond ASCII that the analysis's labels may hold."""
        text = str([self.result.get("plan", {}).get("columns"), self.keys])
        return "".join(sorted(c for c in set(text) if not c.isascii()))

    @property
    def notes(self) -> list[str]:
        """What a rehearsal's sites told their stewards about this analysis."""
        said = self.result.get("rehearsal", {}).get("notes", [])
        return [note for note in said if f"Analysis {self.name!r}: " in note]

    @property
    def findings(self) -> Mapping[str, Mapping[str, float]]:
        """By site, what only its steward would see in a real study."""
        return dict(self.result.get("rehearsal", {}).get("findings", {}).get(self.name, {}))


def subjects(result: Document, terse: bool = False) -> dict[str, Subject]:
    plan = result.get("plan", {})
    labels = Labels(plan.get("columns", {}))
    keys = {analysis["name"]: analysis for analysis in plan.get("analysis", [])}
    return {
        name: Subject(name, entry, keys.get(name, {}), labels, result, terse)
        for name, entry in result["analyses"].items()
    }
