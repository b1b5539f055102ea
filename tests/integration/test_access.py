"""Tokens, TLS, and which addresses the daemon agrees to listen on."""
import ssl
import subprocess
from array import array

import pytest

from harness import WALK, Daemon, models_from, notification

WRITER, READER = "w-0123456789abcdef", "r-0123456789abcdef"


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, walk=WALK)


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_text(f"\ufeff# Tokens\r\nwrite {WRITER}\r\n\r\n Read:\t{READER}  # wall\r\n")
    path.chmod(0o600)
    return path


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    subprocess.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes "
                   "-subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem "
                   "-out cert.pem".split(), cwd=folder, check=True, capture_output=True)
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


def failure_to_start(models, **options):
    daemon = Daemon(models, wait=False, **options)
    try:
        assert daemon.process.wait(60) == 1
    finally:
        daemon.kill()
    return daemon.log


def test_tokens_decide_who_reads_and_who_writes(models, tokens):
    with Daemon(models, tokens=tokens) as daemon:
        writer, reader, stranger = daemon.connect(), daemon.connect(), daemon.connect()
        assert writer.call("auth", WRITER) == {"access": "write"}
        assert reader.call("auth", READER) == {"access": "read"}
        writer.call("tick", "walk.a", 0, [0])

        writes = [["tick", "walk.a", 1, [0]], ["ticks", "walk.a", None, None, bytes(8)],
                  ["reset", "walk.a"], ["reload"]]
        reads = [["get", "walk.a"], ["streams"], ["models"], ["stats"], ["sync"],
                 ["subscribe", ">"], ["forecast", "walk.a", [1]]]
        for call in writes + reads:
            assert stranger.refusal(*call)["code"] == "unauthorized"
        for call in writes:
            assert reader.refusal(*call)["code"] == "forbidden"
        for call in reads:
            reader.call(*call)
        for client in (reader, stranger):
            client.notify("tick", "walk.a", 1, [0])
            assert client.take("error")[0]["code"] in ("forbidden", "unauthorized")
        assert writer.call("get", "walk.a")["seq"] == 1


def test_strangers_are_shown_out(models, tokens):
    with Daemon(models, tokens=tokens, frame_timeout="1s") as daemon:
        idle = daemon.connect()
        for token in ("", WRITER[:-1], WRITER + "0"):
            guesser = daemon.connect()
            assert guesser.refusal("auth", token)["code"] == "unauthorized"
            assert guesser.until_closed() == []
        bulky = daemon.connect()
        bulky.send(notification("auth", "x" * 5000))
        for client in (bulky, idle):
            assert [frame[2][0]["code"] for frame in client.until_closed()] == ["unauthorized"]
        assert daemon.connect(token=READER).call("stats")["auth_failures"] == 3
        assert WRITER[:-1] not in daemon.log


@pytest.mark.parametrize("text, cause", [
    ("", "no token"), ("secret-secret\n", "tokens:1: expected"), ("\nwrite secret\n", "tokens:2")])
def test_a_bad_token_file_stops_the_start_without_showing_it(models, tokens, text, cause):
    tokens.write_text(text)
    log = failure_to_start(models, tokens=tokens)
    assert cause in log and "secret" not in log


def test_other_addresses_than_loopback_need_tokens_or_consent(models):
    log = failure_to_start(models, listen="0.0.0.0:0")
    assert "--tokens" in log and "--insecure" in log and "listening" not in log


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_tls_carries_bulk_both_ways(models, tokens, certificate, version):
    context = ssl.create_default_context(cafile=certificate["tls_cert"])
    context.maximum_version = version
    with Daemon(models, tokens=tokens, **certificate) as daemon:
        plain = daemon.connect()
        plain.request("auth", WRITER)
        assert ["speaks TLS" in frame[2][0]["message"] for frame in plain.until_closed()] == [True]
        with pytest.raises(ssl.SSLCertVerificationError):
            daemon.connect(tls=ssl.create_default_context())
        daemon.wait_for_log("TLS failed")

        client = daemon.connect(tls=context, token=WRITER)
        client.call("subscribe", ">")
        count = 40_000  # more estimates than the sockets hold, so that writes must resume
        client.send(b"".join(notification("tick", "walk.a", t, [0]) for t in range(count)))
        assert [each["t"] for each in client.take("estimate", count)] == list(range(count))

        client.call("unsubscribe", 1)
        client.call("subscribe", "walk.b", {"packed": True})
        count = 120_000
        client.call("ticks", "walk.b", None, array("q", range(count)).tobytes(), bytes(8 * count))
        times = []
        for _, (_, layout, _, rows) in client.drain():
            times += array("q", rows)[1::3 + layout["width"]]
        assert times == list(range(count))


def test_a_key_that_does_not_load_stops_the_start(models, certificate):
    log = failure_to_start(models, **{**certificate, "tls_key": certificate["tls_cert"]})
    assert "cannot use the certificate" in log
