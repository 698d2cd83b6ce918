"""What was opened, to whom, and under which rules. docs/security.md is the source of each claim."""

from collections.abc import Iterator
from typing import Any

from veilfit.analyses import views
from veilfit.common.errors import listing
from veilfit.display import numbers
from veilfit.display.table import TextTable
from veilfit.display.view import Document, View, quoted

REHEARSAL = (
    "This is a rehearsal, not a study: one machine held every site's rows and played every party. "
    "It ran the protocol of a real study, but kept nothing secret from whoever ran it."
)
SEALS = {
    "threshold": "pairwise masks and threshold encryption (BFV)",
    "ckks": "pairwise masks and threshold encryption (CKKS)",
    "masks": "pairwise masks",
}
_RULES = {
    "min_sites": "Least sites with a usable row",
    "min_cell": "Least count of events, or of a level",
    "max_terms_per_row": "Most terms for each row",
    "allow_subsets": "Totals over some of the sites, without noise",
    "sites_check": "Sites derive the queries of exact analyses",
    "allow_site_results": "Each site's own results, by name",
}


def is_rehearsal(result: Document) -> bool:
    return "rehearsal" in result


def account(result: Document) -> Iterator[str]:
    every = views(result).values()
    exact = [view for view in every if not view.private and view.entry["opened"]]
    if is_rehearsal(result):
        yield "In a real study of this plan, the following would hold."
    shares = " Decrypting takes a share of the key from every site." * (result["scheme"] != "masks")
    yield (
        f"Only sums leave a site. Under the scheme \u2018{result['scheme']}\u2019, each site's "
        f"contribution is sealed by {SEALS[result['scheme']]}, and the lead opens only totals."
        f"{shares} Every site sees the result, and the lead's queries, which can hold pooled means "
        "and coefficients. Whoever carries the messages sees the roster, and each message's "
        "sender, size and time."
    )
    if named := [view.name for view in exact if view.names_sites]:
        yield (
            f"The plan sets allow_site_results, and in {_names(named)} the totals give each site's "
            "own figures, by name, to the lead and to every site."
        )
    if exact:
        yield (
            "Before any statistic comes the gate, whose counts are sealed by masks alone and are "
            "opened to every party, so that each site can apply the rules itself."
        )
        yield (
            "Totals without differential privacy protect sites, not persons. A site that sends "
            "false numbers can recover another's row, and so can a lead who is also a site; a term "
            "that is not zero at only one site shows that site. The rules guard against accidents."
        )
    derived = result["plan"]["rules"].get("sites_check") and "revision" in result
    if steered := [v.name for v in exact if not derived or v.keys.get("plugin")]:
        yield f"In {_names(steered)}, a lead who chooses its queries to that end can recover a row."
    if checked := [view.name for view in exact if view.result.checked]:
        yield (
            f"In {_names(checked)}, every site was sent each total, proved it to be the true one, "
            "and derived each query for itself. A site keeps the result only if it derives the "
            "same one."
        )
    if rest := [view.name for view in exact if view.name not in steered + checked]:
        yield (
            f"In {_names(rest)}, sites derived each query too. The last total went to the lead "
            "alone, so they have not checked the result."
        )
    # Results name a revision since analyses have been held to common rows.
    if len(exact) > 1 and "revision" not in result:
        yield "Two of these analyses whose rows differ by one person reveal that person."
    yield from dict.fromkeys(view.disclosure for view in exact if view.disclosure)
    if any(view.keys.get("plugin") for view in every):
        yield "A plug-in's own code decides what its totals hold."
    yield (
        "If all the other sites work with the lead, they can subtract their numbers and see one "
        "site's. A site's false inputs are not detected, and the software has had no outside audit."
    )


def _names(names: list[str]) -> str:
    return listing(list(map(quoted, names)))


def account_tables(result: Document) -> list[TextTable]:
    every = list(views(result).values())
    return [
        table
        for table in (_opened(result, every), _rules(result, every), _budget(result, every))
        if table.rows
    ]


def _opened(result: Document, every: list[View[Any]]) -> TextTable:
    table = TextTable(
        ["Total", "Rounds", "Slots"],
        [],
        [
            "The text above says which totals the sites see too. Analyses share rounds. "
            "A slot holds one number, or a part of a very long one."
        ],
        key="opened",
        title="Totals that were opened",
    )
    for name, kinds in [
        ("The study", result.get("opened", [])),
        *((v.name, v.entry["opened"]) for v in every),
    ]:
        if kinds:
            table.add(name)
        for kind in kinds:
            what = kind["what"][:1].upper() + kind["what"][1:]
            table.add(what, *(numbers.count(kind[k]) for k in ("rounds", "slots")), indent=True)
            table.records.append({"analysis": name, **kind})
    return table


def _rules(result: Document, every: list[View[Any]]) -> TextTable:
    table = TextTable(["Rule", "Setting"], [], key="rules", title="Disclosure rules")
    for key, value in result["plan"]["rules"].items():
        shown = ("Yes" if value else "No") if type(value) is bool else f"{value:g}"
        table.add(f"{_RULES[key]} ({key})" if key in _RULES else key, shown)
        table.records.append({"rule": key, "setting": value})
    if any(view.private for view in every):
        table.notes.append(
            "A private analysis opens no exact count, so no rule on counts applies to it, and "
            "min_sites counts the roster."
        )
    return table


def _budget(result: Document, every: list[View[Any]]) -> TextTable:
    header = ["Analysis", "ε", "δ", "Colluding sites allowed for", "ε if all others collude"]
    table = TextTable(header, [], key="privacy", title="Privacy budget spent")
    spends = [(s.name, s.entry["privacy"]) for s in every if s.entry.get("privacy")]
    if any(view.shares_budget for view in every):
        spends = [("The whole plan", result["privacy"])]
    elif result.get("privacy"):
        spends.append(("All private analyses together", result["privacy"]))
    for name, spent in spends:
        alone = numbers.epsilon(spent["epsilon_if_all_others_collude"])
        cells = numbers.epsilon(spent["epsilon"]), f"{spent['delta']:g}", str(spent["colluding"])
        table.add(name, *cells, alone)
        table.records.append({"analysis": name, **spent})
    table.notes.append(
        "The guarantee covers one row, or one cluster, at one site, and weakens for someone with "
        "several."
    )
    if result.get("privacy"):
        table.notes.append("The total is composed in zero-concentrated differential privacy.")
    if any(view.private and view.result.refused for view in every):
        table.notes.append("The total includes private analyses that ended without a result.")
    if not all(view.private for view in every):
        table.notes.append("The other analyses have no such guarantee, and can undo this one.")
    if is_rehearsal(result):
        table.notes.append("A rehearsal charges no site's budget. Each run reveals more.")
    return table
