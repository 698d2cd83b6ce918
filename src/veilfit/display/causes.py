"""Survival analyses whose event is one cause of several, so that the others are censored."""

from collections.abc import Iterator
from typing import Any

from veilfit.common.errors import listing
from veilfit.display.survival import surv_arguments
from veilfit.display.view import View
from veilfit.plan.causes import NOT_A_RISK, event_levels, leaves_other_causes


def censors_other_causes(view: View[Any]) -> bool:
    column, chosen = _event(view)
    return leaves_other_causes(view.labels.levels(column), chosen)


def sentences(view: View[Any]) -> Iterator[str]:
    if censors_other_causes(view):
        column, chosen = _event(view)
        event = listing([view.labels.level(column, level) for level in chosen])
        yield f"The analysis was specific to one event ({event}), with the other causes censored."


def curve_notes(view: View[Any]) -> Iterator[str]:
    """A number column whose values the plan does not list may hold other causes."""
    column, chosen = _event(view)
    if censors_other_causes(view):
        yield NOT_A_RISK
    elif chosen and not view.labels.levels(column):
        yield (
            f"Every other value of {column} is censored. If some are competing events, one minus "
            'survival is not the risk of the event: for that, use model = "incidence".'
        )


def _event(view: View[Any]) -> tuple[str, list[str]]:
    arguments = surv_arguments(view)
    return event_levels(arguments[-1], view.plan.get("derive", {})) if arguments else ("", [])
