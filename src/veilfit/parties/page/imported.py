"""What a study brings that veilfit cannot check: a plug-in's code, and a model to start from."""

from collections import defaultdict
from typing import Any

from veilfit.analyses.custom.keys import PluginKeys
from veilfit.analyses.custom.plugins import Plugin
from veilfit.protocol.study import Study
from veilfit.sums import Model

# Each caution, with the analyses that it concerns.
Cautions = dict[str, list[Model[Any]]]


def plugin_cautions(study: Study) -> Cautions:
    found: Cautions = defaultdict(list)
    for keys, model in zip(study.plan.analysis, study.models, strict=True):
        if isinstance(keys, PluginKeys) and keys.plugin is not None:
            found[Plugin(keys).caution].append(model)
    return found


def start_cautions(study: Study) -> Cautions:
    """The gravest of an analysis come first."""
    found: Cautions = defaultdict(list)
    for keys, model in zip(study.plan.analysis, study.models, strict=True):
        if start := getattr(keys, "start_from", None):
            private = model.spend is not None
            for caution in dict.fromkeys([*start.warnings(private), *start.cautions(private)]):
                found[caution].append(model)
    return found
