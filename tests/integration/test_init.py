"""`filterctl init`, on known systems and real recordings."""
import csv
import json
import os
import re
import shlex
import subprocess

import numpy as np
import pytest

from conftest import EXAMPLES, FILTERCTL, ROOT
from harness import Daemon
from test_fit import NILE, REPORTS, as_csv


def init_then_run(filterctl, recording, tmp_path, *flags):
    """Runs init, then the command that it suggests. Returns init's output."""
    said = filterctl("init", recording, "-o", tmp_path / "my model.yaml", *flags).stdout
    command = shlex.split(said.splitlines()[-1])
    assert command[:2] == ["filterctl", "run"]
    assert len(filterctl(*command[1:]).stdout.splitlines()) > 20
    return said


def known_system(kind, random, n=1500):
    steps, noise = random.normal(size=(2, n))
    if kind == "a trend":
        return np.cumsum(np.cumsum(0.2 * steps)) + noise
    if kind == "a wandering level and a season of period 12":
        return np.cumsum(0.3 * steps) + 3 * np.sin(np.arange(n) * np.pi / 6) + noise
    if kind == "a wandering level":
        return np.cumsum(steps) + noise
    x, recent = np.zeros(n), 1.0
    for i in range(1, n):
        if kind == "a mean-reverting level":
            x[i] = 0.6 * x[i - 1] + steps[i]
        else:
            x[i] = x[i - 1] + (0.1 + 0.9 * recent)**0.5 * steps[i]
            recent = 0.6 * recent + 0.4 * (x[i] - x[i - 1])**2
    return 50 + x + 0.1 * noise


@pytest.mark.parametrize("kind", ["a mean-reverting level"] + [
    pytest.param(kind, marks=pytest.mark.heavy) for kind in (
        "a wandering level", "a trend", "a level with path-dependent volatility",
        "a wandering level and a season of period 12")])
def test_init_finds_the_kind_of_a_known_system(filterctl, tmp_path, kind):
    y = known_system(kind, np.random.default_rng(4))
    (tmp_path / "y.csv").write_text(as_csv("t,y", range(len(y)), y))
    assert init_then_run(filterctl, tmp_path / "y.csv", tmp_path).startswith(f"y: {kind}\n")


@pytest.mark.threads
def test_init_names_fields_after_any_header(filterctl, tmp_path):
    names = ["Flow (m\u00b3/s)", "2nd", "pi", "\u6e29\u5ea6's", "\u6e7f\u5ea6", "min", "still"]
    walks = np.cumsum(np.random.default_rng(5).normal(size=(6, 40)), axis=1)
    (tmp_path / "y.csv").write_text(as_csv(",".join(["at", *names]), range(40), *walks, [7] * 40))
    said = init_then_run(filterctl, tmp_path / "y.csv", tmp_path, "--time", "at")
    assert "still: left out, as it is constant, always 7" in said
    assert "fields: [Flow_m_s, _2nd, pi_, s, value, min" in (tmp_path / "my model.yaml").read_text()


@pytest.mark.parametrize("text, cause", [
    (as_csv("t,y", range(50), [3.5] * 50), "it is constant, always 3.5"),
    (as_csv("t,y", range(5), range(5)), "too few rows"),
    (as_csv("t,y", [37 * i % 50 for i in range(50)], range(50)), "oldest first"),
    (as_csv("t,y", range(50), ["on"] * 50), "no column but the time holds numbers"),
], ids=["constant", "short", "shuffled", "text"])
def test_init_says_plainly_why_it_cannot(filterctl, tmp_path, text, cause):
    assert cause in filterctl("init", "-", "-o", tmp_path / "m.yaml", stdin=text, status=1).stderr
    assert not (tmp_path / "m.yaml").exists()


def test_init_keeps_an_existing_model(filterctl, tmp_path):
    (tmp_path / "m.yaml").write_text("mine")
    assert "--force" in filterctl("init", NILE, "-o", tmp_path / "m.yaml", status=1).stderr
    assert (tmp_path / "m.yaml").read_text() == "mine"


@pytest.mark.heavy
def test_init_finds_the_trend_and_year_of_co2(filterctl, tmp_path):
    said = init_then_run(filterctl, EXAMPLES / "data" / "co2.csv", tmp_path)
    assert said.startswith("co2: a trend and a yearly season\n")


@pytest.mark.heavy
def test_init_finds_the_volatility_of_trades(filterctl, real_data, tmp_path):
    said = init_then_run(filterctl, real_data / "btc_trades.csv", tmp_path)
    assert said.startswith("price: a level with path-dependent volatility\n")
    assert "gate:" not in (tmp_path / "my model.yaml").read_text()


@pytest.mark.heavy
@pytest.mark.parametrize("name", [
    "ambient_temperature_system_failure.csv", "kfas/walk.csv", "mote_outdoor.txt", "nile.csv",
    "machine_temperature_system_failure.csv", "oil_futures.csv", "skab_valve.csv",
    "speed_t4013.csv", "wti-daily.csv"])
def test_init_then_run_needs_no_flag_on_the_start_of(filterctl, real_data, tmp_path, name):
    lines = (real_data / name).read_bytes().splitlines(keepends=True)
    (tmp_path / "start.csv").write_bytes(b"".join(lines[:150]))
    assert "Wrote" in init_then_run(filterctl, tmp_path / "start.csv", tmp_path)


def estimates(filterctl, model, recording):
    return [json.loads(line) for line in filterctl("run", model, recording).stdout.splitlines()]


@pytest.mark.heavy
def test_init_does_not_pin_a_level_that_only_rests(filterctl, tmp_path):
    """The level moves early on, and lies at its mean through all the held-out readings."""
    random = np.random.default_rng(6)
    level = np.interp(np.arange(1500), [0, 300, 700, 1000], [0, 1.5, -1.5, 0])
    y = level + known_system("a mean-reverting level", random)
    (tmp_path / "y.csv").write_text(as_csv("t,y", range(1500), y))
    said = init_then_run(filterctl, tmp_path / "y.csv", tmp_path)
    assert said.startswith("y: a level with passing swings\n")


@pytest.mark.heavy
@pytest.mark.parametrize("rows", [7000, 10000])
def test_init_lets_a_price_move_on(filterctl, real_data, tmp_path, rows):
    lines = (real_data / "bac_trades.csv").read_text().splitlines()[:rows + 1]
    filterctl("init", "-", "-o", tmp_path / "m.yaml", stdin="\n".join(lines))
    (tmp_path / "later.csv").write_text(as_csv("t,price", range(0, 600, 5), [14.5] * 120))
    last = estimates(filterctl, tmp_path / "m.yaml", tmp_path / "later.csv")[-1]["reference"]
    assert abs(last["innovation"][0]) < 0.005


def init_model(filterctl, tmp_path, text, *flags):
    """Returns what init says, and the model that it writes to m.yaml."""
    said = filterctl("init", "-", "-o", tmp_path / "m.yaml", "--force", *flags, stdin=text).stdout
    return said, (tmp_path / "m.yaml").read_text()


def param(model, name):
    return float(re.search(rf"\n  {name}: {{value: ([^,]+)", model)[1])


def section(model, key):
    """The indented lines under a key."""
    return re.search(rf"\n{key}:.*\n((  .*\n)*)", model)[1]


def evaluate(filterctl, tmp_path, text, *flags):
    return json.loads(filterctl("eval", tmp_path / "m.yaml", "-", "--json", *flags,
                                stdin=text).stdout)


def test_init_names_spikes_and_gates_them(filterctl, tmp_path):
    recording = REPORTS / "spikes-in-init" / "in.csv"
    said, model = init_model(filterctl, tmp_path, recording.read_text())
    assert "2 spikes, on lines 13 and 31" in said and "gate:" in model
    assert param(model, "noise") == pytest.approx(0.034, abs=0.001)
    assert param(model, "drift") == pytest.approx(0.044, abs=0.001)
    assert section(model, "resolution") == "  y: 0.01\n"
    last = estimates(filterctl, tmp_path / "m.yaml", recording)[-1]
    assert last["reference"]["mean"] == pytest.approx([17.992], abs=0.001)


@pytest.mark.heavy
@pytest.mark.parametrize("spikes", [[], [0], [50, 51, 52], [199]])
def test_init_is_not_misled_by_spikes_anywhere(filterctl, tmp_path, spikes):
    y = known_system("a wandering level", np.random.default_rng(7), 200)
    y[spikes] = -9999.5
    _, model = init_model(filterctl, tmp_path, as_csv("t,y", range(200), y))
    assert ("gate:" in model) == bool(spikes)
    assert param(model, "noise") < 2 and 0.5 < param(model, "drift") < 2


@pytest.mark.heavy
def test_init_finds_two_seasons_together(filterctl, tmp_path):
    steps, noise = np.random.default_rng(8).normal(size=(2, 1300))
    hours = np.arange(1300)
    y = (np.cumsum(0.02 * steps) + 3 * np.sin(hours * np.pi / 12) + 2 * np.cos(hours * np.pi / 84) +
         0.2 * noise)
    said, _ = init_model(filterctl, tmp_path, as_csv("t,y", 3600 * hours[:1000], y))
    assert said.startswith("y: a wandering level, a daily season and a weekly season\n")
    score = evaluate(filterctl, tmp_path, as_csv("t,y", 3600 * hours, y), "--skip", 1000,
                     "--horizon", "2d")
    assert score["forecasts"][0]["reference"]["rmse"] < 1.3 * (0.2**2 + 48 * 0.02**2)**0.5


@pytest.mark.heavy
def test_init_learns_the_profile_of_a_working_day_at_uneven_times(filterctl, tmp_path):
    random = np.random.default_rng(9)
    t = 1700000000 + np.sort(random.integers(0, 16 * 86400, 2400))
    y = 10 * (abs(t % 86400 - 45000) < 16200) + random.normal(size=2400)
    said, _ = init_model(filterctl, tmp_path, as_csv("t,y", t[:1800], y))
    assert said.splitlines()[0].endswith("a daily profile")
    score = evaluate(filterctl, tmp_path, as_csv("t,y", t, y), "--skip", 1800, "--horizon", "6h")
    assert score["forecasts"][0]["reference"]["mae"] < 1.2


@pytest.mark.heavy
def test_init_forecasts_taxi_passengers_a_day_ahead(filterctl, real_data, tmp_path):
    lines = (real_data / "nyc_taxi.csv").read_text().splitlines()
    init_model(filterctl, tmp_path, "\n".join(lines[:5857]))
    score = evaluate(filterctl, tmp_path, "\n".join(lines), "--skip", 5856,
                     "--horizon", "1d")["forecasts"][0]
    assert score["reference"]["mae"] < 1900
    assert round(score["last_season"]["mae"]) == 2092


@pytest.mark.heavy
def test_alarms_from_a_calm_recording_find_a_lasting_fault(filterctl, tmp_path):
    """One channel is steady and shifts by three deviations; one wanders and then runs away."""
    noise, steps = np.random.default_rng(10).normal(size=(2, 6000))
    ticks = np.arange(6000)
    t = ticks + 3600 * (ticks // 1000)
    shift, runaway = (ticks >= 5200) & (ticks < 5400), (ticks >= 5600) & (ticks < 5800)
    columns = t, 50 + noise + 3 * shift, np.cumsum(steps + 3 * runaway), 1 * (shift | runaway)
    init_model(filterctl, tmp_path, as_csv("t,flow,heat", *(c[:400] for c in columns[:3])))
    score = evaluate(filterctl, tmp_path, as_csv("t,flow,heat,fault", *columns), "--faults",
                     "fault")["faults"]
    assert [(name, alarm["hits"], alarm["false_alarms"]) for name, alarm in
            score["alarms"].items()] == [("flow_unusual", 1, 0), ("heat_unusual", 1, 0)]
    assert score["any"]["f1"] > 0.9 and score["any"]["false_share"] < 0.01


@pytest.mark.long
def test_alarms_find_the_faults_of_a_pump(filterctl, real_data, tmp_path):
    counts = np.zeros((2, 2))
    for recording in (real_data / "skab_valve1").glob("*.csv"):
        lines = recording.read_text().splitlines()
        init_model(filterctl, tmp_path, "\n".join(lines[:401]))
        rows = filterctl("run", tmp_path / "m.yaml", recording, "--format", "csv").stdout
        for row, line in list(zip(csv.DictReader(rows.splitlines()), lines[1:]))[400:]:
            on = any(value == "1" for name, value in row.items() if name.startswith("alarm_"))
            counts[int(float(line.split(";")[-2])), int(on)] += 1
    f1 = 2 * counts[1, 1] / (2 * counts[1, 1] + counts[0, 1] + counts[1, 0])
    false_share = counts[0, 1] / counts[0].sum()
    print(f"F1 {f1:.3f}, false alarms {false_share:.3f}")
    assert f1 >= 0.8 and false_share <= 0.15


@pytest.mark.heavy
def test_a_model_for_many_streams_adapts_to_each(filterctl, tmp_path):
    random = np.random.default_rng(11)

    def streams(scales, count):
        y = [scale * (100 + known_system("a wandering level", random, count)) for scale in scales]
        return as_csv("k,t,y", np.repeat(scales, count), [*range(count)] * len(y), np.ravel(y))
    _, model = init_model(filterctl, tmp_path, streams([1, 2], 300), "--key", "k")
    assert "adapt: " in model and "alarms" not in model
    for scale in (0.01, 100):
        score = evaluate(filterctl, tmp_path, streams([scale], 1500), "--key", "k", "--skip", 500)
        assert score["reference"]["readings"]["nis"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name, turn, start", [("vane", 360, 0), ("y", 2 * np.pi, -np.pi)])
def test_init_recognises_a_bearing_that_wraps(filterctl, tmp_path, name, turn, start):
    steps, noise = np.random.default_rng(12).normal(size=(2, 100))
    y = (np.cumsum(steps) + 3 * noise) * turn / 360 % turn + start
    _, model = init_model(filterctl, tmp_path, as_csv(f"t,{name}", range(100), y))
    assert section(model, "angles") == f"  {name}: {360 if turn == 360 else '2 * pi'}\n"
    assert param(model, "noise") == pytest.approx(3 * turn / 360, rel=0.3)
    score = evaluate(filterctl, tmp_path, as_csv(f"t,{name}", range(100), y))
    assert score["reference"]["readings"]["nis"] == pytest.approx(1, abs=0.2)


@pytest.mark.heavy
def test_init_takes_only_a_bearings_name_for_an_angle(filterctl, tmp_path):
    y = 90 + known_system("a wandering level", np.random.default_rng(13), 60)
    _, model = init_model(filterctl, tmp_path,
                          as_csv("t,heading,bearing_temp,speed", range(60), y, y, y))
    assert section(model, "angles") == "  heading: 360\n"


@pytest.mark.heavy
def test_the_guide_from_a_calm_recording_to_an_alarm(tmp_path):
    """Runs the guide's own commands, but for starting the daemon and its subscriber."""
    guide = (ROOT / "docs" / "alarms.md").read_text()
    learn, score, serve = re.findall(r"```sh\n(.*?)```", guide, re.S)
    (tmp_path / "examples").symlink_to(EXAMPLES)

    def shell(script, **env):
        env = {**os.environ, "PATH": f"{FILTERCTL.parent}:{os.environ['PATH']}", **env}
        return subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, text=True, check=True,
                              stdout=subprocess.PIPE).stdout
    shell(learn)
    assert re.search(r"```\n(Finding.*?)```", guide, re.S)[1] in shell(score)
    with Daemon(tmp_path / "models") as daemon:
        client = daemon.connect()
        client.call("subscribe", "pump.*")
        shell(serve.splitlines()[-1], FILTERD_CONNECT=daemon.address)
        on, off = (params[0] for method, params in client.drain()
                   if method == "event" and params[0]["event"] == "alarm")
    assert (on["alarm"], on["on"], off["on"]) == ("flow_unusual", True, False)
    assert 800 < on["seq"] < 830 and 1000 < off["seq"] < 1030
