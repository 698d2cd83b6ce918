"""Puts the model of an earlier result where a plan's `start_from` names that result's file.

A kind takes part with the key `start_from: StartFrom | None`, and a view that is `Continuable`.
"""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import msgspec

from veilfit.common.errors import PlanError, VeilfitError, listing
from veilfit.display.view import Document, View
from veilfit.plan.formula import expand_stored
from veilfit.plan.start import MAX_START_BYTES, meanings_of, outcome_of

_MAX_RESULT_BYTES = 256 << 20


class Start(NamedTuple):
    # What the model reads of a row. The new analysis must read the same.
    terms: list[str]
    # Anything that msgspec encodes. `EarlierModel.read` gives it back.
    parameters: Any


@runtime_checkable
class Continuable(Protocol):
    def start(self) -> Start:
        """Raises VeilfitError if the model was withheld."""


class Chosen(NamedTuple):
    """An analysis of a result that is at hand, as a rehearsal may give in place of a file."""

    document: Document
    name: str


def with_starts(
    plan: Mapping[str, Any],
    folder: Path,
    takes_start: Callable[[str], bool],
    view_of: Callable[[Document, str], View[Any]],
) -> Mapping[str, Any]:
    """Files are looked for from `folder`. Whatever else is amiss is left to the plan's checks."""

    def completed(entry: Any) -> Any:
        given = entry.get("start_from") if isinstance(entry, Mapping) else None
        if not (isinstance(given, str | os.PathLike | Chosen) and takes_start(entry.get("model"))):
            return entry
        try:
            chosen = given if isinstance(given, Chosen) else _choose(folder / given, entry)
            return {**entry, "start_from": _carried(chosen, entry["model"], view_of)}
        except VeilfitError as error:
            problem = str(error)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            problem = "It is damaged, or is no veilfit result. Name a result.json that --out wrote."
        where = f"In analysis {entry.get('name')!r}, start_from"
        shown = "" if isinstance(given, Chosen) else f" = {os.fspath(given)!r}"
        raise PlanError(f"{where}{shown} cannot be used. {problem}")

    entries = plan.get("analysis")
    return {**plan, "analysis": list(map(completed, entries))} if type(entries) is list else plan


def _choose(path: Path, entry: Mapping[str, Any]) -> Chosen:
    """The analysis of the same name, or else the only one of the same model."""
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_MAX_RESULT_BYTES))
    except OSError as error:
        raise PlanError(f"Cannot read {path}: {error.strerror}.") from None
    if document["format"] != 1:
        raise PlanError("It comes from a later veilfit. Upgrade veilfit.")
    analyses = document["analyses"]
    alike = [name for name, own in analyses.items() if own["model"] == entry["model"]]
    if entry.get("name") in alike:
        return Chosen(document, entry["name"])
    if len(alike) > 1:
        raise PlanError(
            f"It holds several {entry['model']} models: {listing(list(map(repr, alike)))}. Give "
            "this analysis the name of the one to go on from."
        )
    return Chosen(document, [*alike, *analyses][0])


def _carried(
    chosen: Chosen, model: str, view_of: Callable[[Document, str], View[Any]]
) -> dict[str, Any]:
    entry = chosen.document["analyses"][chosen.name]
    if entry["model"] != model:
        raise PlanError(
            f"It holds a {entry['model']} model, and a {model} model goes on only from its own "
            "kind. Name another result, or remove start_from."
        )
    view = view_of(*chosen)
    if not isinstance(view, Continuable):
        raise PlanError(f"Its analysis {chosen.name!r} was refused, and has no model.")
    start = view.start()
    parameters = msgspec.json.encode(start.parameters).decode()
    if len(parameters) > MAX_START_BYTES:
        raise PlanError(f"Its model is over {MAX_START_BYTES >> 20} MB, too large for a study.")
    return {
        "study": chosen.document["fingerprint"],
        "analysis": chosen.name,
        "outcome": outcome_of(view.keys["formula"]),
        "terms": start.terms,
        "meanings": meanings_of(expand_stored(view.keys), view.plan),
        "private": view.private and view.keys.get("start_from", {}).get("private", True),
        "held_out": None if view.private else entry.get("held_out"),
        "mock": view.mock,
        "parameters": parameters,
    }
