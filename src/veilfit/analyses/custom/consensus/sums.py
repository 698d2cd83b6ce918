"""Everything that leaves a site for a cvxpy problem.

The model gives `problem(rows, site)`, which is None at a site without rows, and `most_calls`.
"""

import math
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics.admm_site import SiteIterate
from veilfit.sums import Counts, Flags, Memory, Reals, SiteContext, Sizes, Sum, require

T = TypeVar("T")
# Beyond this many entries, only the diagonal of their products is used.
MOST_CORRELATED = 200
MOST_ENTRIES = 1_000_000
# Products are sent in this unit, so that those of large numbers fit a sum.
PRODUCT_UNIT = 2.0**20


class _OfProblem(Sum[T], frozen=True):
    failure = (
        "At some site the cvxpy problem could not be built or solved. That site's steward has "
        "been told why."
    )

    def admit(self, model: Any, asked: Memory) -> None:
        # Here a plug-in that cannot be imported stops the site, which may then answer later.
        require(model.code)


class Shape(_OfProblem[Ints], frozen=True):
    opens = "the shape of the problem's shared variable, and whether the problem is minimised"
    total = Counts(2, 5)

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Ints:
        """With their squares, from which the lead sees whether all sites agree."""
        if (problem := model.problem(rows, site)) is None:
            return np.zeros((2, 5), np.int64)
        shape = problem.shape
        traits = np.array([1, problem.sign > 0, len(shape), *(*shape, 1, 1)[:2]], np.int64)
        return np.array([traits, traits * traits])


class Products(_OfProblem["Products.Total"], frozen=True):
    """No site divides by its own count: the denominators would tell the sites' sums apart."""

    opens = (
        "the summed products of the numbers that multiply the shared variable, and their count: "
        "for a regression, of each pair of terms"
    )

    class Total(NamedTuple):
        products: Annotated[Floats, Reals("products")]
        rows: Annotated[int, Counts()]

    total = Total
    size: Annotated[int, msgspec.Meta(ge=1, le=MOST_ENTRIES)]

    @classmethod
    def allowed(cls, model: Any) -> int:
        return int(model.settings.rho is None)

    def sizes(self, model: Any) -> Sizes:
        return {"products": self.size ** (2 if self.size <= MOST_CORRELATED else 1)}

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Total:
        if (problem := model.problem(rows, site)) is None:
            return self.Total(np.zeros(self.sizes(model)["products"]), 0)
        x = problem.coefficients()
        found = (x @ x.T).toarray() if self.size <= MOST_CORRELATED else x.multiply(x).sum(axis=1)
        return self.Total(np.ravel(found) / PRODUCT_UNIT, x.shape[1])


class Propose(_OfProblem["Propose.Total"], frozen=True):
    """All vectors are multiplied by `root`, which only the first query holds."""

    opens = (
        "the sum of the sites' proposals for the shared variable, of their objectives, and of "
        "their squared distances from the consensus and their squared dual variables"
    )
    z: Annotated[Floats, Reals("entries")]
    rho: Annotated[float, msgspec.Meta(gt=0)]
    root: Annotated[Floats, Reals("root")]

    class Total(NamedTuple):
        residual: Annotated[float, Reals()]
        loss: Annotated[float, Reals()]
        # Over rho squared.
        duals: Annotated[float, Reals()]
        proposals: Annotated[Floats, Reals("entries")]

    total = Total

    @classmethod
    def allowed(cls, model: Any) -> int:
        return int(model.most_calls)

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Total:
        memory, problem, loss = site.memory, model.problem(rows, site), 0.0
        if "root" not in memory:
            start = self.root, self.z, np.zeros(len(self.z)), np.array([self.rho])
            memory.update(zip(("root", "x", "dual", "rho"), start, strict=True))
        root = square_or_diagonal(memory["root"], len(self.z))

        def minimize(centre: Floats, rho: float, start: Floats) -> Floats:
            nonlocal loss
            if problem is None:
                return centre
            x, loss = problem.step(root, centre, rho)
            return np.asarray(root @ x if root.ndim == 2 else root * x)

        last = SiteIterate(memory["x"], memory["dual"], float(memory["rho"][0]))
        now, residual, proposal = last.advance(self.z, self.rho, minimize)
        memory.update(x=now.x, dual=now.dual, rho=np.array([now.rho]))
        return self.Total(residual, loss, float(now.dual @ now.dual) / self.rho**2, proposal)


class Objective(_OfProblem["Objective.Total"], frozen=True):
    opens = "the sum of the sites' objectives at the final consensus"
    x: Annotated[Floats, Reals("entries")]

    class Total(NamedTuple):
        value: Annotated[float, Reals()]
        undefined: Annotated[bool, Flags()]

    total = Total

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Total:
        problem = model.problem(rows, site)
        value = 0.0 if problem is None else problem.value_at(self.x)
        return self.Total(value if math.isfinite(value) else 0.0, not math.isfinite(value))


SUMS = Shape, Products, Propose, Objective


def square_or_diagonal(flat: Floats, size: int) -> Floats:
    return flat if len(flat) == size else flat.reshape(size, size)
