"""`filterctl fit` and `init`, against published estimates, closed forms and known systems."""
import csv
import json
import re
import shlex

import numpy as np
import pytest

from conftest import EXAMPLES

NILE = EXAMPLES / "data" / "nile.csv"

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
@pytest.mark.parametrize("factor", [0.5, 1, 2])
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
    assert values(result)["noise"] == pytest.approx(y[y < 60].var(), rel=1e-3)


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
    assert float(own["'=a"]["noise"]) == pytest.approx(a.var(), rel=1e-3)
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


@pytest.mark.parametrize("kind", [
    "a wandering level", "a trend", "a mean-reverting level",
    "a level with path-dependent volatility", "a wandering level and a season of period 12"])
def test_init_finds_the_kind_of_a_known_system(filterctl, tmp_path, kind):
    y = known_system(kind, np.random.default_rng(4))
    (tmp_path / "y.csv").write_text(as_csv("t,y", range(len(y)), y))
    assert init_then_run(filterctl, tmp_path / "y.csv", tmp_path).startswith(f"y: {kind}\n")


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


@pytest.mark.parametrize("name", [
    "ambient_temperature_system_failure.csv", "kfas/walk.csv", "mote_outdoor.txt", "nile.csv",
    "machine_temperature_system_failure.csv", "oil_futures.csv", "skab_valve.csv",
    "speed_t4013.csv", "wti-daily.csv"])
def test_init_then_run_needs_no_flag_on_the_start_of(filterctl, real_data, tmp_path, name):
    lines = (real_data / name).read_bytes().splitlines(keepends=True)
    (tmp_path / "start.csv").write_bytes(b"".join(lines[:150]))
    assert "Wrote" in init_then_run(filterctl, tmp_path / "start.csv", tmp_path)
