"""A study: a plan, a roster of keys and a nonce. Its fingerprint binds every message to it."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from veilfit.common.errors import PlanError, listing
from veilfit.plan.cohort import with_derived_columns
from veilfit.plan.keys import blamed_on
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import require_sites
from veilfit.protocol.cohort_counts import CohortCounts
from veilfit.protocol.earlier import MOST_EARLIER, Earlier, Member, exposed_members
from veilfit.protocol.identity import public_key
from veilfit.sealing import scheme_named
from veilfit.sealing.fixed import MAX_SITES
from veilfit.sums.model import Catalogue

FORMAT = 2
# Of the algorithms: raise it in any release that changes what sites are asked or send. Studies of
# format 1 name none, and count as revision 0.
REVISION = 1
# Parties are numbered: the lead, then the sites from 1 in roster order.
LEAD = 0
EVERYONE = -1


class _Document(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    format: int
    revision: int = 0
    nonce: str
    lead: str
    sites: list[Member]
    plan: dict[str, Any]
    # Of an amendment: every study of its line so far, oldest first.
    earlier: list[Earlier] = []


class StudyRecord:
    """What a study is, without the means to run it.

    It opens whatever any release wrote, so it must not check the plan or build a model.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        if document.get("format") not in range(1, FORMAT + 1):
            raise PlanError(
                f"The study has format {document.get('format')!r}, and this veilfit reads formats "
                f"up to {FORMAT}. Upgrade veilfit."
            )
        try:
            parts = msgspec.convert(document, _Document)
        except msgspec.ValidationError as error:
            raise PlanError(f"The study is damaged ({error}). Ask the lead for it again.") from None
        self.document = document
        canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
        self.fingerprint = hashlib.sha256(canonical.encode()).digest()
        self.revision = parts.revision
        self.raw_plan = parts.plan
        self.members, self.earlier = parts.sites, parts.earlier
        self.site_names = [site.name for site in parts.sites]
        self.sites = range(1, len(parts.sites) + 1)
        self.keys = [parts.lead, *(site.key for site in parts.sites)]
        self.verifiers = [public_key(word) for word in self.keys]

    @property
    def outdated(self) -> bool:
        return self.revision < REVISION

    @property
    def why_it_cannot_run(self) -> str | None:
        if self.revision == REVISION:
            return None
        if self.outdated:
            return (
                "This study was created by an earlier veilfit, whose algorithms this one does not "
                "run. Its lead makes a new study from it, which every steward approves: `veilfit "
                f"study amend {self.fingerprint.hex()[:8]} --out NEW.json`."
            )
        return (
            f"This study runs revision {self.revision} of the algorithms, and this veilfit has "
            f"revision {REVISION}. Upgrade veilfit to the lead's version."
        )

    def name(self, party: int) -> str:
        return "the lead" if party == LEAD else f"site {self.site_names[party - 1]!r}"

    def site_number(self, key: str) -> int:
        if key not in self.keys[1:]:
            raise PlanError("This key is no site's in the study. Send the lead your `veilfit key`.")
        return self.keys.index(key, 1)

    def site_name(self, key: str) -> str:
        return self.site_names[self.site_number(key) - 1]


class Study(StudyRecord):
    """A study of this revision, with the checked plan, the scheme and the models that run it."""

    # Whether all parties use this one object, as in a rehearsal.
    shared = False
    last_forwarded: tuple[object, object] = None, None

    def __init__(self, document: Mapping[str, Any], catalogue: Catalogue) -> None:
        super().__init__(document)
        if self.why_it_cannot_run:
            raise PlanError(self.why_it_cannot_run)
        self.plan = with_derived_columns(catalogue.parse(self.raw_plan))
        self._check_roster()
        self.scheme = scheme_named(self.plan.scheme, self.fingerprint)
        self.models = catalogue.build(self.plan)
        self.index = {model.name: index for index, model in enumerate(self.models)}
        # A source builds on fewer analyses than any that builds on it.
        self.sources_first = sorted(
            self.index.values(), key=lambda i: len(self.models[i].builds_on)
        )
        for analysis, model in zip(self.plan.analysis, self.models, strict=True):
            with blamed_on(analysis):
                model.set_roster(self.site_names)
                model.check_roster(len(self.sites))
        self.cohort_counts = CohortCounts(self.plan, self.models)
        self.compared = list(self._with_open_totals(catalogue))
        self._check_earlier_rosters()

    @cached_property
    def exact_columns(self) -> set[str]:
        """Those of the sites' own columns on which exact totals depend."""
        pairs, cohort = zip(self.plan.analysis, self.models, strict=True), self.cohort_counts.cohort
        behind = (cohort.columns_behind(keys, m.columns) for keys, m in pairs if m.gated)
        return {source for names in behind for source in cohort.sources(names)}

    @cached_property
    def exposed_by_roster(self) -> list[str]:
        """The sites whose own sums are this study's totals less earlier ones."""
        return exposed_members([*(old.account.sites for old in self.compared), self.members])

    def answered_by(self, site: str) -> list["EarlierStudy"]:
        """The compared studies that asked this site for counts."""
        counted = [old for old in self.compared if old.account.opened.counted]
        return [o for o in counted if self.keys[1 + self.site_names.index(site)] not in o.added]

    def of_analysis(self, index: int | None) -> str:
        """For a sentence about a round. Another party may have given the index."""
        known = index is not None and 0 <= index < len(self.models)
        return f" of analysis {self.models[index or 0].name!r}" if known else ""

    @classmethod
    def create(
        cls,
        plan: Plan,
        lead: str,
        sites: Mapping[str, str],
        catalogue: Catalogue,
        earlier: Sequence[Earlier] = (),
    ) -> "Study":
        """`lead` and the values of `sites` are public keys."""
        document = _Document(
            format=FORMAT,
            revision=REVISION,
            nonce=secrets.token_hex(16),
            lead=lead,
            sites=[Member(name, key) for name, key in sites.items()],
            plan=with_derived_columns(plan).document(),
            earlier=list(earlier),
        )
        return cls(msgspec.to_builtins(document), catalogue)

    def _check_roster(self) -> None:
        count = len(self.sites)
        require_sites(count, self.plan.rules, "are on the roster")
        if count > MAX_SITES:
            raise PlanError(f"A study may have {MAX_SITES:,} sites, not {count:,}. Group them.")
        # The lead may also be a site; the promise allows for sites that help it.
        if len(set(self.keys[1:])) < count or len(set(self.site_names)) < count:
            raise PlanError("Two sites on the roster share a name or a key. Each needs its own.")

    def _with_open_totals(self, catalogue: Catalogue) -> Iterator["EarlierStudy"]:
        """The earlier studies that may have opened exact totals of this one's columns."""
        if len(self.earlier) > MOST_EARLIER:
            raise PlanError(f"A study may be amended {MOST_EARLIER} times. Create a new one.")
        for account in self.earlier:
            if account.has_exact_totals and self.exact_columns:
                before = self._rebuilt(account, catalogue)
                if before.exact_columns & self.exact_columns:
                    ours = set(self.keys[1:])
                    yield EarlierStudy(account, before, account.keys - ours, ours - account.keys)

    def _rebuilt(self, account: Earlier, catalogue: Catalogue) -> "Study":
        """Only to find its rows, on which neither its scheme nor its rules bear."""
        lenient = {"allow_site_results": True, "allow_subsets": True}
        document = _Document(
            format=FORMAT,
            revision=REVISION,
            nonce="",
            lead=self.keys[LEAD],
            sites=account.sites,
            plan=account.plan | {"scheme": "masks", "rules": lenient},
        )
        try:
            before = Study(msgspec.to_builtins(document), catalogue)
        except PlanError as error:
            raise PlanError(
                f"Study {account.fingerprint[:8]} has opened totals, and its rows cannot be "
                f"compared with an amendment's, since its plan does not work here. {error}"
            ) from None
        counts = {i: len(model.summed_columns) for i, model in enumerate(before.models)}
        if not account.opened.fits({i: n for i, n in counts.items() if before.models[i].gated}):
            raise PlanError("The amendment is damaged. Ask the lead to make it again.")
        return before

    def _check_earlier_rosters(self) -> None:
        if self.compared and self.exposed_by_roster and not self.plan.rules.allow_site_results:
            raise PlanError(
                f"Totals of the same columns may already be open from {listing(self.compared)}. "
                "With this roster, subtraction would show the own sums of "
                f"{listing(list(map(repr, self.exposed_by_roster)))}. A site with a new key counts "
                "as dropped and added. Keep the roster, or change three sites or more. Or set "
                "allow_site_results = true under [rules], if those sites agree."
            )


@dataclass(frozen=True, eq=False)
class EarlierStudy:
    account: Earlier
    study: Study
    # By their keys, the sites that only it has, and those that only the amendment has.
    dropped: set[str]
    added: set[str]

    @property
    def name(self) -> str:
        return self.account.fingerprint

    def __str__(self) -> str:
        return f"study {self.name[:8]}"
