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


def remove_report(folder: Path) -> set[str]:
    """Removes the page and its exports, but for those edited since. Returns their names."""
    page, edited = folder / REPORT, set()
    with writing(folder):
        if not page.is_file():
            return set()
        links = _LINK.findall(page.read_text(encoding="utf-8", errors="replace"))
        digests = {unquote(name): noted for name, noted in links}
        # Going by the folder's own entries, no link can lead out of it.
        exports = [path for path in folder.iterdir() if path.name in digests and path.is_file()]
    for path in exports:
        with writing(path):
            if digests[path.name] in ("", digest(path.read_bytes())):
                path.unlink(missing_ok=True)
            else:
                edited.add(path.name)
    with writing(page):
        page.unlink(missing_ok=True)
    return edited


def remove_demo_figures(folder: Path) -> None:
    for stem, format in product(_DEMO_FIGURES, ("svg", "pdf", "png")):
        with writing(path := folder / f"{stem}.{format}"):
            path.unlink(missing_ok=True)
