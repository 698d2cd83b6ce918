"""From what a validation opened to its figures. Nothing here decides a query."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy import special

from veilfit.analyses.regression.by_site.meta import pool_estimates
from veilfit.analyses.regression.refitting.model import ValidatedRegression
from veilfit.analyses.regression.refitting.parts import Part, Parts
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.validation import figures, own_site, pairs
from veilfit.analyses.validation.binary import BinaryTotals
from veilfit.analyses.validation.result import AcrossSites, Calibration, Performance, Validation
from veilfit.analyses.validation.risk_groups import (
    NO_GROUPS,
    GroupTotals,
)
from veilfit.common.arrays import Floats
from veilfit.common.errors import listing
from veilfit.display.result import Estimate

# With fewer, the variance between sites is too uncertain to pool them by.
_LEAST_SITES = 5


class Refitted(NamedTuple):
    basis: Basis
    theta: Floats
    # Whether a term separates the outcomes, so that some scores have no finite value.
    separated: bool = False


@dataclass
class Measured:
    """What was opened."""

    model: ValidatedRegression
    parts: Parts | None
    # For each part, unless it has no fit.
    fits: list[Refitted | None] = field(default_factory=list)
    risks: BinaryTotals | None = None
    pair_sums: Floats | None = None
    groups: GroupTotals | None = None
    own: dict[str, Any] = field(default_factory=dict)

    @property
    def scored(self) -> list[tuple[Part, Refitted]]:
        """To drop a fold for its failure would flatter the others' figures."""
        if self.parts is None or not (self.model.by_site or all(self.fits)):
            return []
        return [(part, fit) for part, fit in zip(self.parts.parts, self.fits, strict=True) if fit]

    def write(self, result: RegressionResult) -> None:
        if self.groups:
            result.risk_groups, said = self.groups.write()
            result.warnings += said
        elif self.model.grouping and (self.scored or not self.parts):
            result.warnings.append(NO_GROUPS)
        if self.parts is None:
            return
        model, empty = self.model, own_site.withheld(self.model.layout.survival)
        found = Validation(by=model.keys.validate or "", **msgspec.structs.asdict(empty))
        result.validation, result.warnings = found, result.warnings + self.parts.warnings
        found.folds = None if model.by_site else len(self.parts.parts)
        if self.risks:
            result.warnings += self.risks.write(found)
        if self.pair_sums is not None:
            found.n, found.events = np.sum([p.counts[:2] for p, _ in self.scored], axis=0).tolist()
            found.concordance = figures.share_of_pairs(*pairs.concordance(self.pair_sums))
        if self.groups and result.risk_groups and model.calibrates:
            found.calibration = Calibration(at=self.groups.calibration(result.risk_groups))
        if model.by_site:
            finite = {model.site_names[p.units[0]] for p, fit in self.scored if not fit.separated}
            found.by_site = {
                name: own.performance(bool(model.keys.cluster), name in finite)
                if (own := self.own.get(name))
                else empty
                for name in model.site_names
            }
            found.across_sites = _across_sites(found.by_site)
        # The folds' fits share their rows, so such a test would find too much in noise.
        for area in filter(None, [found.auc, found.concordance]):
            area.p = None
        result.warnings += self._warnings(found)
        for site in (found.by_site or {}).values() if self.parts.hides_counts else ():
            site.n = site.events = None
            if site.calibration:
                site.calibration.bins = None

    def _warnings(self, found: Validation) -> list[str]:
        assert self.parts
        model, said = self.model, []
        every = list(zip(self.parts.parts, self.fits, strict=True))

        def without(parts: list[Part]) -> str:
            if not model.by_site:
                return f"{len(parts)} of the {len(every)} folds"
            return listing([model.site_names[unit] for part in parts for unit in part.units], 30)

        if failed := [part for part, fit in every if not fit]:
            whose = "their validation" if model.by_site else "the validation"
            said.append(
                f"Without {without(failed)} the model could not be fitted or did not converge, so "
                f"{whose} is withheld. Use fewer terms, a penalty or more max_iterations."
            )
        if separated := [part for part, fit in self.scored if fit.separated]:
            said.append(
                f"Without {without(separated)} a term separates the outcomes, so some scores are "
                "extreme, and a calibration that would rest on them is withheld. Merge rare "
                "levels, or set a penalty."
            )
        pairless = [
            name
            for name, own in (found.by_site or {}).items()
            if own.n and (area := own.auc or own.concordance) and area.estimate is None
        ]
        if pairless and model.layout.survival:
            said.append(
                f"No pair can be compared at {listing(pairless, 30)}: it has no concordance."
            )
        elif pairless:
            said.append(
                f"Every row at {listing(pairless, 30)} has the same outcome, so there is no AUC, "
                "calibration intercept or slope for it."
            )
        return said


def _across_sites(sites: dict[str, Performance]) -> AcrossSites | None:
    areas = (own.auc or own.concordance or Estimate() for own in sites.values())
    known = np.array([(own.estimate, own.se) for own in areas if own.se])
    if len(known) < _LEAST_SITES:
        return None
    area, se = known.T
    meta = pool_estimates("", np.asarray(special.logit(area)), se / (area * (1 - area)))
    on_logits = meta.estimate, meta.lower, meta.upper, meta.prediction_lower, meta.prediction_upper
    shares = special.expit(np.array(on_logits, np.float64)).tolist()
    return AcrossSites(len(known), meta.i2, *shares)
