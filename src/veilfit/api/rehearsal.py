"""`veilfit.rehearse`: the Python face of a study whose parties all run here."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from veilfit.analyses import MODELS, build_models, parse_plan, parse_written_plan, read_plan
from veilfit.analyses.custom.functions import Job
from veilfit.analyses.custom.keys import MOST_ROUNDS
from veilfit.analyses.custom.plugins import pin, with_modules
from veilfit.analyses.custom.summing import Summation
from veilfit.analyses.custom.unpackaged import import_file, is_unpackaged
from veilfit.api.results import Fit, Fits
from veilfit.api.stage import Stage
from veilfit.common.errors import AnalysisRefused, PlanError, nearest
from veilfit.data.declared import without_private_drafts
from veilfit.data.mock_mark import require_fitting_rows
from veilfit.data.shared_groups import shared_group_notes
from veilfit.data.sites import Data, Maps, Sites, site_tables
from veilfit.display import mock
from veilfit.plan.budget import BudgetKeys
from veilfit.plan.schema import Plan, Rules
from veilfit.privacy.bounds import clipping_problems
from veilfit.report.progress import round_progress
from veilfit.sums import Model
from veilfit.sums.model import Catalogue

T = TypeVar("T")
Build = Callable[[Plan], list[Model[Any]]]

# Stands in a rehearsal's plan where a study's would name a plug-in.
_PYTHON_OBJECT = "<Python object>"


class Rehearsal:
    """Sites and their rows. Each call is a whole new study, with new keys."""

    def __init__(self, sites: Sites, defaults: Mapping[str, Any]) -> None:
        self._sites = sites
        self._defaults = defaults

    def __repr__(self) -> str:
        return f"<veilfit rehearsal of {len(self._sites.tables)} sites>"

    def run(self, plan: str | os.PathLike[str] | Mapping[str, Any]) -> Fits:
        """Run a plan, given as a TOML file or as the same keys in a dict."""
        parsed = parse_written_plan(plan) if isinstance(plan, Mapping) else read_plan(Path(plan))
        return self._run(parsed, stacklevel=3)

    def __getattr__(self, model: str) -> Callable[..., Fit]:
        """Each model of a plan is a method, such as `study.cox(formula, **keys)`."""
        if model not in MODELS:
            raise AttributeError(f"A rehearsal has no {model!r}.{nearest(model, dir(self))}")

        def fit(formula: str, **keys: Any) -> Fit:
            return self._fit(model, {"formula": formula, **keys})

        fit.__name__, fit.__doc__ = (
            model,
            f"{MODELS[model].kind.view.title}. Keywords are the plan's keys.",
        )
        return fit

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *MODELS})

    def fedavg(self, formula: str, *, network: Any = None, **keys: Any) -> Fit:
        """A model trained by federated averaging: logistic for a 0/1 response, else linear.

        `network` is a torch.nn.Module that gives one number for each row of terms, or a function
        that builds one from the number of terms. It is left unchanged.
        """
        if network is None:
            return self._fit("fedavg", {"formula": formula, **keys})
        if "plugin" in keys:
            raise PlanError("Give a network or a plugin, not both.")
        keys = {"formula": formula, "plugin": _PYTHON_OBJECT, **keys}
        return self._fit("fedavg", keys, _around_network(network))

    def sum(self, fn: Callable[[pd.DataFrame], Any]) -> Any:
        """The sealed total of `fn(rows)` over the sites.

        It may return a number, an array, a dict of numbers, a Series or a DataFrame.
        """
        return self._perform_job(Summation(self._sites.tables, fn))

    def minimize(self, fn: Callable[..., Any], x0: ArrayLike, **keys: Any) -> Any:
        """`scipy.optimize.minimize` on the sealed total of `fn(rows, x)`, with SciPy's keywords.

        With `jac=True`, `fn` returns its gradient too. Functions given as `jac` or `hess` also
        take `(rows, x)`, and are summed.
        """
        from veilfit.analyses.custom.minimizing import Minimize

        return self._perform_job(Minimize(self._sites.tables, fn, x0, keys))

    def consensus(
        self,
        build: Callable[[pd.DataFrame], Any],
        *,
        l1: ArrayLike = 0.0,
        l2: ArrayLike = 0.0,
        rho: float | None = None,
        tolerance: float = 1e-4,
        max_iterations: int = 1000,
        solve: Mapping[str, Any] | None = None,
    ) -> Any:
        """Minimise the sum of the sites' cvxpy problems, plus l1 |x| + l2/2 |x|^2, by ADMM.

        `build(rows)` returns a Problem of one variable, or a Problem and the Variable that the
        sites share. `solve` holds keywords for cvxpy's `Problem.solve`. The result is a SciPy
        OptimizeResult.
        """
        from veilfit.analyses.custom.consensus.lead import Settings
        from veilfit.analyses.custom.consensus.rehearsed import Problems

        if not (0 < tolerance < math.inf and (rho is None or 0 < rho < math.inf)):
            raise PlanError("rho and tolerance must be above 0.")
        if max_iterations not in range(1, MOST_ROUNDS):
            raise PlanError(f"max_iterations must be a whole number from 1 to {MOST_ROUNDS - 1:,}.")
        settings = Settings(l1, l2, rho, tolerance, max_iterations)
        return self._perform_job(Problems(self._sites.tables, build, settings, solve or {}))

    def _perform_job(self, job: Job[T]) -> T:
        # Of the defaults, only the plan's own keys apply; epsilon is there to be refused.
        wanted = {*Plan.model_fields, *Rules.model_fields}
        keys = {key: value for key, value in self._defaults.items() if key in wanted}
        plan = single_analysis_plan("custom", keys | {"formula": "~ 1", "plugin": _PYTHON_OBJECT})
        model = job.model(plan)
        result = perform(plan, self._sites, lambda _: [model])
        (entry,) = result["analyses"].values()
        if "refused" in entry:
            # Only a rehearsal can say which site failed, and why.
            failed = [note for note in result["rehearsal"]["notes"] if "sent noise" in note]
            if failed and not model.failure:
                raise AnalysisRefused(failed[0])
            raise model.refusal or AnalysisRefused(entry["refused"])
        for text in [*[mock.WARNING] * self._sites.mock, *self._sites.notes, *job.warnings]:
            warnings.warn(text, stacklevel=3)
        return model.result

    def _fit(self, model: str, keys: Mapping[str, Any], build: Build | None = None) -> Fit:
        plan = single_analysis_plan(model, {**self._defaults, **keys})
        (fit,) = self._run(plan, stacklevel=4, build=build).values()
        if hasattr(fit, "refused"):
            raise AnalysisRefused(fit.refused)
        return fit

    def _run(self, plan: Plan, stacklevel: int, build: Build | None = None) -> Fits:
        completed = without_private_drafts(plan, self._sites.complete(plan))
        notes: list[str] = []
        result = Fits(perform(completed, self._sites, build, notes.append), notes)
        for text in result.warnings:
            warnings.warn(text, stacklevel=stacklevel)
        return result


def rehearse(
    data: Data, site_column: str | None = None, *, maps: Maps = None, **defaults: Any
) -> Rehearsal:
    """Set up a study on this machine, with the protocol and the bytes of a real one.

    `data` is a list of files, one for each site; a dict of DataFrames or files by site name; or
    one file or DataFrame that `site_column` splits. `maps` is a map file, or a dict of them by
    site name. Other keywords, such as `scheme`, `rules` and `columns`, are plan keys that every
    model call then takes as given.
    """
    return Rehearsal(site_tables(data, site_column, maps), defaults)


def single_analysis_plan(model: str, keys: Mapping[str, Any]) -> Plan:
    """Sorts keywords into the plan's top level, its rules and its one analysis."""
    analysis = {"name": "fit", "model": model, **keys}
    rules = {key: analysis.pop(key) for key in Rules.model_fields if key in analysis}
    # With one analysis, the budget may as well be its own.
    top_keys = Plan.model_fields.keys() - BudgetKeys.model_fields.keys()
    top = {key: analysis.pop(key) for key in top_keys if key in analysis}
    if rules:
        top["rules"] = {**top.get("rules", {}), **rules}
    if isinstance(start := analysis.get("start_from"), Fit):
        analysis["start_from"] = start._as_start()
    return parse_written_plan(top | {"analysis": [analysis]})


def _around_network(network: Any) -> Build:
    from veilfit.analyses.fedavg.base import FedAvg

    def build(plan: Plan) -> list[Model[Any]]:
        (model,) = build_models(plan)
        assert isinstance(model, FedAvg)
        # A module is callable too, but is no function of the number of terms.
        built = hasattr(network, "state_dict") and not isinstance(network, type)
        model.network = (lambda _: copy.deepcopy(network)) if built else network
        return [model]

    return build


def perform(
    completed: Plan,
    sites: Sites,
    build: Build | None = None,
    tell: Callable[[str], None] = lambda note: None,
) -> dict[str, Any]:
    """Rehearse a completed plan, and return what result.json holds.

    `build` makes the models around Python objects. Without it, plug-ins are pinned as in a study.
    The sites' notes are exact, so a result that claims an epsilon holds none: they go to `tell`.
    """
    plan = completed
    if build is None:
        named = (getattr(analysis, "plugin", "") for analysis in completed.analysis)
        modules = {name: import_file(name) for name in set(filter(is_unpackaged, named))}
        plan, build = pin(completed, modules), partial(with_modules, modules=modules)
    for table in sites.tables:
        require_fitting_rows(table.export, plan, in_study=False)
        if problems := clipping_problems(plan, table):
            raise problems[0]
    with round_progress() as on_round:
        result = Stage(plan, sites.tables, Catalogue(parse_plan, build)).run(on_round)
    notes, findings = result["rehearsal"]["notes"], result["rehearsal"]["findings"]
    notes[:0] = [*sites.notes, *shared_group_notes(plan, sites.tables)]
    if private := [analysis.name for analysis in plan.analysis if analysis.epsilon is not None]:
        for note in notes:
            tell(note)
        exact = {name: found for name, found in findings.items() if name not in private}
        result["rehearsal"] = {"notes": [], "findings": exact}
    return result | {"mock": True} if sites.mock else result
