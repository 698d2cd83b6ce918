"""Plans as TOML files."""

import sys
from pathlib import Path
from typing import Any

import tomli_w

from veilfit.errors import PlanError
from veilfit.plan.schema import Plan, parse_plan

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TOML_BYTES = 16 << 20


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """`what` names the kind of file in messages."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise PlanError(f"{path} is over {MAX_TOML_BYTES >> 20} MB, too large for a {what}.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PlanError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PlanError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise PlanError(f"The {what} {path} is not valid TOML: {error}.") from None


def read_plan(path: Path) -> Plan:
    return parse_plan(read_toml(path, "plan"))


def plan_text(plan: Plan) -> str:
    return tomli_w.dumps(plan.document())
