"""The keys of a family that may have random effects."""

from contextlib import suppress
from typing import Annotated, ClassVar

from pydantic import Field

from veilfit.analyses.regression.keys import GlmKeys
from veilfit.common.errors import PlanError
from veilfit.plan import syntax
from veilfit.plan.random_terms import SITE, random_terms

MOST_NODES = 25
# Any other key, such as a penalty, has no meaning in a mixed model or is not built for one.
_TAKEN = {
    "name",
    "model",
    "formula",
    "predictors",
    "subset",
    "weights",
    "max_iterations",
    "imputed_by",
}


class MixedKeys(GlmKeys):
    takes_random_terms: ClassVar[bool] = True
    reml: bool | None = None
    quadrature: Annotated[int, Field(ge=1, le=MOST_NODES)] | None = None

    @property
    def person_column(self) -> str | None:
        """The rules count a group within a site as one person, as they do a cluster."""
        # A broken formula is reported where its analysis is named.
        with suppress(PlanError):
            for term in random_terms(syntax.parse(self.formula)[1]) if "|" in self.formula else ():
                if term.group != SITE:
                    return term.group
        return self.cluster

    def require_fitting_keys(self) -> None:
        """Raises PlanError for a key that does not go with the random terms, or without any."""
        given = self.model_dump(exclude_defaults=True)
        if not (random := self.expanded.random):
            for key in given.keys() & {"reml", "quadrature"}:
                raise PlanError(f"{key} goes with a random term, such as (1 | site). Add one.")
            return
        taken = _TAKEN | {"reml" if self.model == "linear" else "quadrature"}
        for key, value in given.items():
            if key not in taken and (key, value) != ("robust", False):
                raise PlanError(
                    f"A {self.model} model with a random term, such as {random[0][0].typed}, "
                    f"takes no {key}. Remove one of the two."
                )
