"""`start_from`: an earlier model, as a study carries it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from pydantic import BeforeValidator, Field

from veilfit.common.errors import PlanError, listing
from veilfit.plan.columns import Section
from veilfit.plan.formula import Formula, columns_of
from veilfit.plan.syntax import parse_expression

T = TypeVar("T")
MAX_START_BYTES = 12 << 20
NOT_COVERED = (
    "Epsilon does not cover the model that this one started from, which was not differentially "
    "private. What that model shows of its rows, this one can show too."
)


class EarlierModel(Section):
    """A plan names an earlier result.json, and reading the plan puts this in its place."""

    # The fingerprint of its study, and its name there.
    study: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    analysis: Annotated[str, Field(max_length=200)]
    # The left of its formula, and what it reads of a row.
    outcome: str
    terms: list[str]
    # What its derived columns were, and which of the outcome's levels was the event.
    meanings: dict[str, str] = Field(default_factory=dict)
    # Whether it had an epsilon, as did every model that it went on from.
    private: bool
    # How many rows its result was scored on, if that is exact.
    held_out: int | None = None
    # Whether it was trained on mock rows.
    mock: bool = False
    # JSON, which only its kind of model reads.
    parameters: Annotated[str, Field(max_length=MAX_START_BYTES)]

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.parameters, type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise PlanError(
                f"The model in start_from is damaged ({error!s:.200}). Name its result.json again."
            ) from None

    def require_same(
        self, formula: str, terms: Sequence[str], its_family: str, family: str | None
    ) -> None:
        """The terms may come in another order. `family` is None if the plan leaves it open."""
        if outcome_of(formula) != self.outcome:
            raise PlanError(
                f"The model in start_from predicts {self.outcome}, and this one "
                f"{outcome_of(formula)}. Use the same outcome, or remove start_from."
            )
        if family not in (None, its_family):
            raise PlanError(
                f"The model in start_from is {its_family}, and this one {family}. Use the same "
                "family, or remove start_from."
            )
        old, new = set(self.terms), set(terms)
        sides = {"only the earlier model has": old - new, "only this one has": new - old}
        if said := [f"{who} {listing(sorted(own))}" for who, own in sides.items() if own]:
            raise PlanError(
                f"The model in start_from has other columns: {', and '.join(said)}. Use its "
                "formula and the levels of its plan, or remove start_from."
            )

    def require_same_meanings(self, meanings: Mapping[str, str]) -> None:
        for name in sorted(self.meanings.keys() & meanings.keys()):
            if self.meanings[name] != meanings[name]:
                raise PlanError(
                    f"For the model in start_from, {name} was {self.meanings[name]:.200}, and now "
                    f"it is {meanings[name]:.200}. Write it as it was, or remove start_from."
                )

    @property
    def name(self) -> str:
        return f"analysis {self.analysis!r} of study {self.study[:8]}"

    def cautions(self, private: bool) -> list[str]:
        """For the steward. `private` is whether the new analysis has an epsilon."""
        said = f"It goes on from a model in the study file, which the lead says is {self.name}."
        if private and self.private:
            said += " That had an epsilon of its own, which adds to this one for people in both."
        if not private:
            said += (
                " The first totals are taken at that model, which no site can derive. A lead who "
                "made it up could use it to single out a row."
            )
        return [said, *self.warnings(private)]

    def warnings(self, private: bool) -> list[str]:
        said = [NOT_COVERED] if private and not self.private else []
        return said + ["The model that this one started from was trained on mock rows."] * self.mock


def outcome_of(formula: str) -> str:
    return "".join(formula.partition("~")[0].replace("`", "").split())


def meanings_of(formula: Formula, plan: Mapping[str, Any]) -> dict[str, str]:
    """What could change under a name that stays. `plan` is plain data."""
    derive, found, names = plan.get("derive") or {}, {}, list(formula.columns)
    for name in names:
        if name in derive and name not in found:
            found[name] = "".join(derive[name].split())
            names += columns_of([parse_expression(derive[name])])
    left = formula.response
    if left and left.calls("C", "factor"):
        left = left.children[0]
    if left and left.kind == "column":
        levels = plan.get("columns", {}).get(left.value, {}).get("levels") or ()
        found |= {f"the event of {left.value}": repr(level) for level in levels[-1:]}
    return found


def _carried(given: Any) -> Any:
    """A site parses plans too, and must never open a file that one names."""
    if isinstance(given, dict | EarlierModel):
        return given
    raise ValueError(
        "should name an earlier result.json in a plan's file, and hold its model in a study"
    )


StartFrom = Annotated[EarlierModel, BeforeValidator(_carried)]
