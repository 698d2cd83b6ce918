"""What an amendment says of the studies before it. Each site holds that to its own record."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from veilfit.data.mock_mark import is_dry_run
from veilfit.privacy.overlap import UNDECIDED, OneSided, Pair, RowSet
from veilfit.privacy.rosters import exposed_sites
from veilfit.privacy.rules import GateCounts

MOST_EARLIER = 100


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    key: str


class Opened(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the gate settled about each exact analysis's rows. It outlives the study's keys."""

    # The analyses that were asked for their counts. One that was refused sooner opened nothing.
    counted: list[int] = []
    # Of those that passed, each one's index and its pooled rows.
    rows: list[tuple[int, int]] = []
    # The pairs that were made common: each side's analysis and set, and whether it is one-sided.
    passes: list[list[tuple[int, int, int, int, bool]]] = []
    # Of those that passed, each one's index and the sites with a usable row.
    sites: list[tuple[int, int]] = []

    @classmethod
    def of(
        cls,
        counted: Sequence[int],
        passed: Mapping[int, GateCounts],
        passes: Sequence[Sequence[Pair]],
    ) -> "Opened":
        plain = [[(*p[0], *p[1], isinstance(p, OneSided)) for p in pairs] for pairs in passes]
        rows = sorted((index, counts.rows) for index, counts in passed.items())
        sites = sorted((index, counts.sites) for index, counts in passed.items())
        return cls(sorted(counted), rows, plain, sites)

    @classmethod
    def assumed(cls, plan: Mapping[str, Any], round: int) -> "Opened":
        """For a study whose release kept no such record. Its second round asked for the counts."""
        return cls(exact_analyses(plan) if round >= 2 else [])

    @property
    def pairs(self) -> list[list[Pair]]:
        def pair(a: int, i: int, b: int, j: int, one_sided: bool) -> Pair:
            sides = RowSet(a, i), RowSet(b, j)
            return OneSided(*sides) if one_sided else sides

        return [[pair(*plain) for plain in own] for own in self.passes]

    def fits(self, sets: Mapping[int, int]) -> bool:
        """`sets` has, for each exact analysis of the plan, how many sets of rows it sums."""
        sides = [side for pairs in self.pairs for pair in pairs for side in pair]
        return {*self.counted, *dict(self.rows)} <= sets.keys() and all(
            analysis in sets and UNDECIDED <= number < sets[analysis] for analysis, number in sides
        )

    def covers(self, own: "Opened") -> bool:
        """Whether a site's own record bears this out. The lead may be a step ahead of it."""
        if not own.counted:
            return True
        same_rows = not own.rows or (self.rows, self.sites) == (own.rows, own.sites)
        return self.counted == own.counted and self.passes == own.passes and same_rows


class Earlier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fingerprint: str
    sites: list[Member]
    plan: dict[str, Any]
    # Whether sites were asked anything about their rows, and whether the lead has the result.
    asked: bool
    finished: bool
    opened: Opened

    @property
    def keys(self) -> set[str]:
        return {site.key for site in self.sites}

    @property
    def has_exact_totals(self) -> bool:
        return self.asked and bool(exact_analyses(self.plan)) and not is_dry_run(self.plan)


def exposed_members(rosters: Sequence[Sequence[Member]]) -> list[str]:
    """By name, the sites whose own sums follow from totals over these rosters."""
    names = {site.key: site.name for roster in rosters for site in roster}
    return [names[key] for key in exposed_sites([[site.key for site in own] for own in rosters])]


def exact_analyses(plan: Mapping[str, Any]) -> list[int]:
    """Of a plan as plain data, which today's rules need not allow."""
    analyses = plan.get("analysis")
    if plan.get("epsilon") is not None or not isinstance(analyses, list):
        return []
    return [i for i, own in enumerate(analyses) if isinstance(own, dict) and not own.get("epsilon")]
