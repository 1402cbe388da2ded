"""A scenario before validation, and the validation, which reports all mistakes together."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from firma_net.data.load import client_names
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError, KeyPath, Mistake, SettingsError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.document import Document, parse
from firma_net.scenario.model import DEFAULT_CLIENTS, Clients, Scenario
from firma_net.scenario.overrides import assign
from firma_net.settings import SERVER, key_path, mistake_from

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]]
MAX_FILE_BYTES = 2_000_000


@dataclass(frozen=True)
class Draft:
    data: Mapping[str, Any]
    path: Path | None = None
    document: Document = field(default_factory=Document)
    origins: Mapping[KeyPath, str] = field(default_factory=dict)  # the flag behind each override

    @classmethod
    def read(cls, source: Source) -> Self:
        if isinstance(source, Mapping):
            return cls(source)
        path = Path(source)
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for a scenario")
            document = parse(content.decode("utf-8-sig"), str(path))
        except OSError as error:
            is_example = isinstance(error, FileNotFoundError) and path.parent == Path("scenarios")
            hint = f"; `firma-net init {path}` writes an example there" if is_example else ""
            raise InputError(f"{path} cannot be read: {error.strerror}{hint}") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        if not isinstance(document.data, dict | None):
            raise InputError(f"{path} is not a scenario: expected lines such as `clients: 10`")
        return cls(document.data or {}, path, document)

    @property
    def name(self) -> str:
        return self.path.stem if self.path else "scenario"

    def changed(self, overrides: Overrides, origin: str = "--set") -> Self:
        """A copy with each dotted key set to its value. A mistake in one cites `origin` instead of a line."""
        data, origins = self.data, dict(self.origins)
        for key, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
            data, places = assign(data, key, value)
            origins |= dict.fromkeys(places, origin)
        return replace(self, data=data, origins=origins)

    def check(self) -> Scenario:
        """Validates the draft. Raises a SettingsError that holds all its mistakes."""
        # An empty section is one with its defaults. Keys that start with x- only hold YAML anchors.
        data = {
            key: value
            for key, value in self.data.items()
            if not str(key).startswith("x-") and not _is_empty_section(key, value)
        }
        if self.path:
            data.setdefault("name", self.name)
        context: dict[str, Any] = {"folder": self.path.parent if self.path else Path()}
        mistakes = _resolve_nodes(data, context)
        try:
            scenario = Scenario.model_validate(data, context=context)
        except ValidationError as error:
            mistakes += [mistake_from(_with_key_hint(each), show_value=True) for each in error.errors()]
        self.report(mistakes, subject=str(self.path or "the scenario"))
        return scenario

    def report(self, mistakes: Iterable[Mistake], subject: str) -> None:
        """Raises a SettingsError with `mistakes` and any repeated keys, by line, unless there are none."""
        located = [*self.document.repeated, *map(self._locate, mistakes)]
        if located:
            raise SettingsError(subject, sorted(located, key=lambda mistake: mistake.line))

    def _locate(self, mistake: Mistake) -> Mistake:
        """Adds the override that gave the wrong value, or else the line of the nearest enclosing key."""
        path, lines = mistake.path, self.document.lines
        for overridden, origin in self.origins.items():
            within_override = path[: len(overridden)] == overridden
            created_by_override = overridden[: len(path)] == path and path not in lines
            if within_override or created_by_override:
                return replace(mistake, origin=origin)
        while path and path not in lines:
            path = path[:-1]
        return replace(mistake, line=lines[path]) if path else mistake


def _resolve_nodes(data: dict[str, Any], context: dict[str, Any]) -> list[Mistake]:
    """Puts the nodes' names into `context`, and the validated `data` section and `clients` into `data`.

    If either key is invalid the names stay unknown, and validating the scenario reports why.
    """
    with contextlib.suppress(ValidationError):
        data["data"] = DataSettings.model_validate(data.get("data", {}), context=context)
        try:
            sites = client_names(data["data"])
        except InputError as error:
            return [Mistake(path=("data",), text=f"data: {error}")]
        data.setdefault("clients", len(sites) if sites else DEFAULT_CLIENTS)
        count = TypeAdapter(Clients).validate_python(data["clients"])
        context["nodes"] = dict.fromkeys([*(sites or map(str, range(count))), SERVER])
        if sites and count != len(sites):
            text = f"clients = {count}: the data have {len(sites)} clients of their own; leave this key out"
            return [Mistake(path=("clients",), text=text)]
    return []


def _with_key_hint(error: ErrorDetails) -> ErrorDetails:
    """If an unknown key is valid elsewhere in a scenario, the message says where."""
    path = key_path(error)
    if error["type"] == "extra_forbidden" and path[0] != "protocols" and (section := _section_hint(path)):
        return {**error, "msg": f"unknown key here; it belongs {section}"}
    return error


def _section_hint(path: KeyPath) -> str | None:
    """Says where a key belongs that was put at the top level or in the wrong section."""
    if len(path) > 2:
        return None
    keys = {
        name: getattr(field.annotation, "model_fields", ()) for name, field in Scenario.model_fields.items()
    }
    if sections := [name for name in keys if path[-1] in keys[name]]:
        return f"under {' or '.join(sections)}"
    if any(path[-1] in entry.options.model_fields for entry in BUILT_IN.values()):
        return f"to a protocol, as in {{name: …, {path[-1]}: …}}"
    return "at the top" if path[-1] in Scenario.model_fields else None


def _is_empty_section(key: str, value: object) -> bool:
    return value is None and key in ("data", "model", "training", "network", "compute", "dropouts", "cuts")


def load_scenario(source: Source, overrides: Overrides = ()) -> Scenario:
    return Draft.read(source).changed(overrides).check()
