"""What twenty dashboards cost a daemon that is filtering flat out.

The ticks are packed, the model is the cheapest and nobody else subscribes, so the dashboards' share
is as large as it gets. The baseline is a daemon without --http. Twenty browsers would take the
machine's cores from the daemon, so each dashboard is the requests that the page makes, at its pace.
"""
import asyncio
import json
import os
import re
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, Coroutine

import msgpack

ROOT = Path(__file__).resolve().parents[2]
FILTERD = Path(os.environ.get("FILTERD_BUILD", ROOT / "build-bench")) / "daemon" / "filterd"
ROUNDS = int(os.environ.get("FILTERD_BENCH_ROUNDS", 15))  # one round is noisier than the cost
SECONDS = 2  # of one measurement: a whole number of every poll's period
OPENING = 0.25  # seconds for the pages to connect, which open dashboards do not repeat
DASHBOARDS = 20
BATCH = 10_000  # ticks in a message
MODEL = """{format: 1, fields: [y], state: [x], signal: {a1: -1, b1: 1}, samples: {H: 1, R: 1},
            prior: stationary}"""
# What they watch; how many streams there are; how many of the dashboards show the list.
CASES = [("all on the one stream", 1, 0), ("each on one of 1,000 streams", 1000, 0),
         ("half on the list of 10,000 streams", 10_000, DASHBOARDS // 2)]


def page_constant(file: str, name: str) -> float:
    """Read from the page's own source, so that this keeps its pace."""
    source = (ROOT / "clients" / "dashboard" / file).read_text()
    return float(re.findall(rf"const {name} = ([\d.]+)", source)[0])


class Daemon:
    core_shares: list[float] = []  # of every measurement

    def __init__(self, models: str, *flags: str):
        self.process = subprocess.Popen(
            [str(FILTERD), "--models", models, "--listen", "127.0.0.1:0", *flags], text=True,
            stderr=subprocess.PIPE, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
        assert self.process.stderr
        self.ports = {}
        while " is ready" not in (line := next(self.process.stderr)):
            if found := re.search(r"(\w+): listening on \S+:(\d+)", line):
                self.ports[found[1]] = int(found[2])
        self.link = socket.create_connection(("127.0.0.1", self.ports["listen"]))
        self.replies = msgpack.Unpacker(self.link.makefile("rb", buffering=0))

    def stats(self) -> Any:
        self.link.sendall(msgpack.packb([0, 1, "stats", []]))
        return next(self.replies)[3]

    def ticks_per_cpu_second(self, message: bytes, seconds: float) -> float:
        before, end = self.stats(), time.monotonic() + seconds
        while time.monotonic() < end:
            self.link.sendall(message)
        after = self.stats()
        ticks, cpu, wall = (after[key] - before[key] for key in ("ticks", "cpu_seconds", "uptime"))
        self.core_shares.append(cpu / wall)
        return float(ticks / cpu)


async def request(port: int, path: str, period: float) -> None:
    """Asks again and again."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    share = page_constant("streams.js", "CPU_SHARE")
    cursor = ""
    try:
        while True:
            writer.write(f"GET {path}{cursor} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            body = await reader.readexactly(int(re.findall(rb"Length: (\d+)", head)[0]))
            if "live" in path:
                cursor = "&cursor=" + re.findall(r'"cursor":(\d+)', body[-64:].decode())[0]
            cost = json.loads(body)["cpu_seconds"] if "overview" in path else 0
            await asyncio.sleep(max(period, cost / share))
    finally:
        writer.close()


def page(port: int, stream: str | None) -> list[Coroutine[Any, Any, None]]:
    def poll(path: str, file: str, name: str) -> Coroutine[Any, Any, None]:
        return request(port, f"/api/{path}", page_constant(file, name) / 1000)

    status = [poll(path, "status.js", "PERIOD_MS") for path in ("stats", "models")]
    if not stream:
        return [*status, poll("overview?sort=-alarms&limit=50", "streams.js", "PERIOD_MS")]
    return [*status, poll(f"charts?stream={stream}", "status.js", "PERIOD_MS"),
            poll(f"forecast?stream={stream}&seconds=0,1,2,3,4,5,6,7,8", "stream.js", "FORECAST_MS"),
            poll(f"live?stream={stream}", "stream.js", "LIVE_MS")]


async def watched_rate(daemon: Daemon, streams: list[str | None], message: bytes) -> float:
    tasks = [asyncio.create_task(part) for name in streams
             for part in page(daemon.ports["http"], name)]
    await asyncio.sleep(OPENING)
    rate = await asyncio.to_thread(daemon.ticks_per_cpu_second, message, SECONDS)
    for task in tasks:
        if not task.cancel():
            task.result()  # raises what ended it early
    return rate


def measure(models: str, count: int, lists: int) -> list[tuple[float, float]]:
    names = [f"m.k{i}" for i in range(count)]
    index = struct.pack(f"<{BATCH}I", *(i % count for i in range(BATCH)))
    values = struct.pack(f"<{BATCH}d", *(i % 7 / 3 for i in range(BATCH)))
    message = msgpack.packb([2, "ticks", [names, index, None, values]])
    shown = [None if i < lists else names[i * count // DASHBOARDS] for i in range(DASHBOARDS)]
    alone, watched = Daemon(models), Daemon(models, "--http", "127.0.0.1:0")
    try:
        for daemon in (alone, watched):
            daemon.ticks_per_cpu_second(message, 0.2)
        return [(alone.ticks_per_cpu_second(message, SECONDS),
                 asyncio.run(watched_rate(watched, shown, message))) for _ in range(ROUNDS)]
    finally:
        for daemon in (alone, watched):
            daemon.process.kill()
            daemon.process.wait()


def main() -> None:
    with tempfile.TemporaryDirectory() as models:
        Path(models, "m.yaml").write_text(MODEL)
        for title, count, lists in CASES:
            rounds = measure(models, count, lists)
            costs = [100 * (1 - watched / alone) for alone, watched in rounds]
            alone, watched = (median(side) / 1e6 for side in zip(*rounds))
            print(f"{DASHBOARDS} dashboards, {title}: {watched:.2f}M ticks a CPU-second against "
                  f"{alone:.2f}M; cost {median(costs):.1f}% ({min(costs):.1f} to "
                  f"{max(costs):.1f}), target under 10%", flush=True)
    print(f"The daemons had {median(Daemon.core_shares):.0%} of a core. Dashboards ask by the "
          "clock, so with less of one their cost looks larger.")


if __name__ == "__main__":
    main()
