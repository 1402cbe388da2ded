"""Converts data from Python, as arrays or map-style Datasets, to the named arrays of an .npz file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.arrays import INPUT_NAMES, ArraysInMemory
from firma_net.data.datasets import RandomDatasets
from firma_net.streams import seeded_globals

LabelledArrays = tuple[NDArray[Any], NDArray[Any] | None]
LABEL_KEYS = ("labels", "label")  # of an item that is a dict, as in Hugging Face's data sets


def gather_arrays(source: Mapping[Any, Any]) -> ArraysInMemory:
    given, reader = {str(key): value for key, value in source.items() if value is not None}, _Reader()
    arrays = {}
    if "train" not in given:
        for key in sorted(given, reverse=True):  # x_train before x_test
            is_input = key.lower().startswith("x")
            arrays[key] = reader.inputs(given[key], key) if is_input else _array(given[key], key)
        return ArraysInMemory(arrays | reader.input_names)
    if unknown := given.keys() - {"train", "test"}:
        raise ValueError(f"beside 'train' there can only be 'test', not '{min(unknown)}'")
    for part, data in sorted(given.items(), reverse=True):  # train first
        clients = _by_client(data)
        by_place = {f"{part}[{name!r}]": own for name, own in clients.items()} if clients else {part: data}
        xs, ys = zip(*(reader.pair(own, where) for where, own in by_place.items()), strict=True)
        if len(shapes := {x.shape[1:] for x in xs}) > 1:
            raise ValueError(f"the clients' samples in {part} differ in shape: {sorted(shapes)}")
        if len({None if y is None else y.dtype.kind in "US" for y in ys}) > 1:
            raise ValueError(f"some clients' labels in {part} are text, and some numbers or absent")
        arrays[f"x_{part}"] = np.concatenate(xs) if clients else xs[0]
        if ys[0] is not None:
            arrays[f"y_{part}"] = np.concatenate(ys)
        if clients:
            arrays[f"client_{part}"] = np.repeat(list(map(str, clients)), [len(x) for x in xs])
        if part == "train":
            sources = [
                own if _is_dataset(own) else _Rows(x) for own, x in zip(by_place.values(), xs, strict=True)
            ]
            datasets = RandomDatasets(sources, reader.sample)
    if "client_test" in arrays and "client_train" not in arrays:
        raise ValueError("test is given for each client, so train must be too")
    is_random = datasets.differ_from(arrays["x_train"])
    return ArraysInMemory(arrays | reader.input_names, datasets if is_random else None)


class _Rows:
    """An array of inputs as a Dataset."""

    def __init__(self, x: NDArray[Any]) -> None:
        self._x = x

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, row: int) -> tuple[NDArray[Any], None]:
        return self._x[row], None


class _Reader:
    """Data frames are matched to the first one by their columns' names, and dicts by their keys."""

    def __init__(self) -> None:
        self._columns: list[Any] = []
        self._keys: list[str] = []

    @property
    def input_names(self) -> dict[str, NDArray[Any]]:
        return {INPUT_NAMES: np.array(self._keys)} if self._keys else {}

    def inputs(self, x: Any, where: str, axis: int = 1) -> NDArray[Any]:
        """A dict's values are stacked along `axis`."""
        if not isinstance(x, Mapping):
            return _array(_in_column_order(x, self._columns, where), where)
        keys = sorted(set(x) - set(LABEL_KEYS))
        self._keys = self._keys or keys
        arrays = [_array(x[key], f"{where}['{key}']") for key in keys]
        if keys != self._keys or len({(array.shape, array.dtype.kind == "f") for array in arrays}) != 1:
            raise ValueError(
                f"{where}: every sample needs the inputs {', '.join(self._keys)}, all of one shape and "
                "either all whole numbers or all floats; pad texts to one length"
            )
        return np.stack(arrays, axis)

    def sample(self, item: Any, where: str = "train") -> NDArray[Any]:
        return self.inputs(item if isinstance(item, Mapping) else item[0], where, axis=0)

    def pair(self, data: Any, where: str) -> LabelledArrays:
        if _is_dataset(data):
            with seeded_globals(0):
                items = [data[index] for index in range(len(data))]
            if not all(
                isinstance(i, Mapping) or (isinstance(i, list | tuple) and len(i) == 2) for i in items
            ):
                raise ValueError(f"every item of the Dataset {where} must be a pair (x, y), or a dict")
            ys = [_labels_in(item) if isinstance(item, Mapping) else item[1] for item in items]
            labelled = any(y is not None for y in ys)
            data = (
                [self.sample(item, where) for item in items],
                [_array(y, where) for y in ys] if labelled else None,
            )
        elif _is_inputs(data):
            data = data, _labels_in(data)
        elif hasattr(data, "__array__"):  # tokens, which are their own labels
            data = data, None
        if not isinstance(data, list | tuple) or len(data) != 2:
            raise ValueError(
                f"{where} must be a pair (x, y) or a Dataset with a length, such as a DataLoader's .dataset; "
                "or a list or mapping of those, one for each client"
            )
        x = np.atleast_1d(self.inputs(data[0], where))
        y = None if data[1] is None else np.atleast_1d(_array(data[1], where))
        if not len(x) or (y is not None and len(x) != len(y)):
            labels = 0 if y is None else len(y)
            raise ValueError(
                f"{where} has {len(x):,} samples and {labels:,} labels; expected equal counts above zero"
            )
        return x, y


def _labels_in(inputs: Mapping[str, Any]) -> Any:
    return next((inputs[key] for key in LABEL_KEYS if key in inputs), None)


def _is_inputs(data: object) -> bool:
    """Whether a mapping is a tokenizer's output, and not one from clients to their data."""
    return isinstance(data, Mapping) and "input_ids" in data


def _is_pair(data: object) -> bool:
    """Whether `data` is (x, y), of one sample or of many, rather than two labels."""
    return (
        isinstance(data, list | tuple)
        and len(data) == 2
        and np.iterable(data[0])
        and not np.isscalar(data[0])
    )


def _is_dataset(data: object) -> bool:
    if isinstance(data, list | tuple):  # a plain list of samples, each with its one label
        if data and _is_inputs(data[-1]):
            return np.ndim(data[-1]["input_ids"]) == 1
        return bool(data) and _is_pair(data[-1]) and (np.isscalar(y := data[-1][1]) or not np.iterable(y))
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return indexed and not (hasattr(data, "__array__") or isinstance(data, str | Mapping))


def _by_client(data: object) -> Mapping[Any, object] | None:
    """Each client's data by name, or None if `data` is pooled."""
    if isinstance(data, Mapping):
        return data if data and not _is_inputs(data) else None
    if not isinstance(data, list | tuple) or not data or _is_dataset(data):
        return None
    # (x, y) and [client 0, client 1] both have two items, but only a client's item is a pair or a Dataset.
    return (
        dict(enumerate(data)) if _is_dataset(data[-1]) or _is_pair(data[-1]) or _is_inputs(data[-1]) else None
    )


def _in_column_order(x: Any, columns: list[Any], where: str) -> Any:
    """Data frames are matched by their columns' names. The first one fills `columns`."""
    if not hasattr(x, "columns"):
        return x
    own = list(x.columns)
    if not columns:
        columns += own
    if own == columns:
        return x
    if differing := set(own) ^ set(columns):
        name = min(map(str, differing))
        raise ValueError(
            f"{where} and the first data frame must have the same columns, but only one has '{name}'"
        )
    if len(set(own)) < max(len(own), len(columns)):
        raise ValueError(
            f"{where} cannot be matched with the first data frame, since a column's name repeats"
        )
    return x[columns]


def _array(value: Any, where: str) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a tensor, perhaps with a gradient, on a GPU, or of a type that NumPy lacks
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    try:
        array = np.asarray(value)
        if array.dtype.hasobject:  # as pandas gives text and columns of mixed types
            is_text = all(isinstance(item, str) for item in array.flat)
            array = array.astype(str if is_text else float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{where} must be numbers or text, with samples of one shape: {error}") from error
    return array
