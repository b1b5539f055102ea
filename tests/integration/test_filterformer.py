"""train and eval as a user runs them. tests/accuracy has the runs at full length."""
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import labelled
import weights_numpy
from conftest import CASES, EXAMPLES

WALK = """format: 1
fields: [y]
state: [level]
params: {noise: 1}
signal: {b1: 0.5}
samples: {H: 1, R: noise^2}
prior: diffuse
"""
WINDOWED = WALK + "filterformer: {guide: no}\n"  # or the exact filter would guide it, with no error

# Two sensors of one level, with a feature, a variance and the time among its coefficients.
RICH = """format: 1
fields: [a, b]
state: [level, slope]
features: {slow: {ema: b, tau: 1}, busy: {variance: a, tau: 1}}
outputs: {slow_now: slow, busy_now: busy}
signal:
  a1: [[0, 1], [0, -2]]
  b1: {diag: [1 + 0.3 * tanh(b - slow), 1 + 0.1 * tanh(busy) + 0.1 * sin(t)]}
samples: {H: [[1, 0], [1, 0.2]], R: {diag: [0.1, 0.2]}}
prior: {mean: [0, 0], cov: {diag: [4, 1]}}
"""


@pytest.fixture
def model(tmp_path):
    def write(text, name="m"):
        path = tmp_path / f"{name}.yaml"
        path.write_text(text)
        return path
    return write


def weights_of(path):
    return path.with_suffix(".filterformer.safetensors")


def case(name):
    return (CASES / name / "model.yaml").read_text()


def simulate(filterctl, path, ticks, dt):
    text = filterctl("simulate", path, "--ticks", ticks, "--dt", dt).stdout
    return pd.read_csv(io.StringIO(text))


def run(filterctl, path, table):
    lines = filterctl("run", path, "-", stdin=table.to_csv(index=False)).stdout.splitlines()
    return [json.loads(line) for line in lines]


def scores(filterctl, path, *args, table=None):
    file, text = ([], None) if table is None else (["-"], table.to_csv(index=False))
    return json.loads(filterctl("eval", path, *file, "--json", *args, stdin=text).stdout)


def error(filterctl, path, *args, table=None):
    return scores(filterctl, path, *args, table=table)["filterformer"]["reference"]["error"]


@pytest.mark.parametrize("text, settings, follows", [
    (RICH, "window: 3", 1),
    (RICH, "horizon: 3, activation: relu, scores: 5", 1),
    (RICH.replace("samples: {H: [[1, 0]", "path: {A1: [[1, 0]").replace("R:", "B2:"),
     "window: 3, snapshots: 16, level: yes, activation: swish", 0),
], ids=["window", "horizon", "path"])
@pytest.mark.parametrize("precision, tolerance", [
    pytest.param("float32", 2e-4, marks=pytest.mark.heavy), ("auto", 2e-3)])
def test_numpy_reproduces_the_network_from_the_docs(filterctl, model, text, settings, follows,
                                                    precision, tolerance):
    path = model(text + f"filterformer: {{{settings}, dt: 0.05, precision: {precision}}}\n")
    filterctl("train", path, "--steps", 30, "--force")
    table = simulate(filterctl, path, 120, 0.05)
    table.loc[[3, 4, 5, 30, 77], "a"] = table.loc[[5, 9, 31, 100], "b"] = np.nan
    estimates = run(filterctl, path, table)
    notes, w = weights_numpy.read(weights_of(path))
    assert list(w["signals"][:, 4]) == [0, follows]
    assert ("rounding.centre" in w) == (precision == "auto")

    t = (table.t - table.t[0]).to_numpy()
    raw = {f"feature:{name}": np.array([e["out"][f"{name}_now"] for e in estimates])
           for name in ("slow", "busy")} | {"age": t}
    for end, served in enumerate(estimates, 1):
        if notes["mode"] == "horizon" and t[end - 1] > 3:
            assert "past_horizon" in served["flags"] and "filterformer" not in served
            continue
        mean, cov = weights_numpy.estimate(
            notes, w, t[:end], table[["a", "b"]].to_numpy()[:end],
            [raw[label][:end] for label in notes["contexts"].split()])
        np.testing.assert_allclose(served["filterformer"]["mean"], mean, atol=tolerance)
        np.testing.assert_allclose(served["filterformer"]["cov"], cov, atol=tolerance)
    assert t[-1] > 3


@pytest.mark.heavy
def test_rounding_is_as_small_as_train_says(filterctl, model):
    path = model(WINDOWED)
    plain = model(WINDOWED.replace("no}", "no, precision: float32}"), "plain")
    said = filterctl("train", path, "--steps", 200, "--dt", 0.05).stdout
    share = float(re.search(r"move an estimate by (\S+) of a deviation, so they are used", said)[1])
    assert "16-bit" not in filterctl("train", plain, "--steps", 200, "--dt", 0.05).stdout
    table = simulate(filterctl, path, 500, 0.05)
    moved = [abs(a["filterformer"]["mean"][0] - b["filterformer"]["mean"][0])
             / np.sqrt(np.ravel(b["filterformer"]["cov"])[0])
             for a, b in zip(run(filterctl, path, table), run(filterctl, plain, table))]
    assert 0 < np.mean(moved) < 2 * share < 2e-3


def test_a_seed_gives_the_same_weights_and_damaged_ones_can_be_replaced(filterctl, model):
    path = model(WINDOWED)
    filterctl("train", path, "--steps", 10, "--force", "--seed", 5)
    first = weights_of(path).read_bytes()
    weights_of(path).write_bytes(first[:-1])
    assert "m.filterformer.safetensors: the checksum" in filterctl("eval", path, status=1).stderr
    filterctl("train", path, "--steps", 10, "--force", "--seed", 5)
    assert weights_of(path).read_bytes() == first
    filterctl("train", path, "--steps", 10, "--force", "--seed", 6)
    assert weights_of(path).read_bytes() != first


def test_weights_for_another_system_are_stale(filterctl, model):
    path = model(WINDOWED)
    filterctl("train", path, "--steps", 10, "--force")
    ticks = pd.DataFrame({"t": [0, 1], "y": [1, 2]})
    assert "stale" not in run(filterctl, path, ticks)[1]["flags"]
    model(WALK.replace("noise: 1", "noise: 2"))
    assert "stale" in (last := run(filterctl, path, ticks)[1])["flags"] and "filterformer" in last
    model(WALK.replace("[level]", "[height]"))
    assert "stale" in (last := run(filterctl, path, ticks)[1])["flags"]
    assert "filterformer" not in last


@pytest.mark.heavy
def test_a_short_training_is_accurate_and_knows_what_is_unfamiliar(filterctl, model):
    path = model(case("path-volatility"))
    filterctl("train", path, "--steps", 1000)
    table = simulate(filterctl, path, 10000, 0.02)
    usual = scores(filterctl, path, table=table)
    assert usual["filterformer"]["reference"]["error"] < 0.03
    assert usual["baseline"]["reference"]["error"] > 0.3
    assert usual["flags"]["unfamiliar"] < 100
    assert error(filterctl, path, table=table.assign(y=table.y + 1e6)) < 0.03
    for factor in (10, 0.1):
        scaled = scores(filterctl, path, table=table.assign(y=factor * table.y))
        assert scaled["flags"]["unfamiliar"] > 9000


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["small-units", "nanoseconds"])
def test_other_units_and_rates_need_no_settings(filterctl, model, name):
    path = model(case(name) + "filterformer: {guide: no}\n")
    filterctl("train", path, "--steps", 300)
    assert error(filterctl, path, "--ticks", 3000) < 0.08


@pytest.mark.heavy
def test_streams_own_parameters_are_learned(filterctl, model):
    path = model(WINDOWED)
    path.with_suffix(".params.csv").write_text("key,noise\nsharp,0.3\nblunt,3\n")
    filterctl("train", path, "--steps", 600, "--dt", 1)
    table = simulate(filterctl, path, 1000, 1)
    for key, noise in (("sharp", 0.3), ("blunt", 3)):
        y = table.level + noise * np.random.default_rng(1).normal(size=len(table))
        assert error(filterctl, path, "--key", "key", table=table.assign(key=key, y=y)) < 0.12


@pytest.mark.heavy
def test_real_trades_are_learned_from_their_first_part(filterctl, model, real_data):
    path, trades = model(case("trades")), real_data / "btc_trades.csv"
    filterctl("train", path, "-", "--steps", 800,
              stdin="".join(trades.read_text().splitlines(True)[:4118]))
    held_out = scores(filterctl, path, trades, "--skip", 4117)
    assert held_out["filterformer"]["reference"]["error"] < 0.25
    assert held_out["reference"]["readings"]["loglik"] == pytest.approx(-0.952, abs=1e-3)


@pytest.mark.heavy
def test_hidden_volatility_from_labels_is_near_a_particle_filter(filterctl, model, tmp_path):
    path = model(labelled.VOLATILITY_MODEL)
    labelled.write_volatility(tmp_path / "train.csv", 1, 120, 3000)
    truth = labelled.write_volatility(tmp_path / "test.csv", 2, 10, 2000)
    filterctl("train", path, tmp_path / "train.csv", "--labels", "--key", "path", "--steps", 1200)
    got = scores(filterctl, path, tmp_path / "test.csv", "--key", "path")["filterformer"]["labels"]
    assert got["loglik"] > labelled.particle_loglik(*truth, 500) - 0.03
    assert 0.93 < got["coverage"] < 0.97


@pytest.mark.heavy
def test_a_cheap_sensor_is_calibrated_from_sparse_labels(filterctl, model, tmp_path):
    random, t = np.random.default_rng(3), np.arange(9000)
    truth, damp = 20 + 5 * np.sin(t / 70) + np.sin(t / 23), 50 + 20 * np.sin(t / 111)
    reading = 3 + truth + 0.02 * (truth - 20)**2 + 0.05 * damp + random.normal(0, 0.5, len(t))
    reading[random.uniform(size=len(t)) < 0.2] = np.nan
    table = pd.DataFrame({"t": t, "raw": reading, "damp": damp, "heat": truth})
    table[:6000].assign(heat=table.heat.where(t % 3 == 0)).to_csv(tmp_path / "a.csv", index=False)
    path = model("format: 1\nfields: [raw, damp]\nstate: [heat]\n")
    filterctl("train", path, tmp_path / "a.csv", "--labels", "--steps", 200)
    assert list(weights_numpy.read(weights_of(path))[1]["signals"][:, 5]) == [1, 0]
    got = scores(filterctl, path, "--skip", 6000, table=table)
    assert got["filterformer"]["labels"]["rmse"] < min(0.3, got["baseline"]["labels"]["rmse"])
    assert got["filterformer"]["labels"]["coverage"] > 0.85


def test_weights_that_fail_their_check_replace_nothing(filterctl, model):
    path = model(case("oscillator"))
    weights_of(path).write_bytes(b"the weights in service")
    done = filterctl("train", path, "--steps", 2, status=1)
    assert "nothing was written" in done.stderr and "deviations from the exact" in done.stderr
    assert weights_of(path).read_bytes() == b"the weights in service"
    assert "fail their check" in filterctl("train", path, "--steps", 2, "--force").stdout
    assert error(filterctl, path, "--ticks", 1000) > 0.25


@pytest.mark.heavy
def test_a_state_in_small_units_cannot_hide_behind_a_large_one(filterctl, model):
    path = model("""format: 1
fields: [a, b]
state: [large, small]
signal: {a1: {diag: [-5, -0.0001]}, b1: {diag: [1000, 1e-6]}}
samples: {H: [[0, 0], [0, 1]], R: {diag: [1, 1e-6]}}
prior: stationary
filterformer: {window: 20, level: no}
""")
    done = filterctl("train", path, "--steps", 100, "--dt", 1, status=1)
    assert float(re.search(r"simulated paths: (\S+)", done.stdout)[1]) < 0.25
    assert "`small`" in done.stderr


def test_labels_that_the_readings_do_not_tell_fail(filterctl, model):
    random = np.random.default_rng(1)
    table = pd.DataFrame({"t": np.arange(1200), "y": random.normal(size=1200),
                          "x": np.repeat([1, 5, 2], 400) + random.normal(size=1200),
                          "key": np.repeat(list("abc"), 400)})
    path = model("format: 1\nfields: [y]\nstate: [x]\n")
    done = filterctl("train", path, "-", "--labels", "--key", "key", "--steps", 20, status=1,
                     stdin=table.to_csv(index=False))
    assert "and a constant by" in done.stderr and not weights_of(path).exists()


@pytest.mark.heavy
def test_a_slow_state_is_covered_on_new_recordings_as_train_says(filterctl, model):
    path = model(labelled.BATTERY_MODEL)
    said = filterctl("train", path, "-", "--labels", "--key", "cell", "--steps", 150,
                     stdin=labelled.batteries(1, 4, 2000).to_csv(index=False)).stdout
    expected = re.search(r"new recording: RMSE (\S+), coverage (\S+)%", said)
    rmse, coverage = map(float, expected.groups())
    got = scores(filterctl, path, "--key", "cell", table=labelled.batteries(2, 30, 2000))
    assert got["filterformer"]["labels"]["coverage"] == pytest.approx(coverage / 100, abs=0.06)
    assert rmse / 2 < got["filterformer"]["labels"]["rmse"] < min(2 * rmse, 0.05)


@pytest.mark.heavy
@pytest.mark.parametrize("sensors", ["a", "ab"])
def test_a_constant_added_to_readings_and_labels_changes_nothing(filterctl, model, sensors):
    def record(seed, shift=0):
        random = np.random.default_rng(seed)
        x = shift + random.normal(0, 0.5, 6000).cumsum()
        return pd.DataFrame({"t": np.arange(6000), "x": x}
                            | {name: x + random.normal(0, 2, 6000) for name in sensors})

    path = model(f"format: 1\nfields: [{', '.join(sensors)}]\nstate: [x]\n")
    filterctl("train", path, "-", "--labels", "--steps", 100, stdin=record(1).to_csv(index=False))
    near, far = (scores(filterctl, path, table=record(2, shift))["filterformer"]["labels"]
                 for shift in (0, 1e6))
    assert far == pytest.approx(near, rel=1e-3)
    noise = 4 / len(sensors)
    steady = np.sqrt(0.125**2 + 0.25 * noise) - 0.125  # the Kalman filter's variance
    assert near["rmse"] < 1.1 * np.sqrt(steady) and 0.93 < near["coverage"] < 0.98


def test_eval_agrees_with_scores_computed_from_run(filterctl, model, tmp_path):
    path = model(RICH + "filterformer: {window: 3}\n")
    filterctl("train", path, "--steps", 10, "--force")
    table = simulate(filterctl, path, 500, 0.05)
    got = scores(filterctl, path, "--skip", 100, "--plot", tmp_path / "p.svg", table=table)
    estimates, truth = run(filterctl, path, table)[100:], table[["level", "slope"]].to_numpy()[100:]

    def column(engine, name):
        return np.array([e[engine][name] for e in estimates])

    w2, nis = column("filterformer", "w2"), column("reference", "nis")
    deviation = np.sqrt(np.einsum("tii->t", column("reference", "cov")).mean())
    assert got["filterformer"]["reference"] == pytest.approx({
        "ticks": 400, "error": w2.mean() / deviation, "w2_mean": w2.mean(), "w2_worst": w2.max(),
        "w2_p99": np.sort(w2)[395]})
    for engine in ("reference", "filterformer"):
        off, cov = column(engine, "mean") - truth, column(engine, "cov")
        assert got[engine]["labels"] == pytest.approx({
            "ticks": 400, "rmse": np.sqrt(np.mean(off**2)),
            "loglik": np.mean([stats.multivariate_normal(cov=c).logpdf(e)
                               for e, c in zip(off, cov)]),
            "coverage": np.mean(off**2 <= stats.chi2.ppf(0.95, 1) * np.einsum("tii->ti", cov))})
    readings, e = got["reference"]["readings"], column("reference", "innovation")
    assert readings["nis"] == pytest.approx(nis.mean() / 2)
    assert readings["coverage"] == pytest.approx(np.mean(nis <= stats.chi2.ppf(0.95, 2)))
    assert np.array(readings["autocorrelation"])[:, 1] == pytest.approx(
        (e[2:] * e[:-2]).sum(axis=0) / (e * e).sum(axis=0))

    lagged = [table[c].shift(lag)[100:] for c in "ab" for lag in range(8)]
    residual = np.linalg.lstsq(np.column_stack([*lagged, np.ones(400)]), truth, rcond=None)[1]
    assert got["baseline"]["labels"]["rmse"] == pytest.approx(np.sqrt(residual.mean() / 400))
    bands = ElementTree.parse(tmp_path / "p.svg").findall("{http://www.w3.org/2000/svg}polygon")
    assert len(bands) == 4


def test_eval_shows_a_wrong_model_as_uncalibrated(filterctl, model):
    table = simulate(filterctl, model(WALK), 5000, 1)
    right = scores(filterctl, model(WALK), table=table)["reference"]["readings"]
    assert right["nis"] == pytest.approx(1, abs=0.06) and abs(right["autocorrelation"][0][0]) < 0.05
    sluggish = model(WALK.replace("b1: 0.5", "b1: 0.05"))
    wrong = scores(filterctl, sluggish, table=table)["reference"]["readings"]
    assert wrong["nis"] > 2 and wrong["coverage"] < 0.8 and wrong["autocorrelation"][0][0] > 0.4
    assert "Autocorrelation" in filterctl("eval", sluggish, "--ticks", 100).stdout


@pytest.mark.parametrize("name", ["market", "sensor"])
def test_the_examples_weights_are_current(filterctl, name):
    got = scores(filterctl, EXAMPLES / f"{name}.yaml", "--ticks", 5000)
    assert got["filterformer"]["reference"]["error"] < 0.05
    assert got["flags"]["stale"] == 0 and got["flags"]["unfamiliar"] < 50


@pytest.mark.parametrize("text, args, status, cause", [
    (WALK + "filterformer: {windw: 4}", [], 1, "m.yaml:8: filterformer: unknown setting `windw`"),
    (WALK + "filterformer: {window: 4, horizon: 4}", [], 1, "not both"),
    (WALK + "filterformer: {hidden: [8, 0]}", [], 1, "whole numbers from 1 to 1024"),
    (WALK + "filterformer: {horizon: 4, guide: yes}", [], 1, "horizon mode has no `guide`"),
    (WALK, ["--labels"], 2, "needs a FILE"),
    (WALK, ["--dt", "soon"], 2, "--dt must be"),
    (WALK, ["-", "--labels"], 1, "a column for the state `level`"),
    (WALK, ["-", "--labels", "--map", "level=z"], 1, "too few labelled ticks"),
    (labelled.VOLATILITY_MODEL, [], 1, "--labels"),
])
def test_train_names_what_is_wrong(filterctl, model, text, args, status, cause):
    path = model(text)
    done = filterctl("train", path, *args, status=status, stdin="t,y,z\n0,1,1\n1,2,2\n")
    assert cause in done.stderr
    assert not weights_of(path).exists()
