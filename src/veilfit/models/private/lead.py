"""The lead's half of a private regression: survey, search, and write up."""

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import listing
from veilfit.models.base import Entry, Lead
from veilfit.models.private.fit import Estimate, Search
from veilfit.models.private.intervals import precision
from veilfit.models.private.site import ROUNDS, PrivateSite
from veilfit.models.private.survey import Survey
from veilfit.models.regression.inference import wald_table
from veilfit.privacy.rules import Counts


class PrivateRegression(PrivateSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        survey = yield from self.survey(roster)
        sd = (yield from self.standard_deviations(survey, roster)) if self.analysis.l2 else None
        to_own = self.to_own_scale(self.leading, self.origin, self.scale)
        found = yield from Search(self, survey, roster, self.ridge(to_own, survey, sd)).run()
        known = precision(found, to_own, self._levers(to_own @ found.frame, survey))
        entry: Entry = self.write_up(to_own @ found.theta, survey, sd, roster)
        terms = entry["coefficients"]
        if known.errors is not None:
            entry["se_type"] = "cluster" if self.cluster else "robust" if self.robust else "model"
            tests = wald_table(to_own @ found.theta, known.errors, None)
            terms |= zip(self.names, tests, strict=True)
        withheld = [self.names[term] for term in np.flatnonzero(~known.supported)]
        terms |= {name: dict.fromkeys(terms[name]) for name in withheld}
        if self.pieces:
            entry |= {"method": "piecewise-exponential model", "pieces": self.pieces}
            entry["events"] = round(survey.rows * survey.centre[self.terms])
        return entry | {
            "solver": "newton",
            "iterations": sum(ROUNDS.values()),
            "converged": found.settled,
            "warnings": [self._why(withheld, found, survey)] if withheld else [],
        }

    def _levers(self, contrasts: Floats, survey: Survey) -> Floats:
        """How far a unit of each coefficient moves the linear predictor of those who inform it."""
        if self.kind == "linear":
            # Its information is the same at any linear predictor.
            return np.zeros(len(self.names))
        levers = 1.5 / np.linalg.norm(contrasts, axis=1)
        terms, slopes = slice(self.terms), slice(int(self.layout.intercept), None)
        # The frame makes too little of a column that is zero for nearly everyone.
        numeric = np.maximum(levers[slopes], survey.spread[terms] / 3)
        levers[slopes] = np.where(survey.two_valued[terms], 2 * self.scale, numeric)
        return np.asarray(levers)

    def _why(self, withheld: list[str], found: Estimate, survey: Survey) -> str:
        if found.tail.dominant:
            return (
                "The estimates are withheld: a few people with extreme values decide the exact "
                "fit, and epsilon must hide them. Take logarithms of skewed columns, or narrow "
                "their bounds."
            )
        if not found.settled:
            return (
                "The estimates are withheld: the fit had not come to rest when its rounds ran out. "
                "The usual cause is too few rows for this epsilon, or a term that separates the "
                "outcomes."
            )
        which = "" if withheld == self.names else f" for {listing(withheld, 20)}"
        return (
            f"The estimates are withheld{which}: there are too few rows for epsilon = "
            f"{self.spend.epsilon:g}. Among about {survey.people:,.0f} people, noise hides what "
            "the rows say. Use fewer terms, merge rare levels, take logarithms of skewed columns, "
            "drop collinear ones, narrow the bounds, or raise epsilon; `veilfit forecast` shows "
            "what to expect."
        )
