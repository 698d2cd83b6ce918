"""The lead's half of boosted trees. It sees noisy totals only."""

import numpy as np

from veilfit.analyses.boost import signs, sums
from veilfit.analyses.boost.drawing import SplitDrawer
from veilfit.analyses.boost.effects import column_effects
from veilfit.analyses.boost.keys import BoostKeys
from veilfit.analyses.boost.leaves import Prior, leaf_values
from veilfit.analyses.boost.model import TREES_IN_A_ROUND, Boost, Ensemble
from veilfit.analyses.boost.result import BoostResult
from veilfit.analyses.boost.survey import Marginal, survey
from veilfit.analyses.boost.trees import Tree
from veilfit.analyses.trained.private_figures import Judgement
from veilfit.analyses.trained.private_lead import FinalSums, Untrained, calibrate_and_judge
from veilfit.common.errors import listing
from veilfit.numerics import exact
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.sums import Inputs, Lead
from veilfit.sums.noisy import Opened, ask_noisy

_FINAL = FinalSums(sums.ScoreSpread, sums.Errors, sums.FinalEvaluation)
# The prior SD of a split's effect in the first round: in log-odds, or in SDs of the response.
_FIRST_EFFECT = {True: 0.35, False: 0.42}
# An earlier model counts as this many rounds, in which effects have grown smaller.
_HEAD_START = 60
# A squared error counts up to that of this many SDs of the response.
_WIDEST = 4
_WITHHELD = (
    "The model is withheld: it is worse than an intercept alone, or too little better to tell "
    'through the noise. Raise epsilon, use fewer columns, or use model = "logistic" or "linear", '
    "which need fewer rows. `veilfit forecast` shows how many trees need."
)


def build(keys: BoostKeys, plan: Plan) -> Boost:
    kinds = sums.Histograms, sums.FinerHistograms, sums.LeafSums, *_FINAL
    return Boost(keys, plan).with_halves(kinds, lead)


def lead(model: Boost, inputs: Inputs) -> Lead[BoostResult]:
    roster = inputs.roster
    marginals, response = yield from survey(model, roster)
    untrained = _untrained(model, response)
    drawer = SplitDrawer(model.variables, marginals, seed=untrained.n)
    errors = _ErrorSize(model, untrained, roster)
    fitted = yield from _grow(model, drawer, untrained, errors, roster)
    fitted, judged = yield from calibrate_and_judge(
        model, _FINAL, fitted, untrained, roster, error_sd=errors.sd
    )

    result = BoostResult(formula=model.keys.formula, family=model.family, withheld=None)
    result.n, result.privacy = max(0, round(untrained.n)), model.spend.entry(roster)
    if _is_useful(judged):
        result.intercept, result.trees = _whole_model(model, fitted)
        result.importance, result.shapes = column_effects(model.variables, marginals, result.trees)
        result.bounds = None if model.logistic else model.bounds
    else:
        result.withheld, result.warnings = _WITHHELD, [_WITHHELD]
        result.intercept = result.trees = None
    if unresolved := [name for name, own in marginals.items() if own.is_unresolved]:
        result.warnings.append(
            f"The noisy histograms showed no two values of {listing(unresolved)}, so the trees "
            "can make little of that. If it varies over a narrow range, declare its bounds."
        )
    result.clusters = result.n if model.cluster else None
    if start := model.keys.start_from:
        result.warnings += start.warnings(private=True)
    judged.write(result, model.response.name)
    return result


def _untrained(model: Boost, response: Marginal) -> Untrained:
    if model.logistic:
        return Untrained.of_classes(response.people, response.noise)
    (mean, sd), (low, high) = response.mean_and_sd(), model.bounds
    n = float(exact.total(response.people))
    return Untrained(n, max(n, 1), mean, sd or (high - low) / 1e4 or 1.0)


def _grow(
    model: Boost, drawer: SplitDrawer, untrained: Untrained, errors: "_ErrorSize", roster: int
) -> Lead[Ensemble]:
    fitted, depth = Ensemble(0.0 if model.start else untrained.intercept, 1.0, []), model.keys.depth
    for round in range(model.keys.rounds):
        drawn = [drawer.draw(depth) for _ in range(TREES_IN_A_ROUND)]
        splits = [tuple(own.split for own in tree) for tree in drawn]
        # A rare class has little curvature, which must still show through the noise.
        rarity = float(np.clip(exact.power(0.1 / untrained.rarer, 0.4), 1, 3))
        scale = 1.1 * rarity if model.logistic else errors.limit
        query = sums.LeafSums(fitted, splits, scale, _WIDEST * untrained.spread)
        opened = yield from ask_noisy(query, model, roster)

        age = round + (_HEAD_START if model.start else 0)
        effect = _FIRST_EFFECT[model.logistic] * exact.power(1 + age / 3, -0.3)
        if model.logistic:
            # A rare class's effects tend to be larger.
            unit, weight, prior = 1.0, scale, Prior(effect * exact.power(rarity, 0.6), 2.4, 2.0)
        else:
            unit, weight = scale / sums.ERROR_WEIGHT, sums.COUNT_WEIGHT
            prior = Prior(effect * untrained.spread / unit, 2 * np.square(errors.sd / unit), 2.0)
            errors.update(opened["squares"])
        # Sites divide each row's terms by this, so that all the sums together have a bound of 1.
        whole = np.sqrt(TREES_IN_A_ROUND * signs.copies(depth))
        totals = (whole * opened["leaves"].values).reshape(TREES_IN_A_ROUND, 2, -1)
        found = [
            leaf_values(own, whole * opened["leaves"].noise, weight, prior, drawer.promise(tree))
            for own, tree in zip(totals, drawn, strict=True)
        ]
        drawer.learn(drawn, [evidence for _, evidence in found])
        steps = (tuple((unit / TREES_IN_A_ROUND * values).tolist()) for values, _ in found)
        fitted = Ensemble(fitted.intercept, 1.0, [*fitted.trees, *map(Tree, splits, steps)])
    return fitted


class _ErrorSize:
    """A linear model's errors shrink as it learns, and so can the limit that sizes the noise."""

    def __init__(self, model: Boost, untrained: Untrained, roster: int) -> None:
        self.sd, self._untrained, self._squares = untrained.spread, untrained, 0.0
        self._seen = 0.0
        noise = Release(1.0, model.spend.rho, roster, model.spend.colluding).sd
        # More people can afford less clipping, and so less bias where errors are skewed.
        self._reach = float(np.clip(exact.power(untrained.people / noise, 1 / 3) / 8, 2, 8))

    @property
    def limit(self) -> float:
        return self._reach * self.sd

    def update(self, squares: Opened) -> None:
        """From a running mean in which earlier rounds fade, raised by its noise."""
        self._seen = 0.7 * self._seen + 1
        self._squares += (squares.values[0] - self._squares) / self._seen
        raised = max(self._squares, 0) + squares.noise / np.sqrt(2 * self._seen - 1)
        share = _WIDEST * np.sqrt(raised / self._untrained.people)
        self.sd = float(np.clip(share, 0.01, 1.2) * self._untrained.spread)


def _is_useful(judged: Judgement) -> bool:
    """The held-out AUC has more of the budget than the gain, so it can overrule that."""
    return judged.beats_intercept() or judged.ranks_better_than_chance()


def _whole_model(model: Boost, fitted: Ensemble) -> tuple[float, list[Tree]]:
    """With the earlier model's trees, and the calibration worked in."""
    intercept, earlier = (model.start.intercept, model.start.trees) if model.start else (0.0, [])
    trees = [
        Tree(tree.splits, tuple(fitted.factor * value for value in tree.values))
        for tree in (*earlier, *fitted.trees)
    ]
    return fitted.intercept + fitted.factor * intercept, trees
