"""What the approval page is made from, and how it shows the lead's own text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from veilfit.common.errors import listing
from veilfit.parties.about import in_one_line
from veilfit.parties.checking import Checked
from veilfit.parties.history import Past
from veilfit.plan.start import EarlierModel
from veilfit.protocol.study import Study
from veilfit.store.approvals import Section, Terms
from veilfit.store.ledger import Account
from veilfit.sums import Model

# The lead's free text is cut here, so that it cannot push other lines out of sight.
_LONGEST_TEXT = 600
# An expression could hide its point behind a cut.
_EXPRESSION_KEYS = "formula", "subset"


@dataclass(frozen=True)
class Facts:
    study: Study
    # This site's.
    key: str
    terms: Terms
    checked: Checked
    # It leaves this study out.
    account: Account
    # Other names that the data has had.
    aliases: list[str]
    # Other studies that have had exact totals of some of these columns.
    unrelated: list[Past]
    # For an amendment: the latest of its line that was approved here, and the page of that.
    amended: tuple[Past, list[Section]] | None


def cut(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:_LONGEST_TEXT]}... ({len(text) - _LONGEST_TEXT:,} more characters in the file)"


def quotation(value: object) -> str:
    return cut(repr(in_one_line(value) if isinstance(value, str) else value))


def setting(key: str, value: object) -> str:
    """The value of an analysis's key. An expression is given whole, and as it was typed."""
    if key == "start_from" and isinstance(value, dict):
        return f"the model of {EarlierModel.model_construct(**value).name}"
    return str(value) if key in _EXPRESSION_KEYS else quotation(value)


def names_of(models: Sequence[Model[Any]]) -> str:
    return listing([repr(model.name) for model in models])
