"""What a site says under its own name, of the fit that left it out."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from veilfit.analyses import bins
from veilfit.analyses.validation import figures, pairs, sums
from veilfit.analyses.validation.calibration import calibrate
from veilfit.analyses.validation.result import Calibration, Performance
from veilfit.analyses.validation.scorer import Scored, Scorer
from veilfit.common.arrays import Floats, Ints
from veilfit.display.result import UNSET, Estimate
from veilfit.sums import Counts, Indices, NamedSum, PerSite, Reals, SiteContext
from veilfit.sums.asking import at_once, without_rounds
from veilfit.sums.model import HasDesign

_BINS = 10


class _OwnFigures(NamedSum[Any], frozen=True):
    scorer: Scorer
    # Those whose figures are shown.
    sites: Annotated[Ints, Indices("shown", below="roster")]

    def own_part(self, model: Any, rows: HasDesign, site: SiteContext) -> Any:
        if site.number - 1 not in self.sites or not model.may_be_named(rows):
            return None
        return self.of_own_rows(model, rows, self.scorer.apply(model, rows, site))

    def of_own_rows(self, model: Any, rows: HasDesign, scored: Scored) -> Any:
        raise NotImplementedError


class _Estimates(NamedTuple):
    """Sums hold no NaN, so a figure that does not exist is marked."""

    # An estimate and its variance in each row.
    values: Annotated[Floats, Reals("estimates", 2)]
    exists: Annotated[Ints, Counts("estimates", 2)]

    @classmethod
    def of(cls, values: Any) -> "_Estimates":
        exists = np.abs(values) < 1e12
        return cls(np.where(exists, values, 0), exists.astype(np.int64))

    def read(self) -> Floats:
        return np.where(self.exists, self.values, np.nan)


class OwnRisks(_OwnFigures, frozen=True):
    opens = (
        "each site's own AUC, Brier score, and calibration intercept and slope; and its rows, "
        "events and summed risks in up to ten bins, each with none or min_cell people of a class"
    )
    # Those of the pooled bins, from which the site's own keep their distance.
    pooled_edges: Annotated[Floats, Reals("edges")]

    class Own(NamedTuple):
        # The AUC, the calibration intercept and the calibration slope.
        estimates: Annotated[_Estimates, _Estimates]
        errors: Annotated[float, Reals()]
        counts: Annotated[Ints, Counts(2, _BINS)]
        risks: Annotated[Floats, Reals(_BINS)]

        def performance(self, clustered: bool, calibrates: bool) -> Performance:
            area, *line = self.estimates.read()
            intercept, slope = (figures.wald(*pair) if calibrates else Estimate() for pair in line)
            used, n = self.counts.any(axis=0), int(self.counts.sum())
            shown = figures.calibration_bins(self.counts[:, used], self.risks[used], not clustered)
            return Performance(
                n=n,
                events=int(self.counts[1].sum()),
                auc=figures.share_of_pairs(*area),
                brier=self.errors / n,
                calibration=Calibration(intercept, slope, shown),
            )

    total = PerSite(Own)

    def sizes(self, model: Any) -> dict[str, int]:
        return {"estimates": 3}

    def of_own_rows(self, model: Any, rows: HasDesign, scored: Scored) -> Own:
        whole, estimates = (
            sums.SquaredErrors(self.scorer).of_scores(scored),
            np.full((3, 2), np.nan),
        )
        if (classes := whole.counts[0]).all():
            estimates[0] = _exact_auc(scored)
            estimates[1:] = without_rounds(
                calibrate(lambda line: at_once(sums.calibration_score(scored, line)), classes)
            )
        # The pooled bins may be this site's alone, and two sets of them would subtract.
        edges = (
            self._own_edges(scored, model.rules.min_cell) if self.sites[1:].size else np.zeros(0)
        )
        spare = 0, _BINS - 1 - len(edges)
        counts = np.pad(scored.counted_by_class(edges)[0], ((0, 0), spare))
        risks = np.pad(sums.summed_risks(scored, edges), spare)
        return self.Own(_Estimates.of(estimates), whole.errors, counts, risks)

    def _own_edges(self, scored: Scored, min_cell: int) -> Floats:
        """Near its deciles. Beside a pooled edge, subtraction could show the people between."""
        people = np.sort(bins.middle_scores(scored.scores, scored.person))
        cuts = np.flatnonzero(np.diff(people) > 0) + 1
        for taken in (
            np.searchsorted(people, self.pooled_edges, side="right") if min_cell > 1 else ()
        ):
            cuts = cuts[np.abs(cuts - taken) >= min_cell]
        if not len(cuts):
            return np.zeros(0)
        wanted = np.arange(1, _BINS) * len(people) / _BINS
        edges = np.unique(people[cuts[np.abs(cuts - wanted[:, None]).argmin(axis=1)] - 1])
        rows, counted = scored.counted_by_class(edges)
        return np.asarray(edges[bins.merged_ends(rows, counted, min_cell)[:-1]])


class OwnConcordance(_OwnFigures, frozen=True):
    opens = "each site's own concordance, with its standard error"

    class Own(NamedTuple):
        estimates: Annotated[_Estimates, _Estimates]
        rows: Annotated[int, Counts()]
        events: Annotated[int, Counts()]

        def performance(self, clustered: bool, calibrates: bool) -> Performance:
            found = figures.share_of_pairs(*self.estimates.read()[0])
            return Performance(n=self.rows, events=self.events, concordance=found)

    total = PerSite(Own)

    def sizes(self, model: Any) -> dict[str, int]:
        return {"estimates": 1}

    def of_own_rows(self, model: Any, rows: HasDesign, scored: Scored) -> Own:
        found = pairs.concordance(pairs.pair_sums(rows.design, scored))
        return self.Own(_Estimates.of([found]), len(scored.y), int(scored.y.sum()))


def withheld(survival: bool) -> Performance:
    """The same keys, with null for every figure."""
    return Performance(
        n=None,
        events=None,
        auc=None if survival else Estimate(),
        brier=UNSET if survival else None,
        concordance=Estimate() if survival else None,
        calibration=None if survival else Calibration(Estimate(), Estimate(), None),
    )


def _exact_auc(scored: Scored) -> tuple[float, float]:
    """With DeLong's variance, in which a cluster's rows are taken together."""
    distinct, place = np.unique(scored.scores, return_inverse=True)
    y = scored.y.astype(np.int64)
    counts = np.array([np.bincount(place[y == c], minlength=len(distinct)) for c in (0, 1)], float)
    placed = figures.placements(counts)[y, place]
    area = float(placed[y == 1].mean())
    if scored.person is None:
        return area, figures.delong_variance(counts)
    (influence,) = scored.by_person(((placed - area) / counts.sum(axis=1)[y])[None])
    people = len(np.unique(scored.person))
    return area, float(influence @ influence) * people / (people - 1)
