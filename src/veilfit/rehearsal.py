"""`veilfit.rehearse`: the Python face of a study whose parties all run here."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from veilfit.errors import AnalysisRefused
from veilfit.plan.files import read_plan
from veilfit.plan.schema import Plan, Rules, parse_plan
from veilfit.report.progress import round_progress
from veilfit.results import Fit, Result
from veilfit.stage import Stage
from veilfit.tables.sites import Data, Sites, site_tables


class Rehearsal:
    """Sites and their rows. Each call is a whole new study, with new keys."""

    def __init__(self, sites: Sites, defaults: Mapping[str, Any]) -> None:
        self._sites = sites
        self._defaults = defaults

    def __repr__(self) -> str:
        return f"<veilfit rehearsal of {len(self._sites.tables)} sites>"

    def run(self, plan: str | os.PathLike[str] | Mapping[str, Any]) -> Result:
        """Run a plan, given as a TOML file or as the same keys in a dict."""
        parsed = parse_plan(plan) if isinstance(plan, Mapping) else read_plan(Path(plan))
        return self._run(parsed, stacklevel=3)

    def cox(self, formula: str, **keys: Any) -> Fit:
        """Cox regression, stratified by site. Keywords are the plan's keys."""
        return self._fit("cox", {"formula": formula, **keys})

    def linear(self, formula: str, **keys: Any) -> Fit:
        """Least squares."""
        return self._fit("linear", {"formula": formula, **keys})

    def logistic(self, formula: str, **keys: Any) -> Fit:
        """Logistic regression."""
        return self._fit("logistic", {"formula": formula, **keys})

    def poisson(self, formula: str, **keys: Any) -> Fit:
        """Poisson regression."""
        return self._fit("poisson", {"formula": formula, **keys})

    def km(self, formula: str, **keys: Any) -> Fit:
        """Kaplan-Meier curves and the log-rank test, on a `grid` of times."""
        return self._fit("km", {"formula": formula, **keys})

    def table1(self, formula: str, **keys: Any) -> Fit:
        """A baseline table: `group ~ columns`, or `~ columns`."""
        return self._fit("table1", {"formula": formula, **keys})

    def fedavg(self, formula: str, **keys: Any) -> Fit:
        """A model trained by federated averaging."""
        return self._fit("fedavg", {"formula": formula, **keys})

    def _fit(self, model: str, keys: Mapping[str, Any]) -> Fit:
        plan = single_analysis_plan(model, {**self._defaults, **keys})
        (fit,) = self._run(plan, stacklevel=4).values()
        if "refused" in (entry := fit.to_dict()):
            raise AnalysisRefused(entry["refused"])
        return fit

    def _run(self, plan: Plan, stacklevel: int) -> Result:
        result = Result(perform(self._sites.complete(plan), self._sites))
        for text in result.warnings:
            warnings.warn(text, stacklevel=stacklevel)
        return result


def rehearse(data: Data, site_column: str | None = None, **defaults: Any) -> Rehearsal:
    """Set up a study on this machine, with the protocol and the bytes of a real one.

    `data` is a list of files, one for each site; a dict of DataFrames or files by site name; or
    one file or DataFrame that `site_column` splits. Other keywords, such as `scheme`, `rules` and
    `columns`, are plan keys that every model call then takes as given.
    """
    return Rehearsal(site_tables(data, site_column), defaults)


def single_analysis_plan(model: str, keys: Mapping[str, Any]) -> Plan:
    """Sorts keywords into the plan's top level, its rules and its one analysis."""
    analysis = {"name": "fit", "model": model, **keys}
    rules = {key: analysis.pop(key) for key in Rules.model_fields if key in analysis}
    top = {key: analysis.pop(key) for key in Plan.model_fields if key in analysis}
    if rules:
        top["rules"] = {**top.get("rules", {}), **rules}
    return parse_plan(top | {"analysis": [analysis]})


def perform(completed: Plan, sites: Sites) -> dict[str, Any]:
    """Rehearse a completed plan, and return what result.json holds."""
    with round_progress() as on_round:
        result = Stage(completed, sites.tables).run(on_round)
    result["rehearsal"]["notes"][:0] = sites.notes
    return result
