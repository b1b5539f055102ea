"""The row `cluster-stalls` of tests/bench/run: the requests of stalls.py in a cluster, and what
only a cluster does. One daemon takes every request and owns every partition: the worst case.

The second client's ticks wait for those before them in their partition's log, and for the whole of
a change of owner."""
import argparse
import contextlib
import json
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

from servers import BUILD, FILTERCTL, PEERS, run, serve
from stalls import WALK, Link, cases, measure, write_models


def status(address: str) -> Any:
    return json.loads(run(FILTERCTL, "status", "--json", "--connect", address))["stats"]["cluster"]


def wait_for(test: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not test():
        if time.monotonic() > deadline:
            sys.exit("the cluster did not get there in two minutes")
        time.sleep(0.2)


def cluster_cases(address: str, models: Path,
                  command: list[object]) -> dict[str, Callable[[], object]]:
    link = Link(address)

    def checkpoints() -> None:
        wanted = status(address)["checkpoints"] + len(status(address)["partitions"])
        link.notify([("tick", f"walk.{i}", None, [0.0]) for i in range(1000)])
        wait_for(lambda: status(address)["checkpoints"] >= wanted)

    def take_over() -> None:
        with serve("filterd", *command):
            wait_for(lambda: len({each["owner"] for each in status(address)["partitions"]}) > 1)
            link.call("streams", "none.>")
        link.call("streams", "none.>")

    def fall_silent() -> None:
        (models / "walk.yaml").write_text(json.dumps({**WALK, "alarms": {"silent": "1s"}}))
        link.call("reload")
        time.sleep(4)
        link.call("streams", "none.>")

    return {"history of a stream": lambda: link.call("history", "walk.7"),
            "alarms of all streams": lambda: link.call("alarms", "walk.>"),
            "checkpoints": checkpoints, "giving partitions up, taking them over": take_over,
            "all streams fall silent": fall_silent}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    parser.add_argument("--partitions", type=int, default=16, help="2 or more")
    wanted = parser.parse_args()
    with contextlib.ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        meter = models / "turn"
        meter.write_bytes(bytes(8))
        write_models(models)
        nats = stack.enter_context(serve("nats", "nats-server", "-a", "127.0.0.1", "-p", "PORT",
                                         "-js", "-sd", "."))
        command = [BUILD / "daemon" / "filterd", "--models", models, "--listen", "127.0.0.1:PORT",
                   "--nats", f"nats://{nats.address}", "--partitions", wanted.partitions,
                   "--data", "data"]
        with socket.create_server(("127.0.0.1", 0)) as free:
            http = f"127.0.0.1:{free.getsockname()[1]}"
        address = stack.enter_context(serve(
            "filterd", "env", f"LD_PRELOAD={PEERS / 'libturn_meter.so'}", f"TURN_METER={meter}",
            *command, "--http", http, "--stream-metrics")).address
        Link(address).call("streams")
        met = measure(cases(address, http, models) | cluster_cases(address, models, command),
                      address, meter, wanted.words)
    return met


if __name__ == "__main__":
    sys.exit(not main())
