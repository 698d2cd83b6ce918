"""Noisy centres and scales for the columns, with or without bounds.

Privacy rests on the clipping of each person's vector alone. A wrong guess costs only accuracy.
"""

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable
from veilfit.privacy.bounds import value_range

# Sizes are binned by powers of 4, from 4^-8 to 4^23.
_LEAST_POWER, MAGNITUDES = -8, 32
# Values count in full up to this many scales from the centre.
_REACH = 3
# How much a scale grows when most values lie beyond that.
_LEAP = 40
# The share of the bound that counts the person.
_COUNT = 0.3


def first_guess(layout: Layout) -> tuple[Floats, Floats]:
    """A centre and scale for each term and then the response. A scale is NaN without bounds."""

    def span(variable: Variable) -> tuple[float, float]:
        if variable.levels:
            return 0, 1
        try:
            return value_range(variable.node, layout.dictionary)
        except PlanError:
            return np.nan, np.nan

    spans = np.array([span(variable) for variable in layout.variables])
    ends = [
        spans[parts[0][0]]
        if len(parts) == 1 and layout.variables[parts[0][0]].kind != "spline"
        else np.array([-1, 1]) * np.abs(spans[[position for position, _ in parts]]).max(1).prod()
        for parts in layout.parts
    ]
    low, high = np.array([*ends, span(layout.responses["y"])], np.float64).T
    return np.nan_to_num((low + high) / 2), np.where(low == high, 1, (high - low) / 3)


def magnitude_slots(values: Floats) -> tuple[Ints, Ints, Floats]:
    """Row, slot and weight of each value that is not zero. A row's weights have length 1."""
    rows, columns = np.nonzero(values)
    powers = np.rint(np.log2(np.abs(values[rows, columns])) / 2) - _LEAST_POWER
    slots = columns * MAGNITUDES + powers.clip(0, MAGNITUDES - 1).astype(np.int64)
    return rows, slots, 1 / np.sqrt(np.bincount(rows)[rows])


def typical_sizes(counts: Floats, sd: float) -> tuple[Floats, Bools]:
    """Each column's usual size, and whether it stood out from the noise."""
    powers = np.arange(MAGNITUDES) + _LEAST_POWER
    padded = np.pad(counts.reshape(-1, MAGNITUDES), [(0, 0), (1, 1)])
    evidence = (padded[:, 1:-1] + (padded[:, :-2] + padded[:, 2:]) / 2) / (sd * np.sqrt(1.5))
    clear = evidence.max(axis=1) > 4
    # A column that is mostly zero shows little, and is taken to be like the others.
    usual = np.median(powers[evidence[clear].argmax(axis=1)]) if clear.any() else 0
    best = (np.square(evidence.clip(0)) / 2 - 1.5 * np.abs(powers - usual)).argmax(axis=1)
    return np.ldexp(1.0, 2 * powers[best]), clear


def moment_bound(columns: int) -> float:
    return float(np.sqrt(columns) / 2 + 0.5)


def moment_terms(scaled: Floats) -> Floats:
    """For each row a constant, its values cut off at the reach, their squares, and which were."""
    values = (scaled / _REACH).clip(-1, 1)
    constant = np.full((len(values), 1), _COUNT * moment_bound(values.shape[1]))
    return np.hstack([constant, values, values * values, np.abs(values) == 1])


def improved(
    centre: Floats, scale: Floats, total: Floats, sd: float
) -> tuple[Floats, Floats, Bools]:
    """A better guess, as far as the noise allows, and the columns that were out of reach."""
    unit = _COUNT * moment_bound(len(centre))
    people = max(total[0] / unit, 3 * sd / unit)
    mean, square, cut_off = total[1:].reshape(3, -1) / people
    noise = sd / people
    shift = mean.clip(-1, 1) / (1 + np.square(_REACH * noise))
    variance = (square - mean * mean).clip(0, 1)
    doubt = noise * (1 + 2 * np.abs(shift))
    wanted = np.clip(1 / (_REACH * _REACH), variance - 2 * doubt, variance + doubt)
    beyond = square > max(0.8 - 2 * noise, 0.5)
    # Where most of the variance is from values that were cut off, as of a rare flag, it is too low.
    hidden = cut_off > np.maximum(variance / 2, 2 * noise)
    factor = np.where(hidden, np.maximum(_REACH * np.sqrt(wanted), 1.5), _REACH * np.sqrt(wanted))
    factor = np.where(beyond, _LEAP, factor)
    return centre + _REACH * scale * shift, scale * factor, beyond
