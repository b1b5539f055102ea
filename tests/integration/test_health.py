"""What the daemon says of its streams' health and of the ticks that it refused."""
import random
import time

import numpy as np

from harness import SECOND, wait_for
from test_bad_days import Clock
from web import TEMP, api, fetch, metrics, web_daemon, write


def healths(daemon, **query):
    rows = api(daemon, "overview", limit=1000, **query)["streams"]
    return {row["name"].removeprefix("temp."): row["health"] for row in rows}


def test_health_names_what_is_wrong_and_forgets_a_model_that_was_mended(tmp_path):
    noise, gated = random.Random(1), TEMP + "gate: {sigmas: 4, recover: 5}\n"
    sensors = {"ok": lambda i: noise.gauss(20, 0.5), "cautious": lambda i: 20.0,
               "gated": lambda i: noise.gauss(90 if i % 4 else 20, 0.5),
               "no_readings": lambda i: noise.gauss(20, 0.5) if i < 40 else None,
               "surprised": lambda i: 20.0 + 1.2 * (-1)**i, "refused": lambda i: 20.0}
    with web_daemon(tmp_path, models={"temp": gated}) as daemon:
        rpc = daemon.connect()
        for name, sensor in sensors.items():
            for i in range(60):
                rpc.call("tick", f"temp.{name}", i * SECOND, [sensor(i)])
        write(daemon, *(f"temp,n=refused c=1 {i * SECOND + 1}" for i in range(3)), status=400)
        assert healths(daemon) == {name: name for name in sensors}
        assert list(healths(daemon, health="trouble", sort="health")) == [
            "refused", "no_readings", "gated", "surprised"]
        assert "health must be" in api(daemon, "overview", 400, health="fine")["message"]

        (tmp_path / "models" / "temp.yaml").write_text(gated.replace("0.25", "1.5"))
        rpc.call("reload")
        assert healths(daemon)["surprised"] == "unscored" and rpc.call("models")[0]["nis"] is None
        for name in ("surprised", "refused", "no_readings"):
            for i in range(60, 80):
                rpc.call("tick", f"temp.{name}", i * SECOND, [sensors["surprised"](i)])
            assert healths(daemon)[name] == "ok"


def test_sound_streams_stay_sound_after_a_restart(tmp_path):
    noise, count = np.random.default_rng(2), 5001

    def feed(seconds):
        """Returns how many streams are in trouble, cautious and ok."""
        for i in seconds:
            rpc.call("ticks", [f"temp.{n}" for n in range(count)],
                     np.arange(count, dtype="<u4").tobytes(), np.full(count, i * SECOND).tobytes(),
                     noise.normal(20, 0.5, count).tobytes())
        return [api(daemon, "overview", health=health)["matched"]
                for health in ("trouble", "cautious", "ok")]

    with web_daemon(tmp_path, data=tmp_path / "data") as daemon:
        rpc = daemon.connect()
        assert feed(range(30)) == [0, 0, count]
    with web_daemon(tmp_path, data=tmp_path / "data") as daemon:
        rpc = daemon.connect()
        assert feed([30])[:2] == [0, 0]
        assert feed(range(31, 50)) == [0, 0, count]


def test_quiet_goes_by_each_streams_pace_also_after_a_restart(tmp_path):
    clock, now = Clock(tmp_path), time.time_ns()
    options = {"models": {"temp": TEMP + "alarms: {silent: 1d}\n"}, "data": tmp_path / "data"}
    with web_daemon(tmp_path, **options) as daemon:
        write(daemon, *(f"temp,n={name} c=1 {end - back * pace * SECOND}" for back in (2, 1, 0)
                        for name, pace, end in [("fast", 1, now), ("hourly", 3600, now),
                                                ("recording", 3600, now // 2)]))
    with web_daemon(tmp_path, env=clock.env, **options) as daemon:
        for seconds, quiet in [(0, []), (600, ["fast", "recording"]),
                               (4 * 3600, ["fast", "hourly", "recording"])]:
            clock.set(seconds)
            assert list(healths(daemon, health="quiet")) == quiet


def test_a_silent_sensor_whose_feed_goes_on_has_no_readings(tmp_path):
    with web_daemon(tmp_path, models={"temp": TEMP + "alarms: {silent: 50ms}\n"}) as daemon:
        rpc = daemon.connect()
        rpc.call("tick", "temp.a", 0, [20])
        wait_for(lambda: healths(daemon) == {"a": "quiet"}, "`silent`")
        rpc.call("tick", "temp.a", SECOND, [None])
        assert healths(daemon) == {"a": "no_readings"}


def test_every_refusal_counts_for_its_model_and_is_listed_with_its_cause(tmp_path, filterctl):
    with web_daemon(tmp_path) as daemon:
        write(daemon, f"temp,n=a c=1 {9 * SECOND}", f"temp,n=a c=1 {SECOND}", 'temp,n=b c="off"',
              "temp,n=b f=70", "tmep c=1", "nonsense", status=400)
        fetch(daemon, "/ticks", b'{"stream": "temp.c", "c": "warm"}\n', status=400)
        assert metrics(daemon)['model_refused_total{model="temp"}'] == 4
        rows = api(daemon, "stats")["recent_refusals"]
        assert {(row["name"], row["code"], row["count"]) for row in rows} == {
            ("temp.a", "late", 1), ("temp.b", "bad_values", 2), ("tmep", "unknown_model", 1),
            (None, "bad_line", 1), ("temp.c", "bad_values", 1)}
        assert rows[0]["name"] == "temp.c"
        shown = filterctl("status", "--connect", daemon.address).stdout
        assert "no model takes the measurement 'tmep'" in shown

        write(daemon, *(f"other{n} c=1" for n in range(100)), status=400)
        assert {row["name"] for row in api(daemon, "stats")["recent_refusals"]} == {
            f"other{n}" for n in range(68, 100)}


def test_search_takes_what_people_type(tmp_path):
    with web_daemon(tmp_path) as daemon:
        write(daemon, "temp,n=s4170 c=1", "temp,n=10.0.0.7 c=1", r"temp,n=boiler\ room c=1")
        for search, start in {"s417 ": "s4170", "*S417*": "s4170", "temp.s*": "s4170",
                              "10.0.0.7": "10%", "10%2E0": "10%", "boiler room": "boiler"}.items():
            (found,) = healths(daemon, search=search)
            assert found.startswith(start)
