"""The row of tests/bench/run for --mqtt. One publisher sends JSON through mosquitto to the daemon,
and each of the two is charged its CPU time over the same messages."""
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parent / "server"),
                str(Path(__file__).parents[1] / "integration")]
from servers import BUILD, ROUNDS, STREAMS, row, serve  # noqa: E402
from broker import Mqtt, packet, text  # noqa: E402
from harness import Client, wait_for  # noqa: E402
from web import TEMP  # noqa: E402

BURST = 500  # half of what mosquitto queues for a subscriber before it drops messages
MAY_1 = 1714557600


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def message(number: int, qos: int) -> bytes:
    """As Zigbee2MQTT sends for a thermometer: about 190 bytes."""
    payload = {"battery": 100, "humidity": 41.27, "last_seen": MAY_1 + number // STREAMS,
               "linkquality": 87, "temperature": 20 + number % 307 / 100, "voltage": 3025,
               "update": {"installed_version": 8704, "latest_version": 8704, "state": "idle"}}
    return packet(0x30 | qos << 1, text(f"zigbee2mqtt/sensor{number % STREAMS}") + b"\0\1" * qos
                  + json.dumps(payload, separators=(",", ":")).encode())


def measure(name: str, timed: bool, count: int, gap: float) -> None:
    """With a gap, messages go one at a time, so many seconds apart."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "room.yaml").write_text(
            TEMP + "mqtt: {topic: zigbee2mqtt/+}\n"
            f"json: {{fields: {{c: temperature}}{', time: last_seen' * timed}}}\n")
        with serve("mosquitto", "mosquitto", "-p", "PORT") as broker, \
                serve("filterd", BUILD / "daemon" / "filterd", "--models", folder, "--listen",
                      "127.0.0.1:PORT", "--mqtt", f"mqtt://{broker.address}") as daemon:
            client = Client(daemon.address.split(":"))
            wait_for(lambda: client.call("stats")["mqtt"]["connected"])
            time.sleep(0.2)
            publisher, sent = Mqtt(int(broker.address.split(":")[1])), 0
            ours, theirs = [], []
            for _ in range(ROUNDS + 1):
                before = cpu_seconds(daemon.pid), cpu_seconds(broker.pid)
                for _ in range(count // BURST):
                    burst = [message(sent + i, timed) for i in range(BURST)]
                    for piece in burst if gap else [b"".join(burst)]:
                        publisher.socket.sendall(piece)
                        time.sleep(gap)
                    publisher.file.read(4 * BURST * timed)
                    sent += BURST
                    wait_for(lambda: client.call("stats")["ticks"] == sent)
                ours.append((cpu_seconds(daemon.pid) - before[0]) / count)
                theirs.append((cpu_seconds(broker.pid) - before[1]) / count)
    row(name, ours[1:], "mosquitto", theirs[1:], 1, at_least=False, scale=1e6)


if __name__ == "__main__":
    print(f"CPU microseconds a JSON message; {STREAMS} streams")
    measure("QoS 0, in bursts", False, 20_000, 0)
    measure("QoS 0, one at a time", False, 2000, 0.0002)
    measure("QoS 1 with times, in bursts", True, 10_000, 0)
    measure("QoS 1 with times, one at a time", True, 2000, 0.0002)
