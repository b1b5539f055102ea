"""Files that earlier releases wrote must open, and give the same numbers, for ever after.

Never remake a folder of tests/fixtures. For a new format, run this file with the path of a new one.
"""
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from conftest import FILTERCTL, ROOT
from harness import SECOND, Daemon, models_from, wait_for
from stored import backtest

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))

# Other processors round differently, and the Filterformer works in single precision.
TOLERANCE = 1e-4

MODEL = """format: 1
fields: [y]
state: [x]
params: {noise: 1}
features: {slow: {ema: y, tau: 1}, old: {lag: y, by: 0.5}}
signal: {a1: -1, b1: 1}
path: {A1: 1, B2: noise + 0.2 * tanh(old - slow)}
prior: {mean: 0, cov: 0.5}
history: 16
late: 1s
filterformer: {window: 2, snapshots: 16, references: 2, scores: 2, encoding: 4, hidden: [4],
               atoms: 2, examples: 1000, steps: 200}
variational: {states: 1, hidden: 2, steps: 50}
"""
OTHER = """format: 1
fields: [y]
state: [x]
params: {noise: 1}
signal: {b1: 1}
samples: {H: 1, R: noise}
prior: diffuse
"""


def send(client, numbers):
    return [client.call("tick", stream, n * SECOND // 5, [math.sin(n)], ["feed", n])
            for n in numbers for stream in ("m.a", "walk.b")]


def assert_close(found, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():  # later releases may add keys
            assert_close(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE)
    else:
        assert found == expected


def read_estimates(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_old_journal_replays(fixture, filterctl):
    filterctl("audit", fixture / "data")
    assert_close(backtest(filterctl, fixture / "data"), read_estimates(fixture / "stored.jsonl"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_old_checkpoints_and_weights_go_on(fixture, tmp_path):
    with Daemon(fixture / "models", data=shutil.copytree(fixture / "data", tmp_path / "data")) as d:
        client = d.connect()
        assert client.call("stats")["storage"]["checkpoint"] > 0
        assert client.refusal("tick", "m.a", None, [0], ["feed", 19])["code"] == "duplicate"
        following = send(client, range(20, 23))
    assert {"reference", "filterformer", "variational"} <= set(following[0])
    assert_close(following, read_estimates(fixture / "following.jsonl"))


def test_a_reading_that_is_refused_now_keeps_its_seq(filterctl, tmp_path):
    """Release 0.1.0 took 1e308 as the second and the last of five readings, and was killed."""
    fixture = shutil.copytree(ROOT / "tests" / "fixtures" / "overflow-1", tmp_path / "old")
    assert [(e["seq"], e["y"]) for e in backtest(filterctl, fixture / "data")] == [
        (1, [1]), (2, [None]), (3, [1]), (4, [1]), (5, [None])]
    with Daemon(fixture / "models", data=fixture / "data") as daemon:
        following = daemon.connect().call("tick", "walk.a", 5 * SECOND, [1])
    assert following["seq"] == 6
    assert following["reference"]["mean"] == pytest.approx([1], abs=0.01)


def test_the_stored_version_in_force_is_served(tmp_path):
    """Its one stream read 3 with R: 1, and has yet to switch to R: 4. The file is broken now."""
    data = shutil.copytree(ROOT / "tests" / "fixtures" / "versions-1", tmp_path / "data")
    with Daemon(models_from(tmp_path, m="fields: ["), data=data) as daemon:
        law = daemon.connect().call("tick", "m.a", SECOND, [2])["reference"]
    before = 2 / 3 + 1
    assert_close([law["mean"], law["cov"]], [[2.0], [[before * 4 / (before + 4)]]])


def make_models(models, scratch):
    models.mkdir(parents=True)
    model, recording = models / "m.yaml", scratch / "ticks.csv"
    model.write_text(MODEL)
    (models / "walk.yaml").write_text(OTHER)
    recording.write_bytes(subprocess.check_output(
        [FILTERCTL, "simulate", model, "--ticks", "1000", "--dt", "0.2", "--seed", "1"]))
    subprocess.check_call([FILTERCTL, "train", model, "--seed", "1"])
    subprocess.check_call([FILTERCTL, "train", model, recording, "--engine", "variational"])


def make_fixture(folder, scratch):
    """A checkpoint with a state that a typo has displaced. After it, a journal with that undone, a
    misdated tick that is taken back, a model switch and a reset."""
    models, data = folder / "models", scratch / "data"
    make_models(models, scratch)
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        stored = send(client, range(12))
        (models / "walk.yaml").write_text(OTHER.replace("[x]", "[xx]"))
        client.call("reload")
        stored += send(client, range(12, 14))
    (models / "walk.yaml").write_text(OTHER)
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        stored.append(client.call("tick", "walk.b", time.time_ns() + 3000 * SECOND, [9]))
        stored += send(client, range(14, 17))
        (models / "walk.params.csv").write_text("key,noise\nb,2\n")
        client.call("reload")
        client.call("reset", "walk.b")
        stored += send(client, range(17, 20))
        client.call("sync")
        wait_for(lambda: client.call("stats")["storage"]["disk_bytes"])
        shutil.copytree(data, folder / "data")
        following = send(client, range(20, 23))
    for name, estimates in ("stored", stored), ("following", following):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(e) + "\n" for e in estimates))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(sys.argv[1]), Path(temporary))
