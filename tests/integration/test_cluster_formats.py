"""What earlier releases left in JetStream opens whole, and daemons can be replaced one by one.

Never remake a file of tests/fixtures. For a new format, run this file with the path of a new one.
"""
import base64
import contextlib
import json
import os
import struct
import sys
import tempfile
from pathlib import Path

import pytest

import harness
from cluster import Cluster, Plain, require_nats, status, wait_for_owners
from conftest import BUILD, ROOT
from harness import SECOND, WALK, Daemon, models_from, notification, wait_for

require_nats()

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("cluster-*.json"))
HISTORIES = sorted((ROOT / "tests" / "fixtures").glob("history-*.json"))
MODELS = {"walk": WALK + "history: 8\nalarms: {high: x > 4}\n"}
STREAMS = [f"walk.{i}" for i in range(8)]
SAVED, LOGGED = range(12), range(12, 18)  # steps that a checkpoint holds, and only the log


def send(client, steps):
    client.send(b"".join(notification("tick", name, k * SECOND, [(k * 7 + i) % 10], ["feed", k])
                         for k in steps for i, name in enumerate(STREAMS)))
    return client.call("sync")["cursor"]


def numbers(estimates):
    """Other processors round differently."""
    return json.loads(json.dumps(estimates), parse_float=lambda text: float(f"{float(text):.9g}"))


def by_stream(estimates):
    return numbers(sorted(estimates, key=lambda each: each["stream"]))


@pytest.fixture
def lone(tmp_path):
    with Daemon(models_from(tmp_path, **MODELS)) as daemon:
        yield daemon.connect()


def restore(plain, stream):
    name, messages = stream["config"]["name"], stream["messages"]
    assert "error" not in plain.api(f"STREAM.CREATE.{name}", **stream["config"])
    if "_log_" in name:  # positions count
        for _ in range(1, messages[0]["seq"]):
            plain.request(messages[0]["subject"])
        plain.api(f"STREAM.PURGE.{name}")
    for message in messages:
        assert "seq" in plain.request(message["subject"], base64.b64decode(message["data"]))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_checkpoints_logs_and_models_open(fixture, tmp_path, lone):
    with Cluster(tmp_path) as cluster, contextlib.closing(Plain(cluster.servers[0])) as plain:
        for stream in json.loads(fixture.read_text()).values():
            restore(plain, stream)
        client = cluster.add().client
        send(lone, [*SAVED, *LOGGED])
        for steps in [], range(30):  # the earlier ones are known for repeats
            send(client, steps)
            send(lone, steps)
            for call in [("get", name) for name in STREAMS] + [("smooth", STREAMS[0], 8)]:
                assert numbers(client.call(*call)) == numbers(lone.call(*call))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_reports_reach_subscribers(fixture, tmp_path, lone):
    """They are sent again to a new daemon, which has seen none of their positions."""
    with Cluster(tmp_path, partitions=2, lease="500ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        client = cluster.add(MODELS).client
        client.call("subscribe", "walk.>")
        session = next_session(cluster)
        parcels = [base64.b64decode(message["data"]) for message
                   in json.loads(fixture.read_text())["filterd_reports"]["messages"]]
        parcels = [parcel for parcel in parcels if b"walk." in parcel]
        names = [name for name in STREAMS if any(name.encode() in parcel for parcel in parcels)]
        for parcel in parcels:
            plain.request(f"filterd.report.{session:x}", parcel)
        send(lone, SAVED)
        lone.call("subscribe", "walk.>")
        send(lone, LOGGED)
        expected = [each for each in lone.take("estimate", len(STREAMS) * len(LOGGED))
                    if each["stream"] in names]
        assert names and by_stream(client.take("estimate", len(expected))) == by_stream(expected)


@pytest.mark.parametrize("data", ["unused", None])
@pytest.mark.parametrize("fixture", HISTORIES, ids=lambda path: path.stem)
def test_cursors_replay_their_history(fixture, tmp_path, lone, data):
    stored = json.loads(fixture.read_text())
    with Cluster(tmp_path, data=data) as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        for stream in stored["streams"].values():
            restore(plain, stream)
        daemon = cluster.add()
        lone.call("subscribe", "walk.>")
        send(lone, [*SAVED, *LOGGED])
        whole = lone.take("estimate", len(STREAMS) * LOGGED.stop)
        for cursor, steps in (0, 0), (stored["cursor"], len(SAVED)):
            client, expected = daemon.connect(), whole[len(STREAMS) * steps:]
            client.call("subscribe", "walk.>", {"from": cursor})
            assert by_stream(client.take("estimate", len(expected))) == by_stream(expected)
        assert daemon.client.call("alarms", "quiet.a")["alarms"] == stored.get("silent", [])


def next_session(cluster):
    """That of the next daemon to be heard."""
    with contextlib.closing(Plain(cluster.servers[0])) as beats:
        beats.subscribe("filterd.beat")
        return struct.unpack_from("<QQ", beats.receive_bytes()[1])[1]


def test_daemons_are_replaced_one_at_a_time(tmp_path, lone, monkeypatch):
    """The first three are of the build that FILTERD_EARLIER names, or else of this one."""
    with Cluster(tmp_path) as cluster:
        with monkeypatch.context() as patch:
            earlier = Path(os.environ.get("FILTERD_EARLIER", BUILD), "daemon/filterd")
            patch.setattr(harness, "FILTERD", earlier)
            daemons = [cluster.add(MODELS) for _ in range(3)]
        lone.call("subscribe", "walk.>")
        for turn in range(4):
            if turn:
                daemons.pop(0).stop()
                daemons.append(cluster.add())
            wait_for_owners(*daemons)
            subscribers = [daemon.connect() for daemon in daemons]
            for subscriber in subscribers:
                subscriber.call("subscribe", "walk.>")
            for i, sender in enumerate(daemons):
                steps = range(10 * (3 * turn + i), 10 * (3 * turn + i + 1))
                send(sender.client, steps)
                send(lone, steps)
                expected = by_stream(lone.take("estimate", 10 * len(STREAMS)))
                for subscriber in subscribers:
                    assert by_stream(subscriber.take("estimate", len(expected))) == expected
            for subscriber in subscribers:
                subscriber.close()


def test_a_later_format_stops_its_partition_with_the_cause(tmp_path):
    with Cluster(tmp_path, partitions=1) as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        daemon = cluster.add(MODELS)
        send(daemon.client, [0])
        plain.request("filterd.log.0", struct.pack("<II32x", 4, 0))
        daemon.wait_for_log("upgrade this daemon")
        daemon.kill()


def dump(plain, name):
    info = plain.api(f"STREAM.INFO.{name}")
    found = (plain.api(f"STREAM.MSG.GET.{name}", seq=seq)
             for seq in range(info["state"]["first_seq"], info["state"]["last_seq"] + 1))
    return {"config": info["config"],
            "messages": [{key: each["message"][key] for key in ("seq", "subject", "data")}
                         for each in found if "message" in each]}


def make_fixture(folder):
    with Cluster(folder, partitions=2) as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        first = cluster.add(MODELS, checkpoint_every="50ms")
        for step in SAVED:
            send(first.client, [step])
        wait_for(lambda: all(plain.api(f"STREAM.INFO.filterd_log_{i}")["state"]["messages"] == 1
                             for i in range(2)) and status(first)["checkpoints"], "checkpoints")
        first.stop()
        sender, watcher = cluster.add(), cluster.add()
        wait_for_owners(sender, watcher)
        wait_for_owners(watcher, sender)
        watcher.client.call("subscribe", "walk.>")
        send(sender.client, LOGGED)
        watcher.client.take("estimate", len(STREAMS) * len(LOGGED))
        sender.kill()
        watcher.kill()
        return {name: dump(plain, name) for name in plain.api("STREAM.NAMES")["streams"]}


def make_history(folder):
    with Cluster(folder, partitions=2, data="unused", checkpoint_every="200ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        daemon = cluster.add({**MODELS, "quiet": WALK + "alarms: {silent: 1ms}\n"})
        daemon.client.call("tick", "quiet.a", 0, [0.0])
        silent = wait_for(lambda: daemon.client.call("alarms", "quiet.a")["alarms"])
        send(daemon.client, SAVED[:6])
        wait_for(lambda: status(daemon)["checkpoints"] >= 2, "checkpoints")
        send(daemon.client, SAVED[6:])
        cursor = send(daemon.client, [])
        send(daemon.client, LOGGED)
        daemon.kill()
        return {"cursor": cursor, "silent": silent, "streams": {
            name: dump(plain, name) for name in plain.api("STREAM.NAMES")["streams"]}}


if __name__ == "__main__":
    make = make_history if Path(sys.argv[1]).name.startswith("history") else make_fixture
    with tempfile.TemporaryDirectory() as scratch, open(sys.argv[1], "x") as out:
        json.dump(make(Path(scratch)), out, indent=1)
