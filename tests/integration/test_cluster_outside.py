"""A cluster speaks to a webhook and to a broker as one."""
import contextlib
import json
import shutil
import socket
import time

import pytest

from broker import Broker, Receiver
from cluster import Cluster, Plain, checkpoint, require_nats, wait_for_owners
from conftest import ROOT
from harness import WALK, notification, wait_for
from test_busy_streams import AGE, dense
from web import TEMP

require_nats()

HOT = {"m": TEMP + "alarms: {hot: c > 30}\nmqtt: {topic: plant/+}\n"}
STREAMS = [f"m.{i}" for i in range(12)]


def turn_all(daemon, step):
    for name in STREAMS:
        daemon.client.notify("tick", name, step, [20 if step % 2 else 40])
    daemon.client.call("sync")


def test_each_alarm_is_posted_once_through_joins_and_kills(tmp_path):
    with Receiver() as receiver, Cluster(tmp_path, lease="500ms") as cluster:
        first = cluster.add(HOT, webhook=receiver.url)
        turn_all(first, 0)
        receiver.wait(12)
        second, plain = cluster.add(webhook=receiver.url), cluster.add()
        wait_for_owners(first, second, plain)
        receiver.status = 503
        turn_all(plain, 1)
        wait_for(lambda: "answers 503" in first.log + second.log)
        holder, other = sorted((first, second), key=lambda each: "answers 503" not in each.log)
        holder.kill()
        receiver.status = 200
        turn_all(other, 2)
        turns = receiver.wait(36)
        for name in STREAMS:
            assert [on for stream, _, on in turns if stream == name] == [True, False, True]


def test_a_restart_repeats_none_when_jetstream_has_forgotten_the_ids(tmp_path):
    with Receiver() as receiver, Cluster(tmp_path, lease="500ms", webhook=receiver.url) as cluster:
        first = cluster.add(HOT)
        nats = cluster.enter_context(contextlib.closing(Plain(cluster.servers[0])))
        settings = nats.api("STREAM.INFO.filterd_alarms")["config"]
        assert "error" not in nats.api("STREAM.UPDATE.filterd_alarms",
                                       **{**settings, "duplicate_window": 10**8})
        stored = (ROOT / "tests" / "fixtures" / "cluster-alarm-1").read_bytes()
        nats.request("filterd.alarm.old", stored)
        turn_all(first, 0)
        receiver.wait(13)
        assert receiver.taken[0] == json.loads(stored.split(b"\n")[1])
        first.stop()
        turn_all(cluster.add(), 1)
        assert [on for _, _, on in receiver.wait(25)[1:]] == [True] * 12 + [False] * 12


def test_alarms_keep_their_order_though_a_tick_is_put_off(tmp_path):
    """The next owner tells repeats by that order, and may have time for the tick."""
    with Receiver() as receiver, Cluster(tmp_path, partitions=1, webhook=receiver.url) as cluster:
        client = cluster.add({"dear": dense(alarms={"high": "y > 0"}), **HOT}).client
        client.call("tick", "dear.a", 0, [0])
        client.send(notification("tick", "dear.a", AGE, [1]) + notification("tick", "m.a", 0, [40])
                    + notification("tick", "m.a", 1, [20]))
        assert receiver.wait(3) == [("dear.a", "high", True), ("m.a", "hot", True),
                                    ("m.a", "hot", False)]


def test_one_daemon_takes_the_topics_and_another_follows_it(tmp_path):
    with Broker(tmp_path) as broker, Cluster(tmp_path, lease="1s") as cluster:
        options = {"mqtt": broker.start().url, "mqtt_publish": "out"}
        plain, first, second = cluster.add(HOT), cluster.add(**options), cluster.add(**options)
        wait_for_owners(plain, first, second)
        send, listener = broker.client().publish, broker.client()
        listener.subscribe("out/estimates/#")
        for seq, daemon in enumerate((first, second), 1):
            daemon.wait_for_log("subscribed to")
            send("plant/a", str(seq))
            estimate = listener.receive()[1]
            assert (estimate["seq"], estimate["y"]) == (seq, [seq])
            if daemon is first:
                assert "mqtt:" not in second.log
                first.stop()
        assert plain.client.call("get", "m.a")["seq"] == 2


def waiting(daemon):
    return daemon.client.call("stats")["waiting_ticks"]


def test_lines_and_messages_wait_for_a_model_that_is_away(tmp_path):
    with Broker(tmp_path) as broker, Cluster(tmp_path) as cluster:
        daemon = cluster.add(HOT, line="127.0.0.1:0", mqtt=broker.start().url)
        client, path = daemon.client, daemon.models / "m.yaml"
        daemon.wait_for_log("subscribed to")
        client.call("subscribe", "m.a")
        client.call("tick", "m.a", 0, [0])

        def send_while_away(*lines):
            path.unlink()
            client.call("reload")
            with socket.create_connection(daemon.addresses["line"]) as link:
                link.sendall("".join(f"m,k=a {line}\n" for line in lines).encode())
            wait_for(lambda: waiting(daemon) == len(lines) or "skipped" in daemon.log)
            assert waiting(daemon) == len(lines)

        send_while_away(f"c=1 {10**18}", f"c=1 {10**18}", "c=2")
        broker.client().publish("plant/a", "3")
        wait_for(lambda: waiting(daemon) == 4)
        sent = time.time_ns()
        path.write_text(HOT["m"])
        client.call("reload")
        client.call("tick", "m.a", None, [4])
        seen = client.take("estimate", 5)
        assert [(e["y"][0], e["t"] < sent) for e in seen] == [(y, y < 4) for y in range(5)]

        send_while_away("c=5")
        path.write_text(WALK)
        client.call("reload")
        assert client.call("get", "m.a")["seq"] == 5 and "other fields" in daemon.log

        send_while_away("y=6")
        daemon.stop()
        assert "had waited: no model 'm'" in daemon.log


def test_alarms_hold_up_no_checkpoint_without_a_webhook(tmp_path):
    with Cluster(tmp_path, lease="500ms", partitions=1, checkpoint_every="100ms") as cluster:
        daemon = cluster.add(HOT)
        turn_all(daemon, 0)
        with contextlib.closing(Plain(cluster.servers[0])) as nats:
            checkpoint(nats)
        assert daemon.log.count("hot is on") == 12 and "alarms wait" not in daemon.log


@pytest.mark.heavy
def test_the_webhook_goes_on_when_nats_comes_back_empty(tmp_path):
    with Receiver() as receiver, Cluster(tmp_path, lease="500ms", webhook=receiver.url) as cluster:
        daemon, server = cluster.add(HOT), cluster.servers[0]
        turn_all(daemon, 0)
        receiver.wait(12)
        server.kill()
        shutil.rmtree(server.store)
        server.start()
        turn_all(daemon, 1)
        assert [on for _, _, on in receiver.wait(24)] == [True] * 12 + [False] * 12
