"""An amendment's page: what differs from the study that this site's steward last approved."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from veilfit.common.errors import listing
from veilfit.data.mock_mark import is_dry_run
from veilfit.parties.about import in_one_line
from veilfit.parties.history import Past
from veilfit.parties.page.facts import Facts, cut, quotation, setting
from veilfit.store.approvals import Section

# The plan's tables of named entries, and what to call an entry.
_TABLES = {"about": "[about]", "rules": "Rule", "columns": "Column", "derive": "Derived column"}


def with_changes(page: list[Section], facts: Facts) -> list[Section]:
    """The changes first. The whole page follows for the record, marked as approved before."""
    if not facts.amended:
        return page
    past, approved = facts.amended
    ends = [f"Once you approve this, your site answers nothing more for {past}."]
    ends *= past.approval.status == "approved"
    if is_dry_run(past.file.record.raw_plan) and not is_dry_run(facts.study.raw_plan):
        # A yes to mock rows weighed none of the risks.
        said = f"You approved {past} as a dry run, on mock rows. This is no dry run: read it all."
        return [Section("THIS STUDY NOW USES YOUR REAL ROWS", [said, *ends], "warning"), *page]
    stated = [*_of_roster(past, facts), *_of_plan(past.file.record.raw_plan, facts.study.raw_plan)]
    lines = [f"This amends {past}, which you approved. All that is not shown here is as it was."]
    lines += [f"- {in_one_line(s)}" for s in stated or ["The plan and the roster are the same."]]
    before = {section.heading: section for section in approved}
    new = (_new_part(section, before.get(section.heading)) for section in page)
    return [
        Section("What changed", lines + ends),
        *(section for section in new if section.lines),
        *(replace(section, kind="whole") for section in page),
    ]


def _new_part(section: Section, before: Section | None) -> Section:
    """Its new lines, and those that they belong to."""
    known = dict(_blocks(before.lines)) if before else {}
    known_bullets = {bullet for bullets in known.values() for bullet in bullets}
    lines = []
    for head, bullets in _blocks(section.lines):
        # A list of totals is long, and its head changes with the analyses' names.
        seen = known.get(head, known_bullets if section.kind == "detail" else ())
        fresh = [bullet for bullet in bullets if bullet not in seen]
        if fresh or not (head in known or (bullets and section.kind == "detail")):
            lines += [head] * bool(head) + fresh
    return replace(section, lines=lines)


def _blocks(lines: list[str]) -> list[tuple[str, list[str]]]:
    blocks: list[tuple[str, list[str]]] = [("", [])]
    for line in lines:
        if line.startswith("- "):
            blocks[-1][1].append(line)
        else:
            blocks.append((line, []))
    return blocks


def _of_roster(past: Past, facts: Facts) -> Iterator[str]:
    old, new = ({s.name: s.key for s in own.members} for own in (past.file.record, facts.study))
    for what, names in (
        ("Dropped", [name for name in old if name not in new]),
        ("Added", [name for name in new if name not in old]),
        ("With another key", [name for name in new if old.get(name, new[name]) != new[name]]),
    ):
        if names:
            yield f"{what}: {listing([cut(repr(name)) for name in names], 50)}."


def _of_plan(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key, was, now in _differing(old, new):
        if key == "analysis":
            yield from _of_analyses(was or [], now or [])
        elif key == "eligibility":
            before, after = (" and ".join(f"({c['keep']})" for c in o or ()) for o in (was, now))
            same = "Eligibility has other labels."
            yield same if before == after else _change("Eligibility", before or None, after or None)
        elif key in _TABLES:
            for name, *values in _differing(was or {}, now or {}):
                shown = [v if v is None or key == "derive" else quotation(v) for v in values]
                yield _change(f"{_TABLES[key]} {name!r}", *shown)
        else:
            yield _change(f"The plan's {key}", *(_shown(key, value) for value in (was, now)))


def _of_analyses(old: list[Any], new: list[Any]) -> Iterator[str]:
    for name, was, now in _differing(*({a["name"]: a for a in own} for own in (old, new))):
        if was is None or now is None:
            yield f"Analysis {name!r} is {'new' if now else 'removed'}."
            continue
        for key, *values in _differing(was, now):
            yield _change(f"In analysis {name!r}, {key}", *(_shown(key, v) for v in values))


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for key in dict.fromkeys([*old, *new]):
        if old.get(key) != new.get(key):
            yield key, old.get(key), new.get(key)


def _shown(key: str, value: object) -> str | None:
    return None if value is None else setting(key, value)


def _change(subject: str, was: str | None, now: str | None) -> str:
    if was is None:
        return f"{subject} is new: {now}"
    if now is None:
        return f"{subject} is removed. It was {was}"
    if was == now:
        return f"{subject} has changed, in a part that only the study file shows: {now}"
    return f"{subject} was {was}, and is {now}"
