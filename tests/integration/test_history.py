"""`history`: a stored span of one stream, thinned, with its events."""
import datetime
import json
import math
import random
import shutil
import signal
import struct
import time

import pytest

from harness import SECOND, Daemon, RpcError, freeze, models_from, wait_for
from stored import replace_model, segments
from test_formats import FIXTURES, TOLERANCE, read_estimates
from test_python_client import filterd
from web import api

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


def garble(folder):
    with segments(folder / "data")[0].open("r+b") as segment:
        segment.seek(200)
        segment.write(b"garbled")


def series(answer, kind, name, engine=None):
    (found,) = [item for item in answer["series"]
                if (item["kind"], item["name"], item["engine"]) == (kind, name, engine)]
    return found


def events(answer):
    return [(item["event"], item["t"] // SECOND, *(item[key] for key in ("alarm", "on", "until")
                                                   if key in item)) for item in answer["events"]]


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
          ("reload", 530), ("alarm", 530, "hot", False), ("alarm", 530, "warm", True)]


def test_events_come_at_their_own_times_however_few_the_points(tmp_path):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        eventful(client, tmp_path / "models")
        answer = client.call("history", "m.a", None, None, 10)
        assert events(answer) == EVENTS and answer["alarms"] == []
        assert answer["events"][5]["hash"] == client.call("get", "m.a")["model"]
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
        assert client.call("alarms") == {"total": 0, "alarms": []}
        client.call("subscribe", ">")
        for period in (5, 7, 11):
            feed(client, range(300), [1000 * (-1) ** (n // period) for n in range(300)],
                 f"m.{period}")
        live = sorted(({key: event[key] for key in ("stream", "alarm", "on", "t", "seq")}
                       for method, (event,) in client.drain() if method == "event"),
                      key=lambda turn: (-turn["t"], turn["stream"]))
        assert len(live) > 100
        assert api(daemon, "alarms") == {"total": len(live), "alarms": live[:100]}
        some = [turn for turn in live
                if turn["stream"] == "m.7" and 50 * SECOND <= turn["t"] <= 200 * SECOND]
        answer = {"total": len(some), "alarms": some[:3]}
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
    with serve(tmp_path) as daemon:
        assert daemon.connect().call("history", "m.a", ahead * SECOND)["ticks"] == 1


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


def test_damage_is_an_error_and_not_a_shorter_answer(tmp_path):
    with serve(tmp_path) as daemon:
        client = daemon.connect()
        feed(client, range(100), range(100))
        client.call("sync")
        garble(tmp_path)
        assert "damaged" in api(daemon, "history", 503, stream="m.a")["message"]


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
