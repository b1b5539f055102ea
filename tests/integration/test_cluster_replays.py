"""--data in a cluster: cursors, replays and retention."""
import contextlib
import socket
import struct
import threading

import msgpack
import pytest

from cluster import (Cluster, Plain, checkpoint, kept, received, replay, require_nats,
                     wait_for_owners)
from harness import WALK, Daemon, models_from, notification, wait_for
from stored import model, replace_model, ticks
from test_history import EVENTS, MODEL, eventful, events

require_nats()


def by_stream(items):
    """Their order is only promised within a stream."""
    return sorted(items, key=lambda item: item["stream"])


def test_any_daemon_repeats_what_was_live_from_any_cursor(tmp_path):
    with Cluster(tmp_path, data=tmp_path / "unused", checkpoint_every="30ms") as cluster:
        first, second = cluster.add({"m": model()}), cluster.add()
        wait_for_owners(first, second)
        watcher = first.connect()
        watcher.call("subscribe", ">")
        live, cursors = [], {0: 0}
        for step in range(5):
            replace_model(first.models, model(step))
            first.client.call("reload")
            second.client.call("ticks", *ticks(300 * step, 300, 9))
            second.client.call("reset", "m.2")
            live += received(watcher)
            cursors[first.client.call("sync")["cursor"]] = len(live)
        assert any("event" in item for item in live) and len(live) > 1300
        assert by_stream(replay(second, "*.2", 0)) == [
            item for item in live if item["stream"] == "m.2"]
        first.stop()
        second.stop()

        third = cluster.add()
        for cursor, seen in cursors.items():
            assert by_stream(replay(third, ">", cursor)) == by_stream(live[seen:])
        [error] = replay(third, ">", 10**9)
        assert "past the cluster's last" in error["message"] and error["subscription"] == 1
        assert not (tmp_path / "unused").exists()


def test_a_replay_joins_a_busy_feed_with_no_gap_or_repeat(tmp_path):
    with Cluster(tmp_path, data="unused", max_queue="4M", checkpoint_every="200ms") as cluster:
        first, second = cluster.add({"m": WALK + "late: 3s\n"}), cluster.add()
        wait_for_owners(first, second)
        sender = first.connect()
        reader, quitter, sleeper = (second.connect() for _ in range(3))
        sender.call("ticks", *ticks(0, 45000, 9))
        joined = threading.Event()

        def send():
            for number in range(45000, 3000000, 90):
                sender.call("ticks", *ticks(number, 90, 9))
                if joined.wait(0.001):
                    break
            sender.call("sync")

        thread = threading.Thread(target=send)
        thread.start()
        seqs = {}

        def follow(estimate):
            assert estimate["seq"] == seqs.get(estimate["stream"], 0) + 1, estimate
            seqs[estimate["stream"]] = estimate["seq"]

        try:
            for client in reader, quitter, sleeper:
                client.call("subscribe", ">", {"from": 0, "cursors": True})
            quitter.close()
            live_runs = 0
            while live_runs < 20:
                method, params = reader.receive()
                live_runs += method == "cursor"
                if method != "cursor":
                    follow(params[0])
        finally:
            joined.set()
            thread.join()
        rows = reader.call("streams")
        for method, params in reader.drain():
            if method != "cursor":
                follow(params[0])
        assert seqs == {row["stream"]: row["seq"] for row in rows}


def test_a_subscriber_resumes_elsewhere_when_its_daemon_dies(tmp_path):
    with Cluster(tmp_path, data="unused", lease="500ms") as cluster:
        steady, doomed = cluster.add({"m": WALK}), cluster.add()
        wait_for_owners(steady, doomed)
        subscriber = doomed.connect()
        subscriber.call("subscribe", ">", {"cursors": True})
        got, cursors, steps = [], set(), iter(range(10**6))

        def send():
            step = next(steps)
            steady.client.send(b"".join(notification("tick", f"m.{i}", step, [i])
                                        for i in range(12)))

        def go_on_until(done):
            while not done():
                send()
                for method, params in subscriber.drain():
                    got.extend(params[:1] * (method == "estimate"))
                    cursors.update(params[1:] * (method == "cursor"))

        go_on_until(lambda: got)
        after_the_first = steady.client.call("sync")["cursor"]
        go_on_until(lambda: max(cursors, default=0) > after_the_first)
        doomed.kill()
        for _ in range(10):
            send()
        steady.client.call("sync")
        resumed, whole = replay(steady, ">", max(cursors)), replay(steady, ">", 0)
        assert 0 not in cursors and len(resumed) < len(whole) == 12 * next(steps)
        assert {(item["stream"], item["seq"]): item for item in got + resumed} == {
            (item["stream"], item["seq"]): item for item in whole}


def test_a_cursor_lies_before_the_ticks_that_follow_its_sync(tmp_path):
    with Cluster(tmp_path, data="unused") as cluster:
        daemon = cluster.add({"m": WALK})
        daemon.client.send(b"".join(
            notification("tick", "m.a", k, [0.0]) + msgpack.packb([0, k, "sync", []])
            for k in range(5)))
        for k, cursor in enumerate([daemon.client.result(k)["cursor"] for k in range(5)]):
            assert [item["t"] for item in replay(daemon, ">", cursor)] == list(range(k + 1, 5))


def test_streams_that_a_replay_leaves_out_still_count_towards_max_streams(tmp_path):
    with Cluster(tmp_path, data="unused", partitions=1, max_streams=3) as cluster:
        daemon = cluster.add({"m": WALK, "old": WALK})
        client = daemon.client
        live = [client.call("tick", name, 0, [1.0]) for name in ("m.x.a", "m.y", "old.x.a")]
        cursor = client.call("sync")["cursor"]
        assert client.refusal("tick", "m.x.b", 0, [1.0])["code"] == "max_streams"
        (daemon.models / "old.yaml").unlink()
        client.call("reload")
        later = [client.call("tick", "m.x.b", 1, [1.0])]
        assert replay(daemon, "m.x.*", 0) == live[:1] + later
        assert replay(daemon, "m.x.*", cursor) == later


def test_a_reader_that_retention_overtakes_is_told(tmp_path):
    with Cluster(tmp_path, data="unused", partitions=2, checkpoint_every="20ms",
                 retain_size="2M") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        daemon = cluster.add({"m": WALK + "outputs: {%s: x}\n" % ("long" * 15)})
        reader = daemon.connect()
        reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        names, index = [f"m.{i:0>200}" for i in range(20)], struct.pack("20I", *range(20)) * 2000

        def send():
            daemon.client.call("ticks", names, index, None, bytes(2 * len(index)))

        send()
        reader.call("subscribe", ">", {"from": 0})
        wait_for(lambda: daemon.client.call("stats")["queued_bytes"], "a full queue")
        start = kept(plain, 1)[1]["last_seq"]
        wait_for(lambda: send() or kept(plain, 1)[1]["first_seq"] > start + 1, "retention")
        assert "so far behind" in reader.take("error")[0]["message"]


def test_the_cursor_of_a_daemon_without_traffic_keeps_up(tmp_path):
    with Cluster(tmp_path, data="unused", lease="500ms", partitions=1) as cluster:
        busy, idle = cluster.add({"m": WALK}), cluster.add()
        for step in range(50):
            busy.client.call("tick", "m.a", step, [0.0])
        wait_for(lambda: (cursor := idle.client.call("stats")["cursor"])
                 and len(replay(busy, ">", cursor)) <= 2)


@pytest.mark.parametrize("limit", [{"retain_size": "300K"}, {"retain_age": "400ms"}], ids=str)
def test_retention_keeps_replays_exact(tmp_path, limit):
    with Cluster(tmp_path, data="unused", partitions=1, checkpoint_every="20ms", **limit) \
            as cluster, contextlib.closing(Plain(cluster.servers[0])) as plain:
        daemon = cluster.add({"m": model()})
        client = daemon.client
        watcher = daemon.connect()
        watcher.call("subscribe", "m.0")
        early = client.call("sync")["cursor"]
        for step in range(24):
            client.call("ticks", *ticks(600 * step, 600, 20))
            checkpoint(plain)
            assert len(kept(plain)[0]) <= 17, "one more until the last has been thinned out"
        live = received(watcher)
        wait_for(lambda: "no longer reaches" in replay(daemon, "m.0", early)[0].get("message", ""))
        if "retain_size" in limit:
            wait_for(lambda: 100 << 10 < kept(plain)[1]["bytes"] < 300 << 10, "the log's size")
            rest = replay(daemon, "m.0", 0)
            assert 0 < len(rest) < len(live) and rest == live[-len(rest):]
        else:
            wait_for(lambda: not replay(daemon, ">", 0), "all to age")
        assert client.call("get", "m.0")["seq"] == live[-1]["seq"]


def test_history_begins_when_data_is_added(tmp_path):
    data = tmp_path / "data"
    with Daemon(models_from(tmp_path, m=WALK), data=data) as lone:
        lone.connect().call("tick", "m.a", 0, [0.0])
    with Cluster(tmp_path, partitions=1, checkpoint_every="20ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        first = cluster.add({"m": WALK})
        first.client.call("tick", "m.a", 0, [0.0])
        assert first.client.call("sync") == {"cursor": None}
        assert "--data" in first.client.refusal("subscribe", ">", {"from": 0})["message"]
        checkpoint(plain)
        first.stop()
        second = cluster.add(data=data)
        estimate = second.client.call("tick", "m.a", 1, [1.0])
        assert replay(second, ">", 0) == [estimate] and estimate["seq"] == 2
        assert "a lone daemon kept" in second.log


@pytest.mark.parametrize("settings", [{}, {"data": "unused", "retain_size": "1K"}], ids=str)
def test_retention_is_the_clusters_whatever_an_owner_was_given(tmp_path, settings):
    with Cluster(tmp_path, partitions=1, checkpoint_every="20ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        def feed(daemon, steps):
            for step in steps:
                yield daemon.client.call("tick", "m.a", step, [1.0])
                checkpoint(plain)

        owner = cluster.add({"m": WALK})  # it runs before there is a history
        cluster.add(data="unused").stop()
        live = list(feed(owner, range(4)))
        owner.stop()
        owner = cluster.add(**settings)
        live += feed(owner, range(4, 8))
        assert replay(owner, ">", 0) == live
        assert ("--nats-set-retention" in owner.log) == bool(settings)

        cluster.add(nats_set_retention=True, **settings).stop()
        live += feed(owner, range(8, 12))
        wait_for(lambda: kept(plain)[1]["messages"] < 5, "the new limits")


def test_many_replays_wait_their_turn_and_unread_ones_stand_aside(tmp_path):
    with Cluster(tmp_path, data="unused", partitions=1, max_queue="256K") as cluster:
        daemon = cluster.add({"m": WALK})
        names, index = [f"m.{i:0>200}" for i in range(20)], struct.pack("20I", *range(20)) * 900
        daemon.client.call("ticks", names, index, None, bytes(2 * len(index)))
        last = daemon.client.call("tick", "m.a", 0, [1.0])
        sleepers, readers = ([daemon.connect() for _ in range(count)] for count in (17, 14))
        for client in sleepers:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            client.call("subscribe", ">", {"from": 0})
        for client in readers:
            client.call("subscribe", "m.a", {"from": 0})
        assert [client.take("estimate") for client in readers] == [[last]] * 14
        assert [each["seq"] for each in sleepers[0].take("estimate", 18001)] == [
            *(seq for seq in range(1, 901) for _ in names), 1]


def test_any_daemon_has_a_streams_history(tmp_path):
    with Cluster(tmp_path, data=tmp_path / "unused") as cluster:
        first, second = cluster.add({"m": MODEL}), cluster.add()
        wait_for_owners(first, second)
        eventful(first.client, first.models)
        answer = first.client.call("history", "m.a", None, None, 10)
        assert events(answer) == EVENTS and answer["ticks"] == 240
        assert second.client.call("history", "m.a", None, None, 10) == answer
        assert [(turn["t"] // 10**9, turn["on"]) for turn in
                second.client.call("alarms", ">", 0, 200 * 10**9)["alarms"]] == [
                    (123, False), (100, True)]
        assert second.client.refusal("history", "m.b")["code"] == "unknown_stream"
