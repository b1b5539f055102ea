"""JetStream loses what it has acknowledged, as it does in a power cut, and the cluster goes on."""
import contextlib
import os
import shutil

import pytest

from cluster import (Cluster, Plain, checkpoint, owners, received, replay, require_nats,
                     require_replicas, status, wait_for_owners)
from harness import SECOND, WALK, Daemon, models_from, wait_for

require_nats()

NOISY = WALK.replace("R: 1", "R: 9")
STREAMS = [f"walk.{i}" for i in range(4)]


@pytest.fixture
def lone(tmp_path):
    with Daemon(models_from(tmp_path, walk=WALK)) as daemon:
        daemon.models, daemon.client = tmp_path / "models", daemon.connect()
        yield daemon


def feed(daemon, steps):
    """Each tick is a write of its own."""
    return [daemon.client.call("tick", name, k * SECOND, [k % 7])
            for k in steps for name in STREAMS]


def change_model(daemon, text):
    (daemon.models / "walk.yaml").write_text(text)
    daemon.client.call("reload")


def restart(server, *daemons):
    """Starts a server that was killed, and waits until the daemons are back."""
    server.start()
    for daemon in daemons:
        wait_for(lambda: status(daemon)["connected"] and not status(daemon)["trouble"], "NATS")


def stop(server, *daemons):
    server.kill()
    for daemon in daemons:
        wait_for(lambda: not status(daemon)["connected"], "the connection to be missed")


def back_up(server):
    with server.frozen():
        shutil.copytree(server.store, server.store.with_name("backup"))


def put_back(server, stream=""):
    """The whole store, or one stream's files."""
    part = stream and f"$G/streams/filterd_{stream}"
    shutil.rmtree(server.store / part)
    shutil.copytree(server.store.with_name("backup") / part, server.store / part)


def require_state_is_stored(cluster, daemons, before, lone):
    """Once each partition has a new checkpoint, a daemon with no files of its own has it all."""
    for daemon, count in zip(daemons, before):
        wait_for(lambda: status(daemon)["checkpoints"] >= count + owners(daemon).count(daemon.name),
                 "checkpoints")
    with contextlib.closing(Plain(cluster.servers[0])) as plain:
        wait_for(lambda: plain.api("STREAM.INFO.filterd_models")["state"]["messages"], "the models")
    for daemon in daemons:
        daemon.kill()
    heir = cluster.add()
    assert feed(heir, [999]) == feed(lone, [999])


@pytest.mark.parametrize("data, loss", [
    pytest.param(None, "1,000 writes", marks=pytest.mark.heavy),
    pytest.param("unused", "1,000 writes", marks=pytest.mark.heavy),
    ("unused", "everything")])
def test_owners_that_live_through_a_loss_lose_no_tick(tmp_path, lone, data, loss):
    with Cluster(tmp_path, partitions=2, lease="1s", data=data) as cluster:
        server, daemons = cluster.servers[0], (cluster.add({"walk": WALK}), cluster.add())
        first, second = daemons
        wait_for_owners(first, second)
        subscriber = second.connect()
        subscriber.call("subscribe", "walk.>")
        expected = feed(lone, range(5))
        feed(first, range(5))
        back_up(server)
        for daemon in lone, first:
            change_model(daemon, NOISY)
        expected += feed(lone, range(5, 255))
        feed(first, range(5, 255))
        lost_cursor = first.client.call("sync")["cursor"]
        got = received(subscriber)
        before = [status(daemon)["checkpoints"] for daemon in daemons]

        stop(server, *daemons)
        if loss == "everything":
            shutil.rmtree(server.store)
        else:
            put_back(server)
        for name in STREAMS:  # these are kept until NATS is back
            second.client.notify("tick", name, 255 * SECOND, [255 % 7])
        restart(server, *daemons)
        second.client.call("sync")
        feed(first, range(256, 260))
        expected += feed(lone, range(255, 260))
        got += received(subscriber)
        assert sorted(got, key=lambda each: each["stream"]) == sorted(
            expected, key=lambda each: each["stream"])
        assert "JetStream has lost the batches at" in first.log + second.log

        for daemon in lone, first:  # its revision must not be one that was given out before
            change_model(daemon, WALK)
        assert feed(second, [260]) == feed(lone, [260])
        if data:
            # Nor may the lost cursor come to stand for a new one.
            wait_for(lambda: first.client.call("sync")["cursor"] > lost_cursor)
            assert "no longer keeps" in replay(first, ">", lost_cursor)[0]["message"]
        if data and loss != "everything":
            assert any("has lost" in each.get("message", "") for each in replay(first, ">", 0))
        require_state_is_stored(cluster, daemons, before, lone)


@pytest.mark.heavy
@pytest.mark.parametrize("stream", ["log_0", "reports", "objects", "models", "cursors"])
def test_a_stream_that_vanishes_is_made_again(tmp_path, lone, stream):
    with Cluster(tmp_path, partitions=1, lease="500ms", data="unused") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        daemon = cluster.add({"walk": WALK})
        assert feed(daemon, range(80)) == feed(lone, range(80))
        assert plain.api(f"STREAM.DELETE.filterd_{stream}")["success"]
        assert feed(daemon, range(80, 83)) == feed(lone, range(80, 83))
        assert daemon.client.call("sync")["cursor"]
        require_state_is_stored(cluster, [daemon], [0], lone)


def test_subscribers_are_told_when_the_owner_is_lost_with_the_writes(tmp_path, lone):
    with Cluster(tmp_path, partitions=1, lease="500ms") as cluster:
        server, daemons = cluster.servers[0], [cluster.add({"walk": WALK}), cluster.add()]
        feed(daemons[1], range(3))
        back_up(server)
        for daemon in daemons:
            daemon.subscriber = daemon.connect()
            daemon.subscriber.call("subscribe", "walk.>")
        feed(daemons[1], range(3, 100))
        wait_for(lambda: owners(daemons[0]) == owners(daemons[1]) != [None], "one owner")
        owner, other = sorted(daemons, key=lambda each: each.name != owners(each)[0])
        subscriber = other.subscriber
        assert len(received(subscriber)) == 97 * len(STREAMS)
        owner.kill()
        stop(server, other)
        put_back(server)
        restart(server, other)
        feed(lone, range(3))
        assert feed(other, [100]) == feed(lone, [100])
        assert "may have been lost" in received(subscriber)[0]["message"]
        assert feed(other, [101]) == received(subscriber) == feed(lone, [101])
        assert "going on without the batches" in other.log


@pytest.mark.parametrize("stream, survivors, told", [("log_0", range(50), "the batches"),
                                                     ("objects", [], "the checkpoint")])
def test_a_daemon_that_starts_after_a_loss_goes_on(tmp_path, lone, stream, survivors, told):
    """The checkpoint is past the log's end; or the log was trimmed for one that has gone."""
    with Cluster(tmp_path, partitions=1, checkpoint_every="20ms") as cluster:
        server, daemon = cluster.servers[0], cluster.add({"walk": WALK})
        back_up(server)
        feed(daemon, range(50))
        daemon.client.call("streams")
        with contextlib.closing(Plain(server)) as plain:
            checkpoint(plain)
            wait_for(lambda: plain.api("STREAM.INFO.filterd_log_0")["state"]["messages"] == 1)
        daemon.kill()
        server.kill()
        put_back(server, stream)
        server.start()
        heir = cluster.add()
        feed(lone, survivors)
        assert feed(heir, [50]) == feed(lone, [50])
        assert f"JetStream has lost {told}" in heir.log


def test_a_reconnection_leaves_no_socket_behind(tmp_path):
    with Cluster(tmp_path, partitions=1) as cluster:
        server, daemon = cluster.servers[0], cluster.add({"walk": WALK})
        feed(daemon, [0])
        files = len(os.listdir(f"/proc/{daemon.process.pid}/fd"))
        for step in 1, 2, 3:
            stop(server, daemon)
            restart(server, daemon)
            assert feed(daemon, [step])[0]["seq"] == step + 1
        wait_for(lambda: len(os.listdir(f"/proc/{daemon.process.pid}/fd")) <= files, "closed files")


@pytest.mark.long
def test_a_replicated_log_that_vanishes_is_made_again(tmp_path, lone):
    require_replicas()
    with Cluster(tmp_path, servers=3, partitions=1, lease="1s") as cluster:
        daemon = cluster.add({"walk": WALK})
        assert feed(daemon, range(80)) == feed(lone, range(80))
        with contextlib.closing(Plain(cluster.servers[0])) as plain:
            assert plain.api("STREAM.DELETE.filterd_log_0")["success"]
        assert feed(daemon, range(80, 83)) == feed(lone, range(80, 83))
        require_state_is_stored(cluster, [daemon], [0], lone)
