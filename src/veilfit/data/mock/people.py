"""Draws people and their rows. One hidden frailty links the columns, so models find effects."""

from itertools import product

import numpy as np
from scipy.special import ndtr

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data.mock import customs
from veilfit.data.mock.absences import chance_gaps, expected_gaps
from veilfit.data.mock.clues import Clues, FollowUp, Role
from veilfit.data.mock.distributions import Categories, Numbers
from veilfit.data.mock.recipes import Recipe
from veilfit.plan.columns import LevelFinder, level_key

# Each column's correlation with the frailty.
_OF_OUTCOMES, _OF_COVARIATES = 0.65, (0.2, 0.5)
# Standard deviations, beside the frailty's 1.
_BETWEEN_GROUPS, _BETWEEN_SLOPES = 0.5, 0.6
_MOST_EPISODES, _MOST_VISITS = 3, 6
PEOPLE_IN_A_GROUP = 5
_LATE_ENTRY = 0.4

# By column: numbers, days or a category's index. NaN is missing.
Columns = dict[str, Floats]


class Population:
    """What all sites share."""

    def __init__(self, clues: Clues, recipes: dict[str, Recipe], rng: np.random.Generator) -> None:
        self.clues, self.recipes = clues, recipes
        self.expected_gaps = expected_gaps(clues, recipes)
        self.chance_gaps = chance_gaps(clues, recipes)
        self.loadings = {name: self._loading(name, rng) for name in recipes}
        self._anchors = {recipe.anchor for recipe in recipes.values()}
        by_quantity = {recipe.quantity: name for name, recipe in recipes.items()}
        # Each follow-up, with the columns that start and stop it.
        self.follow_ups = [
            (
                own,
                [by_quantity[key] for key in own.start if key in by_quantity],
                [by_quantity[key] for key in own.stop if key in by_quantity],
            )
            for own in clues.follow_ups
        ]
        # The start column of each stop column, where the two are cut from one follow-up.
        self.episodes = {
            stops[0]: starts[0]
            for _, starts, stops in self.follow_ups
            if len(starts) == len(stops) == 1
            and starts != stops
            and recipes[starts[0]].anchor == recipes[stops[0]].anchor
            and all(isinstance(recipes[name].draws, Numbers) for name in starts + stops)
        }

    @property
    def rows_per_person(self) -> tuple[int, int]:
        if not self.clues.clusters:
            return 1, 1
        return (
            (1, _MOST_EPISODES)
            if any(own.start for own in self.clues.follow_ups)
            else (2, _MOST_VISITS)
        )

    def _loading(self, name: str, rng: np.random.Generator) -> float:
        recipe, roles = self.recipes[name], self.clues.roles(name)
        size, sign = rng.uniform(*_OF_COVARIATES), rng.choice([-1, 1])
        if isinstance(recipe.draws, Numbers) and recipe.draws.ends_follow_up:
            return -_OF_OUTCOMES
        if Role.HOLDOUT in roles or (name in self.clues.dates and not recipe.anchor):
            return 0
        if Role.OUTCOME in roles:
            return _OF_OUTCOMES
        return float(size if self.clues.words(name) & {"age", *customs.BIRTH} else size * sign)

    def is_personal(self, name: str) -> bool:
        """Whether all of a person's rows have one value."""
        roles = self.clues.roles(name)
        if name in self.episodes or Role.HOLDOUT in roles:
            return True
        if name in self._anchors:
            return name in self.clues.dates
        if roles & {Role.OUTCOME, Role.SLOPE}:
            return False
        lasting = self.clues.words(name) & {"age", "height", *customs.BIRTH}
        return bool(lasting) or isinstance(self.recipes[name].draws, Categories)


class Batch:
    """Some people of one site. `person` numbers each row's, in rising order."""

    def __init__(
        self, population: Population, people: int, site_effect: float, rng: np.random.Generator
    ) -> None:
        self._population, self._rng, self._people = population, rng, people
        least, most = population.rows_per_person
        self.person: Ints = np.repeat(np.arange(people), rng.integers(least, most + 1, people))
        self._site_effect = site_effect
        self._frailty = self._normal(personal=True)
        if len(population.clues.clusters) > 1:
            groups = rng.normal(0, _BETWEEN_GROUPS, people)[self.person // PEOPLE_IN_A_GROUP]
            self._frailty = (self._frailty + groups) / np.hypot(1, _BETWEEN_GROUPS)
        self.columns = self._draw()

    def add_chance_gaps(self) -> None:
        """After the rows are screened, since a row would pass for the cells that it lacks."""
        self._blank(self.columns, self._population.chance_gaps)

    def _blank(self, columns: Columns, shares: dict[str, float]) -> None:
        for name, share in shares.items():
            columns[name][self._chance(share, self._population.is_personal(name))] = np.nan

    def _normal(self, personal: bool) -> Floats:
        if personal:
            return self._rng.normal(size=self._people)[self.person]
        return self._rng.normal(size=len(self.person))

    def _chance(self, share: float, personal: bool) -> Bools:
        return np.asarray(ndtr(self._normal(personal)) < share)

    def _draw(self) -> Columns:
        population, columns = self._population, {}
        recipes, roles = population.recipes, population.clues.roles
        slopes = [name for name in recipes if Role.SLOPE in roles(name)]
        # What moves outcomes alone: the site, and each person's own slopes.
        shift = np.full(len(self.person), self._site_effect)
        for name in [*slopes, *(name for name in recipes if name not in slopes)]:
            loading, noise = population.loadings[name], self._normal(population.is_personal(name))
            score = loading * self._frailty + np.sqrt(1 - loading**2) * noise
            if name in slopes:
                shift += _BETWEEN_SLOPES * self._normal(personal=True) * score
            elif Role.OUTCOME in roles(name) and not population.is_personal(name):
                score += np.sign(loading) * shift
            columns[name] = recipes[name].draws.at(ndtr(score))
        for stop, start in population.episodes.items():
            columns[start], columns[stop] = self._episodes(columns[stop], start, stop)
        censored = [self._to_the_end(columns, stops) for _, _, stops in population.follow_ups]
        for name, recipe in recipes.items():
            if recipe.anchor:
                columns[name] = (columns[recipe.anchor] + recipe.direction * columns[name]).round(9)
        self._blank(columns, population.expected_gaps)
        for (follow_up, _, _), rows in zip(population.follow_ups, censored, strict=True):
            self._censor(columns, follow_up, rows)
        for names in population.clues.alternatives:
            self._reconcile(columns, [name for name in names if name in population.clues.dates])
        return columns

    def _episodes(self, follow_up: Floats, start: str, stop: str) -> tuple[Floats, Floats]:
        """Each person's follow-up, cut into as many intervals as they have rows."""
        draws = self._population.recipes[stop].draws
        assert isinstance(draws, Numbers)
        first = np.diff(self.person, prepend=-1) > 0
        lengths = self._rng.uniform(1, 3, len(self.person))
        reached = np.cumsum(lengths)
        reached -= (reached - lengths)[first][self.person]
        shares = reached / np.bincount(self.person, lengths)[self.person]
        stops = np.round(follow_up * shares, draws.decimals)
        starts = np.where(first, 0, np.roll(stops, 1))
        if not self._population.clues.clusters:
            entry = np.round(stops * self._rng.uniform(0, 0.5, len(stops)), draws.decimals)
            starts = np.where(self._chance(_LATE_ENTRY, personal=True), entry, 0)
        return starts, stops

    def _to_the_end(self, gaps: Columns, stops: list[str]) -> Bools:
        """The rows whose follow-up lasts until the study closes."""
        ended = np.ones(len(self.person), bool)
        for name in stops:
            draws = self._population.recipes[name].draws
            if isinstance(draws, Numbers) and draws.ends_follow_up:
                if len(stops) == 1 or name in self._population.expected_gaps:
                    ended &= gaps[name] >= draws.ends[1]
            else:
                ended[:] = False
        return ended & bool(stops)

    def _censor(self, columns: Columns, follow_up: FollowUp, rows: Bools) -> None:
        name = follow_up.column
        if name not in columns:
            return
        draws = self._population.recipes[name].draws
        if follow_up.while_known:
            columns[name][rows] = np.nan
        elif isinstance(draws, Categories):
            events = set(map(LevelFinder(draws.listed).find, follow_up.levels))
            others = [place for place in range(len(draws.listed)) if place not in events]
            zeros = [place for place in others if level_key(draws.listed[place]) == 0]
            if others:
                columns[name][rows] = (zeros or others)[0]

    def _reconcile(self, columns: Columns, dates: list[str]) -> None:
        """Nothing follows a death, and the last contact comes no earlier than any event."""
        events = [name for name in dates if name in self._population.expected_gaps]
        contacts = [name for name in dates if name not in events]
        deaths = [name for name in events if self._population.clues.words(name) & customs.DEATH]
        for contact, event in product(contacts, events):
            recipe = self._population.recipes[contact]
            if recipe.anchor and recipe.direction > 0 and isinstance(recipe.draws, Numbers):
                # Nobody learns of an event after the study has closed.
                closed = columns[recipe.anchor] + recipe.draws.ends[1]
                columns[event][columns[event] > closed] = np.nan
            columns[contact] = np.fmax(columns[contact], columns[event])
        for death, other in product(deaths, dates):
            later = columns[other] > columns[death]
            columns[other][later] = columns[death][later] if other in contacts else np.nan
