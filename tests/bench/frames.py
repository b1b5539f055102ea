"""The row of tests/bench/run for filterd.Model: `run` on a frame of a million rows, from frame to
frame, against the engine alone on the same ticks, already in arrays and with no estimate kept."""
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(Path(__file__).parent / "server"), str(ROOT / "clients" / "python")]
from servers import BUILD, row  # noqa: E402
import filterd  # noqa: E402
from filterd.engine import Engine  # noqa: E402

ROWS, TURNS = 1_000_000, 7
LEVEL = """format: 1
fields: [y]
state: [level]
signal: {b1: 1}
samples: {H: 1, R: 1}
prior: diffuse
"""


def cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, source: Any, streams: int = 1) -> None:
    model = filterd.Model(source)
    frame = model.simulate(ROWS)[list(model.fields)]
    key = "sensor" if streams > 1 else None
    if key:
        frame[key] = np.arange(ROWS) % streams
    ticks = model._read(frame, key=key)
    ours, engine = [], []
    for _ in range(TURNS):
        ours.append(cpu_seconds(lambda: model.run(frame, key=key)))
        engine.append(cpu_seconds(lambda: Engine(model._compiled, ticks.keys or [""])
                                  .run(ticks, None)))
    row(name, ours, "the engine", engine, 1.5, at_least=False, scale=1e9 / ROWS)


if __name__ == "__main__":
    os.environ.setdefault("FILTERD_LIBRARY", str(BUILD / "clients" / "lib" / "libfilterd.so"))
    print("Nanoseconds of CPU a row")
    measure("a level", LEVEL)
    measure("examples/tracker.yaml", ROOT / "examples" / "tracker.yaml")
    measure("examples/market.yaml", ROOT / "examples" / "market.yaml")
    measure("a level, 100 keys", LEVEL, 100)
