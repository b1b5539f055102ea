"""Estimates, one at a time and in columns. NaN stands for what is not determined."""
from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Iterator, Sequence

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
        record = np.dtype([("seq", "<u8"), ("t", "<i8"), ("flags", "<u4"), ("engines", "<u4"),
                           ("values", "<f8", (layout["width"],))])
        return Batch(layout, names.split("\n")[:-1], np.frombuffer(rows, record))

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """The batches must have one layout."""
        return Batch(batches[0].layout, [name for batch in batches for name in batch.streams],
                     np.concatenate([batch.rows for batch in batches]))

    def select(self, ticks: Sequence[int]) -> Batch:
        return Batch(self.layout, [self.streams[i] for i in ticks], self.rows[list(ticks)])

    def _part(self, at: int, *shape: int) -> Floats:
        size = int(np.prod(shape)) if shape else 1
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
        import pandas

        columns: dict[str, Any] = {"stream": self.streams, "seq": self.seq}
        for i, values in enumerate(self.y.T):
            columns[f"y.{channels[i]}" if len(channels) == self.y.shape[1] else f"y{i}"] = values
        for engine in ENGINES:
            law = getattr(self, engine)
            if law is None:
                continue
            named = len(state) == law.mean.shape[1] and engine != "variational"
            for i, (mean, sd) in enumerate(zip(law.mean.T, law.sd.T)):
                name = f"{engine}.{state[i] if named else f'x{i}'}"
                columns[name], columns[f"{name}_sd"] = mean, sd
            columns.update((f"{engine}.{score}", getattr(law, score))
                           for score in ("nis", "loglik", "w2") if getattr(law, score) is not None)
        columns.update((f"out.{name}", values) for name, values in self.out.items())
        columns["flags"] = [" ".join(_flag_names(bits)) for bits in self.flags.tolist()]
        return pandas.DataFrame(columns, index=pandas.to_datetime(self.t, utc=True).rename("t"))
