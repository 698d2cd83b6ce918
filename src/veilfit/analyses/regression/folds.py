"""Deals rows to folds by a hash of their standardised terms.

So a row's fold depends neither on its position, nor on its site, nor on a column's unit.
"""

import numpy as np
from numpy.typing import NDArray

from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.common.arrays import Bools, Ints
from veilfit.numerics.symmetric import row_blocks
from veilfit.sums import SiteContext

Hashes = NDArray[np.uint64]

# Values are cut into bins this many to the SD, whose edges avoid round numbers.
_BINS, _EDGE = 4096, 0.318309886


def remember(basis: Basis, into: Ints, site: SiteContext) -> None:
    """The basis by which this analysis's folds are dealt, and the fold that each then joins."""
    site.memory.update(terms=basis.terms, centre=basis.centre, scale=basis.scale, into=into)


def remembered(site: SiteContext) -> Basis:
    return Basis(site.memory["terms"], site.memory["centre"], site.memory["scale"])


def dealt(rows: Sample, folds: int, site: SiteContext) -> Ints:
    """Each row's fold, before any are joined."""
    return rows.latest("folds", folds, lambda: deal(rows, remembered(site), folds))


def impose(fold: Ints, rows: Sample, folds: int) -> None:
    """These rows then count as dealt."""
    rows.latest("folds", folds, lambda: fold)


def of_rows(rows: Sample, folds: int, site: SiteContext) -> Ints:
    return np.asarray(site.memory["into"][dealt(rows, folds, site)])


def outside(fold: int | None, rows: Sample, folds: int, site: SiteContext) -> Bools | None:
    """The rows that a fit without this fold uses. None stands for all."""
    return None if fold is None else np.asarray(of_rows(rows, folds, site) != fold)


def deal(rows: Sample, basis: Basis, folds: int) -> Ints:
    """A cluster stays together. Identical rows or clusters are dealt to the folds in turn."""
    design = rows.design
    salts = _mix(np.arange(1, len(basis.terms) + 1, dtype=np.uint64))
    hashes = np.zeros(len(rows), np.uint64)
    for block in row_blocks(len(rows), len(basis.terms)):
        bins = np.floor(rows.columns(basis, block).dense() * _BINS + _EDGE).astype(np.int64)
        hashes[block] = _mix(_mix(bins.view(np.uint64) + salts).sum(axis=1))
    others = [*design.responses.values(), design.strata, design.offset, rows.weights(basis)]
    order = np.lexsort([*others, hashes])
    if "cluster" not in design.roles:
        return _take_turns(hashes, order, folds)
    clusters, member = np.unique(design.roles["cluster"], return_inverse=True)
    # A row's rank among different rows tells apart clusters that agree on every term.
    changes = np.any([key[order][1:] != key[order][:-1] for key in (*others, hashes)], axis=0)
    ranks = np.zeros(len(rows), np.uint64)
    ranks[order[1:]] = np.cumsum(changes)
    joint, content = np.zeros((2, len(clusters)), np.uint64)
    np.add.at(joint, member, hashes)
    np.add.at(content, member, _mix(ranks))
    return _take_turns(joint, np.lexsort([content, joint]), folds)[member]


def _take_turns(hashes: Hashes, order: Ints, folds: int) -> Ints:
    rising = hashes[order]
    turn = np.arange(len(order)) - np.searchsorted(rising, rising)
    dealt = np.empty(len(order), np.int64)
    dealt[order] = ((rising % np.uint64(folds)).astype(np.int64) + turn) % folds
    return dealt


def _mix(values: Hashes) -> Hashes:
    """The SplitMix64 output function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
