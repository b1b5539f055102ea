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
