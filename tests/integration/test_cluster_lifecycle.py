"""Clocks, sweeps, checkpoints and health are the same whichever daemon owns a partition."""
import contextlib
import http.client
import json
import random
import time

import pytest

from cluster import Cluster, Plain, checkpoint, kept, received, replay, require_nats, status
from harness import SECOND, WALK, Daemon, models_from, notification, wait_for
from test_adapt import GATE, MODEL as ADAPTING, walks
from test_bad_days import Clock, await_sweep, check_step_back
from test_busy_streams import ages, dense, offline
from test_health import healths
from test_history import MODEL, events, feed, series, turns
from web import TEMP

require_nats()

BRIEF = WALK + "expire: 1ms\n"


@pytest.fixture
def cluster(tmp_path):
    """It has one partition, and `hand_over`, which kills its owner after a checkpoint."""
    with Cluster(tmp_path, partitions=1, checkpoint_every="20ms", lease="500ms") as made, \
            contextlib.closing(Plain(made.servers[0])) as made.plain:
        def hand_over(owner, **options):
            checkpoint(made.plain)
            owner.kill()
            return made.add(**options)

        made.hand_over = hand_over
        yield made


def change(daemon, **models):
    for name, text in models.items():
        (daemon.models / f"{name}.yaml").write_text(text)
    daemon.client.call("reload")


def test_neither_downtime_nor_a_step_forward_expires_a_stream(cluster, tmp_path):
    clock = Clock(tmp_path)
    daemon = cluster.add({"a": WALK + "expire: 8s\nalarms: {silent: 7s}\n", "brief": BRIEF},
                         env=clock.env)
    daemon.client.call("tick", "a.x", None, [1])
    clock.set(7200)
    for downtime in 0, 9, 86400:
        if downtime:
            checkpoint(cluster.plain)
            daemon.kill()
            clock.set(7200 + downtime)
            daemon = cluster.add(env=clock.env)
        await_sweep(daemon.client)
        [row] = daemon.client.call("streams", "a.>")
        assert row["alarms"] == [] and row["age"] >= 7200 + downtime


def test_a_step_back_neither_hides_silence_nor_locks_streams_out(cluster, tmp_path):
    clock = Clock(tmp_path)
    daemon = cluster.add({"m": WALK + "alarms: {silent: 200ms}\n"}, env=clock.env)
    check_step_back(daemon.client, clock)


@pytest.mark.parametrize("seconds, undone", [(270, True), (324, False)])
def test_an_undo_lapses_after_five_minutes_of_any_owners(cluster, tmp_path, seconds, undone):
    clock = Clock(tmp_path)
    daemon = cluster.add({"a": WALK, "brief": BRIEF}, env=clock.env)
    before = daemon.client.call("tick", "a.x", 0, [5.0])
    change(daemon, a=WALK.replace("[x]", "[xx]"))
    daemon.client.call("get", "a.x")
    for second in range(9, seconds + 1, 9):  # a longer step would not count
        clock.set(second)
        daemon.client.call("tick", "a.other", second, [0.0])
        if second == 135:
            daemon = cluster.hand_over(daemon, env=clock.env)
            daemon.client.call("get", "a.x")
    await_sweep(daemon.client)
    change(daemon, a=WALK + "# mended\n")
    after = daemon.client.call("tick", "a.x", 0, [5.0])
    assert (after["reference"]["cov"] < before["reference"]["cov"]) == undone
    assert ("reset" in after["flags"]) != undone


def test_what_a_model_has_learned_outlasts_its_owner(cluster, filterctl, tmp_path):
    """One owner leaves a checkpoint of its last tick, and the next only a log."""
    readings = walks(3, 150, [0.01, 1, 100], [4, 0.01, 1]).tolist()
    (tmp_path / "m.yaml").write_text(ADAPTING + GATE)
    rows = "".join(f"{t},{key},{y!r}\n" for t, row in enumerate(readings)
                   for key, y in enumerate(row))
    expected = [json.loads(line) for line in filterctl(
        "run", tmp_path / "m.yaml", "-", "--key", "key", stdin="t,key,y\n" + rows)
        .stdout.splitlines()]

    def tick(daemon, steps):
        return [daemon.client.call("tick", f"m.{key}", t * SECOND, [y])
                for t in steps for key, y in enumerate(readings[t])]

    first = cluster.add({"m": ADAPTING + GATE})
    got = tick(first, range(50))
    second = cluster.hand_over(first, checkpoint_every="1h")
    got += tick(second, range(50, 100))
    second.kill()
    assert got + tick(cluster.add(), range(100, 150)) == expected


def test_a_checkpoint_is_of_one_position_though_ticks_go_on(cluster):
    """It takes many slices. A stream that was saved late would have a tick applied twice."""
    names = [f"m.{i % 100}.{i}" for i in range(12000)]
    draw, daemon = random.Random(1), cluster.add({"m": WALK}, data="unused")
    sent, cursors, client = [], [], daemon.connect()
    client.send(b"".join(notification("tick", name, 0, [0.0]) for name in names))
    client.call("sync")
    taken = status(daemon)["checkpoints"]
    while status(daemon)["checkpoints"] < taken + 4:
        requests = []
        for name in (draw.choice(names[7::100]) for _ in range(200)):
            sent.append(name)
            client.notify("tick", name, 0, [0.0])
            requests.append(client.request("sync"))
        cursors += [client.result(request)["cursor"] for request in requests]
    counts, live = dict.fromkeys(sent, 1), []
    for name in sent:
        counts[name] += 1
        live.append((name, counts[name]))
    for place in range(0, len(sent), len(sent) // 8):
        assert [(each["stream"], each["seq"])
                for each in replay(daemon, "m.7.*", cursors[place])] == live[place + 1:]


@pytest.mark.threads
def test_a_dear_tick_leaves_the_owners_loop_and_outlasts_the_owner(filterctl, tmp_path):
    with Cluster(tmp_path, partitions=2, lease="500ms") as cluster:
        first = cluster.add({"m": dense(), "walk": WALK})
        first.client.call("tick", "m.a", 0, [0])
        for name in (f"walk.{i}" for i in range(99)):  # until one lies in the other partition
            before = status(first)["partitions"]
            first.client.call("tick", name, 0, [0])
            if any(not old["streams"] and new["streams"]
                   for old, new in zip(before, status(first)["partitions"])):
                break
        heavy = first.connect()
        requests = [heavy.request("tick", "m.a", t, [1]) for t in ages(6)[1:]]
        requests.append(heavy.request("get", "m.a"))
        wait_for(lambda: status(first)["pending"], "the dear ticks")
        assert first.client.call("tick", name, SECOND, [0])["seq"] == 2
        assert status(first)["pending"], "they held the other tick up"
        cluster.add()  # which takes a partition over
        expected = offline(filterctl, first.models / "m.yaml",
                           [(0, 0)] + [(t, 1) for t in ages(6)[1:]])
        got = [heavy.result(each)["reference"] for each in requests]
        assert got == expected[1:] + expected[-1:]


def test_a_large_stream_is_saved_and_switched_off_the_loop(cluster, tmp_path):
    long, count = WALK + "history: 100000\n", 60000

    def story(daemon, hand_over):
        for first in range(0, count, 10000):
            feed(daemon.client, range(first, first + 10000), [1.0, 2.0] * 5000)
        change(daemon, m=long.replace("R: 1", "R: 2"))
        told = [daemon.client.call("get", "m.a"), daemon.client.call("smooth", "m.a", 2)]
        client = hand_over(daemon).client
        return told + [client.call("tick", "m.a", count * SECOND, [0.0]),
                       client.call("smooth", "m.a", 3), client.call("reset", "m.a")]

    with Daemon(models_from(tmp_path, m=long)) as lone:
        lone.models, lone.client = tmp_path / "models", lone.connect()
        assert story(cluster.add({"m": long}), cluster.hand_over) == story(lone, lambda same: same)


def test_many_streams_fall_silent_once_each_though_the_owner_dies(tmp_path):
    names = [f"m.{i}" for i in range(3000)]
    with Cluster(tmp_path, lease="500ms", checkpoint_every="20ms") as cluster:
        steady, doomed = cluster.add({"m": WALK}), cluster.add()
        wait_for(lambda: all(node["partitions"] == 2 for node in status(steady)["nodes"]), "owners")
        client = steady.connect()
        client.send(b"".join(notification("tick", name, 0, [0.0]) for name in names))
        client.call("subscribe", ">")
        change(steady, m=WALK + "alarms: {silent: 1ms}\n")
        heard = client.take("event")
        doomed.kill()
        heard += client.take("event", len(names) - 1) + received(client)
        assert sorted(event["stream"] for event in heard) == sorted(names)


def test_health_is_the_owners_on_any_daemon_and_after_a_failover(cluster):
    noise = random.Random(1)
    sensors = {"ok": lambda i: noise.gauss(20, 0.5) + 2 * (i == 60),
               "gated": lambda i: noise.gauss(90 if i % 4 else 20, 0.5),
               "no_readings": lambda i: noise.gauss(20, 0.5) if i < 40 else None,
               "surprised": lambda i: 20.0 + 1.2 * (-1)**i}
    daemon = cluster.add({"temp": TEMP + "gate: {sigmas: 4, recover: 5}\n"})
    for i in range(61):
        if i == 60:
            daemon = cluster.hand_over(daemon, http="127.0.0.1:0")
        for name, sensor in sensors.items():
            daemon.client.call("tick", f"temp.{name}", i * SECOND, [sensor(i)])
    daemon.client.call("tick", "temp.unscored", 0, [20.0])
    for asked in daemon, cluster.add(http="127.0.0.1:0"):
        assert wait_for(lambda: len(found := healths(asked)) == 5 and found) == {
            name: name for name in [*sensors, "unscored"]}


def test_history_has_the_turns_that_no_tick_made(cluster):
    silent = MODEL.replace("x > 50}", "x > 50, silent: 50ms}")
    daemon = cluster.add({"m": silent + "late: 1h\n"}, data="unused", max_ahead="1ms")
    client = daemon.client
    client.call("subscribe", ">")
    for _ in range(2):
        last = client.call("tick", "m.a", None, [40])
        wait_for(lambda: client.call("streams")[0]["alarms"] == ["silent"])
    change(daemon, m=silent.replace("x > 50", "x > 30") + "late: 1h\n")
    assert client.call("streams")[0]["alarms"] == ["silent", "hot"]
    heard = turns({"events": received(client)})
    assert [turn[:2] for turn in heard] == [("silent", True), ("silent", False), ("silent", True),
                                            ("hot", True)]
    assert client.call("stats")["alarms"] == 2
    client = cluster.hand_over(daemon, max_ahead="1ms").client
    assert turns(client.call("history", "m.a")) == heard
    assert turns(client.call("alarms"), "alarms") == heard[::-1]
    assert sorted(client.call("history", "m.a", time.time_ns())["alarms"]) == ["hot", "silent"]
    client.call("tick", "m.a", last["t"] - 1, [41])
    assert series(client.call("history", "m.a"), "reading", "y")["value"] == [40, 41, 40]


def test_history_reads_one_partition_from_the_checkpoint_before_its_span(tmp_path):
    """A log that it read more of would stop it."""
    with Cluster(tmp_path, partitions=2, data="unused", checkpoint_every="20ms", max_ahead="1ms") \
            as cluster, contextlib.closing(Plain(cluster.servers[0])) as plain:
        client = cluster.add({"m": MODEL}).client
        for name in "m.a", "m.b", "m.c", "m.d":
            for step in range(3):
                feed(client, [step], [1000], name)
            if status(cluster.daemons[0])["partitions"][0]["streams"]:
                break
        checkpoint(plain)
        for partition, position in (0, 2), (1, kept(plain, 1)[1]["last_seq"]):
            assert plain.api(f"STREAM.MSG.DELETE.filterd_log_{partition}", seq=position)["success"]
        assert "so far behind" in client.refusal("history", name)["message"]
        since = time.time_ns() + SECOND // 100
        wait_for(lambda: time.time_ns() > since)
        live = client.call("tick", name, None, [1001])
        answer = client.call("history", name, since)
        assert series(answer, "state", "x", "reference")["value"] == live["reference"]["mean"]
        assert answer["alarms"] == ["hot"]


def test_history_finds_an_outage_that_began_before_the_checkpoint_of_its_span(cluster, tmp_path):
    clock = Clock(tmp_path)
    client = cluster.add({"m": MODEL}, data="unused", max_ahead="1ms", env=clock.env).client
    now = int(time.time())
    feed(client, range(now - 100, now), [0] * 100)
    checkpoint(cluster.plain)
    clock.set(600)
    assert events(client.call("history", "m.a", "-1min")) == [("outage", now - 1, None)]


def test_a_stop_stores_the_rest_of_a_write_that_is_far_ahead_of_its_owner(cluster):
    times = [*range(1000), *ages(3)[1:], *range(ages(3)[-1] + 1, ages(3)[-1] + 3000)]
    daemon = cluster.add({"m": dense()}, http="127.0.0.1:0")
    with contextlib.closing(http.client.HTTPConnection(*daemon.addresses["http"])) as link:
        link.request("POST", "/write?precision=ns", "".join(f"m y=1 {t}\n" for t in times))
        wait_for(lambda: daemon.client.call("stats")["ticks"])
        daemon.stop()
    assert cluster.add().client.call("get", "m.default")["seq"] == len(times)
