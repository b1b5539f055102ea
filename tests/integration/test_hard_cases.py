"""Models and readings on which other filters go wrong, each with its right result."""
import csv
import io
import json

import numpy as np
import pytest

from conftest import ROOT
from exact import Exact, lift, transition
from harness import SECOND, WALK, Daemon, models_from

REPORTS = ROOT / "tests" / "reports"


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def numbers(rows, *names):
    return np.array([[float(row[name] or "nan") for name in names] for row in rows]).squeeze()


@pytest.fixture
def report(filterctl):
    def run(name, *flags):
        return filterctl("run", REPORTS / name / "model.yaml", REPORTS / name / "in.csv",
                         "--format", "csv", *flags)
    return run


@pytest.fixture
def run(filterctl, tmp_path):
    def go(model, rows, *flags):
        (tmp_path / "m.yaml").write_text(model)
        text = "t,y\n" + "".join(f"{t:.9f},{y}\n" for t, y in rows)
        done = filterctl("run", tmp_path / "m.yaml", "-", *flags, stdin=text)
        return [json.loads(line) for line in done.stdout.splitlines()]
    return go


def test_smoothing_without_noise(report):
    first = table(report("smooth-without-noise", "--smooth").stdout)[:1]
    assert numbers(first, "probe", "probe_sd", "bath", "bath_sd") == pytest.approx(
        [24.99860, 0.09794, 16.11135, 0.08035], abs=6e-6)


def test_a_diffuse_slow_season(report):
    rows = table(report("diffuse-slow-season").stdout)
    expected = table((REPORTS / "diffuse-slow-season" / "expected.csv").read_text())
    np.testing.assert_allclose(numbers(rows, "out_denoised", "nis"),
                               numbers(expected, "denoised", "nis"), atol=6e-7, rtol=0)


def season(harmonics, period):
    n = 1 + 2 * harmonics
    F, H = np.zeros((n, n)), np.r_[1, np.tile([1, 0], harmonics)]
    for k in range(1, harmonics + 1):
        F[2 * k - 1, 2 * k], F[2 * k, 2 * k - 1] = 2 * np.pi * k / period, -2 * np.pi * k / period
    model = dict(format=1, fields=["y"], state=[f"x{i}" for i in range(n)], prior="diffuse",
                 signal={"a1": F.tolist(), "b1": {"diag": [2 ** -10] * n}},
                 samples={"H": H.tolist(), "R": 1},
                 outputs={"denoised": " + ".join(f"x{i}" for i in np.flatnonzero(H))})
    return json.dumps(model), F, H


@pytest.mark.heavy
@pytest.mark.parametrize("harmonics, period, count", [
    (1, 86400e3, 12), (3, 86400, 16), (2, 2000, 60),
    pytest.param(6, 4000, 40, marks=pytest.mark.long),
    pytest.param(3, 1440, 200, marks=pytest.mark.long)])
def test_seasons_are_exact_at_any_rate(run, harmonics, period, count):
    """The gaps are irregular, and the longer runs go on until doubles can hold the law."""
    text, F, H = season(harmonics, period)
    n, rng = len(F), np.random.default_rng(harmonics)
    gaps, y = rng.choice([1, 1.25], count), (50 + rng.normal(size=count)).round(2)
    exact = Exact(lambda dt: transition(lift(np.zeros(n)), lift(F), lift(np.eye(n) / 4**10), dt),
                  [0], [H], [[1]], np.zeros(n), np.diag([np.inf] * n))
    rows = list(zip(np.cumsum(gaps), y))
    for estimate, gap, reading in zip(run(text, rows), gaps, y):
        nis = exact.tick(gap, np.array([reading]))[2]
        assert estimate["out"]["denoised"] == pytest.approx(exact.readings()[0], abs=1e-6)
        assert (estimate["reference"]["nis"] or np.nan) == pytest.approx(nis, abs=1e-5, nan_ok=True)
    smoothed = [estimate["out"]["denoised"] for estimate in run(text, rows, "--smooth")]
    assert smoothed == pytest.approx([law[2][0] for law in exact.smooth()], abs=1e-6)


@pytest.mark.heavy
def test_many_harmonics_of_a_slow_season_are_a_polynomial(run):
    """Over a minute, twelve harmonics of a year span the polynomials of degree 24."""
    y = (50 + np.random.default_rng(0).normal(size=60)).round(2)
    last = run(season(12, 3e7)[0].replace(str(2 ** -10), "0"), enumerate(y))[-1]
    fitted = np.polynomial.Legendre.fit(np.arange(60), y, 24)
    assert last["out"]["denoised"] == pytest.approx(fitted(59), abs=1e-6)


def test_a_spilled_law_survives_a_restart_a_reload_and_a_late_tick(tmp_path, run):
    text = json.dumps({**json.loads(season(2, 86400)[0]), "late": "5s"})
    rows = list(enumerate([50, 51, 49, 50.5, 52, 48, 50, 51, 49.5]))
    models = models_from(tmp_path, m=text)
    with Daemon(models, "--data", tmp_path / "data") as daemon:
        for t, y in rows[:3]:
            daemon.connect().call("tick", "m.a", t * SECOND, [y])
    (models / "m.yaml").write_text(text + "\n# changed\n")
    with Daemon(models, "--data", tmp_path / "data") as daemon:
        client = daemon.connect()
        for t, y in rows[3:7] + rows[:6:-1]:
            last = client.call("tick", "m.a", t * SECOND, [y])
    expected = run(text, rows)[-1]
    assert last["out"] == expected["out"]
    assert last["reference"]["cov"] == expected["reference"]["cov"]


def test_growth_over_a_long_gap(report):
    rows = table(report("growth-long-gap").stdout)
    assert numbers(rows[2:3], "x", "x_sd") == pytest.approx([3, 1], abs=1e-12)
    assert numbers(rows[3:], "x", "x_sd", "nis") == pytest.approx([8.01337, 0.95586, 0.00207],
                                                                  abs=6e-6)


@pytest.mark.parametrize("gap, flags", [(1000, []), (1e6, ["reset"])])
def test_growth_past_the_range_of_doubles(run, gap, flags):
    last = run(WALK.replace("b1: 1", "a1: 1, b1: 1"), [(0, 1), (gap, 3)])[-1]
    assert last["flags"] == flags
    assert last["reference"]["mean"] == pytest.approx([2 if flags else 3])


def test_a_reading_whose_score_overflows_is_refused(report):
    done = report("huge-value")
    assert "in.csv:4: refused" in done.stderr and "overflows" in done.stderr
    rows = table(done.stdout)
    assert set(numbers(rows, "level")) == {7}
    assert numbers(rows[-1:], "level_sd") == pytest.approx(0.78615, abs=6e-6)


@pytest.mark.parametrize("extra", ["", "gate: {sigmas: 4, recover: 1}\n"])
@pytest.mark.parametrize("huge", [1e308, -1.7e308, 1e160])
def test_a_huge_reading_leaves_no_trace(run, extra, huge):
    rows = [(0, 7), (1, huge), (2, huge), (3, 8)]
    assert run(WALK + extra, rows) == run(WALK + extra, [rows[0], rows[3]])


def test_a_huge_first_reading_does_not_lock_its_stream_out(run):
    out = run(WALK.replace("{mean: 0, cov: 2}", "diffuse"), [(0, 1e308), (1, 7), (2, 7)])
    assert [e["flags"] for e in out[1:]] == [["reset"], []]
    assert out[-1]["reference"]["mean"] == [7]


def test_an_alarm_on_nis_sees_what_the_gate_drops(report):
    rows = table(report("gate-hides-alarm").stdout)
    assert numbers(rows, "alarm_odd").tolist()[:16] == [0] * 10 + [1] * 6
    assert numbers(rows[10:11], "nis") == pytest.approx(2.1448e6, rel=1e-4)
    assert [row["flags"] for row in rows[10:16]] == ["outlier"] * 5 + ["shift"]


def test_a_late_tick_shows_its_own_reading(run, filterctl, tmp_path):
    model = WALK + "late: 10s\nalarms: {odd: nis > 25}\n"
    rows = [(0, 1), (1, 40), (2, 30), (3, 31), (4, 30)]
    ordered, out = run(model, rows), run(model, rows[:1] + rows[2:] + rows[1:2])
    late = out[-1]
    assert late["flags"] == ["late"] and late["t"] == 4 * SECOND and late["y"] == [40]
    for part, source in [("innovation", 1), ("nis", 1), ("loglik", 1), ("mean", 4), ("cov", 4)]:
        assert late["reference"][part] == ordered[source]["reference"][part]
    rows = table(filterctl("run", tmp_path / "m.yaml", "-", "--format", "csv",
                           stdin="t,y\n0,1\n2,1\n1,40\n").stdout)
    assert [row["alarm_odd"] for row in rows] == ["0", "0", "1"]
