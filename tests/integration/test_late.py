"""Late ticks in bulk, and the history that they need."""
import json

import numpy as np
import pytest

from harness import SECOND, WALK, Daemon, models_from, wait_for

MODEL = WALK + "late: 1d\nfeatures: {slow: {ema: y, tau: 9}}\noutputs: {gap: x - slow}\n"


def run(filterctl, tmp_path, rows):
    (tmp_path / "m.yaml").write_text(MODEL)
    text = "t,key,y\n" + "".join(f"{t},{key},{y}\n" for t, key, y in rows)
    done = filterctl("run", tmp_path / "m.yaml", "-", "--key", "key", stdin=text)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("order", ["forwards", "backwards", "shuffled"])
def test_backlogs_end_as_ordered_ticks_do(filterctl, tmp_path, order):
    """Two streams each get 300 ticks behind 5,000 newer ones, and then one on time."""
    rng = np.random.default_rng(0)
    rows = [(t, key, round(rng.normal(), 3)) for t in range(5302) for key in "ab"]
    backlog = rows[2:602]
    if order != "forwards":
        backlog = backlog[::-1] if order == "backwards" else [
            backlog[i] for i in rng.permutation(600)]
    ordered = run(filterctl, tmp_path, rows)
    out = run(filterctl, tmp_path, rows[:2] + rows[602:-2] + backlog + rows[-2:])
    assert out[-2:] == ordered[-2:]
    late = out[-602:-2]
    assert [(e["y"], e["flags"], e["t"]) for e in late] == [
        ([y], ["late"], 5300 * SECOND) for _, _, y in backlog]
    for key in "ab":
        mine = [e for e in out if e["stream"].endswith(key)]
        assert [e["seq"] for e in mine] == list(range(1, 5303))
        assert mine[-2]["out"] == [e for e in ordered if e["stream"].endswith(key)][-2]["out"]
    if order == "forwards":
        assert [e["reference"]["nis"] for e in late] == [
            e["reference"]["nis"] for e in ordered[2:602]]


def test_late_keeps_ticks_by_time(tmp_path):
    with Daemon(models_from(tmp_path, m=WALK + "late: 2s\n")) as daemon:
        client = daemon.connect()
        for t in range(1000):
            client.notify("tick", "m.a", t * SECOND, [1.0])
        assert client.call("tick", "m.a", 997 * SECOND, [1.0])["flags"] == ["late"]
        assert len(client.call("smooth", "m.a", 1000)) < 70


@pytest.mark.parametrize("name, text", [
    ("m.yaml", "# a comment\n"), ("m.params.csv", "key,noise\nother,7\n")])
def test_a_change_that_leaves_a_stream_alone_keeps_its_history(tmp_path, name, text):
    model = WALK.replace("R: 1", "R: noise") + "params: {noise: 2}\nlate: 50s\nhistory: 100\n"
    models = models_from(tmp_path, m=model, same=model)
    with Daemon(models) as daemon:
        client = daemon.connect()

        def both(method, *params):
            return [client.call(method, stream, *params) for stream in ("m.a", "same.a")]

        for t in range(80):
            before = both("tick", t * SECOND, [t % 7])[0]["model"]
        with open(models / name, "a") as file:
            file.write(text)
        wait_for(lambda: both("tick", 79 * SECOND, [None])[0]["model"] != before)
        changed, same = both("tick", 40 * SECOND + 1, [9])
        assert changed["flags"] == ["late"] and changed["reference"] == same["reference"]
        changed, same = ([e["reference"] for e in out] for out in both("smooth", 100))
        assert len(changed) > 80 and changed == same


def test_a_late_tick_leaves_the_ticks_before_a_reload_as_they_were(tmp_path):
    """The sensor is recalibrated, so its earlier readings would be wrong under the new model."""
    model = WALK.replace("b1: 1", "b1: 0.01") + "late: 50s\n"
    models = models_from(tmp_path, m=model)
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        for t in range(20):
            for stream in "m.ordered", "m.late":
                client.call("tick", stream, t * SECOND, [1.0])
        (models / "m.yaml").write_text(model.replace("H: 1", "h0: 100, H: 1"))
        client.call("reload")
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        ordered = [client.call("tick", "m.ordered", t * SECOND, [101.0]) for t in (20, 21)]
        late = [client.call("tick", "m.late", t * SECOND, [101.0]) for t in (21, 20)]
    assert late[1]["reference"]["mean"] == ordered[1]["reference"]["mean"]
