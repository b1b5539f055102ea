"""A Filterformer in NumPy, as core/filterformer/weights.h defines it, for one stream in seconds."""
import json
import zlib

import numpy as np

ACTIVATIONS = {"swish": lambda x: x / (1 + np.exp(-x)), "relu": lambda x: np.maximum(x, 0),
               "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1)}


def read(path):
    data = path.read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8:8 + size])
    notes = header.pop("__metadata__")
    blank = data.replace(f'"checksum":"{notes["checksum"]}"'.encode(), b'"checksum":"00000000"', 1)
    assert f"{zlib.crc32(blank):08x}" == notes["checksum"]
    arrays = {}
    for name, entry in header.items():
        begin, end = (8 + size + offset for offset in entry["data_offsets"])
        numbers = np.frombuffer(data[begin:end], {"F32": "<f4", "F64": "<f8"}[entry["dtype"]])
        arrays[name] = numbers.reshape(entry["shape"]).astype(float)
    return notes, arrays


def compress(x, gain):
    return np.sign(x) * np.log1p(gain * np.abs(x)) if gain else x


def interpolate(at, times, path):
    return np.column_stack([np.interp(at, times, column) for column in path.T])


def network(notes, w, snapshots, distances, x, level):
    hidden = np.maximum(w["attention.B"] @ distances + w["attention.b"], 0)
    scores = np.exp(w["attention.A"] @ hidden + w["attention.a"])
    position = w["attention.U"] @ snapshots + w["attention.V"]
    v = np.r_[x, w["attention.C"] @ (scores[:, None] / scores.sum() * position).ravel("F")]
    for i in range(sum(name.startswith("mlp.") for name in w) // 2):
        if i:
            v = ACTIVATIONS[notes["activation"]](v)
        v = w[f"mlp.{i}.A"] @ v + w[f"mlp.{i}.b"]
    cuts = (np.cumsum(np.sort(v)[::-1]) - 1) / np.arange(1, len(v) + 1)
    mix = np.maximum(v - cuts.max(), 0)

    n, scale = len(w["output.scale"]), w["output.scale"]
    gains = (mix @ w["atoms.gains"]).reshape(n, -1)
    z = w["skip"] @ x[:w["skip"].shape[1]] + mix @ w["atoms.means"] + gains @ x[:gains.shape[1]]
    factors = w["atoms.factors"].reshape(-1, n, n)
    cov = np.outer(scale, scale) * np.einsum("k,kai,kaj->ij", mix, factors, factors)
    return (w["output.centre"] + w["output.anchor"] @ level + scale * z,
            cov * (1 + np.eye(n) * (n - 1) / 2**20))


def window_snapshots(w, t, path):
    q, first = w["attention.U"].shape[1] // 4, [1]
    for _ in range(3):
        first.append((first[-1] + q - 1) // 3 + 1)
    parts = []
    for g, f in enumerate(first):
        h = w["span"] / (first[-1] + q - 1) / 3**(3 - g)
        grid = h * (np.floor(t[-1] / h) - np.arange(f + q, -1, -1))
        lagged = t[-1] - h * np.arange(f, f + q)
        parts.append(path[-1] - interpolate(lagged, grid, interpolate(grid, t, path)))
    return np.vstack(parts)


def last_eight(u):
    return np.r_[u[::-1], np.zeros(8)][:8]


def signal_inputs(w, t, fading, dy, here, sampled):
    """A signal's linear inputs, and its others."""
    even, seen = fading[::2], np.maximum.accumulate(np.where(here, t, 0))
    wait = (t - np.r_[0, seen[:-1]]) / w["gap"]
    count = even @ (here & (np.cumsum(here) > 1))
    sums, rate = fading @ dy, (even @ (dy**2 / (wait + 0.001)) + 1) / (count + 1)
    if sampled:
        weights = fading * here / (fading @ here + 0.001)[:, None]
        sums, rate = weights @ (dy.sum() - dy.cumsum()), weights[::2] @ (t[-1] - t) / w["gap"]
    return np.r_[sums, last_eight(dy)], np.r_[
        compress(last_eight(dy), 3), compress(np.r_[(even @ dy**2 + 1) / (count + 1), rate], 100),
        compress(np.r_[count, here[-1], 0 if here[-1] else wait[-1]], 1)]


def window(notes, w, t, present, path, level, contexts):
    _, _, spread, mode, _, sampled = w["signals"].T
    span, dy, gaps = w["span"], np.diff(path, axis=0, prepend=0), np.diff(t, prepend=0) / w["gap"]
    fading = np.exp(-np.outer(2.0**np.arange(1, 9), t[-1] - t) / span)
    linear, others = zip(*(signal_inputs(w, t, fading, *signal)
                           for signal in zip(dy.T, present.T, sampled)))
    x = [*linear, level / spread * np.choose(mode.astype(int), [0, 1, max(0, 1 - t[-1] / span)]),
         [min(t[-1], span) / span], compress(last_eight(gaps), 100), *others]
    labels = notes["contexts"].split()
    for label, c, (_, _, gain, signal, _) in zip(labels, contexts, w["contexts"]):
        x += [compress(c[-1:], gain)]
        if label.startswith("feature:"):
            before = np.r_[0, c[:-1]]
            u = before / (1 + np.abs(before))
            x += [compress(before[-1:], gain), fading[1:5] @ (u * dy[:, int(signal)]),
                  fading[1:5] @ (u * gaps)]
    snapshots = window_snapshots(w, t, path)
    distances = np.linalg.norm(w["reference_paths"] - snapshots.T, axis=1).max(axis=1)
    return snapshots, distances, np.concatenate(x)


def horizon(w, t, path, first_level, contexts):
    knots = w["reference_times"]
    at = np.r_[t, knots[knots <= t[-1]]]
    distances = [np.linalg.norm(interpolate(at, t, path) - interpolate(at, knots, other.T), axis=1)
                 for other in w["reference_paths"]]
    x = np.r_[t[-1] / w["span"], (first_level / w["signals"][:, 2])[w["signals"][:, 3] != 0],
              [compress(c[-1], row[2]) for c, row in zip(contexts, w["contexts"])]]
    return interpolate(w["query_times"], t, path), np.max(distances, axis=1), x


def history(fading, values, terms):
    return np.r_[last_eight(values)[:4], fading @ terms]


def guide_inputs(w, t, laws, coefficients):
    """The inputs before the window's, and those after."""
    fading = np.exp(-np.outer(2.0**np.arange(1, 9), t[-1] - t) / w["span"])
    centre, spread, deviation, _, _ = w["guide.states"].T
    raw = np.array([law["innovation"] for law in laws], float) / w["guide.innovations"]
    nis = np.array([law["nis"] for law in laws], float)
    with np.errstate(invalid="ignore", divide="ignore"):
        e = np.nan_to_num(raw * np.sqrt(nis / np.nansum(raw**2, axis=1))[:, None]).T
        mean = np.where(spread > 0, (laws[-1]["mean"] - centre) / spread, 0)
    u = [np.r_[0, (np.log(c / middle) if logarithmic else c - middle)[1:] / unit]
         for c, (_, middle, unit, logarithmic, _) in zip(coefficients, w["guide.coefficients"])]
    frozen = w["guide.coefficients"][:, 4].any()
    products = [c.clip(-6, 6) * each for c in u for each in e] if frozen else []
    before = [*(history(fading, compress(each, not frozen), each.clip(-6, 6)) for each in e),
              *(history(fading, each, each) for each in products), mean]
    factors = [np.linalg.cholesky(law["cov"]) for law in laws[-2:]]
    logs = [np.log(np.diag(factor) / deviation) for factor in factors]
    unit_rows = factors[-1] / np.linalg.norm(factors[-1], axis=1)[:, None]
    after = [*(fading @ (~np.isnan(r) * (each.clip(-6, 6)**2 - 1)) for r, each in zip(raw.T, e)),
             *(history(fading, c, c.clip(-6, 6)) for c in u),
             logs[-1], logs[0] * (len(laws) > 1), unit_rows[np.tril_indices(len(mean), -1)]]
    return np.concatenate(before), np.concatenate(after), factors[-1]


def correct(notes, w, t, parts, level, laws, coefficients):
    before, after, factor = guide_inputs(w, t, laws, coefficients)
    z, cov = network(notes, w, *parts[:2], np.r_[before, parts[2], after], level)
    W = np.c_[factor, np.diag(w["guide.states"][:, 3])] if w["guide.kind"][0] else factor
    return laws[-1]["mean"] + W @ z, W @ cov @ W.T


def estimate(notes, w, t, values, raw_contexts, laws=None, coefficients=()):
    """The mean and covariance after the last tick.

    t counts from 0. values is ticks x signals, with NaN for missing but not in its first row.
    raw_contexts has a column of raw values for each of the weights' contexts. In guided mode,
    laws has the guide's estimates, and coefficients a column for each of `guide.coefficients`.
    """
    step, centre, _, _, follows, _ = w["signals"].T
    present = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(present, np.arange(len(t))[:, None], 0))
    held = np.take_along_axis(values, latest, axis=0)
    path, levels = (held - held[0]) / step, held - follows * held[:, :1] - centre
    contexts = [(raw - relative * held[:, int(signal)] - middle) / spread
                for raw, (middle, spread, _, signal, relative) in zip(raw_contexts, w["contexts"])]
    parts = (horizon(w, t, path, levels[0], contexts) if notes["mode"] == "horizon"
             else window(notes, w, t, present, path, levels[-1], contexts))
    if notes["mode"] == "guided":
        return correct(notes, w, t, parts, levels[-1], laws, coefficients)
    return network(notes, w, *parts, levels[-1])
