"""Reads the rows and numbers of a trace file. Each row keeps its line number, for error messages."""

import csv
import math
import re
from pathlib import Path

from firma_net.errors import InputError

MAX_BYTES = 100 * 10**6

NumberedRow = tuple[int, list[str]]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the {MAX_BYTES // 10**6} MB that a trace may have")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_rows(path: Path) -> list[NumberedRow]:
    """Splits lines at tabs, semicolons, commas, bars or spaces. Blank lines and `#` comments are skipped."""
    numbered = enumerate(read_text(path).splitlines(), 1)
    lines = [(number, line) for number, line in numbered if line.strip(' \t,;"')[:1] not in ("", "#")]
    if not lines:
        raise InputError(f"{path} is empty")
    sample = lines[len(lines) // 2][1].strip()
    delimiter = next((mark for mark in "\t;,|" if mark in sample), None)
    if delimiter is None or (delimiter == "," and re.fullmatch(r"\d+(,\d+)?( +\d+(,\d+)?)+", sample)):
        return [(number, line.split()) for number, line in lines]
    try:
        cells = csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True)
        return [(lines[cells.line_num - 1][0], [cell.strip() for cell in row]) for row in cells]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None


def is_number(cell: str) -> bool:
    return re.match(r"[-+]?\.?\d[\d.,eE+-]*$", cell) is not None


def read_number(cell: object, path: Path, where: str) -> float:
    try:
        number = float(str(cell))
    except ValueError:
        number = math.nan
    if 0 <= number < math.inf:
        return number
    hint = "; write decimals with a point, and no separators" if "," in str(cell) else ""
    raise InputError(f"{path}, {where}: expected a number of zero or more, found '{str(cell)[:40]}'{hint}")
