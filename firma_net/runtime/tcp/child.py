"""One node's process under `firma-net run`. It ends as soon as its parent does."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from firma_net.errors import InputError, RunError
from firma_net.learning.workers import Workers
from firma_net.runtime.node_runner import in_protocol
from firma_net.runtime.tcp import control
from firma_net.runtime.tcp.keys import Credentials, write_keys
from firma_net.runtime.tcp.manager import ConnectionManager
from firma_net.runtime.tcp.node import TcpNode
from firma_net.runtime.tcp.peers import LOOPBACK, Address
from firma_net.runtime.tcp.site import share_of_joint_data
from firma_net.scenario.draft import load_scenario


class _TimerWatchingLoop(asyncio.SelectorEventLoop):
    """Knows whether the protocol has a timer running, which tells a sleep from a deadlock."""

    def __init__(self) -> None:
        super().__init__()
        self._protocol_timers: list[asyncio.TimerHandle] = []

    def call_at(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(*arguments, **options)
        if in_protocol():
            self._protocol_timers.append(timer)
        return timer

    def protocol_has_timer(self) -> bool:
        self._protocol_timers = [
            t for t in self._protocol_timers if not t.cancelled() and t.when() > self.time()
        ]
        return bool(self._protocol_timers)


class NodeProcess:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._commands: asyncio.Queue[Any] = asyncio.Queue()
        self._node: TcpNode | None = None
        self._running = False

    def report(self, record: object) -> None:
        self._writer.write(control.encode(record))

    async def read_commands(self) -> None:
        decoder = control.Decoder()
        with contextlib.suppress(OSError):
            while data := await self._reader.read(control.READ_BYTES):
                for command in decoder.feed(data):
                    if not isinstance(command, control.Stop):
                        self._commands.put_nowait(command)
                    elif self._node:
                        self._node.stop(None)
        os._exit(0)  # a thread in the middle of training cannot be stopped

    async def send_heartbeats(self) -> None:
        loop = asyncio.get_running_loop()
        assert isinstance(loop, _TimerWatchingLoop)
        while True:
            await asyncio.sleep(control.HEARTBEAT_SECONDS)
            if self._node and self._running:
                idle = not loop.protocol_has_timer() and not self._node.host.computing
                self.report(control.Heartbeat(self._node.transport.now(), idle))

    async def work(self, index: int, listener: socket.socket, device: str) -> None:
        workers = Workers(0, device)
        start: control.Start = await self._commands.get()
        scenario = await asyncio.to_thread(load_scenario, json.loads(start.scenario))
        federation, digests = await asyncio.to_thread(share_of_joint_data, scenario, index)
        names = federation.names
        addresses = {node: Address(LOOPBACK, port) for node, port in enumerate(start.ports)}
        with tempfile.TemporaryDirectory() as folder:  # the ssl module reads keys only from files
            write_keys(Path(folder), start.keys)
            credentials = Credentials.load(Path(folder), names[index])

        def say(text: str) -> None:
            self.report(control.Notice(f"at node {names[index]}: {text}"))

        manager = ConnectionManager(index, names, addresses, credentials, digests, say)
        serving = asyncio.create_task(manager.serve(listener))
        while not serving.done():
            prepare: control.Prepare = await self._commands.get()
            with contextlib.ExitStack() as stack:
                trainer = await asyncio.to_thread(stack.enter_context, federation.trainer(workers))
                self._node = node = TcpNode(federation, prepare.number, trainer, manager, self.report)
                if not scenario.has_faults:
                    node.transport.quiet_timeout = max(node.transport.failure_timeout, control.QUIET_SECONDS)
                self.report(control.Ready())
                go: control.Go = await self._commands.get()
                self._running = True
                await node.run(go.epoch)
                self._node, self._running = None, False


async def main(index: str, parent: str, listener: str, device: str) -> None:
    process = NodeProcess(*await asyncio.open_connection(sock=socket.socket(fileno=int(parent))))
    background = asyncio.gather(process.read_commands(), process.send_heartbeats())
    try:
        await process.work(int(index), socket.socket(fileno=int(listener)), device)
    except (InputError, RunError) as error:
        process.report(control.Failed(str(error)))
    except Exception:
        process.report(control.Failed(f"a node's process failed:\n{traceback.format_exc()}"))
    await background


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=_TimerWatchingLoop) as runner:
        runner.run(main(*sys.argv[1:]))
