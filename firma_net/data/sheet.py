"""Reads a CSV or Parquet file as a frame of trimmed text, indexed by a spreadsheet's row numbers."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow
import pyarrow.dataset

from firma_net.errors import InputError
from firma_net.files import files_of
from firma_net.settings import nearest
from firma_net.units import format_bytes

MAX_FILE_BYTES = 10**9
MAX_CELLS = 2 * 10**8
MAX_COLUMNS = 50_000
TITLE_ROWS = 100  # how far down the header may be
TEXT = pd.StringDtype("pyarrow")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|mean:?", re.IGNORECASE)


def column_key(name: str) -> str:
    """Names that differ only in case or spacing name the same column."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def no_such_column(name: str, names: list[str]) -> InputError:
    return InputError(f"there is no column '{name}'; {nearest(name, names)}")


def read_sheet(path: Path, label: str) -> tuple[pd.DataFrame, bool]:
    """Returns the cells, and whether the file's format implies a decimal point."""
    if (size := sum(file.stat().st_size for file in files_of(path))) > MAX_FILE_BYTES:
        raise InputError(f"it has {format_bytes(size)}; the limit is {format_bytes(MAX_FILE_BYTES)}")
    try:
        if path.is_dir() or path.suffix.lower() == ".parquet":
            return _tidy(*_read_parquet(path)), True
        row, separator, header = _find_header(path, label)
        return _tidy(_read_csv(path, row, separator, header), header), separator == ","
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"a quote may have been left open ({error})") from error
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"it cannot be read: {error}") from error


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        limits = f"{MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns"
        raise InputError(f"it has {rows:,} or more rows of {columns:,} columns; the limits are {limits}")


def _read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    dataset = pyarrow.dataset.dataset(path, format="parquet")
    _check_size(dataset.count_rows(), len(dataset.schema))
    for field in dataset.schema:
        if pyarrow.types.is_nested(field.type):
            raise InputError(f"column '{field.name}' holds {field.type}; give each value a column of its own")
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame.columns)])
    return _as_text(frame)


def _as_text(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    names = [str(name) for name in frame.columns]
    return frame.astype(TEXT).set_axis(pd.RangeIndex(1, len(frame) + 1)), names


def read_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A data frame's cells, with every row kept."""
    cells, names = _as_text(frame)
    stripped: pd.DataFrame = cells.fillna("").apply(lambda column: column.str.strip())
    return stripped.set_axis(names, axis=1)


def _find_header(path: Path, label: str) -> tuple[int, str, list[str]]:
    """Returns the header's row number, separator and cells.

    The header is the row near the top that names the label and has the most cells, under any separator.
    """
    rows = []
    for separator in ",;\t|":
        # Under the wrong separator, a wide row is one cell that is too long.
        with _open(path) as file, suppress(csv.Error):
            for number, cells in enumerate(itertools.islice(_records(file, separator), TITLE_ROWS), 1):
                rows.append((number, separator, cells))
    rows.sort(key=lambda row: -sum(bool(cell.strip()) for cell in row[2]))
    if not rows or not any(rows[0][2]):
        raise InputError("it is empty")
    for row in rows:
        if column_key(label) in map(column_key, row[2]):
            return row
    raise no_such_column(label, [cell.strip() for cell in rows[0][2]])


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def _records(file: TextIO, separator: str) -> Iterator[list[str]]:
    return csv.reader(file, delimiter=separator, skipinitialspace=True)


def _check_rows(file: TextIO, header_row: int, separator: str, header: list[str]) -> None:
    """Refuses what pandas would silently misread: a row with the wrong cell count, or a zero byte."""
    named = max(place for place, name in enumerate(header, 1) if name.strip())
    for number, cells in enumerate(_records(file, separator), 1):
        _check_size(number, len(header))
        if "\0" in "".join(cells):
            raise InputError(f"row {number} holds a zero byte, so the file is damaged or not text")
        misfit = cells if len(cells) < named else cells[len(header) :]
        if number > header_row and any(map(str.strip, misfit)):
            raise InputError(
                f"row {number} ('{separator.join(cells):.40}') has {len(cells)} cells and the header "
                f"{named}. Give every column a cell, even an empty one; quote values that hold "
                f"{separator!r}; delete notes"
            )


def _read_csv(path: Path, header_row: int, separator: str, header: list[str]) -> pd.DataFrame:
    with _open(path) as file:
        _check_rows(file, header_row, separator, header)
        file.seek(0)
        for _ in itertools.islice(_records(file, separator), header_row - 1):
            pass  # pandas' skiprows counts a quoted title differently
        frame = pd.read_csv(
            file,
            sep=separator,
            header=None,
            usecols=range(len(header)),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    return frame.set_axis(frame.index + header_row).iloc[1:]


def _tidy(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    names = [" ".join(name.split()) for name in header]
    cells = pd.DataFrame({place: frame.iloc[:, place].fillna("").str.strip() for place in range(len(names))})
    repeats_header = (cells == names).all(axis=1)  # where files were joined end to end
    cells = cells[(cells != "").any(axis=1) & ~repeats_header]
    if cells.empty:
        raise InputError("it has no rows below the header")
    _refuse_footer(cells)
    kept: dict[str, int] = {}
    for place, name in enumerate(names):
        if re.fullmatch(r"(Unnamed: \d+)?", name):
            row_names = place == 0 and cells[place].is_unique  # as pandas and R write them
            if not row_names and (cells[place] != "").any():
                raise InputError(f"column {place + 1} has values but no name in the header")
        elif kept.setdefault(column_key(name), place) != place:
            raise InputError(f"two columns are called '{name}'; rename one")
    return cells[list(kept.values())].set_axis([names[place] for place in kept.values()], axis=1)


def _refuse_footer(cells: pd.DataFrame) -> None:
    """Refuses a note or a total under the table, which would otherwise be read as a sample."""
    last = cells.iloc[-1]
    filled = last[last != ""]
    place, text = filled.index[0], filled.iloc[0]
    is_note = len(filled) == 1 < len(last) and place == 0
    if (is_note or _SUMMARY.fullmatch(text)) and (cells[place] == text).sum() == 1:
        raise InputError(
            f"row {last.name} ('{text:.60}') looks like a note or a total, not a sample; delete it"
        )
