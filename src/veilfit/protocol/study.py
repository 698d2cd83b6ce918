"""A study: a plan, a roster of keys and a nonce. Its fingerprint binds every message to it."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from veilfit.common.errors import PlanError
from veilfit.plan.cohort import with_derived_columns
from veilfit.plan.keys import blamed_on
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import require_sites
from veilfit.protocol.cohort_counts import CohortCounts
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


class _Member(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    key: str


class _Document(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    format: int
    revision: int = 0
    nonce: str
    lead: str
    sites: list[_Member]
    plan: dict[str, Any]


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

    def of_analysis(self, index: int | None) -> str:
        """For a sentence about a round. Another party may have given the index."""
        known = index is not None and 0 <= index < len(self.models)
        return f" of analysis {self.models[index or 0].name!r}" if known else ""

    @classmethod
    def create(
        cls, plan: Plan, lead: str, sites: Mapping[str, str], catalogue: Catalogue
    ) -> "Study":
        """`lead` and the values of `sites` are public keys."""
        document = _Document(
            format=FORMAT,
            revision=REVISION,
            nonce=secrets.token_hex(16),
            lead=lead,
            sites=[_Member(name, key) for name, key in sites.items()],
            plan=with_derived_columns(plan).document(),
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
