"""libfilterd through ctypes, which releases the GIL during each call. It is loaded on first use, so
the client works without it. The structs are those of clients/lib/binding.h and its includes."""
from __future__ import annotations

import ctypes
import functools
import inspect
import os
import warnings
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Iterator, Sequence

import msgpack

from .errors import FilterdWarning, LibraryMissing, ModelError

PARTS = (".yaml", ".params.csv", ".filterformer.safetensors", ".variational.safetensors")


class Error(ctypes.Structure):
    _fields_ = [("line", c_int), ("message", ctypes.c_char * 768)]


class Bytes(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("capacity", c_size_t), ("failed", c_bool)]

    def read(self) -> bytes:
        if self.failed:
            raise MemoryError
        return ctypes.string_at(self.data, self.size)


class TickTable(ctypes.Structure):
    _fields_ = [("count", c_size_t), ("width", c_size_t), ("t", c_void_p), ("values", c_void_p),
                ("stream", c_void_p), ("streams", c_size_t), ("keys", ctypes.POINTER(c_char_p))]


class Pick(ctypes.Structure):
    _fields_ = [("offset", c_size_t), ("root", c_bool)]


class EstimateTable(ctypes.Structure):
    _fields_ = [("count", c_size_t), ("capacity", c_size_t), ("columns", c_size_t),
                ("picks", ctypes.POINTER(Pick)), ("values", c_void_p), ("seq", c_void_p),
                ("t", c_void_p), ("flags", c_void_p), ("engines", c_void_p), ("alarms", c_void_p)]


class RefusedTick(ctypes.Structure):
    _fields_ = [("tick", c_size_t), ("code", c_char_p), ("cause", c_char_p)]


class Simulation(ctypes.Structure):
    _fields_ = [("ticks", c_size_t), ("seed", c_uint64), ("start", c_int64), ("gap", c_int64),
                ("regular", c_bool), ("key", c_char_p)]


class Forecast(ctypes.Structure):
    _fields_ = [(part, ctypes.POINTER(ctypes.c_double))
                for part in ("mean", "cov", "y_mean", "y_cov")]


Source = Bytes * len(PARTS)
_ERROR, _BYTES = ctypes.POINTER(Error), ctypes.POINTER(Bytes)
_TICKS, _ESTIMATES = ctypes.POINTER(TickTable), ctypes.POINTER(EstimateTable)

# The result, then the arguments, of each function after its `filterd_`.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "bytes_free": (None, _BYTES),
    "source_read": (c_bool, c_char_p, _BYTES, _ERROR),
    "source_free": (None, _BYTES),
    "model_release": (None, c_void_p),
    "engine_new": (c_void_p, c_void_p),
    "engine_free": (None, c_void_p),
    "engine_forecast": (c_bool, c_void_p, c_void_p, c_int64, ctypes.POINTER(Forecast), _ERROR),
    "stream_new": (c_void_p, c_void_p, c_char_p),
    "stream_free": (None, c_void_p),
    "stream_reset": (None, c_void_p),
    "stream_seq": (c_uint64, c_void_p),
    "stream_time": (c_int64, c_void_p),
    "binding_model": (c_void_p, _BYTES, c_char_p, c_bool, _ERROR),
    "binding_describe": (None, c_void_p, _BYTES),
    "binding_run": (None, c_void_p, c_void_p, _TICKS, c_size_t, c_size_t, _ESTIMATES, _BYTES),
    "binding_smooth": (c_bool, c_void_p, c_void_p, _ESTIMATES, _ERROR),
    "binding_simulate": (c_bool, c_void_p, ctypes.POINTER(Simulation), c_void_p, c_void_p, _ERROR),
    "binding_fit": (c_bool, c_void_p, _BYTES, _TICKS, c_bool, _BYTES, _ERROR),
    "binding_init": (c_bool, _TICKS, ctypes.POINTER(c_char_p), c_bool, _BYTES, _ERROR),
    "binding_duration": (c_bool, c_char_p, c_int64, ctypes.POINTER(c_int64), _ERROR),
    "binding_write": (c_bool, c_char_p, c_char_p, c_size_t, _ERROR),
    "binding_match": (c_int, c_char_p, c_char_p),
}


@functools.lru_cache(maxsize=None)
def load() -> ctypes.CDLL:
    """The copy that $FILTERD_LIBRARY names, or else the package's own, or else the system's."""
    own = Path(__file__).with_name("libfilterd.so")
    name = os.environ.get("FILTERD_LIBRARY") or (str(own) if own.exists() else "libfilterd.so.0")
    try:
        library = ctypes.CDLL(name)
        for short, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, f"filterd_{short}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as cause:
        advice = ("Install that library from the system's packages, as on the machine that built "
                  "this one" if name == str(own) else
                  "Run pip install on the whole repository, which builds it, or set "
                  "FILTERD_LIBRARY to a copy of this release")
        raise LibraryMissing(f"cannot load libfilterd: {cause}. {advice}") from None
    return library


def call(function: Any, *arguments: Any, file: str | None = None) -> Any:
    """For a function that ends with an error. `file` is put before its message, with the line."""
    error = Error()
    result = function(*arguments, error)
    if not result:
        place = f"{file}:{error.line}: " if error.line else f"{file}: "
        raise ModelError((place if file else "") + error.message.decode(errors="replace"))
    return result


@contextmanager
def buffer() -> Iterator[Bytes]:
    out = Bytes()
    try:
        yield out
    finally:
        load().filterd_bytes_free(out)


def unpack(out: Bytes) -> dict[str, Any]:
    return msgpack.unpackb(out.read(), unicode_errors="replace")


def texts(items: Sequence[str]) -> Any:
    return (c_char_p * len(items))(*(item.encode() for item in items))


def source(parts: Sequence[bytes | None]) -> Any:
    """It borrows the parts."""
    return Source(*(Bytes(ctypes.cast(part, c_void_p).value, len(part))  # type: ignore[arg-type]
                    if part is not None else Bytes() for part in parts))


def read_source(path: str) -> list[bytes | None]:
    """A model file and those beside it, with None for each that is absent."""
    parts = Source()
    call(load().filterd_source_read, os.fsencode(path), parts)
    try:
        return [part.read() if part.data else None for part in parts]
    finally:
        load().filterd_source_free(parts)


def warn(text: str) -> None:
    """Blames the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, FilterdWarning, stacklevel=level)
