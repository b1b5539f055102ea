"""The guided Filterformer as a user meets it. tests/accuracy has the runs at full length."""
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import weights_numpy
from conftest import CASES, EXAMPLES, ROOT
from harness import SECOND, Daemon
from test_filterformer import case, error, model, run, scores, weights_of  # noqa: F401
from test_formats import assert_close, read_estimates

# flake8: noqa: F811
NONLINEAR = CASES / "nonlinear"
FIXTURE = ROOT / "tests" / "fixtures" / "weights-3"  # never remade


def nats(got, engine):
    return -got[engine]["labels"]["loglik"]


def assert_numpy_agrees(path, table, estimates, laws, contexts, coefficients):
    notes, w = weights_numpy.read(weights_of(path))
    t, checked = table.t.to_numpy(float), 0
    for end, served in enumerate(estimates, 1):
        if "unfamiliar" in served["flags"]:
            continue
        mean, cov = weights_numpy.estimate(
            notes, w, t[:end], table[["y"]].to_numpy()[:end], [c[:end] for c in contexts],
            laws[:end], [coefficients[:end]])
        deviation = np.sqrt(np.diag(cov))
        assert np.all(abs(served["filterformer"]["mean"] - mean) < 2e-3 * deviation)
        assert np.all(abs(served["filterformer"]["cov"] - cov)
                      < 2e-3 * np.outer(deviation, deviation))
        checked += 1
    assert checked > 0.8 * len(table)


def test_stored_weights_give_what_they_gave(filterctl):
    estimates = run(filterctl, FIXTURE / "frozen.yaml", pd.read_csv(FIXTURE / "frozen.csv"))
    assert_close([e["filterformer"] for e in estimates], read_estimates(FIXTURE / "frozen.jsonl"))


def test_numpy_reproduces_the_correction_of_a_lost_guide(filterctl):
    path, table = FIXTURE / "lost.yaml", pd.read_csv(FIXTURE / "lost.csv")
    estimates, w = run(filterctl, path, table), weights_numpy.read(weights_of(path))[1]
    x = w["guide.states"][0, 4]
    assert list(w["guide.kind"]) == [1, 0]
    assert_numpy_agrees(path, table, estimates, [e["reference"] for e in estimates], [],
                        x / 2 + 25 * x / (1 + x * x) + 8 * np.cos(1.2 * table.t.to_numpy()))


def test_numpy_reproduces_the_correction_of_a_frozen_guide(filterctl, model):
    path, table = FIXTURE / "frozen.yaml", pd.read_csv(FIXTURE / "frozen.csv")
    estimates, w = run(filterctl, path, table), weights_numpy.read(weights_of(path))[1]
    # The guide leaves a stream's first tick to the reference.
    frozen = model(re.sub(r"R: [^}]*", f'R: "t > 0 ? {float(w["guide.coefficients"][0, 1])} : 0.5"',
                          path.read_text()))
    recent = np.array([e["out"]["recent_now"] for e in estimates])
    assert_numpy_agrees(path, table, estimates,
                        [e["reference"] for e in run(filterctl, frozen, table)], [recent],
                        0.5 + 0.5 * np.tanh(np.r_[0, recent[:-1]] / 10))


@pytest.mark.heavy
def test_it_beats_a_reference_that_gets_lost(filterctl, model):
    path = model((NONLINEAR / "growth" / "model.yaml").read_text())
    said = filterctl("train", path, "--steps", 500).stdout
    ours, theirs = map(float, re.search(r"states: (\S+) nats.* has (\S+)", said).groups())
    got = scores(filterctl, path, "--regular", "--ticks", 10000)
    assert nats(got, "filterformer") < nats(got, "reference") - 0.15
    assert ours < theirs - 0.15
    assert 0.93 < got["filterformer"]["labels"]["coverage"] < 0.98
    assert "reference" not in got["filterformer"]  # the distance to it is no error


def test_a_network_that_adds_nothing_leaves_the_reference_as_it_is(filterctl, model):
    path = model((NONLINEAR / "volatility" / "model.yaml").read_text())
    assert "adds nothing" in filterctl("train", path, "--steps", 1).stdout
    for e in run(filterctl, path, pd.DataFrame({"t": range(9), "ret": np.sin(range(9))})):
        assert e["filterformer"] == {key: e["reference"][key] for key in ("mean", "cov")}


@pytest.mark.heavy
def test_a_long_memory_is_left_to_a_frozen_guide(filterctl, model):
    path = model(case("slow-trend").replace("0.002, 0.00001", "0.0002, 1e-7"))
    said = filterctl("train", path, "--steps", 300, "--dt", 1).stdout
    guide = float(re.search(r"frozen guide alone: (\S+)", said)[1])
    got = scores(filterctl, path)
    assert got["guide"]["reference"]["error"] == pytest.approx(guide, rel=0.6)
    assert got["filterformer"]["reference"]["error"] < min(0.03, got["guide"]["reference"]["error"])


@pytest.mark.heavy
def test_a_guide_with_nothing_to_freeze_is_exact(filterctl, model):
    path = model(case("steps"))
    assert "adds nothing" in filterctl("train", path, "--steps", 20).stdout
    assert error(filterctl, path, "--ticks", 1000) < 1e-6


def test_outputs_and_alarms_read_its_estimate_even_after_a_late_tick(filterctl, tmp_path):
    text = (FIXTURE / "lost.yaml").read_text() + (
        "outputs: {best: filterformer.x}\nalarms: {high: filterformer.x > 0}\nlate: 10s\n")
    path, table = tmp_path / "m.yaml", pd.read_csv(FIXTURE / "lost.csv").dropna()
    path.write_text(text)
    assert all(e["out"]["best"] == e["reference"]["mean"][0] for e in run(filterctl, path, table))
    shutil.copy(weights_of(FIXTURE / "lost.yaml"), weights_of(path))
    estimates = run(filterctl, path, table)
    best = np.array([e["out"]["best"] for e in estimates])
    assert list(best) == [e["filterformer"]["mean"][0] for e in estimates]
    assert all(best != [e["reference"]["mean"][0] for e in estimates])
    printed = filterctl("run", path, "-", "--format", "csv", stdin=table.to_csv(index=False)).stdout
    assert list(pd.read_csv(io.StringIO(printed)).alarm_high) == list(best > 0)
    swapped = table.iloc[[*range(20), 21, 22, 20, *range(23, len(table))]]
    assert run(filterctl, path, swapped)[-1]["filterformer"] == estimates[-1]["filterformer"]

    path.write_text(text.replace("filterformer.x}", "filterformer.z}"))
    assert "followed by a state: x" in filterctl("check", path, status=1).stderr
    path.write_text(text.replace("Q: 10", "Q: filterformer.x"))
    assert "only `outputs` and `alarms`" in filterctl("check", path, status=1).stderr


@pytest.mark.parametrize("name", ["lost", "frozen"])
def test_the_daemon_gives_the_same_bits_through_a_restart(filterctl, tmp_path, name):
    table = pd.read_csv(FIXTURE / f"{name}.csv").dropna()
    served = []
    for part in table[:25], table[25:]:
        with Daemon(FIXTURE, data=tmp_path / "data") as daemon:
            client = daemon.connect()
            served += [client.call("tick", f"{name}.a", int(t) * SECOND, [y])["filterformer"]
                       for t, y in zip(part.t, part.y)]
    assert served == [e["filterformer"] for e in run(filterctl, FIXTURE / f"{name}.yaml", table)]


def test_weights_whose_coefficient_is_gone_are_left_out(filterctl, model):
    path = model(re.sub(r"R: [^}]*", "R: 1", (FIXTURE / "frozen.yaml").read_text()))
    shutil.copy(weights_of(FIXTURE / "frozen.yaml"), weights_of(path))
    last = run(filterctl, path, pd.DataFrame({"t": [0, 1], "y": [1, 2]}))[-1]
    assert "stale" in last["flags"] and "filterformer" not in last


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["radar", "battery", "volatility"])
def test_the_examples_weights_are_current(filterctl, name):
    got = scores(filterctl, EXAMPLES / f"{name}.yaml", "--regular", "--ticks", 3000)
    assert got["flags"]["stale"] == 0
    assert nats(got, "filterformer") < nats(got, "reference") + 0.01
