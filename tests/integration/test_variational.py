"""The variational engine from a recording to a running daemon."""
import json
import shutil
import socket

import numpy as np
import pytest

from conftest import CASES
from harness import PATIENCE, SECOND, Daemon

LORENZ = CASES / "lorenz"
TRAIN = ("--engine", "variational")
WEIGHTS = "m.variational.safetensors"
BEST_LINEAR = 8.2  # nats a tick on Lorenz; a particle filter that knows the system has 6.74


def write_model(folder, fields, settings, more=""):
    path = folder / "m.yaml"
    path.write_text(f"format: 1\nfields: [{fields}]\nvariational: {{{settings}}}\n{more}")
    return path


def write_ticks(path, t, *columns):
    header = ",".join(["t", *"abc"[:len(columns)]])
    np.savetxt(path, np.column_stack([t, *columns]), "%.17g", ",", header=header, comments="")
    return path


def estimates(filterctl, *arguments):
    return [json.loads(line) for line in filterctl("run", *arguments).stdout.splitlines()]


def held_out(filterctl, *arguments):
    return json.loads(filterctl("eval", *arguments, "--json").stdout)["held_out"]


def wave(count, seed=0):
    """A noisy sine, and the sine."""
    clean = np.sin(np.arange(count) / 5)
    return clean + np.random.default_rng(seed).normal(0, 0.2, count), clean


@pytest.fixture(scope="module")
def readings():
    return np.loadtxt(LORENZ / "test.csv", delimiter=",", skiprows=1, max_rows=600)[:, 2:]


def train_on_lorenz(filterctl, folder, ticks, steps):
    recording = folder / "train.csv"
    recording.write_text("".join((LORENZ / "train.csv").read_text().splitlines(True)[:1 + ticks]))
    model = write_model(folder, "u, v, w", f"states: 3, hidden: 32, steps: {steps}",
                        "history: 64\nalarms: {odd: nis > 50}\n")
    filterctl("train", model, recording, *TRAIN)
    return model


@pytest.fixture(scope="module")
def trained(filterctl, tmp_path_factory):
    """Only roughly, so that it is quick under the sanitizers."""
    return train_on_lorenz(filterctl, tmp_path_factory.mktemp("lorenz"), 400, 200)


@pytest.fixture
def models(trained, tmp_path):
    return shutil.copytree(trained.parent, tmp_path / "models")


def send(client, readings, first, last):
    return [client.call("tick", "m.a", t * SECOND, list(readings[t])) for t in range(first, last)]


@pytest.mark.heavy
def test_it_learns_lorenz_and_is_calibrated(filterctl, tmp_path):
    model = train_on_lorenz(filterctl, tmp_path, 4000, 600)
    scores = json.loads(filterctl("eval", model, LORENZ / "test.csv", "--key", "run", "--skip",
                                  100, "--json").stdout)
    result = scores["held_out"]
    assert result["ticks"] == 4 * 3100 and not result["training_tail"]
    assert 6.74 < -result["loglik"] < 7.0
    assert -result["loglik"] < -result["elbo"] < 7.2
    assert -result["linear"]["learned"]["loglik"] > BEST_LINEAR - 0.05
    assert result["winner"] == "variational"
    assert scores["variational"]["readings"]["nis"] == pytest.approx(1, rel=0.1)


def test_eval_on_the_training_file_scores_only_what_was_held_out(filterctl, trained):
    text = filterctl("eval", trained, trained.parent / "train.csv").stdout
    assert "the last 20 ticks of the training recording" in text
    assert "its -ELBO" in text and "model wins" in text


def test_eval_tells_new_ticks_from_the_training_recording(filterctl, trained):
    rows = (trained.parent / "train.csv").read_text().splitlines()
    longer = "\n".join(rows + [f"{1000000 + i},{row.split(',', 1)[1]}"
                               for i, row in enumerate(rows[1:41])])
    text = filterctl("eval", trained, "-", "--skip", len(rows) - 1, stdin=longer).stdout
    assert "on 40 ticks:" in text and "training recording" not in text
    text = filterctl("eval", trained, "-", stdin=longer).stdout
    assert "on 60 ticks, the first 20 of which end the training recording:" in text


@pytest.mark.heavy
def test_the_recurrent_posterior_learns_and_smooths(filterctl, tmp_path):
    noisy, clean = wave(1500)
    ticks = write_ticks(tmp_path / "ticks.csv", np.arange(1500), noisy)
    model = write_model(tmp_path, "a", "states: 2, hidden: 0, posterior: recurrent, steps: 1500")
    filterctl("train", model, ticks, *TRAIN)

    def error(*flags):
        rows = estimates(filterctl, model, ticks, *flags)
        return np.std([row["variational"]["denoised"]["mean"][0] for row in rows] - clean)
    assert error("--smooth") < error() < 0.15


@pytest.mark.heavy
def test_it_picks_the_number_of_states(filterctl, tmp_path):
    ticks = write_ticks(tmp_path / "ticks.csv", np.arange(1500), wave(1500)[0])
    model = write_model(tmp_path, "a", "hidden: 0, steps: 500")
    filterctl("train", model, ticks, *TRAIN)
    assert held_out(filterctl, model, ticks)["states"] == 2


def test_it_says_when_the_linear_model_wins(filterctl, tmp_path):
    """One state cannot follow a season, which init's model has."""
    ticks = write_ticks(tmp_path / "ticks.csv", np.arange(400), wave(400)[0])
    model = write_model(tmp_path, "a", "states: 1, hidden: 32, steps: 300")
    filterctl("train", model, ticks, *TRAIN)
    assert "The linear model wins" in filterctl("eval", model, ticks).stdout
    result = held_out(filterctl, model, ticks)
    assert (result["winner"], result["linear"]["best"]) == ("linear", "init")


@pytest.mark.heavy
def test_weights_far_worse_than_a_linear_model_replace_nothing(filterctl, tmp_path):
    t = np.arange(600)
    ticks = write_ticks(tmp_path / "ticks.csv", t, np.sin(t) + 0.05 * wave(600)[0])
    model = write_model(tmp_path, "a", "states: 1, hidden: 0, steps: 20")
    (tmp_path / WEIGHTS).write_bytes(b"in service")
    assert "worse than a linear model" in filterctl("train", model, ticks, *TRAIN, status=1).stderr
    assert (tmp_path / WEIGHTS).read_bytes() == b"in service"


@pytest.mark.heavy
def test_a_seed_fixes_the_weights_and_units_do_not_matter(filterctl, tmp_path):
    model = write_model(tmp_path, "a", "states: 2, hidden: 8, steps: 60")

    def train(seed, scale=1, period=1):
        ticks = write_ticks(tmp_path / "ticks.csv", period * np.arange(200), scale * wave(200)[0])
        filterctl("train", model, ticks, *TRAIN, "--seed", seed)
        loglik = held_out(filterctl, model, ticks)["loglik"] + np.log(scale)
        return (tmp_path / WEIGHTS).read_bytes(), loglik
    weights, loglik = train(1)
    assert train(1)[0] == weights != train(2)[0]
    assert train(1, 2.0 ** -70, 4096)[1] == pytest.approx(loglik, abs=1e-6)


def test_a_dirty_recording_trains_like_a_clean_one(filterctl, tmp_path):
    noisy, _ = wave(1000)
    t = np.arange(1000.0)
    test = write_ticks(tmp_path / "test.csv", t, wave(1000, 1)[0], np.full(1000, 7))
    noisy[[100, 400]] = 1e9, -9999
    noisy[200:220] = np.nan
    t[300] = t[299]
    t[500:] += 1e6
    ticks = write_ticks(tmp_path / "ticks.csv", t, noisy, np.full(1000, 7))
    model = write_model(tmp_path, "a, b", "states: 2, hidden: 0, steps: 400")
    done = filterctl("train", model, ticks, *TRAIN)
    assert "not learned from: 2" in done.stdout + done.stderr
    errors = [row["variational"]["innovation"][0] for row in estimates(filterctl, model, test)]
    assert np.std(errors[20:]) < 0.26


@pytest.mark.parametrize("settings, count, second, cause", [
    ("", 30, 1, "at least 64 ticks"),
    ("", 100, np.nan, "channel 'b' has no value"),
    ("state: 3", 100, 1, "m.yaml:3"),
    ("states: 17", 100, 1, "16"),
    ("posterior: lstm", 100, 1, "recurrent"),
    ("holdout: 0", 100, 1, "states"),
])
def test_what_cannot_be_trained_is_named(filterctl, tmp_path, settings, count, second, cause):
    ticks = write_ticks(tmp_path / "t.csv", np.arange(count), wave(count)[0], [second] * count)
    model = write_model(tmp_path, "a, b", settings)
    assert cause in filterctl("train", model, ticks, *TRAIN, status=1).stderr
    assert not (tmp_path / WEIGHTS).exists()


def test_the_daemon_serves_it(filterctl, models, readings, tmp_path):
    ticks = write_ticks(tmp_path / "ticks.csv", np.arange(200), *readings[:200].T)
    offline = estimates(filterctl, models / "m.yaml", ticks, "--map", "u=a", "--map", "v=b",
                        "--map", "w=c")
    with Daemon(models) as daemon:
        client = daemon.connect()
        served = [row["variational"] for row in send(client, readings, 0, 200)]
        assert served == [row["variational"] for row in offline]

        smoothed = [row["variational"] for row in client.call("smooth", "m.a", 50)]
        assert smoothed[-1] == served[-1]
        spread = [np.mean([np.trace(row["denoised"]["cov"]) for row in rows])
                  for rows in (smoothed, served[-50:])]
        assert spread[0] < 0.8 * spread[1]

        near, far = (row["variational"]["y"] for row in client.call("forecast", "m.a", [1, 1e7]))
        innovation = send(client, readings, 200, 201)[0]["variational"]["innovation"]
        assert readings[200] - near["mean"] == pytest.approx(innovation)
        assert np.trace(far["cov"]) > 2 * np.trace(near["cov"])


def test_a_spike_raises_an_alarm_and_passes(models, readings):
    with Daemon(models) as daemon:
        client = daemon.connect()
        send(client, readings, 0, 100)
        client.call("subscribe", "m.>")
        assert "unfamiliar" in client.call("tick", "m.a", 100 * SECOND, [1e9, None, 20])["flags"]
        assert max(row["variational"]["nis"] for row in send(client, readings, 101, 120)) < 20
        assert [event["on"] for event in client.take("event", 2)] == [True, False]


def test_line_out_carries_the_denoised_channels(models, readings):
    with socket.create_server(("127.0.0.1", 0)) as listener, Daemon(
            models, line_out="127.0.0.1:%d" % listener.getsockname()[1]) as daemon:
        listener.settimeout(PATIENCE)
        with listener.accept()[0] as peer, peer.makefile() as lines:
            peer.settimeout(PATIENCE)
            denoised = send(daemon.connect(), readings, 0, 1)[0]["variational"]["denoised"]
            fields = dict(item.split("=") for item in lines.readline().split()[1].split(","))
    assert float(fields["v_denoised"]) == denoised["mean"][1]
    assert float(fields["v_denoised_sd"]) == pytest.approx(denoised["cov"][1][1] ** 0.5)


def test_a_restart_changes_no_bit(models, readings, tmp_path):
    with Daemon(models) as daemon:
        expected = send(daemon.connect(), readings, 0, 60)
    with Daemon(models, data=tmp_path / "data") as daemon:
        send(daemon.connect(), readings, 0, 30)
    with Daemon(models, data=tmp_path / "data") as daemon:
        assert send(daemon.connect(), readings, 30, 60) == expected[30:]


def test_reloads(filterctl, models, readings):
    model = models / "m.yaml"
    with Daemon(models) as daemon:
        client = daemon.connect()

        def reload_with(old, new, first):
            model.write_text(model.read_text().replace(old, new))
            client.call("reload")
            return send(client, readings, first, first + 20)
        send(client, readings, 0, 20)
        assert reload_with("states: 3", "states: 2", 20)[0]["flags"] == []

        rows = "".join(f"{t},{u},{v},{w}\n" for t, (u, v, w) in enumerate(readings[:100]))
        filterctl("train", model, "-", *TRAIN, "--steps", 20, stdin="t,u,v,w\n" + rows)
        fresh = reload_with("", "", 40)
        assert len(fresh[0]["variational"]["mean"]) == 2
        assert "warming" in fresh[0]["flags"] and "warming" not in fresh[-1]["flags"]

        other = reload_with("history", "observe: {u: 2 * u, v: v, w: w}\nhistory", 60)
        assert "stale" in other[0]["flags"] and "variational" not in other[0]
