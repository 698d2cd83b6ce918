"""What a plan's formulas, keys and expressions ask of each column."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from veilfit.common.errors import PlanError
from veilfit.data.mock import customs
from veilfit.data.mock.customs import Range
from veilfit.data.mock.tracing import Quantity, Traced, Tracer, constant, undone
from veilfit.data.uses import uses_of
from veilfit.plan import expressions, syntax
from veilfit.plan.causes import event_levels
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Level
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.random_terms import SITE
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import COMPARISONS, Node

# Of follow-up, where only the last tabulated time or knot is known.
_BEYOND_THE_LAST_TIME = 1.25
# Beside a date, the other operand of these is taken for a date too.
_JOIN_DATES = [(operator,) for operator in ("-", *COMPARISONS)]


class Role(enum.Enum):
    BINARY = enum.auto()
    CATEGORY = enum.auto()
    CAUSE = enum.auto()
    COUNT = enum.auto()
    FOLLOW_UP = enum.auto()
    RISK = enum.auto()
    WEIGHT = enum.auto()
    HOLDOUT = enum.auto()
    # These say how a column varies, or whether it may be missing, and not what it holds.
    OUTCOME = enum.auto()
    EXPOSURE = enum.auto()
    SLOPE = enum.auto()
    IMPUTED = enum.auto()
    OFTEN_MISSING = enum.auto()


@dataclass
class Clue:
    roles: set[Role] = field(default_factory=set)
    # Rows are needed on both sides of each threshold, and at each value that it is tested for.
    thresholds: set[float] = field(default_factory=set)
    tested_for: list[Level] = field(default_factory=list)
    # The ranges that it must keep to, and those that it should fill.
    limits: list[Range] = field(default_factory=list)
    spans: list[Range] = field(default_factory=list)
    # From the name of a column that is derived from it.
    usual: Range | None = None


@dataclass(frozen=True)
class FollowUp:
    """One Surv(), as quantities. Its event is `column` being among `levels`, or being known."""

    start: list[Quantity]
    stop: list[Quantity]
    column: str
    levels: list[str]
    while_known: bool


class Clues:
    """The plan's formulas have their `predictors`."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.cohort = plan, Cohort(plan)
        self.uses, self._tracer = uses_of(plan, plan.analysis), Tracer(self.cohort.derived)
        self.of: defaultdict[Quantity, Clue] = defaultdict(Clue)
        self.follow_ups: list[FollowUp] = []
        # The columns that name people or groups of them, the smallest first.
        self.clusters: list[str] = []
        # Columns of which an expression takes whichever are known.
        self.alternatives: list[list[str]] = []
        analyses = [keys for keys in plan.analysis if isinstance(keys, FormulaKeys)]
        nodes = list(self.cohort.expressions)
        for keys in analyses:
            formula = keys.expanded
            nodes += filter(None, [formula.response, *formula.variables, *formula.strata])
            nodes += formula.offsets
        self.dates = self._dates(nodes)
        for part in (part for node in nodes for part in node.walk()):
            self._read_expression(part)
        for condition in [*self.cohort.criteria, *self.cohort.subsets.values()]:
            self._give(Role.BINARY, condition)
        for name in self.cohort.derived:
            self._read_derived(name)
        for keys in analyses:
            self._read_analysis(keys)
        roles = [name for keys in analyses for name in keys.role_columns.values()]
        self.used = self.cohort.columns_read([*self.clusters, *self.uses.columns, *roles])

    def words(self, name: str) -> set[str]:
        return customs.words(name, self.plan.columns.get(name, UNDECLARED))

    def roles(self, name: str) -> set[Role]:
        return self.of[Quantity(name)].roles

    def _dates(self, nodes: Sequence[Node]) -> set[str]:
        """The declared dates, and the undeclared columns that stand where only a date can."""
        declared, parts = self.plan.columns, [part for node in nodes for part in node.walk()]
        dates = {name for name, column in declared.items() if column.type}
        closed = {name for name, own in declared.items() if own.categories or own.bounds}
        # Only there does a rehearsal find out that a column holds dates.
        candidates = set(self.cohort.columns_read([])) - closed
        dates |= {name for name in candidates if self.words(name) & customs.DATE}

        def is_date(node: Node) -> bool:
            if node.kind == "column":
                derived = self.cohort.derived.get(node.value)
                return is_date(derived) if derived else node.value in dates
            if node.kind == "group" or node.calls("pmin", "pmax", "ifelse"):
                return any(map(is_date, node.children))
            return node.calls("as.Date") or (node.kind == "text" and _is_written_date(node))

        while True:
            found: set[str] = set()
            for part in parts:
                joins = part.calls("pmin", "pmax") or part.operators[:1] in _JOIN_DATES
                if part.calls("year", "as.Date") or (joins and any(map(is_date, part.children))):
                    traced = (item for own in part.children for item in self._trace(own).items())
                    found |= {key.column for key, steps in traced if not (steps or key.since)}
            if not (found := found & candidates - dates):
                return dates
            dates |= found

    def _trace(self, node: Node) -> Traced:
        return self._tracer.trace(node)

    def _give(self, role: Role, node: Node) -> None:
        for key, steps in self._trace(node).items():
            # Where `2 - status` is binary, `status` is not.
            if role is Role.BINARY and steps:
                self.of[key].tested_for += undone(steps, [0, 1])
            else:
                self.of[key].roles.add(role)

    def _give_to_sources(self, role: Role, names: Iterable[str]) -> None:
        for name in self.cohort.sources(names):
            self.roles(name).add(role)

    def _straddle(self, node: Node, thresholds: Sequence[float]) -> None:
        for key, steps in self._trace(node).items():
            self.of[key].thresholds.update(undone(steps, thresholds))

    def _ranges(self, node: Node, ends: Sequence[float]) -> Iterable[tuple[Clue, Range]]:
        for key, steps in self._trace(node).items():
            if len(found := sorted(set(undone(steps, ends)))) == 2:
                yield self.of[key], (found[0], found[1])

    def _read_expression(self, node: Node) -> None:
        # Asking for a gap's clue is what orders its two columns.
        for gap in self._trace(node) if "-" in node.operators else ():
            self.of.setdefault(gap, Clue())
        if node.operators == ("%in%",):
            for test in expressions.equalities(node):
                self._read_comparison(test)
        elif node.operators and node.operators[0] in COMPARISONS:
            self._read_comparison(node)
        elif set(node.operators) & {"&", "|"} or (node.kind, node.value) == ("prefix", "!"):
            for child in node.children:
                self._give(Role.BINARY, child)
        elif node.calls("ifelse"):
            self._give(Role.BINARY, node.children[0])
            if any(part.calls("is.na") for part in node.children[0].walk()):
                self._add_alternatives(node)
        elif node.calls("is.na"):
            self._give(Role.OFTEN_MISSING, node.children[0])
        elif node.calls("cut"):
            breaks = expressions.bands(node).breaks
            self._straddle(node.children[0], breaks[1:-1])
            for clue, ends in self._ranges(node.children[0], [breaks[0], breaks[-1]]):
                clue.limits.append(ends)
        elif node.calls("rcs", "pmin", "pmax"):
            given = (
                n for own in node.children for n in (own.children if own.calls("c") else [own])
            )
            fixed = [constant(own) for own in given if not columns_of([own])]
            self._straddle(node.children[0] if node.calls("rcs") else node, fixed)
            if node.switch("na.rm"):
                self._add_alternatives(node)

    def _add_alternatives(self, choice: Node) -> None:
        self.alternatives.append([key.column for key in self._trace(choice) if not key.since])

    def _read_comparison(self, node: Node) -> None:
        fixed, subject = sorted(node.children[:2], key=lambda side: bool(columns_of([side])))
        if columns_of([fixed]):
            return
        is_text = fixed.kind == "text" and not _is_written_date(fixed)
        if node.operators[0] not in ("==", "!="):
            self._straddle(subject, [] if is_text else [constant(fixed)])
            return
        for key, steps in self._trace(subject).items():
            self.of[key].tested_for += (
                [fixed.value] if is_text else undone(steps, [constant(fixed)])
            )

    def _read_derived(self, name: str) -> None:
        node, column = syntax.column(name), self.plan.columns.get(name, UNDECLARED)
        for clue, ends in self._ranges(node, column.bounds or ()):
            clue.spans.append(ends)
        for clue, ends in self._ranges(node, customs.usual_range(self.words(name)) or ()):
            clue.usual = clue.usual or ends

    def _read_analysis(self, keys: FormulaKeys) -> None:
        formula = keys.expanded
        groups = [term.group for term, _ in formula.random if term.group != SITE]
        people = self.cohort.sources(filter(None, [keys.cluster]))
        self.clusters = list(dict.fromkeys([*people, *self.clusters, *self.cohort.sources(groups)]))
        for term, effects in formula.random:
            self._give_to_sources(Role.SLOPE, effects.columns if term.group != SITE else ())
        for key, role in (("weights", Role.WEIGHT), ("holdout", Role.HOLDOUT)):
            if key in keys.role_columns:
                self._give(role, syntax.column(keys.role_columns[key]))
        for name in [*formula.factor_columns, *keys.category_columns]:
            self._give(Role.CATEGORY, syntax.column(name))
        if exposure := getattr(keys, "exposure", None):
            self._give(Role.EXPOSURE, syntax.column(exposure))
        if keys.model == "impute":
            self._give_to_sources(Role.IMPUTED, formula.columns)
        if not (response := formula.response):
            return
        if response.calls("Surv"):
            self._read_follow_up(keys, response)
        else:
            self._read_outcome(keys, response)
        if keys.outcome is None:
            grouping = formula.columns if response.calls("Surv") else columns_of([response])
            self._give_to_sources(Role.EXPOSURE, set(grouping) & set(keys.category_columns))

    def _read_outcome(self, keys: FormulaKeys, response: Node) -> None:
        if keys.outcome is None:
            return
        self._give_to_sources(Role.OUTCOME, columns_of([response]))
        share = response.children[0] if response.calls("I") and response.children else response
        # A 0/1 outcome suits every learner and plug-in that is not told otherwise.
        learns = hasattr(keys, "family") or hasattr(keys, "plugin")
        if trials := keys.expanded.trials:
            for count in trials.children:
                self._give(Role.COUNT, count)
        elif keys.outcome == "binary" and share.operators == ("/",):
            successes, total = share.children
            self._give(Role.COUNT, successes)
            for gap in self._tracer.gaps(total, successes):
                self.of[gap].roles.add(Role.COUNT)
        elif keys.outcome == "binary" or (learns and getattr(keys, "family", None) != "linear"):
            self._give(Role.BINARY, response)
        elif keys.model in ("poisson", "negbin"):
            self._give(Role.COUNT, response)
        for score in keys.expanded.variables if keys.model == "validate" else ():
            for clue, ends in self._ranges(score, [0.01, 0.99]):
                clue.roles.add(Role.RISK)
                clue.spans.append(ends)

    def _read_follow_up(self, keys: FormulaKeys, surv: Node) -> None:
        if len(surv.children) not in (2, 3):
            return
        *starts, stop, event = surv.children
        self._give_to_sources(Role.OUTCOME, columns_of([surv]))
        causes = set(columns_of([event])) & set(keys.category_columns)
        self._give(Role.CAUSE if causes else Role.BINARY, event)
        if wanted := getattr(keys, "cause", None):
            for key in self._trace(event):
                self.of[key].tested_for.append(wanted)
        for time in [*starts, stop]:
            self._give(Role.FOLLOW_UP, time)
        for start in starts:
            for gap in self._tracer.gaps(stop, start):
                self.of[gap].roles.add(Role.FOLLOW_UP)
        for clue, ends in self._ranges(stop, [0, _last_time(keys)]):
            clue.spans.append(ends)
        unit = customs.usual_follow_up(self.words(stop.value)) if stop.kind == "column" else None
        for clue, ends in self._ranges(stop, [0, unit or 0]):
            clue.usual = clue.usual or ends
        self.follow_ups.append(
            FollowUp(
                [key for start in starts for key in self._trace(start)],
                list(self._trace(stop)),
                *self._event(event),
            )
        )

    def _event(self, event: Node) -> tuple[str, list[str], bool]:
        while event.kind == "column" and event.value in self.cohort.derived:
            event = self.cohort.derived[event.value]
        if (event.kind, event.value) == ("prefix", "!") and event.children[0].calls("is.na"):
            return event.children[0].children[0].value, [], True
        if event.kind == "column":
            return event.value, [], False
        return *event_levels(event, {}), False


def _is_written_date(text: Node) -> bool:
    with suppress(PlanError):
        expressions.written_date(text)
        return True
    return False


def _last_time(keys: FormulaKeys) -> float:
    """Where follow-up should end, or 0 if the analysis does not say."""
    if grid := getattr(keys, "grid", None):
        return float(grid.end)
    times = [*(getattr(keys, "times", None) or ()), *(getattr(keys, "knots", None) or ())]
    return float(_BEYOND_THE_LAST_TIME * max(times, default=0))
