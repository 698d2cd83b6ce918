"""`study.sum`: one total, in the shape and with the labels that the function gave."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veilfit.analyses.custom.functions import Job, OpenTotal
from veilfit.analyses.custom.installed import as_reals
from veilfit.common.arrays import Floats
from veilfit.common.errors import VeilfitError
from veilfit.data.table import Table

_RESULT = "what the function returns"


class Summation(Job[Any]):
    def __init__(self, tables: Sequence[Table], fn: Callable[[pd.DataFrame], Any]) -> None:
        super().__init__(tables)
        # A site must know the length of its answer beforehand, so the function runs first.
        values = self.at_each_site(lambda rows: _checked(fn(rows)))
        self.like = values[0]
        labelled = (pd.Series, pd.DataFrame, dict)
        kinds = [f"a {type(v).__name__}" if isinstance(v, labelled) else "numbers" for v in values]
        self.require_alike(kinds, "The function returns", "Return the same at every site.")
        if isinstance(self.like, labelled):
            values = self._aligned([pd.Series(v) if isinstance(v, dict) else v for v in values])
        self.arrays = [np.asarray(value, np.float64) for value in values]
        self.require_alike(
            [array.shape for array in self.arrays],
            "The function returns the shape",
            "Return one shape, whatever the rows.",
        )

    def _aligned(self, values: list[Any]) -> list[Any]:
        """Sites may order their labels differently, as value_counts does."""
        for axis, labels in enumerate(values[0].axes):
            self.require_alike(
                [_sorted_like(labels, value.axes[axis]) for value in values],
                "The function returns the labels",
                "Give every site the same, as with .reindex(labels, fill_value=0).",
            )
        return [value.reindex_like(values[0]) for value in values]

    def site(self, site: int, query: Floats) -> Floats:
        return self.arrays[site]

    def lead(self, total: OpenTotal) -> Any:
        like, shape = self.like, self.arrays[0].shape
        opened = total([], self.arrays[0].size).reshape(shape)
        if isinstance(like, pd.DataFrame):
            return pd.DataFrame(opened, like.index, like.columns)
        if isinstance(like, pd.Series):
            return pd.Series(opened, like.index, name=like.name)
        if isinstance(like, dict):
            return dict(zip(like, opened.ravel().tolist(), strict=True))
        return opened if shape else float(opened)


def _checked(value: Any) -> Any:
    if isinstance(value, pd.Series | pd.DataFrame):
        if not all(labels.is_unique for labels in value.axes):
            raise VeilfitError("the function returns one label twice")
        return value.astype(float)
    if isinstance(value, Mapping):
        numbers = as_reals(list(value.values()), "the values of a dict")
        if numbers.ndim != 1:
            raise VeilfitError("the function returns a dict of arrays. Return one array")
        return dict(zip(value, numbers.tolist(), strict=True))
    return as_reals(value, _RESULT)


def _sorted_like(first: "pd.Index[Any]", labels: "pd.Index[Any]") -> list[str]:
    same = len(first) == len(labels) and first.isin(labels).all()
    return list(map(repr, (first if same else labels).tolist()))
