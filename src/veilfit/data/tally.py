"""What one column holds at all sites, and the entry of the dictionary that follows from it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date, time, timedelta

import numpy as np
import pandas as pd

from veilfit.common.arrays import Floats
from veilfit.common.errors import DataError, listing
from veilfit.data import cells, lookalikes
from veilfit.data.numerals import Doubtful, has_marks, may_be_list
from veilfit.data.ordering import event_second, in_stored_order
from veilfit.data.table import Table
from veilfit.data.uses import Uses
from veilfit.plan.causes import censoring_first
from veilfit.plan.columns import MAX_LEVELS, Column, Level, level_key, level_label, spelling

_MOST_SPELLINGS = 10 * MAX_LEVELS
# More different numbers than this, beside so few words, are a measurement with remarks.
_MOST_CODES = 12
_FEW_WORDS = 3
# One letter twice for each gene, as in Bb or A/a. II is a stage.
_GENOTYPE = re.compile(r"(([a-hj-z])/?\2)+")


class ColumnTally:
    """Past the most levels allowed, only counts are kept."""

    def __init__(self, name: str, column: Column) -> None:
        self.name = name
        self.column = column
        self.texts: Counter[str] = Counter()
        self.labels: Counter[str] = Counter()
        # Numbers as they are written, in the tables whose column is not all plain numbers.
        self.numerals: Counter[str] = Counter()
        self.numbers: set[float] = set()
        self.labelled_numbers: set[float] = set()
        # Cells that are no text: numbers, and what is refused later with its line, such as dates.
        self.number_cells = 0
        self.orders: dict[tuple[object, ...], None] = {}
        # Two ways in which one table writes a number, such as 042 and 0042.
        self.twins: list[str] = []

    def add(self, table: Table) -> None:
        labels = table.labels(self.name)
        self.orders[tuple(table.order(self.name))] = None
        if not labels and (series := table.column(self.name)).dtype.kind in "biuf":
            self._add_numbers(series.to_numpy(float, na_value=np.nan))
            return
        found = cells.distinct(table, self.name, self.column)
        counts = np.bincount(found.rows[found.rows != cells.MISSING]).tolist()
        written: dict[float, set[str]] = defaultdict(set)
        for cell, key, count in zip(found.cells, found.keys, counts, strict=True):
            if isinstance(key, float) and cell in labels:
                self.labels[_tidy(labels[cell])] += count
                self.labelled_numbers.add(key)
            elif isinstance(key, float):
                self.number_cells += count
                if len(self.numerals) <= _MOST_SPELLINGS:
                    self.numerals[spelling(cell)] += count
                    written[key].add(cells.code_of(cell))
                if np.isfinite(key) and len(self.numbers) <= MAX_LEVELS:
                    self.numbers.add(key)
            elif isinstance(cell, Doubtful | bytes | date | time | timedelta):
                self.number_cells += count
            elif len(self.texts) <= _MOST_SPELLINGS:
                self.texts[_tidy(cell)] += count
        for codes in written.values():
            if len(numerals := sorted(code for code in codes if not code.isalpha())) > 1:
                self.twins = numerals

    def _add_numbers(self, values: Floats) -> None:
        missing = [k for k in map(level_key, self.column.missing or ()) if isinstance(k, float)]
        if not (known := np.isfinite(values) & ~np.isin(values, missing)).all():
            values = values[known]
        self.number_cells += len(values)
        if len(self.numbers) <= MAX_LEVELS:
            self.numbers.update(pd.unique(values)[: MAX_LEVELS + 1].tolist())

    def draft(self, uses: Uses) -> Column:
        factor = self.name in uses.factors
        texts = self._possible_levels()
        categorical = bool(texts) if factor else self._mostly_words(texts)
        if (categorical or self._meant_by_labels(uses)) and not (
            uses.only_numbers(self.name) or self.column.bounds
        ):
            return self._listing("levels", self._ordered(self._levels(texts), uses))
        values: list[Level] = list(map(_plain, sorted(self.numbers | self.labelled_numbers)))
        if factor:
            if self.twins:
                raise self._one_or_two(*self.twins[:2])
            if "cause" in uses.outcomes[self.name]:
                return self._listing("values", censoring_first(self.name, values))
            return self._listing("values", in_stored_order(values, list(self.orders)) or values)
        two_valued = len(values) == 2 and not self.texts
        return self._listing("values", values) if two_valued else self.column

    def _possible_levels(self) -> Counter[str]:
        """The texts but those that a site refuses with their lines, since they are left out."""
        signs = "+" in self.texts or "++" in self.texts
        whole = all(number.is_integer() for number in self.numbers)
        keys = set(map(level_key, self.texts))

        def possible(text: str) -> bool:
            if lookalikes.looks_missing(text):
                return signs and set(text) == {"-"}
            if has_marks(text):
                return whole and may_be_list(text)
            bare = text.rstrip(".,;")
            return bare == text or level_key(bare) not in keys

        return Counter({text: count for text, count in self.texts.items() if possible(text)})

    def _mostly_words(self, texts: Counter[str]) -> bool:
        """Whether the column is categories, and not numbers or dates with some text among them."""
        numeric = {text for text in texts if lookalikes.is_date(text) or has_marks(text)}
        if not any(map(lookalikes.is_range, texts)):
            units = Counter(map(lookalikes.unit_of, texts))
            measured_in = {unit for unit, count in units.items() if unit and count > _MOST_CODES}
            numeric |= {
                text
                for text in texts
                if lookalikes.is_amount(text) or lookalikes.unit_of(text) in measured_in
            }
            if numeric or self.numbers:
                numeric |= set(filter(lookalikes.is_limit, texts))
        words = texts.keys() - numeric
        if not words or (len(words) <= _FEW_WORDS and len(numeric | self.numbers) > _MOST_CODES):
            return False
        # Beside words, Inf and True are words too.
        spelled_out = sum(count for text, count in self.numerals.items() if text.isalpha())
        word_cells = sum(texts[word] for word in words) + spelled_out
        return 2 * word_cells > texts.total() + self.number_cells

    def _meant_by_labels(self, uses: Uses) -> bool:
        if not self.labels or self.number_cells:
            return False
        if (
            "binary" in uses.outcomes[self.name]
            and len(self.labels) == 2
            and self.labelled_numbers != {0, 1}
        ):
            # Its codes could not be fitted. But where 1 is Yes and 2 is No, nor can their order.
            return not any(str(order[0]).casefold() == "yes" for order in self.orders if order)
        return not uses.prefers_codes(self.name)

    def _levels(self, texts: Counter[str]) -> list[Level]:
        spelled_out = Counter({text: n for text, n in self.numerals.items() if text.isalpha()})
        codes = self._codes()
        words = _one_spelling_each(texts + self.labels + spelled_out, alone=not codes)
        # Beside 0, 1 and 2, a level such as 3a is no sign of two codings.
        plain = [word for word in words if not any(map(str.isdigit, word)) and word[:1].isalpha()]
        if min(len(plain), len(codes)) >= 2 and len(codes) <= len(plain) + 1:
            raise DataError(
                f"Column {self.name!r} holds both codes ({listing(codes)}) and words "
                f"({listing(sorted(plain))}). If they mean the same, match them under codes in a "
                "map file (--map); if not, declare the column's levels under [columns]."
            )
        known = set(map(spelling, words))
        return sorted([*words, *(code for code in codes if spelling(code) not in known)], key=str)

    def _codes(self) -> list[Level]:
        """The numbers of a column that holds text, in which 042 and 0042 are two codes."""
        written: dict[float | str, list[str]] = defaultdict(list)
        for text in sorted(self.numerals):
            written[level_key(text)].append(text)
        codes: list[Level] = []
        for number in sorted(self.numbers):
            texts = [text for text in written[number] if not text.isalpha()]
            usual = level_label(number)
            if not written[number] or {cells.code_of(text) for text in texts} == {usual}:
                codes.append(_plain(number))
            else:
                codes += texts
        return codes

    def _ordered(self, levels: list[Level], uses: Uses) -> list[Level]:
        if len(levels) > MAX_LEVELS:
            return levels
        if "cause" in uses.outcomes[self.name]:
            return censoring_first(self.name, in_stored_order(levels, list(self.orders)) or levels)
        if stored := in_stored_order(levels, list(self.orders)):
            return stored
        if "ordered" in uses.outcomes[self.name] and any(isinstance(own, str) for own in levels):
            raise DataError(
                f"The ordinal outcome {self.name!r} holds {listing(levels)}, in no declared order. "
                "Under [columns], list them from lowest to highest: "
                f"{self.name} = {{ levels = [...] }}."
            )
        if uses.outcomes[self.name] - {"unordered"} and len(levels) == 2:
            return event_second(self.name, levels)
        return levels

    def _listing(self, key: str, listed: Sequence[Level]) -> Column:
        if len(listed) > MAX_LEVELS:
            raise DataError(
                f"Column {self.name!r} has over {MAX_LEVELS:,} different values, such as "
                f"{listed[0]!r:.40}, which is the limit for a categorical column. Group them, or "
                "leave the column out."
            )
        return self.column.model_copy(update={key: listed or None})

    def _one_or_two(self, first: str, second: str) -> DataError:
        return DataError(
            f"Column {self.name!r} holds {first} and {second}, which may be two codes or one "
            f'number. Under [columns], declare levels = ["{first}", "{second}", ...] or values.'
        )


def _one_spelling_each(spellings: Counter[str], alone: bool) -> list[str]:
    """The commonest of the spellings that differ in case, unless case is what tells them apart."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for text in sorted(spellings, key=lambda text: (spellings[text], text.swapcase())):
        groups[unicodedata.normalize("NFKC", spelling(text)).casefold()][spelling(text)] = text
    kept: list[str] = []
    for key, group in groups.items():
        commonest_last = list(group.values())
        apart = (alone and len(groups) == 1) or _are_genotypes(key, commonest_last)
        kept += commonest_last if apart else commonest_last[-1:]
    return kept


def _are_genotypes(key: str, texts: Collection[str]) -> bool:
    mixed = any(not (text.isupper() or text.islower()) for text in texts)
    return mixed and bool(_GENOTYPE.fullmatch(key))


def _tidy(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _plain(number: float) -> Level:
    return int(number) if number.is_integer() else number
