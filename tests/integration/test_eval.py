"""`filterctl eval`'s far bands, forecasts and alarms, against figures worked out by hand."""
import json

import numpy as np
import pytest

from harness import WALK
from test_fit import as_csv

# The state is read exactly, so a forecast h ahead is 0.9^h times the last reading.
DECAY = """format: 1
time_unit: 1h
fields: [y]
state: [x]
signal: {a1: log(0.9), b1: 1}
samples: {H: 1, R: 0}
prior: stationary
alarms: {high: y > 1, low: y < -1}
"""


@pytest.fixture
def evaluate(filterctl, tmp_path):
    (tmp_path / "m.yaml").write_text(DECAY)

    def run(text, *flags, status=0):
        return filterctl("eval", tmp_path / "m.yaml", "-", *flags, stdin=text, status=status)
    return run


def test_forecasts_beside_the_last_value_and_the_last_season(evaluate):
    hours = np.arange(300)
    y = 3 * np.sin(hours * np.pi / 12) + np.random.default_rng(1).normal(size=300)
    text = as_csv("t,y", 3600 * hours, y)
    near, far = json.loads(evaluate(text, "--skip", 100, "--horizon", "6", "--horizon", "30h",
                                    "--json").stdout)["forecasts"]
    for score, ahead in ((near, 6), (far, 30)):
        error = y[100:] - 0.9**ahead * y[100 - ahead:-ahead]
        variance = (1 - 0.81**ahead) / -np.log(0.81)
        assert score["horizon"] == 3600 * ahead
        assert score["reference"] == pytest.approx({
            "ticks": 200, "mae": abs(error).mean(), "rmse": (error**2).mean()**0.5,
            "coverage": np.mean(error**2 < 1.96**2 * variance)})
        naive = abs(y[100:] - y[100 - ahead:-ahead]).mean()
        assert score["last_value"]["mae"] == pytest.approx(naive)
    assert near["last_season"]["season"] in (86400, 7 * 86400)
    given = json.loads(evaluate(text, "--horizon", "30h", "--season", "1d", "--json").stdout)
    two_days = abs(y[48:] - y[:-48]).mean()
    assert given["forecasts"][0]["last_season"]["mae"] == pytest.approx(two_days)
    assert "No reading has a forecast" in evaluate(text, "--horizon", "100d").stdout
    assert "--horizon must be above zero" in evaluate(text, "--horizon", "soon", status=2).stderr


def test_shares_beyond_the_far_bands(evaluate):
    y = np.random.default_rng(2).standard_t(3, size=1000)
    score = json.loads(evaluate(as_csv("t,y", 3600 * np.arange(1000), y), "--skip", 1,
                                "--json").stdout)["reference"]["readings"]
    nis = (y[1:] - 0.9 * y[:-1])**2 / (0.19 / -np.log(0.81))
    assert score["beyond_99"] == pytest.approx(np.mean(nis > 6.634897))
    assert score["beyond_99.9"] == pytest.approx(np.mean(nis > 10.827566))


def test_alarms_against_known_faults(evaluate):
    readings = "..+....+++....--......."
    faults = "00000111100011110011000"
    text = as_csv("t,y,broken", range(0, 230, 10), [2 * ("-.+".index(c) - 1) for c in readings],
                  faults)
    score = json.loads(evaluate(text, "--faults", "broken", "--json").stdout)["faults"]
    assert score["alarms"]["high"] == pytest.approx({
        "hits": 1, "misses": 2, "false_alarms": 1, "delay": 20, "f1": 4 / 14,
        "false_share": 2 / 13})
    assert score["any"] == pytest.approx({
        "hits": 2, "misses": 1, "false_alarms": 1, "delay": 20, "f1": 8 / 16,
        "false_share": 2 / 13})
    assert "any alarm" in evaluate(text, "--faults", "broken").stdout
    assert "broken" in evaluate(text, "--faults", "other", status=1).stderr


@pytest.mark.parametrize("field", ["x", "X"])
def test_simulated_states_are_scored_beside_a_field_of_their_name(filterctl, tmp_path, field):
    model = tmp_path / "m.yaml"
    model.write_text(WALK.replace("[y]", f"[{field}]"))
    ticks = filterctl("simulate", model).stdout
    assert ticks.startswith(f"t,{field},true_x\n")
    scores = json.loads(filterctl("eval", model, "-", "--json", stdin=ticks).stdout)
    assert scores["reference"]["labels"]["coverage"] == pytest.approx(0.95, abs=0.03)
