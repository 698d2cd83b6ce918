"""A table as a LaTeX document, for pdfLaTeX, XeLaTeX or LuaLaTeX."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby

from pylatexenc.latexencode import UnicodeToLatexEncoder

from veilfit.common.text import printable
from veilfit.display.table import TextTable

_TO_LATEX = UnicodeToLatexEncoder(
    replacement_latex_protection="braces-after-macro", unknown_char_warning=False
)
# ASCII, Greek letters and common signs. For other text pylatexenc's macros can need a package that
# is not there, as for Cyrillic, so it stays as it is and gets a font.
_ENCODED = re.compile("[ -~\u0391-\u03c9≈≠≤≥∞\N{MINUS SIGN}]+")
# TeX's own fonts reach to the end of Latin Extended-A.
_LAST_LATIN = "\u017f"
# Beyond this many columns, the page is turned.
_UPRIGHT_COLUMNS = 6


def as_latex(table: TextTable, caption: str, page_header: str = "") -> bytes:
    everything = [caption, *table.header, *(c for row in table.rows for c in row), *table.notes]
    unusual = set(_ENCODED.sub("", printable("".join(everything))))
    families = _families({c for c in unusual if c > _LAST_LATIN})
    switches = {family: f"\\scriptfont{'I' * n}" for n, family in enumerate(_distinct(families), 1)}

    def tex(text: str) -> str:
        runs = groupby(printable(text), lambda c: switches.get(families.get(c) or ""))
        return "".join(_run("".join(run), switch) for switch, run in runs)

    def row(cells: list[str], indent: bool = False) -> str:
        # Without the braces, a first [ or * would be read as an option of the row before.
        return (r"\quad " if indent else "{}") + " & ".join(map(tex, cells)) + r" \\"

    columns = "".join(
        f">{{\\ragged{'left' if index else 'right'}\\arraybackslash}}"
        f"p{{\\dimexpr{share - 0.0005:.3f}\\linewidth-2\\tabcolsep}}"
        for index, share in enumerate(table.shares)
    )
    head = [r"\toprule", row(table.header), r"\midrule"]
    lines = [
        *_preamble(sorted(unusual), switches, len(table.header) > _UPRIGHT_COLUMNS),
        *[f"\\pagestyle{{myheadings}}\\markright{{{tex(page_header)}}}"] * bool(page_header),
        r"\begin{document}",
        r"\small",
        f"\\begin{{longtable}}{{{columns}}}",
        f"\\caption{{{tex(caption)}}} \\\\",
        *[*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"],
        *(row(cells, index in table.indented) for index, cells in enumerate(table.rows)),
        r"\end{longtable}",
        *(f"{{\\footnotesize\\noindent {tex(note)}\\par}}" for note in table.notes),
        r"\end{document}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _run(text: str, switch: str | None) -> str:
    escaped = _ENCODED.sub(lambda found: _TO_LATEX.unicode_to_latex(found[0]), text)
    # TeX would join these pairs into other signs.
    escaped = re.sub(r"([-,])(?=\1)|[!?](?=`)", r"\g<0>{}", escaped)
    return f"{{{switch}{{}}{escaped}}}" if switch else escaped


def _families(characters: set[str]) -> Mapping[str, str | None]:
    if not characters:
        return {}
    from veilfit.display.fonts import families_for

    return families_for(characters)


def _distinct(families: Mapping[str, str | None]) -> list[str]:
    return sorted({name for name in families.values() if name and re.fullmatch(r"[\w -]+", name)})


def _preamble(unusual: list[str], switches: Mapping[str, str], wide: bool) -> Iterator[str]:
    if switches:
        yield "% !TEX program = xelatex"
    yield r"\documentclass{article}"
    yield f"\\usepackage[margin=2cm{',landscape' * wide}]{{geometry}}"
    yield r"\usepackage{array,booktabs,longtable,iftex}"
    yield from (f"\\newcommand{{{switch}}}{{}}" for switch in switches.values())
    yield r"\ifPDFTeX"
    yield r"  \usepackage[T1]{fontenc}"
    yield r"  \IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}"
    if unusual:
        yield "  % pdfLaTeX shows a character that it lacks by its number. XeLaTeX shows them all."
    for character in unusual:
        code = f"{ord(character):04X}"
        yield (
            f"  \\ifcsname u8:\\detokenize{{{character}}}\\endcsname\\else"
            f"\\DeclareUnicodeCharacter{{{code}}}{{(U+{code})\\allowbreak}}\\fi"
        )
    yield r"\else"
    yield r"  \usepackage{fontspec}"
    for family, switch in switches.items():
        yield f"  \\IfFontExistsTF{{{family}}}{{\\renewfontfamily{switch}{{{family}}}}}{{}}"
    yield r"\fi"
    yield r"\pagestyle{empty}"
