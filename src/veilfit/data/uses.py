"""What a plan's formulas show about its columns, before any cell is seen."""

from collections import defaultdict
from collections.abc import Iterable

from veilfit.plan.cohort import Cohort
from veilfit.plan.expressions import equalities
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import AnalysisKeys, FormulaKeys, blamed_on
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node


def uses_of(plan: Plan, analyses: Iterable[AnalysisKeys]) -> "Uses":
    """By these analyses, if there are any, and by the expressions that choose their rows."""
    uses, formulas = Uses(), [own for own in analyses if isinstance(own, FormulaKeys)]
    for analysis in formulas:
        with blamed_on(analysis):
            uses.add(analysis)
    if formulas:
        uses.add_cohort(Cohort(plan))
    return uses


class Uses:
    def __init__(self) -> None:
        self.columns: dict[str, None] = {}
        # Taken as categories, whatever they hold.
        self.factors: set[str] = set()
        # The texts that each column is compared with.
        self.texts: dict[str, list[str]] = defaultdict(list)
        # The responses that are simply a column, with what each is to its models.
        self.outcomes: dict[str, set[str]] = defaultdict(set)
        self._computed: set[str] = set()
        self._coded: set[str] = set()

    def add(self, analysis: FormulaKeys) -> None:
        formula = analysis.expanded
        self.columns |= dict.fromkeys([*formula.columns, *analysis.further_columns])
        self.factors.update(formula.factor_columns)
        self.factors.update(analysis.category_columns)
        terms = [*formula.variables, *formula.strata, *formula.offsets]
        if response := formula.response:
            *times, outcome = (response.calls("Surv") and response.children) or [response]
            for time in times:
                self._walk(time)
            terms.append(outcome)
            if outcome.kind == "column" and outcome.value not in self.factors:
                self._coded.add(outcome.value)
            if outcome is response and analysis.outcome:
                self._add_outcome(outcome, analysis.outcome)
            elif times and set(columns_of([outcome])) & set(analysis.category_columns):
                self._add_outcome(outcome, "cause")
        for node in terms:
            if node.kind != "column":
                self._walk(node)

    def add_cohort(self, cohort: Cohort) -> None:
        self.columns |= dict.fromkeys(columns_of(cohort.expressions))
        for node in cohort.expressions:
            if node.kind != "column":
                self._walk(node)

    def only_numbers(self, name: str) -> bool:
        """Whether text in the column can only be a mistake."""
        return name in self._computed and name not in self.texts

    def prefers_codes(self, name: str) -> bool:
        """Whether a labelled column is meant by its codes, as in status == 2."""
        return name in self._coded and name not in self.texts

    def _add_outcome(self, node: Node, kind: str) -> None:
        if node.calls("C", "factor") and node.children:
            node = node.children[0]
        if node.kind == "column":
            self.outcomes[node.value].add(kind)

    def _walk(self, node: Node) -> None:
        kinds = sorted(child.kind for child in node.children)
        is_equality = node.operators in (("==",), ("!=",))
        if node.operators == ("%in%",):
            for test in equalities(node):
                self._walk(test)
        elif node.calls("is.na", "ifelse") or (is_equality and kinds == ["column", "column"]):
            # These take a column of any kind.
            tests = node.children[: node.calls("ifelse")]
            for child in node.children:
                if child.kind != "column" or child in tests:
                    self._walk(child)
        elif is_equality and kinds.count("column") == 1:
            column, other = sorted(node.children, key=lambda side: side.kind != "column")
            if other.kind == "text":
                self.texts[column.value].append(other.value)
            else:
                self._coded.add(column.value)
                self._walk(other)
        elif node.kind == "column":
            self._computed.add(node.value)
        elif not (node.calls("C", "factor", "strata") and kinds == ["column"]):
            for child in node.children:
                self._walk(child)
