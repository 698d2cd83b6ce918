"""`study.minimize`: SciPy's optimisers, with each evaluation a sealed sum."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike

from veilfit.analyses.custom.functions import Job, OpenTotal, SiteFailed
from veilfit.analyses.custom.installed import as_reals
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError, VeilfitError
from veilfit.data.table import Table
from veilfit.sealing.fixed import OutOfRange

# SciPy's functions of x that are sums over sites. A query names one by its position.
_SUMMED = ("fn", "jac", "hess")


class Minimize(Job[Any]):
    def __init__(
        self,
        tables: Sequence[Table],
        fn: Callable[..., Any],
        x0: ArrayLike,
        keys: Mapping[str, Any],
    ) -> None:
        super().__init__(tables)
        self.x0 = np.atleast_1d(np.asarray(x0, np.float64))
        if self.x0.ndim != 1 or not self.x0.size or not np.isfinite(self.x0).all():
            raise PlanError("x0 must be a vector of finite numbers.")
        if "hessp" in keys:
            raise PlanError("study.minimize takes no hessp. Give hess, or leave it out.")
        self.keys = dict(keys)
        if keys.get("method") is None and not keys.get("jac"):
            # On a sum over many rows, SciPy's forward differences miss its own tolerance.
            self.keys["jac"] = "3-point"
        args = self.keys.pop("args", ())
        self.args = args if isinstance(args, tuple) else (args,)
        self.functions = {"fn": fn} | {k: keys[k] for k in _SUMMED[1:] if callable(keys.get(k))}
        size = len(self.x0)
        self.shapes: dict[str, list[tuple[int, ...]]] = {
            "fn": [(), (size,)] if keys.get("jac") is True else [()],
            "jac": [(size,)],
            "hess": [(size, size)],
        }

    def site(self, site: int, query: Floats) -> Floats:
        name = _SUMMED[int(query[0])]
        shapes = self.shapes[name]
        parts = self.functions[name](self.rows[site], query[1:], *self.args)
        paired = isinstance(parts, tuple | list) and len(parts) == 2
        if len(shapes) == 2 and not paired:
            raise VeilfitError("with jac=True, fn must return the value and its gradient")
        if name == "fn" and len(shapes) == 1 and paired:
            raise VeilfitError("fn returns two things. If the second is the gradient, set jac=True")
        arrays = [as_reals(p, f"what {name} returns") for p in (parts if shapes[1:] else [parts])]
        for array, shape in zip(arrays, shapes, strict=True):
            if array.size != math.prod(shape):
                wanted = f"the shape {shape}" if shape else "one number, summed over the rows"
                raise VeilfitError(f"{name} returns the shape {array.shape}, not {wanted}")
        return np.concatenate([array.ravel() for array in arrays])

    def lead(self, total: OpenTotal) -> Any:
        overflows: list[SiteFailed] = []
        started = False

        def objective(x: Floats) -> Any:
            nonlocal started
            length = sum(map(math.prod, self.shapes["fn"]))
            try:
                opened = total([0, *x], length)
            except SiteFailed as failure:
                if not (started and isinstance(failure.__cause__, OutOfRange)):
                    raise
                # A line search may stray where the objective is not finite, and can step back.
                overflows.append(failure)
                opened = np.array([np.inf, *np.full(length - 1, np.nan)])
            started = True
            return (opened[0], opened[1:]) if length > 1 else opened[0]

        def derivative(name: str) -> Callable[[Floats], Floats]:
            (shape,) = self.shapes[name]

            def at(x: Floats) -> Floats:
                try:
                    return total([_SUMMED.index(name), *x], math.prod(shape)).reshape(shape)
                except SiteFailed as failure:
                    if not (overflows and isinstance(failure.__cause__, OutOfRange)):
                        raise
                    return np.full(shape, np.nan)

            return at

        keys = dict(self.keys)
        keys.update((name, derivative(name)) for name in self.functions if name != "fn")
        result = scipy.optimize.minimize(objective, self.x0, **keys)
        if overflows:
            self.warnings.append(
                f"At {len(overflows):,} of its trial points SciPy was told that the objective is "
                f"infinite, so check that it has reached the minimum. {overflows[0]}"
            )
        if not result.success:
            self.warnings.append(f"SciPy reports no convergence: {result.message}")
        return result
