"""Declared sums, and the one mechanism that admits, batches, streams and counts them."""

from veilfit.sums.asking import Lead, ask, attempt, together
from veilfit.sums.fields import Counts, Flags, Indices, Reals, Symmetric
from veilfit.sums.model import FormulaModel, Inputs, Model
from veilfit.sums.sum import Memory, SiteContext, Sizes, Sum, require

__all__ = [
    "Counts",
    "Flags",
    "FormulaModel",
    "Indices",
    "Inputs",
    "Lead",
    "Memory",
    "Model",
    "Reals",
    "SiteContext",
    "Sizes",
    "Sum",
    "Symmetric",
    "ask",
    "attempt",
    "require",
    "together",
]
