"""How a table's columns become a model's inputs. It is fitted on training rows, and saved with a model.

A feature's encoding is a mapping that JSON can hold. Both kinds have `column`, and the `missing` marks.
- A number has `median`, `mean`, `deviation`, and `flags_missing`, which adds a second input.
- A category has `categories`, one input for each and with null for missing, and `exact`.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firma_net.data.columns import MISSING, MISSING_FEATURE, Column, spelling_key
from firma_net.data.shards import Rows
from firma_net.data.sheet import column_key
from firma_net.data.text import load_tokenizer
from firma_net.errors import InputError

Encoding = dict[str, Any]


@dataclass(frozen=True)
class Feature:
    """A parsed column: numbers with NaN for missing, or places in `categories` with -1."""

    column: str
    missing: tuple[str, ...]
    values: NDArray[Any]
    categories: tuple[str, ...] | None = None
    exact: bool = False

    @property
    def width(self) -> int:
        """The most inputs that it can become."""
        return 2 if self.categories is None else len(self.categories) + 1

    def fit(self, train: Rows) -> Encoding:
        fitted, common = self.values[train], {"column": self.column, "missing": list(self.missing)}
        if self.categories is not None:
            seen = [self.categories[place] if place >= 0 else None for place in np.unique(fitted)]
            return common | {"categories": seen, "exact": self.exact}
        known = fitted[~np.isnan(fitted)]
        varies = len(known) and np.ptp(known)  # an empty or constant column cannot be standardised
        statistics = (np.median(known), known.mean(), known.std()) if varies else (0, 0, 0)
        named = dict(zip(("median", "mean", "deviation"), map(float, statistics), strict=True))
        return common | named | {"flags_missing": len(known) < len(fitted)}

    def encode(self, encoding: Encoding, rows: Rows) -> list[NDArray[Any]]:
        column = self.values[rows, None]
        if self.categories is not None:
            key = str if self.exact else spelling_key
            places = {None: -1} | {key(name): place for place, name in enumerate(self.categories)}
            return [column == [places.get(name and key(name), -2) for name in encoding["categories"]]]
        flag = [np.isnan(column)] if encoding["flags_missing"] else []
        if not encoding["deviation"]:
            return [np.zeros(column.shape), *flag]
        filled = np.nan_to_num(column, nan=encoding["median"])
        return [(filled - encoding["mean"]) / encoding["deviation"], *flag]


def feature_column(cells: "pd.Series[str]", missing: tuple[str, ...]) -> Column:
    return Column(cells, MISSING + MISSING_FEATURE + missing)


def usual_decimal_mark(columns: list[Column], point_format: bool) -> str | None:
    """The mark that the file's format or its unambiguous columns show, if they show only one."""
    shown = {min(column.marks) for column in columns if len(column.values) and len(column.marks) == 1}
    if point_format:
        shown.add(".")
    return min(shown) if len(shown) == 1 else None


def encode_new_rows(cells: pd.DataFrame, point_format: bool, encoding: Encoding) -> NDArray[Any]:
    """Encodes a table as the training rows were. Its columns may be in any order, and others are ignored."""
    names = {column_key(name): name for name in cells.columns}
    if lacking := [name for name in needed_columns(encoding) if column_key(name) not in names]:
        raise InputError(
            f"it lacks the column {', '.join(map(repr, lacking))}, which the model was trained on"
        )
    if "text" in encoding:
        texts = cells[names[column_key(encoding["text"])]]
        if (texts == "").any():
            raise InputError(f"row {(texts == '').idxmax()} has no text")
        return load_tokenizer(encoding["tokenizer"]).encode(texts.tolist(), encoding["max_tokens"])
    columns = [
        feature_column(cells[names[column_key(own["column"])]], tuple(own["missing"]))
        for own in encoding["features"]
    ]
    if len(columns) > 1 and (blank := np.all([column.codes < 0 for column in columns], axis=0)).any():
        raise InputError(f"row {cells.index[blank][0]} has no value for any feature; fill it in or delete it")
    usual, blocks = usual_decimal_mark(columns, point_format), []
    for column, own in zip(columns, encoding["features"], strict=True):
        if "categories" in own:
            names_seen = column.categories(own["exact"]) if len(column.values) else np.array([], str)
            categories, places = np.unique(names_seen, return_inverse=True)
            _warn_of_unseen(categories.tolist(), own)
            feature = Feature(
                column.name, (), np.append(places, -1)[column.codes], (*categories,), own["exact"]
            )
        else:
            if len(column.values) and not column.marks:
                column.refuse_as_numbers()
            numbers = column.numbers(encoding["decimal"], usual) if len(column.values) else np.empty(0)
            feature = Feature(column.name, (), np.append(numbers, np.nan)[column.codes])
        blocks += feature.encode(own, np.arange(len(cells)))
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def _warn_of_unseen(categories: list[str], encoding: Encoding) -> None:
    key = str if encoding["exact"] else spelling_key
    known = [name for name in encoding["categories"] if name is not None]
    keys = set(map(key, known))
    if unseen := [name for name in categories if key(name) not in keys]:
        text = (
            f"column '{encoding['column']}' has {unseen[:5]}, which training never saw; it saw {known[:10]}"
        )
        warnings.warn(text, stacklevel=5)


def needed_columns(encoding: Encoding) -> list[str]:
    return [encoding["text"]] if "text" in encoding else [own["column"] for own in encoding["features"]]
