"""An imputation's entry in the result."""

import msgspec

from veilfit.display.result import Figure, Part, Result


class Trace(msgspec.Struct):
    """Of the drawn values, by imputation and then by iteration. Levels count from zero."""

    mean: list[list[Figure]]
    sd: list[list[Figure]]


class ImputedColumn(Part):
    missing: int
    share: float
    # How many sites have recorded it.
    sites: int
    # The rest is given if any value is missing. The method is named as in mice.
    method: str | None = None
    trace: Trace | None = None
    # Whether the chains' mean or SD was still moving in the later half of the iterations.
    drifts: bool | None = None


class ImputationResult(Result, kw_only=True):
    imputations: int
    iterations: int
    columns: dict[str, ImputedColumn]
    # Listed columns that are derived from the others, and so are in no model.
    derived: list[str] | None = None
