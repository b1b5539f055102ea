"""`filterctl init`, on known systems and real recordings."""
import json
import shlex

import numpy as np
import pytest

from conftest import EXAMPLES
from test_fit import NILE, as_csv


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
    (as_csv("t,y", range(50, 0, -1), range(50)), "oldest first"),
    (as_csv("t,y", range(50), ["on"] * 50), "no column but the time holds numbers"),
], ids=["constant", "short", "reversed", "text"])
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
