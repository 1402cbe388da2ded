"""Reads the rows and numbers of a trace file. Each row keeps its line number, for error messages."""

import csv
import math
import re
from pathlib import Path

from firma_net.errors import InputError
from firma_net.units import Dimension

MAX_BYTES = 100 * 10**6

# A spreadsheet's error, such as #REF!, is no comment.
_SKIPPED = re.compile(r"""[ \t,;"]*($|#(?!N/A\b|[A-Z/0]+[!?]))""")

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
    lines = [(number, line) for number, line in numbered if not _SKIPPED.match(line)]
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


def split_heading(heading: str, names: str, dimension: Dimension) -> tuple[bool, float | None]:
    """Whether a column's heading is one of `names`, a unit, or both, and the size of the unit that it states.

    `names` is a pattern. The forms are `time`, `ms`, `time_ms` and `time (ms)`, and no others.
    """
    match = re.fullmatch(
        rf"(?i:(?P<name>{names})(?![a-z]))?[ _]*[(\[]?(?P<unit>.*?)[)\]]?", heading.strip(), re.DOTALL
    )
    assert match
    unit = re.sub("(?i)[ _]per[ _]sec(ond)?$|(?<=.)_s$", "/s", match["unit"])
    try:
        return True, dimension.parse(f"1 {dimension.read_unit(unit)}")
    except ValueError:
        return bool(match["name"]) and not unit, None


def column_unit(
    path: Path, heading: str, stated: float | None, key: str, given: str | None, dimension: Dimension
) -> float:
    """The size of a column's unit: `stated` by its heading, or `given` in the scenario under `key`."""
    size = dimension.parse(f"1 {given}") if given else stated
    if size is None:
        raise InputError(
            f"{path}: the heading '{heading[:60]}' states no known unit; give one beside the file's name, "
            f"as in `{key}: {dimension.written_in[len(dimension.written_in) > 2]}`"
        )
    if stated not in (None, size):
        raise InputError(f"{path}: the heading '{heading[:60]}' contradicts `{key}: {given}`")
    return size
