"""Models in this process: what filterctl does with a recording, on a pandas frame."""
from __future__ import annotations

import functools
import json
import os
import re
from pathlib import Path
from time import time_ns
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from . import library, ticks
from .engine import Compiled, Duration, Engine, Results, Ticks, as_frame, duration, frame_ticks
from .errors import ModelError
from .estimates import state_names, timed_frame
from .stream import Stream

if TYPE_CHECKING:
    import pandas

DEFAULT_KEY = "default"
TEXT_PATH = "model.yaml"  # stands for a model that was given as text, in errors and streams' names


def _stem(path: str) -> str:
    return re.sub(r"\.ya?ml\Z", "", path, flags=re.IGNORECASE)


def _warn_of(answer: dict[str, Any]) -> None:
    for note in answer["notes"].decode(errors="replace").splitlines():
        library.warn(note)


class Model:
    """A model, run by libfilterd in this process. It never changes, so threads may share it.

    It is given as the path of its file, which brings the weights and per-stream parameters beside
    it, or as its text: any string with a line break or a leading brace.

    Methods that take a frame read it as Client.send_frame does, with `time`, `key`, `columns` and
    `unit`, and start from the prior. Without `key`, `stream` is the one stream's key, which picks
    its own parameters. Refused rows are left out and named, by position, in a FilterdWarning.
    """

    def __init__(self, path_or_text: str | os.PathLike[str]) -> None:
        self.fitted: dict[str, Any] | None = None  # after `fit`: what `filterctl fit --json` prints
        self._headers: dict[str, Any] = {}  # after `init`: the column that each field came from
        if isinstance(path_or_text, str) and re.search(r"\n|\A\s*\{", path_or_text):
            self._load(TEXT_PATH, [path_or_text.encode(), None, None, None])
        else:
            path = os.path.expanduser(path_or_text)
            self._load(path, library.read_source(path))

    def _load(self, path: str, parts: list[bytes | None]) -> None:
        self._path, self._parts = path, parts
        self._compiled = Compiled(parts, path)
        about = self._compiled.about
        self.name = _stem(os.path.basename(path))
        self.text = (parts[0] or b"").decode(errors="replace")
        self.hash: str = about["layout"]["model"]
        self.fields: tuple[str, ...] = tuple(about["fields"])
        self.state: tuple[str, ...] = tuple(about["state"])
        self.params: dict[str, float] = dict(about["params"])
        if about["warning"]:
            library.warn(f"{path}: {about['warning']}")

    def __getstate__(self) -> tuple[Any, ...]:
        return self._path, self._parts, self._headers, self.fitted

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        path, parts, self._headers, self.fitted = state
        self._load(path, parts)

    def __repr__(self) -> str:
        return f"<filterd.Model {self.name}: {', '.join(self.fields)} -> {', '.join(self.state)}>"

    def _read(self, frame: pandas.DataFrame, **reading: Any) -> Ticks:
        return frame_ticks(frame, self.fields, self._compiled.about["defaults"], self._headers,
                           **reading)

    def _begin(self, model: Compiled, given: Ticks, stream: str) -> tuple[Engine, list[str]]:
        keys = [stream] if given.keys is None else given.keys
        return Engine(model, keys), [f"{self.name}.{key}" for key in keys]

    def run(self, frame: pandas.DataFrame, *, stream: str = DEFAULT_KEY,
            **reading: Any) -> pandas.DataFrame:
        """Each row's estimate: a subscription's columns, and `alarm.NAME` for each alarm."""
        given = self._read(frame, **reading)
        engine, names = self._begin(self._compiled, given, stream)
        return engine.run_frame(given, names)

    @functools.cached_property
    def _keeping_all(self) -> Compiled:
        return Compiled(self._parts, self._path, keep_all=True)

    def smooth(self, frame: pandas.DataFrame, *, stream: str = DEFAULT_KEY,
               **reading: Any) -> pandas.DataFrame:
        """As `run`, but each estimate is given all rows. Streams follow one another."""
        given = self._read(frame, **reading)
        engine, names = self._begin(self._keeping_all, given, stream)
        engine.run_rows(given, None)
        out, ends = Results(engine.model, len(given.t)), [0]
        for place in range(len(names)):
            engine.smooth(place, out)
            ends.append(len(out))
        return out.frame(names, np.repeat(np.arange(len(names)), np.diff(ends)))

    def forecast(self, frame: pandas.DataFrame, horizons: Duration | Sequence[Duration], *,
                 stream: str = DEFAULT_KEY, **reading: Any) -> pandas.DataFrame:
        """A row for each stream and horizon after its newest tick: seconds, "30min" or a timedelta.

        Columns are as in `run` for the states, and like `reference.y.price` for a reading.
        """
        import pandas

        aheads = [duration(ahead) for ahead in np.atleast_1d(np.array(horizons, dtype=object))]
        given = self._read(frame, **reading)
        engine, names = self._begin(self._compiled, given, stream)
        engine.run_rows(given, None)
        readings = [f"y.{channel}" for channel in self._compiled.about["channels"]]
        times, rows = [], []
        for place, name in enumerate(names):
            for ahead in aheads:
                row = {"stream": name, "horizon": pandas.Timedelta(ahead)}
                try:
                    laws = engine.forecast(place, ahead)
                except ModelError as cause:
                    raise ModelError(f"{name}: {cause}") from None
                for kind, law in laws.items():
                    assert law.y
                    labels = [*state_names(kind, len(law.mean), self.state), *readings]
                    for label, mean, sd in zip(labels, [*law.mean, *law.y.mean],
                                               [*law.sd, *law.y.sd]):
                        row[f"{kind}.{label}"], row[f"{kind}.{label}_sd"] = mean, sd
                times.append(engine.lib.filterd_stream_time(engine.streams[place]) + ahead)
                rows.append(row)
        return timed_frame(np.array(times, dtype=np.int64), pandas.DataFrame(rows).to_dict("list"))

    def fit(self, frame: pandas.DataFrame, *, shared: bool = False, **reading: Any) -> Model:
        """A new model, with the parameters marked `fit: true` at their maximum likelihood.

        With `key`, and unless `shared`, each stream gets its own values too. A Filterformer is
        left out, as it was trained for the old ones.
        """
        given = self._read(frame, **reading)
        if not len(given.t):
            raise ModelError("the frame has no rows")
        self._begin(self._compiled, given, DEFAULT_KEY)[0].run_rows(given, None)
        with library.buffer() as out:
            library.call(library.load().filterd_binding_fit, self._compiled.pointer,
                         library.source(self._parts), given.table(), shared, out, file=self._path)
            answer = library.unpack(out)
        _warn_of(answer)
        _, own, _, variational = self._parts
        fitted = Model.__new__(Model)
        fitted.fitted, fitted._headers = json.loads(answer["report"]), self._headers
        fitted._load(self._path, [answer["yaml"], answer["params"] or own, None, variational])
        return fitted

    def simulate(self, count: int = 1000, *, dt: Duration = 1, regular: bool = False, seed: int = 1,
                 start: ticks.Time = 0, stream: str | None = None) -> pandas.DataFrame:
        """The draws of `filterctl simulate`: the fields, then the true states.

        `dt` is the mean gap; a bare number counts the model's time unit. A state that has a
        field's name is headed true_NAME.
        """
        gap = duration(dt, self._compiled.about["time_unit"])
        if not gap:
            raise ValueError(f"dt takes a length of time above 0, not {dt!r}")
        taken = {field.lower() for field in self.fields}
        names = [*self.fields, *("true_" * (name.lower() in taken) + name for name in self.state)]
        t, values = np.empty(count, np.int64), np.empty((count, len(names)))
        first = time_ns() if start is None else ticks.nanoseconds(start)
        plan = library.Simulation(count, seed, first, gap, regular,
                                  None if stream is None else stream.encode())
        library.call(library.load().filterd_binding_simulate, self._compiled.pointer, plan,
                     t.ctypes.data, values.ctypes.data, file=self._path)
        return timed_frame(t, dict(zip(names, values.T)))

    def stream(self, key: str = DEFAULT_KEY) -> Stream:
        """A new stream, to step a tick at a time."""
        return Stream(self._compiled, f"{self.name}.{key}", key, self._read)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model's file and those beside it, for the daemon or filterctl."""
        path = os.path.expanduser(path)
        files = [Path(path), *(Path(_stem(path) + suffix) for suffix in library.PARTS[1:])]
        if self._parts[1] is None and files[1].exists():
            library.warn(f"{files[1]}: its values still override the model's")
        for file, part in reversed(list(zip(files, self._parts))):
            if part is not None:
                library.call(library.load().filterd_binding_write, os.fsencode(file), part,
                             len(part))


def _measurements(frame: pandas.DataFrame, time: str | None, key: str | None) -> list[Any]:
    """The columns of numbers, but for the time, the key and counters of rows."""
    taken = [ticks.frame_time(frame, time).name, key]
    numeric = [label for label in frame.select_dtypes("number", exclude="timedelta")
               if label not in taken]
    return [label for label in numeric if not frame[label].diff()[1:].eq(1).all()] or numeric


def init(frame: pandas.DataFrame, fields: Sequence[Any] | None = None, *, time: str | None = None,
         key: str | None = None, unit: str = "s") -> Model:
    """Picks and fits a model for the frame, as `filterctl init` does.

    `fields` are the columns to model, by default all that hold measurements.
    """
    frame = as_frame(frame, None)
    named = fields is not None
    labels = (_measurements(frame, time, key) if fields is None
              else [fields] if isinstance(fields, str) else list(fields))
    if not labels or not len(frame):
        raise ModelError("the frame has no rows" if labels
                         else "no column but the time holds numbers")
    headers = [str(label) for label in labels]
    given = frame_ticks(frame, headers, (), dict(zip(headers, labels)), time=time, key=key,
                        unit=unit)
    with library.buffer() as out:
        library.call(library.load().filterd_binding_init, given.table(), library.texts(headers),
                     named, out)
        answer = library.unpack(out)
    _warn_of(answer)
    model = Model(answer["yaml"].decode())
    model._headers = {field: label for field, label in zip(answer["fields"], labels) if field}
    return model
