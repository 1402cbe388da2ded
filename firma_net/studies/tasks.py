"""A study's runs, each under keys that hash all that decides it."""

import hashlib
import importlib.metadata
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from firma_net.data.load import fingerprint
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError
from firma_net.files import version_of
from firma_net.protocols.options import Options
from firma_net.results.records import Run, Tuning
from firma_net.scenario.model import PRESENTATION, Scenario
from firma_net.studies.grid import Varied

_TIMING = ("network", "compute")


@dataclass(frozen=True)
class Task:
    """One protocol's run at one point, with one seed."""

    scenario: Scenario
    options: Options
    varied: Varied
    inputs: Mapping[str, str]  # a hash of each thing that it reads
    setting: str  # the same where data, model and faults are
    family: str  # the same where one training serves both
    key: str  # the same where the runs are, but for label, metric and target
    share: float = 1.0  # of its length that is run
    tuning: Tuning | None = None

    @property
    def storable(self) -> bool:
        return not self.scenario.holds_code

    def shortened(self, share: float) -> "Task":
        key = digest(self.key, share)
        return replace(self, share=share, key=key, family=key)

    def adopt(self, run: Run) -> Run:
        """A run with this task's key, as this task's own."""
        return replace(
            run, label=self.options.label, varied=self.varied, tuning=self.tuning, **self.scenario.ranking
        )


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Hashes:
    """Of what runs read. A file is read again only once it has changed."""

    def __init__(self) -> None:
        self._known: dict[object, str] = {}

    def of(self, scenario: Scenario, options: Options) -> tuple[dict[str, str], dict[str, str]]:
        """Those that decide what is learnt, and those that decide only times."""
        files = [scenario.availability.file] if scenario.availability else []
        files += [value for _, value in options if isinstance(value, Path) and value.is_file()]
        for function in (scenario.model.factory, scenario.training.loss, options.name):
            if isinstance(function, str) and ":" in function:
                files += self._code(Path(function.rpartition(":")[0]).parent)
        learning = _versions() | {"the data set": self._data(scenario.data)}
        learning |= {str(file): self._file(file) for file in files}
        return learning, {str(file): self._file(file) for file in scenario.network.files()}

    def _code(self, folder: Path) -> list[Path]:
        """The modules and packages that a user's file finds beside it."""
        packages = [file for marker in folder.glob("*/__init__.py") for file in marker.parent.rglob("*.py")]
        # A folder with no __init__.py can be imported too. Only its top is searched, since it may be huge.
        return sorted(
            {file for file in [*folder.glob("*.py"), *folder.glob("*/*.py"), *packages] if file.is_file()}
        )

    def _data(self, data: DataSettings) -> str:
        if data.files:
            return digest(*map(self._file, data.files))
        if not data.in_memory:
            return fingerprint(data)  # which remembers a named set's
        if data.source not in self._known:
            self._known[data.source] = fingerprint(data)
        return self._known[data.source]

    def _file(self, path: Path) -> str:
        try:
            stamp = path, version_of(path)
            if stamp not in self._known:
                with path.open("rb") as file:
                    self._known[stamp] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        return self._known[stamp]


@cache
def _versions() -> dict[str, str]:
    """Of the code that decides results. A version number would miss a change between two commits."""
    package = Path(__file__).parents[1]
    outside = {"cli", "views", "studies", "scenarios"}
    files = sorted(
        file for file in package.rglob("*.py") if file.relative_to(package).parts[0] not in outside
    )
    versions = {"firma-net's version": digest([file.read_text(encoding="utf-8") for file in files])}
    for name in ("torch", "numpy"):  # a suffix such as +cpu names a build of the same release
        versions[f"{name}'s version"] = importlib.metadata.version(name).partition("+")[0]
    return versions


def setting_of(scenario: Scenario) -> dict[str, Any]:
    """All that `prepare` reads, but for the seed and the network."""
    others = {"seed", "protocols", "sweep", *PRESENTATION, *_TIMING}
    return scenario.model_dump(mode="json", exclude=others)


def list_tasks(
    points: Iterable[tuple[Varied, Scenario]], seeds: int, hashes: Hashes, device: str | None
) -> Iterator[Task]:
    """By point, seed and protocol: the order of the results. With no `device` nothing is trained."""
    unique = uuid.uuid4().hex
    for varied, first in points:
        setting = digest(setting_of(first), unique if first.holds_code else None)
        timing = first.model_dump(mode="json", include=set(_TIMING))
        protocols = [(options, *hashes.of(first, options)) for options in first.protocols]
        for seed in range(first.seed, first.seed + seeds):
            scenario = first.model_copy(update={"seed": seed})
            for options, learning, traces in protocols:
                entry = options.model_dump(mode="json", exclude={"label"})
                family = digest(setting, seed, entry, learning, device)
                key = digest(family, timing, traces)
                timing_matters = options.deadline or first.has_faults or first.duration
                shares = device and options.lock_step and not timing_matters
                inputs = learning | traces
                yield Task(
                    scenario, options, varied, inputs, f"{setting} {seed}", family if shares else key, key
                )
