"""--data: restarts, replays, retention and a failing disk."""
import socket
import threading

import pytest

from harness import PATIENCE, SECOND, WALK, Daemon, models_from, notification, wait_for
from stored import Disk, backtest, checkpoints, model, replace_model, segments, state_of, ticks


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, m=model())


@pytest.fixture
def data(tmp_path):
    return tmp_path / "var" / "data"


def storage(client):
    return client.call("stats")["storage"]


def estimates_and_events(notifications):
    return [params[0] for method, params in notifications if method in ("estimate", "event")]


def receive(client, count):
    return estimates_and_events([client.receive() for _ in range(count)])


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_keeps_states_ids_resets_and_models(models, data, end):
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 60))
        now = client.call("tick", "m.now", None, [1.0])
        client.call("reset", "m.1")
        replace_model(models, model(1))
        client.call("reload")
        client.call("ticks", *ticks(60, 1))
        client.call("sync")
        before = state_of(client)
        getattr(daemon, end)()
    assert len(checkpoints(data)) == (end == "stop")

    replace_model(models, "format: 1\nfields: [")
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        assert state_of(client) == before
        assert client.call("get", "m.now")["t"] == now["t"]
        assert client.call("models")[0]["error"]
        assert client.call("ticks", *ticks(0, 61))["duplicate"] == 61
        after = client.call("tick", "m.1", 99 * SECOND, [1.0])
        assert "reset" in after["flags"] and after["seq"] == 21
        assert after["model"] == before["m.0"][0]["model"]


def test_streams_outlast_a_start_without_their_model(models, data, tmp_path):
    with Daemon(models, data=data) as daemon:
        daemon.connect().call("ticks", *ticks(0, 30))
    (tmp_path / "empty").mkdir()
    with Daemon(tmp_path / "empty", data=data) as daemon:
        assert daemon.connect().refusal("tick", "m.0", None, [1.0])["code"] == "unknown_model"
    with Daemon(models, data=data) as daemon:
        assert daemon.connect().call("tick", "m.0", None, [1.0])["seq"] == 11


def test_the_last_checkpoint_changes_nothing_behind_the_journal(tmp_path, data, filterctl):
    """A start reads a model without the feature, and fails on its port before any switch."""
    with_peak = WALK + "features: {top: {max: y}}\noutputs: {peak: top}\n"
    models = models_from(tmp_path, m=with_peak)
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        live = [client.call("tick", "m.a", t * SECOND, [y]) for t, y in enumerate([9, 5])]
        client.call("sync")
        daemon.kill()
    replace_model(models, WALK)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with Daemon(models, data=data, listen="%s:%d" % taken.getsockname(), wait=False) as daemon:
            assert daemon.process.wait(PATIENCE) == 1 and checkpoints(data)
    replace_model(models, with_peak)
    with Daemon(models, data=data) as daemon:
        live.append(daemon.connect().call("tick", "m.a", 2 * SECOND, [3]))
    for estimates in live, backtest(filterctl, data):
        assert [e["out"] for e in estimates] == [{"peak": 9}] * 3


def test_an_expired_stream_stays_gone(tmp_path, data, filterctl):
    models = models_from(tmp_path, m=WALK + "expire: 50ms\n")
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        live = []
        for _ in range(2):
            live.append(client.call("tick", "m.a", 0, [1.0], 1))
            wait_for(lambda: not client.call("streams"))
        client.call("sync")
        daemon.kill()
    assert backtest(filterctl, data) == live and live[1]["seq"] == 1


def test_streams_may_come_and_go_during_checkpoints(tmp_path, data, filterctl):
    models = models_from(tmp_path, m=model() + "expire: 30ms\n")
    with Daemon(models, data=data, checkpoint_every="1ms") as daemon:
        client = daemon.connect()
        client.call("subscribe", "m.7")
        for step in range(30):
            client.call("ticks", *ticks(1000 * step, 1000, 10000))
            cursor = client.call("sync")["cursor"]
            if step == 15:
                middle, seen = cursor, len(client.take("estimate", 2))
        wait_for(lambda: not client.call("streams"))
        live = [params[0] for method, params in client.drain() if method == "estimate"]
        daemon.kill()
    assert backtest(filterctl, data, "--streams", "m.7")[seen:] == live != []
    assert backtest(filterctl, data, "--streams", "m.7", "--from", middle) == live
    with Daemon(models, data=data) as daemon:
        assert "storage: 0 streams are back" in daemon.log


def test_a_second_daemon_is_refused(models, data):
    with Daemon(models, data=data):
        second = Daemon(models, data=data, wait=False)
        assert second.process.wait(60) == 1
        assert "in use by another filterd" in second.log


def test_replays_and_backtests_repeat_what_was_live(models, data, filterctl):
    with Daemon(models, data=data, checkpoint_every="10ms") as daemon:
        client = daemon.connect()
        client.call("subscribe", ">")
        live, cursors = [], {0: 0}
        for step in range(4):
            replace_model(models, model(step))
            client.call("reload")
            client.call("ticks", *ticks(100 * step, 100))
            client.call("reset", "m.2")
            live += estimates_and_events(client.drain())
            cursors[client.call("sync")["cursor"]] = len(live)
            wait_for(lambda: storage(client)["checkpoint"] == max(cursors))
        assert backtest(filterctl, data) == [item for item in live if "event" not in item]
        assert any("event" in item for item in live)

    with Daemon(models, data=data) as daemon:
        for cursor, seen in cursors.items():
            client = daemon.connect()
            client.call("subscribe", "m.2", {"from": cursor})
            wanted = [item for item in live[seen:] if item["stream"] == "m.2"]
            assert receive(client, len(wanted)) == wanted
            assert (backtest(filterctl, data, "--streams", "*.2", "--from", cursor)
                    == [item for item in wanted if "event" not in item])
        refusal = client.refusal("subscribe", ">", {"from": 10**9})
        assert "past the journal's end" in refusal["message"]


@pytest.mark.threads
def test_a_replay_joins_a_busy_feed_with_no_gap_or_repeat(tmp_path, data):
    with Daemon(models_from(tmp_path, m=WALK + "late: 3s\n"), data=data, max_queue="4M", threads=2,
                checkpoint_every="50ms") as daemon:
        sender, reader, quitter, sleeper = (daemon.connect() for _ in range(4))
        sender.call("ticks", *ticks(0, 45000))
        joined = threading.Event()

        def send():
            for first in range(45000, 3000000, 90):
                sender.call("ticks", *ticks(first, 90))
                if joined.wait(0.001):
                    break
            sender.call("tick", "m.end", 0, [0.0])

        thread = threading.Thread(target=send)
        thread.start()
        try:
            for client in reader, quitter, sleeper:
                client.call("subscribe", ">", {"from": 0})
            quitter.close()
            seqs = {}
            while "m.end" not in seqs:
                method, (estimate, *_) = reader.receive()
                assert method == "estimate"
                assert estimate["seq"] == seqs.get(estimate["stream"], 0) + 1
                seqs[estimate["stream"]] = estimate["seq"]
                if estimate["seq"] % 500 == 0 and storage(daemon.connect())["replays"] <= 1:
                    joined.set()
        finally:
            joined.set()
            thread.join()
        assert seqs == {row["stream"]: row["seq"] for row in sender.call("streams")}


def test_retention_by_size_keeps_replays_exact(models, data, filterctl):
    with Daemon(models, data=data, retain_size="300K") as daemon:
        client = daemon.connect()
        client.call("subscribe", "m.0")
        early = None
        for step in range(8):
            replace_model(models, model(step))
            client.call("reload")
            client.call("ticks", *ticks(5000 * step, 5000, 20))
            early = early or client.call("sync")["cursor"]
            wait_for(lambda: storage(client)["checkpoints"] > step)
        wait_for(lambda: sum(f.stat().st_size for f in data.glob("[jc]*/*")) <= 300 << 10)
        wait_for(lambda: len(list((data / "models").iterdir())) <= 4)
        live = [item for item in estimates_and_events(client.drain()) if "event" not in item]
        assert "no longer reaches" in client.refusal("subscribe", ">", {"from": early})["message"]
        before = state_of(client)
        daemon.kill()
    kept = backtest(filterctl, data, "--streams", "m.0")
    assert 0 < len(kept) < len(live) and kept == live[-len(kept):]
    with Daemon(models, data=data) as daemon:
        assert state_of(daemon.connect()) == before


def test_retention_by_age_works_while_idle(models, data, filterctl):
    with Daemon(models, data=data, retain_age="200ms") as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 30))
        cursor = client.call("sync")["cursor"]
        wait_for(lambda: storage(client)["oldest"] == cursor)
        before = state_of(client)
        daemon.kill()
    assert [path.stat().st_size for path in segments(data)] == [0]
    assert backtest(filterctl, data) == []
    with Daemon(models, data=data) as daemon:
        assert state_of(daemon.connect()) == before


def test_a_full_disk_is_reported_and_survived(models, data, tmp_path, filterctl):
    disk = Disk(tmp_path)
    with Daemon(models, data=data, env=disk.env) as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 30))
        client.call("sync")
        disk.set("full")
        client.call("ticks", *ticks(30, 30))
        assert client.refusal("sync")["code"] == "storage"
        refusal = client.refusal("tick", "m.0", None, [1.0])
        assert refusal["code"] == "storage" and "No space left" in refusal["message"]
        assert client.call("get", "m.0")["seq"] == 20
        assert "No space left" in client.call("stats")["failure"] and "No space left" in daemon.log
        disk.set("full", False)
        wait_for(lambda: client.call("stats")["failure"] is None)
        assert client.call("ticks", *ticks(60, 30))["accepted"] == 30
        client.call("sync")
        daemon.kill()
    assert len(backtest(filterctl, data)) == 90


@pytest.mark.parametrize("fault", ["full", "broken"])
def test_a_stop_on_a_failed_disk_keeps_what_was_synced(models, data, tmp_path, fault):
    disk = Disk(tmp_path)
    with Daemon(models, data=data, env=disk.env) as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 30))
        client.call("sync")
        disk.set(fault)
        client.call("ticks", *ticks(30, 30))
        assert client.refusal("sync")["code"] == "storage"
        daemon.stop(status=1)
    assert "since the last sync are lost" in daemon.log and not checkpoints(data)
    with Daemon(models, data=data) as daemon:
        assert daemon.connect().call("ticks", *ticks(0, 60))["duplicate"] >= 30


@pytest.mark.heavy
def test_a_stuck_disk_pauses_senders_and_nobody_else(tmp_path, data):
    fields = ", ".join(f"f{i}" for i in range(200))
    wide = WALK.replace("fields: [y]", f"fields: [{fields}]\nobserve: {{y: f0}}")
    disk = Disk(tmp_path)
    with Daemon(models_from(tmp_path, m=wide), data=data, env=disk.env) as daemon:
        sender, other = daemon.connect(), daemon.connect()
        disk.set("stuck")
        daemon.connect().send(notification("tick", "m.b", 0, {"f0": 1}) + notification("sync"))
        wait_for(lambda: storage(other)["position"] > 0)

        def send():
            for _ in range(200):  # 64 MB
                sender.notify("ticks", "m.a", None, None, bytes(200 * 200 * 8))

        thread = threading.Thread(target=send)
        thread.start()
        try:
            wait_for(lambda: storage(other)["queued_bytes"] > 32 << 20)
            thread.join(0.3)
            assert thread.is_alive() and storage(other)["queued_bytes"] < 40 << 20
        finally:
            disk.set("stuck", False)
            thread.join()
        sender.call("sync")
        assert sender.call("get", "m.a")["seq"] == 40000
