"""Alarms to --webhook, the log and --line-out."""
import os
import re
import shutil
import socket
import ssl

import pytest

from broker import Receiver
from certificates import make_certificate
from conftest import ROOT
from harness import PATIENCE, SECOND, Daemon, models_from, wait_for
from web import TEMP, metrics

HOT = TEMP + "outputs: {f: 1.8 * c + 32}\nalarms: {hot: c > 30}\n"
MAY_1 = 1714557600 * SECOND


def flap(client, count, start=0):
    """Each tick turns the alarm, the first one on."""
    for i in range(start, start + count):
        client.notify("tick", "m.a", MAY_1 + i * SECOND, [20 if i % 2 else 40])
    client.call("get", "m.a")


def seqs(bodies):
    return [each["seq"] for each in bodies]


def waiting(client):
    return client.call("stats")["webhook"]["waiting"]


def test_an_alarm_reaches_the_webhook_the_log_and_line_out(tmp_path):
    models = models_from(tmp_path, m=HOT, quiet=TEMP + "alarms: {silent: 50ms}\n")
    with Receiver() as receiver, socket.create_server(("127.0.0.1", 0)) as sink, \
            Daemon(models, webhook=receiver.url, line_out="%s:%d" % sink.getsockname()) as daemon:
        client = daemon.connect()
        flap(client, 2)
        client.call("tick", "quiet.<!here|`@all`&", MAY_1, [5])
        assert [turn[1:] for turn in receiver.wait(3)] == [
            ("hot", True), ("hot", False), ("silent", True)]
        on, off, silent = receiver.taken
        assert len({each.pop("id") for each in receiver.taken}) == 3
        assert on == {"stream": "m.a", "alarm": "hot", "on": True, "time": "2024-05-01T10:00:00Z",
                      "t": MAY_1, "seq": 1, "values": {"c": 40, "level": 40, "f": 104},
                      "text": "`m.a`: hot is on (c 40, level 40, f 104)"}
        assert off["values"]["c"] == 20 and receiver.paths == {"/" + receiver.SECRET}
        assert silent["text"] == "`quiet.&lt;!here|'@all'&amp;`: silent is on (c 5, level 5)"
        assert "alarm: m.a: hot is on (c 40, level 40, f 104)" in daemon.log
        assert "alarm: m.a: hot is off" in daemon.log
        with sink.accept()[0] as link, link.makefile() as lines:
            link.settimeout(PATIENCE)
            alarms = (line for line in lines if "alarm=" in line)
            assert [next(alarms), next(alarms)] == [
                f"filterd-alarms,alarm=hot,stream=m.a on=true,seq=1i {MAY_1}\n",
                f"filterd-alarms,alarm=hot,stream=m.a on=false,seq=2i {MAY_1 + SECOND}\n"]


@pytest.mark.threads
def test_a_receiver_that_fails_hangs_and_recovers_gets_all_in_order(tmp_path):
    with Receiver(500, 302, Receiver.HANG, 200, 404) as receiver, \
            Daemon(models_from(tmp_path, m=HOT), log_level="debug", http="127.0.0.1:0",
                   webhook=receiver.url.replace("//", "//me:passw0rd@") + "?key=t0ken") as daemon:
        client = daemon.connect()
        flap(client, 5)
        wait_for(lambda: len(receiver.requests) == 3, "the hang")
        flap(client, 5, start=5)  # the loop goes on meanwhile
        assert waiting(client) == 10
        receiver.release.set()
        receiver.wait(10)
        assert seqs(receiver.requests) == [1, 1, 1, 1, 2, *range(2, 11)]
        assert receiver.requests[0] == receiver.requests[3] and len(receiver.paths) == 1
        wait_for(lambda: not waiting(client))
        assert [metrics(daemon)[f"webhook_{name}_total"]
                for name in ("delivered", "failures", "dropped")] == [10, 4, 0]
        assert "answers 500" in daemon.log and "redirects are not followed" in daemon.log
        assert not any(secret in daemon.log for secret in ("s3cr3t", "passw0rd", "t0ken"))


@pytest.mark.long
def test_a_request_that_is_never_answered_times_out(tmp_path):
    with Receiver(Receiver.HANG) as receiver, \
            Daemon(models_from(tmp_path, m=HOT), webhook=receiver.url) as daemon:
        flap(daemon.connect(), 1)
        assert receiver.wait(1) and "Timeout" in daemon.log


def test_a_full_queue_drops_the_oldest_and_a_rejected_alarm_gives_way(tmp_path):
    with Receiver(*[400] * 3) as receiver, \
            Daemon(models_from(tmp_path, m=HOT), webhook=receiver.url,
                   webhook_queue="64K") as daemon:
        client = daemon.connect()
        flap(client, 1000)
        wait_for(lambda: not waiting(client))
        stats = client.call("stats")["webhook"]
        receiver.wait(stats["delivered"])
        assert 200 < stats["delivered"] < 400 and stats["delivered"] + stats["dropped"] == 1000
        assert seqs(receiver.taken) == list(range(1001 - stats["delivered"], 1001))
        assert "answers 400, so this alarm is dropped" in daemon.log


def test_a_certificate_is_checked(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*make_certificate(tmp_path))
    with Receiver(tls=tls) as receiver, \
            Daemon(models_from(tmp_path, m=HOT),
                   webhook=receiver.url.replace("http://127.0.0.1", "https://localhost")) as daemon:
        flap(daemon.connect(), 1)
        daemon.wait_for_log("certificate")
        assert not receiver.requests


@pytest.mark.threads
@pytest.mark.parametrize("end", ["stop", "kill", "kill before the queue is saved"])
def test_with_data_a_restart_loses_no_alarm_and_repeats_none(tmp_path, end):
    models, file = models_from(tmp_path, m=HOT), tmp_path / "data" / "webhook"
    with Receiver(200, 200, status=503) as receiver:
        options = {"webhook": receiver.url, "data": file.parent}
        with Daemon(models, **options) as daemon:
            client = daemon.connect()
            flap(client, 4)
            wait_for(lambda: re.findall(r'"seq":(\d+)', file.read_text()) == ["3", "4"])
            earlier = file.read_bytes()
            flap(client, 4, start=4)
            client.call("sync")
            daemon.stop() if end == "stop" else daemon.kill()
        if "before" in end:
            file.write_bytes(earlier)
        receiver.status = 200
        for start in (8, 9):
            with Daemon(models, **options) as daemon:
                flap(daemon.connect(), 1, start)
                receiver.wait(start + 1)
        assert seqs(receiver.taken) == list(range(1, 11))
        assert len({each["id"] for each in receiver.requests}) == 10


def test_silent_is_not_posted_again_at_each_start_and_still_turns_off(tmp_path):
    models = models_from(tmp_path, m=TEMP + "alarms: {silent: 50ms}\n")
    with Receiver() as receiver:
        for count in (1, 3):
            with Daemon(models, webhook=receiver.url, data=tmp_path / "data") as daemon:
                daemon.connect().call("tick", "m.a", None, [1])
                turns = receiver.wait(count)
        assert [on for _, _, on in turns] == [True, False, True]


@pytest.mark.heavy
def test_a_stop_does_not_wait_for_a_receiver_that_hangs(tmp_path):
    with Receiver(status=Receiver.HANG) as receiver, \
            Daemon(models_from(tmp_path, m=HOT), webhook=receiver.url) as daemon:
        flap(daemon.connect(), 3)
        wait_for(lambda: receiver.requests)
        daemon.stop()
        assert "stopped with 3 alarms unsent" in daemon.log and "Timeout" not in daemon.log


def test_the_stored_queue_of_format_1_opens_and_damage_is_told(tmp_path):
    models, file = models_from(tmp_path, m=HOT), tmp_path / "data" / "webhook"
    fixture = ROOT / "tests" / "fixtures" / "webhook-1"
    with Receiver() as receiver:
        options = {"webhook": receiver.url, "data": file.parent}
        Daemon(models, **options).stop()
        shutil.copy(fixture, file)
        with Daemon(models, **options):
            assert receiver.wait(2) == [("m.a", "hot", True), ("m.a", "hot", False)]
        shutil.copy(fixture, file)
        os.truncate(file, file.stat().st_size - 9)
        with Daemon(models, **options) as daemon:
            assert "is damaged" in daemon.log
        file.write_text("filterd webhook 2 \n")
        daemon = Daemon(models, wait=False, **options)
        assert daemon.process.wait() == 1 and "later release" in daemon.log
        assert len(receiver.requests) == 2 and file.read_text() == "filterd webhook 2 \n"
