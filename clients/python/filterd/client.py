"""The client that programs use."""
from __future__ import annotations

import os
import secrets
import ssl
from collections import deque
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import ticks
from .connection import Endpoint
from .errors import DaemonError, Refusal
from .estimates import ENGINES, Estimate, Floats, Law
from .outbox import Counts
from .session import Session, log
from .subscription import Subscription
from .ticks import Values

if TYPE_CHECKING:
    import pandas

DEFAULT_ADDRESS = "127.0.0.1:7420"
BATCH_TICKS = 4096  # also the most refusals that one answer spells out
BATCH_BYTES = 256 << 10
FRAME_OVERHEAD, TICK_OVERHEAD = 128, 25  # bytes of headers; of an index, time, id and name header


def _log_refusal(refusal: Refusal) -> None:
    log.warning("tick %d of %s was refused: %s", refusal.id, refusal.stream, refusal.message)


class Client:
    """A connection to the daemon that batches, reconnects, and resends what was not confirmed.

    It has no thread of its own and is for one thread at a time. Leaving a `with` block syncs.

    address, token and ca_file default to $FILTERD_CONNECT, $FILTERD_TOKEN and $FILTERD_TLS_CA.
    Ticks have ids from first_id up under the name `source`, which by default is random; with a
    fixed one, a program that restarts can send everything again and nothing counts twice.
    timeout is the seconds that a request may go unanswered, and reconnect those of trying after a
    loss, or while the daemon refuses ticks for a passing cause. on_refusal gets each tick of a
    batch that is refused for good, and by default logs it.
    """

    def __init__(self, address: str | None = None, *, token: str | None = None,
                 tls: bool | ssl.SSLContext = False, ca_file: str | os.PathLike[str] | None = None,
                 source: str | None = None, first_id: int = 1, timeout: float = 60,
                 reconnect: float = 60,
                 on_refusal: Callable[[Refusal], None] = _log_refusal) -> None:
        ca_file = ca_file or os.environ.get("FILTERD_TLS_CA") or None
        context = tls if isinstance(tls, ssl.SSLContext) else None
        if not context and (tls or ca_file or os.environ.get("FILTERD_TLS")):
            context = ssl.create_default_context(cafile=ca_file)
        endpoint = Endpoint(address or os.environ.get("FILTERD_CONNECT") or DEFAULT_ADDRESS,
                            token or os.environ.get("FILTERD_TOKEN"), context)
        self.source = source or secrets.token_hex(8)
        self._next_id = first_id
        self._queued: list[tuple[str, int, Floats]] = []
        self._models: dict[str, dict[str, Any]] = {}
        self._session = Session(endpoint, timeout, reconnect, on_refusal)

    @property
    def counts(self) -> Counts:
        return self._session.counts

    @property
    def events(self) -> deque[dict[str, Any]]:
        """The subscriptions' latest alarms and other events, oldest first, to pop."""
        return self._session.events

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(sync=kind is None)

    def close(self, sync: bool = True) -> None:
        try:
            if sync and not self._session.closed and (self._queued or self._session.outbox.kept):
                self.sync()
        finally:
            self._session.closed = True
            self._session.subscriptions.clear()
            self._session.disconnect()

    def tick(self, stream: str, t: ticks.Time, values: Values) -> Estimate:
        """Sends one tick and returns its estimate. t=None is the daemon's clock.

        A refusal raises DaemonError. If the daemon had already taken a tick that was resent,
        the result is the stream's last estimate.
        """
        when, row = ticks.nanoseconds(t), self._row(stream, values).tolist()
        self._seal()
        self._session.make_room()
        resends = self._session.resends
        number, self._next_id = self._next_id, self._next_id + 1
        self.counts.sent += 1
        try:
            raw = self._session.call("tick", stream, None if when == ticks.NOW else when, row,
                                     [self.source, number], tick_id=number)
        except DaemonError as refusal:
            if refusal.code == "duplicate" and self._session.resends > resends:
                return self.get(stream)
            raise
        return Estimate.from_map(raw)

    def send(self, stream: str, t: ticks.Time, values: Values) -> None:
        """Adds a tick to the batch, which goes out when it is full or on any other call."""
        if not isinstance(stream, str) or len(stream.encode()) > BATCH_BYTES // 2:
            raise ValueError(f"{stream!r:.60} is not a stream's name")
        tick = (stream, ticks.nanoseconds(t), self._row(stream, values))
        if self._queued and (len(self._queued) == BATCH_TICKS
                             or len(tick[2]) != len(self._queued[0][2])):
            self.poll()
            self._session.make_room()
        self._queued.append(tick)

    def send_many(self, streams: str | Sequence[str], times: Any, values: ArrayLike) -> None:
        """Sends N ticks: one stream or N, N times (None for now), and N x fields values."""
        rows = np.asarray(values, dtype="<f8")
        rows = rows[:, np.newaxis] if rows.ndim == 1 else rows
        if rows.ndim != 2:
            raise ValueError("values must have a row for each tick and a column for each field")
        column = np.full(len(rows), ticks.NOW) if times is None else ticks.time_column(times)
        names = [streams] * len(rows) if isinstance(streams, str) else list(streams)
        if not len(names) == len(column) == len(rows):
            raise ValueError(f"{len(names)} streams, {len(column)} times and {len(rows)} rows")
        self._seal()
        for part in self._parts(names, rows):
            self._session.make_room()
            self._pack(names[part], column[part], rows[part])
            self._session.step(0)

    def send_frame(self, stream: str, frame: pandas.DataFrame, *, time: str | None = None,
                   key: str | None = None, columns: Mapping[str, str] | None = None,
                   unit: str = "s") -> None:
        """Sends a frame's rows in order. Fields go by column name, or by columns={FIELD: COLUMN}.

        Times are the column `time`, else a DatetimeIndex, else the column called t, time,
        timestamp, date or datetime; numbers count `unit`. With `key`, a row goes to STREAM.VALUE.
        """
        self._models.clear()
        model = self._model(stream)
        self.send_many(ticks.frame_streams(frame, stream, key) if key else stream,
                       ticks.frame_times(frame, time, unit),
                       ticks.frame_values(frame, model["fields"], model.get("defaults", ()),
                                          columns or {}))

    def poll(self, timeout: float = 0) -> None:
        """Sends the batch and takes in what has arrived, waiting up to `timeout` for something."""
        self._seal()
        self._session.step(timeout)

    def sync(self) -> int | None:
        """Returns once every tick is processed and, with --data, on disk; then with a cursor."""
        return self.call("sync")["cursor"]

    def subscribe(self, pattern: str = ">", *, every: float | None = None,
                  start: int | None = None, lifecycle: bool = False) -> Subscription:
        """`start` replays the journal from a cursor, or 0; a reconnection then leaves no gap."""
        options: dict[str, Any] = {"packed": True, "lifecycle": lifecycle}
        options.update({"every": every} if every else {})
        options.update({} if start is None else {"from": start, "cursors": True})
        subscription = Subscription(self, self._session, pattern, options)
        self._seal()
        self._session.subscriptions.append(subscription)
        try:
            subscription.renew()
            self._session.wait(lambda: subscription.remote is not None)
        except BaseException:
            self._session.subscriptions.remove(subscription)
            raise
        return subscription

    def call(self, method: str, *params: Any) -> Any:
        """Any method's result as the daemon gives it."""
        self._seal()
        return self._session.call(method, *params)

    def get(self, stream: str) -> Estimate:
        return Estimate.from_map(self.call("get", stream))

    def forecast(self, stream: str, seconds: Sequence[float]) -> list[dict[str, Law]]:
        """For each horizon, each engine's law of the state, with that of a reading as its `y`."""
        return [{engine: Law.from_map(laws[engine]) for engine in ENGINES if engine in laws}
                for laws in self.call("forecast", stream, [float(ahead) for ahead in seconds])]

    def smooth(self, stream: str, count: int) -> list[Estimate]:
        return [Estimate.from_map(raw) for raw in self.call("smooth", stream, int(count))]

    def history(self, stream: str, start: ticks.Time | str = None, end: ticks.Time | str = None,
                points: int = 1000) -> dict[str, Any]:
        """A stored span as thinned `series` and `events`. An end may also be text, as in "-8h"."""
        return self._ask_of_past("history", stream, start, end, points)

    def alarms(self, pattern: str = ">", start: ticks.Time | str = None,
               end: ticks.Time | str = None, limit: int = 100) -> dict[str, Any]:
        """The `total` of alarms' turns in a stored span, and the newest of them as `alarms`."""
        return self._ask_of_past("alarms", pattern, start, end, limit)

    def reset(self, stream: str) -> None:
        """Restarts a stream from its prior, in order with the ticks around it even in a crash."""
        self.sync()
        reconnections = None
        while reconnections != self.counts.reconnections:
            reconnections = self.counts.reconnections
            self.call("reset", stream)
            self.sync()

    def streams(self, pattern: str = ">") -> list[dict[str, Any]]:
        return self.call("streams", pattern)

    def models(self) -> list[dict[str, Any]]:
        listed = self.call("models")
        self._models = {model["name"]: model for model in listed if model["hash"]}
        return listed

    def stats(self) -> dict[str, Any]:
        return self.call("stats")

    def reload(self) -> dict[str, dict[str, Any]]:
        self._models.clear()
        return self.call("reload")

    def _ask_of_past(self, method: str, subject: str, start: ticks.Time | str,
                     end: ticks.Time | str, count: int) -> dict[str, Any]:
        ends = [t if t is None or isinstance(t, str) else ticks.nanoseconds(t)
                for t in (start, end)]
        return self.call(method, subject, *ends, int(count))

    def _model(self, stream: str) -> dict[str, Any]:
        name = stream.partition(".")[0]
        if name not in self._models:
            self.models()
        if name not in self._models:
            raise DaemonError("unknown_model", f"the daemon serves no model {name!r}; it has "
                                               f"{', '.join(self._models) or 'none'}")
        return self._models[name]

    def _row(self, stream: str, values: Any) -> Floats:
        fields = self._model(stream)["fields"] if isinstance(values, Mapping) else ()
        return ticks.tick_values(values, fields, stream)

    def _seal(self) -> None:
        if self._queued:
            names, times, rows = zip(*self._queued)
            column, values = np.array(times, dtype="<i8"), np.stack(rows)
            self._queued = []
            for part in self._parts(names, values):
                self._pack(names[part], column[part], values[part])

    def _parts(self, names: Sequence[str], rows: Floats) -> list[slice]:
        longest = max((len(name.encode()) for name in set(names)), default=0)
        room = min(BATCH_BYTES, self._session.max_frame) - FRAME_OVERHEAD
        size = min(BATCH_TICKS, max(1, room // (TICK_OVERHEAD + longest + 8 * rows.shape[1])))
        return [slice(first, first + size) for first in range(0, len(rows), size)]

    def _pack(self, names: Sequence[str], times: NDArray[np.int64], rows: Floats) -> None:
        places: dict[str, int] = {}
        index = np.array([places.setdefault(name, len(places)) for name in names], dtype="<u4")
        ids = np.arange(self._next_id, self._next_id + len(rows), dtype="<i8")
        self._session.send_ticks(self._next_id, len(rows), list(places), index.tobytes(),
                                 times.tobytes(), rows.tobytes(), [self.source, ids.tobytes()],
                                 BATCH_TICKS)
        self._next_id += len(rows)
        self.counts.sent += len(rows)
