"""Turns tables into labels, sites and features. Imputation, scaling and one-hot use training rows only."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firma_net.data import labels
from firma_net.data.columns import MISSING, Column
from firma_net.data.features import Feature, feature_column, usual_decimal_mark
from firma_net.data.pool import MAX_BYTES, PooledData, Samples, number_classes, number_owners, number_values
from firma_net.data.settings import DataSettings
from firma_net.data.shards import TaskName
from firma_net.data.sheet import column_key, no_such_column, read_sheet
from firma_net.data.text import INPUT_NAMES, load_tokenizer
from firma_net.errors import InputError, about
from firma_net.units import format_bytes

MAX_NUMERIC_CLASSES = 20  # a label with more distinct numbers is taken for a measurement


class TabularData:
    """Parsed tables. `pool` holds row numbers as its samples, and `encode` replaces them with features."""

    def __init__(self, settings: DataSettings) -> None:
        self._settings, files = settings, settings.tables
        self._where = settings.source if len(files) == 1 else "data.source"
        self._read_files([*files.values(), *filter(None, [settings.test])])
        with about(self._where):
            self._assign_roles()
            self.names, self._owner = self._sites(list(files))

    def _read_files(self, paths: list[Path]) -> None:
        settings, frames, self._point_format = self._settings, list[pd.DataFrame](), True
        for path in paths:
            with about(path):
                cells, point_format = read_sheet(path, str(settings.label or settings.text))
                frames.append(self._like_the_first(cells, frames[0], path) if frames else cells)
            self._point_format &= point_format
        self._sizes = [len(frame) for frame in frames]
        self._cells = frames[0]
        if len(frames) > 1:
            rows = [
                f"{row} of {path.name}"
                for path, frame in zip(paths, frames, strict=True)
                for row in frame.index
            ]
            self._cells = pd.concat(frames).fillna("").set_axis(rows)
        self._is_test = np.arange(len(self._cells)) >= sum(self._sizes[: len(settings.tables)])

    def _like_the_first(self, cells: pd.DataFrame, first: pd.DataFrame, path: Path) -> pd.DataFrame:
        """Columns are matched by name. Only the ignored ones, and a test file's sites, may be absent."""
        settings, names = self._settings, {column_key(name): name for name in first.columns}
        optional = [*(settings.ignore or ()), (settings.client_column or "") if path == settings.test else ""]
        own = {column_key(name): name for name in cells.columns}
        if differing := sorted((own.keys() ^ names.keys()) - set(map(column_key, optional))):
            has = "has" if differing[0] in own else "lacks"
            raise InputError(f"it {has} the column '{(names | own)[differing[0]]}', unlike the first file")
        return cells.rename(columns={name: names.get(key, name) for key, name in own.items()})

    def _assign_roles(self) -> None:
        settings = self._settings
        self._names = {column_key(name): name for name in self._cells.columns}
        self._categorical = set(map(self._find, settings.categorical or ()))
        by_column = settings.missing if isinstance(settings.missing, Mapping) else {}
        self._own_marks = {self._find(name): marks for name, marks in by_column.items()}
        self._label, self._site, self._text = (
            name and self._find(name) for name in (settings.label, settings.client_column, settings.text)
        )
        roles = [name for name in (self._label, self._site, self._text) if name]
        self._ignored = set(map(self._find, settings.ignore or ()))
        twice = {name for name in roles if roles.count(name) > 1} | (
            self._ignored & {*roles, *self._categorical}
        )
        if twice:
            raise InputError(f"column '{min(twice)}' is given two roles; name it under one key only")

    def _sites(self, files: list[str]) -> tuple[tuple[str, ...] | None, NDArray[np.int64] | None]:
        """The clients' names, and each row's owner. A central test set has none, and comes last."""
        if self._site:
            is_central = self._is_test.any() and (self._cells[self._site][self._is_test] == "").all()
            sites = self._complete(self._site, "site", ~self._is_test if is_central else slice(None))
            return number_owners(self._categories(sites), f"column '{self._site}'")
        if isinstance(self._settings.source, Mapping):
            return number_owners(np.repeat(files, self._sizes[: len(files)]), "data.source")
        return None, None

    def pool(self, task: TaskName) -> PooledData:
        with about(self._where):
            rows, target, notes = np.arange(len(self._cells)), None, []
            if task == "next-token":
                classes, y = labels.TEXT, np.zeros_like(rows)
            elif task == "regression":
                target = self._measurements()
                if len(rows := rows[~np.isnan(target)]) < len(target):
                    notes.append(f"left out {len(target) - len(rows):,} row(s) with no {self._label}")
                classes, y = labels.number_strata(target := target[rows], f"column '{self._label}'")
            else:
                classes, y = number_classes(self._classes(), f"column '{self._label}'")
        samples, is_test = Samples(rows, y, target=target), self._is_test[rows]
        train, test = (samples.take(np.flatnonzero(which)) for which in (~is_test, is_test))
        if self._owner is not None:
            owned = len(self._owner) == len(self._cells)
            train = replace(train, owner=self._owner[train.x])
            test = replace(test, owner=self._owner[test.x] if owned else None)
        return PooledData(
            classes, (), train, test if self._settings.test else None, self.names, notes=tuple(notes)
        )

    def _find(self, name: str) -> str:
        if column_key(name) not in self._names:
            raise no_such_column(name, list(self._names.values()))
        return self._names[column_key(name)]

    def _missing(self, name: str) -> tuple[str, ...]:
        marks = self._settings.missing
        marks = marks if isinstance(marks, tuple) else self._own_marks.get(name, ())
        return tuple(mark.strip().lower().replace(",", ".") for mark in marks)

    def _complete(self, name: str, role: str, rows: Any = slice(None)) -> Column:
        """A column in which no value may be missing."""
        cells = self._cells[name][rows]
        column = Column(cells, ("",) if name in self._categorical else MISSING + self._missing(name))
        if len(empty := column.rows[column.codes < 0]):
            mark = cells[column.codes < 0].iloc[0]
            hint = f", or list the column under data.categorical if '{mark}' is a {role}" if mark else ""
            listed = ", ".join(map(str, empty[:5])) + (
                f" and {len(empty) - 5:,} more" if len(empty) > 5 else ""
            )
            raise InputError(f"column '{name}' has no {role} in row {listed}; fill in or delete those{hint}")
        return column

    def _categories(self, column: Column) -> NDArray[np.str_]:
        return column.categories(exact=column.name in self._categorical)[column.codes]

    def _numbers(self, column: Column) -> NDArray[np.float64]:
        return column.numbers(self._settings.decimal, self._usual_mark)

    def _measurements(self) -> NDArray[np.float64]:
        assert self._label
        column = feature_column(self._cells[self._label], self._missing(self._label))
        if not len(column.values):
            raise InputError(f"column '{self._label}' is empty")
        if not column.marks:
            column.refuse_as_numbers()
        return np.append(self._numbers(column), np.nan)[column.codes]

    def _classes(self) -> NDArray[np.str_] | NDArray[np.float64]:
        name = str(self._label)
        column = self._complete(name, "label")
        if not column.marks or name in self._categorical:
            if name not in self._categorical:
                column.refuse_stray_text()
            return self._categories(column)
        numbers = self._numbers(column)
        if not self._settings.label_groups and (
            (numbers % 1).any() or len(np.unique(numbers)) > MAX_NUMERIC_CLASSES
        ):
            raise InputError(
                f"the label '{name}' looks like a measurement: {len(np.unique(numbers)):,} values from "
                f"{numbers.min():g} to {numbers.max():g}. Use `task: regression`; "
                "or, if each one is a class, list the column under data.categorical"
            )
        return numbers[column.codes]

    @cached_property
    def _columns(self) -> list[Column]:
        """The features' columns. They are sorted by name, so that their order in the file does not matter."""
        taken = {self._label, self._site, *self._ignored}
        names = [name for _, name in sorted(self._names.items()) if name not in taken and not self._text]
        columns = (feature_column(self._cells[name], self._missing(name)) for name in names)
        return [column for column in columns if len(column.values)]

    @cached_property
    def _usual_mark(self) -> str | None:
        return usual_decimal_mark(self._columns, self._point_format)

    @cached_property
    def _features(self) -> list[Feature]:
        if not self._columns:
            raise InputError("it has no column to learn from")
        return list(map(self._feature, self._columns))

    def _feature(self, column: Column) -> Feature:
        exact, missing = column.name in self._categorical, self._missing(column.name)
        if exact or not column.marks:
            if not exact:
                column.refuse_if_not_text()
            categories, places = number_values(column.categories(exact), f"column '{column.name}'")
            return Feature(column.name, missing, np.append(places, -1)[column.codes], categories, exact)
        numbers = self._numbers(column)
        # In a table sorted by class, a row number would give the label away.
        if len(numbers) == len(column.codes) > 10 and not (numbers % 1).any():
            named_id = re.search(r"(?i:(\b|_)id)$|[a-z]I[Dd]$", column.name)
            if named_id or np.ptp(numbers) == len(numbers) - 1:
                raise InputError(f"column '{column.name}' only numbers the rows; list it under data.ignore")
        return Feature(column.name, missing, np.append(numbers, np.nan)[column.codes])

    def encode(self, pool: PooledData) -> PooledData:
        assert pool.test is not None and pool.train.x is not None and pool.test.x is not None
        train, rows = pool.train.x, np.concatenate([pool.train.x, pool.test.x])
        with about(self._where):
            x, pool = self._encode_text(pool, rows) if self._text else self._encode_features(pool, rows)
        assert pool.test is not None and pool.encoding
        return replace(
            pool,
            sample_shape=x.shape[1:],
            train=replace(pool.train, x=x[: len(train)]),
            test=replace(pool.test, x=x[len(train) :]),
            encoding=pool.encoding | {"client_column": self._site},
        )

    def _encode_features(self, pool: PooledData, rows: NDArray[Any]) -> tuple[NDArray[Any], PooledData]:
        if (size := 4 * len(rows) * sum(feature.width for feature in self._features)) > MAX_BYTES:
            raise InputError(
                f"its categories would take {format_bytes(size)}, and the limit is "
                f"{format_bytes(MAX_BYTES)}; list the columns with the most distinct values under data.ignore"
            )
        fitted = [feature.fit(rows[: len(pool.train.y)]) for feature in self._features]
        pairs = zip(self._features, fitted, strict=True)
        blocks = [block.astype(np.float32) for feature, own in pairs for block in feature.encode(own, rows)]
        encoding = {"features": fitted, "decimal": self._settings.decimal}
        return np.concatenate(blocks, axis=1), replace(pool, encoding=encoding)

    def _encode_text(self, pool: PooledData, rows: NDArray[Any]) -> tuple[NDArray[Any], PooledData]:
        settings, texts = self._settings, self._cells[str(self._text)].iloc[rows]
        assert settings.tokenizer and settings.max_tokens
        if (texts == "").any():
            raise InputError(f"column '{self._text}' has no text in row {(texts == '').idxmax()}")
        tokenizer = load_tokenizer(settings.tokenizer)
        encoding = {"text": self._text, "tokenizer": settings.tokenizer, "max_tokens": settings.max_tokens}
        pool = replace(pool, encoding=encoding, input_names=INPUT_NAMES, vocabulary=tokenizer.vocabulary)
        return tokenizer.encode(texts.tolist(), settings.max_tokens), pool
