"""The sealed sum: vectors in, their total out. Nothing here knows any statistics."""

from veilfit.sums.scheme import MasksAlone, Scheme
from veilfit.sums.threshold import Threshold

SCHEMES: dict[str, type[Scheme]] = {"threshold": Threshold, "masks": MasksAlone}
