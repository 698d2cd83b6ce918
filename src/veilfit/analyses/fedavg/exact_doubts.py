"""What an exact fit withholds or warns of, once it has been trained."""

from scipy.special import entr

from veilfit.analyses.fedavg.exact_model import ExactFedAvg, Split
from veilfit.analyses.fedavg.result import FedAvgResult
from veilfit.common.errors import listing
from veilfit.plan.columns import UNDECLARED

# A training loss within this share of the intercept's own is no worse.
_AS_GOOD = 1e-3


def why_unranked(result: FedAvgResult) -> list[str]:
    if result.auc is None:
        return [
            "The AUC, the ROC curve and the operating points are withheld: too few held-out people "
            "have different scores to rank them in groups of min_cell. Raise holdout."
        ]
    if result.roc is None:
        return [
            "The ROC curve and the operating points are withheld: wherever the score is cut, only "
            "a few held-out people of one class may lie on one side."
        ]
    return []


# Final figure.
def why_withheld(
    model: ExactFedAvg, training_loss: float, mean: float, sd: float, logistic: bool
) -> str | None:
    """`mean` and `sd` are the response's."""
    if not model.holds_out:
        return None
    alone = float(entr([mean, 1 - mean]).sum()) if logistic else sd**2
    if training_loss <= (1 + _AS_GOOD) * alone:
        return None
    return (
        "The model is withheld: it fits the training rows worse than an intercept alone. "
        "Raise rounds, or change learning_rate or local_epochs."
    )


def doubts(
    model: ExactFedAvg, losses: list[float], constant: list[str], counts: Split
) -> list[str]:
    found = []
    if constant:
        found.append(f"The same in every training row, so of no use: {listing(constant)}.")
    values = model.layout.dictionary.get(model.response.name, UNDECLARED).categories
    if len(values) == 2 and not counts.logistic and model.family is None:
        found.append(
            f"{model.response.name} has two values, but not 0 and 1, so the model is linear. "
            f"For a classifier, write I({model.response.name} == {values[1]}) ~ ..."
        )
    # Against the first loss too, or a fit that is all but perfect would never look settled.
    margin = 0.02 * losses[-1] + 0.002 * losses[0]
    # A penalty may well raise the loss of a model that it starts from.
    if losses[-1] > min(losses) + 5 * margin and not (model.start and model.keys.l2):
        found.append(
            "The training loss ended well above its lowest, so the fit is unsteady. Lower "
            "learning_rate, momentum or local_epochs, or set proximal."
        )
    elif model.plugin is None and losses[(len(losses) - 1) * 4 // 5] > losses[-1] + margin:
        found.append("The training loss was still falling. More rounds may improve the model.")
    return found
