"""Who a person is. The steward says so, since epsilon is void if the lead's `cluster` is wrong."""

from veilfit.common.errors import DataError, PlanError, VeilfitError, listing, nearest
from veilfit.common.shell import quoted
from veilfit.data.table import Table, name_key
from veilfit.parties.study_file import stored_study
from veilfit.plan.schema import Plan
from veilfit.store import ledger, log
from veilfit.store.home import Home
from veilfit.store.ledger import Account, Person


def set_person(home: Home, dataset: str, person: Person) -> None:
    """Call it inside a transaction."""
    if person.column is not None and not (person.column.strip() and person.column.isprintable()):
        raise VeilfitError(f"{person.column!r:.80} names no column. Give --person a header.")
    account = ledger.account(home, dataset)
    if account.person == person:
        return
    running = {line.study for line in account.lines if line.planned and line.running}
    if bound := sorted(s[:8] for s in running if not stored_study(home, s).record.outdated):
        raise VeilfitError(
            f"Private studies of data set {dataset!r} were approved with a person as "
            f"{account.person}: {listing(bound)}. Let them finish or revoke them, and then change "
            "it. Nothing was changed."
        )
    ledger.set_person(home, dataset, person)
    text = f"In data set {dataset!r}, a person is {person}."
    log.append(home, None, "person", text, dataset=dataset, person=person.column)


def unnamed_person(dataset: str) -> str:
    return (
        f"Epsilon protects a person, and data set {dataset!r} does not say who that is. Run "
        f"`{_command(dataset)} --person COLUMN` with the column that identifies one, or "
        "with --person-is-row if nobody has two rows."
    )


def require_same_person(account: Account, plan: Plan, table: Table) -> None:
    """Each private analysis must group rows into people exactly as the steward does."""
    private = [analysis for analysis in plan.analysis if analysis.epsilon is not None]
    if not private:
        return
    if (person := account.person) is None:
        raise DataError(unnamed_person(account.dataset))
    wanted = person.column and _local_key(person.column, table, account.dataset)
    for analysis in private:
        cluster = getattr(analysis, "cluster", None)
        if wanted != (cluster and name_key(_local_name(cluster, table))):
            remedy = "no cluster" if person.column is None else f"cluster = {person.column!r}"
            raise PlanError(
                f"Analysis {analysis.name!r} takes a person to be {Person(cluster)}, but in data "
                f"set {account.dataset!r} a person is {person}. Its epsilon would not hold, so "
                f"nothing was approved. Ask the lead for a study with {remedy}, or see "
                f"`{_command(account.dataset)}`."
            )


def _local_name(name: str, table: Table) -> str:
    """The source's own header for a column of the plan."""
    return table.origin.aliases.get(name_key(name), name)


def _local_key(column: str, table: Table, dataset: str) -> str:
    """The steward's column, by its header in the source or else by its name in the map file."""
    headers = [*(_local_name(name, table) for name in table.columns), *table.origin.unread]
    keys = set(map(name_key, headers))
    for key in name_key(column), name_key(_local_name(column, table)):
        if key in keys:
            return key
    raise DataError(
        f"In data set {dataset!r} the column {column!r} identifies a person, and this data has no "
        f"such column.{nearest(column, headers)} Nothing was approved. Add it to the export, or "
        f"correct it with `{_command(dataset)} --person COLUMN`."
    )


def _command(dataset: str) -> str:
    return f"veilfit site budget {quoted(dataset)}"
