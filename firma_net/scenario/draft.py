"""A scenario as it was written, and its check, which reports all mistakes together."""

import contextlib
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from firma_net.data.load import client_names
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.document import Document, KeyPath, parse
from firma_net.scenario.model import DEFAULT_CLIENTS, Clients, Scenario
from firma_net.scenario.overrides import assign
from firma_net.settings import SERVER

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]]
MAX_FILE_BYTES = 2_000_000
MAX_PROBLEMS_SHOWN = 40
_PLAINER = {
    "missing": "is missing",
    "tuple_type": "expected a list, with `- ` before each entry",
    "dict_type": "expected a mapping",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "int_type": "expected a whole number",
    "float_parsing": "expected a number, with a point before any decimals",
}
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 60


@dataclass(frozen=True)
class Draft:
    data: Mapping[str, Any]
    path: Path | None = None
    document: Document = field(default_factory=Document)
    origins: Mapping[KeyPath, str] = field(default_factory=dict)  # of the values that are not the file's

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
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        if not isinstance(document.data, dict | None):
            raise InputError(f"{path} is not a scenario: expected lines such as `clients: 10`")
        return cls(document.data or {}, path, document)

    @property
    def name(self) -> str:
        return self.path.stem if self.path else "scenario"

    def changed(self, overrides: Overrides, origin: str = "--set") -> Self:
        """With each dotted key set to its value. `origin` stands where a mistake's line would."""
        data, origins = self.data, dict(self.origins)
        for key, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
            data, places = assign(data, key, value)
            origins |= dict.fromkeys(places, origin)
        return replace(self, data=data, origins=origins)

    def check(self) -> Scenario:
        # An empty section is one with its defaults. Keys that start with x- only hold YAML anchors.
        data = {
            k: v for k, v in self.data.items() if not str(k).startswith("x-") and not _is_empty_section(k, v)
        }
        context: dict[str, Any] = {"folder": self.path.parent if self.path else Path()}
        problems = [
            (again, f"line {again}: {'.'.join(path)} is given twice, here and on line {first}")
            for path, first, again in self.document.repeated
        ]
        problems += self._settle_nodes(data, context)
        try:
            scenario = Scenario.model_validate(data, context=context)
        except ValidationError as error:
            problems += map(self._describe, error.errors())
        if problems:
            raise InputError(self._report(problems))
        return scenario

    def _settle_nodes(self, data: dict[str, Any], context: dict[str, Any]) -> list[tuple[int, str]]:
        """Put the nodes' names into `context`. What keeps them from being known is reported later."""
        problems = []
        with contextlib.suppress(ValidationError):
            data["data"] = DataSettings.model_validate(data.get("data", {}), context=context)
            try:
                sites = client_names(data["data"])
            except InputError as error:
                return [self._problem(("data",), f"data: {error}")]
            count = TypeAdapter(Clients).validate_python(
                data.setdefault("clients", len(sites or ()) or DEFAULT_CLIENTS)
            )
            if sites and count != len(sites):
                text = (
                    f"clients = {count}: the data have {len(sites)} clients of their own; leave this key out"
                )
                problems.append(self._problem(("clients",), text))
            context["nodes"] = dict.fromkeys([*(sites or map(str, range(count))), SERVER])
        return problems

    def _describe(self, problem: ErrorDetails) -> tuple[int, str]:
        # Pydantic's path also names the branches that it tried, in brackets.
        path = tuple(str(part) for part in problem["loc"] if "[" not in str(part))
        text = _PLAINER.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        text = text.replace("Input should be", "must be", 1)
        if problem["type"] == "extra_forbidden" and path[0] != "protocols" and (home := _home_of(path)):
            text = f"unknown key here; it belongs {home}"
        value = problem["input"]
        shown = _BRIEF.repr(value).strip("'") if isinstance(value, str) else _BRIEF.repr(value)
        silent = problem["type"] == "missing" or value is None or "[key]" in problem["loc"]
        return self._problem(path, f"{'.'.join(path)}{'' if silent else ' = ' + shown}: {text}")

    def _problem(self, path: KeyPath, text: str) -> tuple[int, str]:
        """A mistake with its line, or else with the override that brought it in."""
        lines = self.document.lines
        for place, origin in self.origins.items():
            if path[: len(place)] == place or (place[: len(path)] == path and path not in lines):
                return 0, f"{origin} {text}"
        line = next((lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in lines), 0)
        return line, f"line {line}: {text}" if line else text

    def _report(self, problems: list[tuple[int, str]]) -> str:
        texts = list(dict.fromkeys(text for _, text in sorted(problems, key=lambda problem: problem[0])))
        heading = f"{self.path or 'the scenario'} has {len(texts)} mistake{'s' * (len(texts) > 1)}:"
        if len(texts) > MAX_PROBLEMS_SHOWN:
            texts[MAX_PROBLEMS_SHOWN:] = [f"and {len(texts) - MAX_PROBLEMS_SHOWN} more"]
        return "\n  ".join([heading, *texts])


def _home_of(path: KeyPath) -> str | None:
    """Where a key belongs that was put at the top, or in the wrong section."""
    if len(path) > 2:
        return None
    for section, described in Scenario.model_fields.items():
        if path[-1] in getattr(described.annotation, "model_fields", ()):
            return f"under {section}"
    if any(path[-1] in entry.options.model_fields for entry in BUILT_IN.values()):
        return f"to a protocol, as in {{name: …, {path[-1]}: …}}"
    return "at the top" if path[-1] in Scenario.model_fields else None


def _is_empty_section(key: str, value: object) -> bool:
    return value is None and key in ("data", "model", "training", "network", "compute", "dropouts", "cuts")


def load_scenario(source: Source, overrides: Overrides = ()) -> Scenario:
    return Draft.read(source).changed(overrides).check()
