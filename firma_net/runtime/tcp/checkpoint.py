"""What lets a node that was killed go on: a folder for its owner alone, with no pickle in it.

`journal` lists the node's events, one JSON array a line. `state.npz` is replaced whole after each finished
round, and says how much of the journal was written by then.
"""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.errors import InputError
from firma_net.files import staged_files
from firma_net.learning.trainer import Weights
from firma_net.runtime.tcp.keys import open_private

_STATE = "state.npz"


@dataclass
class SavedState:
    run: int = 0  # which of the scenario's protocols is under way
    round: int = 0  # the last one that the node finished in it
    journal_bytes: int = 0
    abandoned: list[int] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)  # one for each evaluation in the journal
    weights: Weights | None = None
    trainer: dict[str, NDArray[Any]] = field(default_factory=dict)


class Checkpoint:
    def __init__(self, folder: Path, terms: Mapping[str, str]) -> None:
        self.folder, self._terms = folder, dict(terms)
        self.resumed = (folder / _STATE).exists()
        self.saved = self._load() if self.resumed else SavedState()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._journal = open_private(folder / "journal", "ab")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        self._journal.truncate(self.saved.journal_bytes)
        self._journal.seek(0, os.SEEK_END)

    def _load(self) -> SavedState:
        try:
            with (self.folder / _STATE).open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            figures = json.loads(arrays.pop("figures").tobytes())
            if figures.pop("terms") != self._terms:
                raise ValueError("it is another scenario's, or another node's")
            if (self.folder / "journal").stat().st_size < figures["journal_bytes"]:
                raise ValueError("its journal is cut short")
            weights = Weights(arrays.pop("shared"), arrays.pop("private")) if "shared" in arrays else None
            return SavedState(**figures, weights=weights, trainer=arrays)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(
                f"the checkpoint {self.folder} cannot be resumed: {error}. Remove it, or give another --out"
            ) from None

    def age(self) -> float:
        """The seconds since the state was last saved."""
        return time.time() - (self.folder / _STATE).stat().st_mtime

    def models(self, run: int) -> Path:
        return self.folder / f"models-{run}"

    def note(self, entry: list[Any]) -> None:
        self._journal.write(json.dumps(entry).encode() + b"\n")

    def mark(self) -> int:
        self._journal.flush()
        return self._journal.tell()

    def entries(self) -> Iterator[list[Any]]:
        self.mark()
        with (self.folder / "journal").open("rb") as file:
            yield from map(json.loads, file)

    def save(self, state: SavedState) -> None:
        """Whole or not at all, a power cut included. It may be called on another thread."""
        figures = {k: v for k, v in vars(state).items() if k not in ("weights", "trainer")}
        text = json.dumps(figures | {"terms": self._terms}).encode()
        weights = {name: getattr(state.weights, name) for name in ("shared", "private") if state.weights}
        os.fsync(self._journal.fileno())
        with staged_files(self.folder) as staging, open_private(staging / _STATE, "wb") as file:
            np.savez(file, **{"figures": np.frombuffer(text, np.uint8), **weights, **state.trainer})

    def close(self) -> None:
        self._journal.close()

    def remove_if_unused(self) -> None:
        if not (self.folder / _STATE).exists():
            shutil.rmtree(self.folder, ignore_errors=True)
