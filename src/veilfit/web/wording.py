"""Messages that were written for the command line, as they should read on a page."""

import re

_CHANGES = [
    (r"^Site (['\"]).*?\1(, |: )", ""),
    (
        r"In a map file \(--map\), under \[columns\], write .*?%Y\"\.",
        "Choose below how they are written.",
    ),
    (
        r"Set decimal for this column in .*? under \[columns\], or declare its levels",
        "Choose it below",
    ),
    (
        r"recode it in a map file \(--map\): .*? } }",
        "match its values below",
    ),
    (r"In a map file \(--map\), set skip_lines = \[(.*?)\]", r"Under Lines to skip, write \1"),
    (r"skip_lines = \[\]", "none"),
    (r" Site (['\"]).*?\1: cannot read .*?: ", " "),
    (r", or see `veilfit site budget .*?`", ", or see the privacy budget"),
    (r" in the plan's dictionary or in a\b", " in a"),
    (r"\b[Ii]n (a|the) map file( \(--map\))?", "on this page"),
    (r"\bA map file \(--map\)", "This page"),
    (r"[Ss]et confirmed = true( for (it|this column))?", 'tick "I have checked"'),
    (r" with --(mailbox|ca|dataset)\b", " under Settings"),
    (r"Use the same VEILFIT_HOME as for `veilfit key`, or send", "Send"),
    (r"stop this command and approve again", "choose it and approve again"),
    (r"`veilfit site revoke \w+`", "withdrawing from it"),
    (r"\brevoke the study", "withdraw"),
]


def for_the_page(message: str) -> str:
    for pattern, words in _CHANGES:
        message = re.sub(pattern, words, message)
    return re.sub(r"(^|\. )(column|line|row|the|there|on|tick|cannot)\b", _capital, message)


def _capital(found: re.Match[str]) -> str:
    return found[1] + found[2].capitalize()
