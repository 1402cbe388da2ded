"""One node's process under `firma-net run`. It ends as soon as its parent does."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from firma_net.errors import InputError, RunError
from firma_net.learning.workers import Workers
from firma_net.runtime.tcp import control
from firma_net.runtime.tcp.keys import Credentials, write_keys
from firma_net.runtime.tcp.manager import ConnectionManager
from firma_net.runtime.tcp.node import NodePart
from firma_net.runtime.tcp.peers import LOOPBACK, Address
from firma_net.runtime.tcp.site import share_of_joint_data
from firma_net.scenario.draft import load_scenario

TICK_SECONDS = 0.05
# On one machine, a socket that is open but silent means a busy processor, unless the scenario has faults.
QUIET_SECONDS = 60.0


class Child:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._commands: asyncio.Queue[list[Any]] = asyncio.Queue()
        self._part: NodePart | None = None

    def report(self, event: str, /, *details: Any) -> None:
        self._writer.write(control.encode(time.monotonic(), event, *details))

    async def obey(self) -> None:
        decoder = control.decoder()
        with contextlib.suppress(OSError):
            while data := await self._reader.read(control.READ_BYTES):
                decoder.feed(data)
                for command, *details in decoder:
                    if command != "stop":
                        self._commands.put_nowait(details)
                    elif self._part:
                        self._part.stop(None)
        os._exit(0)  # a thread in the middle of training cannot be stopped

    async def tick(self) -> None:
        """So that the parent knows up to when it has heard everything."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._part:
                self.report("tick")

    async def work(self, node: int, listener: socket.socket, device: str) -> None:
        workers = Workers(0, device)
        text, keys, ports = await self._commands.get()
        scenario = await asyncio.to_thread(load_scenario, json.loads(text))
        federation, terms = await asyncio.to_thread(share_of_joint_data, scenario, node)
        names, addresses = federation.names, {p: Address(LOOPBACK, port) for p, port in enumerate(ports)}

        def say(text: str) -> None:
            self.report("notice", f"at node {names[node]}: {text}")

        with tempfile.TemporaryDirectory() as folder:  # the ssl module reads keys only from files
            write_keys(Path(folder), keys)
            credentials = Credentials.load(Path(folder), names[node])
        manager = ConnectionManager(node, names, addresses, credentials, terms, say)
        serving = asyncio.create_task(manager.serve(listener))
        while not serving.done():
            [number] = await self._commands.get()
            with contextlib.ExitStack() as stack:
                opening = workers.trainer(federation.shards, scenario.model, scenario.training, scenario.seed)
                trainer = await asyncio.to_thread(stack.enter_context, opening)
                self._part = part = NodePart(federation, number, trainer, manager, self.report)
                if not scenario.has_faults:
                    part.transport.quiet_timeout = max(part.transport.failure_timeout, QUIET_SECONDS)
                self.report("ready")
                [epoch] = await self._commands.get()
                reason = await part.play(epoch)
            self._part = None
            self.report("ended", reason)


async def main(node: str, parent: str, listener: str, device: str) -> None:
    child = Child(*await asyncio.open_connection(sock=socket.socket(fileno=int(parent))))
    background = asyncio.gather(child.obey(), child.tick())
    try:
        await child.work(int(node), socket.socket(fileno=int(listener)), device)
    except (InputError, RunError) as error:
        child.report("failed", str(error))
    except Exception:
        child.report("failed", f"a node's process failed:\n{traceback.format_exc()}")
    await background


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
