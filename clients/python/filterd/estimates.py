"""Estimates, one at a time and in columns. NaN stands for what is not determined."""
from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas

Floats = NDArray[np.float64]
ENGINES = ("reference", "filterformer", "variational")
FLAGS = ("waiting", "diffuse", "same_time", "reset", "outlier", "shift", "late", "gap", "thinned",
         "warming", "stale", "unfamiliar", "past_horizon", "out_of_range")  # by their bits


def _floats(value: Any) -> Floats:
    return np.array(value, dtype=np.float64)


def _flag_names(bits: int) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(FLAGS) if bits >> bit & 1) if bits else ()


class Column(NamedTuple):
    """A frame's column of numbers, and where it lies in an estimate's values."""

    name: str
    offset: int
    root: bool = False  # it is the square root of what lies there


def state_names(engine: str, count: int, state: Sequence[str]) -> Sequence[str]:
    """The variational engine has coordinates of its own, which have no names."""
    named = len(state) == count and engine != "variational"
    return state if named else [f"x{i}" for i in range(count)]


def frame_columns(layout: dict[str, Any], state: Sequence[str],
                  channels: Sequence[str]) -> list[Column]:
    named = len(channels) == layout["channels"]
    columns = [Column(f"y.{channels[i]}" if named else f"y{i}", i)
               for i in range(layout["channels"])]
    for engine in filter(layout.get, ENGINES):
        at = layout[engine]
        for i, name in enumerate(state_names(engine, at["states"], state)):
            columns += [Column(f"{engine}.{name}", at["mean"] + i),
                        Column(f"{engine}.{name}_sd", at["cov"] + i * (at["states"] + 1), True)]
        columns += [Column(f"{engine}.{score}", at[score])
                    for score in ("nis", "loglik", "w2") if at.get(score)]
    return columns + [Column(f"out.{name}", at) for name, at in layout.get("out", {}).items()]


def repeated(text: str, count: int) -> NDArray[np.object_]:
    """Unlike numpy.full, it makes no string for each entry."""
    column = np.empty(count, dtype=object)
    column.fill(text)
    return column


def flag_texts(flags: NDArray[np.uint32]) -> NDArray[np.object_]:
    texts, flagged = repeated("", len(flags)), np.flatnonzero(flags != 0)
    kinds, kind = np.unique(flags[flagged], return_inverse=True)
    spelled = [" ".join(_flag_names(bits)) for bits in kinds.tolist()]
    texts[flagged] = np.array(spelled, dtype=object)[kind]
    return texts


def timed_frame(t: NDArray[np.int64], columns: dict[str, Any]) -> pandas.DataFrame:
    """The frame takes the arrays over, without a copy."""
    import pandas

    index = pandas.DatetimeIndex(t, dtype="datetime64[ns, UTC]", name="t")
    # Left to itself, pandas would look at every text to choose a type for it.
    texts = {name: pandas.Series(column, index, dtype=object, copy=False)
             for name, column in columns.items() if getattr(column, "dtype", None) == object}
    return pandas.DataFrame({**columns, **texts}, index=index, copy=False)


def row_type(layout: dict[str, Any]) -> np.dtype[Any]:
    """Of a Batch's rows, as a packed subscription sends them."""
    return np.dtype([("seq", "<u8"), ("t", "<i8"), ("flags", "<u4"), ("engines", "<u4"),
                     ("values", "<f8", (layout["width"],))])


@dataclass(frozen=True, eq=False)
class Law:
    """One engine's Gaussian, with n states and m channels. A part that it lacks is None.

    In a Batch every array has one more axis, the first, with an entry for each tick.
    """

    mean: Floats  # n
    cov: Floats  # n x n
    innovation: Floats | None = None  # m
    nis: Floats | None = None
    loglik: Floats | None = None
    w2: Floats | None = None
    denoised: Law | None = None  # of the channels without their noise
    y: Law | None = None  # in a forecast: of a reading

    @property
    def sd(self) -> Floats:
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @staticmethod
    def from_map(law: dict[str, Any]) -> Law:
        parts: dict[str, Any] = {
            part.name: Law.from_map(value) if isinstance(value, dict) else _floats(value)[()]
            for part in fields(Law) if part.name in law for value in [law[part.name]]}
        return Law(**parts)

    def __getitem__(self, tick: int) -> Law:
        parts: dict[str, Any] = {name: part[tick] for name, part in vars(self).items()
                                 if part is not None}
        return Law(**parts)


@dataclass(frozen=True, eq=False)
class Estimate:
    """What one tick gave. An engine that did not run is None."""

    stream: str
    seq: int
    t: int  # nanoseconds since 1970
    model: str  # the hash
    y: Floats
    flags: tuple[str, ...]
    out: dict[str, float]
    reference: Law | None = None
    filterformer: Law | None = None
    variational: Law | None = None

    @staticmethod
    def from_map(raw: dict[str, Any]) -> Estimate:
        out = {name: float(_floats(value)) for name, value in raw.get("out", {}).items()}
        laws = {engine: Law.from_map(raw[engine]) for engine in ENGINES if engine in raw}
        return Estimate(raw["stream"], raw["seq"], raw["t"], raw["model"], _floats(raw["y"]),
                        tuple(raw["flags"]), out, **laws)


class Batch:
    """Estimates from one version of one model, as arrays with an entry for each tick.

    An engine that the model lacks is None; where one did not run on a tick, its values are NaN.
    """

    def __init__(self, layout: dict[str, Any], streams: list[str], rows: NDArray[Any]) -> None:
        self.layout, self.rows = layout, rows
        self.model: str = layout["model"]
        self.streams = streams
        self.seq: NDArray[np.uint64] = rows["seq"]
        self.t: NDArray[np.int64] = rows["t"]
        self.flags: NDArray[np.uint32] = rows["flags"]  # bit i is FLAGS[i]
        self.y = self._part(0, layout["channels"])
        self.out = {name: self._part(at) for name, at in layout.get("out", {}).items()}
        self.reference, self.filterformer, self.variational = map(self._law, ENGINES)

    @staticmethod
    def from_packed(layout: dict[str, Any], names: str, rows: bytes) -> Batch:
        return Batch(layout, names.split("\n")[:-1], np.frombuffer(rows, row_type(layout)))

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """The batches must have one layout."""
        return Batch(batches[0].layout, [name for batch in batches for name in batch.streams],
                     np.concatenate([batch.rows for batch in batches]))

    def select(self, ticks: Sequence[int]) -> Batch:
        return Batch(self.layout, [self.streams[i] for i in ticks], self.rows[list(ticks)])

    def _part(self, at: int, *shape: int) -> Floats:
        size = math.prod(shape)
        return self.rows["values"][:, at:at + size].reshape(len(self), *shape)

    def _law(self, engine: str) -> Law | None:
        at = self.layout.get(engine)
        if not at:
            return None
        n, m = at["states"], self.layout["channels"]
        shapes = {"mean": (n,), "cov": (n, n), "innovation": (m,), "nis": (), "loglik": (),
                  "w2": ()}
        parts: dict[str, Any] = {name: self._part(at[name], *shape)
                                 for name, shape in shapes.items() if at.get(name)}
        if at.get("denoised_mean"):
            parts["denoised"] = Law(self._part(at["denoised_mean"], m),
                                    self._part(at["denoised_cov"], m, m))
        return Law(**parts)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, tick: int) -> Estimate:
        ran = int(self.rows["engines"][tick])
        laws = {engine: getattr(self, engine)[tick] for bit, engine in enumerate(ENGINES)
                if ran >> bit & 1}
        return Estimate(self.streams[tick], int(self.seq[tick]), int(self.t[tick]), self.model,
                        self.y[tick], _flag_names(int(self.flags[tick])),
                        {name: float(values[tick]) for name, values in self.out.items()}, **laws)

    def __iter__(self) -> Iterator[Estimate]:
        return (self[tick] for tick in range(len(self)))

    def to_frame(self, state: Sequence[str] = (), channels: Sequence[str] = ()) -> pandas.DataFrame:
        """A row a tick, indexed by time. States and channels without names are x0... and y0..."""
        columns: dict[str, Any] = {"stream": np.array(self.streams, dtype=object),
                                   "seq": self.seq.copy()}
        for name, offset, root in frame_columns(self.layout, state, channels):
            values = self.rows["values"][:, offset]
            columns[name] = np.sqrt(values) if root else values.copy()
        return timed_frame(self.t.copy(), {**columns, "flags": flag_texts(self.flags)})
