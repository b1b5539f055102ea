"""After a NATS server has been away, its replica may have other messages in place of some.
A proxy plays that replica here, for so many readings."""
import contextlib
import re
import socket
import threading

import pytest

from cluster import Cluster, require_nats, wait_for_owners
from harness import SECOND, WALK, Daemon, models_from, notification, wait_for

require_nats()


class Replica(contextlib.AbstractContextManager):
    """Passes everything on. In deliveries, `wrong[stream, position]` has the payloads to put in
    place of the true one, for one reading each; `seen` gets the true ones."""

    def __init__(self, server, version=None):
        """With a version, it claims to be a server of that one, in a cluster."""
        self.version = version
        self.listener, self.port = socket.create_server(("127.0.0.1", 0)), server.port
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.wrong, self.seen = {}, {}
        self.spawn(self.accept)

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def spawn(self, work, *args):
        def run():
            with contextlib.suppress(OSError):
                work(*args)
        threading.Thread(target=run, daemon=True).start()

    def accept(self):
        while True:
            daemon = self.listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", self.port))
            for end in daemon, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.spawn(self.pass_up, daemon, server)
            self.spawn(self.pass_down, server, daemon)

    def pass_up(self, daemon, server):
        while data := daemon.recv(1 << 16):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)

    def pass_down(self, server, daemon):
        with server, daemon, server.makefile("rb") as lines:
            for line in lines:
                if self.version and line.startswith(b"INFO"):
                    line = re.sub(rb'"version":"[^"]*"',
                                  b'"version":"%s","cluster":"c"' % self.version.encode(), line)
                words = line.split()
                body = lines.read(int(words[-1]) + 2) if words[0] in (b"MSG", b"HMSG") else b""
                if words[0] == b"MSG" and words[3].startswith(b"$JS.ACK."):
                    _, _, stream, _, _, position, *_ = words[3].decode().split(".")
                    place = stream.removeprefix("filterd_"), int(position)
                    if place not in self.seen and (place[0], "next") in self.wrong:
                        self.wrong[place] = self.wrong.pop((place[0], "next"))
                    self.seen[place] = body
                    if self.wrong.get(place):
                        body = self.wrong[place].pop()
                        line = b" ".join([*words[:-1], b"%d\r\n" % (len(body) - 2)])
                daemon.sendall(line + body)

    def repeat_last(self, stream, readings):
        """The next message is read as the last one."""
        last = max(place for place in list(self.seen) if place[0] == stream)
        self.wrong[stream, "next"] = left = [self.seen[last]] * readings
        return left


@pytest.mark.parametrize("version, replicas, refused", [
    ("2.9.10", None, True), ("2.10.9", 3, True), ("2.9.10", 1, False), ("2.11.0", None, False)])
def test_replicas_are_refused_where_they_lose_batches(tmp_path, version, replicas, refused):
    with Cluster(tmp_path) as cluster, Replica(cluster.servers[0], version) as server, \
            Daemon(models_from(tmp_path), wait=False, nats=server.url, partitions=1,
                   replicas=replicas) as daemon:
        daemon.wait_for_log(f"nats-server {version} can lose" if refused else "is ready")
        assert not refused or daemon.process.wait() == 1


def send(client, key, step):
    """In a batch of its own, without waiting for an answer."""
    client.send(notification("tick", f"walk.{key}", step * SECOND, [step % 5]))
    client.request("sync")


def estimates(folder, key, steps):
    with Daemon(models_from(folder, walk=WALK)) as lone:
        client = lone.connect()
        return [client.call("tick", f"walk.{key}", k * SECOND, [k % 5]) for k in steps]


@pytest.mark.parametrize("readings, steps", [(3, [0, 1, 2]), (99, [0, 2])])
def test_an_owner_looks_for_a_missing_batch_and_warns_subscribers(tmp_path, readings, steps):
    with Cluster(tmp_path, partitions=1) as cluster, Replica(cluster.servers[0]) as replica:
        daemon = cluster.add({"walk": WALK}, nats=replica.url)
        daemon.client.call("subscribe", "walk.*")
        daemon.client.call("tick", "walk.a", 0, [0])
        left = replica.repeat_last("log_0", readings)
        send(daemon.connect(), "a", 1)
        wait_for(lambda: len(left) < readings, "the wrong batch")
        last = daemon.client.call("tick", "walk.a", 2 * SECOND, [2])
        told = daemon.client.drain()
        expected = estimates(tmp_path, "a", steps)
        assert last == expected[-1]
        assert [params[0] for name, params in told if name == "estimate"] == expected
        assert ["may have been lost" in params[0]["message"]
                for name, params in told if name == "error"] == [True]
        daemon.wait_for_log("JetStream has lost a batch" if 1 not in steps else "trying the others")


@pytest.mark.parametrize("readings, steps", [(3, [0, 1, 2]), (99, [0, 2])])
def test_a_subscribers_daemon_looks_for_missing_reports(tmp_path, readings, steps):
    with Cluster(tmp_path, partitions=2) as cluster, Replica(cluster.servers[0]) as replica:
        owner, watcher = cluster.add({"walk": WALK}), cluster.add(nats=replica.url)
        wait_for_owners(owner, watcher)
        watcher.client.call("subscribe", "walk.*")
        owner.client.call("tick", "walk.a", 0, [0])
        told = [("estimate", watcher.client.take("estimate"))]
        left = replica.repeat_last("reports", readings)
        for step in 1, 2:
            owner.client.call("tick", "walk.a", step * SECOND, [step])
            wait_for(lambda: len(left) < readings, "the wrong report")
        watcher.client.call("streams")
        told += watcher.client.drain()
        whole = estimates(tmp_path, "a", range(3))
        assert [params[0] for name, params in told if name == "estimate"] == [
            whole[k] for k in steps]
        assert sum(name == "error" for name, _ in told) == 3 - len(steps)


@pytest.fixture
def history(tmp_path):
    """The replica, and two daemons that keep a history and read through it."""
    with Cluster(tmp_path, partitions=2, data="unused") as cluster, \
            Replica(cluster.servers[0]) as replica:
        daemons = cluster.add({"walk": WALK}, nats=replica.url), cluster.add(nats=replica.url)
        wait_for_owners(*daemons)
        yield replica, *daemons


def store(replica, *ticks):
    """Gives the place in the log of each (daemon, key, step)."""
    places = []
    for daemon, key, step in ticks:
        daemon.client.call("tick", f"walk.{key}", step * SECOND, [step % 5])
        places.append(max(place for place, body in list(replica.seen.items())
                          if "log" in place[0] and f"walk.{key}".encode() in body))
    assert len({stream for stream, _ in places}) == 1
    return places


def replay(daemon, cursor=0):
    """Estimates by stream, and the errors' messages."""
    client = daemon.connect()
    client.call("subscribe", "walk.*", {"from": cursor})
    assert client.call("stats")["subscriptions"] == 1
    wait_for(lambda: not client.call("stats")["cluster"]["replays"], "the replay")
    told = client.drain()
    return (sorted((params[0] for name, params in told if name == "estimate"),
                   key=lambda each: each["stream"]),
            [params[0]["message"] for name, params in told if name == "error"])


@pytest.mark.parametrize("from_start", [True, False])
def test_a_replay_is_exact_where_a_later_batch_has_taken_anothers_place(
        tmp_path, history, from_start):
    replica, first, second = history
    cursor = first.client.call("sync")["cursor"]
    places = store(replica, (first, "a", 0), (second, "d", 0), (first, "a", 1), (first, "a", 2),
                   (second, "d", 1), (first, "a", 3))
    left = replica.wrong[places[2]] = [replica.seen[places[4]]] * 3
    expected = estimates(tmp_path, "a", range(4)) + estimates(tmp_path, "d", range(2))
    assert replay(second, 0 if from_start else cursor) == (expected, []) and not left


def test_a_replay_tells_if_it_has_sent_what_a_missing_batch_changes(history):
    replica, first, second = history
    places = store(replica, *((daemon, "a", step) for step, daemon
                              in enumerate([first, second, first, second, first])))
    replica.wrong[places[2]] = [replica.seen[places[0]]]
    assert ["that were sent are wrong" in error for error in replay(second)[1]] == [True]


def test_a_replay_tells_of_a_lost_batch_and_still_looks_for_the_next(tmp_path, history):
    replica, first, _ = history
    places = store(replica, *((first, "a", step) for step in range(6)))
    replica.wrong[places[1]] = [replica.seen[places[0]]] * 99
    replica.wrong[places[3]] = [replica.seen[places[0]]] * 20  # the first's tries may read it too
    got, errors = replay(first)
    assert got == estimates(tmp_path, "a", [0, 2, 3, 4, 5])
    assert ["JetStream has lost" in error for error in errors] == [True]
