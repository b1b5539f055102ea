"""What can go wrong."""
from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class FilterdError(Exception):
    """The base of this package's exceptions."""


class ConnectionFailed(FilterdError, ConnectionError):
    """The daemon cannot be reached. Unconfirmed ticks are kept, and the next call tries again."""


class DaemonError(FilterdError):
    """The daemon's answer was an error. `code` is its name, such as "late"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class Postponed(DaemonError):
    """The daemon has refused ticks for a passing cause, such as a full disk, for longer than the
    client waits. They are kept, and the next call tries again."""


class TickRefused(DaemonError):
    """A stream in this process refused a tick, as the daemon would. It changed nothing."""


class ModelError(FilterdError, ValueError):
    """libfilterd cannot load the model, or do with it what was asked. The message is its own."""


class LibraryMissing(FilterdError, ImportError):
    """Models in this process need libfilterd, and it cannot be loaded."""


class FilterdWarning(UserWarning):
    """What filterctl says on standard error as it goes on: a note, or the rows it refused."""


def passing_refusal(problem: Any, result: Any) -> Any:
    """The first error of a response whose cause will pass, or None."""
    errors = [problem] if problem else result.get("errors", ()) if isinstance(result, dict) else ()
    return next((error for error in errors if isinstance(error, dict) and error.get("retry")), None)


def raise_problem(problem: Any) -> None:
    """Raises the error of a response, if it has one."""
    if problem:
        raise DaemonError(problem["code"], problem["message"])


@dataclass(frozen=True)
class Refusal:
    """A tick of a batch that the daemon refused. It changed nothing."""

    id: int
    stream: str | None
    t: int | None
    code: str
    message: str
