"""The keys of a model that the stewards have installed."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from veilfit.plan.keys import FormulaKeys

MOST_ROUNDS = 100_000

Rounds = Annotated[int, Field(ge=1, le=MOST_ROUNDS)]
Option = bool | int | float | str


class PluginKeys(FormulaKeys):
    """An analysis that may run installed code. A study pins its `version` and `sha256`."""

    plugin: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    version: Annotated[str, Field(max_length=200)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    options: dict[str, Option | list[Option]] | None = None

    @model_validator(mode="after")
    def _plugin_keys_need_plugin(self) -> "PluginKeys":
        for key in ("version", "sha256", "options"):
            if self.plugin is None and getattr(self, key) is not None:
                raise ValueError(f"sets {key}, which only a plugin uses")
        return self


class CustomKeys(PluginKeys):
    plugin: Annotated[str, Field(min_length=1, max_length=200)]
    rounds: Rounds = 100

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_it_cannot_keep(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("cluster") is not None:
            raise ValueError("sets cluster, which a custom model does not use. Remove it")
        return entry
