"""A results folder that keeps each run as it ends, so that the same command can go on from there."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from firma_net.data.settings import DataSettings
from firma_net.data.source import SAVED_ARRAYS
from firma_net.errors import InputError, RunError
from firma_net.files import check_vacant, staged_files
from firma_net.learning.saved_models import FOLDER as MODELS
from firma_net.learning.saved_models import file_name
from firma_net.results.folder import SUMMARY, Results
from firma_net.results.logs import Logs, OpenLogs
from firma_net.results.records import Run
from firma_net.scenario.model import Scenario
from firma_net.studies.tasks import Task, digest

EARLIER = "earlier"
_RESULTS = (SUMMARY, "rounds.csv", "clients.csv", "recorded.csv", "scenario.yaml", MODELS, *Logs.FILES)
TUNED, SEARCH = _TUNING = "tuned.yaml", "search.csv"
_REPORT = ("report.html", "figures", "trace.json")


@cache
def _adapter() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


class _StoringFolder:
    """Results lie at the top, and finished runs in a subfolder. One command at a time can be inside."""

    store_name: ClassVar[str]  # it also marks what kind of folder this is

    def __init__(self, folder: Path) -> None:
        self.folder, self._store = folder, folder / self.store_name
        self._staging, self._current = self._store / "staging", self._store / "current"
        self._lock = FileLock(self._store / "lock", timeout=0)
        if not self._store.is_dir():
            check_vacant(folder)

    def __enter__(self) -> Self:
        try:
            self._store.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another command is running in {self.folder}; wait, or name another folder"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def publish(self, results: Results, logs: Sequence[Path] = ()) -> None:
        """`logs` are the folders that hold the runs' logs, which are joined."""
        with self._writing(last=SUMMARY) as staging:
            results.write(staging)
            for name in Logs.FILES if logs else ():
                _join_tables([folder / name for folder in logs], staging / name)
            for name in ("recorded.csv", *Logs.FILES):  # these results may have none
                (self.folder / name).unlink(missing_ok=True)

    def _holds(self, identity: str) -> bool:
        return self._current.is_file() and self._current.read_bytes() == identity.encode()

    def _begin(self, identity: str, scenario: Mapping[str, Any], data: DataSettings) -> None:
        with self._writing(last="current") as staging:
            writer = YAML()
            writer.width = 1000
            writer.dump(scenario, staging / "scenario.yaml")
            if data.in_memory:
                data.save_arrays(staging / SAVED_ARRAYS)
            (staging / self.store_name).mkdir()
            (staging / self.store_name / "current").write_bytes(identity.encode())

    def _move_aside(self) -> Path | None:
        found = [path for name in _RESULTS + _REPORT + _TUNING if (path := self.folder / name).exists()]
        if not found:
            return None
        places = (self.folder / EARLIER / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        with self._explaining():
            place.mkdir(parents=True)
            if (arrays := self.folder / SAVED_ARRAYS).exists():
                shutil.copy2(arrays, place)  # the new scenario may read it
            for path in found:
                path.rename(place / path.name)
        return place

    def _keep(self, run: Run, path: Path) -> None:
        record = asdict(run)
        text = json.dumps({"checksum": digest(path.parent.name, path.stem, record), "run": record})
        with self._explaining(), staged_files(path.parent, self._staging) as staging:
            (staging / path.name).write_text(text, encoding="utf-8")

    @contextlib.contextmanager
    def _writing(self, last: str = "") -> Iterator[Path]:
        with self._explaining(), staged_files(self.folder, self._staging, last=last) as staging:
            yield staging

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {self.folder}: {error.strerror}. "
                "The runs that are stored there stay, and the same command goes on from them"
            ) from error


class SweepFolder(_StoringFolder):
    """Its store lasts, so that later sweeps with more values or seeds take runs from it."""

    store_name = "sweep-store"

    def begin(self, identity: str, scenario: Mapping[str, Any], data: DataSettings) -> Path | None:
        """Make the top this sweep's. Another's results move to the folder that is returned."""
        moved_to = None if self._holds(identity) else self._move_aside()
        self._begin(identity, scenario, data)
        return moved_to

    def publish_tuning(self, search: str) -> None:
        with self._writing() as staging:
            shutil.copyfile(self.folder / "scenario.yaml", staging / TUNED)
            (staging / SEARCH).write_text(search, encoding="utf-8", newline="")

    def find(self, task: Task) -> Run | None:
        """None if the run is not stored, or is damaged."""
        return _read(self._path(task))

    def relatives(self, task: Task) -> Iterator[Run]:
        """The stored runs that share this task's training."""
        return filter(None, map(_read, self._path(task).parent.glob("*.json")))

    def keep(self, task: Task, run: Run) -> None:
        if task.storable:
            self._keep(run, self._path(task))

    def _path(self, task: Task) -> Path:
        return self._store / task.family / f"{task.key}.json"


class ComparisonFolder(_StoringFolder):
    """For one scenario's protocols, with their logs. Once all have finished, the store is removed."""

    store_name = "unfinished"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._made = [path for path in (folder, *folder.parents) if not path.exists()]
        self._places: list[Path] = []

    def __exit__(self, *_: object) -> None:
        if self._store.is_dir() and not self._stored() and not (self.folder / SUMMARY).exists():
            self.remove_store()  # nothing is worth keeping, so nothing is left behind
            with contextlib.suppress(OSError):
                for name in ("scenario.yaml", SAVED_ARRAYS):
                    (self.folder / name).unlink(missing_ok=True)
                for path in self._made:
                    path.rmdir()
        super().__exit__()

    def begin(self, scenario: Scenario, tasks: Sequence[Task], command: str) -> None:
        """Only the protocols may differ from those of the command that left the folder unfinished."""
        dump = scenario.model_dump(mode="json")
        identity = digest(command, {key: value for key, value in dump.items() if key != "protocols"})
        if not self._holds(identity) and (self._stored() or (self.folder / SUMMARY).exists()):
            raise InputError(
                f"{self.folder} holds the unfinished results of another scenario or command; "
                "name a new or empty folder, so that nothing is lost"
            )
        # A log's rows hold their run's number and label.
        self._places = [self._store / digest(task.key, n, task.options.label) for n, task in enumerate(tasks)]
        if outdated := self._stored() - set(self._places):
            self._move_aside()
            for place in outdated:
                shutil.rmtree(place, ignore_errors=True)
        self._begin(identity, dump, scenario.data)

    def find(self, number: int) -> Run | None:
        place = self._places[number]
        return _read(place / "run.json") if all((place / name).is_file() for name in Logs.FILES) else None

    @contextlib.contextmanager
    def logs(self, number: int, max_messages: int | None) -> Iterator[OpenLogs]:
        """Gives a function that opens the run's logs, in any process."""
        place = self._places[number]
        try:
            with self._explaining():
                place.mkdir(exist_ok=True)
                with staged_files(place) as staging:
                    yield partial(Logs.open, staging, max_messages, number)
        except Exception:
            shutil.rmtree(place, ignore_errors=True)  # on a full disk, this makes room for the results
            raise

    def keep(self, number: int, run: Run) -> None:
        self._keep(run, self._places[number] / "run.json")

    def models(self, number: int) -> Path:
        return self._places[number] / MODELS

    def publish_with_logs(self, results: Results) -> None:
        with self._explaining():
            for number, run in enumerate(results.runs):
                if self.models(number).is_dir():
                    shutil.copytree(
                        self.models(number), self.folder / MODELS / file_name(run.label), dirs_exist_ok=True
                    )
        self.publish(results, self._places[: len(results.runs)])

    def remove_store(self) -> None:
        shutil.rmtree(self._store, ignore_errors=True)

    def _stored(self) -> set[Path]:
        return {path.parent for path in self._store.glob("*/run.json")}


def _join_tables(parts: Sequence[Path], whole: Path) -> None:
    with whole.open("wb") as target:
        for number, part in enumerate(parts):
            with part.open("rb") as source:
                if number:
                    source.readline()  # its header
                shutil.copyfileobj(source, target)


def _read(path: Path) -> Run | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == digest(path.parent.name, path.stem, stored["run"]):
            return _adapter().validate_python(stored["run"])
    return None
