"""A model's streams in libfilterd, with the arrays that go in and come out."""
from __future__ import annotations

import ctypes
import datetime
import os
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping, Sequence, Union

import numpy as np
from numpy.typing import NDArray

from . import library, ticks
from .errors import ModelError
from .estimates import (ENGINES, Batch, Column, Floats, Law, flag_texts, frame_columns, repeated,
                        row_type, timed_frame)

if TYPE_CHECKING:
    import pandas

Duration = Union[float, str, datetime.timedelta, np.timedelta64]
TICKS_A_CALL = 16384  # Python sees an interrupt only between calls
ROWS_NAMED = 3  # of those refused for one cause


def duration(length: Duration, bare_unit: int = ticks.UNITS["s"]) -> int:
    """In nanoseconds."""
    if isinstance(length, datetime.timedelta):
        micro = length // datetime.timedelta(microseconds=1)
        length = f"{micro * 1000 + getattr(length, 'nanoseconds', 0)}ns"
    elif isinstance(length, np.timedelta64):
        length = f"{length.astype('timedelta64[ns]').astype(np.int64)}ns"
    out = ctypes.c_int64()
    library.call(library.load().filterd_binding_duration, str(length).encode(), bare_unit, out)
    return out.value


class Compiled:
    """A filterd_model and its description. It never changes, so threads share it."""

    def __init__(self, parts: Sequence[bytes | None], path: str, keep_all: bool = False) -> None:
        lib = library.load()
        self.pointer = library.call(lib.filterd_binding_model, library.source(parts),
                                    os.fsencode(path), keep_all)
        weakref.finalize(self, lib.filterd_model_release, self.pointer).atexit = False
        with library.buffer() as out:
            lib.filterd_binding_describe(self.pointer, out)
            self.about = library.unpack(out)
        self.layout = self.about["layout"]
        self.columns = frame_columns(self.layout, self.about["state"], self.about["channels"])


@dataclass
class Ticks:
    t: NDArray[np.int64]
    values: Floats  # a row for each tick
    keys: Sequence[str] | None = None  # of the streams; None for one without a key
    stream: NDArray[np.uint32] | None = None  # each tick's place among the keys

    def table(self) -> library.TickTable:
        """It borrows the arrays."""
        self.t, self.values = np.ascontiguousarray(self.t), np.ascontiguousarray(self.values)
        return library.TickTable(
            *self.values.shape, self.t.ctypes.data, self.values.ctypes.data,
            None if self.stream is None else self.stream.ctypes.data,
            len(self.keys) if self.keys else 1, library.texts(self.keys) if self.keys else None)


def as_frame(data: Any, name: str | None) -> pandas.DataFrame:
    """A Series becomes a column with this name, or else with its own."""
    import pandas

    if isinstance(data, pandas.Series):
        return data.to_frame(name or ("value" if data.name is None else data.name))
    if not isinstance(data, pandas.DataFrame):
        raise TypeError(f"ticks come as a pandas DataFrame or Series, not {type(data).__name__}")
    return data


def frame_ticks(frame: pandas.DataFrame, fields: Sequence[str], optional: Sequence[str],
                known: Mapping[str, Any], *, time: str | None = None, key: str | None = None,
                columns: Mapping[str, Any] | None = None, unit: str = "s") -> Ticks:
    """A field is read from the column that `columns` names, or else from the one that `known`
    names if the frame has it, or else from the one whose name fits, as in a recording."""
    frame = as_frame(frame, fields[0] if len(fields) == 1 else None)
    chosen = {field: label for field, label in known.items() if label in frame}
    chosen.update(columns or {})
    match = library.load().filterd_binding_match
    for field in fields:
        fits = {label: match(str(label).encode(), field.encode()) for label in frame.columns
                if field not in chosen and label not in fields}
        best = [label for label, fit in fits.items() if fit and fit == max(fits.values())]
        if field in frame or not best:
            continue
        if len(best) > 1:
            raise ValueError(f"the columns {best} all fit {field!r}; name one with columns=")
        chosen[field] = best[0]
    return Ticks(ticks.frame_times(frame, time, unit),
                 ticks.frame_values(frame, fields, optional, chosen),
                 *(ticks.frame_keys(frame, key) if key is not None else (None, None)))


class Results:
    """Room for estimates, which the library fills column by column."""

    def __init__(self, model: Compiled, capacity: int, whole: bool = False) -> None:
        """It takes the columns of a frame, or with `whole` every value, for `batch`."""
        self.model = model
        self.columns = ([Column("", i) for i in range(model.layout["width"])] if whole
                        else model.columns)
        self.values = np.empty((len(self.columns), capacity))
        self.heads: dict[str, NDArray[Any]] = {
            name: np.empty(capacity, kind) for name, kind in
            (("seq", "u8"), ("t", "i8"), ("flags", "u4"), ("engines", "u4"), ("alarms", "u8"))
            if name != "alarms" or model.about["alarms"]}
        picks = (library.Pick * len(self.columns))(
            *(library.Pick(column.offset, column.root) for column in self.columns))
        self.table = library.EstimateTable(
            0, capacity, len(picks), picks, self.values.ctypes.data,
            **{name: head.ctypes.data for name, head in self.heads.items()})

    def __len__(self) -> int:
        return self.table.count

    def alarms(self) -> dict[str, NDArray[np.bool_]]:
        return {name: self.heads["alarms"][:len(self)] & np.uint64(1 << bit) != 0
                for bit, name in enumerate(self.model.about["alarms"])}

    def frame(self, names: Sequence[str], stream: NDArray[Any] | None) -> pandas.DataFrame:
        """`stream` is each row's place among the names; None if there is one."""
        count = len(self)
        return timed_frame(self.heads["t"][:count], {
            "stream": (repeated(names[0], count) if stream is None
                       else np.array(names, dtype=object).take(stream)),
            "seq": self.heads["seq"][:count],
            **{column.name: values[:count] for column, values in zip(self.columns, self.values)},
            **{f"alarm.{name}": on for name, on in self.alarms().items()},
            "flags": flag_texts(self.heads["flags"][:count])})

    def batch(self, name: str) -> Batch:
        rows = np.empty(len(self), row_type(self.model.layout))
        rows["values"] = self.values[:, :len(self)].T
        for head in ("seq", "t", "flags", "engines"):
            rows[head] = self.heads[head][:len(self)]
        return Batch(self.model.layout, [name] * len(self), rows)


def _free(lib: ctypes.CDLL, engine: int, streams: Any) -> None:
    for stream in streams:
        if stream:
            lib.filterd_stream_free(stream)
    lib.filterd_engine_free(engine)


class Engine:
    """An engine and a stream for each key. It is for one thread at a time."""

    def __init__(self, model: Compiled, keys: Sequence[str]) -> None:
        self.lib, self.model = library.load(), model
        self.pointer = self.lib.filterd_engine_new(model.pointer)
        self.streams = (ctypes.c_void_p * len(keys))()
        weakref.finalize(self, _free, self.lib, self.pointer, self.streams).atexit = False
        for i, key in enumerate(keys):
            self.streams[i] = self.lib.filterd_stream_new(model.pointer, key.encode())
            if not self.streams[i]:
                raise MemoryError(f"out of memory after {i} streams")

    def run(self, given: Ticks, out: Results | None) -> list[tuple[int, str, str]]:
        """Returns the row, code and cause of each tick that is refused."""
        table = given.table()
        with library.buffer() as refusals:
            for first in range(0, table.count, TICKS_A_CALL):
                self.lib.filterd_binding_run(self.pointer, self.streams, table, first,
                                             min(first + TICKS_A_CALL, table.count),
                                             None if out is None else out.table, refusals)
            count = refusals.size // ctypes.sizeof(library.RefusedTick)
            return [(each.tick, each.code.decode(), each.cause.decode(errors="replace"))
                    for each in (library.RefusedTick * count).from_buffer_copy(refusals.read())]

    def run_rows(self, given: Ticks, out: Results | None) -> list[int]:
        """Warns of refused rows, and returns them. It fails if there are no others."""
        refusals = self.run(given, out)
        causes: dict[str, list[int]] = {}
        for row, code, cause in refusals:
            causes.setdefault(f"{code}: {cause}", []).append(row)
        lines = "".join(
            f"\n  row {', '.join(map(str, rows[:ROWS_NAMED]))}"
            f"{f' and {len(rows) - ROWS_NAMED} more' if len(rows) > ROWS_NAMED else ''}: {cause}"
            for cause, rows in causes.items())
        if refusals and len(refusals) == len(given.t):
            raise ModelError(f"every row was refused{lines}")
        if refusals:
            library.warn(f"{len(refusals)} of {len(given.t)} rows refused{lines}")
        return [row for row, _, _ in refusals]

    def run_frame(self, given: Ticks, names: Sequence[str]) -> pandas.DataFrame:
        out = Results(self.model, len(given.t))
        refused = self.run_rows(given, out)
        stream = given.stream
        return out.frame(names, np.delete(stream, refused) if refused and stream is not None
                         else stream)

    def smooth(self, place: int, out: Results) -> None:
        library.call(self.lib.filterd_binding_smooth, self.pointer, self.streams[place], out.table)

    def forecast(self, place: int, ahead: int) -> dict[str, Law]:
        laws = (library.Forecast * len(ENGINES))()
        library.call(self.lib.filterd_engine_forecast, self.pointer, self.streams[place], ahead,
                     laws)
        layout = self.model.layout

        def law(mean: Any, cov: Any, size: int, y: Law | None = None) -> Law:
            return Law(np.array(mean[:size]), np.array(cov[:size * size]).reshape(size, size), y=y)
        return {engine: law(each.mean, each.cov, layout[engine]["states"],
                            law(each.y_mean, each.y_cov, layout["channels"]))
                for engine, each in zip(ENGINES, laws) if each.mean}
