"""The keys of a model that the stewards have installed."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from veilfit.plan.keys import FormulaKeys, NotNegative, Positive

MOST_ROUNDS = 100_000

Rounds = Annotated[int, Field(ge=1, le=MOST_ROUNDS)]
PluginName = Annotated[str, Field(min_length=1, max_length=1000)]
Option = bool | int | float | str


class PluginKeys(FormulaKeys):
    """An analysis that may run installed code. A study pins its package, version and hash."""

    plugin: PluginName | None = None
    package: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$", max_length=200)] | None = None
    version: Annotated[str, Field(max_length=200)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    options: dict[str, Option | list[Option]] | None = None

    @model_validator(mode="after")
    def _plugin_keys_need_plugin(self) -> "PluginKeys":
        for key in ("package", "version", "sha256", "options"):
            if self.plugin is None and getattr(self, key) is not None:
                raise ValueError(f"sets {key}, which only a plugin uses")
        return self


class CustomKeys(PluginKeys):
    plugin: PluginName
    # A study pins these two, by whether the plug-in offers `problem`.
    solver: Literal["admm"] | None = None
    rounds: Rounds | None = None
    # For a `problem`, as in `study.consensus`.
    l1: NotNegative | list[NotNegative] | None = None
    l2: NotNegative | list[NotNegative] | None = None
    rho: Positive | None = None
    tolerance: Positive | None = None

    @property
    def most_rounds(self) -> int:
        return self.rounds or (1000 if self.solver else 100)

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_it_cannot_keep(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("cluster") is not None:
            raise ValueError("sets cluster, which a custom model does not use. Remove it")
        return entry
