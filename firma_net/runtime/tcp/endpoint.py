"""What a node's links to its peers have in common during one run: its state, its tasks and its clock."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Coroutine
from typing import Any

from firma_net.actors.mailbox import Mailbox
from firma_net.network.faults import Partition
from firma_net.results.events import Emit
from firma_net.runtime.tcp.manager import ConnectionManager

KEEP_ALIVES_A_TIMEOUT = 10


class Endpoint:
    def __init__(
        self, manager: ConnectionManager, emit: Emit, failure_timeout: float, frame_limit: int
    ) -> None:
        self.manager, self.node, self.emit = manager, manager.node, emit
        self.failure_timeout, self.frame_limit = failure_timeout, frame_limit
        self.quiet_timeout = failure_timeout  # for a peer whose socket is still open
        self.keep_alive_seconds = min(max(failure_timeout / KEEP_ALIVES_A_TIMEOUT, 0.01), 1.0)
        self.epoch = time.monotonic()
        self.online, self.finished = True, False
        self.cuts: list[Partition] = []
        self.banned_until: dict[int, float] = {}  # peers that kept sending bad frames
        self.changed = asyncio.Event()
        self.outcome: asyncio.Future[str | None] = asyncio.Future()  # why the run stopped early, if it did
        self.tasks: set[asyncio.Task[None]] = set()
        # For a lone site: it sees each message first, and takes the models that a server sends to evaluate.
        self.on_message: Callable[[Any], None] = lambda message: None
        self.on_model: Callable[[bytes], None] | None = None
        self.newest_model = b""  # a server's, for clients that connect after it was sent

    def attach(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox

    def now(self) -> float:
        return max(time.monotonic() - self.epoch, 0.0)

    def reaches(self, peer: int) -> bool:
        banned = time.monotonic() < self.banned_until.get(peer, 0)
        return self.online and not banned and not any(cut.separates(self.node, peer) for cut in self.cuts)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends with the run, and whose error ends the run. It never counts as the protocol's."""
        task = contextvars.Context().run(asyncio.create_task, work)
        self.tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self.tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)
