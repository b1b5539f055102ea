"""Work that is too long for one turn of the loop gives the right result, and lets ticks pass."""
import json
import random
import struct

import pytest

from harness import SECOND, WALK, Daemon, models_from, notification
from stored import replace_model
from web import api, fetch, web_daemon

MANY = 20_000


def tick_all(client, names, t=0):
    count = len(names)
    result = client.call("ticks", names, struct.pack(f"<{count}I", *range(count)),
                         struct.pack("<q", t) * count, struct.pack(f"<{count}d", *range(count)))
    assert result["accepted"] == count


def wide(states):
    return json.dumps({
        "format": 1, "fields": ["y"], "state": [f"x{i}" for i in range(states)], "history": 500,
        "signal": {"a1": {"diag": [-1] * states}, "b1": {"diag": [1] * states}},
        "samples": {"H": [[1] * states], "R": 0.1}, "prior": "stationary"})


def test_lists_of_many_streams_are_whole_and_in_order(tmp_path):
    names = [f"m.{number}" for number in random.Random(1).sample(range(10**6), MANY)]
    with web_daemon(tmp_path, models={"m": WALK}, stream_metrics=True) as daemon:
        client = daemon.connect()
        tick_all(client, names)
        client.call("subscribe", names[0])
        client.notify("tick", names[0], 0, [0])
        assert [row["stream"] for row in client.call("streams")] == sorted(names)
        assert client.take("estimate")[0]["seq"] == 2
        page = api(daemon, "streams", limit=5000, after=sorted(names)[99])
        assert [row["stream"] for row in page] == sorted(names)[100:5100]
        assert client.call("streams", ">", {"limit": 0}) == []
        worst = api(daemon, "overview", sort="-nis", offset=MANY - 5, limit=3)
        assert [row["name"] for row in worst["streams"]] == names[4:1:-1]
        assert worst["total"] == worst["matched"] == MANY
        assert fetch(daemon, "/metrics").count("filterd_stream_alarms{") == MANY


def test_many_streams_switch_while_they_tick_and_through_a_kill(tmp_path):
    names = [f"m.{number}" for number in range(MANY)]
    models = models_from(tmp_path, m=WALK)
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        tick_all(client, names)
        replace_model(models, WALK.replace("R: 1", "R: 2"))
        client.call("reload")
        # From N(2/3 y, 2/3), with the new noise.
        last = client.call("tick", names[-1], 0, [0])
        assert last["reference"]["mean"] == pytest.approx([(MANY - 1) / 2])
        client.call("sync")
        daemon.kill()
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        assert client.call("get", names[-1])["reference"] == last["reference"]
        second = client.call("tick", names[-2], 0, [0])
        assert second["model"] == last["model"]
        assert second["reference"]["mean"] == pytest.approx([(MANY - 2) / 2])


def test_the_index_of_patterns_agrees_with_matching_each(tmp_path):
    draw = random.Random(2)

    def words(choices, least):
        return draw.choices(choices, k=draw.randint(least, 3))

    def matches(pattern, name):
        if pattern[-1] == ">":
            pattern = pattern[:-1] + ["*"] * max(1, len(name) - len(pattern) + 1)
        return len(name) == len(pattern) and all(
            token in ("*", word) for token, word in zip(pattern, name))

    with Daemon(models_from(tmp_path, a=WALK, b=WALK)) as daemon:
        client, patterns = daemon.connect(), {}
        for step in range(300):
            pattern = words("ab*", 0) + draw.choice([["a"], ["*"], [">"]])
            patterns[client.call("subscribe", ".".join(pattern))] = pattern
            if step % 3 == 2:
                gone = draw.choice(list(patterns))
                client.call("unsubscribe", gone)
                del patterns[gone]
            name = words("ab", 2)
            client.notify("tick", ".".join(name), None, [0])
            assert len(client.drain()) == sum(matches(each, name) for each in patterns.values())


@pytest.mark.threads
def test_a_long_forecast_or_frame_does_not_hold_up_other_clients(tmp_path):
    with Daemon(models_from(tmp_path, wide=wide(16), m=WALK)) as daemon:
        heavy, light = daemon.connect(), daemon.connect()
        light.call("subscribe", "wide.a", {"every": 1000})
        count = 10_000
        times = struct.pack(f"<{count}q", *(i * i * 1000 for i in range(count)))
        request = heavy.request("ticks", "wide.a", None, times, bytes(8 * count), 0)
        light.take("estimate")
        assert light.call("get", "wide.a")["seq"] < count
        assert heavy.result(request)["accepted"] == count

        # A request sees the stream as it was, though later ticks run while it is computed.
        expected = heavy.call("forecast", "wide.a", [1.0])
        request = heavy.request("forecast", "wide.a", [1.0] + [i / 7 for i in range(300)])
        heavy.notify("tick", "wide.a", 1000 * SECOND, [5])
        assert light.call("tick", "m.a", 0, [1])["seq"] == 1
        assert heavy.result(request)[0] == expected[0]


def test_ticks_from_many_sources_share_batches(tmp_path):
    with Daemon(models_from(tmp_path, m=WALK)) as daemon:
        client = daemon.connect()
        rounds = [b"".join(notification("tick", "m.a", 0, [0], [source, number])
                           for source in range(256)) for number in range(21)]
        client.send(rounds[0])
        before = client.call("stats")["batches"]
        client.send(b"".join(each * 2 for each in rounds[1:3]) + b"".join(rounds[3:]))
        stats = client.call("stats")
        assert (stats["ticks"], stats["duplicates"]) == (21 * 256, 2 * 256)
        assert stats["batches"] - before < 20 * 256 / 4


def test_each_of_many_subscriptions_gets_every_estimate_and_event_once(tmp_path):
    """Their number grows past what a stream keeps watches for, falls to none, and grows again."""
    with Daemon(models_from(tmp_path, m=WALK + "alarms: {high: x > 0}\n")) as daemon:
        client, ids, sign = daemon.connect(), [], 1
        client.call("subscribe", "m.a", {"every": 1000})
        client.call("tick", "m.a", 0, [-1])
        client.drain()
        for step, count in enumerate([1, 14, 17, 300, 5, 0, 1, 40], 1):
            ids += [client.call("subscribe", [">", "m.*", "m.a"][i % 3])
                    for i in range(len(ids), count)]
            while len(ids) > count:
                client.call("unsubscribe", ids.pop())
            client.notify("tick", "m.a", step * 100 * SECOND, [sign])
            kinds, sign = [kind for kind, _ in client.drain()], -sign
            assert (kinds.count("estimate"), kinds.count("event")) == (count, count + 1)
