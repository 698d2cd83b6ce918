"""Which columns have missing cells, and how many."""

from veilfit.data.mock import customs
from veilfit.data.mock.clues import Clues, Role
from veilfit.data.mock.recipes import Recipe
from veilfit.plan.columns import UNDECLARED

# A model leaves out each row that misses any of its columns, so few of them have gaps.
_MOST_COLUMNS = 4
_ORDINARY, _IMPUTED, _TESTED, _OF_EVENTS = 0.04, 0.08, 0.2, 0.4
_ALWAYS_RECORDED = {Role.OUTCOME, Role.EXPOSURE, Role.FOLLOW_UP, Role.WEIGHT, Role.HOLDOUT}


def expected_gaps(clues: Clues, recipes: dict[str, Recipe]) -> dict[str, float]:
    """The share that is missing of each column whose gaps mean something to the plan."""
    shares = {
        name: _OF_EVENTS if Role.OUTCOME in clues.roles(name) else _TESTED
        for name in recipes
        if Role.OFTEN_MISSING in clues.roles(name)
    }
    for names in clues.alternatives:
        # One stays known, such as the date of last contact.
        known = [name for name in names if name not in shares][-1:]
        shares |= {name: _OF_EVENTS for name in names if name not in known and name in recipes}
    return shares


def chance_gaps(clues: Clues, recipes: dict[str, Recipe]) -> dict[str, float]:
    """The same for a few other covariates."""
    settled = {*expected_gaps(clues, recipes), *(recipe.anchor for recipe in recipes.values())}
    settled.update(*clues.alternatives)

    def priority(name: str) -> tuple[bool, bool, bool, bool]:
        return (
            Role.IMPUTED in clues.roles(name),
            bool(clues.plan.columns.get(name, UNDECLARED).missing),
            not clues.words(name) & {"age", *customs.SEX, *customs.BIRTH},
            name in clues.used,
        )

    candidates = [n for n in recipes if n not in settled and not clues.roles(n) & _ALWAYS_RECORDED]
    chosen = sorted(candidates, key=priority, reverse=True)[:_MOST_COLUMNS]
    return {name: _IMPUTED if Role.IMPUTED in clues.roles(name) else _ORDINARY for name in chosen}
