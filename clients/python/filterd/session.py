"""Keeps a connection up, resends what it must, and routes what arrives."""
from __future__ import annotations

import itertools
import logging
import math
import ssl
import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from .connection import Connection, Endpoint, pack_request
from .errors import ConnectionFailed, DaemonError, FilterdError, Refusal, raise_problem
from .outbox import Counts, Kept, Outbox

if TYPE_CHECKING:
    from .subscription import Subscription

log = logging.getLogger("filterd")
Handler = Callable[[Any, Any], None]  # takes a response's error and result

CONNECT_SECONDS = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0  # seconds between tries to reconnect
LONGEST_WAIT = 3600  # seconds in one system call
MAX_UNCONFIRMED = 16 << 20  # bytes: half a million small ticks
SYNC_BYTES, SYNC_SECONDS = 4 << 20, 1.0  # a sync costs a disk flush, so no sooner than either
MAX_EVENTS = 100_000


class Session:
    def __init__(self, endpoint: Endpoint, timeout: float, reconnect: float,
                 on_refusal: Callable[[Refusal], None]) -> None:
        self.endpoint, self.timeout, self.reconnect = endpoint, timeout, reconnect
        self.counts = Counts()
        self.outbox = Outbox(self.counts, on_refusal)
        self.subscriptions: list[Subscription] = []
        self.events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENTS)
        self.closed = False
        self._connection: Connection | None = None
        self._numbers = itertools.count(2)
        self._handlers: dict[int, Handler] = {}  # of unanswered requests, by their id on the wire
        self._arrived: deque[Any] = deque()  # what is left here outlasts a handler's exception
        self._call: bytes | None = None
        self._syncing, self._synced_at = False, 0.0
        self._give_up_at: float | None = None
        self._pause = self._next_try = 0.0
        try:
            self._connect()
        except OSError as cause:
            raise self._unreachable(cause) from cause

    def _unreachable(self, cause: Exception) -> ConnectionFailed:
        return ConnectionFailed(f"cannot reach {self.endpoint.address}: {cause}")

    def _connect(self) -> None:
        self._connection = Connection(self.endpoint, min(self.timeout, CONNECT_SECONDS))
        self.max_frame = self._connection.max_frame
        self._give_up_at, self._syncing, self._synced_at = None, False, time.monotonic()
        self._arrived.clear()
        for subscription in self.subscriptions:
            subscription.renew()
        for kept in self.outbox.kept:
            self._connection.output += kept.frame
        self._connection.output += self._call or b""

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def request(self, handler: Handler, method: str, *params: Any) -> tuple[int, bytes]:
        """Queues a request on this connection, if there is one. Returns its number and frame."""
        number = next(self._numbers)
        frame = pack_request(number, method, *params)
        if len(frame) > self.max_frame:
            raise ValueError(f"a request of {len(frame)} bytes is past the daemon's max_frame")
        self._handlers[number & 0xFFFFFFFF] = handler
        if self._connection:
            self._connection.output += frame
        return number, frame

    def make_room(self) -> None:
        self.wait(lambda: self.outbox.size < MAX_UNCONFIRMED)

    def send_ticks(self, first_id: int, ticks: int, *params: Any) -> None:
        def answered(problem: Any, result: Any) -> None:
            self.outbox.count(kept, problem, result)
        kept: Kept = Kept(*self.request(answered, "ticks", *params), first_id, ticks)
        self.outbox.keep(kept)

    def call(self, method: str, *params: Any, tick_id: int | None = None) -> Any:
        """Waits for the result, through any reconnection. A tick is kept until it is confirmed."""
        answer: list[Any] = []
        number, frame = self.request(lambda *response: answer.extend(response), method, *params)
        if tick_id is None:
            self._call = frame
        else:
            self.outbox.keep(Kept(number, frame, tick_id, 1))
        try:
            self.wait(lambda: bool(answer))
        finally:
            self._call = None
        raise_problem(answer[0])
        if method == "sync":
            self.outbox.confirm(number)
        return answer[1]

    def wait(self, goal: Callable[[], bool]) -> None:
        """Steps until the goal is met. Fails if a connected daemon is silent for the timeout."""
        began = time.monotonic()
        while not goal():
            quiet = time.monotonic() - max(began, self._connection.heard) if self._connection else 0
            if quiet >= self.timeout:
                self.disconnect()
                raise self._unreachable(TimeoutError(f"no answer for {self.timeout:g} s"))
            self.step(self.timeout - quiet)

    def step(self, timeout: float = math.inf) -> None:
        """One exchange, or one try to reconnect."""
        if self.closed:
            raise FilterdError("the client is closed")
        if not self._connection:
            return self._reconnect_step(timeout)
        self._sync_when_due()
        try:
            if not self._arrived:
                self._arrived.extend(self._connection.exchange(min(timeout, LONGEST_WAIT)))
        except OSError as cause:
            self.disconnect()
            if self.reconnect <= 0:
                raise self._unreachable(cause) from cause
            log.warning("lost the connection to %s: %s", self.endpoint.address, cause)
        while self._arrived:
            self._route(self._arrived.popleft())

    def _reconnect_step(self, timeout: float) -> None:
        now = time.monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + self.reconnect
            self._pause, self._next_try = FIRST_PAUSE, now + FIRST_PAUSE
        time.sleep(max(0, min(timeout, self._next_try - now)))
        if time.monotonic() < self._next_try:
            return
        try:
            self._connect()
        except (OSError, DaemonError) as cause:
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
            self._next_try = time.monotonic() + self._pause
            lasting = (isinstance(cause, ssl.SSLCertVerificationError)
                       or getattr(cause, "code", None) == "unauthorized")
            if lasting or time.monotonic() >= self._give_up_at:
                self._give_up_at = None
                raise self._unreachable(cause) from cause
        else:
            self.counts.reconnections += 1
            log.warning("connected to %s again", self.endpoint.address)

    def _sync_when_due(self) -> None:
        due = self.outbox.size >= SYNC_BYTES or time.monotonic() - self._synced_at >= SYNC_SECONDS
        if due and self.outbox.kept and not self._syncing:
            self._syncing, self._synced_at = True, time.monotonic()
            self.request(partial(self._synced, next(self._numbers)), "sync")

    def _synced(self, after: int, problem: Any, result: Any) -> None:
        self._syncing = False
        raise_problem(problem)
        self.outbox.confirm(after)

    def _route(self, message: list[Any]) -> None:
        if message[0] == 1:
            handler = self._handlers.pop(message[1], None)  # a resend's second answer has none
            if handler:
                handler(message[2], message[3])
        elif message[1] == "event":
            self.events.append(message[2][0])
        elif message[1] == "error":
            raise_problem(message[2][0])
        else:
            for subscription in self.subscriptions:
                if subscription.remote == message[2][0]:
                    subscription.receive(message[1], message[2][1:])
