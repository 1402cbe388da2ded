"""The form into which every source is read, before the test split, subsampling and partitioning."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Rows
from firma_net.errors import InputError
from firma_net.settings import SERVER

MAX_BYTES = 8 * 10**9  # of a source once unpacked


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any] | None
    y: NDArray[np.int64]
    owner: NDArray[np.int64] | None = None  # indexes PooledData.names
    target: NDArray[Any] | None = None
    origin: Rows | None = None  # each row's place in a Dataset whose transforms are random

    def take(self, rows: Rows) -> "Samples":
        taken: dict[str, Any] = {
            name: None if array is None else array[rows] for name, array in vars(self).items()
        }
        return Samples(**taken)


@dataclass(frozen=True)
class PooledData:
    classes: tuple[str, ...]
    sample_shape: tuple[int, ...]
    train: Samples
    test: Samples | None = None  # None until it has been held out
    names: tuple[str, ...] | None = None
    scale: NDArray[np.float32] | None = None
    shift: NDArray[np.float32] | None = None
    vocabulary: int = 0
    input_names: tuple[str, ...] = ()
    encoding: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()


def _natural_order(name: str) -> tuple[list[str], str]:
    """Sorts 'site 2' before 'Site 10'."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())], name


def number_values(values: NDArray[Any], where: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """Label-encodes `values`: returns the distinct ones as sorted names, and each value's index."""
    distinct, codes = np.unique(values, return_inverse=True)
    if values.dtype.kind not in "US":
        return tuple(str(value).removesuffix(".0") for value in distinct.tolist()), codes
    names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in distinct.tolist()]
    for name in names:
        if not name or name != name.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
            raise InputError(
                f"{where}: {name!r:.60} is empty, padded or holds a control character; rename it"
            )
    order = sorted(range(len(names)), key=lambda index: _natural_order(names[index]))
    return tuple(names[index] for index in order), np.argsort(order)[codes]


def number_classes(labels: NDArray[Any], where: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    classes, y = number_values(labels, where)
    if len(classes) < 2:
        raise InputError(f"{where}: every label is '{classes[0]}'; at least two classes are needed")
    if len(classes) > max(20, len(y) / 2):
        raise InputError(
            f"{where}: {len(classes):,} distinct labels in {len(y):,} rows look like ids or measurements; "
            "group them first, or use `task: regression`"
        )
    return classes, y


def number_owners(owners: NDArray[Any], where: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    names, owner = number_values(owners, where)
    for name in names:
        if name.lower() == SERVER:
            raise InputError(
                f"{where}: a client may not be called '{name}', which is the server's name; rename it"
            )
    return names, owner
