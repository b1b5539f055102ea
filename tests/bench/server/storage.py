"""The rows of tests/bench/run that measure --data."""
import json
import os
import signal
import sys
import tempfile
import time

from servers import (BOTH, FILTERCTL, MANY_STREAMS, REFERENCE, ROUNDS, STREAMS, Server,
                     filterd, in_turns, row, run, spread, verdict)

SECONDS = 2  # long enough for syncs and checkpoints to be part of each measurement


def stats(server: Server) -> dict:
    return json.loads(run(FILTERCTL, "status", "--json", "--connect", server.address))["stats"]


def journal() -> None:
    forms: dict[str, list[str]] = {"plain": [], "packed": ["--packed"]}
    print(f"Millions of ticks per CPU-second of all the daemon's threads; {STREAMS} streams")
    for name, model in (("reference only", REFERENCE), ("both engines", BOTH)):
        for form, flags in forms.items():
            with tempfile.TemporaryDirectory() as data, filterd("--data", data) as stored, \
                    filterd() as bare:
                got = in_turns("per_cpu_second",
                               stored=lambda: stored.bench(model, *flags, flat_out=SECONDS),
                               bare=lambda: bare.bench(model, *flags, flat_out=SECONDS))
            row(f"{name}, {form}", got["stored"], "no --data", got["bare"], 0.75, scale=1e-6)


def restart() -> None:
    print(f"Seconds from a start until {MANY_STREAMS} streams are served, after a kill under load")
    for name, model in (("reference only", REFERENCE), ("both engines", BOTH)):
        seconds, cpu = [], []
        with tempfile.TemporaryDirectory() as data:
            for turn in range(ROUNDS + 1):
                starting = filterd("--data", data)
                began = time.monotonic()
                with starting as server:
                    if turn:
                        seconds.append(time.monotonic() - began)
                        counters = stats(server)
                        assert counters["streams"] == MANY_STREAMS
                        cpu.append(counters["cpu_seconds"])
                    server.bench(model, "--packed", "--streams", MANY_STREAMS,
                                 "--warm-up", 1 if turn else 20, flat_out=1 + turn)
                    os.kill(server.pid, signal.SIGKILL)
        print(f"  {name:31} {spread(seconds)}, of CPU {spread(cpu)} | "
              f"worst, {verdict(max(seconds), 5, False)}", flush=True)


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        {"journal": journal, "restart": restart}[wanted]()
