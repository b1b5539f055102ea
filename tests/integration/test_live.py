"""/api/live: a stream as it goes on, in parts like the answer of `history`."""
import math
import random

import pytest

from conftest import EXAMPLES
from harness import SECOND, wait_for
from test_history import feed, series
from web import TEMP, api, web_daemon, write


class Follower:
    def __init__(self, daemon, stream):
        self.daemon, self.stream = daemon, stream
        opening = api(daemon, "live", stream=stream)
        self.parts, self.cursor = opening["parts"], opening["cursor"]
        assert not opening["resumed"]

    def poll(self):
        answer = api(self.daemon, "live", stream=self.stream, cursor=self.cursor)
        assert answer["resumed"]
        self.parts, self.cursor = self.parts + answer["parts"], answer["cursor"]
        return self.parts

    def wait_for_ticks(self, count):
        wait_for(lambda: sum(part["ticks"] for part in self.poll()) == count, f"{count} ticks")

    def events(self):
        return [(event.get("alarm", event["event"]), event.get("on"), event["seq"])
                for part in self.poll() for event in part["events"]]


def test_parts_hold_every_tick_once_and_keep_the_extremes(tmp_path):
    noise = random.Random(1)
    values = [noise.gauss(20, 0.5) for _ in range(30000)]
    values[12345], values[23456] = 77.0, -5.0
    with web_daemon(tmp_path, models={"temp": TEMP + "gate: {sigmas: 6, recover: 5}\n"}) as daemon:
        client, first = daemon.connect(), Follower(daemon, "temp.a")
        feed(client, range(20000), values[:20000], "temp.a")
        second = Follower(daemon, "temp.a")
        feed(client, range(20000, 30000), values[20000:], "temp.a")
        first.wait_for_ticks(30000)
        second.wait_for_ticks(500 + 10000)
        last = client.call("get", "temp.a")
        assert not api(daemon, "live", stream="temp.a", cursor=first.cursor + 1)["resumed"]
    for follower, spikes in (first, [77, -5]), (second, [-5]):
        readings = [series(part, "reading", "c") for part in follower.parts]
        assert all(len(item["t"]) <= 500 for item in readings)
        assert [item["value"][i] for item in readings for i in item.get("outliers", [])] == spikes
        state = series(follower.parts[-1], "state", "level", "reference")
        assert (state["t"][-1], state["value"][-1]) == (last["t"], last["reference"]["mean"][0])


def test_a_stream_that_stays_fast_has_fewer_points_until_it_slows(tmp_path):
    with web_daemon(tmp_path) as daemon:
        follower, total = Follower(daemon, "temp.a"), 0
        for count in 600, 600, 600, 10, 300:
            feed(daemon.connect(), range(total, total + count), range(count), "temp.a")
            follower.wait_for_ticks(total := total + count)
    sizes = [len(series(part, "reading", "c")["t"]) for part in follower.parts]
    assert sizes[1] > 100 and sizes[2] <= 50 and sizes[3:] == [10, 300]


def test_a_fast_feeds_hiccup_is_no_outage(tmp_path):
    with web_daemon(tmp_path) as daemon:
        seconds = [start + i / 1e4 for start in (0, 0.5, 2) for i in range(100)]
        feed(daemon.connect(), seconds, [20] * 300, "temp.a")
        assert Follower(daemon, "temp.a").events() == [("outage", None, 201)]


def test_what_happens_between_ticks_comes_once_and_outlasts_the_reader(tmp_path):
    def model(limit):
        return TEMP + f"alarms: {{hot: level > {limit}, silent: 100ms}}\n"

    with web_daemon(tmp_path, models={"temp": model(50)}) as daemon:
        client = daemon.connect()
        client.call("tick", "temp.a", 0, [20])
        follower = Follower(daemon, "temp.a")
        wait_for(follower.events, "`silent`")
        (tmp_path / "models" / "temp.yaml").write_text(model(10))
        client.call("reload")
        client.call("tick", "temp.a", SECOND, [20])
        follower.wait_for_ticks(2)
        told = [("silent", True, 1), ("reload", None, 1), ("hot", True, 1), ("silent", False, 2)]
        assert follower.events()[:4] == told
        later = Follower(daemon, "temp.a")
        assert [event for event in later.events() if event[1] is not None][:3] == [
            event for event in told if event[1] is not None]
        assert later.parts[0]["events"][0]["at"] == SECOND

        client.call("reset", "temp.a")
        client.call("tick", "temp.a", 2 * SECOND, [20])
        follower.wait_for_ticks(3)
        assert [event for event in follower.events() if "reset" in event] == [("reset", None, 2)]


def test_an_output_that_reads_an_input_has_its_band_at_each_tick(tmp_path):
    with web_daemon(tmp_path, models={"hedge": (EXAMPLES / "hedge.yaml").read_text()}) as daemon:
        write(daemon, *(f"hedge first={2 * (50 + i)},second={50 + i} {i * SECOND}"
                        for i in range(30)))
        (part,) = Follower(daemon, "hedge.default").parts
    ratio, spread = series(part, "state", "ratio", "reference"), series(part, "output", "spread")
    assert spread["sd"] == pytest.approx([(50 + i) * sd for i, sd in enumerate(ratio["sd"])])
    assert all(map(math.isfinite, spread["sd"]))


def test_the_streams_followed_are_bounded_and_mistakes_are_named(tmp_path):
    with web_daemon(tmp_path) as daemon:
        oldest, *_, newest = [Follower(daemon, f"temp.{n}") for n in range(257)]
        assert newest.poll() == []
        assert not api(daemon, "live", stream="temp.0", cursor=oldest.cursor)["resumed"]
        assert api(daemon, "stats")["subscriptions"] == 0
        assert api(daemon, "live", 400)["code"] == "bad_params"
        assert api(daemon, "live", 400, stream="temp.*")["code"] == "bad_name"
        assert api(daemon, "charts", 404, model="tmep")["code"] == "unknown_model"
