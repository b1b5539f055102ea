"""A model with no exact filter is served like any other."""
import json

import numpy as np
import pytest

from cluster import Cluster, require_nats, wait_for_owners
from conftest import EXAMPLES
from harness import SECOND, WALK, Daemon, models_from

RADAR = (EXAMPLES / "radar.yaml").read_text() + "late: 5s\nhistory: 64\n"


@pytest.fixture
def ticks(filterctl):
    rows = filterctl("simulate", EXAMPLES / "radar.yaml", "--ticks", 24, "--regular").stdout
    ticks = [(k * SECOND, [float(x) for x in row.split(",")[1:3]])
             for k, row in enumerate(rows.splitlines()[1:])]
    ticks[5][1][0] = ticks[9][1][1] = None
    return ticks


def test_streams_agree_with_run_through_late_ticks_and_a_crash(filterctl, tmp_path, ticks):
    models = models_from(tmp_path, radar=RADAR)
    text = "t,range,bearing\n" + "".join(
        f"{t // SECOND},{r or ''},{b or ''}\n" for t, (r, b) in ticks)
    right, smoothed = ([json.loads(line)["reference"] for line in filterctl(
        "run", models / "radar.yaml", "-", *flags, stdin=text).stdout.splitlines()]
        for flags in ([], ["--smooth"]))
    ticks[13], ticks[15] = ticks[15], ticks[13]
    names = [f"radar.{i}" for i in range(5)]
    for part in (ticks[:18], ticks[18:]):
        with Daemon(models, data=tmp_path / "data") as daemon:
            client = daemon.connect()
            asked = [client.request("tick", name, t, values)
                     for t, values in part for name in names]
            last = [client.result(each) for each in asked][-len(names):]
            if part[-1] == ticks[-1]:
                assert [e["reference"] for e in last] == [right[-1]] * len(names)
                assert [e["reference"] for e in client.call("smooth", names[2], 24)] == smoothed
            else:
                client.call("sync")
                daemon.kill()


def test_a_forecast_is_the_law_that_an_empty_tick_meets(tmp_path, ticks):
    with Daemon(models_from(tmp_path, radar=RADAR)) as daemon:
        client = daemon.connect()
        for t, values in ticks:
            client.call("tick", "radar.a", t, values)
        ahead = client.call("forecast", "radar.a", [10])[0]["reference"]
        law = client.call("tick", "radar.a", t + 10 * SECOND, [None, None])["reference"]
    assert (ahead["mean"], ahead["cov"]) == (law["mean"], law["cov"])
    draws = np.random.default_rng(0).multivariate_normal(law["mean"], law["cov"], 100000)
    east, north = draws.T[:2]
    y = np.c_[np.hypot(east, north), np.degrees(np.arctan2(east, north))]
    assert ahead["y"]["mean"] == pytest.approx(y.mean(axis=0) % [np.inf, 360], abs=0.1)
    # A t with three degrees of freedom has three times its squared scale.
    assert np.diag(ahead["y"]["cov"]) == pytest.approx(y.var(axis=0) + [75, 3], rel=0.02)


def test_a_reload_carries_the_law_between_the_two_filters(tmp_path):
    """So light a tail changes nothing, so a stream that is never reloaded is the measure."""
    tailed = WALK.replace("R: 1", "R: 1, tails: 1e12")
    models = models_from(tmp_path, moved=WALK, kept=WALK)
    with Daemon(models) as daemon:
        client = daemon.connect()
        for k, (text, y) in enumerate([(WALK, 2), (tailed, 3), (tailed, 4), (WALK, 1)]):
            (models / "moved.yaml").write_text(text)
            client.call("reload")
            got, right = (client.call("tick", f"{name}.a", k * SECOND, [y])
                          for name in ("moved", "kept"))
            assert got["flags"] == right["flags"]
            assert got["reference"]["mean"] == pytest.approx(right["reference"]["mean"], rel=1e-5)


@pytest.mark.heavy
def test_a_cluster_answers_as_a_lone_daemon(tmp_path, ticks):
    require_nats()
    (tmp_path / "cluster").mkdir()
    with (Daemon(models_from(tmp_path, radar=RADAR)) as lone,
          Cluster(tmp_path / "cluster") as cluster):
        pair = cluster.add({"radar": RADAR}), cluster.add()
        wait_for_owners(*pair)
        client = lone.connect()
        for k, (t, values) in enumerate(ticks):
            tick = ("tick", f"radar.{k % 3}", t, values)
            assert pair[k % 2].client.call(*tick) == client.call(*tick)
