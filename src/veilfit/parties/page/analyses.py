"""The dictionary, each analysis in a sentence, and every total that it may open."""

from collections.abc import Iterator, Sequence
from typing import Any

from veilfit.analyses import MODELS
from veilfit.common.errors import listing
from veilfit.display.numbers import counted
from veilfit.parties.data import columns_used
from veilfit.parties.page.facts import Facts, cut, names_of, setting
from veilfit.parties.page.imported import plugin_cautions, start_cautions
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, date_text, level_label
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import AnalysisKeys, FormulaKeys, GroupedKeys
from veilfit.protocol import comparisons
from veilfit.protocol.gate import Step, most_rounds
from veilfit.protocol.study import Study
from veilfit.sums import Model


def dictionary(study: Study) -> Iterator[str]:
    plain = []
    for name in [*columns_used(study), *(study.plan.derive or ())]:
        if (column := study.plan.columns.get(name, UNDECLARED)) == UNDECLARED:
            plain.append(repr(name))
        else:
            label = f" ({column.label})" if column.label else ""
            yield f"- {name!r}{label}: {what_it_holds(column)}"
    if plain:
        yield f"- {', '.join(plain)}: the plan lists no values or limits"


def what_it_holds(column: Column) -> str:
    if column.categories:
        said = f"one of {', '.join(map(level_label, column.categories))}"
    else:
        said = "a date" if column.type else "a number"
    if column.bounds:
        low, high = map(date_text if column.type else "{:g}".format, column.bounds)
        said += f" from {low} to {high}"
    if column.unit:
        said += f", in {column.unit}"
    if isinstance(labels := column.labels, dict):
        said += f" ({', '.join(f'{level} is {label}' for level, label in labels.items())})"
    elif labels:
        said += f" ({', '.join(labels)})"
    if column.missing:
        said += f"; missing is written {', '.join(map(level_label, column.missing))}"
    return said


def in_sentences(facts: Facts) -> Iterator[str]:
    """What analyses share is said once, since a plan may hold hundreds."""
    study = facts.study
    alike: dict[tuple[str, ...], list[str]] = {}
    cautioned: dict[str, list[Model[Any]]] = {}
    for keys, model in zip(study.plan.analysis, study.models, strict=True):
        method, rows = MODELS[keys.model].kind.view.title, facts.checked.usable[model.name]
        purpose = _purpose(keys, model, study.plan.columns)
        lines = f"{purpose} ({method}). It uses {rows:,} rows of yours.", *_settings(keys)
        alike.setdefault(lines, []).append(repr(model.name))
        for caution in model.cautions:
            cautioned.setdefault(caution, []).append(model)
    for (sentence, *settings), names in alike.items():
        yield f"{'Each of ' * bool(names[1:])}{', '.join(names)} {sentence}"
        yield from settings
    said_first = plugin_cautions(study) | start_cautions(study)
    for caution, models in cautioned.items():
        if caution not in said_first:
            yield f"Caution, for {names_of(models)}: {caution}"


def _settings(keys: AnalysisKeys) -> Iterator[str]:
    given = keys.model_dump(exclude_none=True, exclude_defaults=True, exclude={"name", "model"})
    yield from (f"- {key}: {setting(key, value)}" for key, value in given.items())
    if keys.fraction is not None:
        yield f"- {100 * keys.fraction:.3g}% of the study's budget"


def _purpose(keys: AnalysisKeys, model: Model[Any], dictionary: Dictionary) -> str:
    def named(columns: Sequence[str]) -> str:
        labels = [dictionary.get(name, UNDECLARED).label or cut(name) for name in columns]
        if 1 < len(labels) <= 12:
            return f"{', '.join(labels[:-1])} and {labels[-1]}"
        return listing(labels, 12)

    if not isinstance(keys, FormulaKeys):
        return f"works on {named(model.columns) or 'no column'}"
    formula, response = keys.expanded, keys.expanded.response
    outcome = named(left := columns_of([response]))
    if response and response.calls("Surv"):
        outcome = f"the time to an event ({outcome})"
    if isinstance(keys, GroupedKeys):
        groups = columns_of(keys.grouping)
        described = named([name for name in formula.columns if name not in groups])
        subject = outcome if response and response.calls("Surv") else described
        return f"describes {subject}" + (f", by {named(groups)}" if groups else "")
    others = named([name for name in formula.columns if name not in left])
    if not (response and others):
        return f"works on {outcome or others}"
    return f"studies how {outcome} depends on {others}"


def totals(study: Study) -> Iterator[str]:
    yield "Every site sees the queries, which can hold pooled figures, and the result."
    if checked := [model for model in study.models if model.checked]:
        yield (
            f"In {names_of(checked)}, your site derives each query from the plan and the totals so "
            "far, and answers no other. For that, every site sees each of their totals that is not "
            "marked below as the lead's alone."
        )
    with_earlier = any(old.account.opened.counted for old in study.compared)
    if whole := study.cohort_counts.opens + [comparisons.OPENS] * with_earlier:
        yield "First, for the study as a whole, every party sees:"
        yield from (f"- {what}" for what in whole)
    # Analyses that open the same things are listed together, since a plan may hold hundreds.
    gate = most_rounds(study)
    alike: dict[tuple[str, ...], list[str]] = {}
    for model in study.models:
        alike.setdefault(tuple(_opens(model, gate)), []).append(repr(model.name))
    for lines, names in alike.items():
        subject = f"Each of these {len(names)}" if names[1:] else "It"
        yield f"{', '.join(names)}. {subject} takes {lines[0]}"
        yield from lines[1:]


def _opens(model: Model[Any], gate: dict[Step, int]) -> Iterator[str]:
    allowed = [(step.value, most) for step, most in gate.items() if model.gated]
    for kind, most in model.allowance.items():
        alone = " (the lead's alone)" * (model.checked and kind.lead_alone)
        allowed.append((kind.opens + alone, most))
    rounds = model.usual_rounds + len(gate) * model.gated
    yield f"{'about ' * model.gated}{counted(rounds, 'round')}, and opens:"
    for what, most in allowed:
        # A checked analysis asks what its algorithm needs, which no lead can stretch to the limit.
        often = "as the fit needs it" if model.checked else f"up to {most:,} times"
        yield f"- {what}, {'once' if most == 1 else often}"
