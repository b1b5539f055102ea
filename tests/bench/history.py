"""The row of tests/bench/run for `history`: a day of one stream, out of a journal of 1,000 streams
at one tick a second. It writes about 2 GB. Nothing is stored for history's sake, so what keeping it
costs ingestion is the `journal` row."""
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

sys.path[:0] = [str(Path(__file__).parent / "server"),
                str(Path(__file__).parents[1] / "integration")]
from servers import BUILD, ROUNDS, STREAMS, serve, spread, verdict  # noqa: E402
from harness import SECOND, Client  # noqa: E402
from web import TEMP  # noqa: E402

HOURS = int(os.environ.get("FILTERD_BENCH_HOURS", 24))
SPIKE = 1234.5


def feed(client: Client, seconds: int) -> None:
    """Each second's ticks come together. `stats` gives a cursor, and so ends the journal's block,
    as the passing of that second would."""
    names = [f"temp.sensor{i}" for i in range(STREAMS)]
    index = np.arange(STREAMS, dtype="<u4").tobytes()
    first = int(time.time()) - seconds
    noise = np.random.default_rng(1)
    for second in range(seconds):
        values = noise.normal(20, 0.5, STREAMS)
        values[417] = SPIKE if second == seconds // 3 else values[417]
        times = np.full(STREAMS, (first + second) * SECOND, dtype="<i8")
        client.notify("ticks", names, index, times.tobytes(), values.tobytes())
        client.notify("stats")
    client.call("sync")


def main() -> None:
    seconds = HOURS * 3600
    with tempfile.TemporaryDirectory() as models, tempfile.TemporaryDirectory() as data:
        Path(models, "temp.yaml").write_text(TEMP)
        with serve("filterd", BUILD / "daemon" / "filterd", "--models", models, "--data", data,
                   "--listen", "127.0.0.1:PORT") as daemon:
            client = Client(daemon.address.split(":"))
            feed(client, seconds)
            fed = client.call("stats")
            costs = []
            for _ in range(ROUNDS):
                before = client.call("stats")["cpu_seconds"]
                answer = client.call("history", "temp.sensor417")
                costs.append(client.call("stats")["cpu_seconds"] - before)
                assert answer["ticks"] == seconds and SPIKE in answer["series"][0]["value"]
    print(f"CPU seconds for {HOURS} h of one stream in {STREAMS}; "
          f"{fed['storage']['position'] / 1e9:.2f} GB of journal")
    print(f"  history {spread(costs)} | taking the ticks in {fed['cpu_seconds']:.3g} | "
          f"{verdict(median(costs), HOURS / 24, False)}")


if __name__ == "__main__":
    main()
