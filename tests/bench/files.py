"""`filterctl` on files, by CPU time: in turns with statsmodels on a local linear trend, with the
build in FILTERD_RELEASE_BUILD if that is set, and with itself at ten times the rows."""
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any, Callable, NamedTuple

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FILTERD_BUILD", ROOT / "build-bench")).resolve()
RELEASE = os.environ.get("FILTERD_RELEASE_BUILD")
ROUNDS = int(os.environ.get("FILTERD_BENCH_ROUNDS", 5))
ROWS = 100_000
KEYS, ROWS_A_KEY = 100, 300
# The deviation of the slope's moves. statsmodels takes ten times as many steps on the first.
SLOPES = (0.01, 0.1)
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


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def filterctl(command: str, build: Path = BUILD) -> Cost:
    """Of the whole process, whose output goes to the file `out`. A child of ours would count our
    memory as its own, so GNU time stands between."""
    with open("out", "w") as file, subprocess.Popen(
            ["/usr/bin/time", "-f", "%M", "-o", "peak", build / "clients/filterctl/filterctl",
             *command.split()], stdout=file, stderr=subprocess.DEVNULL) as child:
        _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0, command
    return Cost(usage.ru_utime + usage.ru_stime, int(Path("peak").read_text()) / 1024)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """On this thread alone, so that idle threads of NumPy's BLAS do not count against the peer."""
    start = time.thread_time()
    result = work()
    return time.thread_time() - start, result


def row(name: str, peer: str, pairs: list[tuple[float, float]]) -> None:
    ours, theirs = (median(side) for side in zip(*pairs))
    print(f"{name}: filterd {ours:.3f} s, {peer} {theirs:.3f} s, "
          f"ratio {median(other / own for own, other in pairs):.1f}", flush=True)


def write_trend(path: str, rows: int, turn: float) -> Any:
    rng = np.random.default_rng(0)
    slope = np.cumsum(rng.normal(0, turn, rows))
    y = (np.cumsum(slope + rng.normal(size=rows)) + rng.normal(size=rows)).round(6)
    Path(path).write_text("t,y\n" + "".join(f"{t},{value:.6f}\n" for t, value in enumerate(y)))
    return y


def against_statsmodels(turn: float) -> None:
    peer = UnobservedComponents(write_trend("in.csv", ROWS, turn), "lltrend")
    print(f"A slope that moves by {turn} a row")
    row("  run, CSV to CSV, against the filter alone", "statsmodels",
        [(filterctl("run m.yaml in.csv --format csv").seconds,
          timed(lambda: peer.filter([1, 1, 1]))[0]) for _ in range(ROUNDS)])

    # Its fit takes so long that it runs once, amid ours.
    ours = [filterctl("fit m.yaml in.csv --json").seconds for _ in range(ROUNDS)]
    theirs, fitted = timed(lambda: peer.fit(disp=False))
    ours += [filterctl("fit m.yaml in.csv --json").seconds for _ in range(ROUNDS)]
    row("  fit", "statsmodels", [(median(ours), theirs)])
    found = [value["value"] for value in json.loads(Path("out").read_text())["params"].values()]
    print(f"    statsmodels' log-likelihood: {peer.loglike(found):.4f} at our estimates, "
          f"{fitted.llf:.4f} at its own")


def against_release(release: Path) -> None:
    Path("co2.csv").symlink_to(ROOT / "examples" / "data" / "co2.csv")
    y = write_trend("keys.csv", KEYS * ROWS_A_KEY, SLOPES[1])
    Path("keys.csv").write_text("t,key,y\n" + "".join(
        f"{t},s{t // ROWS_A_KEY},{value:.6f}\n" for t, value in enumerate(y)))
    for name, command in (("init on co2.csv", "init co2.csv --force -o co2.yaml"),
                          (f"fit --key, {KEYS} streams", "fit m.yaml keys.csv --key key")):
        row(name, "release", [(filterctl(command).seconds, filterctl(command, release).seconds)
                              for _ in range(ROUNDS)])


def at_ten_times() -> None:
    write_trend("1.csv", ROWS, SLOPES[0])
    write_trend("10.csv", 10 * ROWS, SLOPES[0])
    print(f"From {ROWS:,} rows to {10 * ROWS:,}")
    for command in ("run m.yaml {}.csv --format csv", "fit m.yaml {}.csv",
                    "init {}.csv --force -o init.yaml", "eval m.yaml {}.csv"):
        rounds = [[filterctl(command.format(size)) for size in (1, 10)] for _ in range(ROUNDS)]
        small, large = (Cost._make(np.median(side, axis=0)) for side in zip(*rounds))
        print(f"  {command.split()[0]}: {small.seconds:.3f} to {large.seconds:.3f} s, ratio "
              f"{median(more.seconds / fewer.seconds for fewer, more in rounds):.1f}; "
              f"{small.megabytes:.0f} to {large.megabytes:.0f} MB, ratio "
              f"{large.megabytes / small.megabytes:.1f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    other = Path(RELEASE).resolve() if RELEASE else None
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("m.yaml").write_text(MODEL)
        for each in SLOPES:
            against_statsmodels(each)
        if other:
            against_release(other)
        at_ten_times()
