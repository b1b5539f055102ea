"""The RPC methods, against a real daemon."""
import json
import math
import random
import socket
import struct
import time

import msgpack
import numpy as np
import pytest

from conftest import CASES
from harness import SECOND, WALK, Daemon, case_ticks, models_from, notification, wait_for

CASE_NAMES = sorted(path.parent.name for path in CASES.glob("*/expected.jsonl"))
PAIR = """format: 1
fields: [a, b]
state: [x]
signal: {b1: 1}
samples: {H: [[1], [1]], R: {diag: [1, 1]}}
prior: diffuse
outputs: {twice: 2 * x}
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    models = models_from(tmp_path_factory.mktemp("rpc"), walk=WALK, pair=PAIR,
                         kept=WALK + "late: 5s\n",
                         hot=WALK + "alarms: {hot: x > 5}\n",
                         quiet=WALK + "alarms: {silent: 100ms}\n",
                         brief=WALK + "expire: 100ms\n")
    with Daemon(models) as running:
        yield running


@pytest.fixture
def client(daemon):
    connected = daemon.connect()
    yield connected
    connected.close()


def column(kind, values):
    return np.asarray(values, dtype=kind).tobytes()


def unpack_rows(params):
    """A packed batch as the maps that a plain subscription gives."""
    _, layout, names, rows = params
    flags = ("waiting diffuse same_time reset outlier shift late gap thinned warming stale "
             "unfamiliar past_horizon out_of_range").split()
    records = struct.iter_unpack(f"<QqII{layout['width']}d", rows)
    for name, (seq, t, bits, engines, *values) in zip(names.splitlines(), records, strict=True):
        values = [None if math.isnan(value) else value for value in values]
        m = layout["channels"]
        estimate = {"stream": name, "seq": seq, "t": t, "model": layout["model"], "y": values[:m],
                    "flags": [flag for i, flag in enumerate(flags) if bits >> i & 1]}
        for bit, engine in enumerate(["reference", "filterformer"]):
            if engines >> bit & 1:
                at = layout[engine]
                n = at["states"]
                part = estimate[engine] = {
                    "mean": values[at["mean"]:][:n],
                    "cov": [values[at["cov"] + i * n:][:n] for i in range(n)],
                    **{key: values[at[key]] for key in ("nis", "loglik", "w2") if key in at}}
                if "innovation" in at:
                    part["innovation"] = values[at["innovation"]:][:m]
        if layout["out"]:
            estimate["out"] = {key: values[offset] for key, offset in layout["out"].items()}
        yield estimate


def by_stream(estimates):
    streams = {}
    for estimate in estimates:
        streams.setdefault(estimate["stream"], []).append(estimate)
    return streams


@pytest.fixture(scope="module")
def case_models(filterctl, tmp_path_factory):
    """Every case's model, two of them with a Filterformer."""
    models = models_from(tmp_path_factory.mktemp("cases"), *CASE_NAMES)
    for case in ("path-volatility", "oscillator"):
        filterctl("train", models / f"{case}.yaml", "--steps", 5, "--force")
    return models


@pytest.fixture(scope="module")
def offline(filterctl, case_models):
    """What `filterctl run` gives for each case, but for the stream's name."""
    return {case: [{**json.loads(line), "stream": None} for line in filterctl(
        "run", case_models / f"{case}.yaml", CASES / case / "ticks.csv").stdout.splitlines()]
        for case in CASE_NAMES}


@pytest.mark.threads
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.heavy
def test_estimates_equal_run_however_ticks_are_split(case_models, offline, threads):
    assert "filterformer" in offline["oscillator"][-1]
    draw = random.Random(threads)
    with Daemon(case_models, threads=threads) as daemon:
        sender, plain, packed = daemon.connect(), daemon.connect(), daemon.connect()
        plain.call("subscribe", ">")
        packed.call("subscribe", ">", {"packed": True})
        ticks = {model["name"]: case_ticks(model["name"], model["fields"])
                 for model in sender.call("models")}

        for t, values in ticks["two-paths"]:
            sender.call("tick", "two-paths.alone", t, values)

        queues = {f"{case}.mixed{k}": list(ticks[case]) for case in ticks for k in range(3)}
        names = [name for name, queue in queues.items() for _ in queue]
        draw.shuffle(names)
        data = b"".join(notification("tick", name, *queues[name].pop(0)) for name in names)
        while data:
            size = draw.choice([1, 2, 7, 100, 5000])
            sender.send(data[:size])
            data = data[size:]

        for case, rows in ticks.items():
            copies = 30 if case == "oscillator" else 2
            times, values = zip(*[row for row in rows for _ in range(copies)])
            counts = sender.call("ticks", [f"{case}.column{k}" for k in range(copies)],
                                 column("<u4", list(range(copies)) * len(rows)),
                                 column("<i8", times), column("<f8", values))
            assert counts == {"accepted": len(times), "duplicate": 0, "refused": 0, "errors": []}

        assert sender.drain() == []
        streams = by_stream(params[0] for _, params in plain.drain())
        assert len(streams) == 1 + 5 * len(ticks) + 28
        for name, estimates in streams.items():
            assert [{**each, "stream": None} for each in estimates] == offline[name.split(".")[0]]
        rows = [row for _, batch in packed.drain() for row in unpack_rows(batch)]
        assert by_stream(rows) == streams


def test_responses_keep_the_order_of_requests(client):
    calls = [("tick", "walk.order", 1, [1]), ("tick", "none.order", 1, [1]), ("sync",),
             ("tick", "pair.order", 1, [1, 2]), ("tick", "walk.order", 0, [1]), ("reload",),
             ("tick", "walk.order", 2, [1]), ("nonsense",), ("get", "walk.order")]
    client.send(b"".join(msgpack.packb([0, i, call[0], call[1:]]) for i, call in enumerate(calls)))
    frames = [client.read() for _ in calls]
    assert [frame[1] for frame in frames] == list(range(len(calls)))
    assert [frame[2] and frame[2]["code"] for frame in frames] == [
        None, "unknown_model", None, None, "late", None, None, "unknown_method", None]
    assert frames[-1][3] == {**frames[-3][3], "ids": {}, "alarms": []}


def test_every_way_to_spell_a_tick(client):
    first = client.call("tick", "pair.spelt", msgpack.Timestamp(5, 7), {"b": 2})
    assert (first["t"], first["y"], first["out"]) == (5 * SECOND + 7, [None, 2], {"twice": 4})
    for values in ([None, 1], [math.nan, True], ["", 1.0], {"a": None, "b": 1}):
        assert client.call("tick", "pair.spelt", 6 * SECOND, values)["y"] == [None, 1]

    before = time.time_ns()
    assert before <= client.call("tick", "pair.spelt", None, [1, 1])["t"] <= time.time_ns()
    ahead = time.time_ns() + 600 * SECOND
    client.send(notification("tick", "pair.spelt", ahead, [1, 1]) +
                msgpack.packb([0, 99, "tick", ["pair.spelt", None, [1, 1]]]))
    assert client.result(99)["t"] == ahead

    name = "walk.<é 温度." + "x" * 200
    assert client.call("tick", name, -SECOND, [1])["stream"] == name


@pytest.mark.parametrize("params, code, cause", [
    (["walk.bad", 1.5, [1]], "bad_time", "float"),
    (["walk.bad", 2**63, [1]], "bad_time", "2262"),
    (["walk.bad", 2**62, [1]], "future", "max_ahead"),
    (["walk.bad", 1, [1, 2]], "bad_values", "has 1 fields"),
    (["walk.bad", 1, ["1"]], "bad_values", "number"),
    (["walk.bad", 1, {"why": 1}], "bad_values", "no field 'why'"),
    (["walk.bad", 1, 1], "bad_values", "array"),
    (["walk.bad", 1, [math.inf]], "infinite", ""),
    (["walk.bad", 1, [1], "id"], "bad_params", "id"),
    (["walk.bad", 1, [1], ["s" * 65, 1]], "bad_params", "64 bytes"),
    (["walk.bad", 1], "bad_params", "[stream, t, values]"),
    (["walk", 1, [1]], "bad_name", "MODEL.KEY"),
    (["walk.*", 1, [1]], "bad_name", "wildcard"),
    (["walk..a", 1, [1]], "bad_name", "empty token"),
    (["walk.a\nb", 1, [1]], "bad_name", "\\x0a"),
    ([b"walk.\xff", 1, [1]], "bad_name", "UTF-8"),
    (["walk." + "é" * 300, 1, [1]], "bad_name", "max_name"),
    (["run.bad", 1, [1]], "unknown_model", "run.yaml"),
])
def test_a_refused_tick_is_reported_and_counted_and_leaves_nothing(client, params, code, cause):
    before = client.call("stats")
    error = client.refusal("tick", *params)
    assert error["code"] == code and cause in error["message"]
    client.notify("tick", *params)
    assert client.take("error") == [error]
    assert client.call("stats")["refusals"][code] == before["refusals"][code] + 2
    assert client.call("streams", "*.bad") == []


def test_streams_that_never_began_leave_their_neighbours_in_place(client):
    names = [f"walk.many.{k}" for k in range(3000)]
    index = column("<u4", range(len(names)))
    for value in (math.inf, 0):
        values = column("<f8", [value, 0, value] * 1000)
        client.call("ticks", names, index, None, values)
    seqs = {row["stream"]: row["seq"] for row in client.call("streams", "walk.many.*")}
    assert [seqs[name] for name in names] == [1, 2, 1] * 1000


def test_ids_ignore_resends_and_outlast_a_reset(client):
    client.call("subscribe", "walk.ids")
    sent = [(1, 1), (2, 2), (2, 2), (3, 1), (0, 3), (4, 3), (5, ["b", 1]), (6, [7, 1]),
            (7, ["b", 1]), (8, 3), (9, None)]
    client.send(b"".join(notification("tick", "walk.ids", t, [0], id) for t, id in sent))
    heard = client.drain()
    assert [params[0]["t"] for kind, params in heard if kind == "estimate"] == [1, 2, 4, 5, 6, 9]
    assert [(params[0]["code"], params[0]["id"]) for kind, params in heard if kind == "error"] == [
        ("late", 3)]

    client.call("reset", "walk.ids")
    assert client.refusal("tick", "walk.ids", 0, [3], 3)["code"] == "duplicate"
    after = client.call("tick", "walk.ids", 0, [3], 4)
    assert (after["seq"], after["flags"]) == (7, ["reset"])
    assert after["reference"]["mean"] == pytest.approx([2])
    assert client.call("get", "walk.ids")["ids"] == {"": 4, "b": 1, "7": 1}


def test_ticks_refuses_single_ticks_and_names_them(client):
    params = [["walk.cols", "none.cols", "pair.cols"], column("<u4", [0, 1, 0, 2, 0]),
              column("<i8", [5, 5, 4, 5, 6]), column("<f8", range(5)), ["feed", 10]]
    counts = client.call("ticks", *params)
    assert (counts["accepted"], counts["refused"]) == (2, 3)
    assert [(error["index"], error["id"], error["code"]) for error in counts["errors"]] == [
        (1, 11, "unknown_model"), (2, 12, "late"), (3, 13, "bad_values")]
    again = client.call("ticks", *params, 1)
    assert (again["accepted"], again["duplicate"], len(again["errors"])) == (0, 3, 1)

    client.notify("ticks", "pair.cols", None, None, column("<f8", [1, 2, math.inf, 4, 5, 6]))
    assert client.take("error")[0]["code"] == "infinite"
    assert client.call("get", "pair.cols")["seq"] == 2


@pytest.mark.parametrize("params", [
    [], ["walk.c", None, None, b"1234567"], [["walk.c", "walk.d"], None, None, bytes(8)],
    [["walk.c"], column("<u4", [1]), None, bytes(8)], [[], b"", bytes(8), bytes(8)],
    ["walk.c", None, bytes(16), bytes(24)], ["pair.c", None, None, bytes(24)], [5, None, None, b""],
    ["walk.c", None, bytes(16), bytes(16), bytes(8)], ["walk.c", None, None, bytes(16), 2**63 - 1],
])
def test_ticks_with_columns_that_disagree_changes_nothing(client, params):
    assert client.refusal("ticks", *params)["code"] in ("bad_params", "bad_values")
    assert client.call("streams", "*.c") == []


def test_patterns_and_unsubscribing(daemon, client):
    names = ["walk.p", "walk.p.1", "walk.p.1.x", "walk.pq", "kept.p"]
    client.call("tick", "walk.p", 0, [0])
    for pattern, matched in {"walk.p": names[:1], "*.p": names[::4], "walk.p.*": names[1:2],
                             "walk.p.>": names[1:3], "walk.*": names[::3], "walk": []}.items():
        number = client.call("subscribe", pattern)
        for name in names:
            client.notify("tick", name, 0, [0])
        assert client.call("unsubscribe", number) is True
        client.notify("tick", names[0], 0, [0])
        assert [params[0]["stream"] for _, params in client.drain()] == matched
    assert client.refusal("unsubscribe", number)["code"] == "unknown_subscription"
    for pattern in ("", "a.>.b", "a*", "a..b"):
        assert client.refusal("subscribe", pattern)["code"] == "bad_name"
    assert "evry" in client.refusal("subscribe", ">", {"evry": 1})["message"]
    assert client.refusal("subscribe", ">", {"from": 0})["code"] == "unsupported"


def test_every_thins_each_stream_and_ends_with_its_latest(client):
    client.call("subscribe", "walk.every.*", {"every": 0.2})
    start = time.monotonic()
    client.send(b"".join(notification("tick", f"walk.every.{t % 2}", t, [0]) for t in range(2000)))
    heard = []
    while sum(estimate["seq"] == 1000 for estimate in heard) < 2:
        heard += client.take("estimate")
    for estimates in by_stream(heard).values():
        assert estimates[0]["seq"] == 1
        assert len(estimates) <= 1 + (time.monotonic() - start) / 0.2


def test_streams_are_listed_by_name_in_pages(client):
    for key in "cab":
        client.notify("tick", f"walk.page.{key}", 7, [3])
    first = client.call("streams", "walk.page.*", {"limit": 2})
    rest = client.call("streams", "walk.page.*", {"after": first[-1]["stream"]})
    assert [row["stream"][-1] for row in first + rest] == ["a", "b", "c"]
    assert (rest[0]["model"], rest[0]["seq"], rest[0]["t"]) == ("walk", 1, 7)
    assert rest[0]["nis"] == pytest.approx(3**2 / 3)
    assert client.refusal("get", "walk.page")["code"] == "unknown_stream"


def test_late_ticks_forecast_and_smooth(client):
    for t in (1, 3, 2):
        last = client.call("tick", "kept.late", t * SECOND, [t])
    assert (last["flags"], last["t"], last["seq"]) == (["late"], 3 * SECOND, 3)

    now, later = client.call("forecast", "kept.late", [0, 2.5])
    assert now["reference"]["mean"] == pytest.approx([17 / 7])
    assert later["t"] == 5.5 * SECOND
    assert later["reference"]["cov"][0] == pytest.approx([13 / 21 + 2.5])
    assert later["reference"]["y"]["cov"][0] == pytest.approx([13 / 21 + 3.5])

    prior = 2 + np.minimum.outer(range(3), range(3))
    expected = prior @ np.linalg.solve(prior + np.eye(3), [1, 2, 3])
    smoothed = client.call("smooth", "kept.late", 10)
    assert [each["reference"]["mean"][0] for each in smoothed] == pytest.approx(expected)

    for call in (["forecast", "kept.late", [-1]], ["forecast", "kept.late", [1e12]],
                 ["forecast", "kept.late"], ["smooth", "kept.late", 0]):
        assert client.refusal(*call)["code"] == "bad_params"


def test_an_alarm_sends_an_event_each_time_it_turns(client):
    client.call("subscribe", "hot.a", {"every": 1000})
    for t, y in enumerate([0, 20, 20, -20, 30]):
        client.notify("tick", "hot.a", t * SECOND, [y])
    assert client.take("event", 3) == [
        {"event": "alarm", "stream": "hot.a", "alarm": "hot", "on": on,
         "seq": t + 1, "t": t * SECOND}
        for t, on in [(1, True), (3, False), (4, True)]]
    assert client.call("get", "hot.a")["alarms"] == ["hot"]
    assert client.call("stats")["alarms"] >= 1


def test_silence_raises_an_alarm_until_the_next_tick(client):
    client.call("subscribe", "quiet.a")
    client.call("tick", "quiet.a", None, [0])
    assert [(e["alarm"], e["on"]) for e in client.take("event")] == [("silent", True)]
    assert client.call("streams", "quiet.a")[0]["alarms"] == ["silent"]
    client.call("tick", "quiet.a", None, [0])
    assert [event["on"] for event in client.take("event", 2)] == [False, True]


def test_an_expired_stream_starts_anew(client):
    client.call("subscribe", "brief.a", {"lifecycle": True})
    client.call("tick", "brief.a", 5, [0], 9)
    assert client.take("event")[0]["event"] == "expired"
    assert client.refusal("get", "brief.a")["code"] == "unknown_stream"
    assert client.call("tick", "brief.a", 1, [0], 1)["seq"] == 1


def test_a_client_that_shuts_its_sending_side_still_gets_its_answers(client):
    client.request("tick", "walk.half", 0, [0])
    client.request("reload")
    client.socket.shutdown(socket.SHUT_WR)
    assert [frame[1] for frame in client.until_closed()] == [1, 2]


def test_a_sender_that_never_reads_loses_no_tick_by_leaving(daemon, client):
    sender = daemon.connect()
    sender.send(b"".join(notification("tick", "walk.gone", t, [0]) for t in range(20000)))
    sender.close()
    wait_for(lambda: [row["seq"] for row in client.call("streams", "walk.gone")] == [20000])
