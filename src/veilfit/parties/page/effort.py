"""About how much a study asks of one site, from the plan alone.

A fit's number of steps depends on the rows, and so do the sizes of some totals.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from veilfit.analyses.boost.model import TREES_IN_A_ROUND, Boost
from veilfit.protocol.gate import most_rounds
from veilfit.protocol.study import Study
from veilfit.sealing import tags
from veilfit.sealing.fixed import SLOT_BYTES
from veilfit.sealing.ring import COEFFICIENT_BYTES, DEGREE
from veilfit.sums import Model
from veilfit.sums.sum import length

# The set-up takes two visits, and the result one.
_OTHER_VISITS = 3
# A header and a signature, with a query's usual size.
_ENVELOPE_BYTES = 300
# For each site on the roster: its keys, its link and its counts for the gate.
_BYTES_PER_SITE = 6_000
_BYTES_PER_ENTRY = 3_000
_FITS_AT_ONCE = 5
# Of a tree in a message: its frame, each split and each leaf.
_TREE_BYTES, _SPLIT_BYTES, _LEAF_BYTES = 16, 30, 9
# Three queries judge the finished trees, and the result holds them at twice the size.
_LAST_COPIES = 5


class _Sizes(NamedTuple):
    """Of a scheme, in bytes sent and received by one site."""

    keys: int
    block_slots: int
    per_block: int
    per_slot: int


_POLYNOMIAL = DEGREE * COEFFICIENT_BYTES
_SCHEMES = {
    "masks": _Sizes(0, 1, 0, SLOT_BYTES),
    "threshold": _Sizes(2 * _POLYNOMIAL, DEGREE, 2 * _POLYNOMIAL, 2 * COEFFICIENT_BYTES),
    # A key or ciphertext is two polynomials of three 64-bit limbs, and a share is one.
    "ckks": _Sizes(2 * 2 * 24 * DEGREE, DEGREE // 4, 5 * 24 * DEGREE, 0),
}


class Effort(NamedTuple):
    bytes: int
    visits: int


def effort(study: Study) -> Effort:
    scheme, models = _SCHEMES[study.plan.scheme], study.models
    # Analyses share rounds, but one that builds on another waits for it.
    ends: dict[str, int] = {}
    for model in (models[index] for index in study.sources_first):
        start = max((ends[source.name] for source in model.sources.values()), default=0)
        ends[model.name] = start + model.usual_rounds
    rounds, slots = max(1, *ends.values()), list(map(_slots, models))
    gate = len(most_rounds(study)) if any(model.gated for model in models) else 0
    visits = _OTHER_VISITS + gate + rounds * (2 if scheme.per_block else 1)
    blocks = rounds * math.ceil(sum(slots) / rounds / scheme.block_slots)
    shared = sum(own for own, model in zip(slots, models, strict=True) if model.checked)
    size = scheme.keys + blocks * scheme.per_block + sum(slots) * scheme.per_slot
    size += shared * SLOT_BYTES + 2 * visits * _ENVELOPE_BYTES
    size += len(study.sites) * _BYTES_PER_SITE + len(models) * _BYTES_PER_ENTRY
    size += sum(_bytes_of_trees(model) for model in models if isinstance(model, Boost))
    return Effort(size, visits)


def _bytes_of_trees(model: Boost) -> int:
    """Each query carries all the trees so far, which soon outweighs the sums."""
    rounds, depth = model.keys.rounds, model.keys.depth
    trees = TREES_IN_A_ROUND * (rounds * (rounds + 1) // 2 + _LAST_COPIES * rounds)
    # The result also holds the trees that they went on from.
    start = len(model.keys.start_from.parameters) if model.keys.start_from else 0
    return start + trees * (_TREE_BYTES + depth * _SPLIT_BYTES + (1 << depth) * _LEAF_BYTES)


def _slots(model: Model[Any]) -> int:
    """In all its rounds. A size that only a query gives is taken to be the number of terms."""
    sizes = defaultdict(lambda: model.width, model.sizes)
    if isinstance(model, Boost):
        # Two sums for each leaf.
        sizes["slots"] = 2 * TREES_IN_A_ROUND * 2**model.keys.depth
    # A sum that wraps another has no shape of its own. It stands for a few of a fit's steps.
    wrapped = _FITS_AT_ONCE * (model.width + 1) * (model.width + 2) // 2
    lengths = {
        kind: wrapped if isinstance(kind.total, property) else length(kind.total, sizes)
        for kind in model.allowance
    }
    once = [own for kind, own in lengths.items() if model.allowance[kind] == 1]
    repeated = [own for kind, own in lengths.items() if model.allowance[kind] > 1]
    repeats = max(1, model.usual_rounds - len(once))
    tagged = model.usual_rounds * tags.COUNT * model.checked
    return sum(once) + repeats * max(repeated, default=0) + tagged
