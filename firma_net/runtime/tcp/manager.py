"""Accepts, dials and authenticates a node's connections for all its runs, and hands them to the transport.

Invariants:
- Nothing is read from or written to a connection until its certificate has named a node of this federation.
- Either node of a pair may dial, but only the one with the lower number confirms a connection, and only when
  it has none. So two nodes that dial each other at once end up with one connection.
- Handshakes are limited in number and in time. When there are too many, the oldest is dropped.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol

from pydantic import BaseModel, Field, ValidationError

from firma_net.errors import InputError
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.keys import Credentials
from firma_net.runtime.tcp.peers import Address
from firma_net.settings import SERVER
from firma_net.wire.frame import FrameError

WIRE_VERSION = 2
CONNECT_SECONDS, HANDSHAKE_SECONDS = 5.0, 30.0
MAX_UNKNOWN_CALLERS = 32  # in the handshake at once, beside one for each peer
_HELLO_BYTES = 1 << 14
Say = Callable[[str], None]


class Hello(BaseModel, frozen=True, allow_inf_nan=False):
    terms: dict[str, str]  # what the two must agree on: the wire version, and a digest of each section
    run: int = 0  # which of the scenario's protocols it has reached
    abandoned: frozenset[int] = frozenset()  # earlier runs that it left without finishing them
    clock: float | None = Field(None, ge=0, le=1e9)  # the seconds since that run began, if it has
    joining: bool = False  # it would take this connection


class RunTransport(Protocol):
    """A run's transport, as the manager sees it."""

    def now(self) -> float: ...

    def reaches(self, peer: int) -> bool: ...

    def connected(self, peer: int) -> bool: ...

    def heard_of(self, peer: int, *, finished: bool) -> None: ...

    def adopt(self, peer: int, connection: Connection) -> None: ...


def redial_pauses() -> Iterator[float]:
    """The seconds to wait between attempts to connect, with exponential backoff."""
    pause = 0.02
    while True:
        yield pause
        pause = min(pause * 1.5, 0.5)


class ConnectionManager:
    def __init__(
        self,
        node: int,
        names: Sequence[str],
        addresses: Mapping[int, Address],
        credentials: Credentials,
        terms: Mapping[str, str],
        say: Say,
    ) -> None:
        self.node, self.names = node, names
        self.run = 0
        self.abandoned: set[int] = set()
        self.transport: RunTransport | None = None
        self._addresses, self._credentials, self._say = addresses, credentials, say
        self._terms = {"wire version": str(WIRE_VERSION), **terms}
        self._seen: dict[int, tuple[Hello, float]] = {}  # each peer's last hello, and when it came
        self._disagreement: str | None = None
        self._said: set[tuple[int, str]] = set()

    def complain(self, peer: int, topic: str, text: str) -> None:
        """Print a notice about a peer, at most once for each topic."""
        if (peer, topic) not in self._said:
            self._said.add((peer, topic))
            self._say(f"node {self.names[peer]} {text}")

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections until cancelled."""
        listener.setblocking(False)
        callers: dict[asyncio.Task[None], None] = {}
        try:
            while True:
                try:
                    plain, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # the caller has hung up, or no file descriptor is free just now
                    await asyncio.sleep(0.05)
                    continue
                caller = asyncio.create_task(self._shake_hands(plain, None))
                callers[caller] = None
                caller.add_done_callback(callers.pop)
                if len(callers) > MAX_UNKNOWN_CALLERS + len(self._addresses):
                    next(iter(callers)).cancel()
                    await asyncio.wait([next(iter(callers))])
                await asyncio.sleep(0)  # a flood of calls must not keep the loop to itself
        finally:
            await cancel_all(list(callers))

    async def call(self, peer: int) -> bool:
        """Dial `peer` once. Returns False if nothing answers at its address."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            for family, *_, place in await loop.getaddrinfo(*self._addresses[peer], type=socket.SOCK_STREAM):
                with contextlib.suppress(OSError), contextlib.ExitStack() as unless_connected:
                    plain = unless_connected.enter_context(socket.socket(family))
                    plain.setblocking(False)
                    async with asyncio.timeout(CONNECT_SECONDS):
                        await loop.sock_connect(plain, place)
                    unless_connected.pop_all()
                    await self._shake_hands(plain, peer)
                    return True
        return False

    async def _shake_hands(self, plain: socket.socket, called: int | None) -> None:
        context = self._credentials.answering if called is None else self._credentials.calling
        with contextlib.ExitStack() as unless_adopted:
            try:
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    connection = await Connection.secure(plain, context)
                    unless_adopted.callback(connection.close)
                    peer = next((p for p in self._addresses if self.names[p] == connection.peer), self.node)
                    if called is not None and peer != called:
                        where = self._addresses[called]
                        self.complain(
                            called, "key", f"is not at {where}: node {connection.peer} answers there"
                        )
                    elif peer != self.node and await self._greet(peer, connection):
                        unless_adopted.pop_all()
            except ssl.SSLCertVerificationError as error:
                if called is not None:
                    self.complain(called, "key", f"has no key of this federation: {error.verify_message}")
            except (OSError, EOFError, FrameError, ValidationError):
                pass

    async def _greet(self, peer: int, connection: Connection) -> bool:
        """Exchange hellos. Returns True if the transport took the connection."""
        transport, run = self.transport, self.run
        if transport and not transport.reaches(peer):
            return False
        clock = transport.now() if transport else None
        ours = Hello(
            terms=self._terms,
            run=run,
            abandoned=frozenset(self.abandoned),
            clock=clock,
            joining=bool(transport),
        )
        connection.write(Tag.HELLO, ours.model_dump_json().encode())
        tag, length = await connection.read_header(_HELLO_BYTES)
        theirs = Hello.model_validate_json(await connection.read_payload(length))
        if tag != Tag.HELLO or not self._agrees(peer, theirs):
            return False
        self._seen[peer] = theirs, time.monotonic()
        if not transport or transport is not self.transport or run in theirs.abandoned:
            return False
        if theirs.run != run or not theirs.joining:
            transport.heard_of(peer, finished=theirs.run > run)
            return False
        if self.node < peer:
            if transport.connected(peer):
                return False
            connection.write(Tag.OPEN)
        elif await connection.read_header(0) != (Tag.OPEN, 0) or transport is not self.transport:
            return False
        transport.adopt(peer, connection)
        return True

    def _agrees(self, peer: int, theirs: Hello) -> bool:
        if differing := [key for key, digest in self._terms.items() if theirs.terms.get(key) != digest]:
            text = f"runs another scenario, and is refused; the two differ in: {', '.join(differing)}"
            if "wire version" in differing:
                text = "speaks another wire version, and is refused; all sites need the same firma-net"
            self._disagreement = f"node {self.names[peer]} {text}"
            if self._seen:
                self.complain(peer, "terms", text)
        return not differing

    async def rendezvous(self, peers: Collection[int], wait: float, silence: float) -> float | None:
        """Wait for `peers` to reach this run. Returns its clock, or None if none of them ever answered.

        A peer that has never answered is waited for `wait` seconds, and any other for `silence` seconds.
        The wait ends as soon as one peer has begun. A star's client waits until its server has begun, since
        only the server sees who is there.
        """
        began = time.monotonic()

        async def keep_calling(peer: int) -> None:
            for pause in redial_pauses():
                await self.call(peer)
                if not awaited(peer):
                    return
                await asyncio.sleep(CONNECT_SECONDS / 4 if peer in self._seen else pause)

        def awaited(peer: int) -> bool:
            if peer not in self._seen:
                return time.monotonic() < began + wait
            hello, when = self._seen[peer]
            coming = hello.run < self.run or (hello.run == self.run and self.names[peer] == SERVER)
            return coming and time.monotonic() < max(began, when) + silence + CONNECT_SECONDS

        calls = [asyncio.create_task(keep_calling(peer)) for peer in peers]
        try:
            while (clock := self._clock_of_others()) is None and any(map(awaited, peers)):
                if self._disagreement and not self._seen:  # with an ally, it is the other that is wrong
                    raise InputError(self._disagreement)
                if time.monotonic() > began + 3:
                    for peer in filter(awaited, peers):
                        self.complain(peer, "late", f"has not begun yet; calling {self._addresses[peer]}")
                await asyncio.sleep(0.01)
        finally:
            await cancel_all(calls)
        return clock or (None if peers and not self._seen else 0.0)

    @property
    def overtaken(self) -> bool:
        """Whether some peer has finished this run already."""
        return any(h.run > self.run and self.run not in h.abandoned for h, _ in self._seen.values())

    def _clock_of_others(self) -> float | None:
        clocks = [
            hello.clock + time.monotonic() - when
            for hello, when in self._seen.values()
            if hello.run == self.run and hello.clock is not None
        ]
        return min(clocks, default=None)


async def cancel_all(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
