"""The Python package, against a real daemon."""
import datetime
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest

from certificates import make_certificate
from conftest import CASES, ROOT
from harness import PATIENCE, SECOND, WALK, Daemon, models_from

sys.path.insert(0, str(ROOT / "clients" / "python"))
import filterd  # noqa: E402

LOUD = WALK + "outputs: {twice: 2 * x}\nalarms: {high: x > 5}\nhistory: 10\n"
NOON = 1714564800 * SECOND  # 2024-05-01T12:00Z

# Stops halfway, with ticks that no sync has confirmed, until it is given a line.
PRODUCER = """
import json, sys, filterd, pandas
trades = pandas.read_csv(sys.argv[2], float_precision="round_trip")
with filterd.Client(sys.argv[1]) as client:
    client.send_frame("trades.a", trades[:len(trades) // 2])
    print(client.get("trades.a").seq, filterd.__file__, flush=True)
    input()
    client.send_frame("trades.a", trades[len(trades) // 2:])
    print(json.dumps([client.call("get", "trades.a"), client.counts.reconnections]))
"""


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, "tracker", "trades", walk=WALK, loud=LOUD,
                       temp=WALK.replace("[y]", "[c]"))


@pytest.fixture
def daemon(models):
    with Daemon(models) as running:
        yield running


@pytest.fixture
def client(daemon):
    with filterd.Client(daemon.address) as connected:
        yield connected


def run(filterctl, model, recording):
    return [json.loads(line) for line
            in filterctl("run", model, recording, "--stream", "a").stdout.splitlines()]


def test_a_frame_gives_the_arrays_that_run_gives(client, models, filterctl):
    recording = CASES / "tracker" / "ticks.csv"
    expected = run(filterctl, models / "tracker.yaml", recording)
    subscription = client.subscribe("tracker.*")
    client.send_frame("tracker.a", pandas.read_csv(recording, float_precision="round_trip"))
    client.sync()
    batch = subscription.read(0)
    assert batch.t.tolist() == [line["t"] for line in expected] and batch.filterformer is None
    for part in ("mean", "cov", "innovation", "nis", "loglik"):
        wanted = np.array([line["reference"][part] for line in expected], dtype=float)
        np.testing.assert_array_equal(getattr(batch.reference, part), wanted)
    assert [list(estimate.flags) for estimate in batch] == [line["flags"] for line in expected]
    np.testing.assert_array_equal(batch[-1].reference.cov, client.get("tracker.a").reference.cov)
    assert subscription.read(0) is None


def test_single_ticks_queries_and_events(client):
    subscription = client.subscribe()
    estimate = client.tick("loud.a", NOON, {"y": 30})
    assert estimate.reference.mean == pytest.approx([20]) and estimate.out == pytest.approx(
        {"twice": 40})
    client.send("loud.a", NOON + SECOND, [None])
    assert client.forecast("loud.a", [2])[0]["reference"].y.cov == pytest.approx(2 / 3 + 3 + 1)
    assert [each.seq for each in client.smooth("loud.a", 5)] == [1, 2]
    assert [(event["alarm"], event["on"]) for event in client.events] == [("high", True)]
    frame = subscription.to_frame()
    assert frame.index[0] == pandas.Timestamp("2024-05-01T12:00Z")
    assert frame["reference.x_sd"].tolist() == pytest.approx(np.sqrt([2 / 3, 5 / 3]))
    client.reset("loud.a")
    assert client.tick("loud.a", 0, 1.0).flags == ("reset",)
    subscription.close()
    assert [each.seq for each in subscription] == [3] and client.stats()["subscriptions"] == 0


@pytest.mark.parametrize("times, options", [
    (["2024-05-01 14:00:00.5+02:00"], {}), (["2024-05-01T12:00:00.500Z"], {}),
    (pandas.to_datetime(["2024-05-01 12:00:00.5"]), {}),
    (pandas.to_datetime(["2024-05-01 08:00:00.5"]).tz_localize("America/New_York"), {}),
    ([1714564800.5], {}), ([1714564800500], {"unit": "ms"})])
def test_every_spelling_of_a_time_is_the_same_time(client, times, options):
    client.send_frame("walk.a", pandas.DataFrame({"Time": times, "Y": [1]}), **options)
    naive = datetime.datetime(2024, 5, 1, 12, 0, 0, 500000)
    client.send("walk.b", naive, [1])
    client.send_many("walk.c", np.array([naive], dtype="datetime64[ms]"), [1])
    assert [row["t"] for row in client.streams()] == [NOON + SECOND // 2] * 3


@pytest.mark.parametrize("frame, cause", [
    ({"t": ["01/05/2024"], "y": [1]}, "ambiguous"), ({"t": [1714564800500], "y": [1]}, "unit"),
    ({"t": [1, None], "y": [1, 2]}, "row 1"), ({"when": [1], "y": [1]}, "time="),
    ({"t": [1], "z": [1]}, "no column 'y'"), ({"t": [1], "date": [1], "y": [1]}, "all fit")])
def test_an_unclear_frame_is_refused_whole(client, frame, cause):
    with pytest.raises((KeyError, ValueError), match=cause):
        client.send_frame("walk.a", pandas.DataFrame(frame))
    assert client.streams() == []


def test_keys_become_the_streams_that_filterctl_makes(client, daemon, filterctl):
    frame = pandas.DataFrame({"t": [1, 1, 1], "y": [1, 2, 3], "room": ["a.b c", "5%*>", ".é..x."]})
    client.send_frame("walk", frame, key="room")
    client.sync()
    filterctl("feed", "walk", "-", "--key", "room", "-c", daemon.address,
              stdin=frame.to_csv(index=False))
    assert [row["seq"] for row in client.streams()] == [2, 2, 2]


def test_refusals_are_reported_and_the_rest_go_on(models):
    refusals = []
    with Daemon(models, max_frame=2048) as daemon:
        with filterd.Client(daemon.address, on_refusal=refusals.append) as client:
            client.send_many("walk.a", [1000, *range(300), 1001], np.ones(302))
            client.send("nobody.a", 0, [1])
            client.send("walk.a", 1002, [1])
            with pytest.raises(filterd.DaemonError, match="late"):
                client.tick("walk.a", 0, [1])
            with pytest.raises(TypeError, match="nanoseconds"):
                client.send("walk.a", 1.5, [1])
    assert [(each.id, each.code) for each in refusals] == [
        *((number, "late") for number in range(2, 302)), (303, "unknown_model")]
    assert client.counts == filterd.Counts(sent=305, accepted=3, refused=302, confirmed=305)


def test_a_restarted_producer_sends_everything_again(daemon):
    for count in (3, 5):
        with filterd.Client(daemon.address, source="meter") as client:
            client.send_many("walk.a", range(count), np.ones(count))
    assert (client.counts.duplicate, client.counts.accepted) == (3, 2)


def test_ticks_outlast_an_outage_and_a_replay_has_no_gap_or_repeat(models, tmp_path):
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = filterd.Client(daemon.address, reconnect=0.1)
        replay = client.subscribe(start=0)
        client.send_many("walk.a", range(100), np.ones(100))
        client.sync()
        client.tick("walk.a", 100, [1])
        daemon.kill()
    client.send("walk.a", 101, [1])
    with pytest.raises(filterd.ConnectionFailed):
        client.sync()
    with Daemon(models, data=tmp_path / "data", listen=daemon.address), client:
        assert client.tick("walk.a", 102, [1]).seq == 103
        seqs = []
        while 103 not in seqs:
            seqs += replay.read(PATIENCE).seq.tolist()
    assert seqs == list(range(1, 104))


def test_tokens_and_tls(models, tmp_path):
    certificate = make_certificate(tmp_path)
    (tmp_path / "tokens").write_text("write feeders-secret-token\n")
    with Daemon(models, tokens=tmp_path / "tokens", tls_cert=certificate[0],
                tls_key=certificate[1]) as daemon:
        address = f"localhost:{daemon.addresses['listen'][1]}"
        with pytest.raises(filterd.ConnectionFailed, match="certificate"):
            filterd.Client(address, tls=True)
        with pytest.raises(filterd.DaemonError, match="unauthorized"):
            filterd.Client(address, ca_file=certificate[0], token="a-mistyped-secret")
        client = filterd.Client(address, ca_file=certificate[0], token="feeders-secret-token")
        with client:
            subscription = client.subscribe()
            client.send_many("walk.a", None, np.ones(50000))
            assert len(subscription.to_frame()) == 50000


def test_the_manuals_example_runs(daemon, monkeypatch, capsys):
    monkeypatch.setenv("FILTERD_CONNECT", daemon.address)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "clients.md").read_text(), re.S)[1], {})
    assert "2024-05-01 00:02:00" in capsys.readouterr().out
    assert daemon.connect().call("get", "temp.hall")["seq"] == 4


@pytest.fixture(scope="module")
def installed_python(tmp_path_factory):
    """A new environment with the package installed by pip; only its dependencies are shared."""
    folder = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(ROOT / "clients" / "python", folder / "source")
    python = folder / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip",
                    folder / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation",
                    source], check=True)
    shutil.rmtree(source)
    assert list(folder.glob("venv/lib/*/site-packages/filterd/py.typed"))
    return python


@pytest.mark.heavy
@pytest.mark.parametrize("real", [False, True])
def test_installed_it_streams_trades_through_a_kill(installed_python, models, tmp_path, filterctl,
                                                    request, real):
    recording = (request.getfixturevalue("real_data") / "btc_trades.csv" if real
                 else CASES / "trades" / "ticks.csv")
    expected = run(filterctl, models / "trades.yaml", recording)
    with Daemon(models, data=tmp_path / "data") as daemon:
        producer = subprocess.Popen([installed_python, "-I", "-c", PRODUCER, daemon.address,
                                     recording], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                    text=True)
        seq, package = producer.stdout.readline().split()
        daemon.kill()
    assert int(seq) == len(expected) // 2 and "site-packages" in package
    with Daemon(models, data=tmp_path / "data", listen=daemon.address):
        state, reconnections = json.loads(producer.communicate("\n", PATIENCE)[0])
    assert {key: state[key] for key in expected[-1]} == expected[-1] and reconnections == 1
