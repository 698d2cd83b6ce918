"""How boosted trees are shown, and their predictions."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from scipy.special import expit

from veilfit.analyses.boost import charts
from veilfit.analyses.boost.keys import MOST_DEPTH
from veilfit.analyses.boost.model import terms_of, tree_variables
from veilfit.analyses.boost.result import BoostResult, Forest, Shape
from veilfit.analyses.boost.trees import Rows, are_sound
from veilfit.analyses.regression.predict import outcome_classes, prediction_layout
from veilfit.analyses.trained.starts import Start
from veilfit.analyses.trained.view import HeldOutDisplay
from veilfit.common.errors import PlanError, VeilfitError
from veilfit.data.table import Table
from veilfit.display import numbers
from veilfit.display.result import known
from veilfit.display.style import LINE_HEIGHT, Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View, by_row

if TYPE_CHECKING:
    import pandas as pd

_PANELS, _MOST_DRAWN = 12, 60
_MADE_UP = "on rows made up from the noisy histograms, with independent columns"


class BoostView(View[BoostResult]):
    title, result_type = "Boosted trees", BoostResult

    @cached_property
    def _held_out(self) -> HeldOutDisplay:
        return HeldOutDisplay(self, self.result)

    @property
    def classes(self) -> list[Any] | None:
        return outcome_classes(self) if self.result.family == "logistic" else None

    def predictors(self, with_strata: bool = False) -> list[str]:
        return prediction_layout(self, False).formula.columns

    def tables(self) -> list[TextTable]:
        trees = known(self.result.trees)
        found = self._held_out.tables({"trees": ("Trees", len(trees))} if trees else {})
        if not trees:
            found[0].notes.append("The model is withheld, so it has no trees.")
            return found
        note = (
            "A column's share of the squared change in the score when each is drawn anew, "
            f"{_MADE_UP}. Noise gives every column a little."
        )
        table = TextTable(["Column", "Importance"], [], [note], "importance", "Importance")
        for name, share in self.result.importance.items():
            table.add(self.labels.column(name), numbers.percent(100 * share))
            table.records.append({"column": name, "importance": share})
        return [*found, table]

    def charts(self) -> list[Chart]:
        if not self.result.importance:
            return self._held_out.charts()
        names = list(self.result.importance)[:_MOST_DRAWN]
        shares = {self.labels.column(name): self.result.importance[name] for name in names}
        height = 1.2 * LINE_HEIGHT * (len(shares) + 0.2) / 72
        caption = "The importance of each column to the model."
        if len(names) < len(self.result.importance):
            caption += f" The first {len(names)} are drawn; the table lists all."
        draw = partial(charts.draw_importance, shares)
        first = Chart("importance", caption, draw, (3.6, height), (1.9, height))
        return [first, *self._shape_charts(names), *self._held_out.charts()]

    def _labelled(self, name: str) -> Shape:
        shape = self.result.shapes[name]
        values = [self.labels.level(name, v) if isinstance(v, str) else v for v in shape.value]
        return replace(shape, value=values)

    def _shape_charts(self, names: list[str]) -> Iterator[Chart]:
        shapes = [(self.labels.column(name), self._labelled(name)) for name in names]
        effects = [e for _, shape in shapes for e in (*shape.effect, shape.missing or 0)]
        margin = 0.08 * (max(effects) - min(effects)) or 1
        limits = min(effects) - margin, max(effects) + margin
        score = "log-odds" if self.classes else "prediction"
        caption = (
            f"How each column moves the {score}, averaged over the others {_MADE_UP}. A dashed "
            "line is a missing value. Small bends can be noise."
        )
        for page, first in enumerate(range(0, len(shapes), _PANELS), 1):
            own = shapes[first : first + _PANELS]
            height = 1.65 * -(-len(own) // charts.PANELS_ACROSS)
            draw, key = (
                partial(charts.draw_shapes, own, limits, score.capitalize()),
                f"shapes-{page}",
            )
            yield Chart(key.removesuffix("-1"), caption, draw, (5.8, height), (2.9, 0.8 * height))

    def records(self) -> dict[str, list[Record]]:
        shapes = []
        for name, shape in self.result.shapes.items():
            missing = [{"value": None, "effect": shape.missing}] * (shape.missing is not None)
            shapes += [{"column": name, **row} for row in (*by_row(shape), *missing)]
        return {"shapes": shapes, **self._held_out.records()}

    def reasons_left_out(self) -> list[str]:
        return ["a missing response"]

    def sentences(self) -> Iterator[str]:
        rounds, loss = numbers.counted(self.keys["rounds"], "round"), self.result.family
        yield (
            f"Symmetric trees of depth {self.keys['depth']} were boosted on the "
            f"{'log loss' if loss == 'logistic' else 'Huber loss'} for {rounds}. Their splits were "
            "drawn at random, guided only by earlier noisy totals, and a missing value took a "
            "branch. The scores were then calibrated by a line, on the training rows."
        )
        yield from self._held_out.sentences()

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        if type not in (None, "response", "link") or times is not None:
            raise PlanError("Boosted trees predict the types response and link, and take no times.")
        forest, layout = self.start().parameters, prediction_layout(self, False)
        x = Rows.read(tree_variables(layout), Table("new rows", rows), layout.dictionary)
        if not are_sound(forest.trees, x.variables, MOST_DEPTH):
            raise PlanError("The trees do not fit the plan. Predict from the result as written.")
        scores = forest.intercept + x.scores(forest.trees)
        if self.result.bounds:
            scores = scores.clip(*self.result.bounds)
        elif type != "link":
            scores = expit(scores)
        return pd.Series(scores, rows.index, name=type or "response")

    def start(self) -> Start:
        result = self.result
        intercept, trees = known(result.intercept), known(result.trees)
        if intercept is None or trees is None:
            raise VeilfitError(result.withheld)
        terms = terms_of(tree_variables(prediction_layout(self, False)))
        return Start(terms, Forest(result.family, intercept, trees))
