"""The table and the methods sentence of `effects`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from veilfit.analyses.regression.result import Effect, RegressionResult
from veilfit.display import numbers
from veilfit.display.coefficients import CoefficientView
from veilfit.display.result import Estimate, known
from veilfit.display.table import Record, TextTable


def sentences(view: CoefficientView[Any], result: RegressionResult) -> Iterator[str]:
    if effects := _estimated(result):
        word = _word(result)
        tested = any(effect.difference.se is not None for effect in effects.values())
        yield (
            f"The {word} difference and ratio for {view.labels.bare(view.keys['exposure'])} were "
            f"estimated by standardisation: {_how(view)}"
            f"{', with errors by the delta method' * tested}."
        )


def table(view: CoefficientView[Any], result: RegressionResult) -> TextTable:
    effects, word, column = _estimated(result), _word(result), view.keys.get("exposure", "")
    limits = " (95% CI)" * view.has_intervals
    unit = ", percentage points" * (word == "risk")
    variable = next((term.removesuffix(f"[{own.level}]") for term, own in effects.items()), column)
    header = [view.labels.column(variable), f"Standardised {word}"]
    header += [f"{word.title()} difference{unit}{limits}", "p", f"{word.title()} ratio{limits}"]
    made = TextTable(header, [], key="effects", title=f"{word.title()} difference and ratio")
    if not effects:
        return made
    first = next(iter(effects.values()))
    reference = _mean(first.reference_mean, first, word)
    made.add(view.labels.level(column, first.reference), reference, "Reference", "", "Reference")
    for term, effect in (known(result.effects) or {}).items():
        arm = view.labels.level(column, effect.level)
        made.records.append(_record(term, effect))
        if effect.mean is None:
            made.add(arm, "", "Not estimable")
            continue
        difference, ratio = effect.difference, effect.log_ratio
        made.add(
            arm,
            _mean(effect.mean, effect, word),
            _difference(difference, 100 if word == "risk" else 1),
            numbers.p_value(difference.p),
            ""
            if ratio.estimate is None
            else numbers.ratio(ratio.estimate, ratio.lower, ratio.upper),
        )
    how = _how(view)
    made.notes.append(f"{how[0].upper()}{how[1:]}. p is that of the difference.")
    return made


def _estimated(result: RegressionResult) -> dict[str, Effect]:
    effects = known(result.effects) or {}
    return {term: effect for term, effect in effects.items() if effect.mean is not None}


def _word(result: RegressionResult) -> str:
    return "risk" if result.model == "logistic" else "mean"


def _how(view: CoefficientView[Any]) -> str:
    weighted = view.keys.get("weights") or view.keys.get("weighted_by") or view.result.trials
    own = ["weight"] * bool(weighted) + ["offset"] * ("offset(" in view.keys["formula"])
    each = f", each with its own {' and '.join(own)}" * bool(own)
    return f"predictions were averaged over all rows{each}, as if all were in each arm in turn"


def _mean(mean: float | None, effect: Effect, word: str) -> str:
    """With digits enough to show the difference."""
    if mean is None:
        return ""
    if word == "risk":
        return numbers.percent(100 * mean)
    decimals = numbers.decimals_for(effect.difference.se or 0, 2)
    return numbers.number(mean, max(3, min(9, decimals - numbers.decimals_for(mean, 1) + 1)))


def _difference(difference: Estimate, scale: float) -> str:
    lower, upper = (end and scale * end for end in (difference.lower, difference.upper))
    return numbers.interval(scale * (difference.estimate or 0), lower, upper)


def _record(term: str, effect: Effect) -> Record:
    record: Record = {"term": term, "mean": effect.mean, "reference_mean": effect.reference_mean}
    for name in ("difference", "log_ratio"):
        figures = msgspec.to_builtins(getattr(effect, name))
        record |= {name: figures.pop("estimate")} | {f"{name}_{k}": v for k, v in figures.items()}
    return record
