"""The row `stalls` of tests/bench/run: how long the largest requests hold up others' ticks.

For each it prints the longest turn of the daemon's loop, in CPU time, and the longest that a second
client waited for an estimate, by the clock. Only the first is telling on a busy machine."""
import gzip
import json
import multiprocessing
import socket
import struct
import sys
import tempfile
import time
import urllib.request
from array import array
from pathlib import Path
from typing import Any, Callable

import msgpack

from servers import BUILD, PEERS, chain, serve

STREAMS, STATES, HISTORY = 400_000, 64, 1024
LIMIT_MS = 20
SECOND = 10**9
WALK = {"format": 1, "fields": ["y"], "state": ["x"], "signal": {"b1": 1},
        "samples": {"H": 1, "R": 1}, "prior": {"mean": 0, "cov": 2}, "alarms": {"high": "x > 9"}}


class Link:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frames = msgpack.Unpacker(self.socket.makefile("rb", buffering=0), read_size=1 << 20,
                                       max_buffer_size=1 << 30)

    def notify(self, calls: list[tuple[Any, ...]]) -> None:
        self.socket.sendall(b"".join(msgpack.packb([2, name, params]) for name, *params in calls))
        self.call("sync")

    def call(self, method: str, *params: object) -> None:
        """Waits for the response, and skips its result and any notifications before it."""
        self.socket.sendall(msgpack.packb([0, 1, method, params]))
        while self.frames.read_array_header() == 3:
            for _ in range(3):
                self.frames.skip()
        error = [self.frames.unpack() for _ in range(3)][-1]
        self.frames.skip()
        if error:
            sys.exit(f"{method}: {error}")


def probe(address: str, longest: Any) -> None:
    link = Link(address)
    while True:
        start = time.perf_counter()
        link.call("tick", "probe.a", None, [0])
        longest.value = max(longest.value, time.perf_counter() - start)
        time.sleep(0.002)


def cases(address: str, http: str, models: Path) -> dict[str, Callable[[], object]]:
    link = Link(address)
    names = [f"walk.{number * 7919 % STREAMS}" for number in range(STREAMS)]

    def tick_all() -> None:
        for first in range(0, STREAMS, 160_000):  # as many as max_frame allows
            part = names[first:first + 160_000]
            link.call("ticks", part, array("I", range(len(part))).tobytes(), None,
                      bytes(8 * len(part)))

    def fetch(path: str, body: bytes | None = None) -> Callable[[], object]:
        request = urllib.request.Request(f"http://{http}{path}", body,
                                         {"Content-Encoding": "gzip"} if body else {})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return lambda: len(direct.open(request).read())

    def subscribed(patterns: list[str], **options: object) -> None:
        reader = Link(address)
        reader.notify([("subscribe", pattern, options) for pattern in patterns])
        tick_all()
        tick_all()
        time.sleep(1.5 if options else 0)
        reader.socket.close()

    def change(**keys: object) -> None:
        (models / "walk.yaml").write_text(json.dumps({**WALK, **keys}))
        link.call("reload")
        link.call("streams", ">", {"limit": 1})

    def replay() -> None:
        reader = Link(address)
        reader.call("subscribe", "walk.>", {"from": 0, "packed": True})
        time.sleep(2)
        reader.socket.close()

    # Gaps that all differ leave the engine nothing to reuse.
    times = [i * SECOND + i * i * 1009 for i in range(3 * HISTORY)]
    lines = "".join(f"wide,by=http y=0 {t}\n" for t in times[:HISTORY]).encode()
    return {
        f"ticks that begin {STREAMS} streams": tick_all,
        "streams, a page of 1000": lambda: link.call("streams", ">", {"limit": 1000}),
        "streams, all": lambda: link.call("streams"),
        "/api/streams, all": fetch("/api/streams"),
        "/api/overview, the last page": fetch(f"/api/overview?sort=-nis&offset={STREAMS - 50}"),
        "/metrics, for each stream": fetch("/metrics"),
        "10000 exact subscriptions": lambda: subscribed(names[:10_000]),
        "10000 wildcard subscriptions": lambda: subscribed([f"*.{i}" for i in range(10_000)]),
        "a subscription with every": lambda: subscribed([">"], every=1, packed=True),
        "a replay of all streams": replay,
        "reload, renaming the state": lambda: change(state=["z"], alarms={}),
        "reload, undoing that": change,
        "/write of 30 MB, as gzip": fetch("/write", gzip.compress(b"walk y=0\n" * 3_500_000)),
        f"ticks, {STATES} states": lambda: link.call(
            "ticks", "wide.a", None, array("q", times[:HISTORY]).tobytes(), bytes(8 * HISTORY)),
        f"tick notifications, {STATES} states": lambda: link.notify(
            [("tick", "wide.a", t, [0.0]) for t in times[HISTORY:2 * HISTORY]]),
        f"/write, {STATES} states": fetch("/write?precision=ns", gzip.compress(lines)),
        f"smooth of {HISTORY}": lambda: link.call("smooth", "wide.a", HISTORY),
        "forecast of 1000 horizons": lambda: link.call("forecast", "wide.a", list(range(1, 1001))),
        "/api/smooth of 300": fetch("/api/smooth?stream=wide.a&n=300"),
    }


def main(wanted: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        http = f"127.0.0.1:{free.getsockname()[1]}"
        models, meter = Path(folder), Path(folder, "turn")
        free.close()
        meter.write_bytes(bytes(8))
        for name, model in (("walk", WALK), ("probe", WALK),
                            ("wide", {**json.loads(chain(STATES)), "history": HISTORY})):
            (models / f"{name}.yaml").write_text(json.dumps(model))
        metered = ("env", f"LD_PRELOAD={PEERS / 'libturn_meter.so'}", f"TURN_METER={meter}")
        with serve("filterd", *metered, BUILD / "daemon" / "filterd", "--models", models,
                   "--listen", "127.0.0.1:PORT", "--http", http, "--stream-metrics",
                   "--data", "data") as server:
            waited: Any = multiprocessing.RawValue("d")
            prober = multiprocessing.Process(target=probe, args=(server.address, waited),
                                             daemon=True)
            prober.start()
            print(f"{'Milliseconds':40} longest turn | longest wait | the request")
            worst = 0.0
            for number, (name, run) in enumerate(cases(server.address, http, models).items()):
                if wanted and number and not any(word in name for word in wanted):
                    continue
                with open(meter, "r+b", buffering=0) as turn:
                    turn.write(bytes(8))
                    waited.value, start = 0, time.perf_counter()
                    run()
                    took = time.perf_counter() - start
                    time.sleep(0.1)
                longest = struct.unpack("q", meter.read_bytes())[0] / 1e6
                worst = max(worst, longest)
                print(f"  {name:38} {longest:12.1f} | {waited.value * 1e3:12.1f} | "
                      f"{took * 1e3:11.0f}", flush=True)
            prober.terminate()
    print(f"The longest turn of all: {worst:.1f}, against a limit of {LIMIT_MS}")
    return worst <= LIMIT_MS


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
