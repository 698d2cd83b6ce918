"""The table and the methods sentences of `by_site`, and the lines that its forest plot shares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from veilfit.analyses.regression.result import Meta
from veilfit.common.errors import listing
from veilfit.display import numbers
from veilfit.display.coefficients import CoefficientView
from veilfit.display.result import Estimate
from veilfit.display.table import TextTable

POOLED, PREDICTION = "Pooled (random effects)", "Prediction interval"


class Line(NamedTuple):
    label: str
    effect: Estimate
    text: str
    # Of a site that has an estimate: its share of the meta-analysis.
    weight: float | None = None

    @property
    def percent(self) -> str:
        return "" if self.weight is None else numbers.percent(100 * self.weight)


def site_lines(view: CoefficientView[Any]) -> list[Line]:
    meta: Meta = view.result.meta
    lines = []
    for site, own in view.result.by_site.items():
        weight = None
        if own.se and meta.se and meta.tau2 is not None:
            weight = meta.se**2 / (own.se**2 + meta.tau2)
        lines.append(Line(site, own, _effect(view, own), weight))
    return lines


def pooled_lines(view: CoefficientView[Any]) -> list[Line]:
    meta: Meta = view.result.meta
    if meta.estimate is None:
        return []
    range_ = Estimate(meta.estimate, None, meta.prediction_lower, meta.prediction_upper)
    limits = _effect(view, range_).partition("(")[2].rstrip(")")
    return [Line(POOLED, meta, _effect(view, meta), 1.0), Line(PREDICTION, range_, limits)]


def _effect(view: CoefficientView[Any], effect: Estimate) -> str:
    if effect.estimate is None:
        return "Withheld"
    shown = numbers.ratio if view.ratio else numbers.interval
    return shown(effect.estimate, effect.lower, effect.upper)


def title(view: CoefficientView[Any]) -> str:
    return f"{view.ratio or 'Coefficient'} for {view.labels.term(view.result.meta.term)}, by site"


def notes(view: CoefficientView[Any]) -> Iterator[str]:
    meta: Meta = view.result.meta
    if meta.i2 is not None and meta.q is not None:
        tau2 = numbers.number(meta.tau2) + " on the log scale" * bool(view.ratio)
        yield (
            f"Heterogeneity: I² = {100 * meta.i2:.0f}%; τ² = {tau2}; Q = "
            f"{numbers.fixed(meta.q, 2)} on {meta.sites - 1} df, {numbers.p_clause(meta.q_p)}. "
            "The 95% prediction interval is for the true effect at another such site."
        )
    if meta.sites < len(view.result.by_site):
        yield "A site that is withheld is left out of the pooling."


def site_tables(view: CoefficientView[Any]) -> list[TextTable]:
    if not view.result.by_site:
        return []
    header = ["Site", f"{view.ratio or 'Coefficient'} (95% CI)", "p", "Weight"]
    table = TextTable(header, [], list(notes(view)), key="by-site", title=title(view))
    for line in [*site_lines(view), *pooled_lines(view)]:
        table.add(line.label, line.text, numbers.p_value(line.effect.p), line.percent)
        figures = msgspec.to_builtins(line.effect) | view.ratios_of(line.effect)
        table.records.append({"site": line.label, **figures, "weight": line.weight})
    return [table]


def site_sentences(view: CoefficientView[Any]) -> Iterator[str]:
    if not (by_site := view.result.by_site):
        return
    term, also = (
        view.labels.term(view.result.meta.term),
        " also" * (not view.result.pooled_withheld),
    )
    yield f"Each site{also} fitted the model to its own rows, and gave its estimate for {term}."
    if view.result.meta.estimate is not None:
        yield (
            f"The {view.result.meta.sites} estimates were pooled by random-effects meta-analysis, "
            "with inverse-variance weights, the variance between sites by REML, and normal 95% "
            "confidence and prediction intervals."
        )
    if withheld := [site for site, own in by_site.items() if own.estimate is None]:
        yield f"No estimate could be shown for {listing(withheld, 30)}."
    if view.result.pooled_withheld:
        yield "The fit to all rows was withheld, since it would describe what was not shown."
