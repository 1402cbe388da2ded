"""One node's life, on any transport: its parts, its protocol, its outages and its times of evaluation."""

import asyncio
import contextlib
from contextvars import ContextVar
from typing import Any

from firma_net.actors.config import Host, RunConfig
from firma_net.actors.context import NodeContext
from firma_net.actors.direct import NoSenderLeft
from firma_net.actors.mailbox import Mailbox, Transport
from firma_net.actors.model_state import ModelState
from firma_net.actors.node import Node
from firma_net.actors.rounds import Rounds
from firma_net.actors.validator import MessageValidator
from firma_net.errors import RunError, users_traceback
from firma_net.learning.trainer import Weights
from firma_net.protocols.catalogue import BUILT_IN, definition
from firma_net.protocols.options import Options
from firma_net.results import events
from firma_net.runtime.federation import Federation
from firma_net.wire.coder import FrameCoder
from firma_net.wire.known_weights import SharedArrays

# Set for a protocol's own task, and so for all that it starts.
_failed_tasks: ContextVar[list[asyncio.Task[Any]]] = ContextVar("failed_tasks")


def in_protocol() -> bool:
    """Whether the caller is a protocol's code, or was started by it."""
    return _failed_tasks.get(None) is not None


def watch_task(task: asyncio.Task[Any]) -> asyncio.Task[Any]:
    """The event loop passes each new task through this, so that no error of a protocol's goes unseen."""
    if (failed := _failed_tasks.get(None)) is not None:

        def note(task: asyncio.Task[Any]) -> None:
            failed[:] = filter(_error_is_unseen, [*failed, task])

        task.add_done_callback(note)
    return task


def _error_is_unseen(task: asyncio.Task[Any]) -> bool:
    """asyncio's own flag, by which it would log the error once the task is collected."""
    return bool(task._log_traceback)


class NodeFactory:
    """Makes the nodes of one run, which share what they can."""

    def __init__(self, federation: Federation, options: Options, first: Weights) -> None:
        self._federation, self._options, self._first = federation, options, first
        self.config: RunConfig = federation.config(options)
        self._codec, self._known_weights = options.codec.build(), SharedArrays()
        schema = options.message_schema(self.config.clients, len(federation.shards.classes))
        self._validator = MessageValidator(self.config, schema)

    def make(
        self, index: int, host: Host, transport: Transport, saved: Weights | None = None
    ) -> "NodeRunner":
        """A node that resumes starts from `saved` weights."""

        def note_drop() -> None:
            host.emit(events.MessageDropped(host.now(), index))

        mailbox = Mailbox(index, transport, self._new_coder, self._validator.check, note_drop)
        model = ModelState(index, saved or self._first, self.config.buffers, host)
        rounds = Rounds(index, self.config, model, host, mailbox)
        context = NodeContext(index, self.config, host, mailbox, model, rounds)
        node = Node(context, self._federation.class_counts(index))
        return NodeRunner(node, self._federation.names[index], self._options, transport)

    def _new_coder(self) -> FrameCoder:
        """Codecs count from the first weights, whatever a node holds now."""
        return FrameCoder(self._codec, self._first.shared, self.config.buffers, self._known_weights)


class NodeRunner:
    def __init__(self, node: Node, name: str, options: Options, transport: Transport) -> None:
        self.node, self.name, self._options, self._transport = node, name, options, transport
        self.mailbox, self.rounds, self._host = node.context.mailbox, node.context.rounds, node.context.host
        self._evaluations = 0
        self._returned = False

    async def run(self) -> None:
        """Run the protocol, and then say goodbye. An error becomes a RunError that says where it was."""
        try:
            await self._run_protocol()
        except OSError as error:
            if error.filename is None and error.errno:  # the logs' disk, and not the protocol's doing
                raise
            raise self._failure(users_traceback(error)) from error
        except (Exception, SystemExit) as error:
            ours = isinstance(error, RunError) and self._options.name in BUILT_IN
            raise self._failure(str(error) if ours else users_traceback(error)) from error
        self.evaluate_by_clock(self._evaluations + 1)
        self._returned = True
        self._host.emit(events.ProtocolReturned(self._host.now(), self.node.index))
        await self.mailbox.close()

    async def _run_protocol(self) -> None:
        failed: list[asyncio.Task[Any]] = []
        _failed_tasks.set(failed)
        try:
            with contextlib.suppress(NoSenderLeft):
                await definition(self._options.name).function(self.node, self._options)
            await asyncio.sleep(0)  # for a task that failed just now
        except (Exception, asyncio.CancelledError):
            # A task's failure is the likelier cause, since the node may have waited for what it was to do.
            if not any(map(_error_is_unseen, failed)):
                raise
        for task in filter(_error_is_unseen, failed):
            task.result()

    def _failure(self, cause: str) -> RunError:
        when = f" in round {self.node.round}" if self.node.round else ""
        return RunError(f"{self._options.label} failed at node {self.name}{when}:\n{cause}")

    def evaluate_by_clock(self, number: int) -> None:
        if not self._returned:
            self._evaluations = number
            self.rounds.evaluate_by_clock(number)

    def go_offline(self, seconds: float) -> None:
        self.mailbox.on_offline()
        self._host.emit(events.OutageBegan(self._host.now(), self.node.index, seconds))
        self._host.set_online(False)
        self._transport.set_online(False, seconds)

    def come_back(self, seconds: float) -> None:
        self._host.emit(events.OutageEnded(self._host.now(), self.node.index))
        self._host.set_online(True)
        self._transport.set_online(True, seconds)
        self.mailbox.on_online(seconds)
