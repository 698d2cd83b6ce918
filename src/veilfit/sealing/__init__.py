"""The sealed sum: vectors in, their total out. Nothing here knows any statistics."""

import pkgutil

from veilfit.sealing.scheme import Scheme

# Loaded on first use, since one needs an extra.
_SCHEMES = {"threshold": "threshold:Threshold", "masks": "scheme:MasksAlone", "ckks": "ckks:Ckks"}


def scheme_named(name: str, seed: bytes) -> Scheme:
    kind: type[Scheme] = pkgutil.resolve_name(f"{__name__}.{_SCHEMES[name]}")
    return kind(seed)
