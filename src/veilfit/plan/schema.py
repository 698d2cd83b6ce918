"""A plan: its rules, its data dictionary and its analyses."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol, TypeVar

from pydantic import Field, SerializeAsAny, ValidationError
from pydantic_core import ErrorDetails

from veilfit.common.errors import PlanError, listing, nearest
from veilfit.plan.about import About
from veilfit.plan.budget import BudgetKeys, split_budget
from veilfit.plan.columns import Column, Label, Section
from veilfit.plan.keys import AnalysisKeys, Expression, Positive
from veilfit.plan.sources import check_sources

FORMAT = 1
MAX_ANALYSES = 1000
MAX_DERIVED = 500
MAX_CRITERIA = 50

S = TypeVar("S", bound=Section)

# What other packages call our keys.
_FOREIGN_KEYS = {"lambda": "l1", "lasso": "l1", "alpha": "l1", "penalty": "l1", "ridge": "l2"}


class Rules(Section):
    min_sites: Annotated[int, Field(ge=3)] = 3
    min_cell: Annotated[int, Field(ge=1)] = 5
    max_terms_per_row: Positive = 0.33
    allow_subsets: bool = False
    sites_check: bool = True
    allow_site_results: bool = False


class Criterion(Section):
    label: Label
    keep: Expression


class Plan(BudgetKeys):
    format: int = FORMAT
    title: str | None = None
    scheme: Literal["threshold", "masks", "ckks"] = "threshold"
    about: About | None = None
    rules: Rules = Rules()
    columns: dict[str, Column] = Field(default_factory=dict)
    derive: Annotated[dict[str, Expression], Field(max_length=MAX_DERIVED)] | None = None
    eligibility: Annotated[list[Criterion], Field(max_length=MAX_CRITERIA)] | None = None
    analysis: list[SerializeAsAny[AnalysisKeys]]

    def document(self) -> dict[str, Any]:
        """The plan as plain data, defaults included, so that no later default changes it."""
        return self.model_dump(exclude_none=True)


class KnownModel(Protocol):
    @property
    def keys(self) -> type[AnalysisKeys]: ...
    @property
    def private(self) -> object:
        """Something true, if the model takes epsilon."""


def parse_plan(document: Mapping[str, Any], models: Mapping[str, KnownModel]) -> Plan:
    """Check a plan given as plain data."""
    version = document.get("format", FORMAT)
    if version != FORMAT:
        raise PlanError(
            f"The plan has format {version!r}, and this veilfit reads format {FORMAT}. "
            "Upgrade veilfit."
        )
    parts = dict(document)
    if isinstance(parts.get("about"), Mapping):
        parts["about"] = section(About, parts["about"], "[about]")
    if isinstance(parts.get("rules"), Mapping):
        parts["rules"] = section(Rules, parts["rules"], "[rules]")
    if isinstance(parts.get("columns"), Mapping):
        parts["columns"] = {
            name: section(Column, entry, f"column {name!r}")
            for name, entry in parts["columns"].items()
        }
    if parts.get("eligibility") is not None:
        parts["eligibility"] = _criteria(parts["eligibility"])
    if "analysis" in parts:
        given = {key: parts[key] for key in BudgetKeys.model_fields if key in parts}
        budget = section(BudgetKeys, given, "the plan").model_dump(exclude_none=True)
        parts["analysis"] = _analyses(parts["analysis"], budget, models)
    return section(Plan, parts, "the plan")


def _criteria(entries: object) -> list[Criterion]:
    if not isinstance(entries, list):
        raise PlanError("Start each criterion with [[eligibility]], in double brackets.")
    numbered = enumerate(entries, 1)
    return [section(Criterion, entry, f"eligibility {number}") for number, entry in numbered]


def _analyses(
    entries: object, budget: Mapping[str, Any], models: Mapping[str, KnownModel]
) -> list[AnalysisKeys]:
    """`budget` has the plan's own epsilon, delta and colluding, or is empty."""
    if not isinstance(entries, list) or not all(isinstance(e, Mapping) for e in entries):
        raise PlanError("Start each analysis with [[analysis]], in double brackets.")
    if not 1 <= len(entries) <= MAX_ANALYSES:
        raise PlanError(f"A plan holds 1 to {MAX_ANALYSES:,} analyses, not {len(entries):,}.")
    check_sources(entries)
    analyses = []
    for position, entry in enumerate(entries, 1):
        where = f"analysis {entry.get('name', position)!r}"
        model = str(entry.get("model", ""))
        if model not in models:
            problem = f"model {model!r} is unknown" if model else "the key 'model' is missing"
            raise PlanError(
                f"In {where}, {problem}. The models are {', '.join(models)}."
                + nearest(model, models)
            )
        if (budget or entry.get("epsilon") is not None) and not models[model].private:
            way_on = "Move it to a plan without epsilon" if budget else "Remove epsilon"
            a = "an" if model[0] in "aeiou" else "a"
            raise PlanError(
                f"In {where}, epsilon cannot cover {a} {model} model: veilfit has no proof of how "
                f"far one person moves its sums. {way_on}, or use a model with a private form: "
                f"{', '.join(name for name, known in models.items() if known.private)}."
            )
        analyses.append(section(models[model].keys, _under_budget(entry, budget, where), where))
    name, uses = Counter(analysis.name for analysis in analyses).most_common(1)[0]
    if uses > 1:
        raise PlanError(f"{uses} analyses are named {name!r}. Give each its own name.")
    if budget:
        split_budget(analyses)
    return analyses


def _under_budget(
    entry: Mapping[str, Any], budget: Mapping[str, Any], where: str
) -> Mapping[str, Any]:
    if not budget and entry.get("share") is not None:
        raise PlanError(
            f"In {where}, share splits an epsilon at the top of the plan, and there is none. Put "
            "epsilon there, before any [section] and on no analysis, or remove share."
        )
    if own := [key for key in budget if entry.get(key) is not None]:
        raise PlanError(
            f"The plan has one epsilon for all its analyses, and {where} sets {own[0]} too. Set "
            f"{own[0]} at the top of the plan alone. An analysis can ask for more of the budget "
            "with share."
        )
    return {**entry, **budget}


def section(kind: type[S], entry: object, where: str) -> S:
    try:
        return kind.model_validate(dict(entry) if isinstance(entry, Mapping) else entry)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise PlanError(_explain(first, kind, where)) from None


def _explain(error: ErrorDetails, kind: type[Section], where: str) -> str:
    key = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        unknown = ".".join(map(str, error["loc"]))
        return f"In {where}, the key {unknown!r} is unknown.{_hint(unknown, kind)}"
    if error["type"] == "missing":
        return f"In {where}, the key {'.'.join(map(str, error['loc']))!r} is missing. Add it."
    if error["type"] == "value_error":
        subject = f"In {where}, {key}" if key else where[0].upper() + where[1:]
        return f"{subject} {error['ctx']['error']}."
    expected = error["msg"].removeprefix("Input ").removeprefix("List ")
    if error["type"] == "model_type":
        expected = "should be a table, such as { key = value }"
    return f"In {where}, {key or 'the entry'} {expected}, but is {error['input']!r:.60}."


def _hint(key: str, kind: type[Section]) -> str:
    known = list(kind.model_fields)
    if key in Rules.model_fields:
        return " It belongs under [rules]."
    if key in About.model_fields:
        return " It belongs under [about]."
    if key in Plan.model_fields and kind is not Plan:
        return " It belongs at the top of the plan, before any [section]."
    return nearest(_FOREIGN_KEYS.get(key, key), known) or f" The keys are {listing(known, 30)}."
