"""Clients for the daemon's HTTP and line-protocol ports, and a way to run other servers."""
import contextlib
import http.client
import json
import re
import shutil
import socket
import subprocess
import urllib.parse

import pytest

from conftest import ROOT
from harness import PATIENCE, Daemon, models_from, wait_for

TEMP = """format: 1
fields: [c]
state: [level]
signal: {b1: 0.1}
samples: {H: 1, R: 0.25}
prior: diffuse
"""


def web_daemon(folder, *cases, models=None, **options):
    """A daemon with both ports, serving `temp` beside any other models."""
    ports = {"http": "127.0.0.1:0", "line": "127.0.0.1:0"}
    return Daemon(models_from(folder, *cases, **{"temp": TEMP, **(models or {})}),
                  **{**ports, **options})


def train_all_engines(filterctl, folder):
    """Adds `all`, with barely trained weights, and `learned`, with the variational engine alone."""
    settings = "variational: {states: 1, steps: 5}\n"
    equations = TEMP.replace("diffuse", "{mean: 20, cov: 1}") + "filterformer: {guide: no}\n"
    models = models_from(folder, all=equations + settings,
                         learned="format: 1\nfields: [c]\n" + settings)
    recording = filterctl("simulate", models / "all.yaml", "--ticks", 200, "--dt", 1).stdout
    filterctl("train", models / "all.yaml", "--steps", 5, "--force", "--dt", 1)
    for name in ("all", "learned"):
        filterctl("train", models / f"{name}.yaml", "-", "--engine", "variational", stdin=recording)


def url(daemon, path=""):
    return "http://%s:%d" % daemon.addresses["http"] + path


def send(daemon, path, body=None, headers=None, method=None, tls=None):
    """Returns the response, unread."""
    address = daemon.addresses["http"]
    link = (http.client.HTTPSConnection("localhost", address[1], timeout=PATIENCE, context=tls)
            if tls else http.client.HTTPConnection(*address, timeout=PATIENCE))
    link.request(method or ("GET" if body is None else "POST"), path, body,
                 {"Connection": "close", **(headers or {})})
    return link.getresponse()


def fetch(daemon, path, body=None, status=200, **options):
    with send(daemon, path, body, **options) as response:
        text = response.read().decode()
        assert response.status == status, text
        return json.loads(text) if response.headers["Content-Type"] == "application/json" else text


def api(daemon, method, status=200, **query):
    return fetch(daemon, f"/api/{method}?{urllib.parse.urlencode(query)}", status=status)


def write(daemon, *lines, status=204):
    return fetch(daemon, "/write", "\n".join(lines).encode(), status)


def metrics(daemon):
    """Each series' value, by its name and labels as written."""
    rows = (row.rsplit(" ", 1) for row in fetch(daemon, "/metrics").splitlines() if row[0] != "#")
    return {name.removeprefix("filterd_"): float(value) for name, value in rows}


class Events:
    """An open /events. Iterating gives (event, data); `last_id` follows as in a browser."""

    def __init__(self, daemon, last_id=None, tls=None, **query):
        headers = {"Last-Event-ID": last_id} if last_id else {}
        self.response = send(daemon, f"/events?{urllib.parse.urlencode(query)}", None, headers,
                             tls=tls)
        assert self.response.status == 200
        self.last_id = last_id

    def __iter__(self):
        fields = {}
        while line := self.response.readline().decode():
            if line != "\n":
                key, _, fields[key] = line[:-1].partition(": ")
                continue
            self.last_id = fields.get("id", self.last_id)
            if "data" in fields:
                yield fields.get("event", "message"), json.loads(fields["data"])
            fields = {}

    def take(self, count):
        return [event for _, event in zip(range(count), self)]

    def close(self):
        self.response.close()


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def peer(command, port, log):
    """Runs a server until the block ends. Its data is scratch, so it is simply killed."""
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening, f"{command[0]} to listen")
        yield
    finally:
        process.kill()
        process.wait()


def documented(page, language, start):
    """The code block of docs/PAGE that begins so: what the manual shows is what is tested."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"```{language}\n({start}.*?)```", text, re.DOTALL)[1]
