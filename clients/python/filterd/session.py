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
from .errors import (ConnectionFailed, DaemonError, FilterdError, Postponed, Refusal,
                     passing_refusal, raise_problem)
from .outbox import Counts, Kept, Outbox

if TYPE_CHECKING:
    from .subscription import Subscription

log = logging.getLogger("filterd")
Handler = Callable[[Any, Any], None]  # takes a response's error and result

CONNECT_SECONDS = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0  # seconds between tries during an outage
LONGEST_WAIT = 3600  # seconds in one system call
MAX_UNCONFIRMED = 16 << 20  # bytes: half a million small ticks
SYNC_BYTES, SYNC_SECONDS = 4 << 20, 1.0  # a sync costs a disk flush, so no sooner than either
MAX_EVENTS = 100_000
IN_ORDER = ("tick", "ticks", "sync")  # the methods that are held back and resent together


class Backoff:
    """The times of the tries during an outage."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.reset()

    def reset(self) -> None:
        self.active = self._last_try = False
        self._give_up_at = self._pause = self._next_try = 0.0

    def left(self) -> float:
        """Seconds until the next try is due."""
        return max(0, self._next_try - time.monotonic())

    def begin_try(self) -> None:
        self._last_try = self.active and time.monotonic() >= self._give_up_at

    def failed(self) -> bool:
        """Sets the time of the next try. False if it is time to give up instead."""
        if self._last_try or self._patience <= 0:
            self.reset()
            return False
        if not self.active:
            self.active, self._give_up_at = True, time.monotonic() + self._patience
        self._pause = min(max(2 * self._pause, FIRST_PAUSE), LONGEST_PAUSE)
        self._next_try = time.monotonic() + self._pause
        return True


class Session:
    """Once the daemon has refused a tick or a sync for a passing cause, it refuses all later ones
    on the connection until it gets `resume`. So the session pauses, and then sends `resume` and all
    that is kept."""

    def __init__(self, endpoint: Endpoint, timeout: float, reconnect: float,
                 on_refusal: Callable[[Refusal], None]) -> None:
        self.endpoint, self.timeout, self.reconnect = endpoint, timeout, reconnect
        self.counts = Counts()
        self.outbox = Outbox(self.counts, on_refusal)
        self.subscriptions: list[Subscription] = []
        self.events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENTS)
        self.closed = False
        self.resends = 0  # times that the kept ticks were sent
        self._connection: Connection | None = None
        self._numbers = itertools.count(2)
        self._handlers: dict[int, tuple[str, Handler]] = {}  # of unanswered requests, by id
        self._arrived: deque[Any] = deque()  # what is left here outlasts a handler's exception
        self._call: tuple[str, bytes] | None = None  # what the caller waits for, unless it is kept
        self._syncing, self._synced_at = False, 0.0
        self._reconnecting, self._resending = Backoff(reconnect), Backoff(reconnect)
        self._paused = False
        self._resuming = False  # refusals of what was sent before the pause may still arrive
        try:
            self._connect()
        except OSError as cause:
            raise self._unreachable(cause) from cause

    def _unreachable(self, cause: Exception) -> ConnectionFailed:
        return ConnectionFailed(f"cannot reach {self.endpoint.address}: {cause}")

    def _connect(self) -> None:
        self._connection = Connection(self.endpoint, min(self.timeout, CONNECT_SECONDS))
        self.max_frame = self._connection.max_frame
        self._reconnecting.reset()
        self._synced_at = time.monotonic()
        self._arrived.clear()
        for subscription in self.subscriptions:
            subscription.renew()
        self._resend_ticks()
        if self._call and self._call[0] not in IN_ORDER:
            self._queue(*self._call)

    def _resend_ticks(self) -> None:
        self._paused, self._resuming, self._syncing = False, True, False
        self.resends += 1
        self.request(self._resumed, "resume")
        for kept in self.outbox.kept:
            self._queue("ticks", kept.frame)
        if self._call and self._call[0] in IN_ORDER:
            self._queue(*self._call)

    def _resumed(self, problem: Any, result: Any) -> None:
        """An error means an older daemon, which never asks for a resend."""
        self._resuming = False

    def _queue(self, method: str, frame: bytes) -> None:
        if self._connection and not (self._paused and method in IN_ORDER):
            self._connection.output += frame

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
        self._handlers[number & 0xFFFFFFFF] = (method, handler)
        self._queue(method, frame)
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

        def answered(problem: Any, result: Any) -> None:
            if method in IN_ORDER and passing_refusal(problem, result):
                return
            answer.extend((problem, result))
            if tick_id is not None:
                duplicate = bool(problem) and problem["code"] == "duplicate"
                kept.settled = int(not problem)
                self.counts.accepted += not problem
                self.counts.duplicate += duplicate
                self.counts.refused += bool(problem) and not duplicate
        number, frame = self.request(answered, method, *params)
        kept = Kept(number, frame, tick_id or 0, 1)
        if tick_id is None:
            self._call = (method, frame)
        else:
            self.outbox.keep(kept)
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
            if self._paused:
                began, quiet = time.monotonic(), 0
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
        if self._paused and not self._resending.left():
            self._resending.begin_try()
            self._resend_ticks()
        if self._paused:
            timeout = min(timeout, self._resending.left())
        else:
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
        if not self._reconnecting.active:
            self._reconnecting.failed()
        time.sleep(max(0, min(timeout, self._reconnecting.left())))
        if self._reconnecting.left():
            return
        self._reconnecting.begin_try()
        try:
            self._connect()
        except (OSError, DaemonError) as cause:
            lasting = (isinstance(cause, ssl.SSLCertVerificationError)
                       or getattr(cause, "code", None) == "unauthorized")
            if lasting or not self._reconnecting.failed():
                self._reconnecting.reset()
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
        if not passing_refusal(problem, result):
            self._syncing = False
            raise_problem(problem)
            self.outbox.confirm(after)

    def _pause(self, cause: Any) -> None:
        self._paused, first = True, not self._resending.active
        if not self._resending.failed():
            raise Postponed(cause["code"], cause["message"])
        if first:
            log.warning("%s; keeping the ticks, and trying again", cause["message"])

    def _on_response(self, number: int, problem: Any, result: Any) -> None:
        cause = passing_refusal(problem, result)
        method, handler = self._handlers.get(number, ("", None))  # a second answer has none
        if handler and not (cause and method in IN_ORDER):
            del self._handlers[number]
            if method in IN_ORDER:
                self._resending.reset()
        try:
            self.outbox.recount(number, problem, result)
            if handler:
                handler(problem, result)
        finally:
            if cause and not (self._paused or self._resuming):
                self._pause(cause)

    def _route(self, message: list[Any]) -> None:
        if message[0] == 1:
            self._on_response(*message[1:])
        elif message[1] == "event":
            self.events.append(message[2][0])
        elif message[1] == "error":
            raise_problem(message[2][0])
        else:
            for subscription in self.subscriptions:
                if subscription.remote == message[2][0]:
                    subscription.receive(message[1], message[2][1:])
