"""The lead's half of a private Table 1: histograms find each number, and then its moments."""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import listing
from veilfit.models.base import Entry, Lead, Query
from veilfit.models.descriptive import running, spread
from veilfit.models.descriptive.baseline import ALL, FIGURES
from veilfit.models.descriptive.differences import level_difference, number_difference
from veilfit.models.descriptive.private_table1_site import (
    NoisyCounts,
    NoisyMoments,
    NoisyTails,
    PrivateTable1Site,
)
from veilfit.models.descriptive.quartiles import SHARES
from veilfit.models.private.base import ask, ask_parts
from veilfit.privacy.rules import Counts

# A figure is withheld if what it rests on is within this many of its noise's SDs of zero.
_LEAST_SIGNAL = 3
# Squares average about 0.1 of their unit. A group far above that is largely beyond the reach.
_CROWDED = 0.3


@dataclass(frozen=True)
class _Noisy:
    """One column's part of a release, and the SD of the noise in each value."""

    values: Floats
    sd: float


# By the table's column.
_Columns = dict[str, _Noisy]


class PrivateTable1(PrivateTable1Site):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        found = yield from self._ask(NoisyCounts(), roster)
        numbers = yield from self._numbers(found, roster)
        variables = {
            variable.name: numbers.get(index) or _levels(variable.levels, found[f"counts {index}"])
            for index, variable in enumerate(self.variables)
        }
        sizes, warnings = found["sizes"], []
        if faint := [name for name, entry in variables.items() if entry.pop("faint")]:
            warnings.append(
                f"Some figures of {listing(faint, 20)} are withheld, since the noise would swamp "
                "them, or a group lies too far from the rest. Use fewer variables or groups, the "
                "logarithm of a skewed number, or a larger epsilon."
            )
        return {
            "n": _count(sizes[ALL].values[0]),
            "by": self.by.name if self.by else None,
            "groups": {name: _count(size.values[0]) for name, size in sizes.items()},
            "noise_sd": {name: size.sd for name, size in sizes.items()},
            "variables": variables,
            "privacy": self.spend.entry(roster),
            "warnings": warnings,
        }

    def _ask(self, query: Query, roster: int) -> Lead[dict[str, _Columns]]:
        groups, parts = len(self.groups), self.releases(query, roster)
        releases = {name: release for name, (release, _) in parts.items()}
        lengths = {name: length for name, (_, length) in parts.items()}
        opened, found = (yield from ask_parts(query, releases, lengths)), {}
        for name, release in releases.items():
            by_group = opened[name].reshape(groups, -1)
            found[name] = {ALL: _Noisy(by_group.sum(axis=0), release.sd * math.sqrt(groups))}
            if self.by:
                pairs = zip(self.groups, by_group, strict=True)
                found[name] |= {group: _Noisy(values, release.sd) for group, values in pairs}
        return found

    def _numbers(self, first: dict[str, _Columns], roster: int) -> Lead[dict[int, Entry]]:
        if not self.edges:
            return {}
        query = yield from self._moments_query(first, roster)
        second, entries = (yield from self._ask(query, roster)), {}
        for place, (index, edges) in enumerate(self.edges.items()):
            centre, width = query.centre[place], query.square_width[place]
            followed = np.clip([centre - width, centre + width], edges[0], edges[-1]).tolist()
            groups = {}
            for name, counts in first[f"counts {index}"].items():
                rows, missing = counts.values.tolist()
                figures: Entry = dict.fromkeys(FIGURES)
                figures.update(
                    n=_count(rows), missing=_count(missing), noise_sd={"count": counts.sd}
                )
                if rows >= max(1.5, _LEAST_SIGNAL * counts.sd):
                    sums = second["means"][name], second["squares"][name]
                    _add_moments(figures, edges, counts, query, place, *sums)
                    _add_quartiles(figures, edges, counts, first[f"histogram {index}"][name])
                groups[name] = figures
            entries[index] = _number(groups, edges) | {"followed": followed}
        return entries

    def _moments_query(self, first: dict[str, _Columns], roster: int) -> Lead[NoisyMoments]:
        people = [float(first[f"counts {index}"][ALL].values[0]) for index in self.edges]
        spreads = [
            spread.find_spread(edges, *_below(first[f"histogram {index}"][ALL]), count)
            for (index, edges), count in zip(self.edges.items(), people, strict=True)
        ]
        centre = np.array([found.centre for found in spreads])
        tails = NoisyTails(centre, np.array([found.reach for found in spreads]))
        release, _ = self.releases(tails, roster)["tails"]
        beyond = yield from ask(tails, release)
        releases = self.releases(NoisyMoments(centre, centre, centre), roster).values()
        in_means, in_squares = (part.sd * math.sqrt(len(self.groups)) for part, _ in releases)
        mean_width, square_width = np.zeros((2, len(spreads)))
        for place, count in enumerate(people):
            found = spread.with_tail(spreads[place], float(beyond[place]), release.sd)
            mean_width[place] = spread.mean_width(found, len(spreads), count, in_means)
            square_width[place] = spread.square_width(found, len(spreads), count, in_squares)
        return NoisyMoments(centre, mean_width, square_width)


def _finite(difference: float | None) -> float | None:
    """Noise alone can empty a level, so an infinite difference would say nothing."""
    return None if difference == math.inf else difference


def _count(noisy: float) -> int:
    return max(0, round(noisy))


def _levels(levels: tuple[str, ...], columns: dict[str, _Noisy]) -> Entry:
    groups, tables, faint = {}, [], False
    for name, column in columns.items():
        counts = [_count(value) for value in column.values[:-1]]
        clear = column.values[:-1].sum() > max(
            len(levels), _LEAST_SIGNAL * column.sd * math.sqrt(len(levels))
        )
        percent = [100 * count / sum(counts) if clear else None for count in counts]
        groups[name] = {
            "missing": _count(column.values[-1]),
            "counts": dict(zip(levels, counts, strict=True)),
            "percent": dict(zip(levels, percent, strict=True)),
            "noise_sd": {"count": column.sd},
        }
        tables.append(counts)
        faint |= not clear
    smd = None if faint else _finite(level_difference(np.array(tables, float).T[:, 1:]))
    return {"kind": "levels", "levels": list(levels), "groups": groups, "smd": smd, "faint": faint}


def _number(groups: dict[str, Entry], edges: Floats) -> Entry:
    pairs = np.array([(figures["mean"], figures["sd"]) for figures in groups.values()], float)
    return {
        "kind": "number",
        "groups": groups,
        "resolution": float(edges[-1] - edges[0]) / spread.EVEN_BINS,
        "smd": _finite(number_difference(*pairs[1:].T)),
        "faint": any(None in figures.values() for figures in groups.values()),
    }


def _below(histogram: _Noisy) -> tuple[Floats, float]:
    """The people below each edge, and the most noise in such a count."""
    below = running.rising(running.totals(histogram.values))
    return np.concatenate([[0], below]), histogram.sd * running.bound(len(below))


def _add_moments(
    figures: Entry,
    edges: Floats,
    counts: _Noisy,
    query: NoisyMoments,
    place: int,
    sums: _Noisy,
    squares: _Noisy,
) -> None:
    rows, noise, (low, high) = float(counts.values[0]), figures["noise_sd"], edges[[0, -1]].tolist()
    centre, width = float(query.centre[place]), float(query.mean_width[place])
    reach, fullness = float(query.square_width[place]), float(squares.values[place]) / rows
    clips = centre - reach > low or centre + reach < high
    if clips and fullness > _CROWDED + 2 * squares.sd / rows:
        return
    shift = width * float(sums.values[place]) / rows
    figures["mean"] = min(max(centre + shift, low), high)
    noise["mean"] = math.hypot(width * sums.sd, shift * counts.sd) / rows
    square = reach**2 * fullness
    variance = min(square - shift**2 + noise["mean"] ** 2, (high - low) ** 2 / 4)
    parts = reach**2 * squares.sd, 2 * shift * width * sums.sd, (square - 2 * shift**2) * counts.sd
    # A variance that only just passes is mostly noise where no narrower reach was found.
    variance_noise, signal = math.hypot(*parts) / rows, _LEAST_SIGNAL + (0 if clips else 1)
    if variance > signal * variance_noise:
        figures["sd"] = math.sqrt(variance * rows / (rows - 1))
        noise["sd"] = variance_noise / (2 * math.sqrt(variance))


def _add_quartiles(figures: Entry, edges: Floats, counts: _Noisy, histogram: _Noisy) -> None:
    rows, (below, noise) = counts.values[0], _below(histogram)
    # A quartile needs a quarter of the rows to stand out from the noise in a running total.
    if rows / 4 > 2 * noise:
        for key, share in SHARES.items():
            ranks = share * rows + np.array([-1, 0, 1]) * math.hypot(noise, share * counts.sd)
            lower, figures[key], upper = np.interp(ranks, below, edges).tolist()
            figures["noise_sd"][key] = (upper - lower) / 2
