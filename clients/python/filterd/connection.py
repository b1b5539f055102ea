"""One authenticated connection, as messages in and bytes out."""
from __future__ import annotations

import selectors
import socket
import ssl
import time
from dataclasses import dataclass, field
from typing import Any

import msgpack

from .errors import raise_problem

READ_SIZE = 1 << 18
MAX_INCOMING_FRAME = 1 << 30
KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # finds a dead host in 30 s
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str | None = field(repr=False)
    tls: ssl.SSLContext | None

    def connect(self, timeout: float) -> socket.socket:
        host, _, port = self.address.rpartition(":")
        if not host or not port.isdigit():
            raise ValueError(f"an address is HOST:PORT, not {self.address!r}")
        link = socket.create_connection((host.strip("[]"), int(port)), timeout)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in KEEPALIVE.keys() & vars(socket).keys():
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE[name])
        return self.tls.wrap_socket(link, server_hostname=host.strip("[]")) if self.tls else link


def pack_request(number: int, method: str, *params: Any) -> bytes:
    return msgpack.packb([0, number & 0xFFFFFFFF, method, params])


class Connection:
    """Opening returns once the daemon has answered. Any loss is an OSError."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.output = bytearray()
        self._link = endpoint.connect(timeout)
        self._link.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._link, selectors.EVENT_READ)
        self._unpacker = msgpack.Unpacker(max_buffer_size=MAX_INCOMING_FRAME)
        self.heard = time.monotonic()  # when bytes last moved
        try:
            self.max_frame: int = self._greet(endpoint.token, timeout)["limits"]["max_frame"]
        except BaseException:
            self.close()
            raise

    def _greet(self, token: str | None, timeout: float) -> Any:
        self.output += pack_request(0, "auth", token) if token else b""
        self.output += pack_request(1, "stats")
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for message in self.exchange(deadline - time.monotonic()):
                raise_problem(message[2] if message[0] == 1 else message[2][0])
                if message[1] == 1:
                    return message[3]
        raise TimeoutError("no answer in time")

    def close(self) -> None:
        self._selector.close()
        self._link.close()

    def _write(self) -> None:
        try:
            while self.output:
                del self.output[:self._link.send(self.output[:READ_SIZE])]
                self.heard = time.monotonic()
        except WOULD_BLOCK:
            pass

    def exchange(self, timeout: float) -> list[Any]:
        """Writes what the socket takes, and returns the messages that arrive within the timeout."""
        self._write()
        writing = selectors.EVENT_WRITE if self.output else 0
        self._selector.modify(self._link, selectors.EVENT_READ | writing)
        self._selector.select(max(timeout, 0))
        try:
            # This is larger than a TLS record, so none is left half read where select misses it.
            data = self._link.recv(READ_SIZE)
        except WOULD_BLOCK:
            return []
        if not data:
            raise ConnectionResetError("the other end closed the connection")
        self.heard = time.monotonic()
        try:
            self._unpacker.feed(data)
            messages = list(self._unpacker)
        except (ValueError, msgpack.UnpackException) as problem:
            raise ConnectionError("the answer is not MessagePack") from problem
        if not all(isinstance(message, list) and len(message) in (3, 4) for message in messages):
            raise ConnectionError("the answer is not MessagePack-RPC")
        return messages
