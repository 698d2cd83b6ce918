"""The approval page, as plain data: a summary for five minutes, and then everything in full.

All of it follows from the plan and from each model's declared sums.
"""

from veilfit.parties.about import in_one_line
from veilfit.parties.page import analyses, changes, protection, summary
from veilfit.parties.page.facts import Facts
from veilfit.parties.study_file import spoken
from veilfit.store.approvals import Section

__all__ = ["Facts", "approval_page"]


def approval_page(facts: Facts) -> list[Section]:
    """Leave to name sites comes first, since it changes the promise that the rest describes."""
    study, named = facts.study, "YOUR SITE'S OWN RESULTS MAY BE SHOWN, BY NAME"
    sections = [
        Section(named, list(protection.site_results(study)), "warning"),
        Section("Who asks, and why", list(summary.who_and_why(facts))),
        Section("Which columns", list(summary.which_columns(facts))),
        Section("What leaves your site", list(summary.what_leaves(study))),
        Section("What could be learned", list(summary.what_could_be_learned(facts))),
        Section("What it takes", list(summary.what_it_takes(facts))),
        Section("The dictionary", list(analyses.dictionary(study))),
        Section("Derived columns and eligibility", facts.checked.cohort),
        Section("The analyses", list(analyses.in_sentences(facts))),
        Section("Notes on your data", list(summary.how_it_is_read(facts))),
        Section("Privacy budget", list(protection.budget(study, facts.account, facts.aliases))),
        Section("Every total that is opened", list(analyses.totals(study)), "detail"),
        Section("Rules", list(protection.rules(study.plan.rules)), "detail"),
        Section("What is not protected", list(protection.risks(study)), "detail"),
        Section("The parties' keys", list(summary.keys(facts)), "detail"),
    ]
    page = [_unbroken(section) for section in sections if section.lines]
    fingerprint = [
        spoken(study.fingerprint.hex()),
        "Compare it with the lead by telephone. Approve only if it is the same, and you know that "
        "the other sites' keys are really theirs.",
    ]
    return [*changes.with_changes(page, facts), Section("Fingerprint", fingerprint, "fingerprint")]


def _unbroken(section: Section) -> Section:
    return Section(section.heading, list(map(in_one_line, section.lines)), section.kind)
