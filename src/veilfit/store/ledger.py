"""The ledger: what each data set has spent of its lifetime budget, across studies.

Sums are in rho, which adds up where epsilon does not. An approved study holds all that it may
still spend, so that no later one can leave it short. Call what writes inside a transaction.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from veilfit.common.errors import VeilfitError, listing
from veilfit.common.shell import quoted
from veilfit.privacy.accounting import Spend, epsilon_for, rho_for
from veilfit.store.home import Home

DELTA = 1e-5
# Shares of a budget add up to a hair over it in floating point.
_ROUNDING = 1 + 1e-9


class OverBudget(VeilfitError):
    pass


@dataclass(frozen=True)
class Line:
    """One analysis. An exact one has no `planned`."""

    study: str
    analysis: str
    planned: float | None
    colluding: int | None
    spent: float
    answered: bool
    running: bool

    @property
    def held(self) -> float:
        return max(0.0, (self.planned or 0.0) - self.spent) if self.running else 0.0


@dataclass(frozen=True)
class Person:
    """Whom a data set's budget protects: all rows with one value of `column`, or else each row."""

    column: str | None

    def __str__(self) -> str:
        return "one row" if self.column is None else f"all rows with one value of {self.column!r}"


@dataclass(frozen=True)
class Account:
    dataset: str
    # The lifetime budget, if one is set.
    epsilon: float | None
    delta: float
    lines: list[Line]
    # None until the steward has said.
    person: Person | None = None

    @property
    def spent(self) -> float:
        return math.fsum(line.spent for line in self.lines)

    @property
    def held(self) -> float:
        return math.fsum(line.held for line in self.lines)

    @property
    def limit(self) -> float:
        return 0.0 if self.epsilon is None else rho_for(self.epsilon, self.delta)

    @property
    def exact(self) -> list[Line]:
        """The analyses that no epsilon covers."""
        return [line for line in self.lines if line.planned is None and line.answered]

    def after_closing(self, studies: Sequence[str]) -> "Account":
        lines = [replace(o, running=False) if o.study in studies else o for o in self.lines]
        return replace(self, lines=lines)

    def left(self, after: float = 0.0) -> float:
        taken = self.spent + self.held + after
        return 0.0 if taken * _ROUNDING >= self.limit else self.limit - taken

    def room(self, after: float = 0.0) -> float:
        """The epsilon that is left, rounded down so that a study of just that size fits."""
        left = self.as_epsilon(self.left(after))
        return float(Context(4, ROUND_FLOOR).create_decimal(f"{left:.10g}"))

    def least_budget(self, rho: float) -> float:
        """The lifetime epsilon that affords `rho` more, rounded up."""
        needed = self.as_epsilon(self.spent + self.held + rho)
        return float(Context(4, ROUND_CEILING).create_decimal(f"{needed:.10g}"))

    def affords(self, rho: float) -> bool:
        return self.spent + self.held + rho <= self.limit * _ROUNDING

    def as_epsilon(self, rho: float) -> float:
        return epsilon_for(rho, self.delta)


def account(home: Home, dataset: str, without: str | None = None) -> Account:
    """`without` leaves out one study."""
    budget = home.sql("SELECT epsilon, delta FROM budgets WHERE dataset = ?", dataset)
    rows = home.sql(
        "SELECT study, analysis, planned, colluding, spent, answered, status = 'approved' "
        "FROM ledger JOIN approvals USING (study) WHERE dataset = ? ORDER BY ledger.rowid",
        dataset,
    )
    epsilon, delta = budget[0] if budget else (None, DELTA)
    lines = [Line(*row) for row in rows if row[0] != without]
    persons = home.sql("SELECT person FROM persons WHERE dataset = ?", dataset)
    return Account(dataset, epsilon, delta, lines, Person(*persons[0]) if persons else None)


def datasets(home: Home) -> list[str]:
    query = " UNION ".join(f"SELECT dataset FROM {t}" for t in ("budgets", "persons", "ledger"))
    return [name for (name,) in home.sql(query)]


def set_budget(home: Home, dataset: str, epsilon: float, delta: float) -> None:
    wanted = Account(dataset, epsilon, delta, account(home, dataset).lines)
    if not wanted.affords(0.0):
        spent, taken = map(wanted.as_epsilon, (wanted.spent, wanted.spent + wanted.held))
        raise OverBudget(
            f"Data set {dataset!r} has spent epsilon {spent:.4g}, or {taken:.4g} with what its "
            f"approved studies still need. Set a budget above that.{how_to_free(wanted)}"
        )
    home.sql("INSERT OR REPLACE INTO budgets VALUES (?, ?, ?)", dataset, epsilon, delta)


def set_person(home: Home, dataset: str, person: Person) -> None:
    home.sql("INSERT OR REPLACE INTO persons VALUES (?, ?)", dataset, person.column)


def require_room(found: Account, spends: Sequence[Spend | None]) -> None:
    rho = math.fsum(spend.rho for spend in spends if spend)
    if not rho:
        return
    wanted = f"This study would spend epsilon {found.as_epsilon(rho):.4g}"
    command = f"veilfit site budget {quoted(found.dataset)}"
    if found.epsilon is None:
        raise OverBudget(
            f"{wanted}, and data set {found.dataset!r} has no budget. Decide how much it may ever "
            f"spend and run `{command} --epsilon E`, with --person COLUMN or --person-is-row. Or "
            "name a data set that has a budget with --dataset."
        )
    if not found.affords(rho):
        holding = " after what other approved studies hold" if found.held else ""
        room = f"of {found.epsilon:g}, it has room for {found.room():g}{holding}"
        if not (found.spent or found.held):
            room = f"that is {found.epsilon:g} in all"
        raise OverBudget(
            f"{wanted}, which would overspend the budget of data set {found.dataset!r}: {room}. "
            f"Ask the lead for a smaller epsilon, or see `{command}`.{how_to_free(found)}"
        )


def how_to_free(found: Account) -> str:
    """To follow a refusal. A site may never hear that the lead has given a study up."""
    if not (studies := list(dict.fromkeys(line.study[:8] for line in found.lines if line.held))):
        return ""
    which = "STUDY" if studies[1:] else studies[0]
    return (
        f" Budget is held by {'studies' if studies[1:] else 'study'} {listing(studies)}. If a "
        f"study will not go on, `veilfit site revoke {which}` frees its hold."
    )


def hold(home: Home, study: str, dataset: str, spends: Mapping[str, Spend | None]) -> None:
    """Enter a study that has not answered. `spends` has each analysis, in the plan's order."""
    home.sql("DELETE FROM ledger WHERE study = ? AND NOT answered", study)
    require_room(account(home, dataset), list(spends.values()))
    for position, (name, spend) in enumerate(spends.items()):
        planned = (spend.rho, spend.colluding) if spend else (None, None)
        row = study, position, name, dataset, *planned
        home.sql("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, 0, 0)", *row)


def charge(home: Home, study: str, costs: Mapping[int, float]) -> None:
    """Record an answer, by the position of each analysis in it. Nothing is ever refunded."""
    where = "WHERE study = ? AND position = ?"
    for position, rho in costs.items():
        home.sql(f"UPDATE ledger SET spent = spent + ?, answered = 1 {where}", rho, study, position)
        [(name, planned, spent)] = home.sql(
            f"SELECT analysis, planned, spent FROM ledger {where}", study, position
        )
        if not spent <= (planned or 0.0) * _ROUNDING:
            raise OverBudget(
                f"An answer would take analysis {name!r} past the epsilon that was approved, so "
                "it was not sent. Revoke the study and tell the lead."
            )


def spent_by_study(home: Home) -> dict[str, float]:
    return dict(home.sql("SELECT study, SUM(spent) FROM ledger GROUP BY study"))
