"""A result and its fits, as Python objects over the data of result.json."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pandas.api.types import is_scalar

from veilfit.analyses import view_of, views
from veilfit.analyses.trained.starts import Chosen
from veilfit.api.new_rows import predictions
from veilfit.common.errors import AnalysisRefused, VeilfitError, listing
from veilfit.display.flow import FlowView
from veilfit.display.view import Document, View
from veilfit.report import terminal
from veilfit.report.reading import read_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit:
    """One analysis. The keys of its entry in result.json are attributes: `fit.n`, `fit.loglik`."""

    def __init__(self, document: Document, name: str) -> None:
        self.name = name
        self.rounds: int = document["rounds"]
        self._document = document
        self._entry: dict[str, Any] = document["analyses"][name]

    def __getattr__(self, key: str) -> Any:
        entry = vars(self).get("_entry", {})
        if key not in entry:
            raise AttributeError(entry.get("refused", f"This fit has no {key!r}."))
        return entry[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entry]

    def __repr__(self) -> str:
        return terminal.as_text(
            terminal.analysis_view(view_of(self._document, self.name, terse=True))
        )

    def _repr_html_(self) -> str:
        return _notebook_view([view_of(self._document, self.name)])

    def summary(self) -> pd.DataFrame:
        """The main table, in full precision.

        A regression has a row for each term, with its hazard, odds or rate ratio; Kaplan-Meier
        curves have one for each step; and Table 1 has one for each statistic.
        """
        return self._view.summary()

    @property
    def flow(self) -> pd.DataFrame:
        """How many each eligibility criterion excluded and left. `plot("flow")` draws it."""
        return _flow(self._document)

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients, by their names. It is robust if their errors are."""
        return self._view.covariance()

    def contrast(self, weights: Mapping[str, float]) -> "pd.Series[float]":
        """A weighted sum of coefficients, with its error, interval and p-value, and its ratio."""
        return self._view.contrast(weights)

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the main figure, or another `kind` such as "cv", on `ax` or on a new figure."""
        from veilfit.display.render import plot

        found = {chart.key: chart for chart in self._view.plots()}
        if "flow" in self._document:
            found["flow"] = FlowView(self._document).chart()
        if not found:
            raise VeilfitError(f"Analysis {self.name!r} has nothing to plot. Use summary().")
        if kind is not None and kind not in found:
            raise VeilfitError(f"This fit has no plot {kind!r}. It has {', '.join(found)}.")
        return plot(replace(found[kind or next(iter(found))], words=self._view.characters), ax)

    def predict(
        self,
        new_rows: pd.DataFrame | Mapping[str, Any],
        type: str | None = None,
        times: Sequence[float] | None = None,
    ) -> Any:
        """A value for each row, or NaN where it has none. It runs here, and opens nothing.

        `type` is "response" (the default) or "link". For survival models it is "link" (the
        default), "risk", or "survival", which gives a column for each of `times`. For ordinal and
        multinomial models, "response" gives each level's probability.
        """
        if not isinstance(new_rows, pd.DataFrame | Mapping):
            raise VeilfitError("Give predict a DataFrame, or a dict of columns.")
        one_row = isinstance(new_rows, Mapping) and all(map(is_scalar, new_rows.values()))
        try:
            frame = pd.DataFrame([new_rows] if one_row else new_rows)
        except ValueError as error:
            raise VeilfitError(f"Give predict columns of one length ({error}).") from None
        return predictions(self._view, frame, type, times)

    def to_sklearn(self, threshold: float | None = None) -> Any:
        """A fitted scikit-learn estimator that takes a DataFrame. It can be pickled.

        A classifier's `predict` flags the rows whose probability is above `threshold`, or 0.5.
        """
        from veilfit.api.estimators import estimator_of

        return estimator_of(copy.deepcopy(self._view.document), self.name, threshold)

    def _as_start(self) -> Chosen:
        return Chosen(self._document, self.name)

    @cached_property
    def _view(self) -> View[Any]:
        if "refused" in self._entry:
            raise AnalysisRefused(self._entry["refused"])
        return view_of(self._document, self.name)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._entry)


class Fits(Mapping[str, Fit]):
    """A plan's fits, by name."""

    def __init__(self, document: dict[str, Any], notes: Sequence[str] = ()) -> None:
        """`notes` are those that a private rehearsal keeps out of its document."""
        self._document = document
        self._notes = notes
        self.rounds: int = document["rounds"]

    def __getitem__(self, name: str) -> Fit:
        return Fit(self._document, name)

    def __iter__(self) -> Iterator[str]:
        yield from self._document["analyses"]

    def __len__(self) -> int:
        return len(self._document["analyses"])

    def __repr__(self) -> str:
        return terminal.as_text(terminal.result_view(self._document))

    def _repr_html_(self) -> str:
        return _notebook_view(views(self._document).values())

    @property
    def flow(self) -> pd.DataFrame:
        """How many each eligibility criterion excluded and left."""
        return _flow(self._document)

    @property
    def warnings(self) -> list[str]:
        """Every analysis's warnings, and what a rehearsal's sites told their stewards."""
        return [*self._notes, *terminal.warnings_of(self._document)]

    def to_sklearn(self, threshold: float | None = None) -> Any:
        """That of the plan's one analysis. With several, name one: `fits[name].to_sklearn()`."""
        if len(self) > 1:
            raise VeilfitError(
                f"The result has the analyses {listing(list(map(repr, self)))}. Name one, as in "
                f"result[{next(iter(self))!r}].to_sklearn()."
            )
        return next(iter(self.values())).to_sklearn(threshold)

    def to_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return copy.deepcopy(self._document)


def load(path: str | os.PathLike[str]) -> Fits:
    """The fits of a result.json, as `study.run` gives them."""
    return Fits(read_result(Path(path)))


def _flow(document: Document) -> pd.DataFrame:
    if "flow" not in document:
        raise VeilfitError("A flow needs eligibility criteria, and an analysis without epsilon.")
    return pd.DataFrame(FlowView(document).table().records).set_index("step").astype("Int64")


def _notebook_view(shown: Iterable[View[Any]]) -> str:
    from veilfit.report.html import render_page
    from veilfit.report.outline import analysis_section

    return render_page("notebook.html", sections=list(map(analysis_section, shown)))
