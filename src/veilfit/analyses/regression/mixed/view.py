"""How random effects are shown, beside a regression's own tables and sentences."""

from collections.abc import Iterator
from typing import Any

from veilfit.analyses.regression.result import RandomEffects, RegressionResult
from veilfit.common.errors import listing
from veilfit.display import numbers
from veilfit.display.table import TextTable
from veilfit.display.view import View
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.random_terms import SITE

_SCALES = {
    "logistic": " It is on the log-odds scale, with π²/3 as the rows' own variance.",
    "poisson": " It is on the log scale, with log(1 + 1/mean count) as the rows' own variance.",
}


def random_tables(view: View[Any], result: RegressionResult) -> list[TextTable]:
    if not result.random:
        return []
    slopes = any(list(effects.sd) != [INTERCEPT] for effects in result.random.values())
    paired = any(len(effects.sd) > 1 for effects in result.random.values())
    header = ["Source", "SD", "Variance", *["Correlation"] * paired, "ICC"]
    table = TextTable(header, [], key="random", title="Random effects")
    for group, effects in result.random.items():
        title = "Site" if group == SITE else view.labels.column(group)
        blanks = [""] * (len(header) - 2)
        table.add(f"{title} (n = {effects.groups:,})", *blanks, numbers.fixed(effects.icc, 3))
        for place, (name, sd) in enumerate(effects.sd.items()):
            earlier = dict(zip(effects.sd, effects.correlation[place][:place], strict=False))
            shown = ", ".join("-" if r is None else numbers.fixed(r, 2) for r in earlier.values())
            table.add(view.labels.term(name), *_sizes(sd), *[shown] * paired, indent=True)
            record = {"group": group, "groups": effects.groups, "term": name, "sd": sd}
            correlations = {f"correlation with {other}": r for other, r in earlier.items()}
            table.records.append(record | {"icc": effects.icc} | correlations)
    if result.sigma is not None:
        table.add("Residual", *_sizes(result.sigma))
        table.records.append({"group": "residual", "groups": None, "term": "", "sd": result.sigma})
    if paired:
        table.notes.append("Correlations are with the group's effects above, in their order.")
    table.notes.append(
        "ICC: the intraclass correlation, of two rows of one group"
        + (" whose terms are at their means." if slopes else ".")
        + _SCALES.get(result.model, "")
    )
    return [table]


def _sizes(sd: float) -> tuple[str, str]:
    return numbers.number(sd), numbers.number(sd * sd)


def random_sentences(view: View[Any], result: RegressionResult) -> Iterator[str]:
    for group, effects in (result.random or {}).items():
        whose = f"the {effects.groups:,} sites"
        if group != SITE:
            whose = f"{effects.groups:,} groups of {view.labels.bare(group)} within the sites"
        yield f"Each of {whose} had {_described(view, effects)}."
    if result.random and result.model != "linear":
        yield (
            "Coefficients are conditional on the random effects, and their errors come from the "
            "Hessian over coefficients and variances together."
        )


def _described(view: View[Any], effects: RandomEffects) -> str:
    slopes = [view.labels.term(name) for name in effects.sd if name != INTERCEPT]
    parts = ["a random intercept"] * (INTERCEPT in effects.sd)
    if slopes:
        parts.append(f"{'random slopes' if slopes[1:] else 'a random slope'} for {listing(slopes)}")
    return " and ".join(parts)
