"""What a plan's `[about]` means for the parties: lines for the steward, and an end."""

import re

from veilfit.common.errors import PlanError
from veilfit.plan import about
from veilfit.plan.about import About
from veilfit.plan.schema import Plan
from veilfit.protocol.study import StudyRecord


def in_one_line(text: str) -> str:
    """A break in the lead's text reads as a space, so that it cannot start a line of the page."""
    return " ".join(filter(None, (line.strip(" ") for line in re.split(r"[\r\n\t]", text))))


def about_lines(plan: Plan) -> list[str]:
    """The lead's own words, of up to 2,000 characters each. Nobody has checked them."""
    given = plan.about or About()
    texts = {"Purpose": given.purpose, "Contact": given.contact, "Ethics approval": given.ethics}
    lines = [f"{label}: {in_one_line(text)!r}" for label, text in texts.items() if text]
    if lacking := [name for name in ("purpose", "contact", "ethics") if not getattr(given, name)]:
        words = [name.replace("ethics", "ethics approval") for name in lacking]
        lines.append(f"Not stated: {', '.join(words)}. You can ask the lead.")
    if given.expires:
        lines.append(f"Your site answers nothing after {given.expires} (UTC).")
    return lines


def expired_on(study: StudyRecord) -> str | None:
    """The study's last day, once that is over. It needs no plan that today's rules allow."""
    section = study.raw_plan.get("about")
    last_day = section.get("expires") if isinstance(section, dict) else None
    try:
        expires = About(expires=last_day).expires
    except ValueError:
        return None
    return str(expires) if expires and expires < about.today() else None


def expiry_problem(study: StudyRecord) -> str | None:
    if not (last_day := expired_on(study)):
        return None
    return (
        f"This study's last day was {last_day}, and sites answer nothing after it. Its lead can "
        "set a later `expires` under [about], for a new study that every steward approves."
    )


def require_unexpired(study: StudyRecord) -> None:
    if problem := expiry_problem(study):
        raise PlanError(problem)
