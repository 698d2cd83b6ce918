"""Arguments of the commands that messages suggest, ready to paste."""

import re
import shlex
import sys

_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:-]+")
# What PowerShell acts on inside double quotes: its escape, curly quotes, and a variable's start.
_ACTIVE_IN_POWERSHELL = re.compile(r"[`“”„]|\$(?=[\w{($?^:])")


def quoted(argument: str) -> str:
    """One argument, as this system's shell needs it."""
    return _quoted_on_windows(argument) if sys.platform == "win32" else shlex.quote(argument)


def _quoted_on_windows(argument: str) -> str:
    """Double quotes are the only ones that both PowerShell and the Command Prompt know."""
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    # Backslashes before a quote would escape it.
    text = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return '"' + _ACTIVE_IN_POWERSHELL.sub(r"`\g<0>", text) + '"'
