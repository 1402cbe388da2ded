"""Reads a column of text as numbers or as categories. An ambiguous column is refused."""

import re
import unicodedata
from collections.abc import Collection
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firma_net.errors import InputError

MISSING = ("", "?", "na", "n/a", "#n/a", "n.a.", "nan", "null", "<na>")
MISSING_FEATURE = ("none", "-", "--", "–", "—", ".")  # in a label, these could name a class

_SPACERS = " \u00a0\u202f'’"  # these may separate thousands
_SYMBOLS = "$€£¥%"
_WHOLE = {mark: rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+)" for mark, other in (".,", ",.")}
_NUMBER = {
    mark: rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?" for mark, whole in _WHOLE.items()
}
_NO_DECIMALS = r"^(-?\d+)[.,]00?$"  # a whole number as a spreadsheet may write it
_LIKE_NUMBER = rf"[^\pL\d]{{0,4}}(?:[a-z]{{3}} |r\$ ?)?\d[\d.,{_SPACERS}]*(?:e[-+]?\d+)?[^\d]{{0,14}}"
_DATE = r"\d{1,4}[-/.](?:\d\d?|[a-z]{3})[-/.]\d{2,4}(?:[ t].*)?|\d{4}-\d\d?-\d.*|\d\d?:\d\d.*"
_AS_CATEGORIES = "list the column under data.categorical, or under data.ignore"


def spelling_key(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


class Column:
    """A dictionary-encoded column: `codes` indexes the distinct `values`, and is -1 for a missing one."""

    def __init__(self, cells: "pd.Series[str]", missing: Collection[str]) -> None:
        self.name, self.rows = str(cells.name), cells.index
        plain = cells.str.lower().str.replace(",", ".", regex=False)
        absent = plain.str.replace(_NO_DECIMALS, r"\1", regex=True).isin(missing) | plain.isin(missing)
        self.codes, values = pd.factorize(cells.mask(absent))
        self.values = pd.Series(values)
        self.counts = np.bincount(self.codes + 1, minlength=len(values) + 1)[1:]
        self._lowered = self.values.str.lower().str.replace("−", "-")

    def error_at(self, which: NDArray[np.bool_], text: str) -> InputError:
        """An error that names the first value selected by `which`, and its row."""
        row = self.rows[self.codes == which.argmax()][0]  # with several files, it names its file
        return InputError(f"row {row}, column '{self.name}': '{self.values[which.argmax()]:.60}' {text}")

    @cached_property
    def _bare(self) -> "pd.Series[str]":
        """The values without a currency or percent sign that they all carry."""
        for symbol in set(_SYMBOLS).intersection(self.values[0]):
            if self.values.str.contains(symbol, regex=False).all():
                return self._lowered.str.replace(f"[{_SPACERS}]?[{symbol}][{_SPACERS}]?", "", regex=True)
        return self._lowered

    @cached_property
    def _readable(self) -> dict[str, NDArray[np.bool_]]:
        return {mark: self._bare.str.fullmatch(number).to_numpy(bool) for mark, number in _NUMBER.items()}

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks under which every value is a number."""
        return {mark for mark, readable in self._readable.items() if readable.all()}

    def numbers(self, stated: str | None, usual: str | None) -> NDArray[np.float64]:
        """Parses the values. `stated` is data.decimal; the file's `usual` mark decides if both marks fit."""
        if stated and stated not in self.marks:
            raise self.error_at(~self._readable[stated], f"is no number with '{stated}' as the decimal mark")
        mark = stated or (usual if usual in self.marks else min(self.marks))
        if len(self.marks) == 2 and not (stated or usual):
            unclear = self._bare.str.contains("[.,]").to_numpy(bool)
            if unclear.any():
                raise self.error_at(
                    unclear, "could have decimals or thousands; set data.decimal to '.' or ','"
                )
        plain = self._bare.str.replace(f"[^-+e0-9{mark}]", "", regex=True).str.replace(mark, ".", regex=False)
        numbers = np.asarray(plain.astype("float64[pyarrow]"), np.float64)
        if (huge := abs(numbers) > 1e100).any():
            raise self.error_at(huge, "is too large; if it stands for no value, list it under data.missing")
        return numbers

    def refuse_if_not_text(self) -> None:
        """Refuses a non-numeric column that is mostly numbers, dates or free text."""
        dates = self._lowered.str.fullmatch(_DATE).to_numpy(bool)
        if self._mostly(dates):
            raise self.error_at(dates, f"is a date or a time; turn it into a number, or {_AS_CATEGORIES}")
        if self._mostly(self._lowered.str.fullmatch(_LIKE_NUMBER).to_numpy(bool)):
            odd = ~(self._readable["."] | self._readable[","])
            if not odd.any():
                fewest = max(self._readable.values(), key=np.count_nonzero)
                raise self.error_at(~fewest, "has another decimal mark than the rest of its column")
            raise self.error_at(
                odd,
                "is no plain number, in a column that looks numeric. Correct it, or list it under "
                f"data.missing; or {_AS_CATEGORIES}",
            )
        if len(self.values) > max(10, self.counts.sum() / 2):
            raise InputError(
                f"column '{self.name}' has {len(self.values):,} distinct texts in {self.counts.sum():,} "
                "rows, like a name or an id; list it under data.ignore, or to use it, under data.categorical"
            )

    def refuse_as_numbers(self) -> NoReturn:
        """For a column that must be numeric, and is so under neither decimal mark."""
        raise self.error_at(~max(self._readable.values(), key=np.count_nonzero), "is no plain number")

    def refuse_stray_text(self) -> None:
        """Refuses text among mostly numeric labels, since a typo would become a class."""
        numeric = self._readable["."] | self._readable[","]
        if self._mostly(numeric) and not numeric.all():
            fix = "correct it, or list the column under data.categorical"
            raise self.error_at(~numeric, f"stands among labels that are numbers; {fix}")

    def _mostly(self, which: NDArray[np.bool_]) -> bool:
        return bool(which.mean() >= 0.5 or self.counts[which].sum() >= self.counts.sum() / 2)

    def categories(self, exact: bool) -> NDArray[np.str_]:
        """Each value's category. Unless `exact`, variant spellings are merged into the commonest one."""
        if self.values.str.len().max() > 1000:
            raise self.error_at((self.values.str.len() > 1000).to_numpy(bool), "is too long for a category")
        spaced = (" ".join(unicodedata.normalize("NFC", value).split()) for value in self.values)
        spelt = [re.sub(_NO_DECIMALS, r"\1", value) for value in spaced]
        if exact:
            return np.array(spelt)
        commonest: dict[str, str] = {}
        for _, value in sorted(zip(-self.counts, spelt, strict=True)):
            first = commonest.setdefault(spelling_key(value), value)
            if first != value and len(value) <= 2 and value.lower() != "no":  # genotypes Aa and AA, say
                raise self.error_at(
                    np.array(spelt) == value,
                    f"may differ from '{first}'; spell them alike, or list the column under data.categorical",
                )
        return np.array([commonest[spelling_key(value)] for value in spelt])
