"""What `tune` tries for each protocol, and the protocol's entry with one candidate's settings."""

import bisect
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from firma_net.errors import InputError
from firma_net.protocols.options import JointOptions, OptimizerOptions, Options, TwoPhaseOptions
from firma_net.scenario.draft import Draft, Overrides
from firma_net.settings import nearest
from firma_net.studies.grid import is_count
from firma_net.studies.ranges import read_values

Settings = dict[str, Any]
Space = dict[str, list[Any]]

# As multiples of the entry's own rate.
RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16)
COARSE_RATES = (1 / 3, 1, 3, 10)
CODECS = ("float32", "int8", "int4", "int2", "sign")
EPOCHS = (1, 2, 5)
MAX_CANDIDATES = 2000  # for one protocol


def default_space(options: Options, *, for_cost: bool) -> Space:
    space: Space = {}
    for_cost = for_cost and options.topology != "none"
    if isinstance(options, OptimizerOptions):
        factors = COARSE_RATES if for_cost else RATES
        space["learning_rate"] = [_rounded(options.learning_rate * factor) for factor in factors]
    if for_cost:
        space["codec"] = list(CODECS)
    if for_cost and isinstance(options, JointOptions | TwoPhaseOptions) and not options.steps:
        space["epochs"] = list(EPOCHS)
    return space


def widen_rates(space: Space, chosen: Settings) -> list[Settings]:
    """If the chosen rate is at an end of the default range, adds the next, and returns it as a candidate."""
    rates, rate = space.get("learning_rate", []), chosen.get("learning_rate")
    if not rates or rate not in (rates[0], rates[-1]):
        return []
    step = rates[0] / rates[1] if rate == rates[0] else rates[-1] / rates[-2]
    further = _rounded(rate * step)
    bisect.insort(rates, further)
    return [chosen | {"learning_rate": further}]


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def given_spaces(protocols: Sequence[Options], vary: Overrides) -> list[Space]:
    """A key is an option of all protocols that have it, or `protocols.LABEL.option`."""
    spaces: list[Space] = [{} for _ in protocols]
    for key, given in vary.items() if isinstance(vary, Mapping) else vary:
        whose, _, option = key.rpartition(".")
        label = "*" if whose in ("", "training") else whose.removeprefix("protocols.")
        named = [n for n, options in enumerate(protocols) if label in ("*", options.label, options.name)]
        if not (takers := [n for n in named if option in _tunable(protocols[n])]):
            valid = dict.fromkeys(name for n in named for name in _tunable(protocols[n]))
            hint = nearest(option, valid, most=len(valid)) if named else "give one, or protocols.LABEL.option"
            if not named and whose.startswith("protocols."):
                hint = f"none is labelled '{label}'; {nearest(label, [each.label for each in protocols])}"
            raise InputError(f"--vary {key}: tune searches the protocols' own options; {hint}")
        alone = Draft({"protocols": [entry(protocols[takers[0]], {option: None})]})
        values = read_values(given, f"--vary {key}", partial(is_count, alone, f"protocols.0.{option}"))
        for n in takers:
            spaces[n][option] = values
    return spaces


def _tunable(options: Options) -> list[str]:
    idle = ("codec", "deadline") if options.topology == "none" else ()
    own = [name for name in type(options).model_fields if name not in ("name", "label", *idle)]
    return [*own, "epochs"] if isinstance(options, TwoPhaseOptions) else own


def candidates(space: Space) -> list[Settings]:
    if (count := math.prod(map(len, space.values()))) > MAX_CANDIDATES:
        raise InputError(f"a protocol would have {count:,} candidates; the limit is {MAX_CANDIDATES:,}")
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def entry(options: Options, settings: Settings) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude_unset=True, exclude=_implied(options, settings)) | settings


def _implied(options: Options, searched: Collection[str]) -> set[str]:
    """The options that a searched one sets too: a two-phase protocol's `epochs` are those of both phases."""
    sets_both = "epochs" in searched and isinstance(options, TwoPhaseOptions)
    return {"head_epochs", "extractor_epochs"} if sets_both else set()


def without_repeats(protocols: Sequence[Options], spaces: Sequence[Space]) -> list[tuple[Options, Space]]:
    """Entries that differ only in what is searched are one protocol, which must not tie with itself."""
    found: list[tuple[Options, Space]] = []
    seen = []
    for options, space in zip(protocols, spaces, strict=True):
        searched = {*space, *_implied(options, space)}
        search = (options.model_dump(mode="json", exclude={"label", *searched}), space)
        if search not in seen:
            seen.append(search)
            found.append((options, space))
    return found


def at_edge(space: Space, settings: Settings) -> tuple[str, ...]:
    """The numbers that a wider range might better. Nothing lies below one epoch, or below zero."""
    return tuple(
        key
        for key, values in space.items()
        if len(values) > 1 and all(type(value) in (int, float) for value in values)
        if settings[key] == max(values) or (settings[key] == min(values) and not _is_least(settings[key]))
    )


def _is_least(value: float) -> bool:
    return type(value) is int and value in (0, 1)


def labels(protocols: Sequence[Options], chosen: Sequence[Settings]) -> list[str]:
    """A label must not go on naming a codec or a value that the protocol no longer has."""
    found: list[str] = []
    for options, settings in zip(protocols, chosen, strict=True):
        old = options.model_dump(mode="json")
        stale = {word for key in settings for word in (str(old.get(key)), f"{key}={old.get(key)}")}
        first, *words = options.label.split(" ")
        label = " ".join([first, *(word for word in words if word not in stale)])
        found.append(f"{label} #{len(found) + 1}" if label in found else label)
    return found
