"""One node's life, on any transport."""

import asyncio
from contextvars import ContextVar
from typing import Any

from firma_net.actors.node import Node
from firma_net.errors import RunError, users_traceback
from firma_net.protocols.catalogue import definition
from firma_net.protocols.options import Options

_failed_tasks: ContextVar[list[asyncio.Task[Any]]] = ContextVar("failed_tasks")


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


async def act(node: Node, name: str, options: Options) -> None:
    """Run the protocol, and then take leave. An error in it becomes a RunError that says where it struck."""
    try:
        await _run_protocol(node, options)
    except OSError as error:
        if error.filename is None and error.errno:  # the logs' disk, and not the protocol's doing
            raise
        raise _failure(node, name, options, users_traceback(error)) from error
    except (Exception, SystemExit) as error:
        ours = isinstance(error, RunError) and ":" not in options.name
        raise _failure(node, name, options, str(error) if ours else users_traceback(error)) from error
    if not node.is_server and options.topology != "star":
        node.host.rounds_skipped(node.total_rounds, None)  # if it stopped early, it holds no round open
    await node.post.close()


async def _run_protocol(node: Node, options: Options) -> None:
    failed: list[asyncio.Task[Any]] = []
    _failed_tasks.set(failed)
    try:
        await definition(options.name).function(node, options)
        await asyncio.sleep(0)  # for a task that failed just now
    finally:  # also when the run is wound up, since the node may be waiting for what that task was to do
        for task in filter(_error_is_unseen, failed):
            task.result()


def _failure(node: Node, name: str, options: Options, cause: str) -> RunError:
    return RunError(f"{options.label} failed at node {name} in round {node.round}:\n{cause}")
