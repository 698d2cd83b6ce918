"""A result and its fits, as Python objects over the data of result.json."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from veilfit.report import terminal
from veilfit.report.subject import subjects


class Fit:
    """One analysis. The keys of its entry in result.json are attributes: `fit.n`, `fit.loglik`."""

    def __init__(self, name: str, result: Mapping[str, Any]) -> None:
        self.name = name
        self.rounds: int = result["rounds"]
        self._entry: dict[str, Any] = result["analyses"][name]
        self._subject = subjects(result, terse=True)[name]

    def __getattr__(self, key: str) -> Any:
        entry = vars(self).get("_entry", {})
        if key not in entry:
            raise AttributeError(entry.get("refused", f"This fit has no {key!r}."))
        return entry[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entry]

    def __repr__(self) -> str:
        return terminal.as_text(terminal.analysis_view(self._subject))

    def summary(self) -> pd.DataFrame:
        """A row for each term."""
        table = pd.DataFrame.from_dict(self.coefficients, orient="index", dtype=float)
        return table.rename_axis("term")

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._entry)


class Result(Mapping[str, Fit]):
    """A plan's fits, by name."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self.rounds: int = document["rounds"]

    def __getitem__(self, name: str) -> Fit:
        return Fit(name, self._document)

    def __iter__(self) -> Iterator[str]:
        yield from self._document["analyses"]

    def __len__(self) -> int:
        return len(self._document["analyses"])

    def __repr__(self) -> str:
        return terminal.as_text(terminal.result_view(self._document))

    @property
    def warnings(self) -> list[str]:
        """Every analysis's warnings, and what a rehearsal's sites told their stewards."""
        return terminal.warnings_of(self._document)

    def to_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return copy.deepcopy(self._document)
