"""A plug-in that is still a file or a module. Only a rehearsal on this machine ever imports one."""

import hashlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from veilfit.common.errors import PlanError, described

SUFFIX = ".py"


def is_unpackaged(plugin: object) -> bool:
    return isinstance(plugin, str) and plugin.endswith(SUFFIX)


def with_paths_from(folder: Path, plan: Mapping[str, Any]) -> Mapping[str, Any]:
    """A plan's file names a plug-in's file from its own folder. A module stands for its file."""
    if type(entries := plan.get("analysis")) is not list:
        return plan

    def placed(entry: Any) -> Any:
        given = entry.get("plugin") if isinstance(entry, Mapping) else None
        name = str(getattr(given, "__file__", given))
        return {**entry, "plugin": str(folder / name)} if is_unpackaged(name) else entry

    return {**plan, "analysis": list(map(placed, entries))}


def import_file(name: str) -> tuple[ModuleType, str]:
    """Anew each time, so that an edit takes effect. It also gives the file's SHA-256."""
    try:
        source = Path(name).read_bytes()
    except OSError as error:
        raise PlanError(f"Cannot read the plug-in {name}: {error.strerror}.") from None
    spec = importlib.util.spec_from_file_location(f"_veilfit_plugin_{Path(name).stem}", name)
    assert spec and spec.loader
    # Dataclasses look their module up.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As for a script, it can import the files beside it.
    sys.path.insert(0, folder := str(Path(name).resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise PlanError(f"The plug-in {name} cannot be imported ({described(error)}).") from error
    finally:
        sys.path.remove(folder)
    return module, hashlib.sha256(source).hexdigest()
