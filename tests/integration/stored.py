"""What the tests of --data share: a model, its ticks, and a disk that can fail or lose power."""
import json
import math
import os
import struct

from conftest import BUILD
from harness import SECOND

FAULTY_DISK = BUILD / "tests" / "unit" / "storage" / "libfaulty_disk.so"


def model(version=0):
    """A model that never forgets a tick. Every fourth version renames the state, which resets."""
    state = "z" if version % 4 == 3 else "x"
    return f"""format: 1
fields: [y]
state: [{state}]
features: {{area: {{integral: y}}, old: {{lag: y, by: 2}}}}
signal: {{b1: 0.01}}
samples: {{H: 1, R: {version + 1} + abs(sin(area + old))}}
prior: diffuse
late: 3s
history: 16
alarms: {{surprise: nis > 0.3}}
"""


def ticks(first, count, streams=3):
    """The params of `ticks` for those numbered from `first`, with ids. With few streams, some
    are late; with many, one could follow a reset and be refused."""
    numbers = range(first, first + count)
    lateness = 3 * SECOND // 2 if streams <= 20 else 0
    times = (n // streams * SECOND - (n // streams % 20 == 7) * lateness for n in numbers)
    return ([f"m.{i}" for i in range(streams)],
            struct.pack(f"<{count}I", *(n % streams for n in numbers)),
            struct.pack(f"<{count}q", *times),
            struct.pack(f"<{count}d", *(math.sin(n) if n % 13 else math.nan for n in numbers)),
            ["feed", struct.pack(f"<{count}q", *numbers)])


def replace_model(models, text):
    (models / "m.new").write_text(text)
    (models / "m.new").rename(models / "m.yaml")


def state_of(client):
    """All that can be seen of the streams."""
    names = [row["stream"] for row in client.call("streams")]
    return {name: (client.call("get", name), client.call("smooth", name, 16)) for name in names}


def backtest(filterctl, data, *args):
    output = filterctl("run", "--journal", data, *args).stdout
    return [json.loads(line) for line in output.splitlines()]


def segments(data):
    return sorted((data / "journal").iterdir())


def checkpoints(data):
    return sorted((data / "checkpoints").glob("*.mdb"))


class Disk:
    """Controls tests/unit/storage/faulty_disk.c for a daemon that is started with `env`."""

    def __init__(self, folder):
        self.folder = folder / "disk"
        self.folder.mkdir()
        asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.env = {"LD_PRELOAD": str(FAULTY_DISK), "FAULTY_DISK": str(self.folder),
                    "ASAN_OPTIONS": asan}
        self.sizes, self.contents, self.names = {}, {}, set()

    def set(self, fault, on=True):
        (self.folder / fault).touch() if on else (self.folder / fault).unlink()

    def read_log(self):
        log = self.folder / "log"
        log.touch()
        for line in log.read_text().split("\n")[:-1]:
            kind, inode, value = line.split(" ", 2)
            if kind == "size":
                self.sizes[int(inode)] = int(value)
            elif kind == "bytes":
                self.contents[int(inode)] = bytes.fromhex(value)
            else:
                self.names.add((int(inode), value))
        log.unlink()

    def cut_power(self, data, random):
        """Throws away or garbles what was not synced, and returns how many bytes that was."""
        self.read_log()
        lost = 0
        for path in [path for path in data.rglob("*") if path.is_file()]:
            inode, content = path.stat().st_ino, path.read_bytes()
            if (inode, path.name) not in self.names and random.random() < 0.5:
                lost += len(content)
                path.unlink()
                continue
            safe = content[:self.sizes.get(inode, 0)]
            if path.name == "synced" and random.random() < 0.7:
                safe = content = self.contents.get(inode, b"")
            rest = content[len(safe):]
            cut = random.randrange(len(rest) + 1)
            hole, noise = bytes(cut) + rest[cut:], rest[:cut] + random.randbytes(len(rest) - cut)
            path.write_bytes(safe + random.choice([b"", b"", rest[:cut], hole, noise]))
            lost += len(rest)
        # What is left is what the disk has. Inode numbers are reused, so nothing else is kept.
        files = {path: path.stat().st_ino for path in data.rglob("*") if path.is_file()}
        self.names = {(inode, path.name) for path, inode in files.items()}
        self.sizes = {inode: path.stat().st_size for path, inode in files.items()}
        self.contents = {inode: path.read_bytes() for path, inode in files.items()
                         if path.name == "synced"}
        return lost
