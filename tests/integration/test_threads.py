"""Batches long enough to be shared out, with everything that can happen to a tick inside them."""
import json

import numpy as np
import pytest

from harness import SECOND, WALK, Daemon, models_from

STATES, STREAMS, FRAMES, TICKS = 12, 150, 4, 2000
CHAIN = json.dumps({
    "format": 1, "fields": ["y"], "state": [f"x{i}" for i in range(STATES)], "prior": "stationary",
    "signal": {"a1": (np.eye(STATES, k=1) / 2 - np.eye(STATES)).tolist(),
               "b1": {"diag": [1] * STATES}},
    "samples": {"H": [[1] * STATES], "R": 0.1}, "alarms": {"high": "x0 > 0.4"}})
NAMES = [f"{'chain' if k % 10 else 'walk'}.{k}" for k in range(STREAMS)]
NEVER_BEGINS = 7


def frames():
    """Each frame's columns, and the code that each of its ticks should get."""
    draw = np.random.default_rng(1)
    for frame in range(FRAMES):
        index = draw.integers(STREAMS, size=TICKS).astype("<u4")
        t = (frame * TICKS + np.arange(TICKS, dtype="<i8")) * SECOND // 100
        values, codes = draw.normal(size=TICKS) * 3, np.full(TICKS, "", dtype=object)
        infinite, late, future = np.split(draw.permutation(TICKS)[:43], [20, 40])
        values[infinite], codes[infinite] = np.inf, "infinite"
        values[index == NEVER_BEGINS], codes[index == NEVER_BEGINS] = np.inf, "infinite"
        if frame:
            late = late[index[late] != NEVER_BEGINS]
            t[late], codes[late] = -1, "late"
        t[future], codes[future] = 2**62, "future"
        yield index, t, values, codes


def serve(models, threads):
    """What a subscriber gets that reads nothing until the end, and what the daemon then reports."""
    with Daemon(models, threads=threads) as daemon:
        sender, subscriber = daemon.connect(), daemon.connect()
        subscriber.call("subscribe", "chain.*", {"packed": True})
        accepted = []
        for index, t, values, codes in frames():
            counts = sender.call("ticks", NAMES, index.tobytes(), t.tobytes(), values.tobytes())
            assert [(error["index"], error["code"]) for error in counts["errors"]] == [
                (place, code) for place, code in enumerate(codes) if code]
            kept = codes == ""
            accepted += [(NAMES[k], when) for k, when in zip(index[kept], t[kept])]

        heard = []
        for kind, params in subscriber.drain():
            if kind == "estimates":
                rows = np.frombuffer(params[3], "<i8").reshape(-1, 3 + params[1]["width"])
                heard += [(name, row[1], row.tobytes())
                          for name, row in zip(params[2].splitlines(), rows, strict=True)]
            else:
                heard.append(params[0])
        assert [each[:2] for each in heard if isinstance(each, tuple)] == [
            each for each in accepted if each[0].startswith("chain")]
        streams = [{**row, "age": None} for row in sender.call("streams")]
        assert len(streams) == STREAMS - 1
        assert sender.call("stats")["alarms"] == sum(len(row["alarms"]) for row in streams) > 0
        return heard, streams, [model["nis"] for model in sender.call("models")]


def test_many_threads_do_not_lengthen_a_wide_models_batches(tmp_path):
    """Each lane may come to hold a whole batch's estimates, so a batch ends at 16 MiB of them."""
    states, ticks = 64, 2000
    unit = {"diag": [1] * states}
    wide = json.dumps({**json.loads(CHAIN), "state": [f"x{i}" for i in range(states)],
                       "signal": {"b1": unit}, "prior": {"cov": unit},
                       "samples": {"H": [[1] * states], "R": 0.1}})
    with Daemon(models_from(tmp_path, wide=wide), threads=16) as daemon:
        client = daemon.connect()
        client.call("ticks", "wide.a", None, None, np.full(ticks, np.inf).tobytes())
        assert client.call("stats")["batches"] > ticks * 8 * states**2 / 2**24


@pytest.mark.threads
def test_threads_change_no_bit_and_no_order(tmp_path):
    models = models_from(tmp_path, chain=CHAIN, walk=WALK)
    assert serve(models, 3) == serve(models, 1)
