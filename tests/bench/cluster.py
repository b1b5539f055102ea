"""The cluster's rows of tests/bench/run: CPU per tick in the daemons and in NATS, beside a lone
daemon under the same clients.

Three senders, spread over the daemons, each feed 1000 streams as fast as they are let. A subscriber
takes one sender's estimates from the same daemon or, in the row `crossed`, from the next, so each
estimate is delivered once. The row `window` is `filterctl bench` on one daemon: a sender that waits
for its estimates, with some ten thousand ticks in flight. In the row `many`, streams are too
many to recur within a batch.
"""
import argparse
import contextlib
import os
import shutil
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Iterator

import msgpack
import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "server"))
from servers import BUILD, REFERENCE, ROOT, Server, serve, spread, verdict  # noqa: E402

ROUNDS = int(os.environ.get("FILTERD_BENCH_ROUNDS", 3))
SENDERS, TICKS = 3, 250_000  # a measurement has their product
GAP = 200_000_000  # nanoseconds between a stream's ticks
TURN = 250 * GAP  # between the beginnings of two measurements
WINDOW_SECONDS = 0.4
TARGET = 3
MODELS = {"reference": ROOT / "tests" / "cases" / REFERENCE / "model.yaml",  # the cheapest there is
          "both": ROOT / "examples" / "sensor.yaml"}


@dataclass
class Work:
    model: str = "reference"
    packed: bool = False
    subscribed: bool = True
    crossed: bool = False
    window: bool = False
    streams: int = 1000  # of each sender

    def prefix(self, sender: int) -> str:
        """Estimates keep going to a daemon for half a minute after its subscriber has left, so rows
        whose subscribers differ must not share streams."""
        kind = "u" if not self.subscribed else "c" if self.crossed else "s"
        return f"{self.model}.{kind}{sender}"


WORKS = {"both": Work("both"), "unread": Work(subscribed=False), "plain": Work(),
         "packed": Work(packed=True), "crossed": Work(crossed=True), "window": Work(window=True),
         "many": Work(streams=25_000)}
REPLICATED = ["both", "unread"]  # the rows that are also measured on three NATS servers


def connect(daemon: Server) -> socket.socket:
    host, port = daemon.address.split(":")
    return socket.create_connection((host, int(port)), timeout=120)


def call(line: socket.socket, method: str, *params: object) -> Any:
    line.sendall(msgpack.packb([0, 0, method, params]))
    unpacker = msgpack.Unpacker()
    while data := line.recv(1 << 16):
        unpacker.feed(data)
        for frame in unpacker:
            assert frame[0] == 1 and frame[2] is None, frame
            return frame[3]
    raise EOFError


def total(daemons: list[Server], *keys: str) -> Any:
    with contextlib.ExitStack() as stack:
        stats = [call(stack.enter_context(connect(daemon)), "stats") for daemon in daemons]
    return np.array([sum(each[key] for each in stats) for key in keys])


def cpu_seconds(servers: list[Server]) -> float:
    stats = [Path(f"/proc/{server.pid}/stat").read_text().split() for server in servers]
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def encode(work: Work, sender: int, turn: int) -> bytes:
    names = [f"{work.prefix(sender)}.{i:0{len(str(work.streams))}}" for i in range(work.streams)]
    steps = np.arange(TICKS // work.streams)
    times = np.repeat(TURN * turn + GAP * steps, work.streams).reshape(-1, work.streams)
    values = np.random.default_rng(turn).normal(20, 0.1, times.shape)
    if work.packed:
        index = np.arange(work.streams, dtype="<u4").tobytes()
        return b"".join(msgpack.packb([2, "ticks", [names, index, t.tobytes(), y.tobytes()]])
                        for t, y in zip(times, values))
    heads = [msgpack.packb([2, "tick", [name, 0, 0]])[:-2] + b"\xd3" for name in names]
    frames = np.empty(times.shape, [("head", f"S{len(heads[0])}"), ("t", ">i8"), ("list", "S2"),
                                    ("y", ">f8")])
    frames["head"], frames["t"], frames["list"], frames["y"] = heads, times, b"\x91\xcb", values
    return frames.tobytes()


def discard(line: socket.socket, request: int) -> None:
    """Reads up to the request's response, which is an empty list."""
    head = msgpack.packb([1, request, None, None])[:-1]
    room, tail = bytearray(1 << 20), b""
    while not tail.endswith((head + b"\x90", head + b"\xdd\0\0\0\0")):
        size = line.recv_into(room)
        assert size
        tail = (tail + room[max(size - 16, 0):size])[-16:]


def feed(daemons: list[Server], work: Work, sender: int, frames: bytes) -> None:
    with connect(daemons[sender % len(daemons)]) as line, \
            connect(daemons[(sender + work.crossed) % len(daemons)]) as subscriber:
        if work.subscribed:
            call(subscriber, "subscribe", f"{work.prefix(sender)}.*", {"packed": work.packed})
        reader = threading.Thread(target=discard, args=[subscriber, 2**31])
        reader.start()
        line.sendall(frames)
        call(line, "sync")
        # Every partition answers this, after its estimates.
        subscriber.sendall(msgpack.packb([0, 2**31, "streams", ["none.>"]]))
        reader.join()


def measure(daemons: list[Server], brokers: list[Server], work: Work,
            frames: list[bytes]) -> tuple[float, float]:
    """Nanoseconds of CPU per tick in the daemons, and in the brokers."""
    keys = "cpu_seconds", "ticks", "sent", "dropped"
    before, theirs = total(daemons, *keys), cpu_seconds(brokers)
    if work.window:
        daemons[0].bench(work.model, flat_out=WINDOW_SECONDS)
    else:
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(partial(feed, daemons, work), range(SENDERS), frames))
    ours, ticks, sent, dropped = total(daemons, *keys) - before
    assert work.window or ticks == SENDERS * TICKS
    assert sent == ticks * work.subscribed and not dropped
    return 1e9 * ours / ticks, 1e9 * (cpu_seconds(brokers) - theirs) / ticks


@contextlib.contextmanager
def jetstream(count: int) -> Iterator[list[Server]]:
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as probes:
            routes = ["nats://127.0.0.1:%d" % probes.enter_context(
                socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
        yield [stack.enter_context(serve(
            "nats", "nats-server", "-a", "127.0.0.1", "-p", "PORT", "-js", "-sd", ".", "-n", i,
            *(["--cluster_name", "bench", "--cluster", routes[i], "--routes", ",".join(routes)]
              if count > 1 else []))) for i in range(count)]


def compare(models: str, size: int, replicas: int, rows: list[str]) -> None:
    print(f"  Daemons: {size}. NATS servers: {replicas}.")
    command = (BUILD / "daemon" / "filterd", "--models", models, "--listen", "127.0.0.1:PORT",
               "--max-queue", "256M")
    with contextlib.ExitStack() as stack:
        lone = [stack.enter_context(serve("filterd", *command))]
        brokers = stack.enter_context(jetstream(replicas))
        url = ",".join(f"nats://{broker.address}" for broker in brokers)
        daemons = [stack.enter_context(serve("filterd", *command, "--nats", url))
                   for _ in range(size)]
        turns = iter(range(len(rows) * ROUNDS))
        for row in rows:
            work, rounds = WORKS[row], []
            for _, turn in zip(range(ROUNDS), turns):
                frames = [encode(work, sender, turn) for sender in range(SENDERS)]
                rounds.append((*measure(daemons, brokers, work, frames),
                               measure(lone, [], work, frames)[0]))
            ours, nats, alone = map(median, zip(*rounds))
            ratios = [each[0] / each[2] for each in rounds]
            print(f"  {row:10} {ours:5.0f} | NATS {nats:5.0f} | lone {alone:5.0f} | ratio "
                  f"{spread(ratios, '.2f')}, {verdict(median(ratios), TARGET, False)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", action="append", choices=WORKS, help="only this; may be repeated")
    parser.add_argument("--daemons", type=int, help="only with so many")
    parser.add_argument("--servers", type=int, default=1, help="of NATS, with --daemons")
    wanted = parser.parse_args()
    print("Nanoseconds of CPU per tick, in all daemons together")
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            for file in model.parent.glob(f"{model.stem}.*"):
                shutil.copy(file, Path(folder, name + file.name.removeprefix(model.stem)))
        shapes = [(1, 1), (2, 1), (3, 1), (3, 3)]
        for size, servers in [(wanted.daemons, wanted.servers)] if wanted.daemons else shapes:
            usual = [row for row in WORKS if size > 1 or row != "crossed"]
            compare(folder, size, servers, wanted.row or (REPLICATED if servers > 1 else usual))


if __name__ == "__main__":
    main()
