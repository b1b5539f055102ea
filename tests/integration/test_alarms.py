"""Alarms that wait and hold, and the features of innovations and states that they read."""
import json

import numpy as np
import pytest

from harness import SECOND, WALK, Daemon, models_from, wait_for

PAIR = """format: 1
fields: [a, b]
state: [x]
signal: {b1: 0.5}
samples: {H: [1, 2], R: {diag: [1, 4]}%s}
prior: {mean: 0, cov: 1}
features:
  za: {innovation: a}
  zb: {innovation: b}
  bias: {innovation: b, ticks: 20}
  noisy: {nis: b, ticks: 20}
outputs: {za: za, zb: zb, bias: bias, noisy: noisy}
"""


@pytest.fixture
def run(filterctl, tmp_path):
    def estimates(model, header, rows, *options):
        (tmp_path / "m.yaml").write_text(model)
        text = "\n".join([header] + [",".join(map(str, row)) for row in rows]) + "\n"
        done = filterctl("run", tmp_path / "m.yaml", "-", *options, stdin=text)
        return [json.loads(line) for line in done.stdout.splitlines()]
    return estimates


def states_of(tmp_path, alarm, ticks):
    """Whether the alarm is on after each (second, y)."""
    model = WALK + f"late: 10s\nalarms: {{hot: {alarm}}}\n"
    with Daemon(models_from(tmp_path, m=model)) as daemon:
        client, states = daemon.connect(), ""
        for t, y in ticks:
            client.call("tick", "m.a", t * SECOND, [y])
            states += str(client.call("stats")["alarms"])
        return states


@pytest.mark.parametrize("alarm, expected", [
    ("y > 80", "01011011110"),
    ("{when: y > 80}", "01011011110"),
    ("{when: y > 80, until: y < 78}", "01111011111"),
    ("{when: y > 80, for: 2s}", "00000000110"),
    ("{when: y > 80, until: y < 78, for: 1s}", "00001001111"),
    ("{when: y > 80, until: y > 85}", "01110011111"),
])
def test_when_until_and_for(tmp_path, alarm, expected):
    values = [70, 81, 79, 81, 90, 70, 81, 81, 81, 81, 79]
    assert states_of(tmp_path, alarm, enumerate(values)) == expected


def test_a_formula_that_reads_nil_changes_nothing(tmp_path):
    values = [0, 100, None, -100, None]
    assert states_of(tmp_path, "{when: nis > 9, for: 2s}", enumerate(values)) == "00011"


def test_a_late_tick_counts_towards_for(tmp_path):
    ticks = [(0, 70), (3, 81), (1, 81), (4, 70), (5, 81), (7, 81), (6, 70)]
    assert states_of(tmp_path, "{when: y > 80, for: 2s}", ticks) == "0010010"


def test_for_lasts_through_a_restart_and_a_reload(tmp_path):
    model = WALK + "alarms: {hot: {when: y > 80, for: 30s}}\n"
    models = models_from(tmp_path, m=model)
    with Daemon(models, data=tmp_path / "data") as daemon:
        daemon.connect().call("tick", "m.a", 0, [81])
    (models / "m.yaml").write_text(model.replace("{hot:", "{cold: y < 0, hot:"))
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        for t, on in (29, 0), (30, 1):
            client.call("tick", "m.a", t * SECOND, [81])
            assert client.call("stats")["alarms"] == on


def test_an_edited_threshold_takes_effect_on_a_quiet_stream(tmp_path):
    def model(limit):
        return WALK + f"alarms: {{hot: y > {limit}, slow: {{when: y > {limit}, for: 1h}}}}\n"

    def turns():
        return [(event["alarm"], event["on"]) for _, (event,) in client.drain()
                if event.get("event") == "alarm"]

    models = models_from(tmp_path, m=model(90))
    with Daemon(models) as daemon:
        client = daemon.connect()
        client.call("subscribe", "m.*")
        client.call("tick", "m.a", 0, [81])
        for limit, expected in (80, [("hot", True)]), (70, []), (85, [("hot", False)]):
            (models / "m.yaml").write_text(model(limit))
            client.call("reload")
            wait_for(lambda: client.call("stats")["alarms"] == (limit < 81), "the sweep")
            assert client.call("get", "m.a")["alarms"] == ["hot"] * (limit < 81)
            assert turns() == expected
        client.call("tick", "m.a", SECOND, [81])
        assert turns() == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_turn_at_a_reload_lasts_through_restarts_and_is_told_once(tmp_path, ending):
    def model(limit):
        return WALK + f"alarms: {{hot: {{when: y > {limit}, until: y < {limit - 10}}}}}\n"

    def turns():
        return [(turn["on"], turn["seq"]) for turn in client.call("alarms")["alarms"]][::-1]

    models = models_from(tmp_path, m=model(90))
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", 0, [81])
        (models / "m.yaml").write_text(model(80))
        client.call("reload")
        assert client.call("get", "m.a")["alarms"] == ["hot"]
        client.call("sync")
        getattr(daemon, ending)()
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", SECOND, [75])  # which would not turn it on, nor turns it off
        assert client.call("get", "m.a")["alarms"] == ["hot"] and turns() == [(True, 1)]
    (models / "m.yaml").write_text(model(90))
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        assert client.call("get", "m.a")["alarms"] == []
        assert turns() == [(True, 1), (False, 2)]
        assert [(event["on"], event["seq"]) for event in client.call("history", "m.a")["events"]
                if event["event"] == "alarm"] == turns()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_alarm_stays_on_through_a_renaming_and_a_restart(tmp_path, ending):
    """The stream then has no estimate, and only a tick or the alarm's removal turns it off."""
    renamed, alarm = WALK.replace("[x]", "[z]"), "alarms: {hot: y > 80}\n"
    models = models_from(tmp_path, m=WALK + alarm)
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        client.call("tick", "m.a", 0, [81])
        (models / "m.yaml").write_text(renamed + alarm)
        client.call("reload")
        assert client.call("get", "m.a")["alarms"] == ["hot"]
        client.call("sync")
        getattr(daemon, ending)()
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        assert client.call("get", "m.a")["alarms"] == ["hot"]
        (models / "m.yaml").write_text(renamed)
        client.call("reload")
        assert client.call("get", "m.a")["alarms"] == []
        assert [turn["on"] for turn in client.call("alarms")["alarms"]] == [False, True]


@pytest.mark.parametrize("angles", ["", "angles: {a: 1e6}\n"], ids=["exact", "nonlinear"])
def test_innovations_are_standardised_channel_by_channel(run, angles):
    y = np.random.default_rng(1).normal(size=(60, 2)).round(3) + 50
    y[[7, 30], 1] = np.nan
    out = run(PAIR % "" + angles, "t,a,b", [(t, *row) for t, row in enumerate(y)])
    mean, variance, z, bias, noisy = 0.0, 1.0, np.zeros(2), 0.0, 1.0
    h, r = np.array([1.0, 2.0]), np.array([1.0, 4.0])
    for t, row in enumerate(y):
        variance += 0.25 * (t > 0)
        read = ~np.isnan(row)
        z[read] = ((row - h * mean) / np.sqrt(h * h * variance + r))[read]
        if read[1]:
            bias, noisy = bias + (z[1] - bias) / 20, noisy + (z[1]**2 - noisy) / 20
        assert list(out[t]["out"].values()) == pytest.approx([*z, bias, noisy], rel=1e-6)
        precision = 1 / variance + (h * h / r)[read].sum()
        mean, variance = (mean / variance + (h * row / r)[read].sum()) / precision, 1 / precision


def test_with_tails_an_innovation_is_a_normal_quantile(run):
    rng = np.random.default_rng(2)
    x = np.cumsum(rng.normal(size=3000) / 2)
    y = np.outer(x, [1, 2]) + rng.standard_t(3, (3000, 2)) * [1, 2]
    out = run(PAIR % ", tails: 3", "t,a,b", [(t, *row) for t, row in enumerate(y)])
    z = np.array([e["out"]["zb"] for e in out])
    assert z.std() == pytest.approx(1, abs=0.05) and abs(z).max() < 4.5


def test_a_gated_spike_shows_whole_but_counts_little(run):
    out = run(PAIR % "" + "gate: {sigmas: 4}\n", "t,a,b", [(0, 0, 0), (1, 0, 1e6)])[-1]
    assert out["flags"] == ["outlier"] and out["out"]["zb"] > 1e5 and out["out"]["za"] == 0
    assert out["out"]["bias"] == 4 / 20


def test_features_follow_a_state(run):
    model = WALK + ("features: {moves: {variance: x, tau: 5}, top: {max: x}}\n"
                    "outputs: {moves: moves, top: top}\n")
    out = run(model, "t,y", enumerate(np.random.default_rng(3).normal(size=30)))
    means, moves = [e["reference"]["mean"][0] for e in out], 0
    for step in np.diff(means):
        moves = moves * np.exp(-1 / 5) + step**2 / 5
    assert out[-1]["out"] == pytest.approx({"moves": moves, "top": max(means)})


@pytest.mark.parametrize("text, message", [
    ("alarms: {hot: {until: y < 1}}", "a `when` among them"),
    ("alarms: {hot: {when: y > 1, until: z < 1}}", "alarms.hot.until"),
    ("alarms: {hot: {when: y > 1, for: soon}}", "alarms.hot.for"),
    ("features: {z: {innovation: x}}", "`x` is not a channel"),
    ("features: {z: {innovation: y, ticks: 0.5}}", "at least 1"),
    ("features: {z: {innovation: y, tau: 5s}}", "ticks"),
])
def test_mistakes_are_named(filterctl, tmp_path, text, message):
    (tmp_path / "m.yaml").write_text(WALK + text + "\n")
    assert message in filterctl("check", tmp_path / "m.yaml", status=1).stderr
