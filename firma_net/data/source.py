"""Resolves `data.source` to a named set, a file, a table for each site, or arrays in memory."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from firma_net.data.arrays import Arrays, ArraysInMemory, NpzFile
from firma_net.data.images import IMAGE_SETS
from firma_net.data.memory import gather_arrays
from firma_net.settings import nearest, resolve_path

DIGITS = "digits"
NAMED_SETS = (DIGITS, *IMAGE_SETS)
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
SAVED_ARRAYS = "data.npz"  # the file to which a run folder saves data from memory


def _read_source(value: object, info: ValidationInfo) -> str | Path | dict[str, Path] | ArraysInMemory | None:
    """A mapping of paths holds one table for each site."""
    if value is None or isinstance(value, ArraysInMemory):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(each, str | Path) for each in value):
        return _by_stem([table_file(each, info) for each in value])
    if isinstance(value, Mapping):
        if not value or not all(isinstance(each, str | Path) for each in value.values()):
            return gather_arrays(value)
        return _site_files({str(site): table_file(file, info) for site, file in value.items()})
    if not isinstance(value, str | Path):
        raise ValueError(f"expected {', '.join(NAMED_SETS)}, files, or from Python {{'train': …, 'test': …}}")
    if (name := str(value).strip().lower()) in NAMED_SETS:
        return name
    if (path := _located(value, info)).is_dir():
        return _folder_source(path)
    if Path(name).suffix not in (".npz", *TABLE_SUFFIXES):
        hint = "" if Path(name).suffix else f"; {nearest(name, NAMED_SETS)}"
        kinds = f"a named set, a folder, or a file ending in .npz, {', '.join(TABLE_SUFFIXES)}"
        raise ValueError(f"expected {kinds}{hint}")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    arrays_of(path)  # an .npz file's keys and shapes are checked here, once
    return path


def _located(value: str | Path, info: ValidationInfo) -> Path:
    """A symbolic link is not resolved, since its suffix gives the format."""
    return resolve_path(Path(value).parent, info) / Path(value).name


def table_file(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not is_table(path := _located(value, info)):
        raise ValueError(f"expected a file ending in {', '.join(TABLE_SUFFIXES)}, not {value}")
    if not path.exists():
        raise ValueError(f"there is no file {path}")
    return path


def _folder_source(folder: Path) -> Path | dict[str, Path]:
    """The parts of a Parquet data set are one table. Other files are one for each site."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_", "~")))
    is_in_parts = any(re.match(r".+=|part[-._]?\d|[\da-f]{32}-", entry.name) for entry in entries)
    if (is_in_parts or folder.suffix == ".parquet") and any(folder.rglob("*.parquet")):
        return folder
    if not (files := [entry for entry in entries if entry.is_file() and is_table(entry)]):
        raise ValueError(f"{folder} holds no file ending in {', '.join(TABLE_SUFFIXES)}")
    return _by_stem(files)


def _by_stem(files: list[Path]) -> dict[str, Path]:
    if len(sites := {file.stem: file for file in files}) < len(files):
        raise ValueError("two of these files would give one site's name; write {site: file, …}")
    return _site_files(sites)


def _site_files(sites: dict[str, Path]) -> dict[str, Path]:
    if {"train", "test"} & {name.lower() for name in sites}:
        raise ValueError("give the training rows' files as `source`, and the test rows' as `data.test`")
    return sites


def _write_source(source: object) -> object:
    if isinstance(source, dict):
        return {site: str(file) for site, file in source.items()}
    return SAVED_ARRAYS if isinstance(source, ArraysInMemory) else source and str(source)


def is_table(source: object) -> bool:
    if isinstance(source, Path):
        return source.suffix.lower() in TABLE_SUFFIXES or source.is_dir()
    return isinstance(source, dict)


def arrays_of(source: object) -> Arrays | None:
    if isinstance(source, Path) and not is_table(source):
        return NpzFile(source)
    return source if isinstance(source, ArraysInMemory) else None


DataSource = Annotated[
    Any,
    PlainValidator(_read_source),
    PlainSerializer(_write_source, when_used="json"),
    WithJsonSchema({"type": ["string", "array", "object"], "examples": list(NAMED_SETS)}),
]
