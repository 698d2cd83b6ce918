"""Mock tables for a plan."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from veilfit.common.arrays import Array, Bools, Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.data import mock_mark
from veilfit.data.draft import with_predictors
from veilfit.data.mock.clues import Clues
from veilfit.data.mock.distributions import Categories, Numbers
from veilfit.data.mock.people import PEOPLE_IN_A_GROUP, Batch, Columns, Population
from veilfit.data.mock.recipes import recipes
from veilfit.data.mock.screening import Screening
from veilfit.data.table import Table
from veilfit.plan import syntax
from veilfit.plan.cohort import Cohort, with_derived_columns
from veilfit.plan.columns import UNDECLARED, Column, date_text, level_label
from veilfit.plan.formula import has_dot
from veilfit.plan.keys import FormulaKeys, blamed_on
from veilfit.plan.schema import Plan

_STAND_INS = [f"x{number}" for number in range(1, 11)]
_MOST_INELIGIBLE, _RARE = 0.15, 0.1
# In the frailty's standard deviations, from the middle site to the outermost.
_BETWEEN_SITES = 0.25
# A site gives up after this many batches, of at most so many cells each.
_MOST_BATCHES, _BATCH_CELLS = 40, 4_000_000


class Maker:
    def __init__(self, plan: Plan, seed: int) -> None:
        self._seed = seed
        plan, self.stand_ins = _with_dots_spelt_out(plan)
        self.clues = clues = Clues(plan)
        declared = [name for name in plan.columns if name not in clues.cohort.derived]
        names = dict.fromkeys([*clues.clusters, *declared, *clues.used])
        self.header = [name for name in names if name != mock_mark.COLUMN]
        self._identifiers = [name for name in self.header if _is_identifier(name, clues)]
        self.recipes = recipes(clues, [n for n in self.header if n not in self._identifiers])
        self.population = Population(clues, self.recipes, np.random.default_rng(seed))
        self.guesses = dict(self._guesses(plan))
        # A guessed range is no limit: a column that hangs on another may pass it.
        listed = {n: own.model_copy(update={"bounds": None}) for n, own in self.guesses.items()}
        self.plan = with_derived_columns(plan.model_copy(update={"columns": plan.columns | listed}))

    @property
    def texts(self) -> list[str]:
        """The plan's own words that a cell may hold."""
        listed = (
            own.draws.listed for own in self.recipes.values() if isinstance(own.draws, Categories)
        )
        codes = (column.missing or () for column in self.plan.columns.values())
        return [level_label(level) for own in (*listed, *codes) for level in own]

    def _guesses(self, plan: Plan) -> Iterator[tuple[str, Column]]:
        """An entry for each column of which the dictionary does not say what it holds."""
        for name in (name for name in self.header if name in self.recipes):
            recipe, declared = self.recipes[name], plan.columns.get(name, UNDECLARED)
            if declared.categories or declared.bounds or declared.type:
                continue
            guess: dict[str, object] = {"type": "date"} if name in self.clues.dates else {}
            if isinstance(recipe.draws, Categories):
                holds_text = any(isinstance(level, str) for level in recipe.draws.listed)
                guess["levels" if holds_text else "values"] = list(recipe.draws.listed)
            elif not (guess or recipe.anchor):
                stops = [stop for stop, start in self.population.episodes.items() if start == name]
                draws = self.recipes[stops[0]].draws if stops else recipe.draws
                assert isinstance(draws, Numbers)
                low, high = draws.ends
                ends = [0 if draws.ends_follow_up else low, high]
                guess["bounds"] = [int(end) if end == int(end) else end for end in ends]
            if guess:
                yield name, declared.model_copy(update=guess)

    def site(self, number: int, sites: int, rows: int) -> pd.DataFrame:
        """The cells of one site's file, as text. `number` counts from 1."""
        rng = np.random.default_rng([self._seed, number])
        effect = float(np.linspace(-_BETWEEN_SITES, _BETWEEN_SITES, sites)[number - 1])
        columns, person = self._rows(rows, effect, rng)
        cells = {name: self._written(name, values, rng) for name, values in columns.items()}
        for name in self._identifiers:
            # Numbers, so that a formula's `.` can take them in. No two sites share one.
            own = person // (PEOPLE_IN_A_GROUP if name in self.clues.clusters[1:] else 1)
            cells[name] = list(map(str, number * 10 ** len(str(rows)) + own + 1))
        ordered = {name: cells[name] for name in self.header}
        return pd.DataFrame(ordered | {mock_mark.COLUMN: [mock_mark.CELL] * rows}, dtype=object)

    def _rows(self, rows: int, effect: float, rng: np.random.Generator) -> tuple[Columns, Ints]:
        """Draws people until there are enough whose rows fit the plan."""
        parts: list[Columns] = []
        sizes: list[int] = []
        failures: Counter[str] = Counter()
        people = max(100, math.ceil(1.3 * rows / np.mean(self.population.rows_per_person)))
        for _ in range(_MOST_BATCHES):
            batch = Batch(self.population, people, effect, rng)
            kept = self._chosen(batch, failures, rng)
            batch.add_chance_gaps()
            parts.append({name: values[kept] for name, values in batch.columns.items()})
            sizes += np.unique(batch.person[kept], return_counts=True)[1].tolist()
            if sum(sizes) >= rows:
                joined = {
                    n: np.concatenate([part[n] for part in parts])[:rows] for n in self.recipes
                }
                return joined, np.repeat(np.arange(len(sizes)), sizes)[:rows]
            people = max(people, min(2 * people, _BATCH_CELLS // len(self.header), 20 * rows))
        raise PlanError(
            f"Too few mock rows can be drawn in which {failures.most_common(1)[0][0]}. Check that "
            "this can hold along with the plan's other conditions. If it can, give its columns "
            "under [columns] bounds within which it often does, as in x = { bounds = [1, 10] }."
        )

    def _chosen(self, batch: Batch, failures: Counter[str], rng: np.random.Generator) -> Bools:
        """The rows of the people who have no faulty row. Few of them are ineligible."""
        screening = Screening(self.plan, self._frame(batch))

        def people_with(rows: Bools) -> Bools:
            return np.asarray(np.bincount(batch.person, rows) > 0)

        faulty = np.zeros(len(batch.person), bool)
        for need, rows in screening.faults():
            faulty |= rows
            failures[need] += int(rows.sum())
        failures.update({need: int(rows.sum()) for need, rows in screening.excluded.items()})
        sound = ~people_with(faulty)
        kept = sound & people_with(screening.eligible)
        others = sound & ~kept
        # Ordinary people make way until no subset or outcome is rare.
        groups = {need: people_with(rows) & kept for need, rows in screening.needed_groups()}
        rare = {need: own for need, own in groups.items() if own.sum() < _RARE * kept.sum()}
        if rare:
            failures.update({need: int((kept & ~own).sum()) for need, own in rare.items()})
            room = min(own.sum() for own in rare.values()) / _RARE
            kept = np.any([*rare.values(), _at_most(room, kept, rng)], axis=0) & (room > 0)
        others = _at_most(kept.sum() * _MOST_INELIGIBLE / (1 - _MOST_INELIGIBLE), others, rng)
        return np.asarray((kept | others)[batch.person])

    def _frame(self, batch: Batch) -> pd.DataFrame:
        frame: dict[str, object] = dict.fromkeys(self._identifiers, batch.person)
        for name, values in batch.columns.items():
            draws = self.recipes[name].draws
            frame[name] = _levels(draws, values) if isinstance(draws, Categories) else values
        return pd.DataFrame(frame, index=range(len(batch.person))).infer_objects()

    def _written(self, name: str, values: Floats, rng: np.random.Generator) -> list[str]:
        draws, codes = self.recipes[name].draws, self.plan.columns.get(name, UNDECLARED).missing
        places, distinct = pd.factorize(values)
        if isinstance(draws, Categories):
            texts = list(map(level_label, _levels(draws, distinct)))
        elif name in self.clues.dates:
            texts = list(map(date_text, distinct))
        else:
            texts = [np.format_float_positional(value + 0.0, trim="-") for value in distinct]
        # A missing cell is empty, or holds one of the dictionary's codes.
        blanks = ["", *map(level_label, codes or ())]
        places = np.where(
            places < 0, len(texts) + rng.integers(len(blanks), size=len(places)), places
        )
        return list(np.array([*texts, *blanks], object)[places])


def _is_identifier(name: str, clues: Clues) -> bool:
    column = clues.plan.columns.get(name, UNDECLARED)
    if name in clues.clusters:
        return not column.categories
    return "id" in clues.words(name) and not (
        name in clues.used or column.categories or column.bounds
    )


def _at_most(count: float, people: Bools, rng: np.random.Generator) -> Bools:
    """About so many of these people."""
    return np.asarray(people & (rng.random(len(people)) * people.sum() < count))


def _levels(draws: Categories, places: Floats) -> Array:
    return np.array([*draws.listed, None], object)[np.nan_to_num(places, nan=-1).astype(np.int64)]


def _with_dots_spelt_out(plan: Plan) -> tuple[Plan, list[str]]:
    """`.` stands for the columns that the plan names or, if it leaves none, for some stand-ins."""
    formulas = [keys for keys in plan.analysis if isinstance(keys, FormulaKeys)]
    derived, names, dotted = Cohort(plan).derived, dict.fromkeys(plan.columns), False
    for keys in formulas:
        with blamed_on(keys):
            if keys.predictors is None and has_dot(syntax.parse(keys.formula)[1]):
                dotted = True
            else:
                names |= dict.fromkeys(keys.expanded.columns)
    if not dotted:
        return plan, []
    header = [name for name in names if name not in derived and name != mock_mark.COLUMN]

    def spelt_out(header: list[str]) -> Plan:
        table = Table("mock", pd.DataFrame(columns=header))
        analyses = [with_predictors(keys, [table], None, derived) for keys in plan.analysis]
        return plan.model_copy(update={"analysis": analyses})

    if all(getattr(keys, "predictors", None) != [] for keys in spelt_out(header).analysis):
        return spelt_out(header), []
    return spelt_out(list(dict.fromkeys([*header, *_STAND_INS]))), _STAND_INS
