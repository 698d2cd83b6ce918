"""A result and its fits, as Python objects over the data of result.json."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from pandas.api.types import is_scalar

from veilfit.errors import AnalysisRefused, VeilfitError
from veilfit.report import terminal
from veilfit.report.subject import Subject, subjects
from veilfit.report.tables import tables
from veilfit.report.tables.km import STEP_KEYS, curve_records
from veilfit.report.tables.regression import coefficient_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit:
    """One analysis. The keys of its entry in result.json are attributes: `fit.n`, `fit.loglik`."""

    def __init__(self, subject: Subject) -> None:
        self.name = subject.name
        self.rounds: int = subject.result["rounds"]
        self._entry = dict(subject.entry)
        self._subject = subject

    def __getattr__(self, key: str) -> Any:
        entry = vars(self).get("_entry", {})
        if key not in entry:
            raise AttributeError(entry.get("refused", f"This fit has no {key!r}."))
        return entry[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entry]

    def __repr__(self) -> str:
        return terminal.as_text(terminal.analysis_view(replace(self._subject, terse=True)))

    def _repr_html_(self) -> str:
        return _notebook_view([self._subject])

    def summary(self) -> pd.DataFrame:
        """The main table, in full precision.

        A regression has a row for each term, with its hazard, odds or rate ratio; Kaplan-Meier
        curves have one for each step; and Table 1 has one for each statistic.
        """
        subject = self._finished()
        if subject.entry.get("coefficients"):
            terms = pd.DataFrame(coefficient_table(subject).records)
            return terms.drop(columns="label").set_index("term").astype(float)
        if subject.model == "km":
            steps = pd.DataFrame(curve_records(subject), columns=["curve", *STEP_KEYS])
            return steps.set_index("curve").astype(float).reset_index()
        records = pd.DataFrame(tables(subject)[0].records)
        if subject.model == "table1":
            return records.set_index(["variable", "statistic", "level"]).astype(float)
        return records.set_index(list(records.columns[:1])) if len(records) else records

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the main figure, or another `kind` such as "cv", on `ax` or on a new figure."""
        from veilfit.report.figures import choose_chart
        from veilfit.report.figures.render import plot

        return plot(choose_chart(self._finished(), kind), ax)

    def predict(
        self,
        new_rows: pd.DataFrame | Mapping[str, Any],
        type: str | None = None,
        times: Sequence[float] | None = None,
    ) -> "pd.Series | pd.DataFrame":
        """A value for each row, or NaN where it misses a cell. It runs here, and opens nothing.

        `type` is "response" (the default) or "link". For Cox it is "link" (the default), "risk",
        or, with a shared baseline, "survival", which gives a column for each of `times`.
        """
        subject = self._finished()
        entry = dict(subject.entry)
        if subject.model == "fedavg" and entry.get("withheld"):
            raise VeilfitError(entry["withheld"])
        if entry.get("weights"):
            raise VeilfitError("A network predicts through torch. docs/fedavg.md shows how.")
        if "coefficients" not in entry:
            raise VeilfitError(f"A {subject.model} analysis predicts nothing. Use summary().")
        if subject.private and any(t["estimate"] is None for t in entry["coefficients"].values()):
            raise VeilfitError(f"This fit predicts nothing. {' '.join(entry['warnings'])}")
        if not isinstance(new_rows, pd.DataFrame | Mapping):
            raise VeilfitError("Give predict a DataFrame, or a dict of columns.")
        if subject.model == "fedavg":
            entry["model"] = entry["family"]
        from veilfit.models.regression.predict import predict

        one_row = isinstance(new_rows, Mapping) and all(map(is_scalar, new_rows.values()))
        try:
            frame = pd.DataFrame([new_rows] if one_row else new_rows)
        except ValueError as error:
            raise VeilfitError(f"Give predict columns of one length ({error}).") from None
        return predict(entry, subject.keys, subject.result["plan"], frame, type, times)

    def _finished(self) -> Subject:
        if self._subject.refused:
            raise AnalysisRefused(self._entry["refused"])
        return self._subject

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._entry)


class Result(Mapping[str, Fit]):
    """A plan's fits, by name."""

    def __init__(self, document: dict[str, Any], notes: Sequence[str] = ()) -> None:
        """`notes` are those that a private rehearsal keeps out of its document."""
        self._document = document
        self._notes = notes
        self._subjects = subjects(document)
        self.rounds: int = document["rounds"]

    def __getitem__(self, name: str) -> Fit:
        return Fit(self._subjects[name])

    def __iter__(self) -> Iterator[str]:
        yield from self._document["analyses"]

    def __len__(self) -> int:
        return len(self._document["analyses"])

    def __repr__(self) -> str:
        return terminal.as_text(terminal.result_view(self._document))

    def _repr_html_(self) -> str:
        return _notebook_view(self._subjects.values())

    @property
    def warnings(self) -> list[str]:
        """Every analysis's warnings, and what a rehearsal's sites told their stewards."""
        return [*self._notes, *terminal.warnings_of(self._document)]

    def to_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return copy.deepcopy(self._document)


def _notebook_view(shown: Iterable[Subject]) -> str:
    from veilfit.report.html import render_page
    from veilfit.report.outline import analysis_section

    return render_page("notebook.html", sections=list(map(analysis_section, shown)))
