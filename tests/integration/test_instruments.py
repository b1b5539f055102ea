"""`resolution` and `range`."""
import json

import numpy as np
import pytest

from harness import SECOND, WALK, Daemon, models_from


@pytest.fixture
def run(filterctl, tmp_path):
    def estimates(model, text, *options):
        (tmp_path / "m.yaml").write_text(model)
        done = filterctl("run", tmp_path / "m.yaml", "-", *options, stdin=text)
        return [json.loads(line) for line in done.stdout.splitlines()]
    return estimates


def assert_same_laws(got, expected):
    assert len(got) == len(expected) > 0
    for a, b in zip(got, expected):
        for part in "mean", "cov", "loglik":
            assert np.allclose(a["reference"][part], b["reference"][part], rtol=1e-7, atol=0)


def test_resolution_adds_a_twelfth_of_the_squared_step(run):
    text = "t,y\n0,3\n1,6\n2,6\n"
    expected = run(WALK.replace("R: 1", "R: 1.75"), text)
    assert_same_laws(run(WALK + "resolution: {y: 3}\n", text), expected)
    assert_same_laws(run(WALK.replace(", R: 1", "") + "resolution: {y: sqrt(21)}\n", text),
                     expected)


def test_each_stream_may_have_its_own_step(run, tmp_path):
    text = "t,y\n0,3\n1,6\n"
    expected = run(WALK.replace("R: 1", "R: 4"), text)
    (tmp_path / "m.params.csv").write_text("key,step\ncoarse,6\n")
    model = WALK + "params: {step: 1}\nresolution: {y: step}\n"
    assert_same_laws(run(model, text, "--stream", "coarse"), expected)


def test_resolution_is_carried_through_observe(run):
    model = """format: 1
fields: [a, b]
observe: {u: 100 * log(a), v: a - 2 * b}
state: [x]
signal: {b1: 1}
samples: {H: [1, 1], R: %s}
prior: {mean: 0, cov: 100}
"""
    text = "t,a,b\n0,1.2,1\n1,1.3,0.5\n2,0.9,0.5\n"
    move = "100 * log((a + 0.05) / (a - 0.05))"
    by_hand = f"[[1 + ({move})^2 / 12, {move} / 120], [{move} / 120, 1 + 1.01 / 12]]"
    assert_same_laws(run(model % "{diag: [1, 1]}" + "resolution: {a: 0.1, b: 0.5}\n", text),
                     run(model % by_hand, text))


def test_rounding_has_no_tails(run):
    """With next to no other noise, the reading's law is the normal one."""
    text = "t,y\n0,1\n1,9\n"
    heavy = WALK.replace("R: 1", "R: 1e-30, tails: 3") + "resolution: {y: 6}\n"
    assert_same_laws(run(heavy, text), run(WALK.replace("R: 1", "R: 3"), text))


def test_a_value_out_of_range_is_a_missing_one(run):
    model = WALK.replace("[y]", "[y, push]\nobserve: {y: y}").replace("{b1", "{a0: push, b1")
    model += "late: 5s\nrange: {y: [-40, 125], push: [0, inf]}\n"
    rows = "t,y,push\n0,{},1\n1,125,{}\n3,{},2\n2,{},2\n4,-40,0\n"
    for options in [], ["--smooth"]:
        got = run(model, rows.format(-127, -1, 3276.7, 999), *options)
        expected = run(model, rows.format("", "", "", ""), *options)
        for estimate in expected[:4]:
            estimate["flags"].append("out_of_range")
        assert got == expected


def test_the_daemon_counts_them(tmp_path):
    with Daemon(models_from(tmp_path, m=WALK + "range: {y: [0, 1]}\n")) as daemon:
        client = daemon.connect()
        flags = [client.call("tick", "m.a", t * SECOND, [y])["flags"]
                 for t, y in enumerate([0.5, 2, float("inf"), 1])]
        assert flags == [[], ["out_of_range"], ["out_of_range"], []]
        assert client.call("stats")["out_of_range"] == 2


@pytest.mark.parametrize("text, message", [
    ("range: {z: [0, 1]}", "`z` is not a field"),
    ("range: {y: [1, 0]}", "[lowest, highest]"),
    ("range: {y: 5}", "[lowest, highest]"),
    ("resolution: {x: 1}", "`x` is not a field"),
    ("resolution: {y: -1}", "not negative"),
    ("resolution: {y: y}", "cannot be read here"),
])
def test_mistakes_are_named(filterctl, tmp_path, text, message):
    (tmp_path / "m.yaml").write_text(WALK + text + "\n")
    assert message in filterctl("check", tmp_path / "m.yaml", status=1).stderr
