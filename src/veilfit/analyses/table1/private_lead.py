"""The lead's half of a private Table 1: histograms find each number, and then its moments."""

import math

import numpy as np
from msgspec.structs import astuple

from veilfit.analyses.table1 import spread
from veilfit.analyses.table1.differences import level_difference, number_difference
from veilfit.analyses.table1.model import Table1Keys
from veilfit.analyses.table1.private_sums import (
    NoisyCounts,
    NoisyMoments,
    NoisyTails,
    PrivateTable1,
)
from veilfit.analyses.table1.quartiles import SHARES
from veilfit.analyses.table1.result import ALL, Levels, LevelsCell, Number, NumberCell, Table1Result
from veilfit.common.arrays import Floats
from veilfit.common.errors import listing
from veilfit.display.result import known
from veilfit.numerics import exact
from veilfit.plan.schema import Plan
from veilfit.privacy import running_totals as running
from veilfit.sums import Inputs, Lead
from veilfit.sums.noisy import NoisySum, Opened, ask_noisy

# A figure is withheld if what it rests on is within this many of its noise's SDs of zero.
_LEAST_SIGNAL = 3
# Squares average about 0.1 of their unit. A group far above that is largely beyond the reach.
_CROWDED = 0.3


# By the table's column.
_Columns = dict[str, Opened]


def build(keys: Table1Keys, plan: Plan) -> PrivateTable1:
    return PrivateTable1(keys, plan).with_halves([NoisyCounts, NoisyTails, NoisyMoments], lead)


def lead(model: PrivateTable1, inputs: Inputs) -> Lead[Table1Result]:
    found = yield from _ask(model, NoisyCounts(), inputs.roster)
    numbers = yield from _numbers(model, found, inputs.roster)
    variables = {
        variable.name: numbers.get(index) or _levels(variable.levels, found[f"counts {index}"])
        for index, variable in enumerate(model.variables)
    }
    sizes, warnings = found["sizes"], []
    if faint := [name for name, entry in variables.items() if _is_faint(entry)]:
        warnings.append(
            f"Some figures of {listing(faint, 20)} are withheld, since the noise would swamp "
            "them, or a group lies too far from the rest. Use fewer variables or groups, the "
            "logarithm of a skewed number, or a larger epsilon."
        )
    return Table1Result(
        n=_count(sizes[ALL].values[0]),
        by=model.by.name if model.by else None,
        groups={name: _count(size.values[0]) for name, size in sizes.items()},
        noise_sd={name: size.noise for name, size in sizes.items()},
        variables=variables,
        privacy=model.spend.entry(inputs.roster),
        warnings=warnings,
    )


def _ask(model: PrivateTable1, query: NoisySum, roster: int) -> Lead[dict[str, _Columns]]:
    groups, found = len(model.groups), {}
    for name, (values, noise) in (yield from ask_noisy(query, model, roster)).items():
        by_group = values.reshape(groups, -1)
        found[name] = {ALL: Opened(exact.total(by_group, axis=0), noise * math.sqrt(groups))}
        if model.by:
            pairs = zip(model.groups, by_group, strict=True)
            found[name] |= {group: Opened(own, noise) for group, own in pairs}
    return found


def _numbers(
    model: PrivateTable1, first: dict[str, _Columns], roster: int
) -> Lead[dict[int, Number]]:
    if not model.edges:
        return {}
    query = yield from _moments_query(model, first, roster)
    second, entries = (yield from _ask(model, query, roster)), {}
    for place, (index, edges) in enumerate(model.edges.items()):
        centre, width = query.centre[place], query.square_width[place]
        followed = np.clip([centre - width, centre + width], edges[0], edges[-1]).tolist()
        groups = {}
        for name, counts in first[f"counts {index}"].items():
            rows, missing = counts.values.tolist()
            figures = NumberCell(_count(rows), _count(missing), noise_sd={"count": counts.noise})
            if rows >= max(1.5, _LEAST_SIGNAL * counts.noise):
                sums = second["means"][name], second["squares"][name]
                _add_moments(figures, edges, counts, query, place, *sums)
                _add_quartiles(figures, edges, counts, first[f"histogram {index}"][name])
            groups[name] = figures
        entries[index] = _number(groups, edges, followed)
    return entries


def _moments_query(
    model: PrivateTable1, first: dict[str, _Columns], roster: int
) -> Lead[NoisyMoments]:
    people = [float(first[f"counts {index}"][ALL].values[0]) for index in model.edges]
    spreads = [
        spread.find_spread(edges, *_below(first[f"histogram {index}"][ALL]), count)
        for (index, edges), count in zip(model.edges.items(), people, strict=True)
    ]
    centre = np.array([found.centre for found in spreads])
    tails = NoisyTails(centre, np.array([found.reach for found in spreads]))
    beyond, noise = (yield from ask_noisy(tails, model, roster))["tails"]
    releases = NoisyMoments(centre, centre, centre).releases(model, roster).values()
    in_means, in_squares = (part.sd * math.sqrt(len(model.groups)) for part in releases)
    mean_width, square_width = np.zeros((2, len(spreads)))
    for place, count in enumerate(people):
        found = spread.with_tail(spreads[place], float(beyond[place]), noise)
        mean_width[place] = spread.mean_width(found, len(spreads), count, in_means)
        square_width[place] = spread.square_width(found, len(spreads), count, in_squares)
    return NoisyMoments(centre, mean_width, square_width)


def _finite(difference: float | None) -> float | None:
    """Noise alone can empty a level, so an infinite difference would say nothing."""
    return None if difference == math.inf else difference


def _count(noisy: float) -> int:
    return max(0, round(noisy))


def _levels(levels: tuple[str, ...], columns: dict[str, Opened]) -> Levels:
    groups, tables, faint = {}, [], False
    for name, column in columns.items():
        counts = [_count(value) for value in column.values[:-1]]
        clear = column.values[:-1].sum() > max(
            len(levels), _LEAST_SIGNAL * column.noise * math.sqrt(len(levels))
        )
        percent = [100 * count / sum(counts) if clear else None for count in counts]
        by_level: dict[str, int | None] = dict(zip(levels, counts, strict=True))
        shares = dict(zip(levels, percent, strict=True))
        groups[name] = LevelsCell(
            _count(column.values[-1]), by_level, shares, {"count": column.noise}
        )
        tables.append(counts)
        faint |= not clear
    smd = None if faint else _finite(level_difference(np.array(tables, float).T[:, 1:]))
    return Levels(levels=list(levels), groups=groups, smd=smd)


def _number(groups: dict[str, NumberCell], edges: Floats, followed: list[float]) -> Number:
    pairs = np.array([(figures.mean, figures.sd) for figures in groups.values()], float)
    resolution = float(edges[-1] - edges[0]) / spread.EVEN_BINS
    smd = number_difference(*pairs[1:].T)
    return Number(groups=groups, resolution=resolution, smd=_finite(smd), followed=followed)


def _is_faint(variable: Number | Levels) -> bool:
    if isinstance(variable, Number):
        return any(None in astuple(cell) for cell in variable.groups.values())
    return any(None in cell.percent.values() for cell in variable.groups.values())


def _below(histogram: Opened) -> tuple[Floats, float]:
    """The people below each edge, and the most noise in such a count."""
    below = exact.isotonic(exact.times(running.root(len(histogram.values)), histogram.values)).clip(
        0
    )
    return np.concatenate([[0], below]), histogram.noise * running.bound(len(below))


def _add_moments(
    figures: NumberCell,
    edges: Floats,
    counts: Opened,
    query: NoisyMoments,
    place: int,
    sums: Opened,
    squares: Opened,
) -> None:
    rows = float(counts.values[0])
    noise = known(figures.noise_sd) or {}
    (low, high) = edges[[0, -1]].tolist()
    centre, width = float(query.centre[place]), float(query.mean_width[place])
    reach, fullness = float(query.square_width[place]), float(squares.values[place]) / rows
    clips = centre - reach > low or centre + reach < high
    if clips and fullness > _CROWDED + 2 * squares.noise / rows:
        return
    shift = width * float(sums.values[place]) / rows
    figures.mean = min(max(centre + shift, low), high)
    noise["mean"] = math.hypot(width * sums.noise, shift * counts.noise) / rows
    square = reach**2 * fullness
    variance = min(square - shift**2 + noise["mean"] ** 2, (high - low) ** 2 / 4)
    parts = (
        reach**2 * squares.noise,
        2 * shift * width * sums.noise,
        (square - 2 * shift**2) * counts.noise,
    )
    # A variance that only just passes is mostly noise where no narrower reach was found.
    variance_noise, signal = math.hypot(*parts) / rows, _LEAST_SIGNAL + (0 if clips else 1)
    if variance > signal * variance_noise:
        figures.sd = math.sqrt(variance * rows / (rows - 1))
        noise["sd"] = variance_noise / (2 * math.sqrt(variance))


def _add_quartiles(figures: NumberCell, edges: Floats, counts: Opened, histogram: Opened) -> None:
    rows, (below, noise) = counts.values[0], _below(histogram)
    noise_sd: dict[str, float] = known(figures.noise_sd) or {}
    # A quartile needs a quarter of the rows to stand out from the noise in a running total.
    if rows / 4 > 2 * noise:
        for key, share in SHARES.items():
            ranks = share * rows + np.array([-1, 0, 1]) * math.hypot(noise, share * counts.noise)
            lower, middle, upper = np.interp(ranks, below, edges).tolist()
            setattr(figures, key, middle)
            noise_sd[key] = (upper - lower) / 2
