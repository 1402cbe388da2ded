"""Converts data from Python, as arrays or map-style Datasets, to the named arrays of an .npz file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.arrays import ArraysInMemory

LabelledArrays = tuple[NDArray[Any], NDArray[Any]]


def gather_arrays(source: Mapping[Any, Any]) -> ArraysInMemory:
    given = {str(key): value for key, value in source.items() if value is not None}
    columns: list[Any] = []  # of the first data frame
    if "train" not in given:
        for key in sorted(
            (key for key in given if key.lower().startswith("x")), reverse=True
        ):  # x_train first
            given[key] = _in_column_order(given[key], columns, key)
        return ArraysInMemory({key: _array(value, key) for key, value in given.items()})
    if unknown := given.keys() - {"train", "test"}:
        raise ValueError(f"beside 'train' there can only be 'test', not '{min(unknown)}'")
    arrays = {}
    for part, data in sorted(given.items(), reverse=True):  # train first
        if (clients := _by_client(data)) is None:
            arrays[f"x_{part}"], arrays[f"y_{part}"] = _pair(data, columns, part)
            continue
        pairs = [_pair(own, columns, f"{part}[{name!r}]") for name, own in clients.items()]
        if len(shapes := {x.shape[1:] for x, _ in pairs}) > 1:
            raise ValueError(f"the clients' samples in {part} differ in shape: {sorted(shapes)}")
        if len({y.dtype.kind in "US" for _, y in pairs}) > 1:
            raise ValueError(f"some clients' labels in {part} are text, and some numbers")
        arrays[f"x_{part}"], arrays[f"y_{part}"] = map(np.concatenate, zip(*pairs, strict=True))
        arrays[f"client_{part}"] = np.repeat(list(map(str, clients)), [len(y) for _, y in pairs])
    if "test" in given and ("client_train" in arrays) != ("client_test" in arrays):
        raise ValueError(
            "train and test must both be pooled or both be given per client, since a client is scored on its "
            "own test data; or leave test out, and a share of each client's samples is held out"
        )
    return ArraysInMemory(arrays)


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
        return bool(data) and _is_pair(data[-1]) and (np.isscalar(y := data[-1][1]) or not np.iterable(y))
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return indexed and not (hasattr(data, "__array__") or isinstance(data, str | Mapping))


def _by_client(data: object) -> Mapping[Any, object] | None:
    """Each client's data by name, or None if `data` is pooled."""
    if isinstance(data, Mapping):
        return data or None
    if not isinstance(data, list | tuple) or not data or _is_dataset(data):
        return None
    # (x, y) and [client 0, client 1] both have two items, but only a client's item is a pair or a Dataset.
    return dict(enumerate(data)) if _is_dataset(data[-1]) or _is_pair(data[-1]) else None


def _pair(data: Any, columns: list[Any], where: str) -> LabelledArrays:
    if _is_dataset(data):
        items = [data[index] for index in range(len(data))]
        if not all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
            raise ValueError(f"every item of the Dataset {where} must be a pair (x, y)")
        data = [[_array(item[side], where) for item in items] for side in (0, 1)]
    if not isinstance(data, list | tuple) or len(data) != 2:
        raise ValueError(
            f"{where} must be a pair (x, y) or a Dataset with a length, such as a DataLoader's .dataset; "
            "or a list or mapping of those, one for each client"
        )
    x = np.atleast_1d(_array(_in_column_order(data[0], columns, where), where))
    y = np.atleast_1d(_array(data[1], where))
    if len(x) != len(y) or not len(x):
        raise ValueError(
            f"{where} has {len(x):,} samples and {len(y):,} labels; expected equal counts above zero"
        )
    return x, y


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
