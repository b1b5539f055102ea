"""Every number that is printed reads back as the bits that the daemon's binary protocol carries."""
import csv
import json
import math
import random
import socket

from harness import PATIENCE, SECOND
from web import Events, web_daemon

# Its outputs spread over every size that a double has, subnormal ones and the edges of the fixed
# notation among them. On regular ticks its variance repeats.
SCALES = ["1e-320", "1e-300", "1e-5", "1e-4", "1e15", "1e16", "1e17", "1e300", "-0"]
MODEL = f"""format: 1
fields: [y]
state: [x]
signal: {{b1: 0.7}}
samples: {{H: 1, R: 0.3}}
prior: {{mean: 0, cov: 2}}
outputs: {{{", ".join(f"s{i}: x * {scale}" for i, scale in enumerate(SCALES))}}}
"""
OUTPUTS = [f"s{i}" for i in range(len(SCALES))]
TICKS = 400


def bits(numbers):
    return [float(number).hex() for number in numbers]


def of_object(estimate):
    law = estimate["reference"]
    return bits([estimate["y"][0], law["mean"][0], law["nis"], law["loglik"],
                 *(estimate["out"][name] for name in OUTPUTS), math.sqrt(law["cov"][0][0]),
                 law["cov"][0][0], law["innovation"][0]])


def test_printed_numbers_read_back_as_the_same_bits(filterctl, tmp_path):
    draw = random.Random(1)
    readings = [draw.gauss(0, 1) * 10 ** draw.randint(-2, 2) for _ in range(TICKS)]
    with (socket.create_server(("127.0.0.1", 0)) as listener,
          web_daemon(tmp_path, models={"m": MODEL},
                     line_out="127.0.0.1:%d" % listener.getsockname()[1]) as daemon):
        listener.settimeout(PATIENCE)
        events, rpc = Events(daemon, streams="m.*"), daemon.connect()
        with listener.accept()[0] as link, link.makefile() as lines:
            wanted = []
            for t, y in enumerate(readings):
                rpc.call("tick", "m.a", t * SECOND, [y])
                wanted.append(of_object(rpc.call("get", "m.a")))
            pushed = [dict(field.split("=") for field in lines.readline().split()[1].split(","))
                      for _ in readings]
        assert [of_object(data) for _, data in events.take(TICKS)] == wanted
        events.close()
    assert [row[0] for row in wanted] == bits(readings)
    flat = [row[:-2] for row in wanted]  # they give a deviation, and no innovation
    names = ["y", "x", "nis", "loglik", *OUTPUTS, "x_sd"]
    assert [bits(row[name] for name in names) for row in pushed] == flat

    recording = "t,y\n" + "".join(f"{t},{y!r}\n" for t, y in enumerate(readings))
    model = tmp_path / "models" / "m.yaml"
    lines = filterctl("run", model, "-", stdin=recording).stdout.splitlines()
    assert [of_object(json.loads(line)) for line in lines] == wanted
    rows = csv.DictReader(
        filterctl("run", model, "-", "--format", "csv", stdin=recording).stdout.splitlines())
    names = ["y_y", "x", "nis", "loglik", *(f"out_{name}" for name in OUTPUTS), "x_sd"]
    assert [bits(row[name] for name in names) for row in rows] == flat
