"""Turns a table into labels, sites and features. Imputation, scaling and one-hot use training rows only."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firma_net.data.columns import MISSING, MISSING_FEATURE, Column
from firma_net.data.pool import MAX_BYTES, PooledData, Samples, number_classes, number_owners, number_values
from firma_net.data.settings import DataSettings
from firma_net.data.shards import Rows
from firma_net.data.sheet import column_key, no_such_column, read_sheet
from firma_net.errors import InputError
from firma_net.units import format_bytes

MAX_NUMERIC_CLASSES = 20  # a label with more distinct numbers is taken for a measurement

Feature = NDArray[np.float64] | NDArray[np.int64]  # numbers with NaN, or categories with -1, for missing


class TabularData:
    """A parsed table. `pool` holds row numbers as its samples, and `encode` replaces them with features."""

    def __init__(self, settings: DataSettings) -> None:
        self._settings = settings
        try:
            self._read()
        except InputError as error:
            raise InputError(f"{settings.source}: {error}") from error

    def _read(self) -> None:
        settings = self._settings
        assert settings.label is not None
        self._cells, point_format = read_sheet(settings.source, settings.label)
        self._names = {column_key(name): name for name in self._cells.columns}
        self._categorical = set(map(self._find, settings.categorical or ()))
        self._missing = tuple(mark.strip().lower().replace(",", ".") for mark in settings.missing or ())
        label = self._find(settings.label)
        site = None if settings.client_column is None else self._find(settings.client_column)
        ignored = set(map(self._find, settings.ignore or ()))
        if label == site or ignored & {label, site, *self._categorical}:
            twice = label if label == site else min(ignored & {label, site or label, *self._categorical})
            raise InputError(f"column '{twice}' is given two roles; name it under one key only")

        # Features are sorted by name, so that the order of the columns does not matter.
        others = [name for _, name in sorted(self._names.items()) if name not in {label, site, *ignored}]
        columns = [Column(self._cells[name], MISSING + MISSING_FEATURE + self._missing) for name in others]
        if not (columns := [column for column in columns if len(column.values)]):
            raise InputError("it has no column to learn from")
        shown = {min(column.marks) for column in columns if len(column.marks) == 1}
        if point_format:
            shown.add(".")
        self._usual_mark = min(shown) if len(shown) == 1 else None

        classes, y = number_classes(self._labels(label), f"column '{label}'")
        names, owner = None, None
        if site is not None:
            names, owner = number_owners(self._categories(self._complete(site, "site")), f"column '{site}'")
        self._features = [self._feature(column) for column in columns]
        self.pool = PooledData(classes, (), Samples(np.arange(len(y)), y, owner), names=names)

    def _find(self, name: str) -> str:
        if column_key(name) not in self._names:
            raise no_such_column(name, list(self._names.values()))
        return self._names[column_key(name)]

    def _complete(self, name: str, role: str) -> Column:
        """A column in which no value may be missing."""
        column = Column(self._cells[name], ("",) if name in self._categorical else MISSING + self._missing)
        if len(rows := column.rows[column.codes < 0]):
            mark = self._cells[name][rows[0]]
            hint = f", or list the column under data.categorical if '{mark}' is a {role}" if mark else ""
            listed = ", ".join(map(str, rows[:5])) + (f" and {len(rows) - 5:,} more" if len(rows) > 5 else "")
            raise InputError(f"column '{name}' has no {role} in row {listed}; fill in or delete those{hint}")
        return column

    def _categories(self, column: Column) -> NDArray[np.str_]:
        return column.categories(exact=column.name in self._categorical)[column.codes]

    def _labels(self, name: str) -> NDArray[np.str_] | NDArray[np.float64]:
        column = self._complete(name, "label")
        if not column.marks or name in self._categorical:
            if name not in self._categorical:
                column.refuse_stray_text()
            return self._categories(column)
        numbers = column.numbers(self._settings.decimal, self._usual_mark)
        if (numbers % 1).any() or len(np.unique(numbers)) > MAX_NUMERIC_CLASSES:
            raise InputError(
                f"the label '{name}' looks like a measurement: {len(np.unique(numbers)):,} values from "
                f"{numbers.min():g} to {numbers.max():g}. firma-net predicts classes, so group the values; "
                "or, if each one is a class, list the column under data.categorical"
            )
        return numbers[column.codes]

    def _feature(self, column: Column) -> Feature:
        if column.name in self._categorical or not column.marks:
            if column.name not in self._categorical:
                column.refuse_if_not_text()
            categories = column.categories(exact=column.name in self._categorical)
            _, places = number_values(categories, f"column '{column.name}'")
            return np.append(places, -1)[column.codes]
        numbers = column.numbers(self._settings.decimal, self._usual_mark)
        # In a table sorted by class, a row number would give the label away.
        if len(numbers) == len(column.codes) > 10 and not (numbers % 1).any():
            named_id = re.search(r"(?i:(\b|_)id)$|[a-z]I[Dd]$", column.name)
            if named_id or np.ptp(numbers) == len(numbers) - 1:
                raise InputError(f"column '{column.name}' only numbers the rows; list it under data.ignore")
        return np.append(numbers, np.nan)[column.codes]

    def encode(self, pool: PooledData) -> PooledData:
        assert pool.test is not None and pool.train.x is not None and pool.test.x is not None
        train, rows = pool.train.x, np.concatenate([pool.train.x, pool.test.x])
        width = sum(2 if values.dtype.kind == "f" else int(values.max()) + 2 for values in self._features)
        if (size := 4 * width * len(rows)) > MAX_BYTES:
            raise InputError(
                f"{self._settings.source}: its categories would take {format_bytes(size)}, and the limit is "
                f"{format_bytes(MAX_BYTES)}; list the columns with the most distinct values under data.ignore"
            )
        blocks = [block for values in self._features for block in _encode(values, train, rows)]
        x = np.concatenate(blocks, axis=1, dtype=np.float32)
        return replace(
            pool,
            sample_shape=x.shape[1:],
            train=replace(pool.train, x=x[: len(train)]),
            test=replace(pool.test, x=x[len(train) :]),
        )


def _encode(values: Feature, train: Rows, rows: Rows) -> list[NDArray[np.float32] | NDArray[np.bool_]]:
    """One-hot encodes categories. Numbers are standardised, with median imputation and a missing flag."""
    fitted, column = values[train], values[rows, None]
    if values.dtype.kind != "f":
        return [column == np.unique(fitted)]
    known = fitted[~np.isnan(fitted)]
    flag = [np.isnan(column)] if len(known) < len(fitted) else []
    if not len(known) or not np.ptp(known):  # an empty or constant column cannot be standardised
        return [np.zeros(column.shape, np.float32), *flag]
    filled = np.nan_to_num(column, nan=float(np.median(known)))
    return [((filled - known.mean()) / known.std()).astype(np.float32), *flag]
