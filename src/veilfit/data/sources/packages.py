"""The files of Stata, SPSS and SAS. Their own missing values are missing here too."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyreadstat

from veilfit.data.lookalikes import says_no_answer
from veilfit.data.sources.dates import as_dates
from veilfit.data.sources.parquet import as_typed
from veilfit.data.sources.request import Request
from veilfit.data.sources.transport import Transport
from veilfit.plan.columns import LevelFinder, level_key

_READERS: dict[str, tuple[str, Any]] = {
    ".dta": ("Stata", pyreadstat.read_dta),
    ".sav": ("SPSS", pyreadstat.read_sav),
    ".zsav": ("SPSS", pyreadstat.read_sav),
    ".sas7bdat": ("SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("SAS transport", pyreadstat.read_xport),
}
# pyreadstat takes iconv's names. The others differ from Python's only in their hyphens.
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh", "shift-jis": "cp932"}


def read(path: Path, request: Request) -> pd.DataFrame:
    program, reader = _READERS[path.suffix.lower()]
    encoding = (request.options.encoding or "").replace("_", "-")
    load = partial(
        reader,
        str(path),
        encoding=_ICONV_NAMES.get(encoding, encoding) or None,
        disable_datetime_conversion=True,
    )
    try:
        return _frame(load, path, program, request)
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


def _frame(load: Callable[..., Any], path: Path, program: str, request: Request) -> pd.DataFrame:
    transport = None
    if program == "SAS transport":
        about = load(metadataonly=True)[1]
        transport = Transport(path, about.variable_storage_width, request)
    else:
        about = load(metadataonly=True, user_missing=True)[1]
    header = about.column_names
    names = [header[position] for position in request.keep(header)]
    frame: pd.DataFrame
    frame, read_about = load(usecols=names or header[:1])
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    for name in names:
        if request.mapped_codes(name):
            if transport:
                stored = transport.special_missing(name, frame[name])
            else:
                stored = load(usecols=[name], user_missing=True)[0][name].set_axis(frame.index)
            request.withheld[name] = stored[frame[name].isna()].dropna().map(_with_dot(program))
        if frame[name].dtype.kind in "iuf":
            frame[name] = _typed(frame[name], name, about, program)
        if request.options.labels and (labels := read_about.variable_value_labels.get(name)):
            _take_labels(frame, name, labels, about.missing_ranges.get(name, ()), request)
    return frame if names else pd.DataFrame(index=frame.index)


def _with_dot(program: str) -> Callable[[object], object]:
    """Stata and SAS write their special missing values as .a, and pyreadstat as a."""
    return lambda code: f".{code}" if isinstance(code, str) and program != "SPSS" else code


def _typed(numbers: "pd.Series[Any]", name: str, about: Any, program: str) -> Any:
    display = about.original_variable_types.get(name) or ""
    if (dates := as_dates(numbers.to_numpy(float), program, display)) is not None:
        return dates
    if about.readstat_variable_types[name] == "float":
        return as_typed(pa.array(numbers.to_numpy("float32"))).to_numpy()
    return numbers


def _take_labels(
    frame: pd.DataFrame,
    name: str,
    labels: dict[Any, str],
    missing_ranges: Sequence[Mapping[str, Any]],
    request: Request,
) -> None:
    if frame[name].dtype.kind in "iuf" or not any(isinstance(c, str) for c in frame[name]):
        # Stata also labels its missing values, .a to .z.
        labels = {code: text for code, text in labels.items() if not isinstance(code, str)}
    request.labels[name] = labels
    listed = LevelFinder(request.missing_codes(name), among_text=False)

    def is_answer(code: Any, text: str) -> bool:
        declared = any(ends["lo"] <= code <= ends["hi"] for ends in missing_ranges)
        named = listed.find(code) is not None or listed.find(text) is not None
        return not (declared or named or says_no_answer(text))

    answers = {code: text for code, text in labels.items() if is_answer(code, text)}
    numerals = {code: text for code, text in answers.items() if _is_numeral(text)}
    differ = any(level_key(code) != level_key(text) for code, text in numerals.items())
    if differ and 2 * len(numerals) > len(answers) and frame[name].dropna().isin(labels).all():
        # Doses 10, 20 and 50 that were stored as 1, 2 and 3. The program shows the labels.
        shown = {code: text if listed.find(code) is None else "NA" for code, text in labels.items()}
        frame[name] = frame[name].map(shown)
        request.orders[name] = [text for _, text in sorted(request.labels.pop(name).items())]
        request.notes.append(
            f"The value labels of {name!r} are numbers, and were read in place of its codes. "
            "To read the codes, set labels = false in a map file (--map)."
        )


def _is_numeral(text: str) -> bool:
    return isinstance(level_key(text), float) and any(map(str.isdigit, text))
