"""The lead's half of federated averaging with epsilon. It sees noisy totals only."""

import math

import numpy as np
from msgspec.structs import replace

from veilfit.analyses.fedavg import private_scaling
from veilfit.analyses.fedavg import private_site as sums
from veilfit.analyses.fedavg.base import Fitted
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.learners import Server, penalized
from veilfit.analyses.fedavg.private_site import (
    ClassSizes,
    ClippedGradient,
    Magnitudes,
    PrivateFedAvg,
    ScaledMoments,
)
from veilfit.analyses.fedavg.result import FedAvgResult, Round
from veilfit.analyses.fedavg.rows import Scaling
from veilfit.analyses.fedavg.window import Window
from veilfit.analyses.trained.private_figures import Figures, figures, histogram_of
from veilfit.analyses.trained.private_lead import FinalSums, Untrained, calibrate_and_judge
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.display.result import known
from veilfit.numerics import exact
from veilfit.plan.schema import Plan
from veilfit.privacy.accounting import epsilon_for
from veilfit.sums import Inputs, Lead
from veilfit.sums.noisy import ask_noisy

# The first step's length, where the plan sets no learning rate. Later ones shrink as in AdaGrad.
_STRIDE = {"logistic": 0.7, "linear": 0.5, "network": 2.0}
# The share of that which suits a start that is near already.
_FROM_EARLIER = 0.3
_MUTED = 1e30
# Classes are uneven if one has less than this share of the people.
_EVEN = 1 / 3
_BEFORE_TRAINING = Magnitudes, ScaledMoments, ClassSizes
_FINAL = FinalSums(sums.ScoreSpread, sums.Errors, sums.FinalEvaluation)
_WITHHELD = (
    "The model is withheld: it is worse than an intercept alone, or too little better to tell "
    "through the noise. Raise epsilon, use fewer terms, or declare bounds under [columns]."
)


def build(keys: FedAvgKeys, plan: Plan) -> PrivateFedAvg:
    kinds = *_BEFORE_TRAINING, ClippedGradient, *_FINAL
    return PrivateFedAvg(keys, plan).with_halves(kinds, lead)


def lead(model: PrivateFedAvg, inputs: Inputs) -> Lead[FedAvgResult]:
    roster = inputs.roster
    warnings: list[str] = []
    mean, sd = yield from _find_moments(model, roster, warnings)
    scaling, weights = model.first_weights(model.scaling(mean, sd, model.logistic))
    muted = np.flatnonzero(scaling.scale[:-1] >= _MUTED)
    untrained = yield from _find_untrained(model, mean[-1], sd[-1], scaling, roster)
    if model.start and not model.plugin:
        weights[muted + model.layout.intercept] = 0
    elif not (model.start or model.keys.learning_rate or model.learner.intercept is None):
        # From zero, most rounds would go on finding a rare class's intercept.
        weights[model.learner.intercept] += untrained.intercept
    fitted, clip, history = yield from _train(model, Fitted(scaling, weights), untrained, roster)
    # A slope would undo what l2 has shrunk.
    fitted, judged = yield from calibrate_and_judge(
        model, _FINAL, fitted, untrained, roster, slope=not model.keys.l2
    )

    withheld = None if judged.beats_intercept() else _WITHHELD
    unused = [model.layout.names[term] for term in muted]
    result = model.write_up(fitted.weights, scaling, withheld, unused)
    judged.write(result, model.response.name, scaling.scale[-1])
    final = {figure: known(getattr(result, figure)) for figure in Figures._fields}
    history[-1] = Round(**final, round=len(history), epsilon=model.spend.epsilon)
    result.n, result.clip, result.history = max(0, int(untrained.n + 0.5)), clip, history
    result.clusters = result.n if model.cluster else None
    result.privacy, result.warnings = model.spend.entry(roster), result.warnings + warnings
    return result


def _find_untrained(
    model: PrivateFedAvg, mean: float, sd: float, scaling: Scaling, roster: int
) -> Lead[Untrained]:
    sizes, noise = (yield from ask_noisy(ClassSizes(), model, roster))["training"]
    if model.logistic:
        return Untrained.of_classes(sizes, noise)
    n, centre, scale = float(sizes[0]), scaling.centre[-1], scaling.scale[-1]
    middle, spread = float((mean - centre) / scale), float(sd / scale) or 1.0
    return Untrained(n, max(n, 3 * noise, 1), middle, spread)


def _train(
    model: PrivateFedAvg, first: Fitted, untrained: Untrained, roster: int
) -> Lead[tuple[Fitted, float, list[Round]]]:
    """The model, its clip, and the history of all but the last round's figures."""
    keys, trainable, scaling = model.keys, model.learner.trainable, first.scaling
    server = Server(model.learner, keys.momentum, first.weights)
    stride = _STRIDE["network" if model.plugin else str(model.family)]
    stride *= _FROM_EARLIER if model.start else 1
    window = Window(untrained.intercept if keys.learning_rate is None or model.start else 0.0)
    uneven = untrained.rarer < _EVEN
    noise = ClippedGradient(first, np.zeros(0), 1.0, 0, 1.0, uneven).release(model, roster).sd
    most_loss = untrained.most_loss(model.logistic, noise)
    selected = untrained.people * model.taking_part(roster) / roster
    # So many people of even classes would tell as much.
    informative = selected * 4 * untrained.rarer * (1 - untrained.rarer)
    clip = keys.clip or _default_clip(model, informative / noise)
    noise_square = trainable * np.square(clip * noise / selected)
    decay = (keys.l2 or 0) / untrained.people

    history: list[Round] = []
    average, squares = np.zeros(len(server.weights)), 0.0
    averaged = keys.rounds - keys.rounds // 4
    before = [kind for kind in _BEFORE_TRAINING if kind in model.allowance]
    spent = math.fsum(model.cost_of(kind) * model.allowance[kind] for kind in before)
    for round in range(1, keys.rounds + 1):
        edges = window.edges(noise) if model.logistic else np.zeros(0)
        fitted = Fitted(scaling, server.weights)
        query = ClippedGradient(fitted, edges, most_loss, round, clip, uneven)
        (summed, _), held_out = (yield from ask_noisy(query, model, roster)).values()
        # Each round evaluates the weights that it starts from.
        if history and model.holds_out:
            limit = most_loss * scaling.scale[-1] * scaling.scale[-1]
            history[-1] = replace(history[-1], **figures(held_out, model.logistic, limit)._asdict())
            if model.logistic:
                window.follow(histogram_of(held_out, True).values, noise)
        pull = decay * penalized(model.learner, server.weights)[:trainable]
        gradient = clip * summed / selected + pull
        squares += exact.dot(gradient, gradient)
        rate = keys.learning_rate or stride / (np.sqrt(squares) + stride * decay)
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
        history.append(Round(round=round, epsilon=epsilon_for(spent, model.spend.delta)))
    return Fitted(scaling, average), clip, history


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
