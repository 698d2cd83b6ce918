"""A fit as a scikit-learn estimator. Users' pickles name this module and its classes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from veilfit.analyses import view_of
from veilfit.api.new_rows import predictions, source_columns
from veilfit.common.arrays import Array, Floats
from veilfit.common.errors import VeilfitError
from veilfit.display import mock
from veilfit.display.view import Document, View

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ImportError:
    raise VeilfitError(
        "to_sklearn needs scikit-learn. Install it with: pip install scikit-learn"
    ) from None


class StudyModel(BaseEstimator):  # type: ignore[misc]
    """`result` is a result.json with one analysis. A survival model predicts its risk score."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}({self._view.name!r} of {self.result['fingerprint'][:8]})"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Plain data alone, so that a later veilfit opens it."""
        return {key: value for key, value in super().__getstate__().items() if key != "_read"}

    def fit(self, X: Any = None, y: Any = None, **ignored: Any) -> "StudyModel":
        """Changes nothing, since the study fitted it. So a Pipeline can fit its earlier steps."""
        return self

    def predict(self, X: Any) -> Array:
        return self._predicted(X, None)

    @property
    def feature_names_in_(self) -> Array:
        return np.array(source_columns(self._view, self._view.predictors()), object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def _view(self) -> View[Any]:
        view: View[Any] | None = vars(self).get("_read")
        if view is None or view.document is not self.result:
            view = self._read = view_of(self.result, *self.result["analyses"])
        return view

    def _predicted(self, X: Any, type: str | None) -> Floats:
        if not isinstance(X, pd.DataFrame):
            if np.ndim(X) != 2 or np.shape(X)[1] != self.n_features_in_:
                raise VeilfitError(
                    "Give the model a DataFrame, or an array whose columns are its "
                    'feature_names_in_. In a Pipeline, call set_output(transform="pandas").'
                )
            X = pd.DataFrame(X, columns=self.feature_names_in_)
        return np.asarray(predictions(self._view, X, type, None), np.float64)


class StudyRegressor(RegressorMixin, StudyModel):  # type: ignore[misc]
    """It predicts the response's mean."""


class StudyClassifier(ClassifierMixin, StudyModel):  # type: ignore[misc]
    """Of two classes, `predict` gives the second where its probability is above `threshold`."""

    def __init__(self, result: dict[str, Any], threshold: float = 0.5) -> None:
        self.result, self.threshold = result, threshold

    @property
    def classes_(self) -> Array:
        """Sorted, as scikit-learn's measures expect."""
        return np.sort(self._view.classes or [])

    def predict_proba(self, X: Any) -> Floats:
        return self._chances(X)[:, np.argsort(self._view.classes or [])]

    def predict(self, X: Any) -> Array:
        """A row without a prediction gets NaN, or None where classes are text."""
        chances, classes = self._chances(X), np.array(self._view.classes)
        chosen = chances[:, 1] > self.threshold if len(classes) == 2 else chances.argmax(axis=1)
        found, lost = classes[chosen.astype(int)], np.isnan(chances[:, 0])
        nothing: Any = None if classes.dtype.kind == "U" else np.nan
        return np.where(lost, nothing, found) if lost.any() else np.asarray(found)

    def _chances(self, X: Any) -> Floats:
        """In the plan's order, in which the second of two classes is the event."""
        found = self._predicted(X, "response")
        return found if found.ndim == 2 else np.column_stack([1 - found, found])


def estimator_of(document: Document, name: str, threshold: float | None) -> StudyModel:
    entry = document["analyses"][name]
    kept = {key: document[key] for key in ("format", "veilfit", "fingerprint", "plan", "sites")}
    result = kept | {"analyses": {name: entry}}
    if mock.is_mock(document):
        warnings.warn(mock.WARNING, stacklevel=3)
    model = StudyModel(result)
    # A model that predicts nothing says so now, and not once it is deployed.
    model.predict(pd.DataFrame(columns=model.feature_names_in_, dtype=float))
    classes = model._view.classes
    if threshold is not None and not (len(classes or ()) == 2 and 0 <= threshold <= 1):
        raise VeilfitError("threshold is a probability from 0 to 1, for a model of two classes.")
    if classes:
        return StudyClassifier(result, 0.5 if threshold is None else threshold)
    return model if "Surv(" in (model._view.keys["formula"]) else StudyRegressor(result)
