"""The files of Stata, SPSS and SAS. Their own missing values are missing here too."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyreadstat

from veilfit.plan.columns import level_key
from veilfit.tables.sources.parquet import as_typed
from veilfit.tables.sources.request import Request

_READERS: dict[str, tuple[str, Any]] = {
    ".dta": ("Stata", pyreadstat.read_dta),
    ".sav": ("SPSS", pyreadstat.read_sav),
    ".zsav": ("SPSS", pyreadstat.read_sav),
    ".sas7bdat": ("SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("SAS transport", pyreadstat.read_xport),
}


def read(path: Path, request: Request) -> pd.DataFrame:
    program, reader = _READERS[path.suffix.lower()]
    encoding = request.options.encoding
    try:
        header = reader(str(path), metadataonly=True, encoding=encoding)[1].column_names
        names = [header[position] for position in request.keep(header)]
        frame: pd.DataFrame
        frame, about = reader(str(path), usecols=names or header[:1], encoding=encoding)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise request.error(
            f"cannot read {path} as a {program} file ({error}). Export it again, or if its text "
            "is the trouble, set encoding in a map file (--map)."
        ) from None
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    for name in names:
        if about.readstat_variable_types[name] == "float" and frame[name].dtype.kind == "f":
            frame[name] = as_typed(pa.array(frame[name].to_numpy("float32"))).to_numpy()
        if request.options.labels and (labels := about.variable_value_labels.get(name)):
            _take_labels(frame, name, labels, request)
    return frame if names else pd.DataFrame(index=frame.index)


def _take_labels(frame: pd.DataFrame, name: str, labels: dict[Any, str], request: Request) -> None:
    if frame[name].dtype.kind in "iuf" or not any(isinstance(c, str) for c in frame[name]):
        # Stata also labels its missing values, .a to .z.
        labels = {code: text for code, text in labels.items() if not isinstance(code, str)}
    numerals = {code: text for code, text in labels.items() if _is_numeral(text)}
    differ = any(level_key(code) != level_key(text) for code, text in numerals.items())
    if differ and 2 * len(numerals) > len(labels) and frame[name].dropna().isin(labels).all():
        # Doses 10, 20 and 50 that were stored as 1, 2 and 3. The program shows the labels.
        frame[name] = frame[name].map(labels)
        request.notes.append(
            f"The value labels of {name!r} are numbers, and were read in place of its codes. "
            "To read the codes, set labels = false in a map file (--map)."
        )
    else:
        request.labels[name] = labels


def _is_numeral(text: str) -> bool:
    return isinstance(level_key(text), float) and any(map(str.isdigit, text))
