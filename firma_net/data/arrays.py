"""Named arrays from an .npz file or from memory. They are validated, but not scaled."""

import difflib
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from firma_net.data import labels
from firma_net.data.datasets import RandomDatasets
from firma_net.data.pool import MAX_BYTES, PooledData, Samples, number_classes, number_owners
from firma_net.data.shards import TaskName
from firma_net.errors import InputError
from firma_net.units import format_bytes

KEYS = ("x_train", "y_train", "x_test", "y_test", "client_train", "client_test")
# The key of a model's keyword arguments, which are stacked along each sample's first axis.
INPUT_NAMES = "input_names"


def standard_keys(names: Collection[str], where: str) -> dict[str, str]:
    """Maps each standard key to its name in `names`. Others are ignored, unless they look like a typo."""
    found: dict[str, str] = {}
    for name in names:
        key = name.lower().removesuffix(".npy")
        if key in (*KEYS, INPUT_NAMES) and found.setdefault(key, name) != name:
            raise InputError(f"{where} holds {key} twice: as '{found[key]}' and as '{name}'")
    absent = [key for key in KEYS if key not in found]
    for name in sorted(set(names) - set(found.values())):
        if close := difflib.get_close_matches(name.lower().removesuffix(".npy"), absent, n=1, cutoff=0.75):
            raise InputError(f"{where} holds '{name.removesuffix('.npy')}'; did you mean '{close[0]}'?")
    parts = {"train"} | {key.partition("_")[2] for key in found}
    kinds = {"x"} | {key.partition("_")[0] for key in found}
    expected = {f"{kind}_{part}" for kind in kinds for part in parts} - {"client_test"}
    if lacking := [key for key in absent if key in expected]:
        held = ", ".join(name.removesuffix(".npy") for name in list(names)[:10]) or "nothing"
        raise InputError(f"{where} lacks {', '.join(lacking)}; it holds {held}")
    return found


class Arrays:
    """Arrays under the names in KEYS, whose shapes are known before they are read."""

    def __init__(self, where: str, shapes: dict[str, tuple[int, ...]]) -> None:
        self.where, self.shapes = where, shapes
        self.datasets: RandomDatasets | None = None
        self._has_input_names = shapes.pop(INPUT_NAMES, None) is not None
        self.parts = ("train", "test") if "x_test" in shapes else ("train",)
        for key, shape in shapes.items():
            x = f"x_{key.partition('_')[2]}"
            if not shape or 0 in shape:
                raise InputError(f"{where}: {key} has shape {shape}, so it holds no samples")
            if shape[:1] != shapes[x][:1]:
                raise InputError(f"{where}: {key} has shape {shape} and {x} has {shapes[x]}: the rows differ")
        train, test = shapes["x_train"][1:], shapes[f"x_{self.parts[-1]}"][1:]
        if train != test:
            raise InputError(f"{where}: a sample has shape {train} in x_train, but {test} in x_test")
        self.sample_shape = train or (1,)

    def read(self, key: str) -> NDArray[Any]:
        raise NotImplementedError

    def owners(self) -> tuple[tuple[str, ...], list[NDArray[np.int64]]]:
        """The clients' names, and the owner of each training row and, unless they are central, test row."""
        names, owner = number_owners(self._joined("client"), self.where)
        owners = self._split(owner)[: 1 + ("client_test" in self.shapes)]
        if not (sizes := np.bincount(owners[0], minlength=len(names))).all():
            raise InputError(
                f"{self.where}: client '{names[sizes.argmin()]}' has no train rows; every client needs one"
            )
        return names, owners

    def pool(self, features: bool, task: TaskName) -> PooledData:
        classes, ys, targets = self._labels(task)
        names, owners = self.owners() if "client_train" in self.shapes else (None, [])
        xs = self._features() if features or task == "next-token" else []
        origins = [np.arange(self.shapes["x_train"][0])] if self.datasets else []
        train, *test = (
            Samples(x=x, y=y, owner=owner, target=target, origin=origin)
            for y, x, owner, target, origin in zip_longest(ys, xs, owners, targets, origins)
        )
        # uint8 features stay uint8 in memory. With a scale of 1, the model gets the same values as floats.
        as_bytes = train.x is not None and train.x.dtype == np.uint8
        scale, shift = (np.ones(1, np.float32), np.zeros(1, np.float32)) if as_bytes else (None, None)
        return PooledData(
            classes=classes,
            sample_shape=self.sample_shape,
            train=train,
            test=test[0] if test else None,
            names=names,
            scale=scale,
            shift=shift,
            input_names=tuple(self.read(INPUT_NAMES).tolist()) if self._has_input_names else (),
        )

    def _labels(self, task: TaskName) -> tuple[tuple[str, ...], list[NDArray[Any]], list[NDArray[Any]]]:
        """The classes, and for each part its rows' classes and any targets."""
        if task == "next-token":
            zeros = [np.zeros(self.shapes[f"x_{part}"][0], np.int64) for part in self.parts]
            return (
                labels.TEXT,
                zeros,
                [self.read(key) for key in KEYS if key[0] == "y" and key in self.shapes],
            )
        if "y_train" not in self.shapes:
            raise InputError(f"{self.where} lacks {', '.join(f'y_{part}' for part in self.parts)}")
        if task == "regression":
            target = self._joined("y", whole=False)
            if target.dtype.kind in "US":
                raise InputError(f"{self.where}: its labels are text, and a regression needs numbers")
            classes, y = labels.number_strata(target := target.astype(np.float64), self.where)
            return classes, self._split(y), self._split(target)
        classes, y = number_classes(self._joined("y"), self.where)
        return classes, self._split(y), []

    def _split(self, joined: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(joined, [self.shapes["x_train"][0]])[: len(self.parts)]

    def _joined(self, kind: str, *, whole: bool = True) -> NDArray[Any]:
        """The labels (`y`) or the owners (`client`) of the training and test rows, concatenated."""
        arrays = {
            key: self.read(key).ravel() for key in (f"{kind}_train", f"{kind}_test") if key in self.shapes
        }
        for key, array in arrays.items():
            if (shape := self.shapes[key])[1:] not in ((), (1,)):
                hint = " (for one-hot labels, take argmax)" if kind == "y" else ""
                raise InputError(f"{self.where}: {key} has shape {shape}; expected one value a row{hint}")
            if array.dtype.kind not in "biufUS":
                raise InputError(f"{self.where}: {key} holds {array.dtype}; expected whole numbers or text")
            if (
                array.dtype.kind == "f"
                and (odd := ~np.isfinite(array) | (whole & (array != np.round(array)))).any()
            ):
                expected = "whole numbers or text" if whole else "finite numbers"
                hint = " (for measurements, use `task: regression`)" if kind == "y" and whole else ""
                raise InputError(
                    f"{self.where}: {key}[{odd.argmax()}] is {array[odd.argmax()]}; expected {expected}{hint}"
                )
        if len({array.dtype.kind in "US" for array in arrays.values()}) > 1:
            raise InputError(f"{self.where}: of {' and '.join(arrays)}, one holds text and one numbers")
        return np.concatenate(list(arrays.values()))

    def _features(self) -> list[NDArray[Any]]:
        xs = {f"x_{part}": self.read(f"x_{part}") for part in self.parts}
        for key, x in xs.items():
            if x.dtype.kind not in "biuf":
                raise InputError(f"{self.where}: {key} holds {x.dtype}; expected real numbers")
        common = np.result_type(*xs.values())
        whole = np.uint8 if np.can_cast(common, np.uint8) else np.int64
        dtype = whole if np.can_cast(common, np.int64) else np.float32
        features = []
        for key, x in xs.items():
            with np.errstate(over="ignore"):
                x = np.ascontiguousarray(x, dtype).reshape(len(x), *self.sample_shape)
            if not np.isfinite([x.min(), x.max()]).all():
                row = np.isfinite(x).reshape(len(x), -1).all(axis=1).argmin()
                raise InputError(
                    f"{self.where}: {key}[{row}] holds NaN, infinity or a number too large for float32; "
                    "fill such values in, or give the data as a table, where missing values are handled"
                )
            features.append(x)
        return features


class ArraysInMemory(Arrays):
    WHERE = "data.source"

    def __init__(self, arrays: Mapping[str, NDArray[Any]], datasets: RandomDatasets | None = None) -> None:
        self._arrays = {key: arrays[name] for key, name in standard_keys(arrays, self.WHERE).items()}
        super().__init__(self.WHERE, {key: array.shape for key, array in self._arrays.items()})
        self.datasets = datasets

    def __repr__(self) -> str:
        return f"arrays in memory, x_train of shape {self.shapes['x_train']}"

    def read(self, key: str) -> NDArray[Any]:
        return self._arrays[key]

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **self._arrays)  # type: ignore[arg-type]


class NpzFile(Arrays):
    def __init__(self, path: Path) -> None:
        self._path = path
        shapes, size = {}, 0
        with self._open() as archive:
            self._members = standard_keys(archive.namelist(), str(path))
            for key, name in self._members.items():
                with archive.open(name) as member:
                    if npy.read_magic(member) == (1, 0):
                        shape, _, dtype = npy.read_array_header_1_0(member)
                    else:
                        shape, _, dtype = npy.read_array_header_2_0(member)
                if dtype.hasobject:
                    raise InputError(
                        f"{path}: {key} holds Python objects, which only pickle could read; "
                        "save it as numbers or text, with .astype(float) or .astype(str)"
                    )
                shapes[key] = shape
                size += math.prod(shape) * max(dtype.itemsize, 1 if key.startswith("x") else 8)
        if size > MAX_BYTES:
            raise InputError(
                f"{path} unpacks to {format_bytes(size)}; the limit is {format_bytes(MAX_BYTES)}"
            )
        super().__init__(str(path), shapes)

    def read(self, key: str) -> NDArray[Any]:
        with self._open() as archive, archive.open(self._members[key]) as member:
            return npy.read_array(member, allow_pickle=False)

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except InputError:
            raise
        except (
            OSError,
            EOFError,
            ValueError,
            RuntimeError,
            MemoryError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise InputError(f"{self._path} cannot be read as a file from numpy.savez: {error}") from error
