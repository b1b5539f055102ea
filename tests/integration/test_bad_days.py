"""Clocks that step, directories that vanish, small disks and crowds: nothing may be lost."""
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from conftest import BUILD
from harness import SECOND, WALK, Daemon, RpcError, freeze, models_from, notification, wait_for
from stored import Disk, checkpoints, model, segments, state_of, ticks
from web import TEMP, api, fetch, web_daemon, write


class Clock:
    """Controls tests/unit/storage/stepped_clock.c for a daemon that is started with `env`."""

    def __init__(self, folder):
        self.link = folder / "clock"
        asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.env = {"LD_PRELOAD": str(BUILD / "tests/unit/storage/libstepped_clock.so"),
                    "STEPPED_CLOCK": str(self.link), "ASAN_OPTIONS": asan}

    def set(self, seconds):
        self.link.with_suffix(".new").symlink_to(str(seconds))
        self.link.with_suffix(".new").rename(self.link)


def await_sweep(client):
    """A stream of the model `brief` has expired, so the daemon has looked at the others too."""
    client.call("tick", "brief.a", 0, [0])
    wait_for(lambda: not client.call("streams", "brief.>"))


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_neither_downtime_nor_a_step_forward_expires_a_stream(tmp_path, ending):
    models = models_from(tmp_path, a=WALK + "expire: 1h\nalarms: {silent: 30min}\n",
                         brief=WALK + "expire: 1ms\n")
    clock = Clock(tmp_path)
    for day in range(3):
        clock.set(day * 86400)
        with Daemon(models, data=tmp_path / "data", env=clock.env) as daemon:
            client = daemon.connect()
            if day == 0:
                client.call("tick", "a.x", None, [1])
            clock.set(day * 86400 + 7200)
            client.call("reload")
            await_sweep(client)
            [row] = client.call("streams", "a.>")
            assert row["alarms"] == [] and row["age"] >= day * 86400
            client.call("sync")
            client.close()
            getattr(daemon, ending)()


def check_step_back(client, clock):
    client.call("subscribe", ">")
    first = client.call("tick", "m.a", None, [3])
    clock.set(-3600)
    assert client.take("event")[0]["alarm"] == "silent"
    second = client.call("tick", "m.a", time.time_ns() - 3600 * SECOND, [3])
    assert second["reference"]["cov"][0][0] < first["reference"]["cov"][0][0]


def test_a_step_back_neither_hides_silence_nor_locks_streams_out(tmp_path):
    clock = Clock(tmp_path)
    models = models_from(tmp_path, m=WALK + "alarms: {silent: 200ms}\n")
    with Daemon(models, env=clock.env) as daemon:
        check_step_back(daemon.connect(), clock)


def test_a_frozen_daemon_counts_at_most_a_second(tmp_path):
    with Daemon(models_from(tmp_path, a=WALK + "expire: 1.9s\n", brief=WALK + "expire: 1ms\n")) \
            as daemon:
        client = daemon.connect()
        client.call("tick", "a.x", None, [1])
        freeze(daemon.process)
        time.sleep(2)
        daemon.process.send_signal(signal.SIGCONT)
        await_sweep(client)
        assert client.call("tick", "a.x", None, [1])["seq"] == 2


def test_time_without_readings_adds_up_across_restarts(tmp_path):
    models = models_from(tmp_path, a=WALK + "alarms: {silent: 300ms}\n")
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("tick", "a.x", None, [1])
        wait_for(lambda: client.call("get", "a.x")["alarms"])
    (models / "brief.yaml").write_text(WALK + "expire: 1ms\n")
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        await_sweep(client)
        assert client.call("get", "a.x")["alarms"] == ["silent"]


def syncs(client):
    try:
        return client.call("sync")
    except RpcError as failure:
        assert failure.code == "storage" and failure.error["retry"]
        return None


def test_a_deleted_directory_is_noticed_and_written_anew(tmp_path):
    data = tmp_path / "data"
    with web_daemon(tmp_path, models={"m": model()}, data=data) as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 60))
        client.call("tick", "temp.default", None, [1])
        client.call("sync")
        shutil.rmtree(data)
        assert "deleted or replaced" in client.refusal("sync")["message"]
        wait_for(lambda: client.call("stats")["failure"])
        fetch(daemon, "/healthz", status=503)
        # A line that waits keeps its stream under a version that is no longer in force.
        with socket.create_connection(daemon.addresses["line"]) as link:
            link.sendall(b"temp c=2\n")
        wait_for(lambda: (now := client.call("stats"))["ticks"] + now["waiting_ticks"] == 62)
        (tmp_path / "models" / "temp.yaml").write_text(TEMP.replace("0.25", "0.5"))
        client.call("reload")
        wait_for(lambda: syncs(client))
        assert client.call("tick", "temp.default", None, [3])["seq"] == 3
        assert client.call("ticks", *ticks(60, 30))["accepted"] == 30
        client.call("sync")
        before = state_of(client)
        daemon.kill()
    with Daemon(tmp_path / "models", data=data) as daemon:
        assert state_of(daemon.connect()) == before


def test_a_replaced_directory_is_left_alone_until_the_own_is_back(tmp_path):
    data, own = tmp_path / "data", tmp_path / "own"
    with Daemon(models_from(tmp_path, m=model()), data=data) as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 30))
        client.call("sync")
        shutil.copytree(data, tmp_path / "backup")
        client.call("ticks", *ticks(30, 30))
        data.rename(own)
        (tmp_path / "backup").rename(data)
        files = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
        assert not syncs(client)
        time.sleep(1.3)  # longer than it waits before it writes a directory anew
        assert client.refusal("tick", "m.0", None, [0])["code"] == "storage"
        assert files == {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
        data.rename(tmp_path / "backup")
        own.rename(data)
        wait_for(lambda: syncs(client))
        before = state_of(client)
        daemon.kill()
    with Daemon(tmp_path / "models", data=data) as daemon:
        assert state_of(daemon.connect()) == before


def test_deleted_checkpoints_and_models_are_written_again(tmp_path):
    data = tmp_path / "data"
    with Daemon(models_from(tmp_path, m=model()), data=data, checkpoint_every="50ms") as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(0, 30))
        end = client.call("sync")["cursor"]
        wait_for(lambda: client.call("stats")["storage"]["checkpoint"] == end)
        shutil.rmtree(data / "models")
        shutil.rmtree(data / "checkpoints")
        wait_for(lambda: checkpoints(data) and list(data.glob("models/*.model")))


@pytest.mark.heavy
def test_a_disk_smaller_than_retain_size_never_fills(tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && exec "$@"'
    mounted = ["unshare", "-rm", "sh", "-c", script, small]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("cannot mount a small file system in a namespace")
    with Daemon(models_from(tmp_path, m=WALK), data=small / "data", prefix=mounted) as daemon:
        client = daemon.connect()
        count = 100_000
        while client.call("sync")["cursor"] < 24 << 20:
            assert client.call("ticks", "m.a", None, None, bytes(8 * count))["accepted"] == count
        assert "no room for retain_size" in daemon.log and "No space" not in daemon.log


def test_passing_refusals_say_so_and_hold_back_what_follows(tmp_path):
    with web_daemon(tmp_path, models={"m": WALK}) as daemon:
        client, plain = daemon.connect(), daemon.connect()
        assert client.call("resume") is True
        assert "retry" not in client.refusal("tick", "never.a", 0, [1])
        (tmp_path / "models" / "m.yaml").rename(tmp_path / "m.yaml")
        client.call("reload")
        assert write(daemon, "temp c=1 1", "m y=1 1", "temp c=1 2", status=503)["retry"]
        assert api(daemon, "get", stream="temp.default")["seq"] == 1
        assert plain.refusal("tick", "m.a", 0, {"y": 1})["retry"]
        assert plain.call("tick", "temp.a", 0, [1])["seq"] == 1

        both = (["temp.b", "m.0", "temp.b"], *ticks(0, 3)[1:])
        result = client.call("ticks", *both)
        assert [(error["index"], error["code"], error["retry"]) for error in result["errors"]] == [
            (1, "unknown_model", True), (2, "unknown_model", True)]
        (tmp_path / "m.yaml").rename(tmp_path / "models" / "m.yaml")
        client.call("reload")
        for call in (("sync",), ("tick", "m.0", 9, [1], ["feed", 9]), ("ticks", *both)):
            assert client.refusal(*call)["retry"]
        client.call("resume")
        result = client.call("ticks", *both)
        assert (result["accepted"], result["duplicate"]) == (2, 1)
        write(daemon, "temp c=1 1", "m y=1 1", "temp c=1 2")
        assert api(daemon, "get", stream="temp.default")["seq"] == 2


@pytest.mark.parametrize("ending", ["returns", "stop"])
def test_lines_wait_for_a_model_that_is_away(tmp_path, ending):
    path, data = tmp_path / "models" / "m.yaml", tmp_path / "data"
    with web_daemon(tmp_path, models={"m": WALK}, data=data, checkpoint_every="0.1s") as daemon, \
            socket.create_connection(daemon.addresses["line"]) as link:
        client = daemon.connect()
        client.call("subscribe", "m.>")
        client.call("tick", "m.old", None, [0])
        path.unlink()
        client.call("reload")
        link.sendall(b"m,k=old y=1\nm,k=new y=2\nm,k=old y=3\ntemp c=1\n")
        wait_for(lambda: client.call("stats")["ticks"] == 2)
        sent, written = time.time_ns(), client.call("stats")["storage"]["checkpoints"]
        client.call("tick", "temp.a", None, [0])
        wait_for(lambda: client.call("stats")["storage"]["checkpoints"] > written)
        assert client.call("stats")["waiting_ticks"] == 3
        if ending == "returns":
            path.write_text(WALK.replace("[y]", "[u, y]") + "observe: {y: y}\n")
            client.call("reload")
            assert client.call("tick", "m.old", None, [0, 4])["seq"] == 4
            seen = client.take("estimate", 5)
            assert [e["y"][0] for e in seen if e["stream"] == "m.old"] == [0, 1, 3, 4]
            assert sum(e["t"] < sent for e in seen) == 4
        link.close(), client.close()
    with web_daemon(tmp_path, models={"m": WALK}, data=data) as daemon:
        assert [row["seq"] for row in api(daemon, "streams", pattern="m.>")] == [
            1, 3 + (ending == "returns")]


def test_a_line_that_waits_takes_no_room_from_its_own_model(tmp_path):
    path = tmp_path / "models" / "m.yaml"
    with web_daemon(tmp_path, models={"m": WALK}, max_streams=1) as daemon, \
            socket.create_connection(daemon.addresses["line"]) as link:
        client = daemon.connect()
        client.call("tick", "m.old", None, [0])
        path.unlink()
        client.call("reload")
        link.sendall(b"m,k=new y=1\nm,k=old y=2\n")
        wait_for(lambda: client.call("stats")["refused"])
        path.write_text(WALK)
        client.call("reload")
        assert client.call("tick", "m.old", None, [3])["seq"] == 3


def test_a_stream_whose_waiting_lines_are_all_refused_never_began(tmp_path):
    path, data = tmp_path / "models" / "m.yaml", tmp_path / "data"
    with web_daemon(tmp_path, models={"m": WALK}, data=data) as daemon, \
            socket.create_connection(daemon.addresses["line"]) as link:
        client = daemon.connect()
        path.unlink()
        client.call("reload")
        link.sendall(b"m y=1e308\n")
        wait_for(lambda: client.call("stats")["waiting_ticks"])
        path.write_text(WALK.replace("[x]", "[z]"))
        client.call("reload")
        wait_for(lambda: client.call("stats")["refused"])
        client.call("sync")
        daemon.kill()
    with web_daemon(tmp_path, models={"m": WALK}, data=data) as daemon:
        assert daemon.connect().call("streams") == []


def test_a_full_disk_makes_a_line_socket_wait_and_expires_nothing(tmp_path):
    disk = Disk(tmp_path)
    with web_daemon(tmp_path, models={"m": WALK + "expire: 1s\n"}, data=tmp_path / "data",
                    env=disk.env) as daemon:
        client = daemon.connect()
        client.call("tick", "temp.first", 0, [1])
        client.call("sync")
        disk.set("full")
        client.call("tick", "m.a", 0, [1])
        assert not syncs(client)
        with socket.create_connection(daemon.addresses["line"]) as link:
            link.sendall(b"".join(b"temp c=1 %d\n" % i for i in range(1000)))
        time.sleep(1.1)
        assert client.call("streams", "m.a")
        disk.set("full", False)
        wait_for(lambda: client.call("stats")["ticks"] == 1002)


@pytest.mark.threads
def test_any_number_of_subscribers_resume_even_behind_some_that_do_not_read(tmp_path):
    count = 60_000  # more estimates than sockets hold
    with Daemon(models_from(tmp_path, m=WALK), data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("ticks", "m.busy", None, None, bytes(8 * count))
        client.send(b"".join(notification("tick", "m.calm", i, [i]) for i in range(50)))
        client.call("sync")
        assert len(segments(tmp_path / "data")) == 1
        idle = [daemon.connect() for _ in range(4)]
        for each in idle:
            each.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            each.request("subscribe", "m.busy", {"from": 0})
        crowd = [daemon.connect() for _ in range(30)]
        for each in crowd:
            each.call("subscribe", "m.calm", {"from": 0})
        for each in crowd:
            assert [estimate["seq"] for estimate in each.take("estimate", 50)] == list(range(1, 51))
        client.call("tick", "m.busy", None, [0])
        idle[0].result(1)
        assert [estimate["seq"] for estimate in idle[0].take("estimate", count + 1)] == list(
            range(1, count + 2))


def test_healthz_and_metrics_answer_at_max_connections(tmp_path):
    with web_daemon(tmp_path, max_connections=2) as daemon:
        for _ in range(2):
            daemon.connect().call("stats")
        assert fetch(daemon, "/healthz") == "ok\n"
        assert "filterd_connections 2" in fetch(daemon, "/metrics")
        assert "max_connections" in api(daemon, "stats", status=503)["message"]
