"""The table and the methods sentence of restricted mean survival."""

from collections.abc import Iterator

import msgspec

from veilfit.analyses.km.result import KmResult, MeanDifference, RestrictedMean
from veilfit.display import numbers, survival
from veilfit.display.table import TextTable
from veilfit.display.view import View

_LIMITS = ("se", "lower", "upper")


def sentences(view: View[KmResult]) -> Iterator[str]:
    if _has_estimates(view.result):
        differences = view.result.rmst_differences.values()
        tested = any(difference.p is not None for difference in differences)
        yield (
            f"Restricted mean survival is the area under the curve up to {_end(view)} "
            f"{_unit(view)}{', and its differences were tested by Wald tests' * tested}."
        )


def table(view: View[KmResult]) -> TextTable:
    result = view.result
    header = ["Group", "Restricted mean (95% CI)"]
    header += ["Difference (95% CI)", "p"] * bool(result.rmst_differences)
    made = TextTable(header, [], key="restricted-means", title="Restricted mean survival")
    means = {name: curve.rmst for name, curve in result.curves.items() if curve.rmst}
    references = {difference.reference for difference in result.rmst_differences.values()}
    for name, mean in means.items():
        cells = ["Reference"] * (name in references)
        record = {"curve": name, "rmst": mean.estimate} | {k: getattr(mean, k) for k in _LIMITS}
        if difference := result.rmst_differences.get(name):
            cells = [_cell(difference), numbers.p_value(difference.p)]
        if result.rmst_differences:
            own = msgspec.structs.asdict(difference or MeanDifference(name))
            record |= {"reference": own["reference"], "difference": own["estimate"]}
            record |= {f"difference_{key}": own[key] for key in (*_LIMITS, "p")}
        made.add(survival.curve_label(view, name), _cell(mean), *cells)
        made.records.append(record)
    made.notes.append(f"The mean time without an event up to {_end(view)}, in {_unit(view)}.")
    if any(mean.estimate is None for mean in means.values()):
        made.notes.append(
            "Withheld: the curve is withheld, or nobody was at risk for part of that time. If "
            "follow-up ends sooner, give the grid an earlier end."
        )
    return made


def _has_estimates(result: KmResult) -> bool:
    return any(curve.rmst and curve.rmst.estimate is not None for curve in result.curves.values())


def _cell(figure: RestrictedMean | MeanDifference) -> str:
    if figure.estimate is None:
        return numbers.WITHHELD
    return numbers.interval(figure.estimate, figure.lower, figure.upper)


def _end(view: View[KmResult]) -> str:
    return numbers.plain(view.keys["grid"]["end"])


def _unit(view: View[KmResult]) -> str:
    column = survival.time_column(view)
    return view.labels.unit(column) or f"units of {view.labels.bare(column)}"
