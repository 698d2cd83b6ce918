"""The exports that an earlier run left in a folder. Its report.html links to each of them."""

import hashlib
import re
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from veilfit.report.writing import REPORT, writing

# The first release noted no digests.
_LINK = re.compile(r'<a href="\./([^"]+)"(?: data-sha256="(\w+)")?>')
# A demo draws these beside the report.
_DEMO_FIGURES = "admm-paths", "auc-by-round", "error-by-epsilon", "rare-spam", "trade-off"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def earlier_exports(folder: Path) -> list[Path]:
    """Those that a new run may remove."""
    return [*_linked(folder), *_demo_figures(folder)]


def _linked(folder: Path) -> dict[Path, str]:
    """The page's exports, with the digests that it notes."""
    with writing(folder):
        if not (page := folder / REPORT).is_file():
            return {}
        links = _LINK.findall(page.read_text(encoding="utf-8", errors="replace"))
        digests = {unquote(name): noted for name, noted in links}
        # Going by the folder's own entries, no link can lead out of it.
        return {p: digests[p.name] for p in folder.iterdir() if p.name in digests and p.is_file()}


def remove_report(folder: Path) -> set[str]:
    """Removes the page and its exports, but for those edited since. Returns their names."""
    page, edited = folder / REPORT, set()
    for path, noted in _linked(folder).items():
        with writing(path):
            if noted in ("", digest(path.read_bytes())):
                path.unlink(missing_ok=True)
            else:
                edited.add(path.name)
    with writing(page):
        if page.is_file():
            page.unlink()
    return edited


def _demo_figures(folder: Path) -> list[Path]:
    return [folder / f"{stem}.{end}" for stem, end in product(_DEMO_FIGURES, ("svg", "pdf", "png"))]


def remove_demo_figures(folder: Path) -> None:
    for path in _demo_figures(folder):
        with writing(path):
            path.unlink(missing_ok=True)
