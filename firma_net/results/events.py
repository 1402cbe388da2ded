"""What can happen in a run. A simulation, local processes and a lone site all emit these events.

`time` is in seconds since the run began. Nodes are numbers: the clients from 0, and then the server.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, fields
from typing import Any

from firma_net.results.score_kinds import Scores

DIRECT = "direct"  # the kind of a message that was sent with `node.send`


@dataclass(frozen=True)
class Evaluation:
    """Some clients' scores, which a worker may still be computing."""

    clients: Sequence[int]
    scores: Future[list[Scores]]


@dataclass(slots=True)
class Event:
    time: float
    node: int


Emit = Callable[[Event], None]


@dataclass(slots=True)
class MessageSent(Event):
    peer: int
    round: int
    step: int
    kind: str
    size: int


@dataclass(slots=True)
class MessageEnded(Event):
    """The oldest message under way to `peer` has arrived, or is lost after `size` bytes of it were sent."""

    peer: int
    size: int
    wire_bytes: int
    delivered: bool


@dataclass(slots=True)
class TransfersPaused(Event):
    """The messages under way to `peer` stand still, or move again."""

    peer: int
    paused: bool


@dataclass(slots=True)
class ReceiveBegan(Event):
    """Only a lone site counts this and `ReceiveEnded`, since it does not see its peers' events."""

    peer: int


@dataclass(slots=True)
class ReceiveEnded(Event):
    peer: int
    wire_bytes: int


@dataclass(slots=True)
class MessageDropped(Event):
    """The node's mailbox was full, and dropped its oldest direct message from or to a peer."""


@dataclass(slots=True)
class PeerSilent(Event):
    """The node counts `peer` as gone, or no longer does."""

    peer: int
    silent: bool


@dataclass(slots=True)
class ComputeBegan(Event):
    round: int


@dataclass(slots=True)
class ComputeEnded(Event):
    pass


@dataclass(slots=True)
class TrainingEnded(Event):
    round: int
    diverged: bool
    private: Any  # the new head, with which a star's client is evaluated


@dataclass(slots=True)
class OutageBegan(Event):
    seconds: float  # how long it will last


@dataclass(slots=True)
class OutageEnded(Event):
    pass


@dataclass(slots=True)
class CutChanged(Event):
    number: int  # among the scenario's cuts
    description: str
    active: bool


@dataclass(slots=True)
class IsolationChanged(Event):
    """The node has found every peer gone and stands still, or one is back."""

    isolated: bool


@dataclass(slots=True)
class PeersHeard(Event):
    """A star's client has been given other clients' values, which it may pass on to the server."""

    peers: list[int]


@dataclass(slots=True)
class RoundsBegan(Event):
    """The node's protocol goes by rounds, so the run is not evaluated by the clock."""


@dataclass(slots=True)
class DeadlineMissed(Event):
    """The round's deadline found the node still computing."""


@dataclass(slots=True)
class RoundEnded(Event):
    """A point at which the node's model is evaluated. With the phase CLOCK, it is a time and no round."""

    round: int
    phase: str
    participants: list[int]
    shared: Any  # the node's weights, in whose place the evaluator puts `evaluations`
    private: Any
    evaluations: Sequence[Evaluation] = ()


@dataclass(slots=True)
class RoundsSkipped(Event):
    """The node has nothing more to do in `round` or before it. It has weights if it took a peer's."""

    round: int
    shared: Any
    private: Any
    evaluations: Sequence[Evaluation] = ()


@dataclass(slots=True)
class OrderAdopted(Event):
    order: Sequence[int]  # the clients around the ring


@dataclass(slots=True)
class ValueRecorded(Event):
    round: int
    name: str
    value: float | None


@dataclass(slots=True)
class ProtocolReturned(Event):
    pass


@dataclass(slots=True)
class NodeStopped(Event):
    """A node on real sockets has left the run. `reason` says why, if its protocol had not returned."""

    reason: str | None


@dataclass(slots=True)
class NodeDied(Event):
    """A node's process has ended without notice."""


EVENTS = {kind.__name__: kind for kind in list(globals().values()) if Event in getattr(kind, "__bases__", ())}


def as_list(record: Any) -> list[Any]:
    """A dataclass's name and then its values, for msgpack or JSON."""
    return [type(record).__name__, *(getattr(record, field.name) for field in fields(record))]
