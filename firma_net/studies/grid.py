"""A sweep's points: every combination of the varied values, each checked as a scenario of its own."""

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic_core import to_jsonable_python

from firma_net.errors import InputError, Mistake, SettingsError
from firma_net.learning.settings import name_of
from firma_net.scenario.draft import Draft, Overrides
from firma_net.scenario.model import Scenario, SweepSettings
from firma_net.scenario.overrides import assign
from firma_net.studies.ranges import MAX_POINTS, read_values

MAX_RUNS = 200_000
_VARY_FLAG, _VARY_KEY = "--vary", "sweep.vary"
Varied = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Grid:
    draft: Draft
    vary: Mapping[str, list[Any]]
    seeds: int
    points: tuple[tuple[Varied, Scenario], ...]  # the last key changes fastest

    def dump(self) -> dict[str, Any]:
        """A scenario that reproduces this sweep from any folder.

        A section with a varied key stays as it was typed, since its defaults can depend on that key.
        """
        dumps = [scenario.model_dump(mode="json") for _, scenario in self.points]
        varied = {_section(key) for key in self.vary}
        if "data" in varied:
            varied.add("clients")
        if varied & {"training", "protocols"}:  # entries take defaults from `training`
            varied |= {"training", "protocols"}
        typed = {key: value for key, value in self.draft.data.items() if key in varied}
        typed["sweep"] = {"vary": self.vary, "seeds": self.seeds}
        folder, known = self.draft.path.parent if self.draft.path else Path(), set(_texts(dumps))
        changed = _with_full_paths(typed, folder, known)
        if self.points[0][1].data.in_memory and "data" in changed:
            changed["data"]["source"] = dumps[0]["data"]["source"]
        return {k: changed.get(k, v) for k, v in dumps[0].items() if k in changed or k not in varied}


def describe(varied: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in varied.items()
    )


def plan(draft: Draft, vary: Overrides = (), seeds: int | None = None) -> Grid:
    """Builds and validates the grid. `vary` and `seeds` override the scenario's `sweep` section."""
    section = replace(draft, data={"sweep": draft.data.get("sweep") or {}})
    if seeds is not None:
        section = section.changed({"sweep.seeds": seeds}, "--seeds")
    settings = section.check().sweep or SweepSettings()
    flags = list(vary.items() if isinstance(vary, Mapping) else vary)
    origin = _VARY_FLAG if flags else _VARY_KEY
    if not flags and not settings.vary and settings.seeds == 1 and seeds is None:
        raise InputError("nothing is varied; give --vary KEY=V1,V2 or --seeds N, or a `sweep` section")
    draft = replace(draft, data={key: value for key, value in draft.data.items() if key != "sweep"})
    values: dict[str, list[Any]] = {}
    for key, given in flags or settings.vary.items():
        where = f"{origin} {key}"
        if _section(key) in ("seed", "sweep"):
            raise InputError(f"{where}: this key cannot be varied; --seeds N runs N seeds from `seed` on")
        if key in values:
            raise InputError(f"{where} is given twice; list all its values once")
        if not draft.origins.keys() >= set(assign(draft.data, key, None)[1] or [()]):
            values[key] = read_values(given, where, partial(is_count, draft, key))
        elif flags:
            raise InputError(f"{where}: --set fixes the same key; leave one of them out")
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        sizes = " × ".join(f"{len(listed):,}" for listed in values.values())
        raise InputError(f"the grid has {sizes} = {count:,} points; the limit is {MAX_POINTS:,}")
    points = _check_points(draft, values, origin)
    if (runs := settings.seeds * sum(len(scenario.protocols) for _, scenario in points)) > MAX_RUNS:
        raise InputError(f"the sweep has {runs:,} runs; the limit is {MAX_RUNS:,}")
    return Grid(draft, values, settings.seeds, tuple(points))


def check_each(
    cases: Iterable[tuple[Varied, T]], check: Callable[[Varied, T], None], subject: str = "the sweep"
) -> None:
    """Checks every point, and raises one SettingsError that holds each distinct mistake.

    A mistake names the first point that has it, unless all points do or it names the varied value itself.
    """
    points_with: dict[Mistake, list[Varied]] = {}
    total = 0
    for varied, case in cases:
        total += 1
        try:
            check(varied, case)
        except InputError as error:
            found = error.mistakes if isinstance(error, SettingsError) else [Mistake(text=str(error))]
            for mistake in found:
                points_with.setdefault(mistake, []).append(varied)
    mistakes = []
    for mistake, points in points_with.items():
        if len(points) == total or mistake.origin in (_VARY_FLAG, _VARY_KEY):
            mistakes.append(mistake)
        else:
            mistakes.append(replace(mistake, condition=describe(points[0])))
    if mistakes:
        raise SettingsError(subject, mistakes)


def _check_points(
    draft: Draft, values: Mapping[str, list[Any]], origin: str
) -> list[tuple[Varied, Scenario]]:
    labels = _stable_labels(draft, values)
    points: dict[str, tuple[Varied, Scenario]] = {}

    def check(varied: Varied, _: None) -> None:
        nonlocal draft
        scenario = draft.changed(varied, origin).changed(labels).check()
        if scenario.data.in_memory and not values.keys() & {"data", "data.source"}:
            draft = draft.changed({"data.source": scenario.data.source})  # later points reuse the arrays
        duplicate, _scenario = points.setdefault(scenario.model_dump_json(), (varied, scenario))
        if duplicate is not varied:
            if not (keys := [key for key in varied if varied[key] != duplicate[key]]):
                keys = [key for key, listed in values.items() if listed.count(varied[key]) > 1]
            first, second = (describe({key: point[key] for key in keys}) for point in (duplicate, varied))
            text = f"{second} gives the same scenario as {first}; leave one out"
            raise SettingsError("the sweep", [Mistake(origin=origin, text=text)])

    combinations = itertools.product(*values.values())
    check_each(((dict(zip(values, each, strict=True)), None) for each in combinations), check)
    return list(points.values())


def _stable_labels(draft: Draft, keys: Iterable[str]) -> dict[str, str]:
    """Overrides that keep each protocol's label while its options vary."""
    paths = [path for key in keys for path in assign(draft.data, key, None)[1] if path[0] == "protocols"]
    if not paths or any(len(path) < 3 for path in paths) or "protocols" not in draft.data:
        return {}
    renamed = {path[1] for path in paths if path[2] in ("name", "label")}
    with contextlib.suppress(InputError):  # the points report it
        protocols = Draft({"protocols": draft.data["protocols"]}, draft.path).check().protocols
        return {f"protocols.{n}.label": p.label for n, p in enumerate(protocols) if str(n) not in renamed}
    return {}


def is_count(draft: Draft, key: str, number: int) -> bool:
    """Whether `key` takes only whole numbers. This is found by validating a fraction near `number`."""
    try:
        draft.changed({key: number + 0.5}).check()
    except SettingsError as error:
        return any(mistake.kind == "int_from_float" for mistake in error.mistakes)
    return False


def _section(key: str) -> str:
    return key.replace("[", ".").partition(".")[0]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _texts(entry)


def _with_full_paths(value: Any, folder: Path, known: set[str]) -> Any:
    """Makes relative paths absolute. A string is a path if its absolute form is among the `known` strings."""
    if isinstance(value, Mapping):
        return {key: _with_full_paths(entry, folder, known) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_with_full_paths(entry, folder, known) for entry in value]
    if not isinstance(value, str | Path):  # from Python it may be anything
        return to_jsonable_python(
            value, fallback=lambda it: it.item() if isinstance(it, np.generic) else name_of(it)
        )
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = folder / Path(value).expanduser()
        full = known & {str(path.resolve()), str(path.parent.resolve() / path.name)}
        if full and value not in known:
            return min(full)
    return str(value)
