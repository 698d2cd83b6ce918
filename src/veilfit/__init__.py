"""Fit one statistical model across institutions without pooling their rows.

The names in `__all__` are the public API. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

from veilfit.common.errors import VeilfitError

if TYPE_CHECKING:
    from veilfit.api.rehearsal import rehearse
    from veilfit.api.results import load

__version__ = "0.2.0"
__all__ = ["VeilfitError", "load", "rehearse"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `veilfit --help` imports no numerical library.
    if name == "rehearse":
        from veilfit.api.rehearsal import rehearse

        return rehearse
    if name == "load":
        from veilfit.api.results import load

        return load
    raise AttributeError(f"module 'veilfit' has no attribute {name!r}")
