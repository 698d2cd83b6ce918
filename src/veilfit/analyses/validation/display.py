"""How a validation and risk groups are shown, as part of any analysis's view."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import msgspec

from veilfit.analyses.km.view import KmView
from veilfit.analyses.operating_points.view import ESTIMATED, points_table, precision_recall_chart
from veilfit.analyses.validation import charts
from veilfit.analyses.validation.charts import NARROW_SQUARE, SQUARE
from veilfit.analyses.validation.result import (
    AcrossSites,
    Calibration,
    Performance,
    RiskGroups,
    Validation,
)
from veilfit.display import numbers, survival
from veilfit.display.result import UNSET, Estimate, known
from veilfit.display.style import LINE_HEIGHT, Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View, by_row

_WITHHELD = "Withheld"
_LABELS = {
    "auc": "AUC",
    "concordance": "Concordance",
    "brier": "Brier score",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}
_MOST_SITES_DRAWN, _MOST_TIMES_DRAWN = 50, 3


@dataclass
class PredictionDisplay:
    view: View[Any]
    found: Performance | None
    groups: RiskGroups | None

    @property
    def by(self) -> str | None:
        """None for a score that was not fitted here, or is not validated."""
        return self.found.by if isinstance(self.found, Validation) else None

    @property
    def sites(self) -> dict[str, Performance]:
        return (self.found.by_site if isinstance(self.found, Validation) else None) or {}

    @property
    def across(self) -> AcrossSites | None:
        return self.found.across_sites if isinstance(self.found, Validation) else None

    @property
    def calibration(self) -> Calibration:
        return (self.found and self.found.calibration) or Calibration()

    @property
    def _scores(self) -> str:
        """Where each row's score comes from, as the end of a sentence."""
        if self.by:
            return f", each from the fit without its {self.by.removesuffix('s')}"
        return "" if self.found else ", from the fit to the same rows, which flatters the model"

    def tables(self) -> list[TextTable]:
        found = [self._measures(self.found)] if self.found else []
        if points := self.found and known(self.found.operating_points):
            found.append(points_table(points))
        found += [self._by_site()] if self.sites else []
        found += [self._at_times()] if self.calibration.at else []
        note = f"Equal groups of the scores{self._scores}."
        for table in self._curves.tables() if self._curves else ():
            key, title = f"risk-groups-{table.key}", f"{table.title}, by risk group"
            found.append(replace(table, key=key, title=title, notes=[note, *table.notes]))
        return found

    def _measures(self, found: Performance) -> TextTable:
        title = {"folds": "Cross-validated performance", "sites": "Performance at left-out sites"}
        table = TextTable(
            ["Measure", "Estimate (95% CI)"],
            [],
            key="validation",
            title=title.get(self.by or "", "Performance of the score"),
        )
        for key, own in _estimates(found).items():
            table.add(_LABELS[key], _cell(key, own))
            table.records.append({"measure": key, **msgspec.to_builtins(own)})
        if (average := known(found.average_precision)) is not None:
            table.add("Average precision", numbers.number(average))
            table.records.append({"measure": "average_precision", "estimate": average})
            table.notes.append(ESTIMATED)
        if self.by and found.n:
            table.notes.append(f"The scores of {found.n:,} rows{self._scores}.")
        if found.concordance:
            table.notes.append("Pairs are compared within a site and stratum.")
        else:
            table.notes.append("Ideally the calibration intercept is 0 and the slope is 1.")
        if (error := known(found.auc_error)) is not None:
            table.notes.append(
                f"Binning the risks can have moved the AUC by at most {_rounded_up(error)}."
            )
        return table

    def _by_site(self) -> TextTable:
        keys = list(_estimates(next(iter(self.sites.values()))))
        titles = [_LABELS[key] + " (95% CI)" * (key != "brier") for key in keys]
        table = TextTable(
            ["Site", "N", "Events", *titles],
            [],
            ["Each site tests the model that was fitted to the others, on its own rows."],
            key="validation-by-site",
            title="Performance at each left-out site",
        )
        for name, own in self.sites.items():
            sizes, estimates = {"n": known(own.n), "events": known(own.events)}, _estimates(own)
            cells = [_cell(*pair) for pair in estimates.items()]
            counts = [numbers.count(size) if own.n else _WITHHELD for size in sizes.values()]
            table.add(name, *([*counts, *cells] if _is_shown(own) else [_WITHHELD]))
            record: Record = {"site": name, **sizes}
            for key, estimate in estimates.items():
                record[key] = estimate.estimate
                for part in ("se", "lower", "upper") * (key != "brier"):
                    record[f"{key}_{part}"] = getattr(estimate, part)
            table.records.append(record)
        table.notes.extend(self._across_sentences(keys[0]))
        if not all(own.n for own in self.sites.values()):
            table.notes.append(
                "Withheld: the site is below the rules, hides one that is, or has no fit."
            )
        return table

    def _across_sentences(self, key: str) -> Iterator[str]:
        if own := self.across:
            pooled = _cell(key, Estimate(own.estimate, None, own.lower, own.upper))
            yield (
                f"Pooled over {own.sites} sites with random effects, the {_word(key)} is {pooled}; "
                f"I² = {100 * (own.i2 or 0):.0f}%, and the 95% prediction interval for a new site "
                f"is {own.prediction_lower:.3f} to {own.prediction_upper:.3f}."
            )

    def _at_times(self) -> TextTable:
        rows = by_row(self.calibration.at)
        table = TextTable(
            [survival.time_label(self.view), "Predicted risk", "Observed risk (95% CI)"],
            [],
            [
                f"The mean of a group's predicted risks{self._scores}, beside one minus its "
                "Kaplan-Meier estimate. That is withheld within steps that were merged."
            ],
            key="calibration-by-time",
            title="Calibration by risk group",
            records=rows,
        )
        for row in rows:
            if row["group"] == 1:
                table.add(numbers.plain(row["time"]))
            shares = {"survival": row["predicted"], "lower": None, "upper": None}
            cells = map(survival.percent_cell, (shares, row | {"survival": row["observed"]}))
            table.add(self._group_name(row["group"]), *cells, indent=True)
        return table

    def _group_name(self, number: int) -> str:
        last = len(self.groups.curves) if self.groups else 0
        return f"Group {number}" + {1: " (lowest risk)", last: " (highest risk)"}.get(number, "")

    @cached_property
    def _curves(self) -> KmView | None:
        """The groups as a Kaplan-Meier analysis of their own."""
        if not (groups := self.groups):
            return None
        view, curves = self.view, msgspec.to_builtins(groups.curves)
        entry: Record = {
            "model": "km",
            "logrank": None,
            "stratified_by": [],
            "merged": groups.merged,
        }
        entry["curves"] = {
            self._group_name(int(name)): own | {"rmst": None} for name, own in curves.items()
        }
        keys = {"name": view.name, "formula": view.keys["formula"], "grid": groups.grid}
        plan = {**view.plan, "analysis": [keys]}
        return KmView(view.name, {**view.document, "plan": plan, "analyses": {view.name: entry}})

    def charts(self) -> list[Chart]:
        found = [*self._binary_charts(), *self._site_charts()]
        for chart in self._curves.charts() if self._curves else ():
            caption = f"Equal groups of the scores{self._scores}. {chart.caption}"
            found.append(replace(chart, key="risk-groups", caption=caption))
        if at := self.calibration.at:
            rows = (row for row in by_row(at) if None not in (row["predicted"], row["observed"]))
            if times := sorted({row["time"] for row in rows}):
                stride = -(-len(times) // _MOST_TIMES_DRAWN)
                names = {t: survival.duration(self.view, t) for t in times[::-stride][::-1]}
                caption = (
                    f"Calibration: each risk group's mean predicted risk{self._scores}, against "
                    "its observed risk with a 95% confidence interval. The dashed line is ideal."
                )
                draw = partial(charts.calibration_at_times, at, names)
                found.append(Chart("calibration", caption, draw, SQUARE, NARROW_SQUARE))
        return found

    def _binary_charts(self) -> Iterator[Chart]:
        if not (self.found and (bins := known(self.calibration.bins))):
            return
        limits = ", with 95% Wilson intervals" * (bins.lower[0] is not None)
        caption = (
            f"Calibration in {numbers.counted(len(bins.n), 'bin')} of the predicted risks"
            f"{self._scores}{limits}. The dashed line is ideal."
        )
        yield Chart(
            "calibration", caption, partial(charts.calibration, bins), SQUARE, NARROW_SQUARE
        )
        if points := known(self.found.operating_points):
            dots = "The dots are exact, and lines only join them."
            area = f"The AUC is {_cell('auc', self.found.auc or Estimate())}."
            caption = f"ROC curve of the predicted risks{self._scores}. {area} {dots}"
            yield Chart("roc", caption, partial(charts.roc, points), SQUARE, NARROW_SQUARE)
            caption = f"Decision curve: the net benefit of treating those above a threshold. {dots}"
            draw = partial(charts.decision_curve, points, sum(bins.events) / sum(bins.n))
            yield Chart("decision", caption, draw, (4.4, 3.0))
            average = known(self.found.average_precision)
            yield precision_recall_chart(points, average, f"the predicted risks{self._scores}")

    def _site_charts(self) -> Iterator[Chart]:
        key = "concordance" if self.found and self.found.concordance else "auc"
        estimates = {name: getattr(own, key) for name, own in self.sites.items()}
        lines = [(name, own, _cell(key, own)) for name, own in estimates.items() if own.estimate]
        caption = (
            f"Each site's {_word(key)}, with its 95% confidence interval, under the model that was "
            "fitted to the other sites."
        )
        if len(drawn := lines[:_MOST_SITES_DRAWN]) < len(estimates):
            caption += f" Of {len(estimates)} sites, {len(drawn)} are drawn; the table lists all."
        if pooled := self.across:
            own = Estimate(pooled.estimate, None, pooled.lower, pooled.upper)
            drawn.append(("Pooled", own, _cell(key, own)))
            caption += " The diamond is their pooling, and its thin line the prediction interval."
        if drawn:
            height = 1.4 * LINE_HEIGHT * (len(drawn) + 0.2) / 72
            draw = partial(charts.site_forest, drawn, self.across, _LABELS[key])
            yield Chart("sites", caption, draw, (3.1, height), (2.0, height))

    def records(self) -> dict[str, list[Record]]:
        of_sites = (
            (name, known(own.calibration and own.calibration.bins))
            for name, own in self.sites.items()
        )
        return {
            "calibration-bins": by_row(known(self.calibration.bins)),
            "calibration-bins-by-site": [
                {"site": n, **row} for n, own in of_sites for row in by_row(own)
            ],
            "risk-groups-curves": self._curves.records()["curves"] if self._curves else [],
        }

    def sentences(self) -> Iterator[str]:
        if isinstance(self.found, Validation):
            yield from self._refit_sentences(self.found)
        if self.found and self.found.concordance:
            yield (
                "Discrimination was measured by Harrell's concordance among pairs within a site "
                "and stratum, with a standard error by the infinitesimal jackknife."
            )
        elif self.found:
            yield from self._binary_sentences(self.found)
        if self.across:
            yield "The sites' own discrimination was pooled on the log-odds scale, by REML."
        if self.by:
            yield "The validation's intervals take the scores as given, and ignore how fits vary."
        if self.groups:
            step, end = (survival.duration(self.view, self.groups.grid[k]) for k in ("step", "end"))
            yield (
                f"The scores{self._scores}{',' * bool(self._scores)} were split into "
                f"{len(self.groups.curves)} groups of about equal size, whose survival was "
                f"estimated by the Kaplan-Meier method in steps of {step}, up to {end}."
            )
        if self.calibration.at:
            yield "Calibration compared each group's mean predicted risk with that estimate."

    def _refit_sentences(self, found: Validation) -> Iterator[str]:
        keys = self.view.keys
        steps = ["screening"] * bool(self.view.entry.get("screened_from"))
        steps += ["the choice of l1"] * isinstance(keys.get("l1"), str)
        repeated = f", {' and '.join(steps)} included" * bool(steps)
        if found.by == "sites":
            shown = sum(map(_is_shown, self.sites.values()))
            which = "each site" if shown == len(self.sites) else f"each of {shown} sites"
            yield (
                f"In internal-external cross-validation {which} was left out in turn, and scored "
                f"by the model fitted to the others. Each fit repeated the procedure{repeated}."
            )
            if shown < len(self.sites):
                whole = found.n == self.view.result.n
                fate = "were left out together" if whole else "are not in the validation"
                yield f"The other sites' figures were withheld, and their rows {fate}."
        else:
            yield (
                f"In {found.folds}-fold cross-validation each fold was scored by the model fitted "
                f"to the others. Each fit repeated the procedure{repeated}."
            )
        if self.view.entry.get("knots"):
            yield "The knots were kept from the fit to all rows."
        if keys.get("baseline") == "shared":
            yield "To keep small counts closed, these fits were stratified by site."
            if self.calibration.at:
                yield (
                    "For absolute risks each took the baseline's shape from all rows, rising "
                    "evenly within merged steps, and its level from its own rows."
                )

    def _binary_sentences(self, found: Performance) -> Iterator[str]:
        if (error := known(found.auc_error)) is not None:
            interval = "its interval uses an approximation to DeLong's variance from wider bins"
            if self.view.keys.get("cluster"):
                interval = "it has no interval, since rows are clustered"
            yield (
                f"The pooled AUC was computed from bins of at least {self.view.min_cell} people, "
                f"which can have moved it by at most {_rounded_up(error)}; {interval}."
            )
        if self.sites:
            yield "Each site computed its own AUC exactly, with DeLong's variance."
        yield (
            "The calibration slope is that of a logistic regression of the outcome on the "
            "predicted log-odds. The calibration intercept is that regression's, with the slope "
            "held at 1."
        )


def _estimates(found: Performance) -> dict[str, Estimate]:
    line = found.calibration or Calibration()
    given = {
        "auc": found.auc,
        "concordance": found.concordance,
        "brier": None if found.brier is UNSET else Estimate(found.brier),
        "calibration_intercept": known(line.intercept),
        "calibration_slope": known(line.slope),
    }
    return {key: own for key, own in given.items() if own is not None}


def _is_shown(own: Performance) -> bool:
    return bool(own.n) or any(found.estimate is not None for found in _estimates(own).values())


def _word(key: str) -> str:
    return "AUC" if key == "auc" else key


def _cell(key: str, own: Estimate) -> str:
    if own.estimate is None:
        return _WITHHELD
    if key == "brier":
        return numbers.number(own.estimate)
    decimals = 2 if key.startswith("calibration") else 3
    shown = [
        numbers.fixed(v, decimals) for v in (own.estimate, own.lower, own.upper) if v is not None
    ]
    return "{} ({} to {})".format(*shown) if shown[1:] else shown[0]


def _rounded_up(error: float) -> str:
    return numbers.fixed(max(error + 0.0000499, 0.0001), 4)
