"""`filterctl fit`, against published estimates, closed forms and known systems."""
import csv
import json
import os
import re
import subprocess

import numpy as np
import pytest

from conftest import EXAMPLES, FILTERCTL, ROOT

NILE = EXAMPLES / "data" / "nile.csv"
REPORTS = ROOT / "tests" / "reports"

# The state is known to be `mean`, so the readings are a normal sample.
SAMPLE = """format: 1
fields: [y]
state: [x]
params:
  mean: {value: 1, fit: true}
  noise: {value: 1, fit: true, min: 0}
  shift: 0
signal: {}
samples: {h0: mean + shift, H: 1, R: noise}
prior: {mean: 0, cov: 0}
"""


def fit(filterctl, *args, **options):
    return json.loads(filterctl("fit", *args, "--json", **options).stdout)


def values(result):
    return {name: param["value"] for name, param in result["params"].items()}


def as_csv(header, *columns):
    return "\n".join([header] + [",".join(map(str, row)) for row in zip(*columns)]) + "\n"


@pytest.mark.parametrize("start", ["5000", "0.01", "1e9", "0"])
def test_nile_gives_durbin_and_koopmans_estimates(filterctl, tmp_path, start):
    model = tmp_path / "nile.yaml"
    text = (EXAMPLES / "nile.yaml").read_text()
    model.write_text(text.replace("5000", start, 1 if start == "0" else 2))
    result = fit(filterctl, model, NILE)
    assert values(result)["noise"] == pytest.approx(15099, rel=0.002)
    assert values(result)["level"] == pytest.approx(1469.1, rel=0.005)
    assert result["loglik"] == pytest.approx(-632.545625, abs=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize("factor", [0.5, pytest.param(2, marks=pytest.mark.long)])
def test_oil_panel_beats_the_papers_estimates(filterctl, real_data, tmp_path, factor):
    model = tmp_path / "oil.yaml"
    model.write_text(re.sub(r"value: ([-.\d]+)", lambda m: f"value: {float(m[1]) * factor}",
                            (EXAMPLES / "oil.yaml").read_text()))
    assert fit(filterctl, model, real_data / "oil_futures.csv")["loglik"] > 4027.8


def test_estimates_and_errors_of_a_normal_sample(filterctl, tmp_path):
    y = np.random.default_rng(1).normal(300, 0.02, 500)
    (tmp_path / "m.yaml").write_text(SAMPLE)
    result = fit(filterctl, tmp_path / "m.yaml", "-", stdin=as_csv("t,y", range(500), y))
    mean, noise = result["params"]["mean"], result["params"]["noise"]
    assert mean["value"] == pytest.approx(y.mean(), abs=2e-5)
    assert noise["value"] == pytest.approx(y.var(), rel=1e-3)
    assert mean["se"] == pytest.approx(y.std() / 500**0.5, rel=1e-2)
    assert noise["se"] == pytest.approx(y.var() * (2 / 500)**0.5, rel=1e-2)


def test_a_gate_keeps_spikes_out_of_the_fit(filterctl, tmp_path):
    y = np.random.default_rng(2).normal(5, 1, 500)
    y[[100, 300]] = 60
    (tmp_path / "m.yaml").write_text(SAMPLE + "gate: {sigmas: 5}\n")
    result = fit(filterctl, tmp_path / "m.yaml", "-", stdin=as_csv("t,y", range(500), y))
    assert result["outliers"] == 2
    assert values(result)["noise"] == pytest.approx(y[y < 60].var(), rel=0.01)


def test_spikes_do_not_trap_a_gated_fit_at_a_large_noise(filterctl, tmp_path):
    """With a noise that large, the gate sees no outliers, and the likelihood has a lower peak."""
    steps, noise = np.random.default_rng(12).normal(size=(2, 200))
    y = np.cumsum(0.05 * steps) + 0.1 * noise
    y[10::20], y[55] = 85, 4294967295
    (tmp_path / "m.yaml").write_text(level_model() + "gate: {sigmas: 5}\n")
    result = fit(filterctl, tmp_path / "m.yaml", "-", stdin=as_csv("t,y", range(200), y))
    assert result["outliers"] == 11 and result["ticks"] == 199
    assert values(result) == pytest.approx({"noise": 0.1, "drift": 0.05}, rel=0.3)


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-6])
def test_eval_charges_for_the_readings_that_a_gate_drops(filterctl, tmp_path, noise):
    """A model that is too sure of itself keeps only the readings that it predicts well."""
    y = np.random.default_rng(13).normal(size=500)
    (tmp_path / "m.yaml").write_text(
        SAMPLE.replace("mean + shift", "0").replace("R: noise", f"R: {noise}") +
        "gate: {sigmas: 5, recover: 1000}\n")
    done = filterctl("eval", tmp_path / "m.yaml", "-", "--json", stdin=as_csv("t,y", range(500), y))
    score = json.loads(done.stdout)["reference"]["readings"]
    nis = y**2 / noise
    cost = np.where(nis > 25, 25 + 2 * np.log(nis / 25), nis)
    assert score["ticks"] == 500
    assert score["loglik"] == pytest.approx(-(np.log(2 * np.pi * noise) + cost.mean()) / 2)
    assert score["coverage"] == pytest.approx(np.mean(nis < 1.96**2))


@pytest.mark.heavy
def test_a_fit_to_trades_does_not_learn_to_gate_them(filterctl, real_data, tmp_path):
    model, trades = tmp_path / "m.yaml", real_data / "bac_trades.csv"
    model.write_text((EXAMPLES / "market.yaml").read_text() + "gate: {sigmas: 4}\n")
    result = fit(filterctl, model, trades, "-o", model)
    assert result["outliers"] < 300 and result["ticks"] == 9999
    scores = json.loads(filterctl("eval", model, trades, "--json").stdout)["reference"]["readings"]
    assert scores["loglik"] == pytest.approx(result["loglik"] / 9999)


def test_only_the_values_change_in_the_written_model(filterctl, tmp_path):
    template = ("\ufeff# D\u00e9bit du Nil \U0001f30a, 5000\r\nformat: 1\r\nfields: [volume]\r\n"
                "state: [flow]\r\nparams:\r\n  fixed: 5000.0\r\n"
                "  noise: {fit: true, value:   NOISE , min: 0}  # m\u00b3\r\n\r\n"
                "  level:\r\n    value: LEVEL # 5000\r\n    fit: yes\r\n    min: 0\r\n"
                "signal: {b1: sqrt(level)}\r\nsamples: {H: 1, R: noise}\r\nprior: diffuse")

    def filled(noise, level):
        return template.replace("NOISE", str(noise)).replace("LEVEL", str(level)).encode()

    model = tmp_path / "m.yaml"
    model.write_bytes(filled("5e3", "'5000'"))
    result = fit(filterctl, model, NILE, "-o", model)
    assert model.read_bytes() == filled(**values(result))
    rows = map(json.loads, filterctl("run", model, NILE).stdout.splitlines())
    assert sum(row["reference"]["loglik"] or 0 for row in rows) == pytest.approx(result["loglik"])


@pytest.mark.threads
def test_each_stream_gets_its_own_values_and_keeps_what_was_not_fitted(filterctl, tmp_path):
    random = np.random.default_rng(3)
    a, b = random.normal(10, 1, 200), random.normal(-4, 3, 200)
    text = as_csv("k,t,y", ["=a", "b"] * 200 + ["short"], range(401), [*np.c_[a, b].ravel(), 0])
    (tmp_path / "m.yaml").write_text(SAMPLE)
    (tmp_path / "m.params.csv").write_text("key,shift,noise\nb,100,7\nold,,9\n")
    done = filterctl("fit", tmp_path / "m.yaml", "-", "--key", "k", "-o", tmp_path / "out.yaml",
                     "--json", stdin=text)
    assert "short: not fitted" in done.stderr
    with open(tmp_path / "out.params.csv") as file:
        own = {row.pop("key"): row for row in csv.DictReader(file)}
    assert own["old"] == {"mean": "", "noise": "9", "shift": ""}
    assert float(own["'=a"]["noise"]) == pytest.approx(a.var(), rel=0.01)
    assert float(own["b"]["mean"]) == pytest.approx(b.mean() - 100, abs=0.01)
    assert own["b"]["shift"] == "100"

    served = filterctl("run", tmp_path / "out.yaml", "-", "--key", "k", stdin=text).stdout
    loglik = sum(row["reference"]["loglik"] for row in map(json.loads, served.splitlines())
                 if row["stream"] == "out.=a")
    assert loglik == pytest.approx(json.loads(done.stdout)["streams"]["=a"]["loglik"])


def test_fit_without_anything_to_fit_says_so(filterctl, tmp_path):
    (tmp_path / "m.yaml").write_text(SAMPLE.replace("true", "false"))
    done = filterctl("fit", tmp_path / "m.yaml", "-", stdin="t,y\n1,2\n", status=1)
    assert "fit: true" in done.stderr


def level_model(noise="noise: {value: 1, fit: true, min: 0}", R="noise^2"):
    return ("format: 1\nfields: [y]\nstate: [level]\nparams:\n"
            f"  {noise}\n  drift: {{value: 1, fit: true, min: 0}}\n"
            f"signal: {{b1: drift}}\nsamples: {{H: 1, R: {R}}}\nprior: diffuse\n")


def test_prices_that_repeat_hold_the_noise_at_their_rounding(filterctl):
    folder = REPORTS / "fit-collapses"
    done = filterctl("fit", folder / "model.yaml", folder / "in.csv", "--json")
    result = json.loads(done.stdout)
    assert "repeats at equal times (22 rows)" in done.stderr and "no maximum" in done.stderr
    assert values(result) == pytest.approx({"noise": 1 / 3, "calm": 9.9, "gain": 15.7}, rel=0.01)
    assert result["loglik"] == pytest.approx(-61.964, abs=0.01)


@pytest.mark.parametrize("step", [0.25, 1000, 0.327927])
@pytest.mark.parametrize("noise, R, variance", [
    ("noise: {value: 1, fit: true}", "noise^2", lambda x: x * x),
    ("noise: {value: 0, fit: true}", "exp(noise)", np.exp),
    ("noise: {value: 1, fit: true, min: 0}", "1 / noise", lambda x: 1 / x),
], ids=["unbounded", "logarithm", "precision"])
def test_rounding_bounds_the_noise_however_it_is_written(filterctl, tmp_path, step, noise, R,
                                                         variance):
    y = step * np.round(np.cumsum(np.random.default_rng(7).normal(size=60))).repeat(3) + 0.054711
    (tmp_path / "m.yaml").write_text(level_model(noise, R))
    result = fit(filterctl, tmp_path / "m.yaml", "-",
                 stdin=as_csv("t,y", np.arange(180) // 3, np.round(y, 6)))
    assert variance(values(result)["noise"]) == pytest.approx(step**2 / 12, rel=1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("text, cause", [
    ((REPORTS / "fit-constant" / "in.csv").read_text(), "`y` is always 42.5"),
    (as_csv("t,y", range(40), [0] * 40), "`y` is always 0"),
    (as_csv("t,y", np.arange(60) // 2, np.random.default_rng(8).normal(size=30).repeat(2)),
     "`y` repeats at equal times (30 rows)"),
], ids=["constant", "zero", "unrounded repeats"])
def test_without_a_maximum_fit_says_why_and_writes_nothing(filterctl, tmp_path, text, cause):
    done = filterctl("fit", REPORTS / "fit-constant" / "model.yaml", "-", "-o", tmp_path / "m.yaml",
                     stdin=text, status=1)
    assert "no maximum" in done.stderr and cause in done.stderr
    assert not done.stdout and not (tmp_path / "m.yaml").exists()


ONE = "{value: 1, fit: true, min: 0}"
IN_ANY_UNITS = {
    "deviations": level_model(),
    "variances": level_model(R="noise").replace("b1: drift", "b1: sqrt(drift)"),
    "trend": f"""format: 1
fields: [y]
state: [level, slope]
params: {{noise: {ONE}, drift: {ONE}, bend: {ONE}}}
steps: {{F: [[1, 1], [0, 1]], Q: {{diag: [drift, bend]}}}}
samples: {{H: [[1, 0]], R: noise}}
prior: diffuse
""",
    "reverting": f"""format: 1
fields: [y]
state: [x]
params: {{noise: {ONE}, drift: {ONE}, rate: {ONE}, mean: {{value: 1, fit: true}}}}
signal: {{a0: rate * mean, a1: -rate, b1: drift}}
samples: {{H: 1, R: noise^2}}
prior: stationary
""",
}


@pytest.mark.parametrize("unit", [1e-9, pytest.param(1e9, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", IN_ANY_UNITS)
def test_starts_of_one_reach_the_maximum_in_any_units(filterctl, tmp_path, name, unit):
    steps, noise, bends = np.random.default_rng(9).normal(size=(3, 300))
    y = 20 + np.convolve(steps, 0.9**np.arange(300))[:300] + noise
    y += np.cumsum(np.cumsum(0.1 * bends)) if name == "trend" else 0
    (tmp_path / "m.yaml").write_text(IN_ANY_UNITS[name])
    plain, scaled = (fit(filterctl, tmp_path / "m.yaml", "-", stdin=as_csv("t,y", range(300), z))
                     for z in (y, unit * y))
    assert scaled["loglik"] + scaled["ticks"] * np.log(unit) == pytest.approx(plain["loglik"],
                                                                              abs=1e-3)


@pytest.mark.heavy
def test_a_long_recording_is_not_fitted_to_its_start(filterctl, tmp_path):
    """Its first ticks, which are searched first, have no drift at all."""
    steps, noise = np.random.default_rng(10).normal(size=(2, 12000))
    y = np.cumsum(np.where(np.arange(12000) < 6000, 0, 0.2 * steps)) + noise
    (tmp_path / "m.yaml").write_text(level_model())
    result = fit(filterctl, tmp_path / "m.yaml", "-", stdin=as_csv("t,y", range(12000), y))
    assert values(result) == pytest.approx({"noise": 1, "drift": 0.2 / 2**0.5}, rel=0.1)


def test_a_parameter_that_adapts_is_never_fitted_to_zero(filterctl, tmp_path):
    model = tmp_path / "m.yaml"
    model.write_text(level_model().replace("min: 0", "min: 0, adapt: 2000"))
    result = fit(filterctl, model, "-", "-o", model,
                 stdin=as_csv("t,y", range(200), np.sin(2.0 * np.arange(200))))
    assert 0 < values(result)["drift"] < 0.01
    filterctl("check", model)


def short_streams(scales, random):
    """Thirty ticks of each; returns their text and true levels."""
    count = len(scales)
    level = np.cumsum(0.3 * random.normal(size=(count, 30)), axis=1) * scales[:, None]
    y = level + random.normal(size=(count, 30)) * scales[:, None]
    return as_csv("k,t,y", np.arange(count).repeat(30), [*range(30)] * count, y.ravel()), level


@pytest.mark.heavy
@pytest.mark.parametrize("decades, least_coverage", [(0, 0.935), (3, 0.9)])
def test_short_streams_are_pulled_towards_the_shared_fit(filterctl, tmp_path, decades,
                                                         least_coverage):
    random = np.random.default_rng(11)
    scales = 10**random.uniform(-decades, decades, 100)
    (tmp_path / "m.yaml").write_text(level_model())
    result = fit(filterctl, tmp_path / "m.yaml", "-", "--key", "k", "-o", tmp_path / "m.yaml",
                 stdin=short_streams(scales, random)[0])
    own = np.array([list(values(stream).values()) for stream in result["streams"].values()])
    assert own.min() > 0
    assert np.median(abs(np.log(own[:, 0] / scales))) < 0.2

    text, level = short_streams(scales, random)
    rows = filterctl("run", tmp_path / "m.yaml", "-", "--key", "k", stdin=text).stdout
    laws = [json.loads(row)["reference"] for row in rows.splitlines()]
    covered = [(law["mean"][0] - x)**2 < 1.96**2 * law["cov"][0][0]
               for law, x in zip(laws, level.ravel())]
    assert least_coverage < np.mean(covered) < 0.975


@pytest.mark.threads
def test_fit_and_init_give_the_same_bytes_on_one_core_and_on_all(tmp_path):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("there is only one core")
    rng = np.random.default_rng(4)
    t = np.arange(240)
    walks = rng.normal(size=(2, 240)).cumsum(axis=1) + rng.normal(size=(2, 240))
    (tmp_path / "in.csv").write_text(
        as_csv("t,y,z", t, walks[0], walks[1] + 9 * np.sin(t / 3)))
    (tmp_path / "sample.yaml").write_text(SAMPLE)
    many = np.arange(20000)
    (tmp_path / "many.csv").write_text(as_csv("t,key,y", many, many % 6, rng.normal(size=20000)))

    def results(allowed):
        printed = [subprocess.run([FILTERCTL, *command.split()], cwd=tmp_path, check=True,
                                  preexec_fn=lambda: os.sched_setaffinity(0, allowed),
                                  capture_output=True).stdout
                   for command in ("fit sample.yaml many.csv --key key --json -o out.yaml",
                                   "init in.csv --fields y,z --force -o all.yaml",
                                   "init in.csv --fields z --force -o one.yaml")]
        return printed, [(tmp_path / name).read_bytes()
                         for name in ("out.yaml", "out.params.csv", "all.yaml", "one.yaml")]
    assert results({min(cores)}) == results(cores)
