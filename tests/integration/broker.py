"""A real mosquitto on loopback, a small MQTT 3.1.1 client, and a receiver for webhooks."""
import contextlib
import http.server
import json
import socket
import struct
import threading

from harness import PATIENCE, free_port, wait_for
from web import peer, program


class Broker(contextlib.ExitStack):
    """It comes back on the same port after `close`."""

    def __init__(self, folder, settings="allow_anonymous true\n"):
        super().__init__()
        self.port, self.folder = free_port(), folder
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = folder / "mosquitto.conf"
        self.config.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}")

    def start(self):
        self.enter_context(
            peer([program("mosquitto"), "-c", self.config], self.port, self.folder / "broker.log"))
        return self

    def client(self):
        return self.enter_context(contextlib.closing(Mqtt(self.port)))


def text(value):
    return struct.pack(">H", len(value.encode())) + value.encode()


def packet(kind, body):
    size, head = len(body), bytes([kind])
    while size > 127:
        size, head = size >> 7, head + bytes([size & 127 | 128])
    return head + bytes([size]) + body


def read_packet(file):
    """(first byte, body), or None at the end."""
    if not (kind := file.read(1)):
        return None
    size = shift = 0
    while (digit := file.read(1)[0]) & 128:
        size, shift = size | (digit & 127) << shift, shift + 7
    return kind[0], file.read(size | digit << shift)


class Mqtt:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(packet(0x10, text("MQTT") + b"\x04\x02\0\0" + text("")))
        assert read_packet(self.file) == (0x20, b"\0\0")

    def publish(self, topic, payload, retain=False):
        """At QoS 1, so the broker has it on return. A dict goes as JSON."""
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        payload = payload.encode() if isinstance(payload, str) else payload
        self.socket.sendall(packet(0x32 | retain, text(topic) + b"\0\1" + payload))
        assert read_packet(self.file) == (0x40, b"\0\1")

    def subscribe(self, topic):
        self.socket.sendall(packet(0x82, b"\0\1" + text(topic) + b"\0"))
        assert read_packet(self.file)[0] == 0x90

    def receive(self):
        """(topic, JSON)."""
        body = read_packet(self.file)[1]
        end = 2 + struct.unpack_from(">H", body)[0]
        return body[2:end].decode(), json.loads(body[end:])

    def close(self):
        self.file.close()
        self.socket.close()


class Receiver(http.server.ThreadingHTTPServer):
    """Answers from `script`, and then with `status`. HANG answers nothing until `release`.

    `requests` has every body that came, and `taken` those that got a 200.
    """
    HANG, SECRET = "hang", "T000/s3cr3t"

    def __init__(self, *script, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), Hook)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.status = list(script), status
        self.requests, self.taken, self.paths = [], [], set()
        self.release = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/{self.SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def wait(self, count):
        """(stream, alarm, on) of all that it has taken, once those are so many."""
        wait_for(lambda: len(self.taken) >= count, f"{count} alarms")
        return [(each["stream"], each["alarm"], each["on"]) for each in self.taken]

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        owner = self.server
        assert self.headers["Content-Type"] == "application/json"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = owner.script.pop(0) if owner.script else owner.status
        owner.paths.add(self.path)
        owner.requests.append(body)
        if status == owner.HANG:
            owner.release.wait(PATIENCE)
            return
        if status == 200:
            owner.taken.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
