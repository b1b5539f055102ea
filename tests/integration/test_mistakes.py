"""Mistakes in model files and in ticks that must not cost a stream its state."""
import csv
import itertools
import math
import time

import pytest

from harness import SECOND, WALK, Daemon, models_from, notification, wait_for
from stored import backtest, replace_model

# A position with a velocity, which a tick at the wrong time would throw off for long.
MOVING = """format: 1
fields: [y]
state: [x, v]
signal: {a1: [[0, 1], [0, 0]], b1: {diag: [0.1, 0.1]}}
samples: {H: [[1, 0]], R: 1}
prior: {mean: [0, 0], cov: {diag: [4, 4]}}
history: 32
"""
ENDINGS = ["running", "stopped", "killed"]


class Restartable:
    """A daemon on one data directory, whose accepted ticks' estimates are noted in `live`."""

    def __init__(self, folder, text):
        self.models, self.data, self.live = models_from(folder, m=text), folder / "data", []
        self.start()

    def start(self):
        self.daemon = Daemon(self.models, data=self.data)
        self.client = self.daemon.connect()

    def restart(self, ending):
        if ending != "running":
            self.client.call("sync")
            self.client.close()
            self.daemon.stop() if ending == "stopped" else self.daemon.kill()
            self.start()

    def change(self, text):
        replace_model(self.models, text)
        assert self.client.call("reload")["m"]["error"] is None

    def tick(self, stream, t, y):
        self.live.append(self.client.call("tick", stream, t, [y]))
        return self.live[-1]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.daemon.__exit__(*failure)


def undisturbed(folder, text, ticks):
    """The last estimate of a stream that had only these ticks."""
    (folder / "undisturbed").mkdir()
    with Daemon(models_from(folder / "undisturbed", m=text)) as daemon:
        client = daemon.connect()
        return [client.call("tick", "m.a", t, [y]) for t, y in ticks][-1]


@pytest.mark.parametrize("ending", ENDINGS)
def test_undoing_a_typo_in_a_name_brings_the_state_back(tmp_path, filterctl, ending):
    ticks = [(i * SECOND, math.sin(i) + i) for i in range(20)]
    with Restartable(tmp_path, MOVING) as run:
        for tick in ticks[:12]:
            run.tick("m.a", *tick), run.tick("m.idle", *tick)
        before = run.client.call("get", "m.idle")
        run.change(MOVING.replace("[x, v]", "[x, vv]"))
        assert [run.tick("m.a", *tick)["flags"] for tick in ticks[12:15]] == [["reset"], [], []]
        run.restart(ending)
        run.change(MOVING + "# mended\n")
        assert run.client.call("get", "m.idle")["reference"] == before["reference"]
        last = [run.tick("m.a", *tick) for tick in ticks[15:]][-1]
        assert len(run.client.call("smooth", "m.a", 100)) == 20
    expected = undisturbed(tmp_path, MOVING, ticks)
    assert (last["seq"], last["reference"]) == (20, expected["reference"])
    assert backtest(filterctl, run.data) == run.live


@pytest.mark.parametrize("typo", ["[x, vv]", "[x, v]\nobserve: {z: y}"])
def test_an_undo_after_many_ticks_brings_back_the_state_before_them(tmp_path, filterctl, typo):
    ticks = [(i * SECOND, math.sin(i) + i) for i in range(150)]
    with Restartable(tmp_path, MOVING) as run:
        for tick in ticks[:10]:
            run.tick("m.a", *tick)
        run.change(MOVING.replace("[x, v]", typo))
        for tick in ticks[10:-1]:
            run.tick("m.a", *tick)
        run.restart("killed")
        run.change(MOVING)
        last = run.tick("m.a", *ticks[-1])
    expected = undisturbed(tmp_path, MOVING, ticks[:10] + ticks[-1:])
    assert (last["seq"], last["reference"]) == (150, expected["reference"])
    assert backtest(filterctl, run.data) == run.live


def test_a_file_that_is_saved_in_two_halves_is_loaded_whole(tmp_path):
    models = models_from(tmp_path, m=WALK + "expire: 3600\n")
    with Daemon(models) as daemon:
        client = daemon.connect()
        client.call("subscribe", ">", {"lifecycle": True})
        with open(models / "m.yaml", "w") as file:
            print(WALK + "expire: 3", end="", file=file, flush=True)
            time.sleep(0.05)
            print("601", file=file)
        event = client.take("event")[0]
        assert event["hash"] == client.call("reload")["m"]["hash"]


def test_half_an_expire_wipes_nothing(tmp_path):
    with Restartable(tmp_path, WALK + "expire: 3600\n") as run:
        run.tick("m.old", 0, 1)
        run.change(WALK + "expire: 1ms\n")
        run.client.call("subscribe", ">", {"lifecycle": True})
        run.tick("m.new", 0, 1)
        assert run.client.take("event")[0]["stream"] == "m.new"
        run.restart("killed")
        run.client.call("subscribe", ">", {"lifecycle": True})
        run.tick("m.newer", 0, 1)
        assert run.client.take("event")[0]["stream"] == "m.newer"
        run.change(WALK + "expire: 3600\n")
        assert run.tick("m.old", SECOND, 1)["seq"] == 2


def test_files_that_are_away_for_a_moment_change_nothing(tmp_path):
    models = models_from(tmp_path, a=WALK, b=WALK.replace("R: 1", "R: r") + "params: {r: 1}\n")
    (models / "b.params.csv").write_text("key,r\nx,4\n")
    with Daemon(models) as daemon:
        client = daemon.connect()
        for name in ("a.yaml", "b.params.csv"):
            (models / name).rename(models / f".{name}")
        (models / "marker.yaml").write_text(WALK)  # once it is served, the rest have been missed
        wait_for(lambda: len(client.call("models")) == 3)
        assert client.call("tick", "a.x", 0, [3])["seq"] == 1
        assert client.call("tick", "b.x", 0, [3])["reference"]["mean"] == pytest.approx([1])


def test_a_comment_or_another_streams_row_keeps_the_history(tmp_path):
    text = WALK.replace("R: 1", "R: r") + "params: {r: 1}\nhistory: 8\n"
    with Restartable(tmp_path, text) as run:
        for i in range(5):
            run.tick("m.a", i * SECOND, i)
        before = [each["reference"] for each in run.client.call("smooth", "m.a", 8)]
        (run.models / "m.params.csv").write_text("key,r\nother,4\n")
        run.change("# a note\n" + text)
        assert [each["reference"] for each in run.client.call("smooth", "m.a", 8)] == before


def test_an_alarm_that_is_removed_turns_off(tmp_path):
    with Restartable(tmp_path, WALK + "alarms: {high: x > 1, big: x > 2, silent: 50ms}\n") as run:
        run.client.call("subscribe", ">")
        run.tick("m.a", 0, 9)
        assert len(run.client.take("event", 3)) == 3
        run.change(WALK + "alarms: {big: x > 2}\n")
        assert [(event["alarm"], event["on"]) for event in run.client.take("event", 2)] == [
            ("high", False), ("silent", False)]
        assert run.client.call("get", "m.a")["alarms"] == ["big"]
        assert run.client.call("stats")["alarms"] == 1


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_tick_dated_ahead_is_taken_back(tmp_path, filterctl, ending):
    start = time.time_ns() - 30 * SECOND
    ticks = [(start + i * SECOND, math.sin(i) + i) for i in range(20)]
    with Restartable(tmp_path, MOVING) as run:
        for tick in ticks[:10]:
            run.tick("m.a", *tick)
        run.tick("m.a", start + 3000 * SECOND, 10)
        run.restart(ending)
        assert run.client.refusal("tick", "m.a", start, [0])["code"] == "late"
        last = [run.tick("m.a", *tick) for tick in ticks[10:]][-1]
        assert "taken back" in run.daemon.log
    expected = undisturbed(tmp_path, MOVING, ticks)
    assert (last["seq"], last["reference"]) == (21, expected["reference"])
    assert backtest(filterctl, run.data) == run.live


def test_a_fast_clock_that_is_put_right_keeps_the_estimate(tmp_path, filterctl):
    now = time.time_ns()
    with Restartable(tmp_path, MOVING) as run:
        for i in range(10):
            run.tick("m.a", now + (3000 + i) * SECOND, i)
        assert run.client.refusal("tick", "m.a", now + 2900 * SECOND, [0])["code"] == "late"
        last = [run.tick("m.a", now + i * SECOND, 9 + i) for i in range(2)][-1]
    ticks = [(i * SECOND, i) for i in (*range(10), 9, 10)]
    assert last["reference"] == undisturbed(tmp_path, MOVING, ticks)["reference"]
    assert backtest(filterctl, run.data) == run.live


def test_a_misdated_tick_amid_a_batch_or_untimed_ticks(tmp_path):
    now = time.time_ns()
    with Daemon(models_from(tmp_path, m=WALK)) as daemon:
        client = daemon.connect()
        client.send(b"".join(notification("tick", "m.a", now + offset * SECOND, [1], i)
                             for i, offset in enumerate((-3, -2, 3000, -1, 0))))
        assert client.drain() == [] and client.call("get", "m.a")["t"] == now
        client.call("tick", "m.a", now + 3000 * SECOND, [1])
        wait_for(lambda: client.call("tick", "m.a", None, [1])["t"] <= time.time_ns())


def test_run_finds_a_dead_sensor_by_the_rows_times(tmp_path, filterctl):
    model = models_from(tmp_path, m=WALK + "alarms: {silent: 30min}\n") / "m.yaml"
    rows = "t,y\n0,4\n600,nan\n1799,nan\n1800,nan\n2400,nan\n3000,4\n3600,\n9000,4\n"
    done = filterctl("run", model, "-", "--format", "csv", stdin=rows)
    assert "".join(row["alarm_silent"] for row in csv.DictReader(done.stdout.splitlines())) == (
        "00011000")
    assert "turned on 2 times, first for m.default at 1970-01-01T00:30:00" in done.stderr


def test_missing_values_are_no_sign_of_life(tmp_path):
    with Daemon(models_from(tmp_path, m=WALK + "alarms: {silent: 100ms}\n")) as daemon:
        client, times = daemon.connect(), itertools.count()
        client.call("subscribe", ">", {"every": 1000})
        client.call("tick", "m.a", next(times), [4])
        wait_for(lambda: client.call("tick", "m.a", next(times), [math.nan]) and
                 client.call("get", "m.a")["alarms"])
        client.call("tick", "m.a", next(times), [None])
        assert client.call("get", "m.a")["alarms"] == ["silent"]
        client.call("tick", "m.a", next(times), [4])
        assert [event["on"] for event in client.take("event", 2)] == [True, False]


@pytest.mark.parametrize("word", ["null", "~", "off", "No"])
def test_a_word_for_nothing_in_the_config_names_no_directory(tmp_path, word):
    (tmp_path / "filterd.yaml").write_text(f"data: {word}\nhttp: {word}\nthreads: null\n")
    with Daemon(models_from(tmp_path), config=tmp_path / "filterd.yaml") as daemon:
        assert "storage" not in daemon.connect().call("stats")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["filterd.yaml", "models"]


@pytest.mark.parametrize("word, cause", [("yes", "expected DIR"), ("~/data", "shell")])
def test_a_word_that_is_no_directory_is_refused(tmp_path, word, cause):
    (tmp_path / "filterd.yaml").write_text(f"data: {word}\n")
    daemon = Daemon(models_from(tmp_path), config=tmp_path / "filterd.yaml", wait=False)
    assert daemon.process.wait() == 2 and cause in daemon.log
