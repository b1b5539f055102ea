"""`filterctl run` and `fit` on a local linear trend, in turns with statsmodels, by CPU time."""
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any, Callable

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FILTERD_BUILD", ROOT / "build-bench")).resolve()
ROUNDS = int(os.environ.get("FILTERD_BENCH_ROUNDS", 5))
ROWS = 100_000
MODEL = """format: 1
fields: [y]
state: [level, slope]
params:
  noise: {value: 1, fit: true, min: 0}
  drift: {value: 1, fit: true, min: 0}
  turn: {value: 1, fit: true, min: 0}
steps: {F: [[1, 1], [0, 1]], Q: {diag: [drift, turn]}}
samples: {H: [1, 0], R: noise}
prior: diffuse
"""


def filterctl(out: Path, *args: object) -> float:
    """Returns the CPU seconds of the whole process."""
    with open(out, "w") as file, subprocess.Popen(
            [BUILD / "clients" / "filterctl" / "filterctl", *map(str, args)], stdout=file) as child:
        _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0
    return usage.ru_utime + usage.ru_stime


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def row(name: str, pairs: list[tuple[float, float]]) -> None:
    ours, theirs = (median(side) for side in zip(*pairs))
    print(f"{name}: filterd {ours:.3f} s, statsmodels {theirs:.3f} s, "
          f"ratio {median(peer / own for own, peer in pairs):.1f}", flush=True)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    # With a wilder slope, statsmodels stops far short of the maximum.
    slope = np.cumsum(rng.normal(0, 0.01, ROWS))
    y = (np.cumsum(slope + rng.normal(size=ROWS)) + rng.normal(size=ROWS)).round(6)
    model, data, out = folder / "m.yaml", folder / "in.csv", folder / "out"
    model.write_text(MODEL)
    data.write_text("t,y\n" + "".join(f"{t},{value:.6f}\n" for t, value in enumerate(y)))
    peer = UnobservedComponents(y, "lltrend")
    row("run, CSV to CSV, against the filter alone",
        [(filterctl(out, "run", model, data, "--format", "csv"),
          timed(lambda: peer.filter([1, 1, 1]))[0]) for _ in range(ROUNDS)])

    ours = filterctl(out, "fit", model, data, "--json")
    theirs, fitted = timed(lambda: peer.fit(disp=False))
    row("fit", [(ours, theirs)])
    found = [value["value"] for value in json.loads(out.read_text())["params"].values()]
    print(f"  statsmodels' log-likelihood: {peer.loglike(found):.4f} at our estimates, "
          f"{fitted.llf:.4f} at its own")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
