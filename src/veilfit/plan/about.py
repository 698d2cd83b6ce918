"""`[about]`: who asks and why, and until when sites answer."""

from datetime import date, datetime, timezone
from typing import Annotated

from pydantic import Field, field_serializer, field_validator

from veilfit.plan.columns import Section

Text = Annotated[str, Field(min_length=1, max_length=2000)]


class About(Section):
    purpose: Text | None = None
    contact: Text | None = None
    ethics: Text | None = None
    expires: date | None = None

    @field_validator("expires", mode="before")
    @classmethod
    def _from_text(cls, day: object) -> date | None:
        try:
            return None if day is None else date.fromisoformat(str(day))
        except ValueError:
            raise ValueError("needs a day, as in 2027-06-30") from None

    @field_serializer("expires")
    def _as_text(self, day: date | None) -> str | None:
        return day.isoformat() if day else None


def today() -> date:
    """In UTC, so that a study ends at one moment for all its parties."""
    return datetime.now(timezone.utc).date()
