"""Plans as TOML files."""

import re
import sys
from pathlib import Path
from typing import Any

import tomli_w

from veilfit.common.errors import PlanError
from veilfit.plan.schema import Plan

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TOML_BYTES = 16 << 20
# tomllib's memory grows with the square of a key's parts.
MAX_KEY_PARTS = 20

_ESCAPED = re.compile(r'\\[\\"]')
_STRING_OR_COMMENT = re.compile(
    r'"""[\s\S]*?(?:"{3,5}|\Z)|"[^"\n]*"?|' r"'''[\s\S]*?(?:'{3,5}|\Z)|'[^'\n]*'?|#.*"
)
_LONG_KEY = re.compile(rf"(?:\.[ \t]*[\w-]+[ \t]*){{{MAX_KEY_PARTS}}}")


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """`what` names the kind of file in messages."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise PlanError(f"{path} is over {MAX_TOML_BYTES >> 20} MB, too large for a {what}.")
        text = path.read_text(encoding="utf-8-sig")
        if line := _line_of_long_key(text):
            raise PlanError(
                f"Line {line:,} of the {what} {path} has a key of over {MAX_KEY_PARTS} dotted "
                "parts. If the dots belong to one name or text, put it in quotes."
            )
        return tomllib.loads(text)
    except OSError as error:
        raise PlanError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PlanError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise PlanError(f"The {what} {path} is not valid TOML: {error}.") from None


def _line_of_long_key(text: str) -> int | None:
    """Dots in strings and comments part nothing, so each of those is first cut to one letter."""
    bare = _STRING_OR_COMMENT.sub(
        lambda found: "s" + "\n" * found[0].count("\n"), _ESCAPED.sub("e", text)
    )
    key = _LONG_KEY.search(bare)
    return bare.count("\n", 0, key.start()) + 1 if key else None


def plan_text(plan: Plan) -> str:
    return tomli_w.dumps(plan.document())
