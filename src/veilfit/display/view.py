"""How one analysis of a result is shown. The terminal, the notebook and the report all ask this."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import msgspec

from veilfit.common.errors import VeilfitError, listing
from veilfit.display import mock, numbers
from veilfit.display.labels import Labels
from veilfit.display.result import Result
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable

if TYPE_CHECKING:
    import pandas as pd

Document = Mapping[str, Any]
R = TypeVar("R", bound=Result)


class View(Generic[R]):
    """`terse` keeps the names of terms that have no label, as suits a terminal."""

    title: str
    result_type: ClassVar[type[Result]] = Result
    # What a reader of the report's account of the study should know about this kind's totals.
    disclosure: str | None = None

    def __init__(self, name: str, document: Document, terse: bool = False) -> None:
        self.name, self.document, self.terse = name, document, terse
        self.entry: Mapping[str, Any] = document["analyses"][name]
        self.result: R = msgspec.convert(self.entry, self.result_type)  # type: ignore[assignment]
        self.plan = document.get("plan", {})
        self.labels = Labels(self.plan.get("columns", {}))
        # As they were written, since a released plan need not pass today's checks.
        named = (keys for keys in self.plan.get("analysis", []) if keys["name"] == name)
        self.keys: Mapping[str, Any] = next(named, {})
        self.mock = mock.is_mock(document)
        if self.mock:
            # Here, so that no kind of analysis can leave a figure or a summary unmarked.
            vars(self).update(summary=mock.heading(self.summary))
            vars(self).update(charts=mock.stamping(self.charts), plots=mock.stamping(self.plots))

    def tables(self) -> list[TextTable]:
        """The main one comes first."""
        return []

    def charts(self) -> list[Chart]:
        """Those of the report. The main one comes first."""
        return []

    def plots(self) -> list[Chart]:
        """Those that `fit.plot` offers."""
        return self.charts()

    def records(self) -> dict[str, list[Record]]:
        """The numbers that only figures show, by the name of their CSV file."""
        return {}

    def equation(self) -> str | None:
        """The whole fitted model, if it predicts anything."""
        return None

    def attachments(self) -> dict[str, bytes]:
        """Other files, by their ending."""
        return {}

    def particulars(self) -> list[str]:
        """What follows the title in a line about the analysis."""
        return []

    def sentences(self) -> Iterator[str]:
        """The kind's own part of the methods paragraph."""
        yield from ()

    def reasons_left_out(self) -> list[str]:
        return ["a missing value"]

    def summary(self) -> "pd.DataFrame":
        """The main table, in full precision."""
        import pandas as pd

        records = pd.DataFrame(self.tables()[0].records)
        return records.set_index(list(records.columns[:1])) if len(records) else records

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        raise VeilfitError(f"A {self.result.model} analysis predicts nothing. Use summary().")

    def predictors(self, with_strata: bool = False) -> list[str]:
        """The columns that `predict` reads."""
        return []

    @property
    def classes(self) -> list[Any] | None:
        """Those whose probabilities `predict` gives. Of two, it may give only the second's."""
        return None

    def covariance(self) -> "pd.DataFrame":
        raise VeilfitError(f"A {self.result.model} analysis has no covariance. Use summary().")

    def contrast(self, weights: Mapping[str, float]) -> "pd.Series[float]":
        raise VeilfitError(f"A {self.result.model} analysis has no contrasts. Use summary().")

    def captioned_tables(self) -> list[TextTable]:
        """Each can be read by itself, as an exported file is."""
        note = self.sample_note()
        return [
            replace(table, notes=[*filter(None, [note]), *table.notes]) for table in self.tables()
        ]

    def sample_note(self) -> str | None:
        """The outcome, the N and any weights."""
        result, said = self.result, []
        if outcome := self.outcome():
            said.append(f"Outcome: {outcome}.")
        sign, about = ("≈", "about ") if self.private else ("=", "")
        if result.n and not self.counts_people:
            events = (
                f", with {about}{numbers.counted(result.events, 'event')}" if result.events else ""
            )
            said.append(f"N {sign} {numbers.count(result.n)}{events}.")
        elif result.clusters:
            said.append(f"N {sign} {numbers.count(result.clusters)} people.")
        if subset := self.keys.get("subset"):
            said.append(f"Rows with {subset}.")
        if weights := self.keys.get("weights"):
            said.append(f"Weighted by {self.labels.bare(weights)}.")
        if count := result.pooled_imputations:
            said.append(f"Pooled over {count} imputations.")
        return " ".join(said)

    def outcome(self) -> str | None:
        left = self.keys.get("formula", "").partition("~")[0].strip()
        return self.labels.column(left.strip("`")) if left else None

    def describe(self) -> str:
        """What was fitted, and to how much."""
        result, about = self.result, "about " * self.private
        counts = {"rows": result.n, "events": result.events, "rows left out": result.left_out}
        if self.counts_people:
            counts |= {"rows": None, "people": result.clusters}
        sizes = [f"{about}{numbers.count(size)} {of}" for of, size in counts.items() if size]
        said = ", ".join([self.title, *self.particulars()])
        if count := result.pooled_imputations:
            said += f", pooled over {count} imputations"
        said += f": {', '.join(sizes)}." if sizes else "."
        if self.guarantee:
            said += f" Differentially private at {self.guarantee}: every number holds noise."
        return said

    def methods(self) -> Iterator[str]:
        result, formula = self.result, self.keys.get("formula")
        yield f"Analysis {quoted(self.name)}" + (f" ({formula}):" if formula else ":")
        yield from self.sentences()
        if subset := self.keys.get("subset"):
            yield f"It used only the rows with {subset}."
        if result.left_out:
            reasons = " or ".join(self.reasons_left_out())
            yield f"Rows with {reasons} ({numbers.count(result.left_out)}) were left out."
        elif result.left_out is None:
            yield "Rows with a missing value (too few to count here) were left out."
        if others := result.common_rows_with:
            names = listing(["its subgroups" if o == self.name else quoted(o) for o in others])
            yield f"These include rows that {names} could not use: subtraction would show them."
        if result.sites and result.sites < self.document["sites"]:
            yield f"{result.sites} of the {self.document['sites']} sites had a usable row."
        if spent := result.privacy:
            most = int(spent["colluding"])
            few = {0: "no site colludes", 1: "at most one site colludes"}
            yield (
                "Each person's contribution was bounded and the sites added Gaussian noise, for "
                f"differential privacy at {self.guarantee}, provided that "
                f"{few.get(most, f'at most {most} sites collude')} with the lead. Counts are "
                "noisy, and estimates differ from those of the pooled rows."
            )

    @property
    def counts_people(self) -> bool:
        """With epsilon and `cluster`, only people are counted, and any `n` is their number."""
        return not self.result.n or (self.private and self.result.n == self.result.clusters)

    @property
    def names_sites(self) -> bool:
        """Whether the analysis opens each site's own figures."""
        return bool(self.keys.get("by_site")) or self.keys.get("validate") == "sites"

    @property
    def min_cell(self) -> int:
        return int(self.plan["rules"]["min_cell"])

    @property
    def private(self) -> bool:
        return bool(self.result.privacy) or "epsilon" in self.keys or self.shares_budget

    @property
    def shares_budget(self) -> bool:
        """Whether the plan has one epsilon for all its analyses."""
        return "epsilon" in self.plan

    @property
    def guarantee(self) -> str | None:
        """The epsilon and delta to state for the analysis, if it has any."""
        if not (spent := self.result.privacy):
            return None
        if self.shares_budget:
            spent = self.document["privacy"]
        scope = " for the whole plan" if self.shares_budget else ""
        return f"ε = {numbers.epsilon(spent['epsilon'])}, δ = {spent['delta']:g}{scope}"

    @property
    def characters(self) -> str:
        """Those beyond ASCII that the analysis's labels may hold."""
        text = str([self.plan.get("columns"), self.keys])
        return "".join(sorted(c for c in set(text) if not c.isascii()))

    @property
    def notes(self) -> list[str]:
        """What a rehearsal's sites told their stewards about this analysis."""
        said = self.document.get("rehearsal", {}).get("notes", [])
        return [note for note in said if f"Analysis {self.name!r}: " in note]


class RefusedView(View[Result]):
    def describe(self) -> str:
        return "Refused."

    def methods(self) -> Iterator[str]:
        yield f"Analysis {quoted(self.name)} was refused, and has no result."


def quoted(name: str) -> str:
    return f"\u2018{name}\u2019"


def by_row(part: Any) -> list[Record]:
    """A part of a result whose lists are columns, as records."""
    found = msgspec.to_builtins(part) or {}
    columns = {key: values for key, values in found.items() if isinstance(values, list)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
