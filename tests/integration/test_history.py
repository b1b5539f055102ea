"""`history`: a stored span of one stream, thinned, with its events."""
import datetime
import json
import math
import random
import shutil
import signal
import socket
import struct
import time

import pytest

from harness import SECOND, Daemon, RpcError, freeze, models_from, wait_for
from stored import FAULTY_DISK, Disk, replace_model, segments
from test_formats import FIXTURES, TOLERANCE, read_estimates
from test_python_client import filterd
from web import api

STEPPED = FAULTY_DISK.with_name("libstepped_clock.so")
MODEL = """format: 1
fields: [y]
state: [x]
signal: {b1: 1}
samples: {H: 1, R: 1}
prior: diffuse
outputs: {twice: 2 * x}
alarms: {hot: x > 50}
"""


def serve(folder, **options):
    return Daemon(models_from(folder, m=MODEL), http="127.0.0.1:0",
                  **{"data": folder / "data", **options})


def feed(client, seconds, values, stream="m.a"):
    times = [round(t * SECOND) for t in seconds]
    result = client.call("ticks", stream, None, struct.pack(f"<{len(times)}q", *times),
                         struct.pack(f"<{len(times)}d", *values))
    assert result["accepted"] == len(times)


def garble(folder, offset=200):
    with segments(folder / "data")[0].open("r+b") as segment:
        segment.seek(offset)
        segment.write(b"garbled")


def series(answer, kind, name, engine=None):
    (found,) = [item for item in answer["series"]
                if (item["kind"], item["name"], item["engine"]) == (kind, name, engine)]
    return found


def events(answer):
    """Each has its place among the ticks, which are dated far from the clock."""
    return [(item["event"], item.get("at", item["t"]) // SECOND,
             *(item[key] for key in ("alarm", "on", "until") if key in item))
            for item in answer["events"]]


def turns(answer, key="events"):
    return [(item["alarm"], item["on"], item["t"]) for item in answer[key] if "alarm" in item]


def heard_turns(client):
    return turns({"events": [event for method, (event,) in client.drain() if method == "event"]})


def test_a_short_span_has_every_live_number_by_every_way_of_asking(tmp_path, filterctl):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(40), range(40), "m.other")
        live = [client.call("tick", "m.a", n * SECOND, [None if n == 12 else math.sin(n)])
                for n in range(40)][10:21]
        answer = client.call("history", "m.a", 10 * SECOND, 20 * SECOND)
        assert (answer["ticks"], answer["from"], answer["to"]) == (11, 10 * SECOND, 20 * SECOND)
        state = series(answer, "state", "x", "reference")
        assert state["t"] == [item["t"] for item in live] and state["resolution"] == 0
        assert state["value"] == [item["reference"]["mean"][0] for item in live]
        assert state["sd"] == [math.sqrt(item["reference"]["cov"][0][0]) for item in live]
        assert series(answer, "reading", "y")["value"] == [item["y"][0] for item in live]
        assert series(answer, "output", "twice")["value"] == [item["out"]["twice"] for item in live]
        assert series(answer, "output", "twice")["sd"] == pytest.approx(
            [2 * sd for sd in state["sd"]])
        assert series(answer, "nis", "", "reference")["value"] == [
            item["reference"]["nis"] for item in live]

        assert api(daemon, "history", stream="m.a", to=20 * SECOND, points="",
                   **{"from": "1970-01-01T01:00:10+01:00"}) == answer
        assert json.loads(filterctl("history", "m.a", "--from", 10 * SECOND, "--to",
                                    "1970-01-01 00:00:20", "--connect", daemon.address).stdout
                          ) == answer
        with filterd.Client(daemon.address) as python:
            assert python.history("m.a", datetime.datetime(1970, 1, 1, 0, 0, 10),
                                  20 * SECOND) == answer


@pytest.mark.parametrize("points", [10, 301])
def test_every_cell_keeps_its_extremes_after_a_restart(tmp_path, points):
    rng = random.Random(points)
    seconds = [*range(-5000, 15000, 2), *range(-4999, 15000, 2)]  # a reset takes the time back
    values = [math.nan if 5000 < n % 10000 < 8000 else rng.gauss(0, 1) for n in range(20000)]
    values[4321], values[4322] = 1234.5, -987.25
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, seconds[:10000], values[:10000])
        client.call("reset", "m.a")
        feed(client, seconds[10000:], values[10000:])
    with serve(tmp_path) as daemon:
        answer = daemon.connect().call("history", "m.a", None, None, points)
    assert answer["ticks"] == 20000
    assert all(points / 4 < len(item["t"]) <= points for item in answer["series"])
    kept = series(answer, "reading", "y")
    assert kept["t"] == sorted(kept["t"])
    assert (kept["t"][0], kept["t"][-1]) == (-5000 * SECOND, 14999 * SECOND)
    sent = {round(t * SECOND): None if math.isnan(y) else y for t, y in zip(seconds, values)}
    assert all(sent[t] == y for t, y in zip(kept["t"], kept["value"], strict=True))

    def extremes(pairs):
        cells = {}
        for t, y in pairs:
            cells.setdefault(t // kept["resolution"], []).extend([] if y is None else [y])
        return {cell: ys and (min(ys), max(ys)) for cell, ys in cells.items()}
    assert extremes(zip(kept["t"], kept["value"])) == extremes(sent.items())
    assert {1234.5, -987.25} <= set(kept["value"])


def eventful(client, models):
    feed(client, range(200), [1000 * (100 <= n < 120) for n in range(200)])
    feed(client, range(500, 520), [0] * 20)
    client.call("reset", "m.a")
    feed(client, range(520, 530), [1000] * 10)
    replace_model(models, MODEL.replace("hot:", "warm:").replace("twice", "double"))
    client.call("reload")
    feed(client, range(530, 540), [1000] * 10)


EVENTS = [("alarm", 100, "hot", True), ("alarm", 123, "hot", False), ("outage", 199, 500 * SECOND),
          ("reset", 520), ("alarm", 520, "hot", True),
          ("alarm", 530, "hot", False), ("reload", 530), ("alarm", 530, "warm", True)]


def test_events_come_at_their_own_times_however_few_the_points(tmp_path):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        began = time.time_ns()
        eventful(client, tmp_path / "models")
        ended = time.time_ns()
        answer = client.call("history", "m.a", None, None, 10)
        assert all(began < answer["events"][i]["t"] < ended for i in (3, 5, 6, 7))
        assert events(answer) == EVENTS and answer["alarms"] == []
        assert answer["events"][6]["hash"] == client.call("get", "m.a")["model"]
        assert series(answer, "output", "twice")["t"][-1] == 529 * SECOND
        assert series(answer, "output", "double")["t"][0] == 530 * SECOND

        amid_alarm = client.call("history", "m.a", 110 * SECOND, 150 * SECOND)
        assert amid_alarm["alarms"] == ["hot"] and events(amid_alarm) == [EVENTS[1]]
        amid_outage = client.call("history", "m.a", 300 * SECOND, 400 * SECOND)
        assert (amid_outage["ticks"], amid_outage["from"], amid_outage["series"]) == (0, None, [])
        assert events(amid_outage) == [EVENTS[2]]


def test_streams_with_like_names_in_one_block_are_told_apart(tmp_path):
    live = {name: [] for name in ("m.aa", "m.m.a", "m.a", "m.b", "m.long.name.a", "m.long.name.b")}
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        for n in range(12):
            replace_model(tmp_path / "models", MODEL.replace("R: 1", f"R: {1 + n // 3}"))
            client.call("reload")
            for place, (name, means) in enumerate(live.items()):
                means += client.call("tick", name, n * SECOND, [n * place])["reference"]["mean"]
        for name, means in live.items():
            assert series(client.call("history", name), "state", "x", "reference")["value"] == means


def test_a_shift_is_an_event_and_a_random_pace_is_no_outage(tmp_path):
    rng = random.Random(3)
    seconds = [0.0, 1.0]
    while len(seconds) < 5000:
        seconds.append(seconds[-1] + rng.expovariate(1))
    gated = MODEL.replace("alarms: {hot: x > 50}", "gate: {sigmas: 4, recover: 5}")
    with Daemon(models_from(tmp_path, m=gated), data=tmp_path / "data") as daemon:
        client = daemon.connect()
        feed(client, seconds, [0] * 5000)
        live = [client.call("tick", "m.a", round((seconds[-1] + n) * SECOND), [1000])
                for n in range(1, 20)]
        shifts = [{"event": "shift", "t": item["t"], "seq": item["seq"]}
                  for item in live if "shift" in item["flags"]]
        assert shifts and client.call("history", "m.a")["events"] == shifts


def test_events_past_the_limit_are_counted(tmp_path):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(10050), [1000, -1000] * 5025)
        answer = client.call("history", "m.a")
        assert (len(answer["events"]), answer["events_omitted"]) == (10000, 50)


def test_past_alarms_are_the_live_ones_newest_first(tmp_path, filterctl):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        assert client.call("alarms") == {"total": 0, "alarms": [], "missing": []}
        client.call("subscribe", ">")
        for period in (5, 7, 11):
            feed(client, range(300), [1000 * (-1) ** (n // period) for n in range(300)],
                 f"m.{period}")
        live = sorted(({key: event[key] for key in ("stream", "alarm", "on", "t", "seq")}
                       for method, (event,) in client.drain() if method == "event"),
                      key=lambda turn: (-turn["t"], turn["stream"]))
        assert len(live) > 100
        assert api(daemon, "alarms") == {"total": len(live), "alarms": live[:100], "missing": []}
        some = [turn for turn in live
                if turn["stream"] == "m.7" and 50 * SECOND <= turn["t"] <= 200 * SECOND]
        answer = {"total": len(some), "alarms": some[:3], "missing": []}
        assert client.call("alarms", "*.7", 50 * SECOND, 200 * SECOND, 3) == answer
        with filterd.Client(daemon.address) as python:
            assert python.alarms("m.7", 50 * SECOND, 200 * SECOND, 3) == answer
        assert json.loads(filterctl("alarms", "--limit", 2, "--connect", daemon.address).stdout
                          )["alarms"] == live[:2]
        assert client.refusal("alarms", ">.a")["code"] == "bad_name"
        assert api(daemon, "alarms", 400, limit=1001)["code"] == "bad_params"


def test_requests_past_the_limit_are_refused(tmp_path):
    with serve(tmp_path) as daemon:
        clients = [daemon.connect() for _ in range(17)]
        feed(clients[0], range(10), range(10))
        for client in clients:
            client.call("stats")
        freeze(daemon.process)  # so that it reads them all in one turn
        requests = [client.request("history", "m.a") for client in clients]
        daemon.process.send_signal(signal.SIGCONT)
        outcomes = []
        for client, request in zip(clients, requests):
            try:
                outcomes.append(client.result(request)["ticks"])
            except RpcError as error:
                outcomes.append("open already" in str(error) and "refused")
        assert (outcomes.count(10), outcomes.count("refused")) == (16, 1)
        assert clients[0].call("history", "m.a")["ticks"] == 10


def test_a_time_ago_counts_from_the_clock(tmp_path, filterctl):
    with serve(tmp_path) as daemon:
        now = int(time.time())
        feed(daemon.connect(), [now - 7200, now - 1800, now], [1, 2, 3])
        printed = filterctl("history", "m.a", "--from", "-1h", "--connect", daemon.address).stdout
        assert series(json.loads(printed), "reading", "y")["value"] == [2, 3]


def test_a_recent_span_needs_no_journal_from_before_a_checkpoint(tmp_path):
    with serve(tmp_path, max_ahead="1ms") as daemon:
        feed(daemon.connect(), range(100), [1000] * 100)
    with serve(tmp_path, max_ahead="1ms") as daemon:
        client = daemon.connect()
        stop = time.time_ns()
        wait_for(lambda: time.time_ns() > stop + SECOND // 100)
        live = client.call("tick", "m.a", None, [1001])
        assert client.call("history", "m.a", 0)["ticks"] == 101
        garble(tmp_path)
        answer = client.call("history", "m.a", live["t"])
        assert series(answer, "state", "x", "reference")["value"] == live["reference"]["mean"]
        assert answer["alarms"] == ["hot"]


def test_a_tick_dated_ahead_is_found_before_a_checkpoint(tmp_path):
    ahead = int(time.time()) + 1800
    with serve(tmp_path) as daemon:
        feed(daemon.connect(), [ahead], [1])
    with serve(tmp_path, max_ahead="1ms") as daemon:
        assert daemon.connect().call("history", "m.a", ahead * SECOND)["ticks"] == 1


def test_a_span_knows_what_came_before_its_checkpoint(tmp_path):
    now = int(time.time())
    with serve(tmp_path, max_ahead="1ms") as daemon:
        feed(daemon.connect(), range(now - 4000, now - 1000), [1000] * 3000)
    with serve(tmp_path, max_ahead="1ms") as daemon:
        client = daemon.connect()
        since = time.time_ns() + SECOND // 100
        wait_for(lambda: time.time_ns() > since)
        empty = client.call("history", "m.a", since)
        assert (empty["ticks"], empty["alarms"]) == (0, ["hot"])
        live = client.call("tick", "m.a", None, [1000])
        assert events(client.call("history", "m.a", since)) == [("outage", now - 1001, live["t"])]


def test_an_outage_that_has_not_ended_is_listed(tmp_path):
    (tmp_path / "step").symlink_to("-600")
    clock = {**Disk(tmp_path).env, "LD_PRELOAD": str(STEPPED), "STEPPED_CLOCK": tmp_path / "step"}
    then = int(time.time()) - 600
    with serve(tmp_path, env=clock) as daemon:
        client = daemon.connect()
        feed(client, range(then - 100, then), [0] * 100)
        feed(client, range(then - 3600, then + 1, 600), [0] * 7, "m.slow")
        assert client.call("history", "m.a")["events"] == []
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(then - 100, then), [0] * 100, "m.delayed")
        for since in None, "-1min":
            assert events(client.call("history", "m.a", since)) == [("outage", then - 1, None)]
        assert client.call("history", "m.a", None, (then - 50) * SECOND)["events"] == []
        for sound in "m.slow", "m.delayed":
            assert client.call("history", sound)["events"] == []


def test_turns_that_no_tick_made_are_kept_as_they_were_heard(tmp_path):
    silent = MODEL.replace("x > 50}", "x > 50, silent: 50ms}")
    models = models_from(tmp_path, m=silent)
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("subscribe", ">")
        for _ in range(2):
            client.call("tick", "m.a", None, [40])
            wait_for(lambda: client.call("streams")[0]["alarms"] == ["silent"])
        replace_model(models, silent.replace("x > 50", "x > 30"))
        client.call("reload")
        assert client.call("streams")[0]["alarms"] == ["silent", "hot"]
        heard = heard_turns(client)
        assert [turn[:2] for turn in heard] == [("silent", True), ("silent", False),
                                                ("silent", True), ("hot", True)]
        assert turns(client.call("history", "m.a")) == heard
        assert turns(client.call("alarms"), "alarms") == heard[::-1]
        client.call("sync")
        daemon.kill()
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        assert client.call("streams")[0]["alarms"] == ["silent", "hot"]
        assert sorted(client.call("history", "m.a", time.time_ns())["alarms"]) == ["hot", "silent"]
        assert client.call("history", "m.a", heard[1][2] + 1, heard[1][2] + 2)["alarms"] == []
        live = client.call("tick", "m.a", None, [40])
        assert turns(client.call("history", "m.a", None, live["t"])) == [
            *heard, ("silent", False, live["t"])]


def test_a_misdated_tick_that_was_taken_back_is_left_out(tmp_path):
    now = int(time.time())
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(now - 30000, now - 10, 10), [*[1] * 2998, 7])
        client.call("sync")
        client.call("tick", "m.a", (now + 100) * SECOND, [9999])
        assert 9999 in series(client.call("history", "m.a"), "reading", "y")["value"]
        feed(client, [now - 10], [1])
        just_before = client.call("history", "m.a", (now - 99) * SECOND, (now - 15) * SECOND)
        assert just_before["events"] == []
        answer = client.call("history", "m.a", None, None, 10)
        assert (answer["ticks"], answer["to"]) == (3000, (now - 10) * SECOND)
        assert max(series(answer, "reading", "y")["value"]) == 7
        assert [(item["event"], item["ticks"]) for item in answer["events"]] == [("taken_back", 1)]
        assert client.call("history", "m.a", (now + 50) * SECOND)["ticks"] == 0


def test_a_late_reading_is_at_its_own_time(tmp_path):
    with Daemon(models_from(tmp_path, m=MODEL + "late: 10s\n"), data=tmp_path / "data") as daemon:
        client = daemon.connect()
        feed(client, [1, 2, 4, 5], [1, 2, 4, 5])
        live = client.call("tick", "m.a", 3 * SECOND, [3])
        answer = client.call("history", "m.a")
        readings = series(answer, "reading", "y")
        assert readings["value"] == [1, 2, 3, 4, 5] == [t / SECOND for t in readings["t"]]
        assert series(answer, "state", "x", "reference")["value"][-1:] == live["reference"]["mean"]
        assert client.call("history", "m.a", 3 * SECOND, 3 * SECOND)["ticks"] == 1


def test_outliers_go_by_channel_and_outputs_have_bands_and_what_was_learned(tmp_path):
    model = MODEL.replace("[y]", "[y, z]").replace(
        "{H: 1, R: 1}", "{H: [[1], [1]], R: {diag: [noise, 1]}}"
    ) + "params: {noise: {value: 1, adapt: 50}}\ngate: {sigmas: 6}\n"
    rng = random.Random(1)
    with Daemon(models_from(tmp_path, m=model), data=tmp_path / "data") as daemon:
        client = daemon.connect()
        live = [client.call("tick", "m.a", n * SECOND, [rng.gauss(0, 2), 500 * (n == 70)])
                for n in range(100)]
        answer = client.call("history", "m.a")
    assert series(answer, "reading", "z")["outliers"] == [70]
    assert "outliers" not in series(answer, "reading", "y")
    learned = series(answer, "output", "noise")["value"]
    assert learned == [item["out"]["noise"] for item in live] and learned[-1] != 1
    assert series(answer, "output", "twice")["sd"] == pytest.approx(
        [2 * math.sqrt(item["reference"]["cov"][0][0]) for item in live])


def test_refusals_name_their_cause(tmp_path):
    with serve(tmp_path, data=None) as daemon:
        refusal = api(daemon, "history", 400, stream="m.a")
        assert refusal["code"] == "unsupported" and "--data" in refusal["message"]
        assert daemon.connect().refusal("history", "m.a") == refusal
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        assert client.refusal("history", "m.a")["code"] == "unknown_stream"
        feed(client, [1], [1])
        for params, code in [((), "bad_params"), (("m.*",), "bad_name"),
                             (("m." + "a" * 600,), "bad_name"), (("m.b",), "unknown_stream"),
                             (("m.a", 2, 1), "bad_time"), (("m.a", "3/4/2026"), "bad_time"),
                             (("m.a", None, "22:00"), "bad_time"), (("m.a", 1.5), "bad_time"),
                             (("m.a", None, None, 9), "bad_params"),
                             (("m.a", None, None, 10001), "bad_params")]:
            assert client.refusal("history", *params)["code"] == code, params
        assert api(daemon, "history", 400)["code"] == "bad_params"
        assert api(daemon, "history", 400, stream="m.a", points=5)["code"] == "bad_params"
        assert "`to`" in api(daemon, "history", 400, stream="m.a", to="soon")["message"]
        assert client.call("history", "m.a")["ticks"] == 1


def test_a_wide_stream_is_told_how_many_points_it_may_have(tmp_path):
    outputs = ", ".join(f"o{i}: x + {i}" for i in range(50))
    wide = MODEL.replace("twice: 2 * x", outputs)
    with Daemon(models_from(tmp_path, m=wide), data=tmp_path / "data") as daemon:
        client = daemon.connect()
        feed(client, [1], [1])
        assert "at most 9433 points" in client.refusal("history", "m.a", 0, None, 10000)["message"]
        assert len(client.call("history", "m.a", 0, None, 9433)["series"]) == 53


def test_damage_leaves_what_is_whole_and_is_named(tmp_path):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        ends, moments = [], []
        for first in 0, 100, 200:
            moments.append(time.time_ns())
            feed(client, range(first, first + 100), [1000 * (n % 100 == 50) for n in range(100)])
            ends.append(client.call("sync")["cursor"])
        moments.append(time.time_ns())
    shutil.rmtree(tmp_path / "data" / "index")
    (tmp_path / "data" / "index").touch()
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(300, 400), range(100))
        whole = client.call("history", "m.a")
        garble(tmp_path, ends[0] + 100)
        answer = api(daemon, "history", stream="m.a")
        (lost,) = answer["missing"]
        assert moments[0] < lost["from"] < moments[1] < moments[2] < lost["to"] < moments[3]
        assert f"damaged at byte {ends[0]}" in lost["cause"] and whole["missing"] == []
        assert series(answer, "reading", "y")["t"] == [
            n * SECOND for n in range(400) if n // 100 != 1]
        assert answer["seq"] == 400  # from the checkpoint on, all is as it was live
        for kept in slice(100), slice(-100, None):
            assert (series(answer, "state", "x", "reference")["value"][kept] ==
                    series(whole, "state", "x", "reference")["value"][kept])
        past = client.call("alarms", ">", None, 299 * SECOND)
        assert (past["total"], len(past["missing"])) == (4, 1)

        (stored,) = (tmp_path / "data" / "models").iterdir()
        stored.write_bytes(stored.read_bytes()[:-1])
        assert stored.name in client.call("history", "m.a")["missing"][0]["cause"]


def test_the_reading_ends_with_the_span(tmp_path):
    """A reading that went on would meet the damaged model."""
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        for first in 0, 100:
            feed(client, range(first, first + 100), range(100))
            client.call("sync")
        replace_model(tmp_path / "models", MODEL.replace("R: 1", "R: 2"))
        client.call("reload")
        latest = client.call("tick", "m.a", 200 * SECOND, [1])["model"]
        client.call("sync")
        (tmp_path / "data" / "models" / f"{latest}.model").write_text("garbled")
        assert client.call("history", "m.a", None, 99 * SECOND)["missing"] == []
        assert client.call("history", "m.a", None, 200 * SECOND)["missing"] != []


def test_what_a_full_disk_has_not_taken_is_missing(tmp_path):
    disk = Disk(tmp_path)
    with serve(tmp_path, env=disk.env) as daemon:
        client = daemon.connect()
        feed(client, range(100), range(100))
        client.call("sync")
        disk.set("full")
        feed(client, [100], [1])
        answer = client.call("history", "m.a")
        assert (answer["ticks"], answer["missing"][0]["to"]) == (100, None)
        disk.set("full", False)
        wait_for(lambda: client.call("history", "m.a")["ticks"] == 101)


def test_an_http_client_that_leaves_ends_its_request(tmp_path):
    disk = Disk(tmp_path)
    with serve(tmp_path, env=disk.env) as daemon:
        client = daemon.connect()
        client.call("sync")  # the model is stored
        disk.set("stuck")
        feed(client, [1], [1])
        client.request("sync")  # the writer waits in it, and so a request does for the next block
        client = daemon.connect()
        wait_for(lambda: not client.call("stats")["storage"]["queued_bytes"])
        feed(client, [2], [1])
        with socket.create_connection(daemon.addresses["http"]) as browser:
            browser.sendall(b"GET /api/history?stream=m.a HTTP/1.1\r\nHost: localhost\r\n\r\n")
            wait_for(lambda: client.call("stats")["storage"]["replays"] == 1)
        wait_for(lambda: client.call("stats")["storage"]["replays"] == 0)
        disk.set("stuck", False)


def test_clients_may_leave_and_the_daemon_stop_amid_requests(tmp_path):
    with serve(tmp_path) as daemon:
        feed(daemon.connect(), range(30000), [0] * 30000)
        clients = [daemon.connect() for _ in range(24)]
        for client in clients:
            client.request("history", "m.a")
        for client in clients[::2]:
            client.close()
        assert daemon.connect().call("stats")["ticks"] == 30000


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_old_data_directory_has_its_history(fixture, tmp_path):
    stored = sorted((item for item in read_estimates(fixture / "stored.jsonl")
                     if item["stream"] == "m.a"), key=lambda item: item["t"])
    with Daemon(fixture / "models", data=shutil.copytree(fixture / "data", tmp_path / "data")) as d:
        answer = d.connect().call("history", "m.a")
    assert series(answer, "reading", "y")["t"] == [item["t"] for item in stored]
    for engine in ("reference", "filterformer"):
        assert series(answer, "state", "x", engine)["value"] == pytest.approx(
            [item[engine]["mean"][0] for item in stored], abs=TOLERANCE)
    assert series(answer, "denoised", "y", "variational")["value"] == pytest.approx(
        [item["variational"]["denoised"]["mean"][0] for item in stored], abs=TOLERANCE)
