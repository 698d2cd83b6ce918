"""What protects a site and its people in a study, and what does not."""

from collections.abc import Iterator, Sequence

from veilfit.common.errors import listing
from veilfit.parties.budget import exact_warning
from veilfit.parties.page.facts import names_of
from veilfit.plan.schema import Rules
from veilfit.privacy.combined import MIXED, combined
from veilfit.protocol.study import LEAD, Study
from veilfit.store.ledger import Account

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
    "Whoever carries the messages sees who takes part, the notices, and each size and time.",
    "False numbers from another site are not detected, and any party can stall the study.",
    "What has been sent cannot be taken back, and veilfit has had no outside audit.",
]


def site_results(study: Study) -> Iterator[str]:
    if not study.plan.rules.allow_site_results:
        return
    yield "The plan sets allow_site_results. Without it, only totals over sites are opened."
    if not (naming := [model for model in study.models if model.names_sites]):
        yield "None of its analyses gives a site's own figures."
        return
    yield (
        f"In {names_of(naming)}, the lead and every other site see your site's own figures, and "
        "the result gives them under your name, for whoever reads it:"
    )
    kinds = [kind for model in naming for kind in model.allowance if kind.names_sites]
    yield from dict.fromkeys(f"- {kind.opens}" for kind in kinds)
    yield "The rules apply to your site's own counts. Where it is below them, that is shown."


def _exact_risks(study: Study) -> Iterator[str]:
    if not (exact := [model for model in study.models if not model.spend]):
        return
    yield f"Without epsilon ({names_of(exact)}), totals protect sites and not people:"
    if study.keys[LEAD] in study.keys[1:]:
        yield _LEAD_IS_A_SITE
    if unchecked := [model for model in exact if not model.checked]:
        yield _UNCHECKED.format(names_of(unchecked))
    yield from _EXACT_RISKS
    if any(not kind.lead_alone for model in exact if model.checked for kind in model.allowance):
        yield "- Sites see totals too, so all the other sites together can subtract and see yours."


def risks(study: Study) -> Iterator[str]:
    yield from _exact_risks(study)
    yield from _RISKS


def weaker_rules(rules: Rules) -> Iterator[str]:
    usual = Rules()
    return (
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
    )


def rules(rules: Rules) -> Iterator[str]:
    people, smaller = "1 person", ""
    if rules.min_cell > 1:
        people = f"{rules.min_cell} people"
        smaller = " Smaller counts are opened to find them, and are kept out of tables."
    yield (
        f"An exact analysis needs {rules.min_sites} sites with a usable row, {people} with an "
        "event and behind each level, comparison, term and time step, and at most "
        f"{rules.max_terms_per_row:g} terms a row.{smaller} No rule on counts applies to an "
        "analysis with epsilon."
    )


def budget(study: Study, account: Account, aliases: Sequence[str]) -> Iterator[str]:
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
