"""The table and the methods sentences of `subgroups`, and the lines that its forest plot shares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from veilfit.analyses.regression.result import ArmSize, Subgroups
from veilfit.common.errors import listing
from veilfit.display import numbers
from veilfit.display.coefficients import CoefficientView
from veilfit.display.result import UNSET, Estimate
from veilfit.display.table import Record, TextTable


class Line(NamedTuple):
    """A column's heading has no `effect`."""

    label: str
    counts: list[str]
    effect: Estimate | None = None
    interaction: str = ""
    indent: bool = False


class Comparison:
    """One of the exposure's coefficients, in every subgroup."""

    def __init__(self, view: CoefficientView[Any], term: str, key: str) -> None:
        self.view, self.term, self.key = view, term, key
        self.columns: dict[str, Subgroups] = view.result.subgroups
        self.exposure: str = view.keys["exposure"]
        sizes = next(sizes for own in self.columns.values() for sizes in own.counts.values())
        reference, *others = sizes
        self.arms = [arm for arm in others if term.endswith(f"[{arm}]")] or others
        self.arms.append(reference)
        self.has_events = sizes[reference].events is not UNSET

    @property
    def counted(self) -> str:
        return "Events/rows" if self.has_events else "Rows"

    @property
    def arm_labels(self) -> list[str]:
        labels = self.view.labels
        if len(self.arms) == 1:
            return ["All"]
        if not set(self.arms) <= set(labels.levels(self.exposure)):
            return [f"{self.term}: {arm}" if arm in ("TRUE", "FALSE") else arm for arm in self.arms]
        own = [labels.level(self.exposure, arm) for arm in self.arms]
        is_code = all(label.replace(".", "").lstrip("-").isdecimal() for label in own)
        return [labels.group(self.exposure, arm) for arm in self.arms] if is_code else own

    @property
    def subject(self) -> str:
        """As in "Odds ratio for treated against placebo"."""
        view, labels = self.view, self.arm_labels
        of = (
            " against ".join(labels) if labels[1:] else f"one unit of {view.labels.term(self.term)}"
        )
        if len(labels) > 1 and view.labels.levels(self.exposure) and not self._is_one_step:
            of = f"one unit of {view.labels.column(self.exposure)}"
        if view.result.model == "multinomial":
            of = view.label_of(self.term)
        return f"{view.ratio or 'Coefficient'} for {of}"

    @property
    def _is_one_step(self) -> bool:
        """A number's coefficient compares its two values only if they differ by one."""
        values = self.view.plan["columns"][self.exposure].get("values") or (0, 1)
        return self.term != self.exposure or abs(values[0] - values[-1]) == 1

    def lines(self) -> Iterator[Line]:
        labels, blank = self.view.labels, [""] * len(self.arms)
        overall = self.view.result.arms
        counts = [self._count(overall[arm]) for arm in self.arms] if overall else blank
        yield Line("Overall", counts, self.view.coefficients.get(self.term, Estimate()))
        for column, own in self.columns.items():
            p = numbers.p_value(own.interaction.p) if own.interaction else ""
            yield Line(labels.column(column), blank, None, "Withheld" if own.withheld else p)
            for name, sizes in own.counts.items():
                members = [name] if name in labels.levels(column) else own.merged
                label = " or ".join(labels.level(column, level) for level in members)
                counts = [self._count(sizes[arm]) for arm in self.arms]
                yield Line(label, counts, own.by_term[self.term][name], indent=True)

    def effect(self, line: Line) -> str:
        if (found := line.effect) is None or found.estimate is None:
            return "Not estimable" * (found is not None)
        shown = numbers.ratio if self.view.ratio else numbers.interval
        return shown(found.estimate, found.lower, found.upper)

    def _count(self, size: ArmSize) -> str:
        rows = _HIDDEN if size.n is None else numbers.count(size.n)
        if size.events is UNSET:
            return rows
        hidden = f"<{self.view.min_cell}" if size.few_events else _HIDDEN
        return f"{hidden if size.events is None else numbers.count(size.events)}/{rows}"

    def notes(self) -> Iterator[str]:
        several = len(next(own.by_term for own in self.columns.values() if own.by_term)) > 1
        yield (
            "p is that of a Wald test of interaction"
            f"{', over all comparisons together' * several}, unadjusted for multiplicity."
        )
        if self.view.result.pooled_imputations:
            yield "Counts are rounded means over the imputations, so they may not add up."
        if any(_HIDDEN in count for line in self.lines() for count in line.counts):
            least = self.view.min_cell
            yield f"A dash is a count that is withheld, since it would give away one below {least}."

    def table(self) -> TextTable:
        view = self.view
        arms = [f"{label}, {self.counted.lower()}" for label in self.arm_labels]
        header = ["Subgroup", *arms, view.effect_title, "p for interaction"]
        title = f"{self.subject}, by subgroup"
        made = TextTable(header, [], [*self.notes()], self.key, title, records=[*self._records()])
        for line in self.lines():
            made.add(
                line.label, *line.counts, self.effect(line), line.interaction, indent=line.indent
            )
        return made

    def _records(self) -> Iterator[Record]:
        for column, own in self.columns.items():
            test = msgspec.to_builtins(own.interaction) or {}
            for name, sizes in own.counts.items():
                effect = own.by_term[self.term][name]
                record = {"column": column, "level": name, "term": self.term}
                for prefix, arm in zip(("", "reference_"), self.arms, strict=False):
                    figures = msgspec.to_builtins(sizes[arm])
                    record |= {prefix + k: figures[k] for k in ("n", "events") if k in figures}
                record |= msgspec.to_builtins(effect) | self.view.ratios_of(effect)
                yield record | {f"interaction_{k}": test.get(k) for k in ("chisq", "df", "p")}


_HIDDEN = "\N{EN DASH}"


def comparisons(view: CoefficientView[Any]) -> list[Comparison]:
    fitted = (own.by_term for own in (view.result.subgroups or {}).values())
    terms = dict.fromkeys(term for by_term in fitted for term in by_term)
    keys = ("subgroups" + f"-{number}" * (number > 1) for number in range(1, len(terms) + 1))
    return [Comparison(view, term, key) for term, key in zip(terms, keys, strict=True)]


def sentences(view: CoefficientView[Any]) -> Iterator[str]:
    labels, columns = view.labels, view.result.subgroups or {}
    if fitted := [labels.bare(column) for column, own in columns.items() if not own.withheld]:
        exposure = labels.bare(view.keys["exposure"])
        yield (
            f"For subgroups by {listing(fitted, 30)}, the model was refitted with "
            f"{'each' if fitted[1:] else 'that'} variable and its interaction with {exposure}, on "
            "the rows that have it. The interaction was tested by a Wald test, without adjustment "
            "for multiplicity."
        )
    for column, own in columns.items():
        if own.withheld:
            yield f"Subgroups by {labels.bare(column)} were planned, but could not be analysed."
        if own.merged:
            levels = listing([labels.level(column, level) for level in own.merged])
            yield (
                f"The levels {levels} of {labels.bare(column)} were merged, so that no arm held "
                f"fewer than {view.min_cell} people."
            )
