"""Kills the daemon at random moments, and compares the outcome with an undisturbed run's.

FILTERD_KILLS sets the number of kills in each test, and FILTERD_SEED the seed.
"""
import os
import random
import signal
import threading

import pytest

from harness import Daemon, models_from
from stored import Disk, backtest, model, replace_model, segments, state_of, ticks

KILLS = int(os.environ.get("FILTERD_KILLS", 6))
BURSTS = 4  # in a step


class Producer:
    """Works through numbered steps. One that a crash cut short is simply done again."""

    def __init__(self, models, streams):
        self.models, self.streams, self.step, self.synced = models, streams, 0, 0
        self.burst = max(100, streams // 3)

    def do_step(self, client):
        size = BURSTS * self.burst
        for first in range(self.step * size, (self.step + 1) * size, self.burst):
            client.notify("ticks", *ticks(first, self.burst, self.streams))
            client.call("stats")  # for its cursor, the ticks go to the disk without a sync
        client.call("sync")
        self.synced = (self.step + 1) * size
        if self.step % 3 == 1:
            replace_model(self.models, model(self.step // 3 % 10))
            assert client.call("reload")["m"]["error"] is None
        if self.step % 5 == 2:
            client.call("reset", f"m.{self.step % self.streams}")
            client.call("sync")
        self.step += 1


def run_until_killed(daemon, producer, delay):
    killer = threading.Timer(delay, daemon.process.kill)
    killer.start()
    try:
        client = daemon.connect()
        assert sum(row["seq"] for row in client.call("streams")) >= producer.synced
        while True:
            producer.do_step(client)
    except (EOFError, ConnectionError):
        pass
    finally:
        killer.join()
    assert daemon.process.wait() == -signal.SIGKILL


def kill_while_starting(daemon, delay):
    threading.Event().wait(delay)
    daemon.kill()
    assert daemon.process.returncode == -signal.SIGKILL, daemon.log


# A checkpoint of many streams takes several turns of the loop, with ticks and reloads between them.
@pytest.mark.parametrize("streams, retain", [
    (20, "1G"), (20, "200K"), pytest.param(1500, "8M", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("power_cut", [False, True])
def test_kills_lose_nothing_and_change_no_bit(tmp_path, filterctl, power_cut, streams, retain):
    chance = random.Random(f"{os.environ.get('FILTERD_SEED')} {power_cut} {retain}")
    models, data, disk = models_from(tmp_path, m=model()), tmp_path / "data", Disk(tmp_path)
    options = dict(data=data, retain_size=retain, checkpoint_every="20ms",
                   env=disk.env if power_cut else None)
    producer = Producer(models, streams)
    thrown_away = 0
    for kill in range(KILLS):
        early = kill % 4 == 3
        with Daemon(models, wait=not early, threads=1 + kill % 2, **options) as daemon:
            if early:
                kill_while_starting(daemon, chance.uniform(0, 0.04))
            else:
                run_until_killed(daemon, producer, chance.uniform(0, 0.15))
            assert "damaged" not in daemon.log and "cut short" not in daemon.log
        if power_cut:
            thrown_away += disk.cut_power(data, chance)
    with Daemon(models, **options) as daemon:
        client = daemon.connect()
        producer.do_step(client)
        outcome = state_of(client)
    print(f"{KILLS} kills, {producer.synced} ticks, {thrown_away} unsynced bytes at risk")

    replace_model(models, model())
    calm = Producer(models, streams)
    with Daemon(models, data=tmp_path / "calm") as daemon:
        client = daemon.connect()
        while calm.step < producer.step:
            calm.do_step(client)
        assert outcome == state_of(client)
    assert sum(estimate["seq"] for estimate, _ in outcome.values()) == producer.synced

    filterctl("audit", data)
    repeated = backtest(filterctl, data, "--streams", "m.2")
    expected = backtest(filterctl, tmp_path / "calm", "--streams", "m.2")
    if int(segments(data)[0].stem) > 0:
        expected = expected[len(expected) - len(repeated):]
    assert repeated == expected
