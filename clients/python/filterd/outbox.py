"""Keeps requests that carry ticks until a later `sync` has confirmed them."""
from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable

from .errors import Refusal, passing_refusal, raise_problem


@dataclass
class Counts:
    sent: int = 0  # ticks given to the client
    accepted: int = 0  # this and the next two: by their final answer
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
    settled: int = 0  # the first so many ticks have had their final answer, and are counted
    refused: set[int] = field(default_factory=set)  # the places of those that count so


class Outbox:
    def __init__(self, counts: Counts, on_refusal: Callable[[Refusal], None]) -> None:
        self.kept: deque[Kept] = deque()
        self.size = 0
        self._counts, self._on_refusal = counts, on_refusal

    def keep(self, request: Kept) -> None:
        self.kept.append(request)
        self.size += len(request.frame)

    def count(self, request: Kept, problem: Any, result: Any) -> None:
        """Counts the ticks that a `ticks` request's answer settles: those up to its first passing
        refusal that no earlier answer did."""
        passing = passing_refusal(problem, result)
        first, end = request.settled, passing.get("index", 0) if passing else request.ticks
        if end <= first:
            return
        request.settled = end
        if problem:
            request.refused.update(range(first, end))
            self._counts.refused += end - first
        raise_problem(problem)
        errors = [error for error in result["errors"] if first <= error["index"] < end]
        taken = end - first - len(errors)
        accepted = min(taken, result["accepted"])
        self._counts.accepted += accepted
        self._counts.duplicate += taken - accepted
        self._refuse(request, errors)

    def recount(self, number: int, problem: Any, result: Any) -> None:
        """A daemon may lose a tick in a crash, and then refuse it for good when it is sent
        again."""
        errors = result.get("errors") if isinstance(result, dict) else None
        if not (problem or errors) or problem and problem["code"] == "duplicate":
            return
        for request in (each for each in self.kept if each.request == number):
            lost = [error for error in errors or ({**problem, "index": index}
                                                  for index in range(request.settled))
                    if error["index"] < request.settled and not error.get("retry")
                    and error["index"] not in request.refused]
            accepted = min(len(lost), self._counts.accepted)
            self._counts.accepted -= accepted
            self._counts.duplicate -= len(lost) - accepted
            self._refuse(request, lost)

    def _refuse(self, request: Kept, errors: list[Any]) -> None:
        self._counts.refused += len(errors)
        request.refused.update(error["index"] for error in errors)
        for error in errors:
            self._on_refusal(Refusal(request.first_id + error["index"], error.get("stream"),
                                     error.get("t"), error["code"], error["message"]))

    def confirm(self, sync_request: int) -> None:
        while self.kept and self.kept[0].request < sync_request:
            done = self.kept.popleft()
            self.size -= len(done.frame)
            self._counts.confirmed += done.ticks
