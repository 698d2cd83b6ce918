"""The approval page, as plain data. What needs most care comes last, next to the question.

Only leave to name sites comes first, since it changes the promise that the rest describes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from veilfit.common.errors import listing
from veilfit.display.numbers import counted
from veilfit.parties.about import about_lines
from veilfit.parties.budget import exact_warning
from veilfit.parties.checking import Checked
from veilfit.parties.data import columns_used
from veilfit.parties.study_file import spoken
from veilfit.plan.keys import AnalysisKeys
from veilfit.plan.schema import Rules
from veilfit.privacy.combined import MIXED, combined
from veilfit.protocol.gate import Step, most_rounds
from veilfit.protocol.study import LEAD, Study
from veilfit.store.approvals import Section, Terms
from veilfit.store.ledger import Account
from veilfit.sums import Model

# The lead's free text is cut here, so that it cannot push other lines out of sight.
_LONGEST_TEXT = 600

_SCHEMES = {
    "threshold": "masked, and encrypted under a key of which every site holds a share",
    "ckks": "masked, and encrypted under a key of which every site holds a share",
    "masks": "masked, without the default's second layer of threshold encryption",
}

_UNCHECKED = (
    "- In {}, the lead chooses the queries. One who means to can recover one of your rows in two "
    "rounds, and find the largest value at any one site."
)
_LEAD_IS_A_SITE = (
    "- THE LEAD IS ALSO A SITE, so your site's checks do not bind it: it holds the sites' key, and "
    "can alter a total or send false numbers, and so choose the queries."
)
_EXACT_RISKS = [
    "- One site that sends false numbers can steer an honest lead's queries, and so read a row of "
    "yours. A lead who is helped by a site is not bound by any check.",
    "- The lead writes the plan, and its terms or analyses can be chosen to single out one person. "
    "The rules catch the plain forms, so read every formula.",
    "- Honest totals can show much: those of a few yes/no terms give their whole table, and with "
    "few sites those of ADMM give each site's size and mean, without its name.",
    "- A term that is not zero only at your site shows your site's figures.",
    "- The rules guard against accidents, not against a lead who means harm.",
]
_RISKS = [
    "If all the other sites work with the lead, they can subtract their numbers and see yours.",
    "Whoever carries the messages sees who takes part, and each message's size and time.",
    "False numbers from another site are not detected, and any party can stall the study.",
    "What has been sent cannot be taken back, and veilfit has had no outside audit.",
]


def approval_page(
    study: Study, key: str, terms: Terms, checked: Checked, account: Account, aliases: list[str]
) -> list[Section]:
    """`account` leaves this study out. `aliases` are other names that the data has had."""
    named = list(_site_results(study))
    return [
        *([Section("YOUR SITE'S OWN RESULTS MAY BE SHOWN, BY NAME", named)] if named else []),
        Section("The study", list(_parties(study, key, terms))),
        Section("Your data", list(_data(study, terms, checked))),
        *([Section("Derived columns and eligibility", checked.cohort)] if checked.cohort else []),
        Section("What each analysis opens", list(_analyses(study, checked))),
        Section("Rules", list(_rules(study.plan.rules))),
        Section("Privacy budget", list(_budget(study, account, aliases))),
        Section("What is not protected", [*_exact_risks(study), *_RISKS]),
        Section(
            "Fingerprint",
            [
                spoken(study.fingerprint.hex()),
                "Compare it with the lead by telephone. Approve only if it is the same, and you "
                "know that the other sites' keys are really theirs.",
            ],
        ),
    ]


def _site_results(study: Study) -> Iterator[str]:
    if not study.plan.rules.allow_site_results:
        return
    yield "The plan sets allow_site_results. Without it, only totals over sites are opened."
    if not (naming := [model for model in study.models if model.names_sites]):
        yield "None of its analyses makes use of that."
        return
    yield (
        f"In {_names(naming)}, the lead and every other site see your site's own figures, and the "
        "result gives them under your name, for whoever reads it:"
    )
    kinds = [kind for model in naming for kind in model.allowance if kind.names_sites]
    yield from dict.fromkeys(f"- {kind.opens}" for kind in kinds)
    yield "The rules apply to your site's own counts. Where it is below them, that is shown."


def _exact_risks(study: Study) -> Iterator[str]:
    if not (exact := [model for model in study.models if not model.spend]):
        return
    yield f"Without epsilon ({_names(exact)}), totals protect sites and not people:"
    if study.keys[LEAD] in study.keys[1:]:
        yield _LEAD_IS_A_SITE
    if unchecked := [model for model in exact if not model.checked]:
        yield _UNCHECKED.format(_names(unchecked))
    yield from _EXACT_RISKS
    if any(not kind.lead_alone for model in exact if model.checked for kind in model.allowance):
        yield "- Sites see totals too, so all the other sites together can subtract and see yours."


def _names(models: Sequence[Model[Any]]) -> str:
    return listing([repr(model.name) for model in models])


def _parties(study: Study, key: str, terms: Terms) -> Iterator[str]:
    if study.plan.title:
        yield f"Title: {_cut(repr(study.plan.title))}"
    yield from about_lines(study.plan)
    yield f"Its lead has the key {study.keys[LEAD]}"
    yield f"{len(study.sites)} sites take part, and it cannot finish without any one of them:"
    for name, theirs in zip(study.site_names, study.keys[1:], strict=True):
        marks = ["you"] * (theirs == key) + ["also the lead"] * (theirs == study.keys[LEAD])
        yield f"- {_cut(repr(name))}{''.join(f' ({mark})' for mark in marks)}: {theirs}"
    yield f"Messages travel through {_cut(terms.mailbox)}"
    yield (
        f"Only sums over your rows leave, {_SCHEMES[study.plan.scheme]}. What their totals can "
        "still show of a person is listed below."
    )


def _data(study: Study, terms: Terms, checked: Checked) -> Iterator[str]:
    yield f"{terms.data} has {checked.rows:,} rows, and is data set {terms.dataset!r}."
    if terms.mapping:
        yield f"It is read as {terms.mapping} says."
    columns = columns_used(study)
    yield f"Columns used ({len(columns):,}): {', '.join(map(repr, columns))}."
    yield from checked.remarks
    yield "Keep these columns as they are until the result comes: a change pauses the site."


def _analyses(study: Study, checked: Checked) -> Iterator[str]:
    sampled = any(getattr(analysis, "participation", 1) < 1 for analysis in study.plan.analysis)
    named = any(model.names_sites for model in study.models)
    start = "Besides the sites' own results, the" if named else "The"
    yield (
        f"{start} lead sees only totals over all sites{' or a sample' * sampled}. "
        "Every site sees the queries, which can hold pooled figures, and the result."
    )
    if checked_models := [model for model in study.models if model.checked]:
        yield (
            f"In {_names(checked_models)}, your site derives each query from the plan and the "
            "totals so far, and answers no other. For that, every site sees each of their "
            "totals that is not marked below as the lead's alone."
        )
    if study.cohort_counts.opens:
        yield "First, for the study as a whole, every party sees:"
        yield from (f"- {what}" for what in study.cohort_counts.opens)
    # Analyses that open the same things are listed together, since a plan may hold hundreds.
    gate = most_rounds(study)
    alike: dict[tuple[str, ...], list[str]] = {}
    for analysis, model in zip(study.plan.analysis, study.models, strict=True):
        title = f"{model.name!r} ({_settings(analysis)}) uses {checked.usable[model.name]:,} rows."
        alike.setdefault(tuple(_opens(model, gate)), []).append(title)
    for lines, titles in alike.items():
        yield from titles
        subject = "It takes" if len(titles) == 1 else f"Each of these {len(titles)} takes"
        yield f"{subject} {lines[0]}"
        yield from lines[1:]


def _settings(analysis: AnalysisKeys) -> str:
    keys = analysis.model_dump(exclude_none=True, exclude_defaults=True)
    # A subset could hide its point behind the cut.
    shown = [
        f"{k} = {repr(v) if k == 'subset' else _cut(repr(v))}"
        for k, v in keys.items()
        if k not in ("name", "model")
    ]
    if analysis.fraction is not None:
        shown.append(f"{100 * analysis.fraction:.3g}% of the study's budget")
    return ", ".join([analysis.model, *shown])


def _opens(model: Model[Any], gate: dict[Step, int]) -> Iterator[str]:
    allowed = [(step.value, most) for step, most in gate.items() if model.gated]
    for kind, most in model.allowance.items():
        alone = " (the lead's alone)" * (model.checked and kind.lead_alone)
        allowed.append((kind.opens + alone, most))
    rounds = model.usual_rounds + len(gate) * model.gated
    yield f"{'about ' * model.gated}{counted(rounds, 'round')}, and opens:"
    for what, most in allowed:
        # A checked analysis asks what its algorithm needs, which no lead can stretch to the limit.
        often = "as the fit needs it" if model.checked else f"up to {most:,} times"
        yield f"- {what}, {'once' if most == 1 else often}"
    for caution in model.cautions:
        yield f"- Caution: {caution}"


def _rules(rules: Rules) -> Iterator[str]:
    usual = Rules()
    weaker = [
        f"- {name} = {getattr(rules, name)} (default {getattr(usual, name)}): {meaning}."
        for name, is_weaker, meaning in (
            ("min_cell", rules.min_cell < usual.min_cell, "smaller groups of people can show"),
            (
                "max_terms_per_row",
                rules.max_terms_per_row > usual.max_terms_per_row,
                "a model with this many terms can come close to describing single rows",
            ),
            (
                "allow_subsets",
                rules.allow_subsets > usual.allow_subsets,
                "a total may leave sites out, and subtraction can then expose yours",
            ),
            (
                "allow_site_results",
                rules.allow_site_results > usual.allow_site_results,
                "your site's own results may be shown, by name",
            ),
            (
                "sites_check",
                rules.sites_check < usual.sites_check,
                "sites see only the rules' counts, so cannot check the lead's queries or result",
            ),
        )
        if is_weaker
    ]
    yield (
        f"An exact analysis needs {rules.min_sites} sites with a usable row, {rules.min_cell} "
        "people with an event and behind each level, comparison, term and time step, and at most "
        f"{rules.max_terms_per_row:g} terms a row. Smaller counts are opened to find them, and are "
        "kept out of tables. No rule on counts applies to an analysis with epsilon."
    )
    yield "WEAKER THAN THE DEFAULT:" if weaker else "No rule is weaker than the default."
    yield from weaker


def _budget(study: Study, account: Account, aliases: Sequence[str]) -> Iterator[str]:
    spends = [model.spend for model in study.models if model.spend]
    if not spends:
        yield "This study is exact: it adds no noise. The ledger records that no epsilon covers it."
    else:
        whole = combined(spends, len(study.sites))
        rho = whole["rho"]
        yield (
            f"This study will spend epsilon {whole['epsilon']:.4g} (delta {whole['delta']:g}), if "
            f"no more than {whole['colluding']} of the sites reveal their noise. If all the others "
            f"do, it is {whole['epsilon_if_all_others_collude']:.4g}."
        )
        yield f"A person is {account.person}, as you set for this data set."
        taken = account.spent + account.held + rho
        yield (
            f"Data set {account.dataset!r} has a lifetime budget of {account.epsilon:g} (delta "
            f"{account.delta:g}) and has spent {account.as_epsilon(account.spent):.4g}. This and "
            f"other approved studies take it to {account.as_epsilon(taken):.4g}. What is left then "
            f"is room for a study of epsilon {account.room(after=rho):g}. "
            "Several studies together cost less than the sum of their epsilons."
        )
        if len(spends) < len(study.models):
            yield f"Warning: {MIXED}"
        if account.exact:
            yield f"Warning: {exact_warning(account)}"
    if aliases:
        names = listing(list(map(repr, aliases)))
        yield (
            f"Warning: This data was approved before as data set {names}. Each name has its own "
            "ledger, so use one name for the same people."
        )


def _cut(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:_LONGEST_TEXT]}... ({len(text) - _LONGEST_TEXT:,} more characters in the file)"
