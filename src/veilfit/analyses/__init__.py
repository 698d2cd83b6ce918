"""The registry: every model that a plan may name. Each loads on first use."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from veilfit.analyses.kind import Kind
from veilfit.analyses.weighting import Weighted
from veilfit.common.errors import PlanError
from veilfit.display.view import Document, RefusedView, View
from veilfit.plan import schema
from veilfit.plan.cohort import with_derived_columns
from veilfit.plan.files import read_toml
from veilfit.plan.keys import AnalysisKeys, FormulaKeys, blamed_on
from veilfit.plan.schema import Plan
from veilfit.plan.sources import sources_of, with_sources
from veilfit.sums import Model
from veilfit.sums.model import Catalogue


class _Registered(NamedTuple):
    # The module that defines `KIND`, and the one whose `build` takes its place under epsilon.
    exact: str
    private: str | None = None

    @property
    def kind(self) -> Kind:
        kind: Kind = importlib.import_module(f"{__name__}.{self.exact}").KIND
        return kind

    @property
    def keys(self) -> type[AnalysisKeys]:
        return self.kind.keys


MODELS = {
    "linear": _Registered("regression.families.linear", "private_regression.build"),
    "logistic": _Registered("regression.families.logistic", "private_regression.build"),
    "poisson": _Registered("regression.families.poisson", "private_regression.build"),
    "cox": _Registered("regression.families.cox", "private_regression.build"),
    "gamma": _Registered("regression.families.gamma"),
    "negbin": _Registered("regression.families.negbin"),
    "ordinal": _Registered("regression.families.ordinal"),
    "multinomial": _Registered("regression.families.multinomial"),
    "parametric": _Registered("regression.families.parametric"),
    "propensity": _Registered("propensity.kind"),
    "km": _Registered("km.kind", "km.private"),
    "incidence": _Registered("incidence.kind"),
    "finegray": _Registered("regression.families.finegray"),
    "impute": _Registered("impute.kind"),
    "validate": _Registered("validation.published"),
    "table1": _Registered("table1.kind", "table1.private_lead"),
    "fedavg": _Registered("fedavg.kind", "fedavg.private_lead"),
    "boost": _Registered("boost.kind", "boost.lead"),
    "custom": _Registered("custom.kind"),
}


def parse_plan(document: Mapping[str, Any]) -> Plan:
    """Check a plan given as plain data."""
    return schema.parse_plan(document, MODELS)


def read_plan(path: Path) -> Plan:
    return parse_written_plan(read_toml(path, "plan"), path.parent)


def parse_written_plan(document: Mapping[str, Any], folder: Path = Path()) -> Plan:
    """The lead's own plan, whose `start_from` and `plugin` may name files, from `folder`."""
    from veilfit.analyses.custom.unpackaged import with_paths_from
    from veilfit.analyses.trained.starts import with_starts

    def takes_start(model: Any) -> bool:
        return str(model) in MODELS and "start_from" in MODELS[model].keys.model_fields

    return parse_plan(with_starts(with_paths_from(folder, document), folder, takes_start, view_of))


def build_models(plan: Plan) -> list[Model[Any]]:
    plan = with_derived_columns(plan)
    built: dict[str, Model[Any]] = {}
    for analysis in plan.analysis:
        for keys in with_sources(analysis, plan.analysis):
            if keys.name not in built:
                sources = {key: built[name] for key, name in sources_of(keys).items()}
                built[keys.name] = _build(keys, plan, sources)
    return [built[keys.name] for keys in plan.analysis]


def _build(keys: AnalysisKeys, plan: Plan, sources: dict[str, Model[Any]]) -> Model[Any]:
    registered = MODELS[keys.model]
    build = registered.kind.build
    if keys.epsilon is not None:
        build = importlib.import_module(f"{__name__}.{registered.private}").build
    with blamed_on(keys):
        model = build(keys, plan)
        if "weighted_by" in sources and not isinstance(model, Weighted):
            raise PlanError(f"This {keys.model} model has no weighted form. Remove weighted_by.")
        model.sources = sources
        if not sources:
            return model
        from veilfit.analyses.imputed.model import Imputed, is_imputed

        assert isinstance(keys, FormulaKeys)
        return Imputed(keys, plan, model) if is_imputed(sources) else model


CATALOGUE = Catalogue(parse_plan, build_models)


def view_of(document: Document, name: str, terse: bool = False) -> View[Any]:
    entry = document["analyses"][name]
    if entry["model"] not in MODELS:
        raise ValueError(f"it holds the model {entry['model']!r}")
    own = MODELS[entry["model"]].kind.view
    view = (RefusedView if "refused" in entry else own)(name, document, terse)
    view.title = own.title
    return view


def views(document: Document, terse: bool = False) -> dict[str, View[Any]]:
    return {name: view_of(document, name, terse) for name in document["analyses"]}
