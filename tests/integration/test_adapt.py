"""Parameters that each stream learns."""
import io
import json
import re
import shutil

import numpy as np
import pytest

from conftest import ROOT
from harness import SECOND, Daemon, models_from, wait_for

MODEL = """format: 1
fields: [y]
state: [x]
params:
  q: {value: 1, min: 0, adapt: 2000}
  r: {value: 1, min: 0, adapt: 2000}
signal: {b1: sqrt(q)}
samples: {H: 1, R: r}
prior: diffuse
"""
GATE = "gate: {sigmas: 4}\n"


@pytest.fixture
def run(filterctl, tmp_path):
    """Runs ticks x streams (x fields) of readings, and gives columns of ticks x streams."""
    def columns(model, y, fields="y"):
        (tmp_path / "m.yaml").write_text(model)
        y = y.reshape(len(y), -1, len(fields.split(",")))
        text = f"t,key,{fields}\n" + "".join(
            f"{t},s{k},{','.join(map(repr, values))}\n"
            for t, row in enumerate(y.tolist()) for k, values in enumerate(row))
        done = filterctl("run", tmp_path / "m.yaml", "-", "--key", "key", "--format", "csv",
                         stdin=text)
        header = done.stdout.partition("\n")[0].split(",")
        cells = np.loadtxt(io.StringIO(done.stdout), object, delimiter=",", skiprows=1)

        def column(name):
            found, = [i for i, each in enumerate(header) if re.split("[._]", each)[-1] == name]
            return np.array([float(x or "nan") for x in cells[:, found]]).reshape(y.shape[:2])
        return column
    return columns


def walks(seed, ticks, q, r):
    """Readings of random walks with these variances."""
    rng = np.random.default_rng(seed)
    steps, noise = rng.normal(size=(2, ticks, np.size(q)))
    return np.cumsum(steps * np.sqrt(q), axis=0) + noise * np.sqrt(r)


def known_loglik(y, q, r, kept=1):
    mean, variance, loglik = y[0], r, np.zeros_like(y)
    for t in range(1, len(y)):
        mean, variance = kept * mean, kept**2 * variance + q
        total, v = variance + r, y[t] - mean
        loglik[t] = -(np.log(2 * np.pi * total) + v * v / total) / 2
        mean, variance = mean + variance / total * v, variance * r / total
    return loglik


@pytest.mark.parametrize("gate", ["", GATE], ids=["plain", "gated"])
@pytest.mark.parametrize("sensors", [60, pytest.param(300, marks=pytest.mark.long)])
def test_sensors_of_any_scale_calibrate_themselves(run, gate, sensors):
    r = np.logspace(-3, 3, sensors)**2
    q = r * 10**np.random.default_rng(0).uniform(-4, 1, sensors)
    y = walks(1, 800, q, r)
    lost = (known_loglik(y, q, r) - run(MODEL + gate, y)("loglik"))[300:].mean(axis=0)
    assert np.median(lost) < 0.01 and lost.max() < 0.1


@pytest.mark.parametrize("motion", ["signal: {a1: -pull, b1: sqrt(q)}",
                                    "steps: {F: exp(-dt / pull), Q: q}"], ids=["rate", "life"])
def test_a_state_that_reverts_is_not_taken_for_noise(run, motion):
    rng = np.random.default_rng(7)
    r = np.logspace(-3, 3, 60)**2
    kept = np.exp(-10**rng.uniform(-2.3, -0.5, len(r)))
    q = r * 10**rng.uniform(-0.6, 2, len(r)) * (1 - kept**2)
    x = rng.normal(size=(800, len(r))) * np.sqrt(q)
    for t in range(1, len(x)):
        x[t] += kept * x[t - 1]
    y = x + rng.normal(size=x.shape) * np.sqrt(r)
    model = MODEL.replace("signal: {b1: sqrt(q)}",
                          "  pull: {value: 1, min: 0, adapt: 2000}\n" + motion)
    lost = (known_loglik(y, q, r, kept) - run(model, y)("loglik"))[300:].mean(axis=0)
    assert np.median(lost) < 0.01 and lost.max() < 0.1


def test_a_rate_far_above_the_tick_rate_is_still_learned(run):
    """The state's variance is q / (2 pull), and only the rate can make it this small."""
    y = np.random.default_rng(8).normal(size=1500) * np.sqrt(1 / 2000 + 1e-6)
    model = ("format: 1\nfields: [y]\nstate: [x]\nparams: {pull: {value: 1, min: 0, adapt: 2000}}\n"
             "signal: {a1: -pull, b1: 1}\nsamples: {H: 1, R: 1e-6}\nprior: stationary\n")
    assert run(model, y)("pull")[-1] == pytest.approx(1000, rel=0.2)


def test_units_do_not_matter(run):
    y = walks(2, 200, 0.1, 4)
    scaled = MODEL.replace("value: 1,", f"value: {2**40},")
    assert run(scaled, y * 2**20)("r") == pytest.approx(run(MODEL, y)("r") * 2**40, rel=1e-4)


def test_a_drift_and_a_rate_are_learned_on_a_path(filterctl, run, tmp_path):
    model = """format: 1
fields: [y]
state: [x]
params:
  pull: {value: %g, min: 0, adapt: 5000}
  trend: {value: %g, adapt: 5000}
signal: {a1: -pull, b1: 1}
path: {A0: trend, A1: 1, B2: 0.3}
prior: stationary
"""
    (tmp_path / "true.yaml").write_text(model % (0.5, -7))
    rows = filterctl("simulate", tmp_path / "true.yaml", "--ticks", 4000, "--dt", 1,
                     "--regular").stdout
    y = np.loadtxt(io.StringIO(rows), delimiter=",", skiprows=1, usecols=1)
    learned = run(model % (5, 0), y)
    assert learned("pull")[-1] == pytest.approx(0.5, rel=0.15)
    assert learned("trend")[-1] == pytest.approx(-7, abs=0.2)


def test_a_non_linear_model_learns_its_gain_and_tails(run):
    rng = np.random.default_rng(3)
    x = np.zeros(4000)
    for t in range(1, len(x)):
        x[t] = 3 * np.sin(x[t - 1] / 2) + 0.5 * rng.normal()
    learned = run("""format: 1
fields: [y]
state: [x]
params:
  gain: {value: 1, min: 0, adapt: 5000}
  r: {value: 5, min: 0, adapt: 5000}
  freedom: {value: 20, min: 1, max: 50, adapt: 5000}
steps: {c: gain * sin(x / 2), Q: 0.25}
samples: {H: 1, R: r, tails: freedom}
prior: {mean: 0, cov: 1}
""", x + 0.5 * rng.standard_t(3, len(x)))
    assert learned("gain")[-1] == pytest.approx(3, rel=0.05)
    assert learned("r")[-1] == pytest.approx(0.25, rel=0.3)
    assert learned("freedom")[-1] == pytest.approx(3, rel=0.3)


def test_values_follow_a_change_within_a_few_memories(run):
    y = np.concatenate([walks(4, 1000, 1e-4, 1), 30 * walks(5, 1000, 1e-4, 1)])
    r = run(MODEL.replace("2000", "100"), y)("r")
    assert r[999] == pytest.approx(1, rel=0.4) and r[-1] == pytest.approx(900, rel=0.4)


def test_gated_outliers_teach_nothing(run):
    y = walks(6, 1000, 0.01, 1)
    spiky, holed = y.copy(), y.copy()
    for at in [200, 400, 401, 402, 700]:
        spiky[at], holed[at] = 1e9, np.nan
    r = run(MODEL + GATE, spiky)("r")[-1]
    assert r == pytest.approx(run(MODEL + GATE, holed)("r")[-1], rel=1e-3)
    assert r == pytest.approx(1, rel=0.2)


def test_a_spike_does_not_ruin_a_model_without_a_gate(run):
    y = walks(6, 1000, np.full(4, 1e-4), 1)
    y[60] += [25, 1e3, 4294967295, 3.4e38]
    learned = run(MODEL, y)
    assert np.abs(learned("x")[-1] - y[-50:].mean(axis=0)).max() < 1
    assert learned("r")[-1] == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("gate", ["", GATE], ids=["plain", "gated"])
def test_a_stuck_sensor_teaches_next_to_nothing(run, gate):
    y = walks(7, 6000, 0.01, 1)
    y[800:5800] = y[799]
    r = run(MODEL + gate, y)("r")
    assert r[5799] == pytest.approx(r[799], rel=0.05) and r[-1] == pytest.approx(1, rel=0.3)


def test_the_other_channels_learn_while_one_is_stuck(run):
    model = MODEL.replace("[y]", "[a, b]").replace("[x]", "[u, v]").replace(
        "signal: {b1: sqrt(q)}\nsamples: {H: 1, R: r}",
        "steps: {F: {diag: [1, 1]}}\nsamples: {H: {diag: [1, 1]}, R: {diag: [q, r]}}")
    learned = run(model, np.column_stack([np.full(1000, 5), walks(8, 1000, 0, 100)]), "a,b")
    assert learned("r")[-1] == pytest.approx(100, rel=0.2) and learned("q")[-1] == learned("q")[9]


def test_a_coarse_sensor_that_often_repeats_is_not_stuck(run):
    y = walks(9, 4000, 0, 0.35**2).round()
    learned = run(MODEL.replace("sqrt(q)", "1e-9 * q"), y)
    assert learned("r")[-1] == pytest.approx(y[2000:].var(), rel=0.25)


def test_no_tick_is_lost_to_a_value_that_the_model_cannot_have(run):
    """Without `min: 0`, a step may make a variance negative."""
    learned = run(MODEL.replace(" min: 0,", ""), walks(10, 3000, 1e-4, 1e-2))
    assert not np.isnan(learned("loglik")[1:]).any()
    assert learned("r")[-1] == pytest.approx(1e-2, rel=0.3)


def feed(client, y, times):
    for t in times:
        client.notify("tick", "m.a", t * SECOND, [float(y[t, 0])])
    client.call("sync")
    return client.call("get", "m.a")


def test_the_same_bits_after_a_crash_a_late_tick_and_a_replay(filterctl, tmp_path):
    y = walks(11, 300, 1, 100)
    models, data = models_from(tmp_path, m=MODEL + GATE + "late: 60s\n"), tmp_path / "data"
    with Daemon(models) as daemon:
        expected = feed(daemon.connect(), y, range(300))
    with Daemon(models, data=data) as daemon:
        feed(daemon.connect(), y, range(100))
    daemon = Daemon(models, data=data)
    feed(daemon.connect(), y, [*range(100, 150), *range(151, 200), 150])
    daemon.kill()
    with Daemon(models, data=data) as daemon:
        assert feed(daemon.connect(), y, range(200, 300)) == expected
    replayed = json.loads(filterctl("run", "--journal", data).stdout.splitlines()[-1])
    assert replayed["out"] == expected["out"]


def test_a_reload_keeps_the_values_and_a_reset_forgets_them(tmp_path):
    y = walks(12, 400, 1, 100)
    models = models_from(tmp_path, m=MODEL)
    (models / "m.params.csv").write_text("key,r\na,7\n")
    with Daemon(models) as daemon:
        client = daemon.connect()
        assert feed(client, y, [0])["out"] == {"q": 1, "r": 7}
        before = feed(client, y, range(1, 398))
        (models / "m.yaml").write_text(
            MODEL.replace("params:\n", "params:\n  bias: {value: 1, min: 0, adapt: 50}\n")
            .replace("H: 1", "H: 1, h0: 1e-9 * bias") + "outputs: {noise: sqrt(r)}\n")
        wait_for(lambda: client.call("stats")["reloads"])
        after = feed(client, y, [398])["out"]
        assert after["r"] == pytest.approx(before["out"]["r"], rel=0.05)
        assert after["noise"] == pytest.approx(10, rel=0.2)
        client.call("reset", "m.a")
        assert feed(client, y, [399])["out"]["r"] == 7


@pytest.mark.parametrize("old, new, message", [
    ("value: 1, min", "value: 0, min", "must be above 0"),
    ("adapt: 2000", "adapt: true", "the ticks to remember"),
    ("R: r", "R: 1", "no equation reads it"),
    ("state:", "observe: {z: y / r}\nstate:", "`observe` reads it"),
    ("state:", "features: {slow: {ema: y, tau: r}}\nstate:", "`features` reads it"),
    ("R: r", "R: 1, tails: r", "at least 1 for every stream"),
])
def test_mistakes_are_named(filterctl, tmp_path, old, new, message):
    (tmp_path / "m.yaml").write_text(MODEL.replace(old, new))
    assert message in filterctl("check", tmp_path / "m.yaml", status=1).stderr


@pytest.mark.heavy
def test_a_filterformer_reads_the_learned_values(filterctl, tmp_path):
    """One network follows sensors whose noises differ a hundredfold."""
    model = tmp_path / "m.yaml"
    model.write_text(MODEL.replace("q: {value: 1, min: 0, adapt: 2000}", "q: 1")
                     .replace("min: 0,", "min: 0.1, max: 40,"))
    filterctl("train", model, "--dt", 1, "--steps", 800, "--force")
    for r in 0.2, 20:
        text = "t,y\n" + "".join(f"{t},{y}\n" for t, y in enumerate(walks(13, 800, 1, r)[:, 0]))
        last = json.loads(filterctl("run", model, "-", stdin=text).stdout.splitlines()[-1])
        assert last["flags"] == [] and last["out"]["r"] == pytest.approx(r, rel=0.6)
        assert last["filterformer"]["cov"][0] == pytest.approx(last["reference"]["cov"][0], rel=0.3)


def test_a_stored_stream_goes_on_with_what_it_had_learned(tmp_path):
    """The fixture's stream has had the first 300 of these ticks, and its alarm waits since 0."""
    fixture = shutil.copytree(ROOT / "tests" / "fixtures" / "adapt-1", tmp_path / "old")
    y = 10 * np.sin(np.arange(302)[:, None]**2)
    with Daemon(fixture / "models", data=fixture / "data") as daemon:
        client = daemon.connect()
        stored = client.call("get", "m.a")["out"]
        assert feed(client, y, [300])["alarms"] == []
        following = feed(client, y, [301])
    assert stored["r"] == pytest.approx(50, rel=0.3) and following["alarms"] == ["long"]
    assert following["out"]["r"] == pytest.approx(stored["r"], rel=0.15)
