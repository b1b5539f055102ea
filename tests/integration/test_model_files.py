"""The structure of model files, the examples, and how filterctl is called."""
import csv
import io
import json
import re

import numpy as np
import pytest

from conftest import EXAMPLES

BASE = """format: 1
fields: [y]
state: [x]
params: {noise: {value: 1, min: 0}, drift: 1}
signal: {b1: drift}
samples: {H: 1, R: noise}
prior: diffuse
"""

MISTAKES = [
    (BASE + "gait: {}", 8, "unknown key 'gait'; the keys are format, time_unit"),
    (BASE + "state: [z]", 8, "'state' was already given on line 3"),
    (BASE + "gate: {sigma: 3}", 8, "gate: unknown key 'sigma'; the keys are sigmas, recover"),
    (BASE + "gate: {recover: 1.5}", 8, "found '1.5', expected a whole number"),
    (BASE + "late: 2 fortnights", 8, "one of the units"),
    (BASE + "max_gap: 0s", 8, "above 0"),
    (BASE + "same_time: yes", 8, "drop or keep"),
    (BASE + "features: {slow: {ema: y}}", 8, "`tau` is missing"),
    (BASE + "features: {slow: {median: y}}", 8, "{integral: y}"),
    (BASE + "outputs: {z: max(x, 1)}", 8, "a formula with a comma needs quotes"),
    (BASE + "outputs:\n  z: x > 0 ? 1 : 2", 9, "needs quotes"),
    (BASE + "hold: " + "[" * 5000, 8, "nested"),
    (BASE + "---\nformat: 1", 8, "second document"),
    (BASE.replace("format: 1", "format: 2\nnovelty: 1"), 1, "the only one that this version"),
    (BASE.replace("format: 1\n", ""), 1, "`format` is missing"),
    (BASE.replace("[y]", "y, z"), 2, "a list such as [a, b]"),
    (BASE.replace("[x]", str([f"x{i}" for i in range(65)])), 3, "at most 64"),
    (BASE.replace("drift: 1", "drift: 0.2*sqrt(2)"), 4, "expected a number"),
    (BASE.replace("value: 1", "value: -1"), 4, "between min (0)"),
    (BASE.replace("b1: drift", "b1: [[1, 2], [3]]"), 5, "a row of 2, like the first"),
    (BASE.replace("b1: drift", "b1: [[max(1, 2)]]"), 5, "needs quotes"),
    (BASE.replace("b1: drift", "B1: drift"), 5, "the keys are a0, a1, b1, b2"),
    (BASE.replace("diffuse", "flat"), 7, "diffuse, stationary"),
    ("", 1, "empty"),
]


@pytest.mark.parametrize("text, line, cause", MISTAKES, ids=[case[2] for case in MISTAKES])
def test_a_mistake_is_named_with_its_line(filterctl, tmp_path, text, line, cause):
    (tmp_path / "m.yaml").write_text(text)
    message = filterctl("check", tmp_path / "m.yaml", status=1).stderr
    assert f"m.yaml:{line}: " in message
    assert cause in message


def first_variances(filterctl, model, *keys):
    text = "k,t,y\n" + "".join(f"{key},0,1\n" for key in keys)
    lines = filterctl("run", model, "-", "--key", "k", stdin=text).stdout.splitlines()
    return [json.loads(line)["reference"]["cov"][0][0] for line in lines]


@pytest.mark.parametrize("own", [
    "key,noise\nb,2.5\n=a,4\nc,\n",
    "\ufeffNoise; Key;Remarks\r\n2,5;b;new\r\n\r\n4;'=a;\r\nNA;c;\r\n",
])
def test_streams_take_their_own_parameters(filterctl, tmp_path, own):
    model = tmp_path / "m.yaml"
    model.write_text(BASE)
    before = filterctl("check", model).stdout.splitlines()[0]
    (tmp_path / "m.params.csv").write_text(own)
    assert first_variances(filterctl, model, "=a", "b", "c", "d") == pytest.approx([4, 2.5, 1, 1])
    assert filterctl("check", model).stdout.splitlines()[0] != before


@pytest.mark.parametrize("own, cause", [
    ("key,nois\na,1\n", ":1: the column 'nois' is not among"),
    ("key,noise\na,1\na,2\n", ":3: the key 'a' was already given on line 2"),
    ("key,noise\na,1\nb,-1\n", ":3: noise: found -1"),
    ("name,noise\na,1\n", ":1: there is no column `key`"),
])
def test_a_mistake_in_own_parameters_is_named(filterctl, tmp_path, own, cause):
    (tmp_path / "m.yaml").write_text(BASE)
    (tmp_path / "m.params.csv").write_text(own)
    assert "m.params.csv" + cause in filterctl("check", tmp_path, status=1).stderr


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.yaml")))
def test_an_example_filters_its_own_simulation(filterctl, name):
    """The squared innovations average the number of channels, if the two agree on the model."""
    model = EXAMPLES / f"{name}.yaml"
    ticks = filterctl("simulate", model, "--ticks", 1000, "--dt", 0.1).stdout
    done = filterctl("run", model, "-", stdin=ticks)
    rows = [json.loads(line) for line in done.stdout.splitlines()][10:]
    assert (len(rows), done.stderr) == (990, "")
    assert np.mean([row["reference"]["nis"] / len(row["y"]) for row in rows]) == pytest.approx(
        1, abs=0.15)


def test_hedge_example_follows_prices_that_tick_apart(filterctl):
    second = 50 + np.cumsum(np.random.default_rng(1).normal(0, 0.1, 500)).repeat(2)
    rows = [f"{i},{1.3 * x:.3f}," if i % 2 else f"{i},,{x:.3f}" for i, x in enumerate(second)]
    text = "\n".join(["t,first,second", *rows])
    done = filterctl("run", EXAMPLES / "hedge.yaml", "-", stdin=text)
    last = json.loads(done.stdout.splitlines()[-1])
    assert last["reference"]["mean"][0] == pytest.approx(1.3, abs=0.03)


def test_tracker_example_moves_on_by_its_accelerometer(filterctl):
    text = "t,east,north,accel_east\n0,0,0,\n1,0,0,2\n4,,,2\n"
    done = filterctl("run", EXAMPLES / "tracker.yaml", "-", stdin=text)
    last = json.loads(done.stdout.splitlines()[-1])
    assert last["reference"]["mean"] == pytest.approx([9, 0, 6, 0])


def test_simulate_is_seeded_and_keeps_the_gaps_asked_for(filterctl):
    def times(*flags):
        text = filterctl("simulate", EXAMPLES / "seasonal.yaml", *flags).stdout
        return [float(row["t"]) for row in csv.DictReader(io.StringIO(text))]

    assert times("--ticks", 3, "--dt", 0.5, "--regular", "--start", 7) == [7, 1807, 3607]
    assert times("--seed", 2) == times("--seed", 2) != times("--seed", 3)
    gaps = np.diff(times("--ticks", "3e3", "--dt", "2s"))
    assert (gaps.mean(), gaps.std()) == pytest.approx((2, 2), rel=0.1)


def test_every_command_has_help(filterctl):
    commands = re.findall(r"^  (\w+)  ", filterctl("--help").stdout, re.MULTILINE)
    assert {"init", "fit", "check", "run", "simulate"} <= set(commands)
    for command in commands:
        assert filterctl(command, "--help").stdout.startswith(f"Usage: filterctl {command} ")


@pytest.mark.parametrize("args, cause", [
    (["frobnicate"], "unknown command"),
    (["run", "m.yaml"], "Usage"),
    (["run", "m.yaml", "-", "--fromat", "csv"], "unknown option --fromat"),
    (["run", "m.yaml", "-", "--format", "xml"], "json or csv"),
    (["run", "m.yaml", "-", "--key"], "--key needs a value"),
    (["run", "m.yaml", "-", "--map", "price"], "FIELD=COLUMN"),
    (["simulate", "m.yaml", "--ticks", "-1"], "a whole number"),
    (["init", "ticks.csv"], "-o MODEL.yaml"),
])
def test_a_wrong_call_exits_with_2(filterctl, args, cause):
    assert cause in filterctl(*args, status=2).stderr
