"""Declared sums, and the one mechanism that admits, batches, streams and counts them."""

from veilfit.sums.asking import Lead, ask, attempt, together
from veilfit.sums.fields import Counts, Flags, Indices, Reals, Symmetric
from veilfit.sums.model import FormulaModel, Inputs, Model
from veilfit.sums.named import NamedSum, PerSite, ask_each_site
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
    "NamedSum",
    "PerSite",
    "Reals",
    "SiteContext",
    "Sizes",
    "Sum",
    "Symmetric",
    "ask",
    "ask_each_site",
    "attempt",
    "require",
    "together",
]
