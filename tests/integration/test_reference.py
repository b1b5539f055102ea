"""The reference filter and smoother, against one big Gaussian conditioned all at once."""
import json

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov

WALK = dict(fields=["y"], state=["x"], signal={"b1": 1}, samples={"H": 1, "R": 1},
            prior={"mean": 0, "cov": 2})


@pytest.fixture
def run(filterctl, tmp_path):
    """Filters rows of (t, values...) with a model given as keywords."""
    def go(rows, *flags, status=0, **model):
        (tmp_path / "m.yaml").write_text(json.dumps({"format": 1, **model}, indent=1,
                                                    default=np.ndarray.tolist))
        lines = [",".join(["t"] + model["fields"])]
        lines += [",".join([f"{t:.9f}"] + ["" if np.isnan(v) else repr(float(v)) for v in rest])
                  for t, *rest in rows]
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
        done = filterctl("run", tmp_path / "m.yaml", tmp_path / "t.csv", *flags, status=status)
        return done.stderr if status else [json.loads(x) for x in done.stdout.splitlines()]
    return go


def column(estimates, part):
    return np.array([e["reference"][part] for e in estimates], dtype=float)


def van_loan(c, F, G, dt):
    n = len(c)
    block = expm(np.block([[-F, G @ G.T], [np.zeros((n, n)), F.T]]) * dt)
    drift = expm(np.block([[F, c[:, None]], [np.zeros((1, n + 1))]]) * dt)
    return block[n:, n:].T, drift[:n, n], block[n:, n:].T @ block[:n, n:]


class Joint:
    """The law of Z at all times together, as mean + A delta + N(0, cov) with delta unknown."""

    def __init__(self, c, F, G, times, mean, cov, unknown):
        n, self.n = len(c), len(c)
        size = n * len(times)
        self.mean, self.cov = np.zeros(size), np.zeros((size, size))
        self.A = np.zeros((size, unknown.shape[1]))
        self.mean[:n], self.cov[:n, :n], self.A[:n] = mean, cov, unknown
        for k, dt in enumerate(np.diff(times), 1):
            Phi, d, Q = van_loan(c, F, G, dt)
            old, new = slice(n * k - n, n * k), slice(n * k, n * k + n)
            self.mean[new], self.A[new] = Phi @ self.mean[old] + d, Phi @ self.A[old]
            self.cov[new] = Phi @ self.cov[old]
            self.cov[:, new] = self.cov[new].T
            self.cov[new, new] = Phi @ self.cov[old, old] @ Phi.T + Q

    def given(self, H, R, y):
        """Generalised least squares for delta, then plain conditioning."""
        seen = ~np.isnan(y)
        H, v = H[seen], y[seen] - H[seen] @ self.mean
        S = H @ self.cov @ H.T + R[np.ix_(seen, seen)]
        K, B = np.linalg.solve(S, H @ self.cov).T, H @ self.A
        V = np.linalg.inv(B.T @ np.linalg.solve(S, B))
        rest = self.A - K @ B
        mean = self.mean + K @ v + rest @ V @ B.T @ np.linalg.solve(S, v)
        loglik = -0.5 * (np.linalg.slogdet(2 * np.pi * S)[1] + v @ np.linalg.solve(S, v))
        return mean, self.cov - K @ H @ self.cov + rest @ V @ rest.T, loglik


@pytest.mark.parametrize("kind", ["samples", "path"])
@pytest.mark.parametrize("prior", ["given", "stationary", "diffuse"])
@pytest.mark.parametrize("n, m", [(1, 1), (2, 2), (3, 2), (5, 3), (17, 9)])
def test_random_systems(run, kind, prior, n, m):
    rng = np.random.default_rng([n, m, len(kind), len(prior)])
    count = 14
    times = np.cumsum(0.05 + rng.exponential(0.3, count)).round(6)
    y = rng.normal(size=(count, m))
    y[2:][rng.random((count - 2, m)) < 0.25] = np.nan
    skew = rng.normal(size=(n, n)) / np.sqrt(n)
    a0, a1, b1 = rng.normal(size=n), skew - skew.T - 0.5 * np.eye(n), rng.normal(size=(n, n))
    h0, H, noise = rng.normal(size=m), rng.normal(size=(m, n)), rng.normal(size=(m, m)) + np.eye(m)
    model = dict(fields=[f"y{j}" for j in range(m)], state=[f"x{i}" for i in range(n)],
                 signal={"a0": a0, "a1": a1, "b1": b1}, prior=prior)
    mean, cov, unknown = np.zeros(n), np.zeros((n, n)), np.eye(n)[:, :n * (prior == "diffuse")]
    if prior == "given":
        mean, cov = rng.normal(size=n), b1 @ b1.T
        model["prior"] = {"mean": mean, "cov": cov}
    elif prior == "stationary":
        mean, cov = np.linalg.solve(a1, -a0), solve_continuous_lyapunov(a1, -b1 @ b1.T)

    if kind == "samples":
        model["samples"] = {"h0": h0, "H": H, "R": noise @ noise.T}
        joint = Joint(a0, a1, b1, times, mean, cov, unknown)
        read, R, readings = H, noise @ noise.T, y - h0
    else:
        B1 = rng.normal(size=(m, n))
        model["path"] = {"A0": h0, "A1": H, "B1": B1, "B2": noise}
        joint = Joint(np.r_[a0, h0], np.pad(np.r_[a1, H], ((0, 0), (0, m))),
                      np.block([[b1, np.zeros((n, m))], [B1, noise]]), times, np.r_[mean, y[0]],
                      np.pad(cov, (0, m)), np.pad(unknown, ((0, m), (0, 0))))
        read, R, readings = np.eye(n + m)[n:], np.zeros((m, m)), y.copy()
        readings[0] = np.nan
    means, covs, loglik = joint.given(np.kron(np.eye(count), read), np.kron(np.eye(count), R),
                                      readings.ravel())

    filtered = run(np.c_[times, y], **model)
    smoothed = run(np.c_[times, y], "--smooth", **model)
    for k, estimate in [*enumerate(smoothed), (count - 1, filtered[-1])]:
        x = slice(k * joint.n, k * joint.n + n)
        sd = np.sqrt(np.diag(covs[x, x]))
        assert np.abs((estimate["reference"]["mean"] - means[x]) / sd).max() < 1e-6
        assert np.abs((estimate["reference"]["cov"] - covs[x, x]) / np.outer(sd, sd)).max() < 1e-6
    if prior != "diffuse":
        assert np.nansum(column(filtered, "loglik")) == pytest.approx(loglik, rel=1e-8)


@pytest.mark.heavy
def test_the_largest_model(run):
    n, rng = 64, np.random.default_rng(0)
    names, y = [f"y{j}" for j in range(n)], rng.normal(size=(3, n))
    a1, A1 = rng.normal(size=(n, n)) / 8 - np.eye(n), rng.normal(size=(n, n))
    out = run(np.c_[[0, 1, 3], y], fields=names, state=[f"x{i}" for i in range(n)],
              signal={"a1": a1, "b1": np.eye(n)}, path={"A1": A1, "B2": np.eye(n)},
              prior={"cov": np.eye(n)})
    joint = Joint(np.zeros(2 * n), np.pad(np.r_[a1, A1], ((0, 0), (0, n))), np.eye(2 * n),
                  [0, 1, 3], np.r_[np.zeros(n), y[0]], np.pad(np.eye(n), (0, n)),
                  np.zeros((2 * n, 0)))
    y[0] = np.nan
    mean, _, _ = joint.given(np.kron(np.eye(3), np.eye(2 * n)[n:]), np.zeros((3 * n, 3 * n)),
                             y.ravel())
    np.testing.assert_allclose(out[-1]["reference"]["mean"], mean[4 * n:5 * n], atol=1e-7)


def test_features_follow_their_definitions(run):
    rng = np.random.default_rng(1)
    t, y = np.cumsum(rng.exponential(0.3, 60)).round(6), rng.normal(size=60)
    y[1:][rng.random(59) < 0.3] = np.nan
    features = {"e": {"ema": "y", "tau": "700ms"}, "v": {"variance": "y", "tau": "2 * half"},
                "old": {"lag": "y", "by": 0.4}, "top": {"max": "y"}, "low": {"min": "y"},
                "area": {"integral": "y"}}
    out = run(np.c_[t, y], **WALK, params={"half": 1}, features=features,
              outputs={name + "_": name for name in features})
    for k, estimate in enumerate(out):
        s, x = t[:k + 1][~np.isnan(y[:k + 1])], y[:k + 1][~np.isnan(y[:k + 1])]
        expected = [x[0] + np.sum((x[1:] - x[0]) * np.diff(np.exp((s - s[-1]) / 0.7))),
                    np.sum(np.diff(x) ** 2 * np.exp((s[1:] - s[-1]) / 2)) / 2,
                    np.interp(t[k] - 0.4, s, x), x.max(), x.min(),
                    np.sum((x[1:] + x[:-1]) * np.diff(s)) / 2]
        assert list(estimate["out"].values()) == pytest.approx(expected, abs=1e-9)


def test_a_lag_past_the_history_is_thinned_evenly(run):
    t = np.arange(3000) / 100
    out = run(np.c_[t, np.sin(t)], **WALK, history=64, features={"old": {"lag": "y", "by": 5}},
              outputs={"was": "old"})
    assert "thinned" in out[-1]["flags"] and "thinned" not in out[10]["flags"]
    assert np.abs([e["out"]["was"] for e in out] - np.sin(np.maximum(t - 5, 0))).max() < 0.02


def test_an_exact_constraint_stays_known(run):
    out = run([(t, 3) for t in range(300)] + [(300, 4)], fields=["y"], state=["a", "b", "c"],
              signal={}, samples={"H": [[0.3, 0.7, -1.1]], "R": 0},
              prior={"cov": [[2, 0.3, 0], [0.3, 1, 0.1], [0, 0.1, 5]]})
    np.testing.assert_allclose(column(out, "cov")[-1], column(out, "cov")[0], rtol=1e-10)
    assert [e["flags"] for e in out] == [[]] * 300 + [["outlier"]]
    assert np.isnan(column(out, "nis")[1:]).all()


def test_what_is_never_seen_stays_diffuse(run):
    model = dict(fields=["y"], state=["a", "b", "c"], signal={"b1": {"diag": [1, 1, 1]}},
                 samples={"H": [[1, 0.3, 0]], "R": 1}, prior={"cov": {"diag": ["inf", "inf", 1]}})
    last = run([(0, 1), (1, 2), (2, 4)], **model)[-1]
    assert last["flags"] == ["diffuse"] and last["reference"]["mean"] == [None, None, 0]
    assert last["reference"]["cov"][2] == [None, None, 3] and last["reference"]["nis"] > 0


TREND = dict(fields=["y"], state=["level", "slope"], prior="diffuse",
             signal={"a1": [[0, 1], [0, 0]], "b1": {"diag": [0.02, 0.001]}},
             samples={"H": [[1, 0]], "R": 1}, gate={"sigmas": 4, "recover": 3})


def test_a_gate_ignores_a_spike(run):
    y = np.random.default_rng(2).normal(size=200)
    spiked, missing = y.copy(), y.copy()
    spiked[100], missing[100] = 50, np.nan
    a, b = (run(np.c_[np.arange(200), v], **TREND) for v in (spiked, missing))
    assert a[100]["flags"] == ["outlier"] and a[100]["y"] == [50]
    spike, gap = a[100]["reference"], b[100]["reference"]
    assert spike["nis"] == pytest.approx((50 - gap["mean"][0]) ** 2 / (1 + gap["cov"][0][0]))
    spike.update(nis=None, loglik=None)
    assert [e["reference"] for e in a] == [e["reference"] for e in b]


@pytest.mark.parametrize("flags", [(), ("--smooth",)])
def test_a_gate_follows_a_shift(run, flags):
    y = np.random.default_rng(2).normal(size=200) + 50 * (np.arange(200) >= 100)
    out = run(np.c_[np.arange(200), y], *flags, **TREND)
    assert [e["flags"] for e in out[100:105]] == [["outlier"]] * 3 + [["shift"], []]
    level = column(out, "mean")[:, 0]
    assert np.abs(level[103:] - 50).max() < 3 and np.abs(level[20:103]).max() < 1.5


def test_a_long_gap_counts_as_max_gap(run):
    cut = run([(0, 1), (9000, 2)], **WALK, max_gap="1min")[1]
    assert cut["flags"] == ["gap"]
    assert cut["reference"] == run([(0, 1), (60, 2)], **WALK)[1]["reference"]


def test_hold_defaults_and_clock(run):
    nan = np.nan
    out = run([(10, 5, nan, nan), (11, nan, 2, nan), (12, nan, nan, 3), (14, 7, nan, nan)],
              **{**WALK, "fields": ["a", "b", "u"], "signal": {"a0": "u"}}, hold=["a", "b"],
              observe={"y": "a - b"}, defaults={"u": 1}, outputs={"now": "clock + t / 100"})
    assert [e["y"] for e in out] == [[None], [3], [None], [5]]
    assert [e["out"]["now"] for e in out] == pytest.approx([10, 11.01, 12.02, 14.04])
    mean = column(out, "mean")[:, 0]
    assert mean[2] == pytest.approx(mean[1] + 1)
    assert out[3]["reference"]["innovation"] == pytest.approx([5 - mean[2] - 2 * 3])


def test_a_stream_waits_for_what_it_needs(run):
    out = run([(0, 1, np.nan), (1, np.nan, 2), (2, 4, np.nan)], observe={"y": "y"},
              **{**WALK, "fields": ["y", "r"], "samples": {"H": 1, "R": "r"}})
    assert out[0]["flags"] == ["waiting"] and "reference" not in out[0]
    assert column(out[1:], "cov").ravel() == pytest.approx([2, 3 * 2 / 5])


@pytest.mark.parametrize("text, value", [
    ("-2^2", -4), ("2^3^2", 512), ("k^2 - -k", 6), ("log(exp(2))", 2), ("y > 1 ? 5 : 6", 5),
    ("min(y, 2, 7) + max(1, .5e1)", 7), ("pi", np.pi), ("1 / 3", 1 / 3), ("y == 3 && k < 0", 1),
    ("-y^2", -9), ("2 - y - 1", -2), ("12 / y / 2", 2), ("sqrt (y + 1)", 2)])
def test_formulas(run, text, value):
    out = run([(0, 3)], **WALK, params={"k": -3}, outputs={"f": text})
    assert out[0]["out"]["f"] == value


@pytest.mark.parametrize("change, words", [
    ({"signal": {"b1": "y = 5"}}, "cannot assign"),
    ({"signal": {"b1": "1,5"}}, "decimals take a point"),
    ({"signal": {"b1": "2 y"}}, "operator is missing"),
    ({"signal": {"b1": "y)"}}, "brackets"),
    ({"signal": {"b1": "y**2"}}, "write ^"),
    ({"signal": {"b1": "2 * " + "σ" * 70}}, "σ` is not a number"),
    ({"signal": {"b1": "sigma"}}, "`sigma` is not defined"),
    ({"signal": {"b1": "dt"}}, "`dt` cannot be read here"),
    ({"signal": {"a1": "x"}}, "reads a state, which only signal.a0 may"),
    ({"signal": {"b1": "rnd(1)"}}, "not a function"),
    ({"signal": {"b1": "log(0)"}}, "no finite value"),
    ({"signal": {"a1": [[1, 2], [3, 4]]}}, "is 2 x 2; it must be 1 x 1"),
    ({"samples": {"H": 1, "R": -1}}, "not a covariance"),
    ({"prior": "stationary"}, "not stable"),
    ({"path": {"B2": 1}}, "not both"),
    ({"params": {"y": 1}}, "already a channel"),
    ({"features": {"f": {"ema": "z", "tau": 1}}}, "`z` is not a channel"),
    ({"features": {"f": {"ema": "y", "tau": 0}}}, "above zero"),
    ({"hold": ["z"]}, "`z` is not a field")])
def test_a_bad_model_is_explained(run, change, words):
    message = run([(0, 1)], status=1, **{**WALK, **change})
    assert words in message and "m.yaml:" in message
