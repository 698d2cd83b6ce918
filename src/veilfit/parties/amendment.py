"""A new study made from an earlier one, of this revision or any before it."""

from collections.abc import Mapping, Sequence

import tomli_w

from veilfit.analyses import build_models, parse_plan
from veilfit.analyses.custom.plugins import pin
from veilfit.common.errors import PlanError, listing
from veilfit.data import mock_mark
from veilfit.parties.lead import account_of, draft_study
from veilfit.parties.study_file import StudyFile, stored_study
from veilfit.plan.schema import Plan
from veilfit.protocol.study import LEAD
from veilfit.store.home import Home


def amended_study(
    home: Home,
    old: StudyFile,
    *,
    plan: Plan | None,
    added: Mapping[str, str],
    dropped: Sequence[str],
    mailbox: str,
) -> StudyFile:
    """Without `plan`, the old study's own goes through today's checks. Nothing is stored."""
    if home.identity().public != old.record.keys[LEAD]:
        raise PlanError(
            f"Only a study's lead can amend it, and the key in {home.folder} is not the lead's. "
            "Ask the lead, or use the same VEILFIT_HOME as for `veilfit study create`."
        )
    roster = dict(zip(old.record.site_names, old.record.keys[1:], strict=True))
    for name in dropped:
        if name not in roster:
            names = listing(list(map(repr, roster)), 20)
            raise PlanError(f"There is no site {name!r:.120} to drop. The roster has {names}.")
    roster = {name: key for name, key in roster.items() if name not in dropped} | dict(added)
    earlier = [account_of(home, file) for file in _line_of(home, old)]
    plan = plan or _own_plan(old)
    if mock_mark.is_dry_run(plan) and not all(mock_mark.is_dry_run(own.plan) for own in earlier):
        raise PlanError(
            f"The plan lists {mock_mark.COLUMN} under [columns], so it is a dry run, which cannot "
            "follow a study of real rows. Remove that line, or make the dry run a new study with "
            "`veilfit study create`."
        )
    return draft_study(home, plan, roster, mailbox, earlier)


def _line_of(home: Home, old: StudyFile) -> list[StudyFile]:
    """The first study and all its amendments so far, whichever of them each was made from."""
    led = [stored_study(home, name) for (name,) in home.sql("SELECT study FROM led ORDER BY rowid")]
    line = {file.name: file for file in [*led, old] if _first_of(file) == _first_of(old)}
    return list(line.values())


def _first_of(file: StudyFile) -> str:
    return file.record.earlier[0].fingerprint if file.record.earlier else file.name


def own_plan_text(old: StudyFile) -> str:
    return tomli_w.dumps(old.record.raw_plan)


def _own_plan(old: StudyFile) -> Plan:
    try:
        plan = pin(parse_plan(old.record.raw_plan))
        build_models(plan)
    except PlanError as error:
        raise PlanError(
            f"The study's plan must change first. {error} Edit the plan, and give it after the "
            f"study: `veilfit study amend {old.name[:8]} PLAN --out NEW.json`. If you no longer "
            "have its file, --save-plan FILE writes it."
        ) from None
    return plan
