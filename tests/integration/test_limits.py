"""Bad frames, slow readers, fast senders and the stated limits. FILTERD_SOAK scales the soak."""
import json
import math
import os
import resource
import signal
import socket
import threading
import time

import msgpack
import numpy as np
import pytest

from harness import WALK, Daemon, models_from, notification, wait_for


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, walk=WALK)


def round_of(streams, repeats=1):
    """One `ticks` notification that gives each stream `repeats` ticks, at the daemon's clock."""
    index = np.tile(np.arange(streams, dtype="<u4"), repeats)
    return notification("ticks", [f"walk.{k}" for k in range(streams)], index.tobytes(), None,
                        np.ones(len(index)).tobytes())


def peak_memory(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def test_a_bad_frame_closes_only_its_own_connection(models):
    frames = {
        b"GET / HTTP/1.1\r\n\r\n": "malformed",
        b"\xc1": "malformed",
        msgpack.packb([1, 1, None, None]): "malformed",
        msgpack.packb([0, -1, "stats", []]): "malformed",
        msgpack.packb([2, "tick", {}]): "malformed",
        b"\xdd\xff\xff\xff\xff" * 31: "limit",
        b"\x93\x02\xa4tick\x91\xc6\x00\x01\x00\x01": "limit",
        b"\x91" * 100: "limit",
        notification("tick", "walk.cut", 1, [1.0])[:-3]: "limit",
    }
    with Daemon(models, max_frame="64K", frame_timeout="100ms") as daemon:
        bystander = daemon.connect()
        for i, (frame, code) in enumerate(frames.items()):
            client = daemon.connect()
            client.send(notification("tick", "walk.a", i, [0]) + frame)
            [(_, method, [error])] = client.until_closed()
            assert (method, error["code"]) == ("error", code)
            assert bystander.call("get", "walk.a")["seq"] == i + 1
        assert "frame_timeout" in error["message"]
        assert daemon.log.count("closing the connection") == 5, "the log is rate-limited"


def test_every_messagepack_encoding_is_read_right_or_refused(models, real_data):
    suite = json.loads((real_data / "formats" / "msgpack-test-suite.json").read_text())
    cases = [(case, bytes.fromhex(text.replace("-", "")))
             for group in suite.values() for case in group for text in case["msgpack"]]
    assert len(cases) > 200
    with Daemon(models, max_ahead="100000d") as daemon:
        client = daemon.connect()

        def tick(name, t, value):
            client.send(b"\x94\x00\x00\xa4tick\x93" + name + t + b"\x91" + value)
            return client.read()[2:]

        for i, (case, encoded) in enumerate(cases):
            number = int(case["bignum"]) if "bignum" in case else case.get("number")
            error, estimate = tick(msgpack.packb(f"walk.value{i}"), b"\x00", encoded)
            if number is not None or "bool" in case:
                assert estimate["y"] == [float(case.get("bool", number))]
            elif "nil" in case or case.get("string") == "":
                assert estimate["y"] == [None]
            else:
                assert error["code"] == "bad_values"

            error, estimate = tick(msgpack.packb(f"walk.time{i}"), encoded, b"\x00")
            t = number if encoded[0] not in b"\xca\xcb" else None
            if "timestamp" in case:
                t = case["timestamp"][0] * 10**9 + case["timestamp"][1]
            if t is not None and -2**63 < t < 2**63:
                assert (estimate or error)["t"] == t and (estimate or error["code"] == "future")
            else:
                assert "nil" in case or error["code"] == "bad_time"

            error, _ = tick(encoded, b"\x00", b"\x00")
            assert error["code"] in ("bad_name", "bad_params")
            if "string" in case:
                assert error["stream"] == case["string"]


def test_counted_limits_refuse_at_once_and_say_which(tmp_path):
    models = models_from(tmp_path, walk=WALK, old=WALK)
    with Daemon(models, max_streams=2, max_connections=2, max_subscriptions=1) as daemon:
        client, second = daemon.connect(), daemon.connect()
        second.call("subscribe", ">")
        assert "max_subscriptions" in second.refusal("subscribe", ">")["message"]
        [(_, _, [error])] = daemon.connect().until_closed()
        assert "max_connections" in error["message"]

        client.call("tick", "walk.a", 0, [0])
        client.call("tick", "old.a", 0, [0])
        assert client.refusal("tick", "walk.b", 0, [0])["code"] == "max_streams"
        assert client.call("tick", "walk.a", 0, [0])["seq"] == 2
        (models / "old.yaml").unlink()
        client.call("reload")
        assert client.call("tick", "walk.b", 0, [0])["seq"] == 1


def test_a_refused_tick_in_the_same_packet_leaves_no_stream_or_time(models):
    with Daemon(models, max_streams=1) as daemon:
        client = daemon.connect()
        client.send(notification("tick", "walk.a", 0, [math.inf]) +
                    notification("tick", "walk.b", 0, [0]) +
                    notification("tick", "walk.b", time.time_ns() + 1800 * 10**9, [math.inf]) +
                    notification("tick", "walk.b", None, [0]))
        assert [params[0]["code"] for _, params in client.drain()] == ["infinite"] * 2
        last = client.call("get", "walk.b")
        assert last["seq"] == 2 and last["t"] <= time.time_ns()


def test_running_out_of_descriptors_is_survived_and_reported(models):
    with Daemon(models, prefix=["prlimit", "--nofile=64"]) as daemon:
        first = daemon.connect()
        crowd = [daemon.connect() for _ in range(80)]
        [(_, _, [error])] = crowd[-1].until_closed()
        assert "descriptors" in error["message"] and "descriptors" in daemon.log
        assert first.call("reload")["walk"]["error"] is None
        for client in crowd:
            client.close()
        wait_for(lambda: first.call("stats")["connections"] == 1)
        assert daemon.connect().call("tick", "walk.a", 0, [0])["seq"] == 1


@pytest.mark.parametrize("options", [{}, {"packed": True}])
def test_a_slow_subscriber_is_told_what_it_lost(models, options):
    total = 150_000
    with Daemon(models, max_queue="64K") as daemon:
        slow, sender = daemon.connect(), daemon.connect()
        slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        number = slow.call("subscribe", ">", options)
        sender.send(round_of(1, total // 10) * 10)
        lost = sender.call("stats")["dropped"]
        assert lost > 0
        seq = 0
        while seq < total:
            method, params = slow.receive()
            if method == "dropped":
                assert params[0] == number
                seq += params[1]
                lost -= params[1]
            elif method == "estimate":
                seq += 1
                assert params[0]["seq"] == seq
            else:
                assert int.from_bytes(params[3][:8], "little") == seq + 1
                seq += params[2].count("\n")
        assert (seq, lost) == (total, 0)
        sender.call("tick", "walk.0", None, [0])
        assert slow.receive()[0] in ("estimate", "estimates")


def test_all_queues_together_are_bounded(models):
    with Daemon(models, max_queue_total="2M") as daemon:
        for _ in range(4):
            daemon.connect().call("subscribe", ">")
        sender = daemon.connect()
        sender.send(round_of(10, 1000) * 10)
        stats = sender.call("stats")
        assert stats["ticks"] == 100_000 and stats["dropped"] > 0
        assert stats["queued_bytes"] < 6 << 20, "each may pass the total by one early write"


def test_unfinished_frames_together_are_bounded(models):
    frame = round_of(10, 1500)
    with Daemon(models, max_queue_total="100K") as daemon:
        first, second, other = (daemon.connect() for _ in range(3))
        first.send(frame[:-1])
        wait_for(lambda: other.call("stats")["queued_bytes"] == len(frame) - 1)
        second.send(frame[:-1])
        assert "max_queue_total" in second.take("error")[0]["message"]
        first.send(frame[-1:])
        assert first.call("stats")["ticks"] == 15_000


def test_a_client_that_reads_no_responses_is_paused_and_loses_none(models):
    total = 60_000
    with Daemon(models, max_queue="64K") as daemon:
        greedy, other = daemon.connect(), daemon.connect()
        greedy.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        data = b"".join(msgpack.packb([0, t, "tick", ["walk.a", t, [0]]]) for t in range(total))
        thread = threading.Thread(target=greedy.send, args=[data])
        thread.start()
        wait_for(lambda: other.call("stats")["queued_bytes"] > 1 << 20)
        for _ in range(50):
            stats = other.call("stats")
            assert stats["queued_bytes"] < 2 << 20 and stats["ticks"] < total
        assert [greedy.result(t)["seq"] for t in range(total)] == list(range(1, total + 1))
        thread.join()


def test_sigterm_finishes_what_has_been_sent(models):
    with Daemon(models) as daemon:
        sender, reader = daemon.connect(), daemon.connect()
        reader.call("subscribe", ">")
        sender.call("sync")
        daemon.process.send_signal(signal.SIGSTOP)
        sender.send(round_of(1, 5000))
        sender.request("sync")
        daemon.process.send_signal(signal.SIGTERM)
        daemon.process.send_signal(signal.SIGCONT)
        assert [frame[2][0]["seq"] for frame in reader.until_closed()] == list(range(1, 5001))
        assert [frame[2] for frame in sender.until_closed()] == [None]
        assert daemon.process.wait(60) == 0


@pytest.mark.heavy
def test_a_subscriber_that_never_reads_costs_little_and_harms_no_other(models):
    with Daemon(models) as daemon:
        deaf, keen, sender = daemon.connect(), daemon.connect(), daemon.connect()
        deaf.call("subscribe", ">")
        keen.call("subscribe", ">", {"packed": True})
        frame, heard = round_of(1000, 20), 0
        for sent in range(20_000, 1_000_001, 20_000):
            sender.send(frame)
            while heard < sent:
                method, params = keen.receive()
                assert method == "estimates"
                heard += params[2].count("\n")
        assert sender.call("stats")["dropped"] > 500_000
        print(f"peak memory {peak_memory(daemon) / 2**20:.1f} MB")
        assert peak_memory(daemon) < 128 << 20


@pytest.mark.heavy
def test_100000_streams_and_5000_connections_are_held(models):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 5100:
        pytest.skip("too few file descriptors allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Daemon(models) as daemon:
        sender = daemon.connect()
        sender.call("tick", "walk.0", None, [0])
        before = sender.call("stats")["memory_bytes"]
        sender.send(round_of(100_000))
        wait_for(lambda: sender.call("stats")["streams"] == 100_000)
        each = (sender.call("stats")["memory_bytes"] - before) / 100_000
        print(f"{each:.0f} bytes a stream")
        assert each < 1024

        crowd = [socket.create_connection(daemon.addresses["listen"], 60) for _ in range(5000)]
        for k, link in enumerate(crowd):
            link.sendall(msgpack.packb([0, k, "tick", [f"walk.{k + 1}", None, [0]]]))
        for k, link in enumerate(crowd):
            assert msgpack.unpackb(link.recv(4096))[3]["seq"] == 2
        stats = sender.call("stats")
        print(f"{stats['memory_bytes'] / 2**20:.1f} MB with {stats['connections']} connections")
        assert stats["connections"] == 5001
        for link in crowd:
            link.close()


@pytest.mark.heavy
def test_memory_is_flat(models):
    millions = float(os.environ.get("FILTERD_SOAK", 2))
    with Daemon(models) as daemon:
        client = daemon.connect()
        client.call("subscribe", "walk.7")
        frame, sizes = round_of(1000, 50), []
        for _ in range(math.ceil(millions * 20)):
            client.send(frame)
            sizes.append(client.call("stats")["memory_bytes"])
            client.inbox.clear()
        print(f"{sizes[9]} bytes after half a million ticks, {sizes[-1]} after {millions} million")
        assert client.call("stats")["ticks"] >= millions * 1e6
        assert sizes[-1] <= max(sizes[:10]) + (1 << 20)
