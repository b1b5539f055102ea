"""Settings, starting and stopping, and what systemd sees."""
import shutil
import socket
import subprocess

import pytest

from conftest import FILTERD, ROOT
from harness import PATIENCE, WALK, Client, Daemon, models_from, wait_for


@pytest.fixture
def models(tmp_path):
    return models_from(tmp_path, walk=WALK)


def filterd(*args):
    return subprocess.run([FILTERD, *args], capture_output=True, text=True, timeout=PATIENCE)


def test_flags_override_the_config_file(models, tmp_path):
    config = tmp_path / "filterd.yaml"
    config.write_text("\ufeff# Paths are relative to this file.\r\nmodels: models\r\ndata:\r\n"
                      "max-queue: 1.5 MiB\r\nmax_streams: 1e3\r\nthreads: 4\r\ninsecure: no\r\n"
                      "http_hosts: [a.example, b.example]\r\n")
    with Daemon(None, "--threads=2", config=config) as daemon:
        stats = daemon.connect().call("stats")
    assert (stats["models"], stats["threads"]) == (1, 2)
    assert (stats["limits"]["max_queue"], stats["limits"]["max_streams"]) == (3 << 19, 1000)


def test_a_config_file_may_be_all_comments(models, tmp_path):
    (tmp_path / "filterd.yaml").write_text("# threads: 2\n")
    with Daemon(models, config=tmp_path / "filterd.yaml") as daemon:
        assert daemon.connect().call("stats")["threads"] == 1


@pytest.mark.parametrize("text, cause", [
    ("models: m\nmax_queu: 1M\n", "yaml:2: unknown setting 'max_queu'; did you mean max_queue?"),
    ("threads: 1\nthreads: 2\n", "yaml:2"),
    ("threads: two\n", "yaml:1: threads: found 'two', expected a whole number"),
    ("max_queue: 1X\n", "expected a size"),
    ("max_ahead: soon\n", "units"),
    ("models: {a: b}\n", "yaml:1"),
    ("- models\n", "yaml:1"),
])
def test_a_bad_config_file_is_named_with_its_line(tmp_path, text, cause):
    (tmp_path / "filterd.yaml").write_text(text)
    done = filterd("--config", tmp_path / "filterd.yaml")
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("args, cause", [
    ([], "--models DIR"), (["--models"], "needs a value"), (["m"], "unexpected 'm'"),
    (["--models=m", "--threads=0"], "1 or more"), (["--models=m", "--tls-key=k"], "go together"),
    (["--models=m", "--log-level=loud"], "log_level")])
def test_a_wrong_call_exits_with_2(args, cause):
    done = filterd(*args)
    assert done.returncode == 2 and cause in done.stderr


def test_a_failed_start_exits_with_1(models):
    with Daemon(models) as daemon:
        for args, cause in [([models, "--listen", daemon.address], "already in use"),
                            ([models, "--listen", "7420"], "HOST:PORT"),
                            ([models / "none"], "cannot read the model directory")]:
            done = filterd("--models", *args)
            assert done.returncode == 1 and cause in done.stderr


def test_the_docs_name_every_flag():
    flags = [line.split()[0].strip(",") for line in filterd("--help").stdout.splitlines()
             if line.startswith("  --")]
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert len(flags) > 30 and [flag for flag in flags if flag not in pages] == []


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="needs systemd's tools")
def test_socket_activation_notification_and_watchdog(models, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    activate = ["systemd-socket-activate", "--listen=%s:%d" % address, "--fdname=rpc",
                f"--setenv=NOTIFY_SOCKET={tmp_path}/notify", "--setenv=WATCHDOG_USEC=100000"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{tmp_path}/notify")
        manager.settimeout(PATIENCE)
        with Daemon(models, prefix=activate, wait=False) as daemon:
            daemon.wait_for_log("Listening on")
            client = Client(address)
            assert client.call("tick", "walk.a", 0, [0])["seq"] == 1
            assert [manager.recv(99) for _ in range(3)] == [b"READY=1"] + [b"WATCHDOG=1"] * 2
            daemon.process.terminate()
            wait_for(lambda: manager.recv(99) == b"STOPPING=1")
            manager.close()
            assert daemon.process.wait(PATIENCE) == 0
            client.close()


def test_log_lines_suit_the_journal(models):
    (models / "bad.yaml").write_text('"a\\nb": 1\n')
    shell = ["sh", "-c", 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec "$@"', "sh"]
    with Daemon(models, prefix=shell) as daemon:
        lines = daemon.log.splitlines()
    assert lines[0].startswith("<3>model bad: ")
    assert all(line.startswith("<6>") for line in lines[1:])
