"""Fit one statistical model across institutions without pooling their rows.

The names in `__all__` are the public API. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

from veilfit.errors import VeilfitError

if TYPE_CHECKING:
    from veilfit.rehearsal import rehearse

__version__ = "0.2.0"
__all__ = ["VeilfitError", "rehearse"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `veilfit --help` imports no numerical library.
    if name == "rehearse":
        from veilfit.rehearsal import rehearse

        return rehearse
    raise AttributeError(f"module 'veilfit' has no attribute {name!r}")
