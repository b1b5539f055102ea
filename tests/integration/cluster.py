"""NATS servers on loopback, a cluster of daemons on them, and a plain NATS client."""
import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess

import pytest

from conftest import FILTERD
from harness import PATIENCE, Daemon, free_port, freeze, models_from, wait_for

SERVER = shutil.which("nats-server")


class Server:
    """It comes back on the same port and store after a kill."""

    def __init__(self, folder, port, *flags):
        folder.mkdir()
        self.port, self.log, self.store = port, folder / "log", folder / "jetstream"
        self.command = [SERVER, "-a", "127.0.0.1", "-p", port, "-n", folder.name, "-js",
                        "-sd", folder, "-l", self.log, *flags]
        self.start()

    def start(self):
        self.log.write_text("")
        self.process = subprocess.Popen(list(map(str, self.command)))
        wait_for(lambda: "Server is ready" in self.log.read_text()
                 or self.process.poll() is not None, "nats-server")
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self):
        freeze(self.process)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Cluster(contextlib.ExitStack):
    """Everything that it starts ends with its `with` block. Options go to every daemon."""

    def __init__(self, folder, servers=1, flags=(), **options):
        super().__init__()
        self.folder, self.servers, self.daemons = folder, [], []
        ports = [free_port() for _ in range(2 * servers)]
        routes = [f"nats://127.0.0.1:{port}" for port in ports[servers:]]
        for i in range(servers):
            mesh = ["--cluster_name", "test", "--cluster", routes[i], "--routes", ",".join(routes)]
            self.servers.append(
                Server(folder / f"nats{i}", ports[i], *flags, *(mesh if servers > 1 else [])))
            self.callback(self.servers[-1].kill)
        url = ",".join(f"nats://127.0.0.1:{server.port}" for server in self.servers)
        self.options = {"nats": url, "partitions": 4, **options}

    def add(self, models=None, **options):
        """A daemon with a directory of its own, `models`, which holds these {name: yaml}."""
        name = f"d{len(self.daemons)}"
        (self.folder / name).mkdir()
        directory = models_from(self.folder / name, **(models or {}))
        daemon = self.enter_context(Daemon(directory, **{"node": name, **self.options, **options}))
        daemon.name, daemon.models, daemon.client = name, directory, daemon.connect()
        self.daemons.append(daemon)
        return daemon


def status(daemon):
    return daemon.client.call("stats")["cluster"]


def owners(daemon):
    return [partition["owner"] for partition in status(daemon)["partitions"]]


def wait_for_owners(*daemons):
    """Until the first sees that these, and no others, share the partitions."""
    wait_for(lambda: set(owners(daemons[0])) == {daemon.name for daemon in daemons}, "owners")


def received(client):
    """The params of the notifications that the owners have sent it so far."""
    client.call("streams", "none.>")
    return [params[0] for _, params in client.drain()]


def replay(daemon, pattern, cursor):
    with contextlib.closing(daemon.connect()) as client:
        client.call("subscribe", pattern, {"from": cursor})
        wait_for(lambda: not client.call("stats")["cluster"]["replays"], "the replay")
        return received(client)


def kept(plain, partition=0):
    """The positions of a partition's checkpoints, and the state of its log."""
    heads = plain.api("STREAM.INFO.filterd_objects",
                      subjects_filter=f"filterd.object.checkpoint.{partition}.*.*.head")["state"]
    return (sorted(int(subject.split(".")[4]) for subject in heads.get("subjects", [])),
            plain.api(f"STREAM.INFO.filterd_log_{partition}")["state"])


def checkpoint(plain):
    """Waits for one of partition 0 as it stands."""
    last = kept(plain)[1]["last_seq"]
    wait_for(lambda: max(kept(plain)[0], default=0) >= last, "a checkpoint")


class Plain:
    """Just enough of the NATS protocol to be another consumer."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(b'CONNECT {"verbose":false}\r\n')

    def subscribe(self, subject):
        self.socket.sendall(f"SUB {subject} {subject}\r\nPING\r\n".encode())
        while self.file.readline() != b"PONG\r\n":
            pass

    def receive_bytes(self):
        """(subject, payload)."""
        while not (words := self.file.readline().split())[0] == b"MSG":
            pass
        return words[1].decode(), self.file.read(int(words[-1]) + 2)[:-2]

    def receive(self):
        """(subject, JSON)."""
        subject, payload = self.receive_bytes()
        return subject, json.loads(payload)

    def request(self, subject, body=b""):
        self.subscribe("reply")
        self.socket.sendall(f"PUB {subject} reply {len(body)}\r\n".encode() + body + b"\r\n")
        return self.receive()[1]

    def api(self, name, /, **body):
        """A call of JetStream's API."""
        return self.request(f"$JS.API.{name}", json.dumps(body).encode() if body else b"")

    def close(self):
        self.file.close()
        self.socket.close()


def require_replicas():
    """Skips the calling test with a server whose replicas filterd refuses."""
    version = subprocess.run([SERVER, "-v"], capture_output=True, text=True).stdout
    if list(map(int, re.findall(r"\d+", version))) < [2, 10, 27]:
        pytest.skip("needs nats-server 2.10.27 or later")


def require_nats():
    """Skips the calling module without a server, or with a build that has no cluster."""
    refusal = subprocess.run([FILTERD, "--models", ".", "--nats", "x", "--nats-prefix", "."],
                             capture_output=True, text=True).stderr
    if not SERVER or "built without" in refusal:
        pytest.skip("needs nats-server, and a build with libnats", allow_module_level=True)
