"""Keeps requests that carry ticks until a later `sync` has confirmed them."""
from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any, Callable

from .errors import Refusal, raise_problem


@dataclass
class Counts:
    sent: int = 0  # ticks given to the client
    accepted: int = 0  # this and the next two: as first answered
    duplicate: int = 0
    refused: int = 0
    confirmed: int = 0  # answered and synced, so no longer kept
    reconnections: int = 0


@dataclass
class Kept:
    request: int
    frame: bytes
    first_id: int
    ticks: int


class Outbox:
    def __init__(self, counts: Counts, on_refusal: Callable[[Refusal], None]) -> None:
        self.kept: deque[Kept] = deque()
        self.size = 0
        self._counts, self._on_refusal = counts, on_refusal

    def keep(self, request: Kept) -> None:
        self.kept.append(request)
        self.size += len(request.frame)

    def count(self, request: Kept, problem: Any, result: Any) -> None:
        """Takes in the first answer to a `ticks` request."""
        if problem:
            self._counts.refused += request.ticks
        raise_problem(problem)
        self._counts.accepted += result["accepted"]
        self._counts.duplicate += result["duplicate"]
        self._counts.refused += result["refused"]
        for error in result["errors"]:
            self._on_refusal(Refusal(request.first_id + error["index"], error.get("stream"),
                                     error.get("t"), error["code"], error["message"]))

    def confirm(self, sync_request: int) -> None:
        while self.kept and self.kept[0].request < sync_request:
            done = self.kept.popleft()
            self.size -= len(done.frame)
            self._counts.confirmed += done.ticks
