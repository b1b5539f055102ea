"""One stream in this process, a tick at a time."""
from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np

from . import ticks
from .engine import Compiled, Duration, Engine, Results, Ticks, duration
from .errors import TickRefused
from .estimates import Estimate, Law

if TYPE_CHECKING:
    import pandas


class Stream:
    """What Model.stream gives: the state that the daemon keeps for a stream's name.

    `alarms` names those that are on. Calls from several threads take turns.
    """

    def __init__(self, model: Compiled, name: str, key: str, read: Callable[..., Ticks]) -> None:
        self.name = name
        self.alarms: tuple[str, ...] = ()
        self._model, self._read = model, read
        self._engine = Engine(model, [key])
        self._lock = threading.Lock()
        self._one = Results(model, 1, whole=True)

    def step(self, t: ticks.Time, values: ticks.Values) -> Estimate:
        """Takes a tick as Client.tick does. t=None is now. A refusal raises TickRefused."""
        fields = self._model.about["fields"]
        if hasattr(values, "to_dict"):  # a frame's row, whose columns may have any order
            values = {name: value for name, value in values.to_dict().items()
                      if name in fields} or values
        row = ticks.tick_values(values, fields, self.name)
        if len(row) != len(fields):
            raise ValueError(f"{self.name} takes a value for each of {fields}, not {len(row)}")
        with self._lock:
            when = time.time_ns() if t is None else ticks.nanoseconds(t)
            self._one.table.count = 0
            tick = Ticks(np.array([when], dtype=np.int64), row[np.newaxis])
            for _, code, cause in self._engine.run(tick, self._one):
                raise TickRefused(code, cause)
            self.alarms = tuple(name for name, on in self._one.alarms().items() if on[0])
            return self._one.batch(self.name)[0]

    def run(self, frame: pandas.DataFrame, **reading: Any) -> pandas.DataFrame:
        """As Model.run, but going on from the ticks so far. It takes no `key`."""
        given = self._read(frame, key=None, **reading)
        with self._lock:
            estimates = self._engine.run_frame(given, [self.name])
            if len(estimates):
                self.alarms = tuple(name for name in self._model.about["alarms"]
                                    if estimates[f"alarm.{name}"].iloc[-1])
        return estimates

    def forecast(self, horizons: Sequence[Duration]) -> list[dict[str, Law]]:
        """For each horizon, each engine's law of the state, with that of a reading as its `y`."""
        with self._lock:
            return [self._engine.forecast(0, duration(ahead)) for ahead in horizons]

    def smooth(self, count: int) -> list[Estimate]:
        """The last ticks, up to the model's `history`, each given all so far."""
        with self._lock:
            taken = self._engine.lib.filterd_stream_seq(self._engine.streams[0])
            out = Results(self._model, min(count, taken), whole=True)
            self._engine.smooth(0, out)
        return list(out.batch(self.name))

    def reset(self) -> None:
        """The next tick starts from the prior, and may have any time."""
        with self._lock:
            self._engine.lib.filterd_stream_reset(self._engine.streams[0])
