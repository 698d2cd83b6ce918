"""What a lead may ask of a site in a regression."""

import msgspec
import numpy as np

from veilfit.models.base import Array, Query

# The `fold` of a fit that leaves no fold out.
ALL_ROWS = -1
# The most numbers in one answer: 128 MB.
MAX_SLOTS = 8_000_000


def _nothing() -> Array:
    return np.zeros(0)


class Basis(msgspec.Struct, frozen=True):
    """The terms that a query is about, each as (x - centre) / scale, and the units of the rest.

    The linear predictor is offset + origin + unit * (the terms times their coefficients), and
    weights are divided by `weight`. So no total depends on the units of the data.
    """

    terms: Array
    centre: Array
    scale: Array
    origin: float = 0.0
    unit: float = 1.0
    weight: float = 1.0
    # The marks of a shared baseline's merged grid. Without them, each site has its own baseline.
    steps: Array = msgspec.field(default_factory=_nothing)

    def subset(self, which: Array) -> "Basis":
        return msgspec.structs.replace(
            self, terms=self.terms[which], centre=self.centre[which], scale=self.scale[which]
        )


class Moments(Query, frozen=True):
    opens = "the sum and sum of squares of each term, and of the outcome, offset and weight"


class Concentration(Query, frozen=True):
    """The basis has the pooled mean, and the root of the sum of squares about it."""

    opens = (
        "if a few people may dominate a term: how many hold over 2% of its sum of squares, and "
        "their joint share in steps of 2%"
    )
    basis: Basis
    people: int
    # The same two numbers for the weights, and for a computed outcome.
    others: Array


class Spread(Query, frozen=True):
    opens = "each term's weighted sum and sum of squares"
    basis: Basis


class Screen(Query, frozen=True):
    opens = "each term's score and information at zero"
    basis: Basis


class Deal(Query, frozen=True):
    opens = "the rows, or the weight, in each fold of the cross-validation"
    basis: Basis


class CountSteps(Query, frozen=True):
    opens = "for each step of the grid, how many people have an event, and how many leave or enter"
    steps: Array


class Census(Query, frozen=True):
    opens = (
        "for each merged step with events, those events and the summed risks; every later round "
        "adds its summed risks and its risk-weighted sum of each term"
    )
    basis: Basis


class Guess(Query, frozen=True):
    opens = "the weighted least-squares sums of log counts, from which the fit starts"
    basis: Basis


class Evaluate(Query, frozen=True):
    """`hazards` are the lead's present estimate of a shared baseline."""

    opens = "the log-likelihood, its gradient and its Hessian at the lead's coefficients"
    basis: Basis
    beta: Array
    working: Array
    fold: int = ALL_ROWS
    hazards: Array = msgspec.field(default_factory=_nothing)


class Propose(Query, frozen=True):
    """`track` tells apart fits that run side by side."""

    opens = "the sum of the sites' ADMM proposals, their squared residual and the log-likelihood"
    basis: Basis
    z: Array
    rho: float
    fold: int = ALL_ROWS
    hazards: Array = msgspec.field(default_factory=_nothing)
    track: int = 0


class Several(Query, frozen=True):
    """Each part's answer starts with a slot that is zero unless a site could not compute it."""

    opens = (
        "for several fits at once (the model and the smaller ones that test it, or the folds of "
        "a cross-validation), the log-likelihood with its gradient and Hessian, or ADMM proposals"
    )
    parts: list[Guess | Evaluate | Propose]


class Inspect(Query, frozen=True):
    """`clock` is the centre and scale of time. `means` are a shared baseline's, for each term."""

    opens = (
        "at the fitted coefficients, the sums that the plan's checks need: products of scores for "
        "robust errors; for Cox, concordant pairs and the score and information weighted by time"
    )
    basis: Basis
    beta: Array
    robust: bool
    clock: tuple[float, float] = (0.0, 1.0)
    hazards: Array = msgspec.field(default_factory=_nothing)
    means: Array = msgspec.field(default_factory=_nothing)
