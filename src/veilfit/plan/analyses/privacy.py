"""The keys that make an analysis differentially private."""

from typing import Annotated

from pydantic import Field

from veilfit.plan.columns import Section


class PrivacyKeys(Section):
    epsilon: Annotated[float, Field(gt=0)] | None = None
    delta: Annotated[float, Field(gt=0)] | None = None
