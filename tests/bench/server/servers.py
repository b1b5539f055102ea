"""The daemon's rows of tests/bench/run. Contenders take turns, so that each ratio is of neighbours
in time; a row gives the median of its rounds, and their range."""
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median, quantiles
from typing import Any, Callable, ContextManager, Iterator

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("FILTERD_BUILD", ROOT / "build-bench")).resolve()
CASES = ROOT / "tests" / "cases"
FILTERCTL = BUILD / "clients" / "filterctl" / "filterctl"
PEERS = BUILD / "tests" / "bench" / "server"
ROUNDS = int(os.environ.get("FILTERD_BENCH_ROUNDS", 5))
SECONDS = 0.8  # of one measurement
# A shared machine changes speed from one second to the next, so where setting up is cheap, turns
# are short and many. One still spans each of the daemon's periodic chores.
BRIEF, BRIEF_ROUNDS = 0.2, 4 * ROUNDS
STREAMS, MANY_STREAMS = 1000, 100_000
REFERENCE, BOTH = "kalman-bucy", "path-volatility"
EXAMPLES = ("trades", "radar")  # with the weights that they ship with
LARGER = "larger"  # BOTH, with the network that labels and larger models get
FULL_WINDOW = 400  # ticks: twice the Filterformer's window, so that its history has stopped growing

Figures = dict[str, float]


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True,
                          timeout=900).stdout


def chain(size: int) -> str:
    """A model in which each state drives the one before it, and only their sum is read."""
    states = range(size)
    drift = [[-1 if i == j else 0.5 if j == i + 1 else 0 for j in states] for i in states]
    return json.dumps({
        "format": 1, "fields": ["y"], "state": [f"x{i}" for i in states], "prior": "stationary",
        "signal": {"a1": drift, "b1": {"diag": [1] * size}},
        "samples": {"H": [[1] * size], "R": 0.1}})


def add_trained(folder: Path, name: str, settings: str = "") -> None:
    """Weights are trained again after each new build."""
    model, weights = folder / f"{name}.yaml", folder / f"{name}.filterformer.safetensors"
    text = (CASES / BOTH / "model.yaml").read_text()
    model.write_text(text.replace("window:", settings + "window:"))
    if not weights.exists() or weights.stat().st_mtime < FILTERCTL.stat().st_mtime:
        print(f"Training the Filterformer of {name}", flush=True)
        weights.unlink(missing_ok=True)
        subprocess.run([FILTERCTL, "train", model, "--seed", "1"], check=True,
                       stdout=subprocess.DEVNULL)


@cache
def models() -> Path:
    folder = BUILD / "bench-models"
    folder.mkdir(exist_ok=True)
    shutil.copy(CASES / REFERENCE / "model.yaml", folder / f"{REFERENCE}.yaml")
    for name in EXAMPLES:
        for file in (ROOT / "examples").glob(f"{name}.*"):
            shutil.copy(file, folder)
    add_trained(folder, BOTH)
    return folder


@dataclass
class Server:
    kind: str
    address: str
    pid: int

    def load(self, subjects: int = 1, flat_out: float = 0, single: float = 0, paced: float = 0,
             rate: float = 0) -> Figures:
        return json.loads(run(PEERS / "peer_load", self.kind, self.address, self.pid, subjects,
                              flat_out, single, paced, rate))

    def bench(self, model: str, *flags: object, flat_out: float = 0, single: float = 0,
              paced: float = 0) -> Figures:
        return json.loads(run(FILTERCTL, "bench", model, "--connect", self.address, "--json",
                              "--level", 0, "--seconds", flat_out, "--single", single,
                              "--paced", paced, *flags))

    def settle(self, model: str) -> None:
        self.bench(model, "--packed", "--warm-up", FULL_WINDOW)

    def memory(self) -> float:
        status = json.loads(run(FILTERCTL, "status", "--json", "--connect", self.address))
        return status["stats"]["memory_bytes"]


@contextlib.contextmanager
def serve(kind: str, *command: object) -> Iterator[Server]:
    """Runs a server on a free port of loopback, which stands for PORT in its command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        process = subprocess.Popen([str(word).replace("PORT", str(port)) for word in command],
                                   cwd=folder, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 30
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{kind} did not start: {Path(log.name).read_text()}")
                time.sleep(0.02)
            yield Server(kind, f"127.0.0.1:{port}", process.pid)
        finally:
            process.terminate()
            process.wait()


def filterd(*flags: object) -> ContextManager[Server]:
    return serve("filterd", BUILD / "daemon" / "filterd", "--models", models(),
                 "--listen", "127.0.0.1:PORT", *flags)


def redis() -> ContextManager[Server]:
    return serve("redis", "redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--save", "",
                 "--appendonly", "no", "--latency-tracking", "no", "--slowlog-log-slower-than", -1)


def nats(threads: int) -> ContextManager[Server]:
    return serve("nats", "env", f"GOMAXPROCS={threads}", "GOGC=400", "nats-server",
                 "--addr", "127.0.0.1", "--port", "PORT")


def in_turns(key: str, rounds: int = ROUNDS, /,
             **contenders: Callable[[], Figures]) -> dict[str, list[float]]:
    got = [{name: measure()[key] for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: [figures[name] for figures in got] for name in contenders}


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [mine / other for mine, other in zip(ours, theirs)]


def spread(values: list[float], form: str = ".3g") -> str:
    return f"{median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def verdict(value: float, target: float, at_least: bool) -> str:
    met = value >= target if at_least else value <= target
    return f"target {'>=' if at_least else '<='} {target:g}: {'met' if met else 'MISSED'}"


def row(work: str, ours: list[float], peer: str, theirs: list[float], target: float,
        at_least: bool = True, scale: float = 1) -> None:
    each = ratios(ours, theirs)
    print(f"  {work:31} {median(ours) * scale:7.3g} | {peer:13} {median(theirs) * scale:7.3g} | "
          f"ratio {spread(each, '.2f')}, {verdict(median(each), target, at_least)}", flush=True)


def relay() -> None:
    print(f"Millions of messages per server CPU-second; {STREAMS} streams, one subscriber")
    add_trained(models(), LARGER, "hidden: [96, 96], atoms: 32, activation: swish, ")
    with filterd() as ours, redis() as red, nats(1) as nats_one, nats(2) as nats_two:
        ours.settle(BOTH)
        ours.settle(LARGER)
        got = in_turns(
            "per_cpu_second", BRIEF_ROUNDS,
            nats_one=lambda: nats_one.load(flat_out=BRIEF),
            reference=lambda: ours.bench(REFERENCE, flat_out=BRIEF),
            nats_two=lambda: nats_two.load(flat_out=BRIEF),
            nats_subjects=lambda: nats_one.load(STREAMS, flat_out=BRIEF),
            plain=lambda: ours.bench(BOTH, flat_out=BRIEF),
            redis=lambda: red.load(flat_out=BRIEF),
            packed=lambda: ours.bench(BOTH, "--packed", flat_out=BRIEF),
            larger=lambda: ours.bench(LARGER, "--packed", flat_out=BRIEF),
            trades=lambda: ours.bench("trades", "--level", 100, flat_out=BRIEF),
            radar=lambda: ours.bench("radar", "--level", 100, flat_out=BRIEF),
            redis_subjects=lambda: red.load(STREAMS, flat_out=BRIEF))
    best_nats = max(got["nats_one"], got["nats_two"], got["nats_subjects"], key=median)
    best_redis = max(got["redis"], got["redis_subjects"], key=median)
    row("reference only, plain", got["reference"], "NATS", best_nats, 1, scale=1e-6)
    row("both engines, plain", got["plain"], "Redis", best_redis, 0.6, scale=1e-6)
    row("both engines, packed", got["packed"], "Redis", best_redis, 1, scale=1e-6)
    print(f"    With the larger network, of 21,377 weights: "
          f"{spread(ratios(got['larger'], best_redis), '.2f')}")
    for name in EXAMPLES:
        print(f"  examples/{name}, plain: {median(got[name]) / 1e6:.3g}; over Redis "
              f"{spread(ratios(got[name], best_redis), '.3f')}, over NATS "
              f"{spread(ratios(got[name], best_nats), '.3f')}")
    print(f"  The peers at their best. With a subject for each stream, NATS relays "
          f"{median(got['nats_subjects']) / 1e6:.3g} and Redis "
          f"{median(got['redis_subjects']) / 1e6:.3g}.")


def one_at_a_time(ours: Server) -> None:
    """On one connection acknowledgements ride along with messages; on two they are packets."""
    with serve("echo", PEERS / "echo_server", "PORT") as echo:
        passing_on = replace(echo, kind="relay")
        got = in_turns("p50_us", BRIEF_ROUNDS,
                       one=lambda: ours.bench(BOTH, "--one-connection", single=BRIEF),
                       echo=lambda: echo.load(single=BRIEF),
                       two=lambda: ours.bench(BOTH, single=BRIEF),
                       relay=lambda: passing_on.load(single=BRIEF))
    row("one at a time, p50", got["one"], "echo server", got["echo"], 1.25, at_least=False)
    row("the same on two connections", got["two"], "echo server", got["relay"], 1.25,
        at_least=False)
    print(f"    Ours on two connections over the echo server on one: "
          f"{spread(ratios(got['two'], got['echo']), '.2f')}")


def at_half_load(ours: Server) -> None:
    """Each round finds the flat-out rate anew: half of an older one may be most of the present."""
    mine, theirs = [], []
    with redis() as red:
        for _ in range(2 * BRIEF_ROUNDS):
            mine.append(ours.bench(BOTH, flat_out=BRIEF / 2, paced=BRIEF))
            theirs.append(red.load(paced=BRIEF, rate=mine[-1]["paced_rate"]))
    rate = median(figures["paced_rate"] for figures in mine)
    ours_p99, redis_p99 = ([figures["paced_p99_us"] for figures in side] for side in (mine, theirs))
    row(f"paced at {rate:.0f}/s, p99", ours_p99, "Redis", redis_p99, 2, at_least=False)
    # A round in which the machine stalls either side for 2 ms measures that stall.
    calm, calm_redis = quantiles(ours_p99)[0], quantiles(redis_p99)[0]
    print(f"    In calm rounds (each side's lower quartile): {calm:.3g} and {calm_redis:.3g}, "
          f"ratio {calm / calm_redis:.2f}")


def latency() -> None:
    print("Microseconds from a tick to its estimate, both engines")
    with filterd() as ours:
        ours.settle(BOTH)
        one_at_a_time(ours)
        at_half_load(ours)


def threads() -> None:
    flags = (BOTH, "--packed", "--warm-up", 0)
    room = ("--max-queue", "256M")  # for all the estimates in flight
    with filterd("--threads", 1, *room) as one, filterd("--threads", 2, *room) as two:
        one.settle(BOTH)
        two.settle(BOTH)
        got = in_turns("per_second", BRIEF_ROUNDS, one=lambda: one.bench(*flags, flat_out=BRIEF),
                       two=lambda: two.bench(*flags, flat_out=BRIEF))
    print(f"Ticks a second by the clock, both engines, packed: {median(got['one']):.3g} on one "
          f"thread; on two {spread(ratios(got['two'], got['one']), '.2f')} times that")


def scale() -> None:
    print(f"Server CPU nanoseconds a tick with {MANY_STREAMS} streams, plain; KB a stream")
    for name, model, ticks, limit in (("reference only", REFERENCE, 10, 1),
                                      ("both engines", BOTH, FULL_WINDOW, 8)):
        many: tuple[Any, ...] = (model, "--streams", MANY_STREAMS)
        with filterd() as small, filterd() as large:
            small.bench(model, "--packed", "--warm-up", ticks)
            large.bench(*many, "--packed", "--warm-up", ticks)
            kilobytes = (large.memory() - small.memory()) / (MANY_STREAMS - STREAMS) / 1024
            got = in_turns("per_cpu_second", small=lambda: small.bench(model, flat_out=SECONDS),
                           large=lambda: large.bench(*many, "--warm-up", 1, flat_out=SECONDS))
        row(name, [1e9 / rate for rate in got["large"]], f"{STREAMS} streams",
            [1e9 / rate for rate in got["small"]], 3, at_least=False)
        print(f"  {name + ', memory':31} {kilobytes:7.3g} | {verdict(kilobytes, limit, False)}")


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        {"relay": relay, "latency": latency, "threads": threads, "scale": scale}[wanted]()
