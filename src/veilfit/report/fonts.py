"""Which installed fonts can show a text. Matplotlib's own lacks most scripts of Asia."""

from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager, ft2font

DEFAULT = "DejaVu Sans"


def families_for(characters: Iterable[str]) -> dict[str, str | None]:
    """A family for each character, or None where no font has it. Few families serve all."""
    found: dict[str, str | None] = dict.fromkeys(characters)
    wanted = set(found)
    for family, path in _candidates() if wanted else ():
        if not wanted:
            break
        try:
            font = ft2font.FT2Font(path)
        except (OSError, RuntimeError):
            # Matplotlib's list outlives fonts that were removed.
            continue
        shown = {character for character in wanted if font.get_char_index(ord(character))}
        if shown and font.scalable:
            found |= dict.fromkeys(shown, family)
            wanted -= shown
    return found


@cache
def _candidates() -> list[tuple[str, str]]:
    """Each family's plainest face: the default first, then those without serifs."""
    faces: dict[str, str] = {}
    installed = font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda f: (f.style != "normal", f.weight != 400, f.fname)):
        # That font has a placeholder for every character.
        if not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            faces.setdefault(font.name, font.fname)
    return sorted(
        faces.items(),
        key=lambda face: (face[0] != DEFAULT, "Sans" not in face[0], "Mono" in face[0], face[0]),
    )
