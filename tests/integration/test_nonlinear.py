"""Models with no exact filter, against the exact filter, grids, particles and true states."""
import json
import re

import numpy as np
import pytest
from scipy import stats

import test_reference
from conftest import CASES, ROOT
from test_reference import column

run = test_reference.run

WALK = dict(fields=["y"], state=["x"], signal={"b1": 1}, samples={"H": 1, "R": 1},
            prior={"mean": 0, "cov": 2})


@pytest.fixture
def tool(filterctl, tmp_path):
    """Runs a command on a model given as keywords."""
    def go(command, *flags, status=0, **model):
        (tmp_path / "m.yaml").write_text(json.dumps({"format": 1, **model}, indent=1))
        done = filterctl(command, tmp_path / "m.yaml", *flags, status=status)
        return done.stderr if status else done.stdout
    return go


def assert_same(got, right, tolerance=1e-6):
    assert [e.get("flags") for e in got] == [e.get("flags") for e in right]
    sd = np.sqrt(np.einsum("kii->ki", column(right, "cov")))
    for part, scale in [("mean", sd), ("cov", sd[:, :, None] * sd[:, None]),
                        ("innovation", 1 + np.abs(column(right, "innovation"))),
                        ("nis", 1 + column(right, "nis")), ("loglik", 1 + column(right, "nis"))]:
        a, b = column(got, part), column(right, part)
        assert np.array_equal(np.isnan(a), np.isnan(b)), part
        assert not np.any(np.abs(a - b) > tolerance * scale), part


def products(offsets, matrix, spell):
    return [f"{float(c)!r} * u + " + " + ".join(f"{float(a)!r} * {spell(j)}"
                                                for j, a in enumerate(row))
            for c, row in zip(offsets, matrix)]


@pytest.mark.parametrize("section", ["steps", "signal"])
@pytest.mark.parametrize("n, m, full, diffuse", [(1, 1, False, False), (2, 2, True, False),
                                                 (3, 2, False, True),
                                                 pytest.param(5, 3, True, True,
                                                              marks=pytest.mark.heavy)])
def test_a_linear_model_in_formulas_gives_the_exact_results(run, tool, section, n, m, full,
                                                            diffuse):
    """max(x, x) hides that a formula is linear, so the Gaussian-sum filter has to find the same."""
    rng = np.random.default_rng([n, m])
    times = np.cumsum(rng.exponential(0.4, 30) * (rng.random(30) > 0.1)).round(6)
    y = rng.normal(size=(30, m))
    y[1:][rng.random((29, m)) < 0.25] = np.nan
    y[20:, 0] += 40  # the gate drops some, and then takes the shift
    rows = np.c_[times, y, rng.normal(size=30)]
    skew, G, B = rng.normal(size=(n, n)), rng.normal(size=(n, n)), rng.normal(size=(m, m))
    c, F = rng.normal(size=n), (skew - skew.T) / (2 * n) - 0.5 * np.eye(n)
    h0, H, R = rng.normal(size=m), rng.normal(size=(m, n)), B @ B.T + np.eye(m)
    R = R if full else np.diag(np.diag(R))
    keys, noise = (("c", "F"), {"Q": G @ G.T}) if section == "steps" else (("a0", "a1"), {"b1": G})
    model = dict(fields=[f"y{j}" for j in range(m)] + ["u"], state=[f"x{i}" for i in range(n)],
                 observe={f"z{j}": f"y{j}" for j in range(m)}, gate={"sigmas": 6, "recover": 2},
                 prior={"mean": c, "cov": {"diag": ["inf" if diffuse else 3] + [2] * (n - 1)}})
    if diffuse:  # it feeds no other state, whose formulas would then read it
        F[1:, 0] = 0
    blocks = {section: {keys[0]: [f"{float(x)!r} * u" for x in c], keys[1]: F, **noise},
              "samples": {"h0": [f"{float(x)!r} * u" for x in h0], "H": H, "R": R}}
    for spell in (lambda j: f"x{j}", lambda j: f"max(x{j}, x{j})" if j >= diffuse else "x0"):
        written = {section: {keys[0]: products(c, F, spell), **noise},
                   "samples": {"h0": products(h0, H, spell), "R": R}}
        for flags in ([], ["--smooth"]):
            right = run(rows, *flags, **model, **blocks)
            assert_same(run(rows, *flags, **model, **written), right)
    assert any("shift" in e.get("flags", []) for e in right)


@pytest.mark.parametrize("change, verdict", [
    ({}, "exact"),
    ({"signal": {"a0": "-(x - 3) * (t > 9 ? 2 : y) / 4", "b1": 1}}, "exact"),
    ({"state": ["y"], "signal": {"b1": "exp(y)"}}, "exact"),  # the channel hides the state
    ({"signal": {"a0": "-x * x", "b1": 1}}, "approximate: it is non-linear"),
    ({"signal": {"b1": "x"}}, "approximate: it is non-linear"),
    ({"samples": {"H": 1, "R": 1, "tails": 4}}, "approximate: it has heavy tails"),
    ({"angles": {"y": 360}}, "approximate: it has angles"),
])
def test_check_says_whether_the_filter_is_exact(tool, change, verdict):
    assert f"filter    {verdict}\n" in tool("check", **{**WALK, **change})


def test_slopes_in_a_formula_add_to_the_blocks(run):
    rows = np.c_[np.arange(6), [1, 3, 2, 5, 4, 4]]
    mixed = {"signal": {"a0": "(3 - x) * (t > 2 ? 2 : 1) / 4", "a1": "-t / 9", "b1": 1},
             "samples": {"h0": "2 * (x + 1) - -x", "H": 0.5, "R": 1}}
    blocks = {"signal": {"a0": "t > 2 ? 1.5 : 0.75", "a1": "-t / 9 - (t > 2 ? 0.5 : 0.25)",
                         "b1": 1}, "samples": {"h0": 2, "H": 3.5, "R": 1}}
    assert_same(run(rows, **{**WALK, **mixed}), run(rows, **{**WALK, **blocks}), 1e-12)


@pytest.mark.parametrize("change, message", [
    ({"samples": {"H": "x", "R": 1}}, "only samples.h0 may"),
    ({"samples": {"h0": "x^2", "R": 1}, "prior": "diffuse"}, "`x` enters the model non-linearly"),
    ({"signal": {"a0": "-x^3", "b1": 1}, "prior": "stationary"}, "give the prior's mean and cov"),
    ({"prior": {"mean": "x", "cov": 1}}, "the state `x` cannot be read here"),
    ({"samples": {"H": 1, "R": 1, "tails": 0.5}}, "at least 1"),
    ({"signal": {"b1": 1, "tails": 1}}, "at least 2"),
    ({"signal": {"b1": 1, "tails": "y"}}, "cannot be read here"),
    ({"angles": {"z": 360}}, "`z` is not a channel"),
    ({"angles": {"y": 0}}, "must be the period"),
    ({"signal": {"a0": "x / 0"}}, "no finite value"),
    ({"signal": {"a0": "sin(x)"}, "samples": None, "path": {"A1": 1, "B2": 1}}, "needs a linear"),
])
def test_mistakes_are_named(tool, change, message):
    model = {key: value for key, value in {**WALK, **change}.items() if value is not None}
    assert message in tool("check", status=1, **model)


@pytest.mark.heavy
@pytest.mark.parametrize("freedom", [1.5, 3, 10])
@pytest.mark.parametrize("y", [0.3, -2.5, 7, 40])
def test_heavy_tails_against_a_grid(run, freedom, y):
    x = np.linspace(-12, 12, 4001)
    prior = stats.norm.pdf(x, 0, np.sqrt(2)) * (x[1] - x[0])
    weight = prior * stats.t.pdf(y - x, freedom)
    mean = weight @ x / weight.sum()
    tail = min(prior @ stats.t.sf(y - x, freedom), prior @ stats.t.cdf(y - x, freedom))
    got = run([[0, y]], **{**WALK, "samples": {"H": 1, "R": 1, "tails": freedom}})[0]["reference"]
    far = 1 if abs(y) < 10 else 15  # the normals lie further apart there
    assert got["mean"][0] == pytest.approx(mean, abs=0.06 * far)
    assert got["cov"][0][0] == pytest.approx(weight @ (x - mean)**2 / weight.sum(), rel=0.1)
    assert got["loglik"] == pytest.approx(np.log(weight.sum()), abs=0.1 * far)
    assert got["nis"] == pytest.approx(stats.norm.isf(tail)**2, rel=0.03 * far)


def test_heavy_tails_ignore_a_wild_reading_and_follow_a_jump(run):
    model = {**WALK, "signal": {"b1": 0.1, "tails": 3}, "samples": {"H": 1, "R": 1, "tails": 3}}
    y = np.r_[np.zeros(20), 1e6, np.zeros(20), np.full(6, 500)]
    for flags in ([], ["--smooth"]):
        mean = column(run(np.c_[np.arange(len(y)), y], *flags, **model), "mean")[:, 0]
        assert np.abs(mean[23:40]).max() < 1 and np.abs(mean[-3:] - 500).max() < 1
    assert np.abs(mean[:20]).max() < 1


@pytest.mark.parametrize("freedom", [1, 3, 30])
@pytest.mark.parametrize("wild", [4294967295, 3.4e38, -1e140])
def test_no_reading_is_too_wild_for_heavy_tails(run, freedom, wild):
    model = {**WALK, "samples": {"H": 1, "R": 1, "tails": freedom}}
    got = run([[0, wild]], **model)[0]["reference"]
    assert got["mean"][0] == pytest.approx(0, abs=1e-6)
    assert got["cov"][0][0] == pytest.approx(2)
    assert got["loglik"] == pytest.approx(stats.t.logpdf(wild, freedom), rel=0.1)


@pytest.mark.parametrize("before", [1, 20], ids=["a wild first reading", "a jump"])
def test_heavy_tails_regain_a_lost_track(run, before):
    y = np.r_[np.full(before, 4294967295), np.full(8, 50)]
    got = run(np.c_[np.arange(len(y)), y],
              **{**WALK, "samples": {"H": 1, "R": 1, "tails": 3}, "prior": "diffuse"})
    assert [e["flags"] for e in got[-8:]] == [[]] * 5 + [["shift"], [], []]
    assert column(got, "mean")[-3:, 0] == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize("readings", [[0, 1e4], [1e4, 0]])
def test_heavy_tails_keep_to_the_sound_one_of_two_sensors(run, readings):
    samples = {"H": [[1], [1]], "R": {"diag": [1, 1]}, "tails": 3}
    got = run([[t, *readings] for t in range(20)],
              **{**WALK, "fields": ["a", "b"], "samples": samples})
    assert np.abs(column(got, "mean")).max() < 0.1


def test_an_angle_wraps(filterctl):
    folder = ROOT / "tests" / "reports" / "angle-wrap"
    done = filterctl("run", folder / "model.yaml", folder / "in.csv")
    np.testing.assert_allclose(column(map(json.loads, done.stdout.splitlines()), "mean")[:, 0],
                               [357, 358.1111, 359.8462, 0.3197, 359.3971], atol=1e-4)


def test_an_angle_is_smoothed_and_pulled_back_across_its_cut(run):
    model = {**WALK, "signal": {"a1": -0.3, "b1": 1}}
    rows = np.c_[np.arange(5), [-3, -1, 2, 1, -2]]
    right = column(run(rows, "--smooth", **model), "mean")
    rows[:, 1] %= 360
    np.testing.assert_allclose(column(run(rows, "--smooth", **model, angles={"y": 360}), "mean"),
                               right % 360)


def test_a_bearing_is_tracked_across_its_cut(run):
    """Turned by half a turn, a scene has bearings near pi, and must give turned estimates."""
    rng = np.random.default_rng(3)
    rows = np.c_[np.arange(40), 100 + rng.normal(size=40), 0.02 * rng.normal(size=40)]
    model = dict(fields=["r", "b"], state=["x", "y"], angles={"b": "2 * pi"},
                 signal={"b1": {"diag": [1, 1]}},
                 samples={"h0": ["sqrt(x^2 + y^2)", "atan2(y, x)"], "R": {"diag": [1, 4e-4]}})
    east = run(rows, **model, prior={"mean": [100, 0], "cov": {"diag": [25, 25]}})
    rows[:, 2] -= np.pi * np.sign(rows[:, 2])
    west = run(rows, **model, prior={"mean": [-100, 0], "cov": {"diag": [25, 25]}})
    np.testing.assert_allclose(column(west, "mean"), -column(east, "mean"), atol=1e-8)
    np.testing.assert_allclose(column(west, "loglik"), column(east, "loglik"), atol=1e-8)


@pytest.mark.parametrize("change", [
    {"samples": {"h0": "sqrt(x)", "R": 0.01}},
    {"samples": {"h0": "log(x) / 9 + x", "R": "0.01 * x"}},
    {"signal": {"a0": "0.1 - sqrt(x) / 3", "b1": "0.2 * sqrt(x)"}},
    {"signal": None, "steps": {"c": "sqrt(x) / 3", "Q": "0.1 * x"}},
])
def test_a_point_with_no_value_does_not_stop_the_stream(run, change):
    model = {**WALK, "signal": {"b1": 0.2}, "samples": {"H": 1, "R": 0.01},
             "prior": {"mean": 0.3, "cov": 1}, **change}
    got = run(np.c_[np.arange(30), 0.2 + 0.2 * np.sin(np.arange(30))],
              **{key: value for key, value in model.items() if value is not None})
    assert len(got) == 30 and not any(e.get("flags") for e in got)
    assert np.abs(column(got, "mean")[3:] - 0.2).max() < 0.5
    assert np.isfinite(column(got, "loglik")).all()


def test_a_formula_with_no_value_anywhere(run):
    model = {**WALK, "fields": ["y", "u"], "observe": {"z": "y"}, "prior": {"mean": -50, "cov": 1}}
    got = run([[0, 1, 1]], **{**model, "samples": {"h0": "sqrt(x)", "R": 1}})
    assert got[0]["flags"] == ["outlier"] and got[0]["reference"]["mean"] == [-50]
    assert "no finite value" in run([[0, 1, -1]], status=1,
                                    **{**model, "samples": {"h0": "log(u) * x^2", "R": 1}})


def test_the_work_on_a_long_gap_is_bounded(run):
    model = {**WALK, "fields": ["y"], "state": ["x", "bias"],
             "signal": {"a0": ["-x - x^3", 0], "b1": {"diag": [1, 1e-3]}},
             "samples": {"H": [[1, 1]], "R": 1}, "prior": {"cov": {"diag": [1, 0]}}}
    got = run([[0, 2], [3e7, np.nan]], **model)[1]
    x = np.linspace(-5, 5, 2001)
    density = np.exp(-x**2 - x**4 / 2)
    assert got["flags"] == ["gap"]
    assert got["reference"]["cov"][0][0] == pytest.approx(density @ x**2 / density.sum(), rel=0.2)
    assert got["reference"]["cov"][1][1] == pytest.approx(30)


@pytest.mark.heavy
def test_points_that_run_away_are_left_behind(tool):
    """A Gaussian reaches below 0, from where logistic growth goes to minus infinity."""
    scores = json.loads(tool("eval", "--ticks", 500, "--dt", 2, "--json", **{
        **WALK, "signal": {"a0": "x * (1 - x / 10)", "b1": "0.3 * x"},
        "samples": {"H": 1, "R": "0.1 + 0.04 * x^2"}, "prior": {"mean": 5, "cov": 1}}))
    assert scores["flags"]["gap"] == 0
    assert scores["reference"]["labels"]["rmse"] < 1.05 * scores["baseline"]["labels"]["rmse"]


def test_no_process_noise_is_smoothed(run):
    """Going back, a step that shrinks the state magnifies every rounding."""
    rows = np.c_[np.arange(40), 20 + 5 * np.exp(-np.arange(40)) + 0.1 * np.sin(np.arange(40))]
    model = dict(fields=["y"], state=["probe", "bath"], signal={"a1": [[-1, 1], [0.5, -0.6]]},
                 prior={"mean": [20, 20], "cov": {"diag": [100, 100]}})
    assert_same(run(rows, "--smooth", **model, samples={"h0": "max(probe, probe)", "R": 0.01}),
                run(rows, "--smooth", **model, samples={"H": [1, 0], "R": 0.01}), 1e-4)


@pytest.mark.parametrize("name, old, new", [
    ("price", "tails: 4", "tails: 4 * {}"), ("radar", "3^2, 0.02", "3^2 * {}, 0.02"),
    ("wells", "b1: 0.9", "b1: 0.9 * {}"), ("growth", "R: 1", "R: {}")])
def test_the_likelihood_is_smooth_in_the_parameters(filterctl, tmp_path, name, old, new):
    folder, logliks = CASES / "nonlinear" / name, []
    text = "".join((folder / "test.csv").read_text().splitlines(True)[:60])
    for scale in (1 - 1e-4, 1, 1 + 1e-4):
        (tmp_path / "m.yaml").write_text(
            (folder / "model.yaml").read_text().replace(old, new.format(scale)))
        done = filterctl("run", tmp_path / "m.yaml", "-", stdin=text)
        logliks.append(column([json.loads(x) for x in done.stdout.splitlines()], "loglik"))
    slopes = np.diff(logliks, axis=0)
    assert 0 < np.abs(slopes[1] - slopes[0]).max() < 0.05 * np.abs(slopes).max()


def simulated(tool, *flags, **model):
    lines = tool("simulate", "--regular", *flags, **model).splitlines()
    return np.array([line.split(",")[1:] for line in lines[1:]], dtype=float)


@pytest.mark.heavy
def test_simulation_has_the_known_laws(tool):
    """Two wells and a square-root diffusion have stationary densities in closed form."""
    rows = simulated(tool, "--ticks", 20000, "--dt", 1, fields=["y"], state=["x", "r"],
                     signal={"a0": ["2 * x * (1 - x^2)", "1 - r"],
                             "b1": {"diag": [1.5, "sqrt(r)"]}},
                     samples={"H": [[1, 0]], "R": 4, "tails": 3}, prior={"mean": [0, 1]})
    y, x, r = rows[::3].T
    grid = np.linspace(-4, 4, 4001)
    law = np.cumsum(np.exp((2 * grid**2 - grid**4) / 1.5**2))
    assert stats.kstest(x, lambda v: np.interp(v, grid, law / law[-1])).statistic < 0.025
    assert stats.kstest(r, stats.gamma(2, scale=0.5).cdf).statistic < 0.025
    assert stats.kstest((y - x) / 2, stats.t(3).cdf).statistic < 0.025


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["volatility", "price", "radar"])
def test_smoothing_comes_nearer_the_true_state(filterctl, name):
    folder = CASES / "nonlinear" / name
    truth = np.loadtxt(folder / "test.csv", delimiter=",", skiprows=1)
    errors = []
    for flags in ([], ["--smooth"]):
        done = filterctl("run", folder / "model.yaml", folder / "test.csv", "--key", "path", *flags)
        got = [json.loads(line) for line in done.stdout.splitlines()]
        mean = column(got, "mean")
        square = (mean - truth[:, -mean.shape[1]:])**2
        assert 0.5 < np.mean(square / np.einsum("kii->ki", column(got, "cov"))) < 1.6
        errors.append(square.mean(axis=0))
    assert np.all(errors[1] < 0.9 * errors[0])


@pytest.mark.heavy
def test_fit_finds_the_tails_and_a_curve(filterctl, tool, tmp_path):
    def model(freedom, gain):
        return dict(fields=["y"], state=["x"], steps={"F": 0.95, "Q": 0.1},
                    params={"freedom": {"value": freedom, "fit": True, "min": 1, "max": 100},
                            "gain": {"value": gain, "fit": True, "min": 0}},
                    samples={"h0": "gain * tanh(x / 2)", "R": 1, "tails": "freedom"},
                    prior="stationary")
    (tmp_path / "t.csv").write_text(tool("simulate", "--ticks", 3000, **model(3, 6)))
    tool("fit", tmp_path / "t.csv", "-o", tmp_path / "fitted.yaml", **model(10, 2))
    fitted = json.loads((tmp_path / "fitted.yaml").read_text())["params"]
    assert fitted["freedom"]["value"] == pytest.approx(3, abs=0.6)
    assert fitted["gain"]["value"] == pytest.approx(6, rel=0.12)


@pytest.mark.parametrize("name", ["price", "radar", "lorenz"])
def test_instruction_sets_agree(filterctl, monkeypatch, name):
    """Simulations to the bit. Steps along a drift may differ by their tolerance."""
    model, texts, estimates = CASES / "nonlinear" / name / "model.yaml", set(), []
    for cpu in ("portable", "avx2", "avx512"):
        monkeypatch.setenv("FILTERD_CPU", cpu)
        text = filterctl("simulate", model, "--ticks", 12, "--dt", 0.1).stdout
        texts.add(text)
        done = filterctl("run", model, "-", "--smooth", stdin=text)
        estimates.append([json.loads(line) for line in done.stdout.splitlines()])
    assert len(texts) == 1
    for other in estimates[1:]:
        assert_same(other, estimates[0], 1e-2 if name == "lorenz" else 1e-9)


@pytest.mark.parametrize("report", ["growth-long-gap", "huge-value", "diffuse-slow-season"])
def test_hard_cases_hold_with_tails(filterctl, tmp_path, report):
    """Tails this light change nothing, but for the filter that is used."""
    folder, results = ROOT / "tests" / "reports" / report, []
    text = (folder / "model.yaml").read_text()
    (tmp_path / "m.yaml").write_text(re.sub(r"(\{|, |  )R:", lambda m: (
        "  tails: 1e14\n  R:" if m[1] == "  " else m[1] + "tails: 1e14, R:"), text))
    assert "heavy tails" in filterctl("check", tmp_path / "m.yaml").stdout
    for model in (tmp_path / "m.yaml", folder / "model.yaml"):
        done = filterctl("run", model, folder / "in.csv")
        results.append([json.loads(line) for line in done.stdout.splitlines()])
    got, right = results
    assert len(got) == len(right)
    if report != "diffuse-slow-season":
        assert_same(got, right, 1e-4)
    else:  # the states are barely determined, but the readings must be predicted as well
        spread = np.std(column(right[-20:], "innovation"))
        assert np.std(column(got[-20:], "innovation")) < 1.05 * spread
        assert np.nanmax(column(got, "nis")) < 6
