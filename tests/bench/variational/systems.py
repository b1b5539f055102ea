"""Systems with known laws: recordings drawn from them, and the best possible score on each."""
from dataclasses import dataclass
from typing import Callable

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]
Random = np.random.Generator


@dataclass(frozen=True)
class System:
    """States are columns, so one call moves all the particles of a filter."""
    start: Callable[[int, Random], Array]
    move: Callable[[Array, float, Random], Array]
    mean: Callable[[Array], Array]
    variance: Callable[[Array], Array]

    def draw(self, gaps: Array, random: Random) -> Array:
        """One reading after each gap."""
        x = self.start(1, random)
        readings = []
        for gap in gaps:
            x = self.move(x, gap, random)
            readings.append(random.normal(self.mean(x), np.sqrt(self.variance(x)))[:, 0])
        return np.array(readings)

    def particle_logliks(self, gaps: Array, readings: Array, particles: int) -> Array:
        """Each tick's log predictive density, from a bootstrap filter; NaN if it reads nothing."""
        random = np.random.default_rng(0)
        x = self.start(particles, random)
        out = np.full(len(gaps), np.nan)
        for t, (gap, y) in enumerate(zip(gaps, readings)):
            x = self.move(x, gap, random)
            known = ~np.isnan(y)
            if not known.any():
                continue
            variance = self.variance(x)[known]
            cost = (y[known, None] - self.mean(x)[known]) ** 2 / variance
            log_weight = -0.5 * (cost + np.log(2 * np.pi * variance)).sum(axis=0)
            total = np.cumsum(np.exp(log_weight - log_weight.max()))
            out[t] = np.log(total[-1] / particles) + log_weight.max()
            marks = (np.arange(particles) + random.random()) * total[-1] / particles
            x = x[:, np.searchsorted(total, marks)]
        return out


def lorenz_rate(x: Array) -> Array:
    return np.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def lorenz_move(x: Array, gap: float, random: Random) -> Array:
    h = 0.08 * gap
    a = lorenz_rate(x)
    b = lorenz_rate(x + h / 2 * a)
    c = lorenz_rate(x + h / 2 * b)
    d = lorenz_rate(x + h * c)
    moved: Array = x + h / 6 * (a + 2 * b + 2 * c + d)
    return moved + random.normal(0, 0.5 * np.sqrt(gap), x.shape)


def lorenz_start(count: int, random: Random) -> Array:
    x = random.normal(1, 1, (3, count))
    for _ in range(200):
        x = lorenz_move(x, 1, random)
    return x


LORENZ = System(lorenz_start, lorenz_move, lambda x: x, lambda x: np.full_like(x, 4))

VOLATILITY = System(lambda count, random: random.normal(0, 1, (1, count)),
                    lambda x, _, random: 0.97 * x + random.normal(0, 0.25, x.shape),
                    np.zeros_like, np.exp)

# x' = F x + N(0, Q I), y = H x + N(0, R I), started from its stationary law.
F = 0.95 * np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
H = np.array([[1, 0], [0.5, 1]])
Q, R = 0.09, 0.25
STATIONARY = Q / (1 - 0.95 ** 2)


def rotation_draw(sequences: int, length: int, random: Random) -> Array:
    """Readings, sequences x length x 2."""
    x = random.normal(0, np.sqrt(STATIONARY), (sequences, 2))
    readings = np.empty((sequences, length, 2))
    for t in range(length):
        readings[:, t] = x @ H.T + random.normal(0, np.sqrt(R), x.shape)
        x = x @ F.T + random.normal(0, np.sqrt(Q), x.shape)
    return readings


def rotation_loglik(readings: Array) -> float:
    """The exact log-likelihood a tick, by Kalman's filter."""
    mean, cov, total = np.zeros((len(readings), 2)), STATIONARY * np.eye(2), 0.0
    for y in readings.transpose(1, 0, 2):
        spread = H @ cov @ H.T + R * np.eye(2)
        error, inverse = y - mean @ H.T, np.linalg.inv(spread)
        total -= 0.5 * (((error @ inverse) * error).sum(axis=1).mean()
                        + np.log(np.linalg.det(2 * np.pi * spread)))
        gain = cov @ H.T @ inverse
        mean = (mean + error @ gain.T) @ F.T
        cov = F @ (cov - gain @ H @ cov) @ F.T + Q * np.eye(2)
    return total / int(readings.shape[1])
