"""What pyreadstat passes over in a SAS transport file.

The file is records of 80 bytes. After the headers come rows of one width, padded with spaces.
"""

import re
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from veilfit.data.sources.request import Request

_RECORD = 80
# Versions 5 and 8 name their headers differently.
_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8) ")
_ROWS = re.compile(rb"HEADER RECORD\*{7}OBS(V8)? ")


class Transport:
    def __init__(self, path: Path, widths: Mapping[str, int], request: Request) -> None:
        """Refuses a file with more than one data set, and one that stops in the middle."""
        data = path.read_bytes()
        if (members := len(_MEMBER.findall(data))) > 1:
            raise request.error(
                f"{path} holds {members} data sets. Export the one for this study alone."
            )
        header = _ROWS.search(data)
        start, width = header.start() + _RECORD if header else len(data), sum(widths.values())
        rows = max(0, len(data) - start) // max(1, width)
        padding = data[start + rows * width :]
        if not header or len(data) % _RECORD or padding.strip(b" \0"):
            raise request.error(f"{path} ends in the middle of a row. Copy or export it again.")
        self._rows = np.frombuffer(data, np.uint8, rows * width, start).reshape(rows, width)
        self._offsets = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))

    def special_missing(self, name: str, column: "pd.Series[Any]") -> "pd.Series[Any]":
        """The letter of .A to .Z and ._, which is such a cell's first byte."""
        first = pd.Series(self._rows[: len(column), self._offsets[name]], column.index)
        return first[column.isna() & (first != ord("."))].map(chr)
