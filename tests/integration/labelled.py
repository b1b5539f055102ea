"""Systems that have no exact Gaussian filter, as recordings with their true states."""
import numpy as np
import pandas as pd

GAP = 0.02

LORENZ_MODEL = """format: 1
fields: [a, b, c]
state: [x, y, z]
filterformer: {window: 1}
"""
VOLATILITY_MODEL = """format: 1
fields: [y]
state: [x]
"""


def write(path, names, columns):
    """Each column is paths x ticks; the file has a `path` column to give as --key."""
    paths, ticks = columns[0].shape
    key, tick = np.mgrid[:paths, :ticks]
    table = np.column_stack([c.ravel() for c in (key, tick * GAP, *columns)])
    np.savetxt(path, table, fmt="%.9g", delimiter=",", comments="",
               header=",".join(["path", "t", *names]))


def write_lorenz(path, seed, paths, ticks):
    """Lorenz-63 (10, 28, 8/3) on its attractor, each coordinate read with unit variance."""
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1],
                         s[0] * s[1] - 8 / 3 * s[2]])

    random = np.random.default_rng(seed)
    state, kept, settling = random.normal(1, 5, (3, paths)), [], 500
    for _ in range(settling + ticks):
        k1 = slope(state)
        k2 = slope(state + GAP / 2 * k1)
        k3 = slope(state + GAP / 2 * k2)
        state = state + GAP / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + GAP * k3))
        kept.append(state)
    truth = np.stack(kept[settling:], axis=-1)
    write(path, "abcxyz", [*(truth + random.normal(size=truth.shape)), *truth])


def move_volatility(x, random):
    """One gap of dX = -0.5 X dt + 0.5 dW, whose stationary deviation is 0.5."""
    kept = np.exp(-0.5 * GAP)
    return kept * x + 0.5 * np.sqrt(1 - kept**2) * random.normal(size=x.shape)


def move_deviation(x):
    """Of one increment of dY = 0.3 exp(X) dW."""
    return 0.3 * np.exp(x) * np.sqrt(GAP)


def write_volatility(path, seed, paths, ticks):
    random = np.random.default_rng(seed)
    x = np.empty((paths, ticks))
    x[:, 0] = random.normal(0, 0.5, paths)
    for i in range(1, ticks):
        x[:, i] = move_volatility(x[:, i - 1], random)
    y = np.cumsum(move_deviation(x) * random.normal(size=x.shape), axis=1)
    write(path, "yx", [y, x])
    return y, x


def particle_loglik(y, x, particles, seed=0):
    """The mean log density of the true x under a bootstrap filter that knows the model.

    Its density is that of a Gaussian with the particles' moments, as the engine's is.
    """
    random = np.random.default_rng(seed)
    paths, ticks = y.shape
    cloud = random.normal(0, 0.5, (paths, particles))
    rows, total = np.arange(paths)[:, None], 0.0
    for i in range(ticks):
        weights = np.ones_like(cloud)
        if i:
            cloud = move_volatility(cloud, random)
            spread = move_deviation(cloud)
            weights = np.exp(-0.5 * ((y[:, i] - y[:, i - 1])[:, None] / spread)**2) / spread
        weights /= weights.sum(axis=1, keepdims=True)
        mean = (weights * cloud).sum(axis=1)
        variance = (weights * cloud**2).sum(axis=1) - mean**2
        total -= 0.5 * np.mean(np.log(2 * np.pi * variance) + (x[:, i] - mean)**2 / variance)
        # Systematic resampling, of all paths in one search.
        marks = (np.arange(particles) + random.uniform(size=(paths, 1))) / particles
        chosen = np.searchsorted((np.cumsum(weights, axis=1) + rows).ravel(), marks + rows)
        cloud = cloud.ravel()[np.minimum(chosen, cloud.size - 1)]
    return total / ticks


BATTERY_MODEL = "format: 1\nfields: [volts, amps]\nstate: [charge]\n"


def batteries(seed, cells, ticks):
    """One discharge of each cell. Cells differ in resistance, and their meters in offset."""
    random, tables = np.random.default_rng(seed), []
    for cell in range(cells):
        amps = np.repeat(random.uniform(0, 2, ticks // 50), 50)
        charge = 1 - random.uniform(0.8, 0.95) * amps.cumsum() / amps.sum()
        volts = (3.3 + 0.8 * charge - 0.3 * np.exp(-10 * charge) + random.normal(0, 0.01)
                 - random.normal(0.05, 0.005) * amps + random.normal(0, 0.01, ticks))
        tables.append(pd.DataFrame({"cell": cell, "t": np.arange(ticks), "volts": volts,
                                    "amps": amps, "charge": charge}))
    return pd.concat(tables)
