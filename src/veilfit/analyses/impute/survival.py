"""The cumulative hazard, which stands for follow-up time in an imputation model."""

import numpy as np

from veilfit.common.arrays import Bools, Floats


def cumulative_hazard(stop: Floats, event: Bools, start: Floats | None = None) -> Floats:
    """Nelson and Aalen's, over each row's time at risk, from one site's rows."""
    times, events = np.unique(stop[event], return_counts=True)
    entered = len(stop) if start is None else np.searchsorted(np.sort(start), times)
    at_risk = entered - np.searchsorted(np.sort(stop), times)
    hazard = np.append(0, np.cumsum(events / np.maximum(at_risk, events)))
    before = 0 if start is None else hazard[np.searchsorted(times, start, side="right")]
    return np.asarray(hazard[np.searchsorted(times, stop, side="right")] - before)
