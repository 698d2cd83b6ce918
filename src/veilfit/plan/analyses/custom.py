"""The keys of a model that the stewards have installed."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from veilfit.plan.analyses.base import FormulaAnalysis

MOST_ROUNDS = 100_000

Rounds = Annotated[int, Field(ge=1, le=MOST_ROUNDS)]
Option = bool | int | float | str


class PluginAnalysis(FormulaAnalysis):
    """An analysis that may run installed code. A study pins its `version` and `sha256`."""

    plugin: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    version: Annotated[str, Field(max_length=200)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    options: dict[str, Option | list[Option]] | None = None

    @model_validator(mode="after")
    def _plugin_keys_need_plugin(self) -> "PluginAnalysis":
        for key in ("version", "sha256", "options"):
            if self.plugin is None and getattr(self, key) is not None:
                raise ValueError(f"sets {key}, which only a plugin uses")
        return self


class CustomAnalysis(PluginAnalysis):
    model: Literal["custom"]
    plugin: Annotated[str, Field(min_length=1, max_length=200)]
    rounds: Rounds = 100

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_it_cannot_keep(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("epsilon") is not None:
            raise ValueError(
                "sets epsilon, but veilfit cannot vouch for how far one person moves a custom "
                'model\'s sums. Remove it, or train a network with model = "fedavg"'
            )
        if isinstance(entry, dict) and entry.get("cluster") is not None:
            raise ValueError("sets cluster, which a custom model does not use. Remove it")
        return entry
