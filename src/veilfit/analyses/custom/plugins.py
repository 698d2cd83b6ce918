"""Installed plug-ins. One is found and hashed without running any of it, and only then imported."""

import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from veilfit.analyses import build_models
from veilfit.analyses.custom.keys import CustomKeys, PluginKeys
from veilfit.analyses.custom.unpackaged import is_unpackaged
from veilfit.common import codec
from veilfit.common.errors import PlanError, described, listing, nearest
from veilfit.plan.keys import blamed_on
from veilfit.plan.schema import Plan
from veilfit.sums import Model

GROUP = "veilfit.models"


_UNPACKAGED = "unpackaged"


@runtime_checkable
class RunsPlugin(Protocol):
    plugin: "Plugin | None"

    def load_plugin(self) -> object: ...


def pin(plan: Plan, modules: Mapping[str, tuple[ModuleType, str]] | None = None) -> Plan:
    """The plan with the package, version and hash of each plug-in as it is installed here.

    The lead's copy is also tried, so that no steward approves a plug-in that cannot start.
    A rehearsal gives the `modules` that are not packaged, each with its hash.
    """
    analyses = []
    for analysis in plan.analysis:
        if isinstance(analysis, PluginKeys) and analysis.plugin is not None:
            plugin = Plugin(analysis)
            plugin.unpackaged = (modules or {}).get(plugin.name)
            with blamed_on(analysis):
                analysis = analysis.model_copy(update=plugin.check())
                if isinstance(analysis, CustomKeys):
                    analysis = _with_solver(analysis, plugin.load())
            (model,) = with_modules(plan.model_copy(update={"analysis": [analysis]}), modules or {})
            assert isinstance(model, RunsPlugin)
            with blamed_on(analysis):
                model.load_plugin()
        analyses.append(analysis)
    return plan.model_copy(update={"analysis": analyses})


def with_modules(plan: Plan, modules: Mapping[str, tuple[ModuleType, str]]) -> list[Model[Any]]:
    """The plan's models, with these in place of installed plug-ins."""
    models = build_models(plan)
    for model in models:
        if isinstance(model, RunsPlugin) and model.plugin:
            model.plugin.unpackaged = modules.get(model.plugin.name)
    return models


def _with_solver(keys: CustomKeys, module: Any) -> CustomKeys:
    if hasattr(module, "problem") and not hasattr(module, "lead"):
        keys = keys.model_copy(update={"solver": "admm"})
    return keys.model_copy(update={"rounds": keys.most_rounds})


class Plugin:
    """What an analysis says of its plug-in."""

    def __init__(self, analysis: PluginKeys) -> None:
        assert analysis.plugin is not None
        self.name = analysis.plugin
        self.pinned = {"version": analysis.version, "sha256": analysis.sha256}
        self.package, self.options = analysis.package, analysis.options or {}
        # The module and its hash. Only a rehearsal sets this, so no site imports a plan's file.
        self.unpackaged: tuple[ModuleType, str] | None = None

    @property
    def entry(self) -> dict[str, str | None]:
        return {"name": self.name, **self.pinned}

    @property
    def caution(self) -> str:
        return (
            f"This runs the plug-in {self.name!r} on your rows. It needs {self._wanted} installed "
            f"beside veilfit, with the source SHA-256 {self.pinned['sha256']}. It is a program "
            "with your rights, and veilfit cannot check what it computes. Approve only if you "
            "trust its source."
        )

    @property
    def _wanted(self) -> str:
        package = f"the package {self.package}" if self.package else "its package"
        return f"{package}, version {version}," if (version := self.pinned["version"]) else package

    def require_pin(self) -> None:
        if None in self.pinned.values():
            raise PlanError(
                f"The plug-in {self.name!r} has no pinned version and sha256. Create the study "
                "with `veilfit study create`, which pins them."
            )

    def check(self) -> dict[str, str]:
        """The installed package, version and hash. Raises PlanError if the plan pins others."""
        if self.unpackaged:
            return {"version": _UNPACKAGED, "sha256": self.unpackaged[1]}
        point = self._entry_point()
        assert point.dist is not None
        found = {"version": point.dist.version, "sha256": source_hash(point)}
        for key, wanted in self.pinned.items():
            if wanted not in (None, found[key]):
                what = "source hash" if key == "sha256" else key
                raise PlanError(
                    f"The plug-in {self.name!r} installed here has the {what} {found[key]}, but "
                    f"the plan pins {wanted}. Install the same release of {point.dist.name} as "
                    "the lead, or have the lead create a new study."
                )
        if self.package not in (None, point.dist.name):
            raise PlanError(
                f"The plug-in {self.name!r} comes here from {point.dist.name}, but the plan names "
                f"{self.package}. Install that in its place."
            )
        return found | {"package": point.dist.name}

    def load(self, *functions: str) -> Any:
        """The plug-in's module, which must have these functions."""
        self.check()
        try:
            module = self.unpackaged[0] if self.unpackaged else self._entry_point().load()
        except Exception as error:
            raise PlanError(
                f"The plug-in {self.name!r} cannot be imported ({described(error)}). Install "
                "what it needs."
            ) from error
        if absent := [name for name in functions if not callable(getattr(module, name, None))]:
            raise PlanError(
                f"The plug-in {self.name!r} has no function {listing(absent)}. One with site() "
                'and lead(), or with problem(), is for model = "custom", and one with network() '
                'for model = "fedavg".'
            )
        return module

    def _entry_point(self) -> importlib.metadata.EntryPoint:
        installed = importlib.metadata.entry_points(group=GROUP)
        found = list(installed.select(name=self.name))
        if not found and is_unpackaged(self.name):
            raise PlanError(
                f"The plug-in {self.name!r} is a file, which only a rehearsal takes: no code "
                "travels. Package it, as docs/write-a-model.md shows, and name its entry point."
            )
        if not found:
            others = f" Installed are {listing(sorted(installed.names))}." if installed else ""
            raise PlanError(
                f"The plug-in {self.name!r} is not installed here. Install {self._wanted} beside "
                "veilfit, with pip, from where its author says. A rehearsal also takes a file, as "
                f'in plugin = "model.py".{nearest(self.name, installed.names) or others}'
            )
        if len(found) > 1:
            packages = listing([point.dist.name for point in found if point.dist])
            raise PlanError(f"{packages} each offer a plug-in {self.name!r}. Uninstall one.")
        return found[0]


def source_hash(point: importlib.metadata.EntryPoint) -> str:
    """Covers the entry point and every file of its distribution's importable packages."""
    state = hashlib.sha256(codec.encode([point.module, point.attr]))
    for package in _packages(point):
        for name, path in sorted(_files(package)):
            try:
                content = path.read_bytes()
            except OSError as error:
                raise PlanError(f"Cannot read the plug-in's {path}: {error.strerror}.") from None
            if path.suffix == ".py":
                # Git on Windows changes line ends, and Python reads both alike.
                content = content.replace(b"\r\n", b"\n")
            state.update(codec.encode([name, content]))
    return state.hexdigest()


def _packages(point: importlib.metadata.EntryPoint) -> list[str]:
    listed = (point.dist and point.dist.files) or []
    names = {path.parts[0].removesuffix(".py") for path in listed if path.suffix == ".py"}
    # An editable install lists only its installer's helper, which differs by machine.
    own = {name for name in names if name.isidentifier() and "_editable_" not in name}
    return sorted(own | {point.module.partition(".")[0]})


def _files(package: str) -> Iterator[tuple[str, Path]]:
    """What `import package` would read. Finding a top-level name imports nothing."""
    spec = importlib.util.find_spec(package)
    folders = [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]
    if spec and spec.origin and not folders and Path(spec.origin).is_file():
        yield Path(spec.origin).name, Path(spec.origin)
    elif not folders or not all(folder.is_dir() for folder in folders):
        raise PlanError(f"The plug-in's package {package!r} has no files on disk. Reinstall it.")
    for folder in folders:
        yield from _walk(folder, package)


def _walk(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    # Unlike rglob, this follows links to folders, as import does.
    for path in folder.iterdir():
        if path.name == "__pycache__" or path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, f"{name}/{path.name}")
        else:
            yield f"{name}/{path.name}", path
