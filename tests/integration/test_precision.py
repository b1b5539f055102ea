"""Hard models, drawn at random, against arbitrary precision. FILTERD_LONG=1 draws many more."""
import json
import os

import numpy as np
import pytest

from conftest import LONG
from exact import Exact, lift, precise, transition
from harness import SECOND, Daemon, models_from

TOLERANCE = 1e-6  # of a deviation
FIRST = int(os.environ.get("FILTERD_SEED", 0))
# These each reach a corner that few draws do.
RARE = [259, 1091, 1384, 1683, 2214, 2257, 6477]
SEEDS = RARE + list(range(FIRST, FIRST + (1500 if LONG else 8)))


def short(values):
    """On a coarse grid, so that sums of products are exact and singular stays singular."""
    return np.round(values * 2**18) / 2**18


def draw_drift(rng, n):
    """F, and the longest gap that keeps what it grows or shrinks within the range of doubles."""
    kind = rng.choice(["stable", "stiff", "unstable", "trend", "season", "still"])
    rates = {"stable": -10 ** rng.uniform(-1, 1, n), "stiff": -10 ** rng.uniform(-5, 5, n),
             "unstable": np.r_[1, rng.uniform(-1, 1, n - 1)]}.get(kind, np.zeros(n))
    F = np.diag(rng.permutation(rates))
    if kind == "trend":
        F = np.eye(n, k=1)
    elif kind == "season":
        turn = 10 ** rng.uniform(-6, 0)
        for i in range(n % 2, n, 2):
            F[i, i + 1], F[i + 1, i] = turn * (i // 2 + 1), -turn * (i // 2 + 1)
    elif rng.random() < 0.6:
        basis = np.eye(n) + rng.normal(size=(n, n)) / 3
        F = basis @ F @ np.linalg.inv(basis)
    return F, rates


def draw_covariance(rng, n, rank):
    root = short(rng.normal(size=(n, rank))) * 2.0 ** rng.integers(-12, 6)
    return root @ root.T


class Draw:
    """A model in units of up to 1e9 either way, the same in exact arithmetic, and ticks."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        n, m = rng.integers(1, 5), rng.integers(1, 4)
        x, y = (2.0 ** (rng.integers(-30, 31, k) * (rng.random() < 0.5)) for k in (n, m))
        kind = rng.choice(["samples", "steps", "path"], p=[0.6, 0.2, 0.2])
        F, rates = draw_drift(rng, n)
        c = rng.normal(size=n) * (rng.random() < 0.3)
        G = short(rng.normal(size=(n, n))) * 2.0 ** rng.choice([-40, -12, 0, 0])
        G[:, rng.integers(0, n + 1):] = 0
        H = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.7)
        H[:, 0] += ~H.any(axis=1)
        if rng.random() < 0.3:
            H[1:] = H[0] * (1 + 10 ** rng.uniform(-9, -3) * rng.normal(size=(m - 1, n)))
        R = np.diag(10 ** rng.uniform(rng.choice([-16, -2]), 1, m))
        if rng.random() < 0.3:
            R = draw_covariance(rng, m, m) + 2.0 ** -14 * np.eye(m)
        # With a singular R, no reading may be known: the signal must have had its noise first.
        self.waits = False
        if kind != "path" and G.all() and np.abs(G).min() > 1e-6 and rng.random() < 0.5:
            R, self.waits = draw_covariance(rng, m, m - 1), True
        cov = draw_covariance(rng, n, rng.integers(0, n + 1)) * rng.choice([1, 1, 2.0 ** 60])
        if rng.random() < 0.4:
            unknown = rng.random(n) < 0.8
            cov[unknown] = cov[:, unknown] = 0
            cov[unknown, unknown] = np.inf
        mean = rng.normal(size=n)

        # Diffuse states may not shrink past what `exact` tells from determined ones.
        fastest = np.abs(rates).max() if np.isinf(cov).any() else max(rates.max(), 0)
        gaps = 10 ** rng.uniform(*np.sort(rng.uniform(-6, 6, 2)), 3)
        gaps = np.minimum(gaps, 40 / max(fastest, 1e-9))
        gaps = np.maximum(1, (gaps * SECOND).astype(np.int64))
        common = gaps.min()
        self.gaps = [0] + [int(rng.choice(gaps) if rng.random() < 0.3 else common)
                           for _ in range(n + 5)]
        self.ahead = int(rng.choice(gaps))
        if fastest * (sum(self.gaps) + self.ahead) > 70 * SECOND:
            self.gaps = [int(gap // 6) + (gap > 0) for gap in self.gaps]

        F, c, G = F * np.outer(x, 1 / x), c * x, G * x[:, None]
        H, R, h0 = H * np.outer(y, 1 / x), R * np.outer(y, y), rng.normal(size=m) * y
        mean, cov = mean * x, cov * np.outer(x, x)
        self.n = n
        self.model = dict(format=1, history=100, fields=[f"y{j}" for j in range(m)],
                          state=[f"x{i}" for i in range(n)],
                          prior={"mean": mean, "cov": np.where(np.isinf(cov), "inf", cov)})
        if kind == "path":
            B = np.diag(np.sqrt(np.diag(R)))
            self.model.update(signal={"a0": c, "a1": F, "b1": G},
                              path={"A0": h0, "A1": H, "B2": B})
            c, F = np.r_[c, h0], np.pad(np.r_[F, H], ((0, 0), (0, m)))
            G = np.block([[G, np.zeros((n, m))], [np.zeros((m, n)), B]])
            h0, H, R = 0 * h0, np.eye(n + m)[n:], 0 * R
            mean, cov = np.pad(mean, (0, m)), np.pad(cov, (0, m))
        else:
            self.model.update(samples={"h0": h0, "H": H, "R": R})
        with precise():
            GG = lift(G) @ lift(G).T
        if kind == "steps":
            F = np.eye(n) + F * min(1, 1 / max(np.abs(rates).max(), 1)) * rng.choice([0.9, 0.01])
            self.model.update(steps={"c": c, "F": F, "Q": GG.astype(float)})
            self.exact = Exact(lambda dt: (lift(F), lift(c), GG), h0, H, R, mean, cov)
        else:
            self.model.setdefault("signal", {"a0": c, "a1": F, "b1": G})
            self.exact = Exact(lambda dt: transition(lift(c), lift(F), GG, dt), h0, H, R, mean,
                               cov, kind == "path")
        self.rng, self.unit = rng, y

    def readings(self):
        """Of a sensor's size, whatever the model expects, and some missing."""
        y = self.rng.normal(size=len(self.unit)) * self.unit
        y[self.rng.random(len(y)) < (0.15 if self.exact.past else self.waits)] = np.nan
        return y


def assert_close(found, mean, cov, slack, what, source=0):
    """A mean is also right within 1e-9 of itself, or of the `source` that it was made from."""
    n = len(found["mean"])
    mean, cov = mean[:n], cov[:n, :n]
    found_mean, found_cov = (np.array(found[part], dtype=float) for part in ("mean", "cov"))
    # A deviation below the rounding of its own mean cannot show.
    sd = np.sqrt(np.abs(np.diag(cov))) + np.spacing(abs(mean)) + 1e-70
    assert (np.isnan(found_mean) == np.isnan(mean)).all(), what
    size = abs(mean) + abs(np.nan_to_num(source))
    assert not (abs(found_mean - mean) > TOLERANCE * slack * sd + 1e-9 * size).any(), what
    assert not (abs(found_cov - cov) > TOLERANCE * np.outer(sd, sd)).any(), what


def check(client, name, draw):
    t, slack, filtered = 0, 1, []
    for k, gap in enumerate(draw.gaps):
        t += gap
        y = draw.readings()
        mean, cov, nis, loglik = draw.exact.tick(gap / SECOND, y)
        found = client.call("tick", name, t, y.tolist())
        filtered.append(mean[:draw.n])
        assert set(found["flags"]) <= {"diffuse"}, k
        # A gain that is right to six digits moves the mean by as much of the innovation.
        slack = max(slack, np.sqrt(np.nan_to_num(nis)))
        assert_close(found["reference"], mean, cov, slack, f"filter {k}")
        for part, value in ("nis", nis), ("loglik", loglik):
            assert np.array(found["reference"][part], dtype=float) == pytest.approx(
                value, rel=10 * TOLERANCE, abs=10 * TOLERANCE * slack**2, nan_ok=True), (part, k)
    found = client.call("forecast", name, [draw.ahead / SECOND])[0]
    state, reading = draw.exact.forecast((found["t"] - t) / SECOND)
    assert_close(found["reference"], *state, slack, "forecast")
    assert_close(found["reference"]["y"], *reading, slack, "forecast of y")
    smoothed = client.call("smooth", name, 100)
    for k, (found, law) in enumerate(zip(smoothed, draw.exact.smooth(), strict=True)):
        assert_close(found["reference"], *law[:2], slack, f"smoother {k}", filtered[k])


@pytest.mark.parametrize("seeds", [SEEDS[i:i + 100] for i in range(0, len(SEEDS), 100)],
                         ids=lambda seeds: f"to-{seeds[-1]}")
def test_hard_models_agree_with_arbitrary_precision(tmp_path, seeds):
    draws = {f"m{seed}": Draw(seed) for seed in seeds}
    texts = {name: json.dumps(draw.model, default=np.ndarray.tolist)
             for name, draw in draws.items()}
    wrong = {}
    with Daemon(models_from(tmp_path, **texts)) as daemon:
        client = daemon.connect()
        for name, draw in draws.items():
            try:
                check(client, name + ".a", draw)
            except AssertionError as failure:
                wrong[name] = str(failure).splitlines()[0]
    assert not wrong
