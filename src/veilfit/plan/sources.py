"""An analysis may take weights or imputed values from another one, its source."""

from collections.abc import Mapping, Sequence
from typing import Any

from veilfit.common.errors import PlanError, listing, nearest
from veilfit.plan.keys import AnalysisKeys

# The keys that name a source, and the model that each must name.
SOURCE_MODELS = {"imputed_by": "impute", "weighted_by": "propensity"}


def sources_of(analysis: AnalysisKeys) -> dict[str, str]:
    """The names of its sources, by key."""
    named = {key: getattr(analysis, key, None) for key in SOURCE_MODELS}
    return {key: name for key, name in named.items() if name is not None}


def with_sources(analysis: AnalysisKeys, plan: Sequence[AnalysisKeys]) -> list[AnalysisKeys]:
    """All that it builds on, each after its own sources, and then itself."""
    found: dict[str, AnalysisKeys] = {}
    for name in sources_of(analysis).values():
        source = next(other for other in plan if other.name == name)
        found |= {other.name: other for other in with_sources(source, plan)}
    return [*found.values(), analysis]


def check_sources(entries: Sequence[Mapping[str, Any]]) -> None:
    """On the analyses as typed, so that a circle is called one whichever models it joins."""
    named = {entry["name"]: entry for entry in entries if isinstance(entry.get("name"), str)}
    links = [
        (name, key, entry[key])
        for name, entry in named.items()
        for key in SOURCE_MODELS
        if isinstance(entry.get(key), str)
    ]
    for name, key, source in links:
        if source not in named:
            raise PlanError(
                f"In analysis {name!r}, {key} is {source!r}, and no analysis has that name."
                + (nearest(source, named.keys() - {name}) or f" {_way_on(key, named)}")
            )
    if circle := _circle({(name, source) for name, _, source in links}):
        keys = sorted({key for name, key, source in links if {name, source} <= set(circle)})
        raise PlanError(
            f"The plan's {' and '.join(keys)} go round in a circle: "
            f"{' needs '.join(map(repr, circle))}. None of these could start, so remove one link."
        )
    for name, key, source in links:
        if (model := named[source].get("model")) != SOURCE_MODELS[key]:
            raise PlanError(
                f"In analysis {name!r}, {key} is {source!r}, whose model is {model!r}. "
                + _way_on(key, named)
            )
        if named[name].get("epsilon") is not None:
            raise PlanError(
                f"In analysis {name!r}, epsilon cannot cover {key}: one person changes what "
                f"{source!r} gives everyone else, and veilfit has no proof of how far. Remove "
                f"epsilon or {key}."
            )


def _way_on(key: str, named: Mapping[str, Mapping[str, Any]]) -> str:
    model = SOURCE_MODELS[key]
    if fitting := [repr(name) for name, entry in named.items() if entry.get("model") == model]:
        return f'Name an analysis with model = "{model}": {listing(fitting)}.'
    return f'Add an analysis with model = "{model}" to the plan, and name that.'


def _circle(links: set[tuple[str, str]]) -> list[str]:
    """Names of which each needs the next, the last being the first. Empty if there are none."""
    while links:
        needs = dict(sorted(links))
        if (stuck := {link for link in links if link[1] in needs}) == links:
            path = [min(needs)]
            while path[-1] not in path[:-1]:
                path.append(needs[path[-1]])
            return path[path.index(path[-1]) :]
        links = stuck
    return []
