"""Times, arrays and frames as the columns that the daemon and libfilterd take."""
from __future__ import annotations

import datetime
import re
from typing import TYPE_CHECKING, Any, Mapping, Sequence, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .estimates import Floats

if TYPE_CHECKING:
    import pandas

Time = Union[int, np.integer, np.datetime64, datetime.datetime, None]
NOW = -2**63  # the daemon's clock
TIME_COLUMNS = ("t", "time", "timestamp", "date", "datetime")
UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9,
         "d": 86400 * 10**9}
Values = Union[ArrayLike, Sequence[Union[float, None]], Mapping[str, Union[float, None]]]
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def nanoseconds(t: Time) -> int:
    """A time without a zone is UTC."""
    if t is None:
        return NOW
    if t != t:
        raise ValueError("a time is missing (NaT or NaN); None stands for the daemon's clock")
    if isinstance(t, datetime.datetime):
        since = (t if t.tzinfo else t.replace(tzinfo=datetime.timezone.utc)) - EPOCH
        t = since // datetime.timedelta(microseconds=1) * 1000 + getattr(t, "nanosecond", 0)
    elif isinstance(t, np.datetime64):
        t = int(t.astype("datetime64[ns]").astype(np.int64))
    elif not isinstance(t, (int, np.integer)):
        raise TypeError(f"a time is integer nanoseconds, a datetime or None, not {t!r}")
    if not NOW < int(t) < 2**63:
        raise ValueError(f"{t} nanoseconds is outside the years 1678 to 2262")
    return int(t)


def time_column(times: Any) -> NDArray[np.int64]:
    column = np.asarray(times)
    if column.ndim != 1:
        raise ValueError("times must be a list or an array of one dimension")
    if column.dtype.kind == "i":
        return column.astype("<i8")
    if column.dtype.kind == "M" and not np.isnat(column).any():
        # Some releases of NumPy let a coarser time wrap around.
        if column.dtype != "datetime64[ns]" and np.any(
                np.abs(column.astype("datetime64[s]").view("<i8")) > 2**63 // UNITS["s"]):
            raise ValueError("a time is outside the years 1678 to 2262")
        return column.astype("datetime64[ns]", copy=False).view("<i8")
    return np.array([nanoseconds(t) for t in column], dtype="<i8")


def _find(frame: pandas.DataFrame, *names: str) -> Any:
    """The column with one of these names, in any letter case if none is exact; or None."""
    lower = [str(name).lower() for name in names]
    found = [label for label in frame.columns if label in names] or [
        label for label in frame.columns if str(label).strip().lower() in lower]
    if len(found) > 1:
        raise ValueError(f"the columns {found} all fit; name one with time= or columns=")
    return frame[found[0]] if found else None


def _require(frame: pandas.DataFrame, name: str) -> Any:
    column = _find(frame, name)
    if column is None:
        raise KeyError(f"the frame has no column {name!r}; it has {list(frame.columns)}")
    return column


def _require_all(missing: Any, what: str) -> None:
    if np.any(missing):
        raise ValueError(f"row {np.argmax(np.asarray(missing))} of the frame has no {what}")


def frame_time(frame: pandas.DataFrame, time: str | None) -> Any:
    """The column or index that holds the times."""
    import pandas

    index = frame.index
    if time:
        return index if time == index.name and time not in frame else _require(frame, time)
    if isinstance(index, (pandas.DatetimeIndex, pandas.PeriodIndex)):
        return index.to_timestamp() if isinstance(index, pandas.PeriodIndex) else index
    column = _find(frame, *TIME_COLUMNS)
    if column is None and str(index.name).strip().lower() not in TIME_COLUMNS:
        raise KeyError(f"the frame has no DatetimeIndex and no column among {TIME_COLUMNS}; "
                       "name one with time=")
    return index if column is None else column


def _counted_times(numbers: NDArray[Any], unit: str) -> NDArray[np.int64]:
    scale = UNITS[unit]
    if max(-numbers.min(initial=0).item(), numbers.max(initial=0).item()) >= 2**63 / scale:
        raise ValueError(f"the times are too large for the unit {unit!r}; give unit=")
    if numbers.dtype.kind != "f":
        return numbers.astype("<i8") * scale
    whole = np.floor(numbers, dtype=np.float64)
    return whole.astype("<i8") * scale + np.rint((numbers - whole) * scale).astype("<i8")


def frame_times(frame: pandas.DataFrame, time: str | None, unit: str) -> NDArray[np.int64]:
    import pandas

    if unit not in UNITS:
        raise ValueError(f"a unit is one of {', '.join(UNITS)}, not {unit!r}")
    column = frame_time(frame, time)
    _require_all(column.isna(), "time")
    if pandas.api.types.is_datetime64_any_dtype(column):
        return time_column(column.values)
    if pandas.api.types.is_timedelta64_dtype(column):
        return time_column(np.datetime64(0, "s") + column.values)
    if pandas.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
        # A date such as 20240501 is no count of seconds.
        if str(column.name).strip().lower() == "date" and unit == "s" and np.all(
                (numbers >= 16780101) & (numbers <= 22611231)):
            return time_column(pandas.to_datetime(numbers.astype("<i8"), format="%Y%m%d").values)
        return _counted_times(numbers, unit)
    for text in column:
        if isinstance(text, str) and not re.match(r"\s*\d{4}-\d\d-\d\d", text):
            raise ValueError(f"the time {text!r} is not ISO 8601, so it may be ambiguous; "
                             "convert the column with pandas.to_datetime first")
    return np.array([pandas.Timestamp(text).value for text in column], dtype="<i8")


def frame_values(frame: pandas.DataFrame, fields: Sequence[str], optional: Sequence[str],
                 columns: Mapping[str, str]) -> Floats:
    for unknown in columns.keys() - set(fields):
        raise KeyError(f"the model has no field {unknown!r}; it has {list(fields)}")
    values = np.empty((len(frame), len(fields)))
    for i, field in enumerate(fields):
        if field in columns or field not in optional or _find(frame, field) is not None:
            column = _require(frame, columns.get(field, field))
            # Looking for pandas' own missing values takes a pass and a copy.
            values[:, i] = (column.to_numpy() if column.dtype == np.float64
                            else column.to_numpy(dtype=np.float64, na_value=np.nan))
        else:
            values[:, i] = np.nan
    return values


def frame_keys(frame: pandas.DataFrame, key: str) -> tuple[list[str], NDArray[np.uint32]]:
    """The streams' keys in order of first appearance, and each row's place among them."""
    indexed = key not in frame and key in frame.index.names
    codes, values = (frame.index.get_level_values(key) if indexed
                     else _require(frame, key)).factorize()
    _require_all(codes < 0, key)
    places: dict[str, int] = {}
    merged = [places.setdefault(_escape(str(value).strip()), len(places)) for value in values]
    return list(places), np.array(merged, dtype=np.uint32)[codes]


def frame_streams(frame: pandas.DataFrame, prefix: str, key: str) -> list[str]:
    keys, places = frame_keys(frame, key)
    names = [f"{prefix}.{each}" for each in keys]
    return [names[place] for place in places.tolist()]


def tick_values(values: Any, fields: Sequence[str], stream: str) -> Floats:
    """One tick's, from a list or by name. None is missing."""
    if isinstance(values, Mapping):
        for unknown in values.keys() - set(fields):
            raise KeyError(f"{stream} has no field {unknown!r}; it has {list(fields)}")
        values = [values.get(field) for field in fields]
    return np.array(values, dtype="<f8").reshape(-1)


def _escape(key: str) -> str:
    """As `filterctl --key` does: dots stay, unless they would leave a token empty."""
    return re.sub(r"[*>\x00-\x20\x7f]|^\.|\.\Z|(?<=\.)\.", lambda c: f"%{ord(c[0]):02X}", key)
