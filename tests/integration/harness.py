"""A real daemon on a free port, and a small MessagePack-RPC client that shares no code with it.

    with Daemon(models_from(tmp_path, "kalman-bucy")) as daemon:
        estimate = daemon.connect().call("tick", "kalman-bucy.a", 0, [1.0])
"""
import collections
import contextlib
import csv
import decimal
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time

import msgpack

from conftest import CASES, FILTERD

PATIENCE = 60  # seconds; only a failing test waits this long
SECOND = 10**9

# A unit random walk read with unit noise, for tests that add keys of their own.
WALK = """format: 1
fields: [y]
state: [x]
signal: {b1: 1}
samples: {H: 1, R: 1}
prior: {mean: 0, cov: 2}
"""


# Below those that Linux gives to outgoing connections, any of which could take a port before its
# server listens. Each process of a parallel run goes through them in another order.
PORTS = iter(random.SystemRandom().sample(range(10000, 32768), 10000))


def free_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_for(condition, what="a condition"):
    """Polls until condition() is true, and returns that value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def freeze(process):
    """Returns once it has stopped: its threads run on for a moment after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def models_from(folder, *cases, **texts):
    """Makes folder/models with the named cases' models, and one for each NAME=yaml."""
    models = folder / "models"
    models.mkdir(exist_ok=True)
    for case in cases:
        shutil.copy(CASES / case / "model.yaml", models / f"{case}.yaml")
    for name, text in texts.items():
        (models / f"{name}.yaml").write_text(text)
    return models


def case_ticks(case, fields):
    """A case's ticks as (nanoseconds, values in the order of fields)."""
    with open(CASES / case / "ticks.csv") as file:
        return [(int(decimal.Decimal(row["t"]) * SECOND),
                 [float(row[name]) if row.get(name) else None for name in fields])
                for row in csv.DictReader(file)]


def notification(method, *params):
    return msgpack.packb([2, method, params])


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.error, self.code, self.message = error, error["code"], error["message"]


class Client:
    """Notifications that arrive during a call are kept in `inbox` as (method, params)."""

    def __init__(self, address, tls=None, token=None):
        self.socket = socket.create_connection(address, timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.unpacker = msgpack.Unpacker(max_buffer_size=1 << 30)
        self.inbox = collections.deque()
        self.last_id = 0
        if token:
            self.call("auth", token)

    def close(self):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def notify(self, method, *params):
        self.send(notification(method, *params))

    def request(self, method, *params):
        """Sends a request without waiting, and returns its id."""
        self.last_id += 1
        self.send(msgpack.packb([0, self.last_id, method, params]))
        return self.last_id

    def read(self):
        """The next frame. Raises EOFError once the daemon has closed the connection."""
        while True:
            for frame in self.unpacker:
                return frame
            try:
                data = self.socket.recv(1 << 18)
            except ConnectionResetError:
                data = b""
            if not data:
                raise EOFError
            self.unpacker.feed(data)

    def result(self, request_id):
        """The next response, which must be that request's."""
        while (frame := self.read())[0] == 2:
            self.inbox.append((frame[1], frame[2]))
        assert frame[1] == request_id, frame
        if frame[2] is not None:
            raise RpcError(frame[2])
        return frame[3]

    def call(self, method, *params):
        return self.result(self.request(method, *params))

    def refusal(self, method, *params):
        """The error of a call that must fail."""
        try:
            result = self.call(method, *params)
        except RpcError as failure:
            return failure.error
        raise AssertionError(f"{method} succeeded: {result}")

    def receive(self):
        """The next notification, as (method, params)."""
        if self.inbox:
            return self.inbox.popleft()
        kind, method, params = self.read()
        assert kind == 2
        return method, params

    def take(self, method, count=1):
        """The first param of each of the next `count` notifications of this kind; skips others."""
        found = []
        while len(found) < count:
            name, params = self.receive()
            if name == method:
                found.append(params[0])
        return found

    def drain(self):
        """Every notification that the daemon has queued for this client so far."""
        self.call("sync")
        found = list(self.inbox)
        self.inbox.clear()
        return found

    def until_closed(self):
        """The frames that come before the daemon closes the connection."""
        frames = []
        try:
            while True:
                frames.append(self.read())
        except EOFError:
            return frames


class Daemon:
    """Options are flags: Daemon(models, http="127.0.0.1:0", max_streams=5, insecure=True).

    `addresses` maps listen, http and line to (host, port). `prefix` goes before the command, and
    `popen` to subprocess.Popen. Leaving a `with` block stops the daemon and requires a clean exit.
    """

    def __init__(self, models, *args, env=None, prefix=(), popen=None, wait=True, **options):
        options.setdefault("listen", "127.0.0.1:0")
        command = [*prefix, FILTERD, *(["--models", models] if models else []), *args]
        for key, value in options.items():
            flag = "--" + key.replace("_", "-")
            command += [] if value is None else [flag] if value is True else [flag, value]
        self.clients = []
        self.addresses = {}
        self.output = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=self.output,
            stderr=self.output, env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **(env or {})},
            **(popen or {}))
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        try:
            self.wait_for_log(" is ready")
        except BaseException:
            self.kill()
            raise
        for name, host, port in re.findall(r"(\w+): listening on \[?([^\s\]]+)\]?:(\d+)", self.log):
            self.addresses[name] = (host, int(port))

    @property
    def address(self):
        """HOST:PORT of the RPC port."""
        return "%s:%d" % self.addresses["listen"]

    @property
    def log(self):
        size = os.fstat(self.output.fileno()).st_size
        return os.pread(self.output.fileno(), size, 0).decode(errors="replace")

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or self.process.poll() is not None, repr(text))
        assert text in self.log, self.log

    def connect(self, **options):
        self.clients.append(Client(self.addresses["listen"], **options))
        return self.clients[-1]

    def stop(self, status=0):
        """SIGTERM, and a check of the exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(PATIENCE) == status, self.log
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for client in self.clients:
            client.close()
        if failure:
            self.kill()
            print(self.log)
        elif self.process.returncode is None:
            self.stop()
