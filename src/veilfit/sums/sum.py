"""A sum: what the lead says, what each site adds up, and how often it may be asked."""

import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from veilfit.common.arrays import Array
from veilfit.sealing.fixed import Slots
from veilfit.sums.fields import Field

T = TypeVar("T")
Sizes = dict[str, int]
# What a site keeps for one analysis between rounds. It is stored, so it holds arrays only.
Memory = dict[str, Array]


class OutsidePlan(Exception):
    """The approved plan does not allow this query."""


class SourceMemory(NamedTuple):
    """What a site stored in another analysis: as it admitted queries, and as it answered them."""

    asked: Memory
    kept: Memory


@dataclass
class SiteContext:
    """What a site's half may read and write, besides its rows. None of it leaves the site."""

    memory: Memory
    # This site's number, from 1, and how many the roster has.
    number: int
    roster: int
    # The same at every site.
    seed: bytes
    # This site's alone.
    own_seed: bytes = b""
    notes: list[str] = field(default_factory=list)
    # Figures about this site's own rows, for its steward, by what they are.
    findings: dict[str, float] = field(default_factory=dict)
    # By name, for each analysis that this one builds on, directly or not. It is only read.
    sources: Mapping[str, SourceMemory] = field(default_factory=dict)


class Sum(msgspec.Struct, Generic[T], tag=True, frozen=True, forbid_unknown_fields=True):
    """Its fields are the query. Arrays among them are annotated with their shapes."""

    # What the total holds, in words for stewards and reports.
    opens: ClassVar[str]
    # A Field, or a NamedTuple whose fields are each annotated with a Field or another such tuple.
    total: ClassVar[Any]
    # Whether the total is kept from the sites. No query may follow, and the result is unchecked.
    lead_alone: ClassVar[bool] = False
    # Whether the total shows, or lets anyone work out, a named site's own figures.
    names_sites: ClassVar[bool] = False
    failure: ClassVar[str] = (
        "A site could not compute its part of a total. Its steward has been told why. "
        "Very large values or offsets are the usual cause."
    )

    @classmethod
    def allowed(cls, model: Any) -> int:
        """How many of these a site answers. It follows from the plan alone."""
        return 1

    def sizes(self, model: Any) -> Sizes:
        """Those that neither the model nor a field of the query gives."""
        return {}

    def total_sizes(self, model: Any) -> Sizes:
        """The same for sizes that can be worked out only once the query's fields are checked."""
        return {}

    def admit(self, model: Any, asked: Memory) -> None:
        """Site: what shapes cannot check. `asked` is its record of past queries, and no rows."""

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> T:
        """Site: its part of the total. If this raises, it sends noise and tells its steward."""
        raise NotImplementedError


def require(allowed: object) -> None:
    if not allowed:
        raise OutsidePlan


def sizes_of(query: Sum[Any], model: Any) -> Sizes:
    """Raises OutsidePlan unless every field of the query has its declared shape and range."""
    sizes: Sizes = model.sizes | query.sizes(model)
    for value, declared in _query_fields(query):
        if declared is None:
            require(not isinstance(value, float) or math.isfinite(value))
            continue
        require(value.ndim >= len(declared.dimensions))
        for dimension, size in zip(declared.dimensions, value.shape, strict=False):
            if isinstance(dimension, str):
                sizes.setdefault(dimension, size)
        require(value.shape == declared.shape(sizes) and declared.admits(value, sizes))
    return sizes | query.total_sizes(model)


def length(total: Any, sizes: Mapping[str, int]) -> int:
    """Of a declared total, in slots."""
    if isinstance(total, Field):
        return total.length(sizes)
    return sum(length(part, sizes) for part in _declared(total).values())


def pack(total: Any, value: Any) -> Slots:
    if isinstance(total, Field):
        return total.pack(value)
    return np.concatenate(list(map(pack, _declared(total).values(), value)))


def unpack(total: Any, slots: Slots, sizes: Mapping[str, int]) -> Any:
    if isinstance(total, Field):
        return total.unpack(slots, sizes)
    values = []
    for part in _declared(total).values():
        end = length(part, sizes)
        values.append(unpack(part, slots[:end], sizes))
        slots = slots[end:]
    return total(*values)


def _query_fields(query: msgspec.Struct) -> Iterator[tuple[Any, Field | None]]:
    declared = _declared(type(query))
    for name in query.__struct_fields__:
        if isinstance(value := getattr(query, name), msgspec.Struct):
            yield from _query_fields(value)
        else:
            yield value, declared[name] if isinstance(value, np.ndarray) else None


@cache
def _declared(holder: type) -> dict[str, Any]:
    hints = typing.get_type_hints(holder, include_extras=True).items()
    notes = ((name, note) for name, hint in hints for note in getattr(hint, "__metadata__", ()))
    return {name: note for name, note in notes if isinstance(note, Field | type)}
