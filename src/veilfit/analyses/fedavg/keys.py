"""The keys of federated averaging."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from veilfit.analyses.custom.keys import PluginKeys
from veilfit.analyses.trained.holdout import Holdout
from veilfit.plan.keys import NotNegative, Positive
from veilfit.plan.start import StartFrom

MOST_ROUNDS = MOST_EPOCHS = 10_000


class FedAvgKeys(PluginKeys):
    family: Literal["logistic", "linear"] | None = None
    holdout: Holdout = 0.2
    start_from: StartFrom | None = None
    weights: str | None = None
    l2: NotNegative | None = None
    standardize: bool = True
    rounds: Annotated[int, Field(ge=1, le=MOST_ROUNDS)] = 30
    local_epochs: Annotated[int, Field(ge=1, le=MOST_EPOCHS)] = 10
    batch_size: Annotated[int, Field(ge=1)] | None = None
    learning_rate: Positive | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    proximal: NotNegative = 0.0
    participation: Annotated[float, Field(gt=0, le=1)] = 1.0
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _write_training_defaults(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        defaults: dict[str, Any] = {}
        if entry.get("epsilon") is not None:
            defaults = {"local_epochs": 1}
            # Where veilfit chooses a linear model's steps, it lowers the momentum as noise asks.
            if entry.get("learning_rate") is not None or entry.get("plugin") is not None:
                defaults["momentum"] = 0.5
        elif entry.get("plugin") is not None:
            defaults = {"local_epochs": 1, "momentum": 0.5, "batch_size": 32, "learning_rate": 0.05}
        elif entry.get("participation", 1) != 1 or entry.get("batch_size") is not None:
            # Momentum would pile up the noise of sampling.
            defaults = {"momentum": 0.5}
        return defaults | entry

    @model_validator(mode="after")
    def _private_rounds_are_one_gradient(self) -> "FedAvgKeys":
        if self.epsilon is None:
            if self.clip is not None:
                raise ValueError("sets clip, which only epsilon uses. Add epsilon, or remove clip")
            return self
        if self.weights is not None:
            raise ValueError(
                "sets weights, but with epsilon every person counts once. Remove one of the two"
            )
        for key, plain in (("local_epochs", 1), ("batch_size", None), ("proximal", 0)):
            if getattr(self, key) != plain:
                raise ValueError(
                    f"sets {key} = {getattr(self, key)}, but with epsilon a round is one "
                    f"full-batch gradient. Remove {key}"
                )
        return self
