"""A regression's entry in the result."""

import msgspec

from veilfit.analyses.validation.result import RiskGroups, Validation
from veilfit.display.result import UNSET, Estimate, Figure, Maybe, Part, Result, Test


class Tests(msgspec.Struct):
    likelihood_ratio: Test | None = None
    wald: Test | None = None


class FTest(Part):
    f: Figure
    df: int
    df_residual: int
    p: Figure


class TermColumns(msgspec.Struct):
    """A term of the formula."""

    name: str
    variables: list[str]
    coefficients: list[str]
    reference: str | None


class Effect(msgspec.Struct):
    """Of one level of the exposure: the mean prediction were every row at it, or at `reference`."""

    level: str
    reference: str
    mean: Figure = None
    reference_mean: Figure = None
    difference: Estimate = msgspec.field(default_factory=Estimate)
    log_ratio: Estimate = msgspec.field(default_factory=Estimate)


class ArmSize(Part):
    """Null is withheld. A model without events has no such key."""

    n: int | None
    events: Maybe[int] = UNSET
    # Whether the events are withheld for being fewer than min_cell.
    few_events: bool = False


class Subgroups(Part):
    """Of one column. Levels that were `merged` are null, and have one more entry together."""

    # Empty unless the exposure has one coefficient.
    levels: dict[str, Estimate]
    interaction: Test | None
    # The same for each of the exposure's coefficients.
    by_term: dict[str, dict[str, Estimate]] = {}
    # By level, and then by arm.
    counts: dict[str, dict[str, ArmSize]] = {}
    merged: list[str] = []
    # Why there are no figures.
    withheld: str | None = None


class Meta(Estimate, kw_only=True):
    """The sites' own estimates of one coefficient, pooled."""

    term: str
    sites: int
    tau2: Figure = None
    # Cochran's test that all sites have one effect.
    q: Figure = None
    q_p: Figure = None
    i2: Figure = None
    # Where 95% of such sites' true effects lie.
    prediction_lower: Figure = None
    prediction_upper: Figure = None


class RandomEffects(msgspec.Struct):
    """Those of one kind of group."""

    groups: int
    sd: dict[str, float]
    # In the order of `sd`. An effect whose SD is zero has none.
    correlation: list[list[Figure]]
    icc: float


class CrossValidation(Part):
    l1: list[float]
    error: list[Figure]
    se: list[Figure]
    nonzero: list[int]
    chosen: float
    within_one_se: float
    folds: int


class AdmmTrace(msgspec.Struct):
    paths: dict[str, list[Figure]] = {}
    primal: list[Figure] = []
    dual: list[Figure] = []
    rho: Maybe[list[float] | float] = UNSET


class RegressionResult(Result, kw_only=True):
    """A family may add its own keys in a subclass."""

    formula: str | None = None
    outcome: str | None = None
    # If it is not the model's usual one.
    method: str | None = None
    trials: int | None = None
    solver: str | None = None
    rho: float | None = None
    iterations: int | None = None
    converged: bool | None = None

    coefficients: dict[str, Estimate]
    covariance: list[list[Figure]] | None = None
    # Intervals use Student's t on this many degrees of freedom, if it is given.
    t_df: int | None = None
    # Of a pooled fit: the part of `covariance` that is between imputations, and the degrees of
    # freedom without missing values.
    between_covariance: list[list[Figure]] | None = None
    complete_df: int | None = None
    se_type: str | None = None
    terms: list[TermColumns] | None = None
    # What has no estimate: see docs/regression.md.
    separated: list[str] | None = None
    constant: dict[str, float] | None = None
    unseen: list[dict[str, str]] | None = None

    effects: Maybe[dict[str, Effect]] = UNSET
    subgroups: dict[str, Subgroups] | None = None
    # With subgroups: each arm of the exposure, over all rows.
    arms: dict[str, ArmSize] | None = None

    by_site: dict[str, Estimate] | None = None
    meta: Meta | None = None
    # If so, the result has nothing else.
    pooled_withheld: bool = False

    validation: Validation | None = None
    risk_groups: RiskGroups | None = None

    tests: Tests | None = None
    term_tests: dict[str, Tests] | None = None
    f_test: Maybe[FTest] = UNSET
    loglik: Maybe[float] = UNSET
    deviance: Maybe[float] = UNSET
    null_deviance: Maybe[float] = UNSET
    aic: Maybe[float] = UNSET
    df_residual: int | None = None
    random: dict[str, RandomEffects] | None = None
    sigma: Figure = None
    r_squared: Figure = None
    adjusted_r_squared: Figure = None

    l1: float | None = None
    l2: float | None = None
    nonzero: int | None = None
    screened_from: int | None = None
    cv: CrossValidation | None = None
    path: dict[str, list[Figure]] | None = None
    admm: AdmmTrace | None = None
