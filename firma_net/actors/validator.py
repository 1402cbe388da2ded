"""What a message must look like before a protocol may see it, on every transport."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from firma_net.actors.allreduce import chunk_span
from firma_net.actors.config import RunConfig
from firma_net.actors.star import UNDONE
from firma_net.wire.frame import FrameError
from firma_net.wire.message import CHUNK, DIRECT, SLICE, UPDATE, WEIGHTS, Fields, Message

MAX_STEPS = 1 << 20  # in one round of a protocol that declares no limit
MAX_SAMPLES = 2**40

FieldCheck = Callable[[Any], bool]


@dataclass(frozen=True)
class MessageSchema:
    """The kinds of message that a protocol sends, each with a check for every field that it adds."""

    kinds: Mapping[str, Mapping[str, FieldCheck]]
    steps: int = 1  # the most in one round


def is_whole(value: object, least: int, most: int) -> bool:
    """Numbers arrive as floats."""
    return type(value) is float and value.is_integer() and least <= value <= most


class MessageValidator:
    """Without a schema, it checks what `Ring`, `Graph`, `Star` and all-reduces rely on, and no more."""

    def __init__(self, config: RunConfig, schema: MessageSchema | None) -> None:
        self._config, self._schema = config, schema

    def check(self, message: Message) -> None:
        """Raises FrameError, with the reason."""
        kind, fields, schema = message.kind, message.fields, self._schema
        too_many_steps = kind != DIRECT and message.step > (schema.steps if schema else MAX_STEPS)
        if message.round > self._config.last_round or too_many_steps:
            raise FrameError(f"this run has no round {message.round}, step {message.step}")
        declared = not schema or (
            kind in schema.kinds
            and all(check(fields.get(name)) for name, check in schema.kinds[kind].items())
        )
        if not declared or not self._has_its_vector(kind, fields):
            raise FrameError(f"a message of kind {kind!r:.40} lacks a field, or has a wrong one")

    def _has_its_vector(self, kind: str, fields: Fields) -> bool:
        """The coder has checked that a vector with no offset is a whole model's."""
        if kind == CHUNK:
            return self._is_chunk(fields)
        if kind == SLICE:
            has_one_vector = len(fields.keys() & (WEIGHTS, UPDATE)) == 1
            has_place = is_whole(fields.get("offset"), 0, self._config.shared_size)
            return has_one_vector and has_place and is_whole(fields.get("samples"), 1, MAX_SAMPLES)
        needed = {WEIGHTS: WEIGHTS, UPDATE: UPDATE, UNDONE: UPDATE}.get(kind)
        return "offset" not in fields and (needed is None or needed in fields)

    def _is_chunk(self, fields: Fields) -> bool:
        count, contributors = self._config.clients, fields.get("contributors")
        if not (WEIGHTS in fields and is_whole(fields.get("number"), 0, count - 1)):
            return False
        span = chunk_span(self._config.shared_size, count, int(fields["number"]))
        return (
            is_whole(fields.get("offset"), span.start, span.start)
            and fields[WEIGHTS].size == span.stop - span.start
            and is_whole(fields.get("samples"), 1, MAX_SAMPLES)
            and isinstance(contributors, bytes)
            and 0 < int.from_bytes(contributors) < 1 << count
        )
