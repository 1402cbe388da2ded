"""Changes one dotted key of a scenario's raw data, as `--set` and `--vary` do."""

import re
from collections.abc import Mapping
from typing import Any

from firma_net.errors import InputError, KeyPath
from firma_net.scenario.document import parse_value
from firma_net.scenario.model import Scenario
from firma_net.settings import nearest

# A bare word can replace a mapping, as in `codec: int8`. This gives the key that it sets; by default, preset.
_WORD_KEYS = {"protocols": "name", "partition": "kind", "codec": "kind", "availability": "file"}


def read_assignment(assignment: str, flag: str = "--set") -> tuple[str, Any]:
    """`KEY=VALUE`, with the value read as YAML."""
    key, _, value = assignment.partition("=")
    if not (key.strip() and value.strip()):
        raise InputError(f"{flag} {assignment}: expected KEY=VALUE, such as network.loss=1%")
    return key.strip(), parse_value(value, f"{flag} {key}")


def assign(data: Mapping[str, Any], key: str, value: Any) -> tuple[dict[str, Any], list[KeyPath]]:
    """A copy of `data` with `key` set, and the places that this changed.

    `*` stands for all entries. In a list, a part of the key is a position, or a protocol's label or name.
    """
    changed: list[KeyPath] = []

    def put(holder: Any, parts: list[str], path: KeyPath, above: str) -> Any:
        if not parts:
            changed.append(path)
            return value
        part, *rest = parts
        if path == ("protocols",) and not isinstance(holder, list | tuple):
            holder = [holder] if holder else Scenario.model_fields["protocols"].default
        if isinstance(holder, list | tuple):
            places = _places(holder, part, key)
            return [put(v, rest, (*path, str(n)), above) if n in places else v for n, v in enumerate(holder)]
        if isinstance(holder, str):
            holder = {_WORD_KEYS.get(above, "preset"): holder}
        if not isinstance(holder, Mapping | None):
            raise InputError(f"{key}: {'.'.join(path)} is a single value, and has no '{part}'")
        entries = {str(name): entry for name, entry in (holder or {}).items()}
        if part == "*" and not entries:
            raise InputError(f"{key}: {'.'.join(path)} has no entries for * to stand for")
        names = entries if part == "*" else [part]
        return entries | {name: put(entries.get(name), rest, (*path, name), name) for name in names}

    return put(data, re.sub(r"\[([^]]*)\]", r".\1", key).split("."), (), ""), changed


def _places(entries: Any, part: str, key: str) -> set[int]:
    if part == "*":
        return set(range(len(entries)))
    mappings = [entry if isinstance(entry, Mapping) else {"name": entry} for entry in entries]
    labels = [
        str(entry.get("label") or entry.get("name", "")).rpartition(":")[2].lower() for entry in mappings
    ]
    names = [str(entry.get("name", "")).lower() for entry in mappings]
    positions = [str(place) for place in range(len(entries))]
    for candidates in (positions, labels, names):
        if places := {place for place, name in enumerate(candidates) if name == part.lower()}:
            return places
    raise InputError(
        f"{key}: the list has no entry '{part}'; {nearest(part, [*positions, *filter(None, labels)])}"
    )
