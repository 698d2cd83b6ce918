"""Imports run down the table in docs/design.md."""

import re

from support import ROOT


def test_no_package_imports_one_beside_or_above_it():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "design.md").read_text("utf-8"), re.M)
    depth = {name: at for at, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    source, upward = ROOT / "src" / "veilfit", []
    for path in set(source.rglob("*.py")) - set(source.glob("__*.py")):
        own = path.relative_to(source).parts[0].removesuffix(".py")
        for other in re.findall(
            r"^ *from veilfit(?:\.| import )(\w+)", path.read_text("utf-8"), re.M
        ):
            if other != own and depth[other] <= depth[own]:
                upward.append(f"{path} imports {other}")
    assert upward == []
