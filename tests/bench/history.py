"""The row of tests/bench/run for `history`: a day of one stream, out of a journal of 1,000 streams
at one tick a second, and what the index costs ingestion. It needs 4 GB of disk."""
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Iterator

import numpy as np

sys.path[:0] = [str(Path(__file__).parent / "server"),
                str(Path(__file__).parents[1] / "integration")]
from servers import BUILD, ROUNDS, STREAMS, ratios, serve, spread, verdict  # noqa: E402
from harness import SECOND, Client  # noqa: E402
from web import TEMP  # noqa: E402

HOURS = int(os.environ.get("FILTERD_BENCH_HOURS", 24))
SPIKE = 1234.5
RUN = 8 << 20  # bytes of journal that wait for their index file
TURN, TURNS = 60, 30  # seconds of feed in one turn, and turns in a round
LIVE_SECONDS = 10
NAMES = [f"temp.sensor{i}" for i in range(STREAMS)]


class Feed:
    """A second's ticks come in so many blocks of the journal: one if they arrive together, and ten
    if they are spread over the second. `stats` gives a cursor, and so ends a block, as the passing
    of time would."""

    def __init__(self, client: Client, blocks: int) -> None:
        self.client, self.blocks, self.second = client, blocks, 0
        self.first = int(time.time()) - HOURS * 3600
        self.noise = np.random.default_rng(1)

    def run(self, seconds: int, paced: bool = False) -> None:
        size = STREAMS // self.blocks
        index = np.arange(size, dtype="<u4").tobytes()
        offsets = np.arange(STREAMS, dtype="<i8") * (SECOND // STREAMS if self.blocks > 1 else 0)
        for second in range(self.second, self.second + seconds):
            values = self.noise.normal(20, 0.5, STREAMS)
            values[417] = SPIKE if second == HOURS * 1200 else values[417]
            times = offsets + (self.first + second) * SECOND
            for at in range(0, STREAMS, size):
                self.client.notify("ticks", NAMES[at:at + size], index,
                                   times[at:at + size].tobytes(), values[at:at + size].tobytes())
                if paced:
                    time.sleep(1 / self.blocks)
                else:
                    self.client.notify("stats")
        self.second += seconds
        self.client.call("sync")

    def wait_for_index(self) -> None:
        while (kept := self.client.call("stats")["storage"])["indexed"] + RUN <= kept["synced"]:
            time.sleep(0.1)

    def cpu(self) -> float:
        return self.client.call("stats")["cpu_seconds"]


@contextlib.contextmanager
def feed(blocks: int, indexed: bool = True) -> Iterator[Feed]:
    with tempfile.TemporaryDirectory() as models, tempfile.TemporaryDirectory() as data:
        Path(models, "temp.yaml").write_text(TEMP)
        if not indexed:  # a file in the folder's place, so that no index can be made
            Path(data, "index").touch()
        with serve("filterd", BUILD / "daemon" / "filterd", "--models", models, "--data", data,
                   "--retain-size", "8G", "--listen", "127.0.0.1:PORT") as daemon:
            yield Feed(Client(daemon.address.split(":")), blocks)


def ingestion(blocks: int) -> float:
    """The index's work counts in full, however long after the ticks it is done."""
    ours, bare = [], []
    with feed(blocks) as indexed, feed(blocks, False) as plain:
        for _ in range(ROUNDS):
            before = indexed.cpu(), plain.cpu()
            for _ in range(TURNS):
                indexed.run(TURN)
                plain.run(TURN)
            indexed.wait_for_index()
            ours.append(indexed.cpu() - before[0])
            bare.append(plain.cpu() - before[1])
    each, scale = ratios(ours, bare), 1e9 / (TURN * TURNS * STREAMS)
    print(f"    Flat out, ns a tick {median(ours) * scale:.0f} | with no index "
          f"{median(bare) * scale:.0f} | ratio {spread(each, '.3f')}, "
          f"{verdict(median(each), 1.1, False)}", flush=True)
    return median(mine - other for mine, other in zip(ours, bare)) * scale


def in_real_time(blocks: int, index_cost: float) -> None:
    """A feed that takes its time also pays for wake-ups, and for a sync each second."""
    with feed(blocks, False) as source:
        source.run(1)
        before = source.cpu()
        source.run(LIVE_SECONDS, paced=True)
        cost = (source.cpu() - before) * 1e9 / (LIVE_SECONDS * STREAMS)
    print(f"    In real time a tick costs {cost:.0f} ns, to which the index's {index_cost:.0f} add "
          f"{index_cost / cost:.1%}", flush=True)


def reading(blocks: int) -> None:
    with feed(blocks) as source:
        def cost(*question: object) -> list[float]:
            costs = []
            for _ in range(ROUNDS):
                before = source.cpu()
                source.client.call(*question)
                costs.append(source.cpu() - before)
            return costs

        source.run(HOURS * 3600)
        source.wait_for_index()
        span = (NAMES[417], source.first * SECOND, (source.first + source.second) * SECOND)
        day = cost("history", *span)
        answer = source.client.call("history", *span)
        assert answer["ticks"] == source.second and SPIKE in answer["series"][0]["value"]
        kept = source.client.call("stats")["storage"]
        print(f"    CPU seconds for {HOURS} h of one stream {spread(day)}, "
              f"{verdict(median(day), HOURS / 24, False)}; for all streams' alarms "
              f"{spread(cost('alarms'))}\n    {kept['position'] / 1e9:.2f} GB of journal, "
              f"{kept['disk_bytes'] / 1e9:.2f} GB on disk", flush=True)


if __name__ == "__main__":
    print(f"Stored history of {STREAMS} streams at one tick a second")
    for title, count in ("Ticks that arrive together", 1), ("Ticks spread over the second", 10):
        print(f"  {title}")
        in_real_time(count, ingestion(count))
        reading(count)
