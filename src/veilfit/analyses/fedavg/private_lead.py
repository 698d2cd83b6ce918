"""The lead's half of federated averaging with epsilon. It sees noisy totals only."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict, replace

from veilfit.analyses.fedavg import private_scaling, private_scores, scores
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.learners import Server
from veilfit.analyses.fedavg.private_scores import Window
from veilfit.analyses.fedavg.private_site import (
    ClassSizes,
    ClippedGradient,
    Magnitudes,
    NoisyEvaluate,
    PrivateFedAvg,
    ScaledMoments,
)
from veilfit.analyses.fedavg.result import FedAvgResult, Performance, Round
from veilfit.analyses.fedavg.rows import Scaling
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.display.result import known
from veilfit.numerics import exact
from veilfit.plan.schema import Plan
from veilfit.privacy.accounting import epsilon_for
from veilfit.sums import Inputs, Lead
from veilfit.sums.noisy import NoisySum, ask_noisy

# The first step's length, where the plan sets no learning rate. Later ones shrink as in AdaGrad.
_STRIDE = {"logistic": 0.7, "linear": 0.5, "network": 2.0}
_MUTED = 1e30
# Classes are uneven if one has less than this share of the people.
_EVEN = 1 / 3


@dataclass(frozen=True)
class _Untrained:
    """What is known before training, which is all that an intercept alone would use."""

    n: float
    # The same, kept clear of zero.
    people: float
    intercept: float
    # The SD of a linear model's scaled response, and the share of a classifier's rarer class.
    spread: float = 1.0
    rarer: float = 0.5

    def most_loss(self, logistic: bool) -> float:
        """A rare class's loss is about the size of the intercept, and must count in full."""
        return abs(self.intercept) + 4 if logistic else 9 * self.spread * self.spread


def build(keys: FedAvgKeys, plan: Plan) -> PrivateFedAvg:
    sums = Magnitudes, ScaledMoments, ClassSizes, ClippedGradient, NoisyEvaluate
    return PrivateFedAvg(keys, plan).with_halves(sums, lead)


def lead(model: PrivateFedAvg, inputs: Inputs) -> Lead[FedAvgResult]:
    roster = inputs.roster
    warnings: list[str] = []
    mean, sd = yield from _find_moments(model, roster, warnings)
    scaling = model.scaling(mean, sd, model.logistic)
    baseline = yield from _find_baseline(model, mean[-1], sd[-1], scaling, roster)
    # From zero, most rounds would go on finding a rare class's intercept.
    start = baseline.intercept if model.keys.learning_rate is None else 0.0
    window = Window(start)
    weights, clip, history = yield from _train(model, scaling, baseline, start, window, roster)
    result = yield from _judge(model, scaling, weights, baseline, window, roster)
    final = (known(getattr(result, figure)) for figure in Performance.__struct_fields__)
    history[-1] = Round(*final, round=len(history), epsilon=model.spend.epsilon)
    result.n, result.clip, result.history = max(0, int(baseline.n + 0.5)), clip, history
    result.privacy, result.warnings = model.spend.entry(roster), result.warnings + warnings
    return result


def _find_baseline(
    model: PrivateFedAvg, mean: float, sd: float, scaling: Scaling, roster: int
) -> Lead[_Untrained]:
    sizes, noise = (yield from ask_noisy(ClassSizes(), model, roster))["training"]
    n, sizes = float(exact.total(sizes)), np.maximum(sizes, noise)
    people = max(n, 3 * noise, 1)
    if model.logistic:
        log_odds = float(exact.log(sizes[1] / sizes[0]))
        return _Untrained(n, people, log_odds, rarer=float(sizes.min() / exact.total(sizes)))
    centre, scale = scaling.centre[-1], scaling.scale[-1]
    return _Untrained(n, people, float((mean - centre) / scale), float(sd / scale) or 1.0)


def _train(
    model: PrivateFedAvg,
    scaling: Scaling,
    baseline: _Untrained,
    start: float,
    window: Window,
    roster: int,
) -> Lead[tuple[Floats, float, list[Round]]]:
    """The model, its clip, and the history of all but the last round's figures."""
    keys, trainable = model.keys, model.learner.trainable
    server = Server(model.learner, keys.momentum, start)
    stride = _STRIDE["network" if model.plugin else str(model.family)]
    most_loss, uneven = baseline.most_loss(model.logistic), baseline.rarer < _EVEN
    query = ClippedGradient(scaling, server.weights, np.zeros(0), most_loss, 0, 1.0, uneven)
    noise = query.release(model, roster).sd
    selected = baseline.people * model.taking_part(roster) / roster
    # So many people of even classes would tell as much.
    informative = selected * 4 * baseline.rarer * (1 - baseline.rarer)
    clip = keys.clip or _default_clip(model, informative / noise)
    noise_square = trainable * np.square(clip * noise / selected)

    history: list[Round] = []
    average, squares = np.zeros(len(server.weights)), 0.0
    averaged = keys.rounds - keys.rounds // 4
    spent = model.spend.rho * _share_before_training(model)
    for round in range(1, keys.rounds + 1):
        edges = window.edges(noise) if model.logistic else np.zeros(0)
        query = ClippedGradient(scaling, server.weights, edges, most_loss, round, clip, uneven)
        (summed, _), (evaluation, _) = (yield from ask_noisy(query, model, roster)).values()
        # Each round evaluates the weights that it starts from.
        if history and keys.holdout != 0:
            history[-1] = replace(
                history[-1], **asdict(private_scores.figures(evaluation, noise, query))
            )
            if model.logistic:
                window.follow(private_scores.histogram_of(evaluation, True), noise)
        gradient = clip * summed / selected
        squares += exact.dot(gradient, gradient)
        rate = keys.learning_rate or stride / np.sqrt(squares)
        if keys.learning_rate is None:
            # Momentum piles up noise, so it falls towards 0.5 as noise fills the gradients.
            noise_share = min(1, round * noise_square / squares)
            server.momentum = min(keys.momentum, 0.9 - 0.4 * noise_share)
        server.apply(np.pad(-rate * gradient, (0, len(average) - trainable)))
        if not np.abs(server.weights).max() < 1e30:
            raise AnalysisRefused("The fit has diverged. Lower learning_rate.")
        if round > keys.rounds - averaged:
            average += server.weights / averaged
        spent += model.cost(query)
        epsilon = epsilon_for(spent, model.spend.delta)
        history.append(Round(round=round, epsilon=epsilon))
    return average, clip, history


def _judge(
    model: PrivateFedAvg,
    scaling: Scaling,
    weights: Floats,
    baseline: _Untrained,
    window: Window,
    roster: int,
) -> Lead[FedAvgResult]:
    """The model if it is any good, and its figures on the held-out rows."""
    muted = [model.layout.names[i] for i in np.flatnonzero(scaling.scale[:-1] >= _MUTED)]
    most_loss = baseline.most_loss(model.logistic)
    query = NoisyEvaluate(
        scaling, weights, np.zeros(0), most_loss, baseline.intercept, baseline.spread
    )
    noise = query.release(model, roster).sd
    if model.logistic:
        query = replace(query, edges=window.final_edges(noise))
    (gain, _), (evaluation, _) = (yield from ask_noisy(query, model, roster)).values()
    withheld = None
    if not private_scores.beats_intercept(gain, noise, baseline.people, query):
        withheld = (
            "The model is withheld: it is worse than an intercept alone, or too little better "
            "to tell through the noise. Raise epsilon, use fewer terms, or declare bounds "
            "under [columns]."
        )
    result, found = model.write_up(weights, scaling, withheld, muted), Performance()
    result.held_out, result.roc = 0, None
    if model.keys.holdout != 0:
        histogram = private_scores.histogram_of(evaluation, model.logistic)
        found = private_scores.figures(evaluation, noise, query)
        result.held_out = max(0, int(exact.total(histogram) + 0.5))
        result.roc = None if found.auc is None else scores.roc(histogram)
        result.warnings += _doubts(model, found)
    return replace(result, **asdict(found))


def _share_before_training(model: PrivateFedAvg) -> float:
    weights = {
        kind: kind.weight_in(model) for kind in model.allowance if issubclass(kind, NoisySum)
    }
    running = np.add.accumulate(list(weights.values()))
    return float(running[-3] / running[-1])


def _find_moments(
    model: PrivateFedAvg, roster: int, warnings: list[str]
) -> Lead[tuple[Floats, Floats]]:
    """The noisy mean and SD of each term, and then of the response."""
    centre, scale = (guess.copy() for guess in model.first_guess)
    names, beyond = [*model.layout.names, model.response.name], np.zeros(len(scale), bool)
    if Magnitudes in model.allowance:
        found, noise = (yield from ask_noisy(Magnitudes(), model, roster))["training"]
        scale[model.unbounded], clear = private_scaling.typical_sizes(found, noise)
        if model.keys.standardize and not clear.all():
            warnings.append(
                f"Noise hid the size of {listing([names[i] for i in model.unbounded[~clear]])}. "
                "That does little harm where a column is mostly zero; otherwise declare its "
                "bounds under [columns]."
            )
    for _ in range(model.allowance.get(ScaledMoments, 0)):
        query = ScaledMoments(Scaling(centre, scale, model.logistic))
        found, noise = (yield from ask_noisy(query, model, roster))["training"]
        centre, scale, beyond = private_scaling.improved(centre, scale, found, noise)
    if model.keys.standardize and beyond[:-1].any():
        # On a scale far too small, one column would drown all the others.
        scale[:-1][beyond[:-1]] = _MUTED
        muted = listing([names[i] for i in np.flatnonzero(beyond[:-1])])
        warnings.append(
            f"No scale was found for {muted}, which the model therefore ignores. Declare "
            "bounds under [columns]."
        )
    return centre, scale


def _default_clip(model: PrivateFedAvg, people_per_noise: float) -> float:
    """Less clipping means less bias and more noise, which more people can afford."""
    if model.plugin:
        return 1.0
    usual_length = np.sqrt(model.learner.trainable)
    share = np.clip(0.2 * exact.power(people_per_noise / usual_length, 1 / 3), 0.3, 4)
    if model.logistic:
        return float(share * usual_length)
    # A skewed response has long gradients, which count for as much as adds little noise.
    affordable = min(0.15 * people_per_noise / usual_length, 50 * usual_length)
    return float(max(3 * share * usual_length, affordable))


def _doubts(model: PrivateFedAvg, measured: Performance) -> list[str]:
    found = []
    if measured.loss is None:
        found.append("The held-out loss is withheld: it is lost in the noise, or out of range.")
    if model.logistic and measured.auc is None:
        found.append(
            "One class of the held-out rows is absent, or too small to tell from the noise, so "
            f"the AUC is withheld. Check how {model.response.name} is coded, or raise epsilon."
        )
    elif (measured.auc_noise or 0) > 0.05:
        found.append(f"Noise alone moves the AUC by about {measured.auc_noise:.2f}.")
    return found
