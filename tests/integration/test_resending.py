"""The clients keep ticks that are refused for a passing cause, and resend them in order."""
import contextlib
import json
import math
import re
import subprocess
import sys

import pytest

from conftest import FILTERCTL, ROOT
from harness import PATIENCE, SECOND, WALK, Daemon, models_from, wait_for
from stored import Disk

sys.path.insert(0, str(ROOT / "clients" / "python"))
import filterd  # noqa: E402

TOTAL = 9000  # over two batches
ROWS = ["t,y\n"] + [f"{t},{'inf' if t % 4000 == 7 else t % 7}\n" for t in range(TOTAL)]
REFUSED = 3


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, walk=WALK, other=WALK)


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


@pytest.fixture
def daemon(models, disk, tmp_path):
    with Daemon(models, data=tmp_path / "data", env=disk.env) as running:
        yield running


@pytest.fixture(params=["full disk", "model away"])
def outage(request, daemon, disk, models):
    """outage(True) begins it, and outage(False) ends it."""
    client = daemon.connect()

    def full_disk(on):
        disk.set("full", on)

    def model_away(on):
        names = [models / "walk.yaml", models / "walk.away"]
        names[not on].rename(names[on])
        wait_for(lambda: bool(client.call("reload").get("walk", {}).get("hash")) != on)
    return full_disk if request.param == "full disk" else model_away


def check_stream(filterctl, models, daemon):
    """The last estimate depends on every tick and on their order."""
    right = json.loads(filterctl("run", models / "walk.yaml", "-",
                                 stdin="".join(ROWS)).stdout.splitlines()[-1])
    last = daemon.connect().call("get", "walk.a")
    assert last["seq"] == right["seq"] == TOTAL - REFUSED
    assert last["reference"] == right["reference"]


def test_feed_waits_out_an_outage(daemon, outage, filterctl, models, tmp_path):
    log, client = tmp_path / "stderr", daemon.connect()
    with subprocess.Popen([FILTERCTL, "feed", "walk.a", "-", "-c", daemon.address], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=log.open("w")) as feed:
        try:
            feed.stdin.write("".join(ROWS[:3000]))
            feed.stdin.flush()
            wait_for(lambda: client.call("stats")["ticks"] == 2998)
            outage(True)
            feed.stdin.write("".join(ROWS[3000:]))
            feed.stdin.close()
            wait_for(lambda: "trying again" in log.read_text())
            outage(False)
            assert feed.wait(PATIENCE) == 0, log.read_text()
        finally:
            feed.kill()
        assert feed.stdout.read() == f"{TOTAL - REFUSED} ticks accepted, {REFUSED} refused\n"
    assert log.read_text().count(": refused: ") == REFUSED
    check_stream(filterctl, models, daemon)


def test_a_feed_that_gives_up_fails_and_its_rerun_sends_the_rest(daemon, disk, filterctl, models):
    disk.set("full")
    failed = filterctl("feed", "walk.a", "-", "--retry", "50ms", "-c", daemon.address, status=1,
                       stdin="".join(ROWS))
    assert "No space left" in failed.stderr.splitlines()[-2]
    disk.set("full", False)
    filterctl("feed", "walk.a", "-", "--source", re.search(r"--source (\w+)", failed.stderr)[1],
              "-c", daemon.address, stdin="".join(ROWS))
    check_stream(filterctl, models, daemon)


def test_feed_fails_if_valid_rows_are_refused_for_good(models, filterctl):
    with Daemon(models, max_streams=1) as daemon:
        done = filterctl("feed", "walk", "-", "--key", "k", "-c", daemon.address, status=1,
                         stdin="k,t,y\na,1,1\nb,1,1\n")
    assert "could not take 1 valid row" in done.stderr


def test_python_keeps_its_ticks_past_giving_up(daemon, outage, filterctl, models):
    values = [float(row.split(",")[1]) for row in ROWS[1:]]
    refusals = []
    with filterd.Client(daemon.address, reconnect=0.05, on_refusal=refusals.append) as client:
        client.send_many("walk.a", [t * SECOND for t in range(3000)], values[:3000])
        client.sync()
        outage(True)
        # The other model's ticks are taken, so a batch is refused from its middle on.
        for t in range(3000, 4500):
            client.send("other.a", t * SECOND, [1])
            client.send("walk.a", t * SECOND, [values[t]])
        with pytest.raises(filterd.Postponed):
            client.sync()
        assert client.stats()["connections"] >= 1
        outage(False)
        wait_for(lambda: synced(client))
        assert client.tick("walk.a", 4500 * SECOND, [values[4500]]).seq == 4499
        client.send_many("walk.a", [t * SECOND for t in range(4501, TOTAL)], values[4501:])
    assert [refusal.t // SECOND for refusal in refusals] == [7, 4007, 8007]
    counts = client.counts
    assert (counts.accepted, counts.duplicate, counts.refused, counts.confirmed) == (
        TOTAL + 1500 - REFUSED, 0, REFUSED, TOTAL + 1500)
    check_stream(filterctl, models, daemon)


def synced(client):
    try:
        return client.sync() is not None
    except filterd.Postponed:
        return False


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_tick_that_a_crash_loses_and_a_resend_cannot_store_counts_as_refused(models, language):
    """The second daemon has room for only one of the two streams."""
    with Daemon(models) as first, contextlib.ExitStack() as stack:
        watcher = first.connect()
        if language == "c":
            feed = stack.enter_context(subprocess.Popen(
                [FILTERCTL, "feed", "walk", "-", "--key", "k", "-c", first.address], text=True,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
            feed.stdin.write("k,t,y\na,1,1\nb,1,1\na,2,inf\n")
            feed.stdin.flush()
        else:
            refusals = []
            client = filterd.Client(first.address, on_refusal=refusals.append)
            client.send_many(["walk.a", "walk.b", "walk.a"], [1, 1, 2], [1, 1, math.inf])
            client.stats()
        wait_for(lambda: watcher.call("stats")["refused"])
        first.kill()
        with Daemon(models, listen=first.address, max_streams=1):
            if language == "c":
                out, errors = feed.communicate(timeout=PATIENCE)
                assert feed.returncode == 1 and "1 ticks accepted, 2 refused" in out, errors
            else:
                client.sync()
                client.close()
                assert (client.counts.accepted, client.counts.refused) == (1, 2)
                assert [each.code for each in refusals] == ["infinite", "max_streams"]
