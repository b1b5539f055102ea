"""Whatever fails under load, a subscriber gets what `filterctl run` gives, once each and in order.

The long run has five times the load, and the default lease and partitions. It keeps a history and
replays it, freezes a NATS server, and kills each in turn. Run with -s to see the pauses.
"""
import gc
import json
import math
import signal
import subprocess
import threading
import time

import pytest

from cluster import Cluster, owners, require_nats, require_replicas, status, wait_for_owners
from conftest import FILTERCTL, LONG
from harness import PATIENCE, WALK, freeze, notification, wait_for

require_nats()

STREAMS = 120 if LONG else 24

# The reload changes the noise, and so every number. Written as a formula of time, the same change
# gives `run` one model for the whole recording.
MODEL = WALK.replace("R: 1", 'R: "t < %s ? 1 : %d"') + "features: {slow: {ema: y, tau: 3}}\n" \
    "outputs: {gap: x - slow}\n"


def value(stream, step):
    return round(5 * math.sin(0.1 * step + stream) + (step * 7919 + stream) % 13 / 4, 6)


class Load(threading.Thread):
    """A tick a second of model time for every stream, fifty times a second. Each daemon takes a
    share of the streams; when one dies, what it had not acknowledged goes to the first."""

    def __init__(self, daemons):
        super().__init__(daemon=True)
        self.clients = [daemon.connect() for daemon in daemons]
        self.steps, self.stopping, self.lock = 0, False, threading.Lock()

    def send(self, share, steps):
        self.clients[share].send(b"".join(
            notification("tick", f"walk.{i}", step * 10**9, [value(i, step)], step + 1)
            for step in steps for i in range(share, STREAMS, len(self.clients))))

    def run(self):
        while not self.stopping:
            with self.lock:
                for share in range(len(self.clients)):
                    self.send(share, [self.steps])
                self.steps += 1
            time.sleep(0.02)

    def sync(self):
        for client in self.clients:
            client.call("sync")


class Subscriber(threading.Thread):
    def __init__(self, daemon, *options):
        super().__init__(daemon=True)
        self.client = daemon.connect()
        self.client.call("subscribe", "walk.>", *options)
        self.estimates = {f"walk.{i}": [] for i in range(STREAMS)}
        self.others = []
        self.start()

    def run(self):
        try:
            while True:
                name, params = self.client.receive()
                (self.estimates[params[0]["stream"]] if name == "estimate"
                 else self.others).append(params[0])
        except (EOFError, OSError):
            pass

    def wait_for(self, steps):
        wait_for(lambda: self.others or all(len(got) >= steps for got in self.estimates.values()),
                 "estimates")
        assert not self.others


def expected_estimates(folder, model, steps):
    (folder / "walk.yaml").write_text(model)
    rows = "".join(f"{step},{i},{value(i, step)}\n" for step in range(steps)
                   for i in range(STREAMS))
    output = subprocess.run([FILTERCTL, "run", folder / "walk.yaml", "-", "--key", "key"],
                            input="t,key,y\n" + rows, capture_output=True, text=True, check=True,
                            timeout=PATIENCE).stdout
    estimates = {}
    for estimate in map(json.loads, output.splitlines()):
        estimates.setdefault(estimate["stream"], []).append({**estimate, "model": None})
    return estimates


@pytest.fixture(autouse=True)
def no_collections():
    """One over millions of estimates stops the load for seconds, which would count as a pause."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.heavy
@pytest.mark.parametrize("soak", [False, pytest.param(True, marks=pytest.mark.long)])
def test_estimates_outlast_every_fault(tmp_path, soak):
    require_replicas()
    settings = {"partitions": 16, "data": "unused", "checkpoint_every": "1s"} if soak else {
        "lease": "750ms", "checkpoint_every": "300ms"}
    with Cluster(tmp_path, servers=3, **settings) as cluster:
        # It knows only the server that is killed first, and must find the others.
        steady = cluster.add({"walk": MODEL % (0, 1)}, nats=cluster.options["nats"].split(",")[0])
        frozen, doomed = cluster.add(), cluster.add()
        wait_for_owners(steady, frozen, doomed)
        subscribers = [Subscriber(steady), Subscriber(frozen)]
        load = Load([steady, frozen, doomed])
        load.start()

        def recover(fault, began, *daemons):
            """Every stream must get past the ticks that were sent up to now."""
            subscribers[0].wait_for(load.steps + 2)
            print(f"{fault}: every stream flows after {time.monotonic() - began:.1f} s")
            wait_for_owners(*daemons)
            time.sleep(1 if soak else 0)

        wait_for(lambda: status(doomed)["checkpoints"], "a checkpoint")
        with load.lock:
            load.sync()
            acknowledged = load.steps
        subscribers[0].wait_for(acknowledged + 5)
        with load.lock:
            doomed.kill()
            began = time.monotonic()
            load.clients[2] = steady.connect()
            load.send(2, range(acknowledged, load.steps))
        recover("a daemon killed", began, steady, frozen)

        added = cluster.add()
        wait_for_owners(steady, frozen, added)
        recover("a daemon added", time.monotonic(), steady, frozen, added)

        with load.lock:
            load.sync()
            switch = load.steps
            (added.models / "walk.yaml").write_text(MODEL % (0, 4))
            reloaded = added.client.call("reload")["walk"]["hash"]

        subscribers[0].wait_for(switch + 5)
        freeze(frozen.process)
        try:
            wait_for_owners(steady, added)
            taken = status(steady)["checkpoints"]
            wait_for(lambda: status(steady)["checkpoints"] >= taken + owners(steady).count("d0"),
                     "checkpoints past the frozen daemon's position")
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        recover("a frozen daemon resumed", time.monotonic(), steady, frozen, added)

        if soak:
            with cluster.servers[0].frozen():
                recover("a NATS server frozen", time.monotonic(), steady, frozen, added)
            time.sleep(10)

        for server in cluster.servers[:3 if soak else 1]:
            if soak:
                subscribers.append(Subscriber(added, {"from": 0}))
            server.kill()
            recover("a NATS server killed", time.monotonic(), steady, frozen, added)
            if soak:
                server.start()
                time.sleep(10)

        load.stopping = True
        load.join()
        load.sync()
        expected = expected_estimates(tmp_path, MODEL % (switch - 0.5, 4), load.steps)
        for subscriber in subscribers:
            subscriber.wait_for(load.steps)
        for daemon in (steady, frozen):
            daemon.client.call("streams")  # any repeat has now had its chance to arrive
        print(f"{load.steps * STREAMS} ticks; {status(steady)['repeats']} repeats dropped")
        for subscriber in subscribers:
            assert not subscriber.others
            for stream, got in subscriber.estimates.items():
                assert [each["seq"] for each in got] == list(range(1, load.steps + 1)), stream
                assert [each["model"] == reloaded for each in got].index(True) == switch
                assert [{**each, "model": None} for each in got] == expected[stream]


@pytest.mark.heavy
def test_a_frozen_nats_server_is_given_up_and_nothing_is_lost(tmp_path):
    with Cluster(tmp_path, lease="500ms") as cluster:
        first, second = cluster.add({"walk": WALK}), cluster.add()
        wait_for_owners(first, second)
        subscriber, load = Subscriber(first), Load([first, second])
        load.start()
        subscriber.wait_for(5)
        with cluster.servers[0].frozen():
            assert first.client.refusal("get", "walk.0")["code"] == "unavailable"
            first.wait_for_log("the server does not answer")
        subscriber.wait_for(load.steps + 5)
        load.stopping = True
        load.join()
        subscriber.wait_for(load.steps)
        assert not subscriber.others
        assert {stream: [{**each, "model": None} for each in got] for stream, got
                in subscriber.estimates.items()} == expected_estimates(tmp_path, WALK, load.steps)
