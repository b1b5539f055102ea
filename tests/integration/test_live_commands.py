"""filterctl's commands for a running daemon, and so the C client library under them."""
import itertools
import json
import os
import pty
import signal
import socket
import subprocess

import numpy as np
import pytest

from certificates import make_certificate
from conftest import CASES, FILTERCTL
from harness import PATIENCE, SECOND, WALK, Daemon, models_from, wait_for

LOUD = WALK + "outputs: {twice: 2 * x}\nalarms: {high: x > 5}\nhistory: 10\n"
HEATED = WALK.replace("[y]", "[y, heater]\nobserve: {y: y}\ndefaults: {heater: 0}")


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, "tracker", walk=WALK, loud=LOUD, heated=HEATED)


@pytest.fixture
def daemon(models):
    with Daemon(models) as running:
        yield running


@pytest.fixture
def start():
    """Starts filterctl in the background, and ends it with the test."""
    started = []

    def run(*args, **pipes):
        pipes = {name: pipes.get(name, subprocess.PIPE) for name in ("stdin", "stdout", "stderr")}
        started.append(subprocess.Popen([FILTERCTL, *map(str, args)], text=True, **pipes))
        return started[-1]
    yield run
    for process in started:
        process.kill()
        process.wait()


def rows(first, last):
    return "".join(f"{t},{t % 7}\n" for t in range(first, last))


def wait_for_count(daemon, key, count):
    client = daemon.connect()
    wait_for(lambda: client.call("stats")[key] >= count, f"{count} {key}")


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("model", ["tracker", "loud"])
def test_tail_prints_the_bytes_that_run_does(daemon, models, filterctl, start, tmp_path, model):
    recording = tmp_path / "ticks.csv"
    recording.write_text((CASES / "tracker" / "ticks.csv").read_text() if model == "tracker"
                         else "t,y\n" + rows(0, 9000))
    expected = filterctl("run", models / f"{model}.yaml", recording, "--stream", "a").stdout
    tail = start("tail", f"{model}.*", "-c", daemon.address, "-n", expected.count("\n"))
    wait_for_count(daemon, "subscriptions", 1)
    filterctl("feed", f"{model}.a", recording, "-c", daemon.address)
    assert tail.communicate(timeout=PATIENCE)[0] == expected


def test_a_terminal_gets_a_table_with_alarms(daemon, start):
    screen, terminal = pty.openpty()
    tail = start("tail", "-c", daemon.address, "-n", 2, stdout=terminal)
    wait_for_count(daemon, "subscriptions", 1)
    client = daemon.connect()
    client.call("tick", "loud.a", 86400 * SECOND, [30.0])
    client.call("tick", "loud.a", 86401 * SECOND, [None])
    assert tail.wait(PATIENCE) == 0
    os.close(terminal)
    text = ""
    while text.count("\n") < 4:
        text += os.read(screen, 1 << 16).decode()
    assert [" ".join(line.split()) for line in text.splitlines()] == [
        "time (UTC) stream seq reading state reference",
        "1970-01-02 00:00:00.000 loud.a 1 30 x 20.00 ± 0.82 twice=40",
        "1970-01-02 00:00:00.000 loud.a: alarm high is ON",
        "1970-01-02 00:00:01.000 loud.a 2 - x 20.0 ± 1.3 twice=40"]


def test_feed_names_every_refused_row_and_goes_on(daemon, filterctl):
    done = filterctl("feed", "walk.a", "-", "-c", daemon.address,
                     stdin="t,y\n1000,1\n" + rows(0, 300) + "1001,oops\n1002,2\n")
    assert done.stdout == "2 ticks accepted, 301 refused\n"
    assert all(f":{line}: refused: " in done.stderr for line in (3, 4, 5, 303))
    assert "297 more like line 3: 6-302" in done.stderr and done.stderr.count("\n") < 10


def test_a_file_that_grows_at_the_top_is_fed_oldest_first_and_only_once(daemon, filterctl):
    def feed(last):
        return filterctl("feed", "walk.a", "-", "--source", "export", "-c", daemon.address,
                         stdin="t,y\n" + "".join(f"{t},{'inf' if t == 6 else 1}\n"
                                                 for t in range(last, 0, -1)))
    assert feed(5).stdout == "5 ticks accepted, 0 refused\n"
    done = feed(8)
    assert done.stdout == "2 ticks accepted, 1 refused, 5 already there\n"
    assert ":4: refused: " in done.stderr


def test_feeding_twice_is_refused_skipped_or_restarted_as_asked(daemon, filterctl):
    def feed(*flags, last=5, status=0):
        return filterctl("feed", "walk.a", "-", "-c", daemon.address, *flags, status=status,
                         stdin="t,y\n" + rows(0, last))
    feed("--source", "file")
    resumed = feed("--source", "file", last=7)
    assert resumed.stdout == "2 ticks accepted, 0 refused, 5 already there\n"
    assert "--reset" in feed(status=1).stderr
    assert feed("--reset").stdout == "5 ticks accepted, 0 refused\n"


def test_feed_splits_by_key_and_lets_a_default_stand_for_a_column(daemon, filterctl):
    filterctl("feed", "heated", "-", "--key", "room", "--reset", "-c", daemon.address,
              stdin="Time;Room;Y\n1;big hall;1,5\n1;attic;2\n2;attic;3\n")
    report = json.loads(filterctl("status", "heated.>", "--json", "-c", daemon.address).stdout)
    assert {row["stream"]: row["seq"] for row in report["streams"]} == {
        "heated.attic": 2, "heated.big%20hall": 1}


@pytest.mark.parametrize("pace", [("--speed", 100), ("--rate", 10)])
def test_a_paced_feed_is_never_early(daemon, filterctl, pace):
    client = daemon.connect()
    client.call("subscribe", ">")
    before = client.call("tick", "walk.clock", None, [0])["t"]
    filterctl("feed", "walk.a", "-", "--now", *pace, "-c", daemon.address,
              stdin="t,y\n0,1\n10,1\n20,1\n")
    times = [estimate["t"] for estimate in client.take("estimate", 4)]
    assert times[2] - before >= SECOND // 10 and times[3] - before >= SECOND // 5


def test_batches_shrink_to_the_daemons_frame_limit(models, filterctl):
    with Daemon(models, max_frame=1024) as daemon:
        done = filterctl("feed", "walk.a", "-", "-c", daemon.address, stdin="t,y\n" + rows(0, 999))
    assert done.stdout == "999 ticks accepted, 0 refused\n"


def test_feed_and_tail_lose_and_repeat_nothing_when_the_daemon_is_killed(models, filterctl, start,
                                                                         tmp_path):
    total, part = 6000, 2000
    expected = filterctl("run", models / "walk.yaml", "-", "--stream", "a",
                         stdin="t,y\n" + rows(0, total)).stdout
    address, output = "127.0.0.1:0", tmp_path / "tail"
    for first in range(0, total, part):
        with Daemon(models, data=tmp_path / "data", listen=address) as daemon:
            if first == 0:
                address = daemon.address
                tail = start("tail", "--from", 0, "-n", total, "-c", address,
                             stdout=output.open("w"))
                feed = start("feed", "walk.a", "-", "--columns", "t,y", "-c", address)
            feed.stdin.write(rows(first, first + part))
            feed.stdin.flush()
            wait_for(lambda: output.read_text().count("\n") >= first + part)
            if first + part < total:
                daemon.kill()
                continue
            assert "connected to" in feed.communicate(timeout=PATIENCE)[1]
            assert (feed.returncode, tail.wait(PATIENCE)) == (0, 0)
    assert output.read_text() == expected


def test_feed_fails_when_the_daemon_stays_away(daemon, start):
    feed = start("feed", "walk.a", "-", "--retry", "100ms", "-c", daemon.address)
    wait_for_count(daemon, "connections", 2)
    feed.stdin.write("t,y\n" + rows(0, 5000))
    feed.stdin.flush()
    wait_for_count(daemon, "ticks", 5000)
    daemon.kill()
    assert "cannot connect" in feed.communicate(rows(5000, 5010), PATIENCE)[1]
    assert feed.returncode == 1


def test_a_frozen_daemon_times_out(daemon, filterctl):
    daemon.process.send_signal(signal.SIGSTOP)
    done = filterctl("status", "--timeout", "200ms", "-c", daemon.address, status=1)
    daemon.process.send_signal(signal.SIGCONT)
    assert "no answer in time" in done.stderr


def test_mistakes_are_named(daemon, filterctl):
    def fails(*args, status=1, address=daemon.address, stdin="t,z\n1,1\n"):
        return filterctl(*args, "-c", address, status=status, stdin=stdin).stderr
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "refused" in fails("status", address="%s:%d" % unused.getsockname())
    assert "HOST:PORT" in fails("status", address="7420")
    assert "it has heated, loud, tracker, walk" in fails("feed", "wlak.a", "-")
    assert "MODEL.KEY" in fails("feed", "walk", "-", status=2, stdin="t,y\n1,1\n")
    assert "*" in fails("feed", "walk.*", "-", status=2)
    assert "y" in fails("feed", "walk.a", "-").split("filterctl: ")[-1]
    assert "--data" in fails("tail", "--from", 0)
    assert "walk.none" in fails("get", "walk.none")
    assert "horizon" in fails("forecast", "walk.a", "soon", status=2)


def test_the_queries_give_what_the_protocol_does(daemon, filterctl):
    def ask(*args):
        return filterctl(*args, "-c", daemon.address).stdout
    client = daemon.connect()
    for t in range(4):
        client.call("tick", "loud.a", t * SECOND + 1, [t / 3])
    assert lines(ask("get", "loud.a")) == [client.call("get", "loud.a")]
    assert lines(ask("smooth", "loud.a", "-n", 3)) == client.call("smooth", "loud.a", 3)
    assert lines(ask("forecast", "loud.a", 2, "1min")) == client.call("forecast", "loud.a", [2, 60])
    assert '"y":[0.3333333333333333]' in ask("smooth", "loud.a")
    assert "4 accepted" in ask("status") and "loud.a" in ask("status", ">")
    ask("reset", "loud.a")
    assert client.call("tick", "loud.a", 0, [1])["flags"] == ["reset"]


def test_reload_fails_on_a_broken_model_and_status_shows_why(daemon, models, filterctl):
    before = filterctl("reload", "-c", daemon.address).stdout.splitlines()
    (models / "walk.yaml").write_text(WALK + "colour: red\n")
    done = filterctl("reload", "-c", daemon.address, status=1)
    assert done.stdout.splitlines()[-1] == before[-1] + " (the old version)"
    assert "colour" in done.stderr and "colour" in filterctl("status", "-c", daemon.address).stdout


def test_tokens_and_tls(models, filterctl, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path)
    tokens = tmp_path / "tokens"
    tokens.write_text("# the feeders\nwrite feeders-secret-token\nread viewers-secret-token\n")
    with Daemon(models, tokens=tokens, tls_cert=certificate[0], tls_key=certificate[1]) as daemon:
        named = f"localhost:{daemon.addresses['listen'][1]}"

        def feed(*flags, status=1, address=named):
            done = filterctl("feed", "walk.a", "-", "-c", address, *flags, status=status,
                             stdin="t,y\n" + rows(0, 20000))
            return done.stdout + done.stderr
        trust = ("--tls-ca", certificate[0])
        assert "TLS" in feed("--token-file", tokens, "--timeout", "200ms")
        assert "certificate" in feed("--tls", "--token-file", tokens)
        assert "name" in feed(*trust, "--token-file", tokens, address=daemon.address)
        assert "token" in feed(*trust)
        monkeypatch.setenv("FILTERD_TOKEN", "viewers-secret-token")
        filterctl("status", "-c", named, *trust)
        refusal = feed(*trust)
        assert "token" in refusal and refusal.count("\n") == 1
        assert "20000 ticks accepted" in feed(*trust, "--token-file", tokens, status=0)


@pytest.mark.parametrize("form", [(), ("--packed",), ("--one-connection",)])
def test_bench_counts_what_the_daemon_did_and_can_run_again(daemon, filterctl, form):
    def bench(*phases):
        return filterctl("bench", "tracker", "--streams", 7, *form, "-c", daemon.address,
                         "--seconds", 0.05, *phases).stdout
    figures = json.loads(bench("--single", 0, "--paced", 0, "--json"))
    stats = daemon.connect().call("stats")
    assert (stats["ticks"], stats["streams"]) == (figures["ticks"] + 4096, 7)
    assert figures["per_cpu_second"] >= figures["ticks"] / stats["cpu_seconds"]
    assert bench("--single", 0.02, "--paced", 0.02).count("p99") == 2


def test_real_rows_whose_clock_runs_backwards_are_reported(tmp_path, filterctl, real_data):
    recording = real_data / "machine_temperature_system_failure.csv"
    times = [line.split(",")[0] for line in recording.read_text().splitlines()[1:]]
    late = [i + 2 for i, (t, newest) in enumerate(zip(times, itertools.accumulate(times, max)))
            if t < newest]
    with Daemon(models_from(tmp_path, walk=WALK)) as daemon:
        done = filterctl("feed", "walk.a", recording, "--map", "y=value", "-c", daemon.address)
    assert done.stdout == f"{len(times) - len(late)} ticks accepted, {len(late)} refused\n"
    assert late == list(range(late[0], late[-1] + 1))
    assert all(f":{line}: " in done.stderr for line in late[:3])
    assert f"like line {late[0]}: {late[3]}-{late[-1]}\n" in done.stderr


@pytest.mark.heavy
def test_real_trades_through_the_daemon_with_both_engines(tmp_path, filterctl, start, real_data):
    recording = real_data / "btc_trades.csv"
    header, *trades = recording.read_text().splitlines(keepends=True)
    split = len(trades) * 7 // 10
    (tmp_path / "train.csv").write_text(header + "".join(trades[:split]))
    models = models_from(tmp_path, "trades")
    filterctl("train", models / "trades.yaml", tmp_path / "train.csv", "--seed", 1, "--steps", 2000)
    with Daemon(models) as daemon:
        tail = start("tail", "-n", len(trades), "-c", daemon.address)
        wait_for_count(daemon, "subscriptions", 1)
        filterctl("feed", "trades.btc", recording, "-c", daemon.address)
        unseen = lines(tail.communicate(timeout=PATIENCE)[0])[split:]
    loglik = np.mean([estimate["reference"]["loglik"] for estimate in unseen])
    error = (np.mean([estimate["filterformer"]["w2"] for estimate in unseen])
             / np.sqrt(np.mean([estimate["reference"]["cov"] for estimate in unseen])))
    print(f"loglik {loglik:.4f}, error {error:.4f}")
    assert loglik == pytest.approx(-0.952, abs=5e-4) and error <= 0.25
