"""A named result is a sum too: each site fills its own slots, and sends zeros in the others'."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums.asking import Lead, ask
from veilfit.sums.fields import Field
from veilfit.sums.model import Model
from veilfit.sums.sum import SiteContext, Sum, length, pack, require, unpack

T = TypeVar("T")


class PerSite(Field):
    """A declared total once for each site of the roster, after a slot that says if it is given."""

    def __init__(self, part: Any) -> None:
        super().__init__("roster")
        self.part = part

    def length(self, sizes: Mapping[str, int]) -> int:
        return sizes["roster"] * (1 + length(self.part, sizes))

    def filled(self, number: int, own: Any, sizes: Mapping[str, int]) -> Slots:
        slots = fixed.encode_integers(np.zeros(self.length(sizes), np.int64))
        if own is not None:
            place = np.split(slots, sizes["roster"])[number - 1]
            place[:] = np.concatenate([fixed.encode_integers([1]), pack(self.part, own)])
        return slots

    def pack(self, value: Any) -> Slots:
        return np.asarray(value)

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> list[Any]:
        places = np.split(total, sizes["roster"])
        return [unpack(self.part, own[1:], sizes) if own[0].any() else None for own in places]


class NamedSum(Sum[list[T | None]], frozen=True):
    """It opens each site's own part, in the roster's order. Its `total` is a `PerSite`.

    `own_part` sees one chunk at a time if the model is additive, so a model that applies the rules
    to a site's own counts is not.
    """

    total: ClassVar[PerSite]
    names_sites = True

    def admit(self, model: Any, asked: Any) -> None:
        require(model.rules.allow_site_results)

    def own_part(self, model: Any, rows: Any, site: SiteContext) -> T | None:
        """Site: None withholds it, and the total then shows only that."""
        raise NotImplementedError

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Any:
        own = self.own_part(model, rows, site)
        return self.total.filled(site.number, own, model.sizes_of(self))


def on_own_rows(model: Model[Any], lead: Lead[T], rows: Any, site: SiteContext) -> T:
    """Site: a lead half's result if these rows were all. Nothing of its rounds leaves the site."""
    alone, totals = SiteContext({}, 1, 1, site.seed), None

    def total(query: Sum[Any]) -> Any:
        try:
            slots = pack(query.total, query.at_site(model, rows, alone))
        except (ArithmeticError, ValueError):
            return None
        return unpack(query.total, slots, model.sizes_of(query))

    try:
        while True:
            totals = list(map(total, lead.send(totals)))  # type: ignore[arg-type]
    except StopIteration as stop:
        result: T = stop.value
        return result


def ask_each_site(model: Model[Any], query: NamedSum[T]) -> Lead[dict[str, T | None]]:
    """By the site's name."""
    return dict(zip(model.site_names, (yield from ask(query)), strict=True))
