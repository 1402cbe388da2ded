"""One TLS connection, as a sequence of records: a tag byte, a 32-bit length, and that many bytes."""

import asyncio
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Self

from cryptography import x509

from firma_net.network.tcp import HEADER
from firma_net.runtime.tcp.keys import named_in
from firma_net.wire.frame import FrameError

_RECORD_HEADER = struct.Struct(">BI")
_READ_AHEAD = 1 << 18
# Of Linux's tcp_info: bytes_received, segs_out, segs_in, data_segs_in, data_segs_out and bytes_sent.
_TCP_INFO = struct.Struct("=128xQII8xII40xQ")


class Tag(IntEnum):
    HELLO = 1
    OPEN = 2  # from the lower node: this is the pair's connection
    MESSAGE = 3  # a protocol's frame, and the only record that counts as a message
    ACK = 4  # the oldest message that had none has arrived
    KEEP_ALIVE = 5
    MODEL = 6  # the server's newest model, for a site to evaluate
    GOODBYE = 7
    GOODBYE_ACK = 8  # the answer to a goodbye


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._socket: socket.socket = writer.get_extra_info("socket").dup()  # its counters outlast a reset
        self._bytes = [0, 0]
        self.on_bytes: Callable[[], None] = lambda: None
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        self.peer = named_in(x509.load_der_x509_certificate(certificate))

    @classmethod
    async def secure(cls, plain: socket.socket, context: ssl.SSLContext) -> Self:
        """Do the TLS handshake on a connected socket, which is closed if that fails."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_READ_AHEAD)
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context.protocol == ssl.PROTOCOL_TLS_SERVER:
                transport, _ = await loop.connect_accepted_socket(lambda: protocol, plain, ssl=context)
            else:
                transport, _ = await loop.create_connection(
                    lambda: protocol, sock=plain, ssl=context, server_hostname=""
                )
        except OSError:
            plain.close()
            raise
        if transport.get_extra_info("socket") is None or plain.fileno() < 0:
            raise ConnectionResetError
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def write(self, tag: Tag, payload: bytes = b"") -> None:
        if not (self._writer.is_closing() or self._reader.exception() or self._reader.at_eof()):
            self._writer.write(_RECORD_HEADER.pack(tag, len(payload)) + payload)
            self._bytes[0] += _RECORD_HEADER.size + len(payload)

    @property
    def backlog(self) -> int:
        """The bytes that were written, and that the kernel has not yet taken."""
        return 0 if self._writer.is_closing() else self._writer.transport.get_write_buffer_size()

    async def read_header(self, limit: int) -> tuple[int, int]:
        """The next record's tag and length. Raises EOFError or OSError if the connection has ended."""
        tag, length = _RECORD_HEADER.unpack(await self._reader.readexactly(_RECORD_HEADER.size))
        self.on_bytes()
        if length > limit:
            raise FrameError(f"a frame of {length:,} bytes is over the limit of {limit:,}")
        return tag, length

    async def read_payload(self, length: int) -> bytes:
        """Memory is taken as bytes come, and not on the peer's word."""
        pieces, missing = [], length
        while missing:
            if not (piece := await self._reader.read(missing)):
                raise FrameError(f"a frame was cut short by {missing:,} bytes")
            self.on_bytes()
            pieces.append(piece)
            missing -= len(piece)
        self._bytes[1] += _RECORD_HEADER.size + length
        return b"".join(pieces)

    def wire_bytes(self) -> tuple[int, int]:
        """So far, out and in, as the kernel counts: with TLS, headers, acknowledgements and what went twice.

        Other systems than Linux give only the records' own lengths.
        """
        if sys.platform == "linux":
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            if len(info) == _TCP_INFO.size:
                received, all_out, all_in, data_in, data_out, sent = _TCP_INFO.unpack(info)
                acks_out, acks_in = all_out - data_out, all_in - data_in
                return sent + HEADER * (data_out + acks_in), received + HEADER * (data_in + acks_out)
        return self._bytes[0], self._bytes[1]

    def close(self) -> None:
        if not self._writer.is_closing():
            self._writer.transport.abort()
        self._socket.close()
