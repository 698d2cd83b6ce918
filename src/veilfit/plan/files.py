"""Plans as TOML files."""

import sys
from pathlib import Path

import tomli_w

from veilfit.errors import PlanError
from veilfit.plan.schema import Plan, parse_plan

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_PLAN_BYTES = 16 << 20


def read_plan(path: Path) -> Plan:
    try:
        if path.stat().st_size > MAX_PLAN_BYTES:
            raise PlanError(f"{path} is over {MAX_PLAN_BYTES >> 20} MB, too large for a plan.")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PlanError(f"Cannot read the plan {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PlanError(f"The plan {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise PlanError(f"The plan {path} is not valid TOML: {error}.") from None
    return parse_plan(document)


def plan_text(plan: Plan) -> str:
    return tomli_w.dumps(plan.document())
