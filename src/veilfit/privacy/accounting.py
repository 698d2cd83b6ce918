"""Zero-concentrated differential privacy, converted by Canonne, Kamath and Steinke (2020)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Spend:
    """What a whole analysis costs. `rho` is what adds up across analyses."""

    epsilon: float
    delta: float
    rho: float
    # The guarantee holds while no more sites than this pool their noise.
    colluding: int = 1
