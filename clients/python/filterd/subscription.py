"""Estimates as they come, across reconnections."""
from __future__ import annotations

import itertools
import math
import time
from collections import deque
from typing import TYPE_CHECKING, Any, Iterator

from .errors import raise_problem
from .estimates import Batch, Estimate
from .session import Session, log

if TYPE_CHECKING:
    import pandas

    from .client import Client

MAX_UNREAD = 256 << 20  # bytes of estimates; past it the newest are dropped, as the daemon would
CURSOR_AGE = 10  # seconds after which a cursor is surely on the daemon's disk


class Subscription:
    """From Client.subscribe. Iterating gives each Estimate, and waits for more."""

    def __init__(self, client: Client, session: Session, pattern: str,
                 options: dict[str, Any]) -> None:
        self.pattern = pattern
        self.dropped = 0  # estimates lost by falling behind
        self.remote: int | None = None
        self._client, self._session, self._options = client, session, options
        self._unread: deque[Batch] = deque()
        self._unread_bytes = 0
        self._cursor: tuple[int, float] | None = None  # and when it came
        self._marks: dict[str, tuple[int, int]] = {}  # each stream's last seq and t, in a replay
        self._repeating: set[str] = set()

    def renew(self) -> None:
        """Subscribes on a new connection. A replay goes back a little, and skips what was seen."""
        def answered(problem: Any, remote: int) -> None:
            raise_problem(problem)
            self.remote = remote
        self.remote, self._cursor, self._repeating = None, None, set(self._marks)
        self._session.request(answered, "subscribe", self.pattern, self._options)

    def receive(self, method: str, params: list[Any]) -> None:
        if method == "estimates":
            batch = Batch.from_packed(*params)
            self._queue(self._without_repeats(batch) if "from" in self._options else batch)
        elif method == "dropped":
            self._drop(params[0])
        elif method == "cursor":
            self._advance(params[0])

    def _advance(self, cursor: int) -> None:
        if self._cursor and time.monotonic() < self._cursor[1] + CURSOR_AGE:
            return
        if self._cursor:
            self._options["from"] = self._cursor[0]
        self._cursor = (cursor, time.monotonic())

    def _without_repeats(self, batch: Batch) -> Batch:
        fresh = []
        for tick, (name, seq, t) in enumerate(zip(batch.streams, batch.seq.tolist(),
                                                  batch.t.tolist())):
            mark = self._marks[name] if name in self._repeating else None
            if mark and seq <= mark[0] and t <= mark[1]:
                continue
            self._repeating.discard(name)
            self._marks[name] = (seq, t)
            fresh.append(tick)
        return batch if len(fresh) == len(batch) else batch.select(fresh)

    def _queue(self, batch: Batch) -> None:
        if self._unread_bytes >= MAX_UNREAD:
            self._drop(len(batch))
        elif len(batch):
            self._unread.append(batch)
            self._unread_bytes += batch.rows.nbytes

    def _drop(self, count: int) -> None:
        self.dropped += count
        log.warning("the subscription to %s fell behind and lost %d estimates", self.pattern, count)

    def _take(self) -> Batch:
        layout = self._unread[0].layout
        same = list(itertools.takewhile(lambda batch: batch.layout == layout, self._unread))
        for _ in same:
            self._unread_bytes -= self._unread.popleft().rows.nbytes
        return same[0] if len(same) == 1 else Batch.join(same)

    def read(self, timeout: float = math.inf) -> Batch | None:
        """What has arrived from one model; None if nothing comes in time, or after close()."""
        deadline = time.monotonic() + timeout
        while not self._unread and self in self._session.subscriptions:
            self._client.poll(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                break
        return self._take() if self._unread else None

    def __iter__(self) -> Iterator[Estimate]:
        while (batch := self.read()) is not None:
            yield from batch

    def to_frame(self) -> pandas.DataFrame:
        """Takes every unread estimate, those of all ticks that this client has sent included."""
        import pandas

        names = {model["name"]: (model.get("state", ()), model.get("channels", ()))
                 for model in self._client.models()}
        frames = []
        while self._unread:
            batch = self._take()
            frames.append(batch.to_frame(*names.get(batch.streams[0].partition(".")[0], ())))
        return pandas.concat(frames) if frames else pandas.DataFrame()

    def close(self) -> None:
        """Ends it. What has arrived can still be read."""
        if self in self._session.subscriptions:
            self._session.subscriptions.remove(self)
            if self.remote is not None:
                self._session.request(lambda *response: None, "unsubscribe", self.remote)
                self._session.step(0)
