"""Work on one stream that is too dear for the loop: others go on, and nothing changes its order."""
import contextlib
import json
import random
import socket
import struct

import pytest

from harness import SECOND, WALK, Daemon, RpcError, models_from, notification, wait_for
from stored import Disk, backtest, replace_model, state_of
from web import metrics, web_daemon, write

AGE = 10**7 * SECOND  # a gap so long that its step needs wide numbers, for a tenth of a second


def dense(states=24, **keys):
    draw, each = random.Random(1), range(states)
    return json.dumps({
        "format": 1, "fields": ["y"], "state": [f"x{i}" for i in each], "history": 16,
        "signal": {"a1": [[-1 if i == j else draw.gauss(0, 0.05) for j in each] for i in each],
                   "b1": {"diag": [1] * states}},
        "samples": {"H": [[1] * states], "R": 0.1}, "prior": "stationary",
        "alarms": {"high": "x0 > 0"}, **keys})


def ages(count):
    """Times from 0 whose gaps all differ, so that no step serves twice."""
    return [i * AGE + i * i * SECOND for i in range(count)]


def make_busy(daemon, count=4):
    """Returns a client whose ticks of m.a are still waiting, and the time of its last."""
    client, watcher = daemon.connect(), daemon.connect()
    client.call("tick", "m.a", 0, [0])
    client.send(b"".join(notification("tick", "m.a", t, [1]) for t in ages(count)[1:]))
    wait_for(lambda: watcher.call("stats")["background_ticks"], "a tick to be put off")
    return client, ages(count)[-1]


def offline(filterctl, model, rows):
    text = "t,y\n" + "".join(f"{t // SECOND},{y}\n" for t, y in rows)
    done = filterctl("run", model, "-", stdin=text)
    return [json.loads(line)["reference"] for line in done.stdout.splitlines()]


@pytest.mark.threads
def test_others_go_on_while_a_sender_waits_for_its_own(filterctl, tmp_path):
    models = models_from(tmp_path, m=dense(), walk=WALK)
    with Daemon(models, data=tmp_path / "data") as daemon:
        light = daemon.connect()
        heavy, last = make_busy(daemon, 8)
        synced = heavy.request("sync")
        assert light.call("tick", "walk.a", 0, [1])["seq"] == 1
        assert light.call("ticks", "walk.a", None, None, bytes(8))["accepted"] == 1
        light.call("sync")
        assert light.call("get", "m.a")["seq"] < 8
        assert light.call("stats")["waiting_ticks"] > 0
        heavy.result(synced)
        daemon.kill()
    expected = offline(filterctl, models / "m.yaml", [(0, 0)] + [(t, 1) for t in ages(8)[1:]])
    with Daemon(models, data=tmp_path / "data") as daemon:
        got = daemon.connect().call("get", "m.a")
        assert (got["seq"], got["t"], got["reference"]) == (8, last, expected[-1])


def test_a_long_non_linear_gap_gives_the_same_bits_in_the_background(filterctl, tmp_path):
    x = [f"x{i}" for i in range(8)]
    drift = [f"({x[(i + 1) % 8]} - {x[i - 2]}) * {x[i - 1]} - {x[i]} + 8" for i in range(8)]
    models = models_from(tmp_path, m=dense(
        8, signal={"a0": drift, "b1": {"diag": [0.1] * 8}},
        prior={"mean": list(range(8)), "cov": {"diag": [1] * 8}}))
    rows = [(0, 0), (1000 * SECOND, 1), (1001 * SECOND, 2)]
    with Daemon(models) as daemon:
        client = daemon.connect()
        got = [client.call("tick", "m.a", t, [y])["reference"] for t, y in rows]
    assert got == offline(filterctl, models / "m.yaml", rows)


def test_responses_keep_their_order_and_ids_their_meaning(filterctl, tmp_path):
    models = models_from(tmp_path, m=dense(), walk=WALK)
    rows = [(0, 0), (AGE, 1), (AGE + SECOND, 2), (AGE + 2 * SECOND, 3)]
    with Daemon(models) as daemon:
        client = daemon.connect()
        frames, count = [], 0
        client.send, send = frames.append, client.send
        for number, (t, y) in enumerate(rows):
            client.request("tick", "m.a", t, [y], number)
            client.request("tick", "walk.a", t, [y])
            client.notify("tick", "m.a", t, [y], number)
            client.notify("tick", "m.a", t - 1, [y], 99)
        send(b"".join(frames))
        client.send = send
        for expected in offline(filterctl, models / "m.yaml", rows):
            assert client.result(count + 1)["reference"] == expected
            assert client.result(count + 2)["stream"] == "walk.a"
            count += 2
        assert [params[0]["code"] for _, params in client.drain()] == ["late"] * 4
        stats = client.call("stats")
        assert (stats["duplicates"], stats["waiting_ticks"]) == (4, 0)
        assert stats["background_ticks"] > 0


def test_a_result_spells_out_the_first_refusals_though_they_come_last(tmp_path):
    with Daemon(models_from(tmp_path, m=dense(), walk=WALK)) as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", 0, [0])
        streams, times = [0, 0, 0] + [1] * 20, [AGE, 2, 1] + list(range(20, 0, -1))
        result = client.call("ticks", ["m.a", "walk.a"], struct.pack("<23I", *streams),
                             struct.pack("<23q", *times), bytes(8 * 23), None, 4)
        assert (result["accepted"], result["refused"]) == (2, 21)
        assert [(error["index"], error["t"]) for error in result["errors"]] == [
            (1, 2), (2, 1), (4, 19), (5, 18)]


@pytest.mark.threads
def test_reloads_and_resets_take_their_turn(filterctl, tmp_path):
    models, data = models_from(tmp_path, m=dense()), tmp_path / "data"
    with Daemon(models, data=data, checkpoint_every="0.1s") as daemon:
        listener, other = daemon.connect(), daemon.connect()
        listener.call("subscribe", "m.a", {"lifecycle": True})
        heavy, last = make_busy(daemon, 6)
        hashes = [other.call("models")[0]["hash"]] * 6
        second = dense(3, fields=["y", "u"], observe={"y": "y"}, alarms={})
        for text, values in ((second, [1, 2]), (WALK, [1])):
            replace_model(models, text)
            hashes.append(other.call("reload")["m"]["hash"])
            other.call("streams")
            daemon.connect().notify("tick", "m.a", last, values)
            wait_for(lambda: other.call("stats")["ticks"] + other.call("stats")["waiting_ticks"]
                     >= len(hashes))
        assert other.call("reset", "m.a")
        assert other.call("tick", "m.a", 0, [3])["flags"] == ["reset"]
        seen = listener.take("estimate", 9)
        assert [(e["seq"], e["model"]) for e in seen] == list(enumerate(hashes + hashes[-1:], 1))
        assert other.call("models")[0]["ticks"] == 9
        before = state_of(other)
        other.call("sync")
        daemon.kill()
    assert [e["reference"] for e in backtest(filterctl, data)] == [e["reference"] for e in seen]
    with Daemon(models, data=data) as daemon:
        assert state_of(daemon.connect()) == before


@pytest.mark.parametrize("ending", ["reload", "deletion"])
def test_a_frame_that_waits_keeps_the_fields_that_it_came_for(tmp_path, ending):
    """With no other column, only the model says how many ticks the values make."""
    models = models_from(tmp_path, m=dense(fields=["y", "u"], observe={"y": "y"}))
    with Daemon(models) as daemon:
        heavy, sender, other = (daemon.connect() for _ in range(3))
        heavy.send(b"".join(notification("tick", "m.a", t, [1, 1]) for t in ages(4)))
        wait_for(lambda: other.call("stats")["background_ticks"])
        request = sender.request("ticks", "m.a", None, None, bytes(8 * 2 * 10))
        wait_for(lambda: (now := other.call("stats"))["ticks"] + now["waiting_ticks"] == 14)
        replace_model(models, dense()) if ending == "reload" else (models / "m.yaml").unlink()
        other.call("reload")
        assert sender.result(request)["accepted"] == 10
        assert other.call("stats")["ticks"] == 14


def test_get_waits_for_an_undo_whose_ticks_are_dear(tmp_path):
    models = models_from(tmp_path, m=dense())
    with Daemon(models) as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", 0, [0])
        replace_model(models, WALK)
        client.call("reload")
        client.call("tick", "m.a", AGE, [1])
        replace_model(models, dense())
        client.call("reload")
        assert len(client.call("get", "m.a")["reference"]["mean"]) == 24


@pytest.mark.threads
def test_a_kill_between_a_switch_and_its_undo_loses_nothing(filterctl, tmp_path):
    models, data = models_from(tmp_path, m=dense()), tmp_path / "data"
    rows = [(t, 1) for t in ages(4)]
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", 0, [1])
        replace_model(models, WALK)
        client.call("reload")
        for t, y in rows[1:]:
            client.call("tick", "m.a", t, [y])
        replace_model(models, dense())
        client.call("reload")
        client.call("streams")
        client.call("sync")
        daemon.kill()
    with Daemon(models, data=data) as daemon:
        got = daemon.connect().call("get", "m.a")
    assert got.get("reference") == offline(filterctl, models / "m.yaml", rows)[-1]


@pytest.mark.parametrize("others", [[], ["m.b"]])
def test_a_restart_serves_the_version_that_a_stream_had_yet_to_switch_to(tmp_path, others):
    models, data = models_from(tmp_path, m=dense()), tmp_path / "data"
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        make_busy(daemon, 20)
        replace_model(models, WALK)
        in_force = client.call("reload")["m"]["hash"]
        for name in others:
            client.call("tick", name, 0, [1])
        client.call("sync")
        daemon.kill()
    replace_model(models, "format: 1\nfields: [")
    for _ in ("from the journal", "from a checkpoint"):
        with Daemon(models, data=data) as daemon:
            client = daemon.connect()
            assert client.call("models")[0]["hash"] == in_force
            for name in others:
                assert len(client.call("get", name)["reference"]["mean"]) == 1


def test_a_reset_stays_behind_lines_that_wait_for_storage_again(tmp_path):
    disk, count = Disk(tmp_path), 6
    with web_daemon(tmp_path, models={"m": dense()}, data=tmp_path / "data",
                    env=disk.env) as daemon:
        client, resetter = daemon.connect(), daemon.connect()

        def set_full(full):
            disk.set("full", full)
            if full:
                client.call("tick", "temp.a", None, [0])
                client.refusal("sync")
            wait_for(lambda: bool(client.call("stats")["failure"]) == full)

        client.call("tick", "m.default", 0, [0])
        client.call("sync")
        set_full(True)
        with socket.create_connection(daemon.addresses["line"]) as link:
            # A repeat waits for its original's outcome, so the lines go on one at a time.
            link.sendall("".join(f"m y=1 {t + 10**18}\n" * 2 for t in ages(count)).encode())
        wait_for(lambda: client.call("stats")["waiting_ticks"] == 2 * count)
        set_full(False)
        request = resetter.request("reset", "m.default")
        client.call("stats")
        set_full(True)
        # A question does not wait for the lines. It is refused only if they have all run by now.
        with contextlib.suppress(RpcError):
            client.call("forecast", "m.default", [1])
        set_full(False)
        assert resetter.result(request)
        after = resetter.call("tick", "m.default", None, [0])
        assert (after["seq"], "reset" in after["flags"]) == (count + 2, True)


def test_a_sender_is_paused_at_the_limit_and_loses_nothing(tmp_path):
    count = 5000
    with web_daemon(tmp_path, models={"m": dense(), "line": dense()}) as daemon:
        heavy, last = make_busy(daemon)
        times = struct.pack(f"<{count}q", *range(last + 1, last + 1 + count))
        request = heavy.request("ticks", "m.a", None, times, bytes(8 * count))
        most = 0
        while (now := metrics(daemon))["ticks_total"] < count + 4:
            most = max(most, now["waiting_ticks"])
        assert 1024 <= most < 1400
        assert heavy.result(request)["accepted"] == count

        times = ages(3) + list(range(3 * AGE, 3 * AGE + 1500))
        write(daemon, *(f"line,by=http y=1 {t + 10**18}" for t in times))
        assert heavy.call("get", "line.http")["seq"] == len(times)
        with socket.create_connection(daemon.addresses["line"]) as link:
            link.sendall("".join(f"line,by=tcp y=1 {t + 10**18}\n" for t in times).encode())
        wait_for(lambda: metrics(daemon)["ticks_total"] == count + 4 + 2 * len(times))


def test_waiting_ticks_outlast_their_connection_and_a_stop(tmp_path):
    models = models_from(tmp_path, m=dense())
    with Daemon(models, data=tmp_path / "data") as daemon:
        heavy, last = make_busy(daemon)
        heavy.request("tick", "m.a", last + AGE, [1])
        heavy.close()
    with Daemon(models, data=tmp_path / "data") as daemon:
        assert daemon.connect().call("get", "m.a")["seq"] == 5


@pytest.mark.threads
def test_a_long_history_is_copied_changed_and_saved_like_a_short_one(tmp_path):
    """The same happens to a stream of each size, whose estimates have long forgotten the start."""
    model = WALK + "history: 100000\nlate: 1000s\n"
    models, data = models_from(tmp_path, m=model), tmp_path / "data"
    end, seen = 10**9, {}
    with Daemon(models, data=data, checkpoint_every="0.1s") as daemon:
        client = daemon.connect()
        for name, count in (("m.long", 50_000), ("m.short", 912)):
            numbers = range(end - count, end)
            client.call("ticks", name, None,
                        struct.pack(f"<{count}q", *(n * SECOND for n in numbers)),
                        struct.pack(f"<{count}d", *(n % 7 for n in numbers)))
            seen[name] = []

        def both(method, *params):
            for name, got in seen.items():
                result = client.call(method, name, *params)
                got += [e["reference"] for e in (result if method == "smooth" else [result])]

        both("tick", (end - 400) * SECOND + 1, [9])
        ahead = client.call("tick", "m.now", None, [0])["t"] + 600 * SECOND
        both("tick", ahead, [100])
        both("tick", end * SECOND, [1])
        for text in (model.replace("[x]", "[z]"), model.replace("R: 1", "R: 2")):
            replace_model(models, text)
            client.call("reload")
            assert ["reference" in client.call("get", name) for name in seen] == ["[x]" in text] * 2
            end += 1
            both("tick", end * SECOND, [2])
        both("smooth", 100)
        assert len(seen["m.long"]) == 105
        for long, short in zip(*seen.values()):
            assert long["mean"] == pytest.approx(short["mean"], rel=1e-12)
        written = client.call("stats")["storage"]["checkpoints"]
        client.call("tick", "m.now", None, [0])
        wait_for(lambda: client.call("stats")["storage"]["checkpoints"] > written)
        before = state_of(client)
        client.call("sync")
        daemon.kill()
    with Daemon(models, data=data) as daemon:
        assert state_of(daemon.connect()) == before
