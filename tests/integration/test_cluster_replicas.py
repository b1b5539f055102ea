"""After a server has been away, a replica of NATS 2.9 may have other messages in place of some.
A proxy plays that replica here, for so many readings."""
import contextlib
import socket
import threading

import pytest

from cluster import Cluster, require_nats, wait_for_owners
from harness import SECOND, WALK, Daemon, models_from, notification, wait_for

require_nats()


class Replica(contextlib.AbstractContextManager):
    """Passes everything on. In deliveries, `wrong[stream, position]` has the payloads to put in
    place of the true one, for one reading each; `seen` gets the true ones."""

    def __init__(self, server):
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
                words = line.split()
                body = lines.read(int(words[-1]) + 2) if words[0] in (b"MSG", b"HMSG") else b""
                if words[0] == b"MSG" and words[3].startswith(b"$JS.ACK."):
                    _, _, stream, _, _, position, *_ = words[3].decode().split(".")
                    place = stream.removeprefix("filterd_"), int(position)
                    self.seen[place] = body
                    if self.wrong.get(place):
                        body = self.wrong[place].pop()
                        line = b" ".join([*words[:-1], b"%d\r\n" % (len(body) - 2)])
                daemon.sendall(line + body)

    def last(self, stream):
        return max(place for place in list(self.seen) if place[0] == stream)

    def repeat_last(self, stream, readings):
        """The next message is read as the last one."""
        last = self.last(stream)
        self.wrong[stream, last[1] + 1] = left = [self.seen[last]] * readings
        return left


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
        for key in range(99):  # until one is the other daemon's
            before = replica.last("reports")
            owner.client.call("tick", f"walk.{key}", 0, [0])
            told = [("estimate", watcher.client.take("estimate"))]
            if replica.last("reports") != before:
                break
        left = replica.repeat_last("reports", readings)
        for step in 1, 2:
            owner.client.call("tick", f"walk.{key}", step * SECOND, [step])
            wait_for(lambda: len(left) < readings, "the wrong report")
        watcher.client.call("streams")
        told += watcher.client.drain()
        whole = estimates(tmp_path, key, range(3))
        assert [params[0] for name, params in told if name == "estimate"] == [
            whole[k] for k in steps]
        assert sum(name == "error" for name, _ in told) == 3 - len(steps)


@pytest.mark.parametrize("from_start", [True, False])
def test_a_replay_is_exact_where_a_later_batch_has_taken_anothers_place(tmp_path, from_start):
    with Cluster(tmp_path, partitions=2, data="unused") as cluster, \
            Replica(cluster.servers[0]) as replica:
        first = cluster.add({"walk": WALK}, nats=replica.url)
        second = cluster.add(nats=replica.url)
        wait_for_owners(first, second)
        cursor, places = first.client.call("sync")["cursor"], []
        for daemon, key, step in (first, "a", 0), (second, "d", 0), (first, "a", 1), \
                (first, "a", 2), (second, "d", 1), (first, "a", 3):
            daemon.client.call("tick", f"walk.{key}", step * SECOND, [step])
            places.append(max(place for place, body in list(replica.seen.items())
                              if "log" in place[0] and f"walk.{key}".encode() in body))
        assert len({stream for stream, _ in places}) == 1
        left = replica.wrong[places[2]] = [replica.seen[places[4]]] * 3
        client = second.connect()
        client.call("subscribe", "walk.*", {"from": 0 if from_start else cursor})
        assert client.call("stats")["subscriptions"] == 1
        wait_for(lambda: not client.call("stats")["cluster"]["replays"], "the replay")
        got = sorted((params[0] for _, params in client.drain()), key=lambda each: each["stream"])
        assert not left
        assert got == estimates(tmp_path, "a", range(4)) + estimates(tmp_path, "d", range(2))
