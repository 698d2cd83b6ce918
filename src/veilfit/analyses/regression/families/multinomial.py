"""Multinomial logistic regression. Each level is compared with the first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np
from scipy import special

from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.categorical import Categorical
from veilfit.analyses.regression.family import Fit, Pooled
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import RowTerms
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis, Block
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.display.coefficients import Line
from veilfit.display.result import Estimate, Part
from veilfit.numerics import exact
from veilfit.plan.columns import Dictionary
from veilfit.plan.layout import INTERCEPT

if TYPE_CHECKING:
    import pandas as pd


class MultinomialKeys(RegressionKeys):
    outcome: ClassVar = "unordered"


class Comparison(Part):
    coefficients: dict[str, Estimate]


class MultinomialResult(RegressionResult, kw_only=True):
    """`coefficients` are named as in "level:term", and `outcomes` holds them again by level."""

    levels: list[str] | None = None
    outcomes: dict[str, Comparison] | None = None


class Multinomial(Categorical):
    result_type = MultinomialResult

    def __init__(self, keys: MultinomialKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.predictors = len(self.levels) - 1
        if self.layout.offsets:
            raise PlanError("A multinomial model takes no offset(). Make it a plain term.")
        if not self.layout.intercept:
            self.require_terms(self.layout)

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        log_chance = special.log_softmax(np.vstack([np.zeros(len(rows.y)), eta]), axis=0)
        observed = rows.y == np.arange(len(self.levels))[:, None]
        chance = np.exp(log_chance[1:])
        curvature = chance[:, None] * (np.eye(len(eta))[:, :, None] - chance)
        return RowTerms(-(log_chance * observed).sum(axis=0), chance - observed[1:], curvature)

    def null_start(self, basis: Basis, pooled: Pooled) -> Floats:
        start, shares = np.zeros((self.predictors, len(basis.terms))), self.shares(pooled)
        start[:, : self.layout.intercept] = exact.log(shares[1:] / shares[0])[:, None]
        return start.ravel()

    def coefficient_names(self, terms: list[str]) -> list[str]:
        return [f"{level}:{term}" for level in self.levels[1:] for term in terms]

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        flat, size = list(result.coefficients.items()), len(result.coefficients) // self.predictors
        result.levels, result.outcomes = list(self.levels), {}
        for place, level in enumerate(self.levels[1:]):
            own = flat[place * size : (place + 1) * size]
            result.outcomes[level] = Comparison({n.removeprefix(f"{level}:"): e for n, e in own})


class MultinomialView(RegressionView[MultinomialResult]):
    title, ratio, result_type = "Multinomial logistic regression", "Odds ratio", MultinomialResult

    @property
    def outcomes(self) -> dict[str, Comparison]:
        return self.result.outcomes or {}

    def _level(self, level: str) -> str:
        return self.labels.level(self.keys["formula"].partition("~")[0].strip().strip("`"), level)

    @property
    def _reference(self) -> str:
        return self._level((self.result.levels or [""])[0])

    def is_intercept(self, term: str | None) -> bool:
        return any(term == f"{level}:{INTERCEPT}" for level in self.outcomes)

    def label_of(self, term: str) -> str:
        level = next(level for level in self.outcomes if term.startswith(f"{level}:"))
        return f"{self._level(level)}: {self.labels.term(term.removeprefix(f'{level}:'))}"

    def lines(self) -> Iterator[Line]:
        for level, own in self.outcomes.items():
            yield Line(f"{self._level(level)} against {self._reference}")
            heading = ""
            for line in self.lines_of(own.coefficients):
                # There is one level of indentation, so a factor's name joins its levels.
                if line.term is None:
                    heading = f"{line.label}: "
                else:
                    label = heading * line.indent + line.label
                    yield Line(label, f"{level}:{line.term}", True, line.reference)

    def own_sentences(self) -> Iterator[str]:
        yield f"Each level of {self.outcome()} was compared with {self._reference}."

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        from veilfit.analyses.regression.predict import linear_predictor

        kind = self.prediction_type(type, times, "response", "link")
        etas = [np.zeros(len(rows))]
        for level, own in self.outcomes.items():
            separated = [name.removeprefix(f"{level}:") for name in self.result.separated or ()]
            alone = msgspec.structs.replace(
                self.result, coefficients=own.coefficients, separated=separated
            )
            etas.append(linear_predictor(self, alone, rows).eta)
        if kind == "link":
            return pd.DataFrame(np.transpose(etas[1:]), rows.index, list(self.outcomes))
        return pd.DataFrame(special.softmax(etas, axis=0).T, rows.index, self.result.levels)


KIND = family_kind(MultinomialKeys, Multinomial, MultinomialView)
