"""The opening of the approval page, in words that need no statistics."""

from collections.abc import Iterator

from veilfit.common.errors import listing
from veilfit.data.mock_mark import is_dry_run
from veilfit.parties.about import about_lines
from veilfit.parties.data import columns_needed, columns_used
from veilfit.parties.page.effort import effort
from veilfit.parties.page.facts import Facts, cut, names_of, quotation
from veilfit.parties.page.imported import plugin_cautions, start_cautions
from veilfit.parties.page.protection import weaker_rules
from veilfit.privacy.combined import combined
from veilfit.protocol.study import LEAD, Study

# The dictionary lists them all.
_MOST_COLUMNS = 40
_SCHEMES = {
    "threshold": "masked, and encrypted under a key of which every site holds a share",
    "ckks": "masked, and encrypted under a key of which every site holds a share",
    "masks": "masked, without the default's second layer of threshold encryption",
}


def who_and_why(facts: Facts) -> Iterator[str]:
    study = facts.study
    if study.plan.title:
        yield f"Title: {quotation(study.plan.title)}"
    if is_dry_run(study.plan):
        yield "This is a dry run. It takes mock rows alone, and refuses real ones."
    yield from about_lines(study.plan)
    names = [name for name, _ in _sites(facts)]
    yield (
        f"{len(names)} sites take part, and it cannot finish without any one of them: "
        f"{listing(names, 20)}."
    )


def keys(facts: Facts) -> Iterator[str]:
    yield f"Its lead has the key {facts.study.keys[LEAD]}"
    yield from (f"- {name}: {key}" for name, key in _sites(facts))


def _sites(facts: Facts) -> Iterator[tuple[str, str]]:
    for site in facts.study.members:
        marks = " (you)" if site.key == facts.key else ""
        if site.key == facts.study.keys[LEAD]:
            marks += " (also the lead)"
        yield cut(repr(site.name)) + marks, site.key


def which_columns(facts: Facts) -> Iterator[str]:
    study, terms = facts.study, facts.terms
    columns = columns_used(study)
    yield f"Columns used ({len(columns):,}): {listing(list(map(repr, columns)), _MOST_COLUMNS)}."
    needed = columns_needed(study, study.site_name(facts.key))
    if earlier := [repr(name) for name in needed[len(columns) :]]:
        yield f"Read only to find the rows of earlier studies: {listing(earlier, _MOST_COLUMNS)}."
    yield f"{terms.data} has {facts.checked.rows:,} rows, and is data set {terms.dataset!r}."


def how_it_is_read(facts: Facts) -> Iterator[str]:
    if facts.terms.mapping:
        yield f"It is read as {facts.terms.mapping} says."
    yield from facts.checked.remarks


def what_leaves(study: Study) -> Iterator[str]:
    sealed = _SCHEMES[study.plan.scheme]
    if plugins := plugin_cautions(study):
        for caution, models in plugins.items():
            yield f"Warning: veilfit cannot vouch for what leaves in {names_of(models)}. {caution}"
        yield (
            "The rest of this page holds only if that program does what it claims. What veilfit "
            f"itself sends is {sealed}."
        )
    else:
        yield f"No row leaves. Only sums over your rows do, {sealed}."
    sampled = any(getattr(analysis, "participation", 1) < 1 for analysis in study.plan.analysis)
    named = any(model.names_sites for model in study.models)
    start = "Besides the sites' own results, the" if named else "The"
    yield (
        f"{start} lead sees only totals over all sites{' or a sample' * sampled}. Every site gets "
        "the result."
    )
    yield (
        "The lead is also told when your site has approved, is paused, has withdrawn or has the "
        "result, and never why."
    )


def what_could_be_learned(facts: Facts) -> Iterator[str]:
    study, rules = facts.study, facts.study.plan.rules
    exact = [model for model in study.models if not model.spend]
    if spends := [model.spend for model in study.models if model.spend]:
        which = (
            names_of([model for model in study.models if model.spend]) if exact else "all totals"
        )
        yield (
            f"Noise is added to {which}, which limits what anyone can learn of one person from "
            f"them. The limit is epsilon {combined(spends, len(study.sites))['epsilon']:.4g}; "
            "smaller is safer."
        )
    for caution, models in start_cautions(study).items():
        yield f"Warning: For {names_of(models)}: {caution}"
    if exact:
        small = (
            f"Counts of fewer than {rules.min_cell} people are kept out of the report, but the "
            "lead can see them."
            if rules.min_cell > 1
            else "No count is kept out of the report, not even that of a single person."
        )
        yield (
            f"The totals{f' of {names_of(exact)}' * bool(spends)} are exact. They show pooled "
            f"counts and averages, and how the columns go together. {small}"
        )
        yield (
            "A lead or a site that means harm could single out a person. The checks guard against "
            "accidents, so approve only if you trust the parties."
        )
        if study.keys[LEAD] in study.keys[1:]:
            yield "Warning: The lead is also a site, so your site cannot hold it to the plan."
        elif unchecked := [model for model in exact if not model.checked]:
            yield f"Warning: In {names_of(unchecked)}, your site cannot check what the lead asks."
    yield "If all the other sites worked together, they could work out your site's sums."
    if weaker := list(weaker_rules(rules)):
        yield "WEAKER THAN THE DEFAULT:"
        yield from weaker
    else:
        yield "No rule is weaker than the default."
    yield from _by_subtraction(facts)


def _by_subtraction(facts: Facts) -> Iterator[str]:
    study = facts.study
    if study.compared and study.exposed_by_roster:
        exposed = listing([cut(repr(name)) for name in study.exposed_by_roster])
        yield (
            f"Warning: These totals, less those of earlier studies, show the own sums of "
            f"{exposed}. A site that was dropped is not asked, so ask the lead whether it agrees."
        )
    if facts.unrelated:
        yield (
            f"Warning: This data has given exact totals of some of these columns before, in "
            f"{listing(facts.unrelated)}. This is not an amendment of that, so their rows are not "
            "compared. If they differ by a few people, whoever has both can subtract and see those "
            "people. If it continues that work, ask the lead for an amendment."
        )


def what_it_takes(facts: Facts) -> Iterator[str]:
    found = effort(facts.study)
    yield (
        f"Your site sends and receives about {_megabytes(found.bytes)} in all, in about "
        f"{found.visits:,} visits to the mailbox. While veilfit runs it makes them by itself; "
        "they are work only if you carry files by hand. Both figures are estimates."
    )
    if plugin_cautions(facts.study):
        yield "A plug-in chooses what it sums, so it can take much more."
    yield f"Messages travel through {cut(facts.terms.mailbox)}"
    yield "Keep these columns as they are until the result comes: a change pauses the site."


def _megabytes(size: int) -> str:
    megabytes = size / 1e6
    return f"{float(f'{megabytes:.{1 + (megabytes >= 10)}g}'):,g} MB"
