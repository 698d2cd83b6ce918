"""What a site gains from the shared model over its own, on its own held-out rows.

These figures go into `SiteContext.findings`, and never leave the site.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from veilfit.analyses.trained.scores import losses
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import described
from veilfit.display.gain import EVENTS, LEAST_PEOPLE, ROWS
from veilfit.sums import SiteContext

_Measures = dict[str, tuple[float, Floats]]


def record_gain(
    site: SiteContext,
    y: Floats,
    person: Ints | None,
    classifies: bool,
    shared: Callable[[], Floats],
    alone: Callable[[], Floats] | None,
) -> None:
    """Of the site's held-out rows. It never raises, since the site's answer may not depend on it.

    The functions score those rows, as log-odds or on the response's scale: `alone` by a model that
    it trains on the site's own training rows. It is None if there are none.
    """
    person = np.arange(len(y)) if person is None else np.unique(person, return_inverse=True)[1]
    site.findings[ROWS] = len(y)
    if classifies:
        site.findings[EVENTS] = int(y.sum())
    classes = [y == 0, y == 1] if classifies else [np.ones(len(y), bool)]
    people = min(len(np.unique(person[own])) for own in classes)
    try:
        # Even where the rows or the events are too few, or the site's timing would show that.
        scores = shared()
        if people >= LEAST_PEOPLE:
            measured = _measures(scores, y, classifies)
            site.findings |= {f"{name} shared": own[0] for name, own in measured.items()}
        own_scores = alone() if alone else None
        if people >= LEAST_PEOPLE and own_scores is not None:
            site.findings |= _gains(measured, _measures(own_scores, y, classifies), person, people)
    except Exception as error:
        site.notes.append(f"no model could be trained here alone ({described(error)}).")


def _gains(shared: _Measures, alone: _Measures, person: Ints, people: int) -> dict[str, float]:
    """With paired intervals, in which a person's rows go together."""
    found = {}
    for name, (value, influence) in alone.items():
        # A lower loss is a gain.
        gain = (shared[name][0] - value) * (-1 if name == "loss" else 1)
        by_person = np.bincount(person, shared[name][1] - influence)
        variance = by_person @ by_person * people / (people - 1)
        reach = float(stdtrit(people - 1, 0.975) * np.sqrt(variance))
        found[f"{name} alone"] = value
        for end, side in ("", 0), (" lower", -1), (" upper", 1):
            found[f"{name} gain{end}"] = gain + side * reach
    return found


def _measures(scores: Floats, y: Floats, classifies: bool) -> _Measures:
    """Each with every row's influence on it. For the AUC, these are DeLong's components."""
    by_row = losses(scores, y, classifies)
    if not math.isfinite(loss := float(by_row.mean())):
        raise ArithmeticError("its loss is not finite")
    found = {"loss": (loss, (by_row - loss) / len(y))}
    if not classifies:
        return found
    negatives, positives = scores[y == 0], scores[y == 1]
    placed = np.where(y == 1, _share_below(negatives, scores), 1 - _share_below(positives, scores))
    area = float(placed[y == 1].mean())
    sizes = np.where(y == 1, len(positives), len(negatives))
    return {"AUC": (area, (placed - area) / sizes)} | found


def _share_below(others: Floats, scores: Floats) -> Floats:
    """A tie counts as half."""
    others = np.sort(others)
    below = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return np.asarray(below / (2 * len(others)))
