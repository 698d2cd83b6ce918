"""`veilfit site log` and `veilfit site budget`: what a site has sent and spent."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veilfit.cli.output import AsJson, say
from veilfit.cli.running import show
from veilfit.common.errors import VeilfitError, nearest

if TYPE_CHECKING:
    from veilfit.store.ledger import Account


def show_log(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="One study, by file or fingerprint.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the hash chain.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the approval page and log as HTML.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List every message that has left this site, and every decision."""
    from veilfit.parties import record
    from veilfit.parties.study_file import find_study
    from veilfit.report.files import prepare_folder
    from veilfit.store import log
    from veilfit.store.home import Home

    with Home(reading=True) as home:
        file = find_study(home, study) if study else None
        chain = record.verify(home) if verify else None
        entries = log.entries(home, file.name if file else None)
        if out:
            from veilfit.report.steward import write_copy

            if file is None:
                raise VeilfitError("--out writes one study's record. Name the study.")
            prepare_folder(out)
            say("Written", str(write_copy(record.stewards_copy(home, file), out)))
    if as_json:
        print(json.dumps({"log": entries} | ({"chain": chain} if chain else {}), indent=2))
        return
    for entry in entries:
        _show_entry(entry)
    if not entries:
        show("Nothing has been approved or sent.")
    if chain and chain["entries"]:
        show(f"The log verifies: {chain['entries']:,} entries, ending in hash {chain['head']}")


def budget(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The data set.")],
    epsilon: Annotated[float | None, typer.Option(metavar="E", help="Set the budget.")] = None,
    delta: Annotated[
        float | None, typer.Option(metavar="D", help="With --epsilon; 1e-5 at first.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that identifies a person.")
    ] = None,
    person_is_row: Annotated[
        bool, typer.Option("--person-is-row", help="Nobody has two rows.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show or set a data set's lifetime privacy budget, and what studies have spent of it."""
    from veilfit.parties.budget import dataset_name, exact_warning, set_budget
    from veilfit.parties.person import set_person, unnamed_person
    from veilfit.store import ledger
    from veilfit.store.home import Home

    name = dataset_name(name)
    if epsilon is None and delta is not None:
        raise VeilfitError("--delta belongs to a budget. Give --epsilon too.")
    if person is not None and person_is_row:
        raise VeilfitError("Give --person or --person-is-row, not both.")
    names_person = person is not None or person_is_row
    changes = epsilon is not None or names_person
    with Home(reading=not changes) as home, home.transaction(writes=changes):
        if epsilon is not None:
            set_budget(home, name, epsilon, delta)
        if names_person:
            set_person(home, name, ledger.Person(person))
        account = ledger.account(home, name)
        others = [other for other in ledger.datasets(home) if other != name]
    summary = _summary(account)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if account.epsilon is None:
        hint = "" if account.lines else nearest(name, others)
        show(f"Data set {name!r} has no budget, so no private study can use it.{hint}")
    else:
        show(f"Budget of data set {name!r}: epsilon {account.epsilon:g}, delta {account.delta:g}")
        show(f"Spent: epsilon {summary['spent']:.4g}")
        if account.held:
            show(f"Once its approved studies finish: epsilon {summary['committed']:.4g}")
        show(f"Left: room for a study of epsilon {account.room():g}")
    if account.person:
        show(f"A person is {account.person}.")
    elif account.epsilon is not None:
        show(unnamed_person(name))
    for study in summary["studies"]:
        show(f"  study {study['fingerprint'][:8]} has spent epsilon {study['spent']:.4g}")
    if summary["colluding"] is not None:
        show(f"This holds if no more than {summary['colluding']} of a study's sites collude.")
    if names_person and account.spent:
        say("Note", "What earlier studies spent covers a person as each of their plans had it.")
    if account.exact:
        show(exact_warning(account))


def _summary(account: "Account") -> dict[str, Any]:
    private = [line for line in account.lines if line.planned and (line.answered or line.running)]
    by_study: dict[str, float] = {}
    for line in private:
        by_study[line.study] = by_study.get(line.study, 0.0) + line.spent
    return {
        "dataset": account.dataset,
        "epsilon": account.epsilon,
        "delta": account.delta,
        "person": account.person and account.person.column,
        "person_is_row": account.person is not None and account.person.column is None,
        "rho": account.spent,
        "spent": account.as_epsilon(account.spent),
        "committed": account.as_epsilon(account.spent + account.held),
        "left": account.as_epsilon(account.left()),
        "colluding": min((line.colluding or 0 for line in private), default=None),
        "studies": [
            {"fingerprint": study, "rho": rho, "spent": account.as_epsilon(rho)}
            for study, rho in by_study.items()
        ],
        "exact": [{"fingerprint": line.study, "analysis": line.analysis} for line in account.exact],
    }


def _show_entry(entry: dict[str, Any]) -> None:
    what = entry["event"]
    if what == "sent":
        what = f"sent {entry['kind']}, round {entry['round']}, {entry['bytes']:,} bytes"
    study = (entry["study"] or "")[:8]
    show(f"{entry['number']:>4}  {entry['time']}  {study:8}  {what}: {entry['text']}")
    for note in entry.get("notes", ()):
        show(f"      Note: {note}")
    for analysis, figures in entry.get("findings", {}).items():
        show(f"      Kept here, for {analysis!r}: {json.dumps(figures, ensure_ascii=False)}")
