"""--mqtt and --mqtt-publish, with a real mosquitto."""
import base64
import contextlib
import hashlib
import json
import shlex
import socket
import subprocess
import threading

import pytest

from broker import Broker, Receiver, packet, read_packet
from certificates import make_certificate
from conftest import ROOT
from harness import SECOND, Daemon, models_from, notification, wait_for
from web import TEMP, documented, metrics, program

LIVE = TEMP + "mqtt: {topic: plant/+/state}\n"
TIMED = LIVE + "json: {time: ts}\n"
MAY_1 = 1714557600


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as each:
        yield each.start()


def subscribed(daemon, count=1):
    wait_for(lambda: daemon.log.count("subscribed to") >= count, "subscriptions")


@contextlib.contextmanager
def serving(broker, models, filters=1, **options):
    """Gives the daemon once it has its topics, and a client that gets every estimate."""
    folder = models_from(broker.folder, **models)
    with Daemon(folder, **{"mqtt": broker.url, **options}) as daemon:
        client = daemon.connect()
        client.call("subscribe", ">")
        subscribed(daemon, filters)
        yield daemon, client


def readings(client, count):
    return [(each["stream"], *each["y"]) for each in client.take("estimate", count)]


def test_the_documented_devices(broker):
    rest = TEMP.replace("fields: [c]\n", "")
    models = {name: rest + documented("mqtt.md", "yaml", f"# {name}")
              for name in ("Zigbee2MQTT", "Tasmota", "Home")}
    with serving(broker, models, 3) as (daemon, client):
        send = broker.client().publish
        send("zigbee2mqtt/Living room", {
            "battery": 100, "humidity": 41.2, "last_seen": "2024-05-01T12:00:00+02:00",
            "linkquality": 87, "temperature": 21.53, "update": {"state": "idle"}, "voltage": None})
        first, = client.take("estimate")
        assert (first["stream"], first["t"], first["y"]) == (
            "Zigbee2MQTT.Living%20room", MAY_1 * SECOND, [21.53])
        send("tele/tasmota_5F2A10/SENSOR", b'{"Time":"2024-05-01T12:00:00","DS18B20":{"Id":'
             b'"01144A0CB2AA","Temperature":19.4},"ENERGY":{"Power":[3,4]},"TempUnit":"\xb0C"}')
        for state in ("20.5", '"20.75"', "unavailable", "unknown", "null", " -3e0\n", "ON"):
            send("homeassistant/sensor/hall_temperature/state", state)
        assert readings(client, 8) == [("Tasmota.tasmota_5F2A10", 19.4)] + [
            ("Home.hall_temperature", value) for value in (20.5, 20.75, None, None, None, -3, 1)]
        assert "warning" not in daemon.log


def test_values_times_and_keys(broker):
    model = TEMP + "mqtt: {topic: [a/+/x/#, plain]}\njson: {fields: {c: s.v.1}, time: at.ts}\n"
    with serving(broker, {"m": model}, 2) as (daemon, client):
        send = broker.client().publish
        times = [MAY_1, f"{MAY_1}.000000001", MAY_1 * 1000 + 1, MAY_1 * 10**6 + 1001,
                 MAY_1 * SECOND + 1001001, "2024-05-01T10:00:01.5Z"]
        values = [1, "2.5", None, "unavailable", True, "Unknown"]
        for time, value in zip(times, values):
            send("plain", {"c": 99, "s": {"v": [0, value]}, "at": {"ts": time}})
        got = client.take("estimate", 6)
        assert [each["t"] - MAY_1 * SECOND for each in got] == [
            0, 1, 10**6, 1001000, 1001001, 1500 * 10**6]
        assert [each["y"][0] for each in got] == [1, 2.5, None, None, 1, None]
        assert got[0]["stream"] == "m.default"
        for topic in ("a/k/x", "a/1.5/x/p/q", "a//x/*", "a/küche/x"):
            send(topic, {"s": {"v": [0, 1]}, "at": {"ts": MAY_1}})
        assert [name for name, _ in readings(client, 4)] == [
            "m.k", "m.1%2E5.p.q", "m.%.%2A", "m.küche"]


def test_a_bad_payload_is_counted_and_named_and_stops_nothing(broker):
    bad = [('{"c": 21', "invalid JSON"), ('{"c": 1} x', "invalid JSON"),
           ("[1, 2]", "not an object"), ("warm", "'warm' is neither"), (b"1\0002", "neither"),
           ('{"c": "21,5"}', "c is '21,5'"), ('{"battery": 90}', "such as c"),
           ('{"c": 1e999}', "infinite"), ('{"a":' * 33 + "1" + "}" * 33, "over 32 deep"),
           ('{"c": 1, "pad": "%s"}' % ("x" * 2**20), "the most is 1048576"),
           (json.dumps({"c": [0] * 5000}), "over 4096 values"),
           (json.dumps({"k" * 2000: 1}), "over 1024 bytes")]
    with serving(broker, {"m": LIVE}, http="127.0.0.1:0") as (daemon, client):
        send = broker.client().publish
        for i, (payload, _) in enumerate(bad):
            send(f"plant/{i}/state", payload)
        send("plant/good/state", '\ufeff{"a":' + "[" * 31 + "]" * 31 + ', "c": 7}')
        assert readings(client, 1) == [("m.good", 7)]
        for i, (_, cause) in enumerate(bad):
            line, = [line for line in daemon.log.splitlines() if f"plant/{i}/state" in line]
            assert cause in line
        stats = client.call("stats")
        assert stats["mqtt"]["refused"] == stats["refused"] == len(bad)
        assert metrics(daemon)["mqtt_refused_total"] == len(bad)
        assert {row["name"] for row in stats["recent_refusals"]} == {
            f"m.{i}" for i in range(len(bad))}


def test_a_retained_message_is_no_reading_and_the_broker_may_come_and_go(tmp_path):
    with Broker(tmp_path) as broker, \
            Daemon(models_from(tmp_path, m=LIVE), mqtt=f"mqtt://localhost:{broker.port}") as daemon:
        client = daemon.connect()
        client.call("subscribe", ">")
        daemon.wait_for_log("trying again")
        assert not client.call("stats")["mqtt"]["connected"]
        for life in (1, 2):
            send = broker.start().client().publish
            subscribed(daemon, life)
            send("plant/a/state", str(life), retain=True)
            assert readings(client, 1) == [("m.a", life)]
            if life == 1:
                broker.close()
        (tmp_path / "models" / "m.yaml").write_text(LIVE.replace("+/state", "+/#"))
        client.call("reload")
        subscribed(daemon, 3)
        send("plant/b/state", "3")
        assert readings(client, 1) == [("m.b.state", 3)]
        assert client.call("stats")["mqtt"]["retained"] == 1


def test_models_whose_topics_overlap_each_get_a_message_once(tmp_path):
    models = {"a": LIVE, "b": TEMP + "mqtt: {topic: [plant/1/+, plant/1/state]}\n", "c": TIMED,
              "d": LIVE.replace("[c]", "[rh]")}
    with Broker(tmp_path, "allow_anonymous true\nallow_duplicate_messages true\n") as broker, \
            serving(broker.start(), models, 2) as (daemon, client):
        send = broker.client().publish
        send("plant/2/other", {"c": 0})
        send("plant/1/state", {"c": 1, "ts": MAY_1})
        send("plant/2/state", {"c": 2, "ts": MAY_1})
        assert sorted(readings(client, 5)) == [
            ("a.1", 1), ("a.2", 2), ("b.state", 1), ("c.1", 1), ("c.2", 2)]
        assert client.call("stats")["ticks"] == 5 and "warning" not in daemon.log


def test_messages_wait_for_a_model_that_is_away(broker):
    with serving(broker, {"m": LIVE}) as (daemon, client):
        path = broker.folder / "models" / "m.yaml"
        path.unlink()
        client.call("reload")
        broker.client().publish("plant/a/state", {"c": 1})
        wait_for(lambda: client.call("stats")["waiting_ticks"])
        path.write_text(LIVE)
        client.call("reload")
        assert readings(client, 1) == [("m.a", 1)]


class AckEater(contextlib.ExitStack):
    """Stands between the daemon and the broker, and passes on no PUBACK."""

    def __init__(self, broker):
        super().__init__()
        self.broker, self.links = broker, []
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = "mqtt://127.0.0.1:%d" % self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while near := self.enter_context(self.listener.accept()[0]):
                far = self.enter_context(socket.create_connection(("127.0.0.1", self.broker.port)))
                self.links.append(near)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with contextlib.suppress(OSError), source.makefile("rb") as file:
            while message := read_packet(file):
                sink.sendall(b"" if message[0] == 0x40 else packet(*message))
            sink.shutdown(socket.SHUT_RDWR)


def test_timed_readings_wait_for_a_restart_and_redeliveries_count_once(broker, tmp_path):
    send = broker.client().publish
    with AckEater(broker) as eater:
        options = {"mqtt": eater.url, "data": tmp_path / "data"}
        with serving(broker, {"m": TIMED, "n": LIVE}, 2, **options) as (daemon, client):
            for i in range(3):
                send("plant/a/state", {"c": i, "ts": MAY_1 + i})
            client.take("estimate", 6)
            for link in list(eater.links):
                link.shutdown(socket.SHUT_RDWR)
            wait_for(lambda: client.call("stats")["duplicates"] == 3, "redeliveries")
        send("plant/a/state", {"c": 3, "ts": MAY_1 + 3})
        with serving(broker, {}, 2, **options) as (daemon, client):
            wait_for(lambda: client.call("stats")["mqtt"]["messages"] == 4, "the session's backlog")
            assert [client.call("get", name)["seq"] for name in ("m.a", "n.a")] == [4, 3]


def test_tls_and_a_password_from_the_config(tmp_path):
    certificate, key = make_certificate(tmp_path)
    salt, digest = (base64.b64encode(part).decode() for part in (
        b"twelve bytes", hashlib.sha512(b"p@ss word" + b"twelve bytes").digest()))
    settings = f"certfile {certificate}\nkeyfile {key}\npassword_file {tmp_path}/passwords\n"
    (tmp_path / "passwords").write_text(f"plant:$6${salt}${digest}\n")
    models, config = models_from(tmp_path, m=LIVE), tmp_path / "filterd.yaml"
    with Broker(tmp_path, settings) as broker:
        def attempt(password, host="localhost", **options):
            config.write_text(f"mqtt: mqtts://{host}:{broker.port}\n"
                              f"mqtt_user: plant\nmqtt_password: '{password}'\n")
            return Daemon(models, config=config, **options)
        broker.start()
        for password, cause, options in (
                ("guess-1", "not authorised", {"mqtt_ca": certificate}),
                ("p@ss word", "certificate verify failed", {}),
                ("p@ss word", "host name", {"mqtt_ca": certificate, "host": "127.0.0.1"})):
            with attempt(password, **options) as daemon:
                daemon.wait_for_log("trying again")
                assert cause in daemon.log and password not in daemon.log
        with attempt("p@ss word", mqtt_ca=certificate) as daemon:
            client = daemon.connect()
            client.call("subscribe", ">")
            subscribed(daemon)
            subprocess.run([program("mosquitto_pub"), "-h", "localhost", "-p", str(broker.port),
                            "--cafile", certificate, "-u", "plant", "-P", "p@ss word", "-q", "1",
                            "-t", "plant/a/state", "-m", "4", "--repeat", "50"], check=True)
            assert readings(client, 50) == [("m.a", 4)] * 50


def test_estimates_and_alarms_go_back_and_are_not_read_again(broker):
    model = TEMP + "mqtt: {topic: '#'}\nalarms: {hot: c > 30}\n"
    with serving(broker, {"m": model}, mqtt_publish="site/out") as (daemon, client):
        listener = broker.client()
        listener.subscribe("site/out/#")
        broker.client().publish("hall", "35")
        assert listener.receive() == ("site/out/estimates/m/hall", client.take("estimate")[0])
        topic, alarm = listener.receive()
        assert topic == "site/out/alarms/m/hall/hot" and alarm["on"] and alarm["values"]["c"] == 35
        client.send(notification("tick", "m.a/+#", None, [20]) * 300)
        assert client.call("stats")["refused"] == 0
    assert [(topic, each["seq"]) for topic, each in (listener.receive() for _ in range(300))] == [
        ("site/out/estimates/m/a%2F%2B%23", seq) for seq in range(1, 301)]
    newcomer = broker.client()
    newcomer.subscribe("site/out/#")
    assert newcomer.receive()[1] == alarm


def test_the_queue_for_an_absent_broker_is_bounded_and_keeps_alarms(tmp_path):
    models = models_from(tmp_path, m=TEMP + "alarms: {hot: c > 30}\n")
    with Broker(tmp_path) as broker, \
            Daemon(models, mqtt=broker.url, mqtt_publish="out", max_queue="8K") as daemon:
        client = daemon.connect()
        for i in range(100):
            client.call("tick", "m.a", i, [20 if i < 99 else 40])
        stats = client.call("stats")["mqtt_publish"]
        assert stats["dropped"] > 50 and stats["queued_bytes"] <= 8192
        listener = broker.start().client()
        listener.subscribe("out/alarms/#")
        assert listener.receive()[1]["seq"] == 100


@pytest.mark.parametrize("key, cause", [
    ("mqtt: {topic: a/b+}", "+ is a whole level"), ("mqtt: {topic: a/#/b}", "whole last one"),
    ("mqtt: {topic: $share/g/a}", "shared"), ("mqtt: {}", "plant/+/state"),
    ("json: {fields: {sensor.celsius: c}}", "{FIELD: PATH}"), ("json: {unit: h}", "s, ms, us")])
def test_a_wrong_model_key_is_named(filterctl, tmp_path, key, cause):
    model = models_from(tmp_path, m=TEMP + key) / "m.yaml"
    complaint = filterctl("check", model, status=1).stderr
    assert "m.yaml:7" in complaint and cause in complaint


@pytest.mark.parametrize("options, cause", [
    ({"mqtt": "http://me:s3cr3t@127.0.0.1"}, "mqtt://HOST:PORT"),
    ({"mqtt_publish": "out"}, "needs --mqtt"),
    ({"mqtt": "mqtt://127.0.0.1:1", "mqtt_ca": "ca.pem"}, "mqtts://"),
    ({"webhook": "file:///s3cr3t"}, "http://")])
def test_a_wrong_setting_is_named(tmp_path, options, cause):
    daemon = Daemon(models_from(tmp_path, m=LIVE), wait=False, **options)
    assert daemon.process.wait() == 1 and cause in daemon.log and "s3cr3t" not in daemon.log


def test_the_readme_takes_a_sensor_through_to_a_webhook(broker, tmp_path):
    model = documented("../README.md", "yaml", "format: 1 +# models/room.yaml")
    serve, publish = documented("../README.md", "sh", "filterd --models models --mqtt").splitlines()
    assert len(model.splitlines()) + 2 <= 10
    models_from(tmp_path, room=model)
    with Receiver() as receiver:
        flags = serve.replace("1883", str(broker.port)).replace("$WEBHOOK_URL", receiver.url)
        with Daemon(None, *shlex.split(flags)[1:-1], popen={"cwd": tmp_path}) as daemon:
            subscribed(daemon)
            subprocess.run([*shlex.split(publish), "-h", "127.0.0.1", "-p", str(broker.port)],
                           check=True)
            assert receiver.wait(1) == [("room.attic", "hot", True)]
        assert receiver.taken[0]["text"] in (ROOT / "README.md").read_text()
