"""The row `stalls` of tests/bench/run: how long the largest requests hold up others' ticks.

For each it prints the longest turn of the daemon's loop, in CPU time, and the longest that a second
client waited for an estimate, by the clock. Only the first is telling on a busy machine."""
import contextlib
import gzip
import json
import math
import multiprocessing
import random
import resource
import socket
import struct
import sys
import tempfile
import time
import urllib.request
from array import array
from pathlib import Path
from typing import Any, Callable, Iterable

import msgpack

from servers import BUILD, FILTERCTL, PEERS, chain, run, serve

STREAMS, STATES, HISTORY = 400_000, 64, 1024
LIMIT_MS = 20
SECOND = 10**9
WALK = {"format": 1, "fields": ["y"], "state": ["x"], "signal": {"b1": 1},
        "samples": {"H": 1, "R": 1}, "prior": {"mean": 0, "cov": 2}, "alarms": {"high": "x > 9"}}
MANY, LONG_HISTORY, BEHIND = 10_000, 4_000_000, 900_000


def dense(**keys: object) -> dict[str, object]:
    """Every state drives every other, so no product has a zero to skip."""
    draw, states = random.Random(1), range(STATES)
    drift = [[-1 if i == j else draw.gauss(0, 0.05) for j in states] for i in states]
    return {"format": 1, "fields": ["y"], "state": [f"x{i}" for i in states],
            "signal": {"a1": drift, "b1": {"diag": [1] * STATES}},
            "samples": {"H": [[draw.gauss(0, 1) for _ in states]], "R": 0.1},
            "prior": {"mean": [0] * STATES, "cov": {"diag": [1] * STATES}}, **keys}


def lorenz(size: int) -> dict[str, object]:
    """Lorenz's model of 1996: chaotic, so a long gap takes every step that is allowed."""
    x = [f"x{i}" for i in range(size)]
    drift = [f"({x[(i + 1) % size]} - {x[i - 2]}) * {x[i - 1]} - {x[i]} + 8" for i in range(size)]
    return {"format": 1, "fields": ["y"], "state": x,
            "signal": {"a0": drift, "b1": {"diag": [0.1] * size}},
            "samples": {"H": [[1] + [0] * (size - 1)], "R": 0.1},
            "prior": {"mean": list(range(size)), "cov": {"diag": [1] * size}}}


MODELS: dict[str, dict[str, Any]] = {
    "walk": WALK, "probe": WALK, "fan": WALK,
    "wide": {**json.loads(chain(STATES)), "history": HISTORY},
    "diffuse": dense(prior={"mean": [0] * STATES, "cov": {"diag": ["inf"] * STATES}}),
    "dense": dense(late="1000d"),
    "adapting": dense(
        params={f"q{i}": {"value": 1, "min": 0.1, "max": 10, "adapt": 100} for i in range(STATES)},
        signal={"a1": {"diag": [-1] * STATES}, "b1": {"diag": [f"q{i}" for i in range(STATES)]}}),
    "chaos": lorenz(STATES), "small": lorenz(8),
    "late": {**WALK, "late": "1000d"}, "long": {**WALK, "history": LONG_HISTORY},
    "learned": {"format": 1, "fields": ["y"],
                "variational": {"states": 16, "hidden": 256, "steps": 1, "holdout": 0}}}


def write_models(models: Path) -> None:
    for name, model in MODELS.items():
        (models / f"{name}.yaml").write_text(json.dumps(model))
    readings = models / "readings.csv"
    readings.write_text("t,y\n" + "".join(f"{t},{math.sin(t / 5)}\n" for t in range(200)))
    run(FILTERCTL, "train", models / "learned.yaml", readings, "--engine", "variational", "--force")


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

    def call(self, method: str, *params: object) -> Any:
        """Waits for the response, and skips any notifications before it. So it does the result,
        which may be huge, but for that of `sync`."""
        self.socket.sendall(msgpack.packb([0, 1, method, params]))
        while self.frames.read_array_header() == 3:
            for _ in range(3):
                self.frames.skip()
        error = [self.frames.unpack() for _ in range(3)][-1]
        if error:
            sys.exit(f"{method}: {error}")
        return self.frames.unpack() if method == "sync" else self.frames.skip()


def probe(address: str, longest: Any) -> None:
    link = Link(address)
    while True:
        start = time.perf_counter()
        link.call("tick", "probe.a", None, [0])
        longest.value = max(longest.value, time.perf_counter() - start)
        time.sleep(0.002)


def drain(connection: socket.socket, ready: Any) -> None:
    room = bytearray(1 << 22)
    ready.set()
    while connection.recv_into(room):
        pass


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

    def change(name: str = "walk", **keys: object) -> None:
        (models / f"{name}.yaml").write_text(json.dumps({**MODELS[name], **keys}))
        link.call("reload")
        link.call("streams", ">", {"limit": 1})
        if name != "walk":
            link.call("smooth", f"{name}.a", 1)  # which waits for the stream

    def send(stream: str, seconds: Iterable[float]) -> None:
        times = array("q", (int(t * SECOND) for t in seconds))
        for first in range(0, len(times), 200_000):
            part = times[first:first + 200_000]
            link.call("ticks", stream, None, part.tobytes(), bytes(8 * len(part)))

    def spread(model: str, streams: int, seconds: Iterable[float]) -> None:
        link.notify([("tick", f"{model}.{i}", int(t * SECOND), [0.0])
                     for t in seconds for i in range(streams)])

    def fan_out(model: str, streams: int, **options: object) -> None:
        """The subscriber reads as fast as it can, so that nothing is dropped to save time."""
        reader = Link(address)
        reader.notify([("subscribe", f"{model}.>", options)] * MANY)
        ready = multiprocessing.Event()
        drainer = multiprocessing.Process(target=drain, args=(reader.socket, ready), daemon=True)
        drainer.start()
        ready.wait()
        for _ in range(3):  # the socket's buffers grow with use
            spread(model, streams, [time.time()])
            time.sleep(0.2)
        drainer.terminate()
        reader.socket.close()

    def crowd() -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with contextlib.ExitStack() as readers:
            for _ in range(MANY - 10):
                reader = readers.enter_context(socket.create_connection(link.socket.getpeername()))
                reader.sendall(msgpack.packb([0, 1, "subscribe", ["fan.>"]]))
                reader.recv(99)
            spread("fan", 20, [time.time()])
            time.sleep(0.5)

    def replay_dear() -> None:
        cursor = link.call("sync")["cursor"]
        send("diffuse.a", range(4))
        reader = Link(address)
        reader.call("subscribe", "diffuse.a", {"from": cursor})
        send("diffuse.a", range(4, 8))
        for _ in range(8):
            reader.frames.skip()
        reader.socket.close()

    def misdate() -> None:
        send("long.a", [time.time() + 600, LONG_HISTORY * 2])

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
        f"{MANY} subscriptions to 1000 streams": lambda: fan_out("fan", 1000),
        f"{MANY} subscriptions, {STATES} states": lambda: fan_out("wide", 10),
        f"{MANY} subscriptions, packed, every": lambda: fan_out("fan", 300, packed=True, every=1),
        f"{MANY} subscribers, each connected": crowd,
        f"dear: diffuse, {STATES} states": lambda: spread("diffuse", 2, range(10)),
        "dear: a replay of such ticks": replay_dear,
        f"dear: gaps of days, {STATES} states": lambda: spread(
            "dense", 32, [i * i * 1e5 for i in range(3)]),
        f"dear: a gap of 50 years, {STATES} states": lambda: send("dense.b", [0, 1.6e9]),
        f"dear: late, {STATES} states": lambda: send(
            "dense.a", [*range(2000), 1990.5, 1800.5, 0.5]),
        f"dear: {STATES} states that adapt": lambda: spread("adapting", 4, [1, 2, 4]),
        f"dear: non-linear, {STATES} states": lambda: spread("chaos", 2, [0, 0.01, 0.02, 1]),
        "dear: non-linear, long gaps": lambda: spread("small", 20, [0, 0.01, 1000]),
        "dear: variational, long gaps": lambda: spread("learned", 100, [0, 1, 1000]),
        f"dear: late behind {BEHIND}": lambda: send(
            "late.a", [*range(BEHIND), *(i + 0.5 for i in range(300))]),
        "dear: a gap that ends `late`": lambda: send("late.a", range(10**8, 10**8 + 99)),
        f"history of {LONG_HISTORY}": lambda: send("long.a", range(LONG_HISTORY * 8 // 5)),
        "history: smooth of 100000": lambda: link.call("smooth", "long.a", 100_000),
        "history: a tick ahead, taken back": misdate,
        "history: reload": lambda: change("long", alarms={}),
        "history: reload, renaming": lambda: change("long", state=["z"], alarms={}),
        "history: reload, undoing that": lambda: change("long"),
        "history: reset": lambda: link.call("reset", "long.a"),
    }


def measure(named: dict[str, Callable[[], object]], address: str, meter: Path,
            wanted: list[str]) -> bool:
    """Runs the first case, and those whose names have a wanted word."""
    waited: Any = multiprocessing.RawValue("d")
    prober = multiprocessing.Process(target=probe, args=(address, waited), daemon=True)
    prober.start()
    print(f"{'Milliseconds':40} longest turn | longest wait | the request")
    worst = 0.0
    for number, (name, case) in enumerate(named.items()):
        if wanted and number and not any(word in name for word in wanted):
            continue
        with open(meter, "r+b", buffering=0) as turn:
            turn.write(bytes(8))
            waited.value, start = 0, time.perf_counter()
            case()
            took = time.perf_counter() - start
            time.sleep(0.1)
        longest = struct.unpack("q", meter.read_bytes())[0] / 1e6
        worst = max(worst, longest)
        print(f"  {name:38} {longest:12.1f} | {waited.value * 1e3:12.1f} | {took * 1e3:11.0f}",
              flush=True)
    prober.terminate()
    print(f"The longest turn of all: {worst:.1f}, against a limit of {LIMIT_MS}")
    return worst <= LIMIT_MS


def main(wanted: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        http = f"127.0.0.1:{free.getsockname()[1]}"
        models, meter = Path(folder), Path(folder, "turn")
        free.close()
        meter.write_bytes(bytes(8))
        write_models(models)
        metered = ("env", f"LD_PRELOAD={PEERS / 'libturn_meter.so'}", f"TURN_METER={meter}")
        with serve("filterd", *metered, BUILD / "daemon" / "filterd", "--models", models,
                   "--listen", "127.0.0.1:PORT", "--http", http, "--stream-metrics",
                   "--data", "data") as server:
            return measure(cases(server.address, http, models), server.address, meter, wanted)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
