"""The sweep folder: each finished run in a file of its own, and the results so far at the top."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from firma_net.data.settings import SAVED_ARRAYS, DataSettings
from firma_net.errors import InputError, RunError
from firma_net.results.folder import Results, check_vacant
from firma_net.results.records import Run
from firma_net.studies.tasks import Task, digest

STORE = "sweep-store"  # it also marks the folder as a sweep's
EARLIER = "earlier"
_ONE_SWEEPS = ("summary.json", "rounds.csv", "clients.csv", "scenario.yaml")
_ITS_REPORT = ("report.html", "figures", "trace.json")


@cache
def _adapter() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


class SweepFolder:
    """Only one sweep at a time can be inside its `with` block."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._store = folder, folder / STORE
        self._staging = self._store / "unfinished"
        self._lock = FileLock(self._store / "lock", timeout=0)
        if not self._store.is_dir():
            check_vacant(folder)

    def __enter__(self) -> Self:
        try:
            self._store.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another sweep is running in {self.folder}; wait, or name another folder"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def begin(self, identity: str, scenario: Mapping[str, Any], data: DataSettings) -> Path | None:
        """Make the top this sweep's. Another's results move to the folder that is returned."""
        current, moved_to = self._store / "current", None
        with self._writing() as staging:
            if not current.is_file() or current.read_bytes() != identity.encode():
                moved_to = self._move_aside()
            writer = YAML()
            writer.width = 1000
            writer.dump(scenario, staging / "scenario.yaml")
            if data.in_memory:
                data.save_arrays(staging / SAVED_ARRAYS)
            for file in list(staging.iterdir()):
                _put(file, self.folder / file.name)
            (staging / "current").write_bytes(identity.encode())
            _put(staging / "current", current)
        return moved_to

    def _move_aside(self) -> Path | None:
        found = [path for name in _ONE_SWEEPS + _ITS_REPORT if (path := self.folder / name).exists()]
        if not found:
            return None
        places = (self.folder / EARLIER / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir(parents=True)
        if (arrays := self.folder / SAVED_ARRAYS).exists():
            shutil.copy2(arrays, place)  # the new sweep may read it
        for path in found:
            path.rename(place / path.name)
        return place

    def find(self, task: Task) -> Run | None:
        """None if the run is not stored, or is damaged."""
        return _read(self._path(task))

    def relatives(self, task: Task) -> Iterator[Run]:
        """The stored runs that share this task's training."""
        return filter(None, map(_read, self._path(task).parent.glob("*.json")))

    def keep(self, task: Task, run: Run) -> None:
        if task.storable:
            record, path = asdict(run), self._path(task)
            with self._writing() as staging:
                text = json.dumps({"checksum": digest(path.parent.name, path.stem, record), "run": record})
                (staging / path.name).write_text(text, encoding="utf-8")
                path.parent.mkdir(exist_ok=True)
                _put(staging / path.name, path)

    def publish(self, results: Results) -> None:
        with self._writing() as staging:
            results.write(staging)
            # The summary goes first and comes last, so that it never stands beside another one's tables.
            (self.folder / "summary.json").unlink(missing_ok=True)
            for file in sorted(staging.iterdir(), key=lambda file: file.name == "summary.json"):
                _put(file, self.folder / file.name)

    def _path(self, task: Task) -> Path:
        return self._store / task.family / f"{task.key}.json"

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Path]:
        try:
            shutil.rmtree(self._staging, ignore_errors=True)  # what a killed sweep left
            self._staging.mkdir()
            yield self._staging
        except OSError as error:
            raise RunError(
                f"cannot write to {self.folder}: {error.strerror}. "
                "The runs that are stored there stay, and the same command goes on from them"
            ) from error
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)


def _put(file: Path, place: Path) -> None:
    with file.open("rb") as written:
        os.fsync(written.fileno())
    file.replace(place)


def _read(path: Path) -> Run | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == digest(path.parent.name, path.stem, stored["run"]):
            return _adapter().validate_python(stored["run"])
    return None
