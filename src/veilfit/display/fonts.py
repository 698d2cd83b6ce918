"""Which installed fonts can show a text. Matplotlib's own lacks most scripts of Asia."""

from collections.abc import Iterable, Iterator
from functools import cache

from matplotlib import font_manager, ft2font

DEFAULT = "DejaVu Sans"


def families_for(characters: Iterable[str]) -> dict[str, str | None]:
    """A family for each character, or None where no font has it. Few families serve all."""
    found: dict[str, str | None] = dict.fromkeys(characters)
    wanted = set(found)
    for family, path in _candidates() if wanted else ():
        try:
            font = ft2font.FT2Font(path)
        except (OSError, RuntimeError):
            # Matplotlib's list outlives fonts that were removed.
            continue
        shown = {character for character in wanted if font.get_char_index(ord(character))}
        if shown and font.scalable:
            found |= dict.fromkeys(shown, family)
            wanted -= shown
        if not wanted:
            break
    return found


def _candidates() -> Iterator[tuple[str, str]]:
    yield DEFAULT, font_manager.findfont(DEFAULT)
    yield from _installed()


@cache
def _installed() -> list[tuple[str, str]]:
    """Each family's plainest face, those without serifs first."""
    faces: dict[str, str] = {}
    listed = font_manager.fontManager.ttflist
    for font in sorted(listed, key=lambda f: (f.style != "normal", f.weight != 400, f.fname)):
        # That font has a placeholder for every character.
        if not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            faces.setdefault(font.name, font.fname)
    return sorted(faces.items(), key=lambda face: ("Sans" not in face[0], "Mono" in face[0], face))
