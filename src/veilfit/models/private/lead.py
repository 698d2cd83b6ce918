"""The lead's half of a private regression: survey, search, and write up."""

import numpy as np

from veilfit.errors import listing
from veilfit.models.base import Entry, Lead
from veilfit.models.private.fit import Estimate, Search
from veilfit.models.private.site import ROUNDS, PrivateSite
from veilfit.models.private.survey import Survey
from veilfit.models.regression.inference import wald_table
from veilfit.privacy.rules import Counts

_NO_INTERVAL = dict.fromkeys(("se", "lower", "upper", "p"))


class PrivateRegression(PrivateSite):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        survey = yield from self.survey(roster)
        sd = (yield from self.standard_deviations(survey, roster)) if self.analysis.l2 else None
        to_own = self.to_own_scale(self.leading, self.origin, self.scale)
        search = Search(self, survey, roster, self.ridge(to_own, survey, sd))
        found = yield from search.run()
        hidden, whole = (np.diag(to_own @ m @ to_own.T) for m in (found.hidden, found.whole))
        # Noise tilts a hidden direction towards every term, so a small share says nothing.
        doubtful = [self.names[term] for term in np.flatnonzero(hidden > whole / 2)]
        entry: Entry = self.write_up(to_own @ found.theta, survey, sd, roster) | {
            "solver": "newton",
            "iterations": sum(ROUNDS.values()),
            "converged": found.settled,
            "warnings": self.warnings(found, survey, doubtful),
        }
        if found.covariance is not None:
            entry["se_type"] = "cluster" if self.cluster else "robust" if self.robust else "model"
            errors = np.sqrt(np.diag(to_own @ found.covariance @ to_own.T))
            tests = wald_table(to_own @ found.theta, errors, None)
            for (name, term), test in zip(entry["coefficients"].items(), tests, strict=True):
                usable = found.settled and name not in doubtful
                term |= test if usable else _NO_INTERVAL
        if self.pieces:
            entry |= {"method": "piecewise-exponential model", "pieces": self.pieces}
            entry["events"] = round(survey.rows * survey.centre[self.terms])
        return entry

    def warnings(self, found: Estimate, survey: Survey, doubtful: list[str]) -> list[str]:
        said = []
        lost = "The estimates may be far off"
        if found.covariance is not None:
            lost = "The intervals are withheld, and the estimates may be far off"
        if doubtful:
            which = "" if doubtful == self.names else f" for {listing(doubtful, 20)}"
            said.append(
                f"{lost}{which}: there are too few rows for epsilon = {self.spend.epsilon:g}. "
                f"Among about {survey.people:,.0f} people, noise hides what the rows say. Use "
                "fewer terms, merge rare levels, drop collinear columns, narrow the bounds, or "
                "raise epsilon; `veilfit forecast` shows what to expect."
            )
        if not found.settled:
            said.append(
                f"{lost}: the fit had not come to rest when its rounds ran out. Too few rows for "
                "this epsilon, or a term that separates the outcomes, is the usual cause."
            )
        if found.clipped > 0.01:
            said.append(
                f"About {found.clipped:.0%} of people have outlying residuals, which were clipped. "
                "The fit leans away from them, unlike the exact one. Consider transforming the "
                "response."
            )
        if getattr(self.analysis, "baseline", None) == "site":
            said.append(
                "With epsilon all sites share one baseline hazard, so the hazard ratios are not "
                'adjusted for the site. Set baseline = "shared" to accept that.'
            )
        return said
