"""Line protocol in, over a socket and over HTTP, and out again."""
import contextlib
import gzip
import json
import resource
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, SECOND, free_port, wait_for
from web import (TEMP, Events, api, documented, fetch, metrics, peer, program, send,
                 train_all_engines, url, web_daemon, write)

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def daemon(tmp_path):
    with web_daemon(tmp_path, max_body=1 << 20) as running:
        yield running


def connect(daemon):
    return socket.create_connection(daemon.addresses["line"], timeout=PATIENCE)


def ticks(daemon):
    return api(daemon, "stats")["ticks"]


def test_nc_gives_an_estimate_that_curl_sees(daemon):
    command = [program("curl"), "-sN", "--noproxy", "*", url(daemon, "/events?streams=temp.*")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as curl:
        try:
            curl.stdout.readline()
            subprocess.run([program("nc"), "-N", *map(str, daemon.addresses["line"])], check=True,
                           input=b"temp,room=hall c=21.5\n", timeout=PATIENCE)
            estimate = json.loads(next(row for row in curl.stdout if row.startswith("data"))[6:])
        finally:
            curl.kill()
    assert (estimate["stream"], estimate["reference"]["mean"]) == ("temp.hall", [21.5])


def test_all_three_ways_in_give_the_same_bits(daemon):
    readings = [(i * SECOND + i, 20 + (i * 7919 % 100) / 37) for i in range(5000)]
    rpc = daemon.connect()
    for t, c in readings:
        rpc.notify("tick", "temp.rpc", t, [c])
    write(daemon, *(f"temp,by=http c={c} {t}" for t, c in readings))
    with connect(daemon) as link:
        link.sendall("".join(f"temp,by=socket c={c} {t}\r\n" for t, c in readings).encode())
    wait_for(lambda: ticks(daemon) == 3 * len(readings))
    last = [{**rpc.call("get", f"temp.{way}"), "stream": None} for way in ("rpc", "http", "socket")]
    assert last[0] == last[1] == last[2]


def test_a_socket_skips_counts_and_logs_bad_lines(daemon):
    with connect(daemon) as link:
        link.sendall(b'temp c=1 5\ntemp c=oops\ncpu idle=1\ntemp c=1 4\ntemp s="open\ntemp c=2 6\n')
        wait_for(lambda: ticks(daemon) == 2, "the line behind the open quote")
    counts = metrics(daemon)
    assert [counts[f'refused_total{{cause="{cause}"}}'] for cause in
            ("bad_line", "unknown_model", "late")] == [2, 1, 1]
    assert "skipped line 2: field 'c' is 'oops'" in daemon.log


def test_a_socket_is_closed_for_http_or_an_endless_line(tmp_path):
    with web_daemon(tmp_path, frame_timeout="100ms") as daemon:
        for data in (b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\ntemp c=1\n", b"temp c=2"):
            with connect(daemon) as link:
                link.sendall(data)
                assert link.recv(1) == b""
        assert ticks(daemon) == 0
        assert "speaks HTTP" in daemon.log and "frame_timeout" in daemon.log


def test_write_names_the_first_bad_line_and_takes_the_rest(daemon):
    reply = write(daemon, "temp c=1 5", "# note", "temp c=1 4", "temp c=", "temp c=2 6", status=400)
    assert reply["code"] == "late"
    assert reply["error"].startswith("partial write: line 3: temp.default: ")
    assert "2 refused" in reply["message"] and ticks(daemon) == 2
    assert "measurement 'tmep'" in write(daemon, "tmep c=1", status=400)["message"]
    assert write(daemon, f"temp c=1 {2**62}", status=400)["code"] == "future"
    write(daemon)


def test_write_takes_precision_and_gzip_and_refuses_a_bad_body_whole(daemon):
    lines = b"".join(b"temp c=1 %d\n" % i for i in range(20000))
    packed = gzip.compress(lines[:1001]) + gzip.compress(lines[1001:])
    fetch(daemon, "/write", packed[:-9], 400, headers=GZIP)
    fetch(daemon, "/write", lines, 400, headers=GZIP)
    fetch(daemon, "/write", lines, 415, headers={"Content-Encoding": "br"})
    fetch(daemon, "/write?precision=days", lines, 400)
    assert "max_body" in fetch(daemon, "/write", lines * 5, 413)["message"]
    fetch(daemon, "/write", gzip.compress(lines * 5), 413, headers=GZIP)
    assert ticks(daemon) == 0
    fetch(daemon, "/write?precision=ms", packed, 204, headers=GZIP)
    last = api(daemon, "get", stream="temp.default")
    assert (last["seq"], last["t"]) == (20000, 19999 * 10**6)


@pytest.mark.parametrize("late", ["", "late: 1h\n"])
def test_a_batch_that_is_sent_again_changes_nothing(tmp_path, late):
    start = time.time_ns() - 600 * SECOND
    batch = [f"temp,room=r{i % 3} c={i % 7} {start + i // 6 * SECOND // 2}" for i in range(3000)]
    options = {"models": {"temp": TEMP + late}, "data": tmp_path / "data"}
    with web_daemon(tmp_path, **options) as daemon:
        write(daemon, *batch)
        before = api(daemon, "get", stream="temp.r0")
        write(daemon, *batch, *batch[:5])
        assert before["seq"] == 1000 and api(daemon, "stats")["duplicates"] == 3005
        daemon.kill()
    with web_daemon(tmp_path, **options) as daemon:
        write(daemon, *batch)
    with web_daemon(tmp_path, **options) as daemon:
        write(daemon, *batch)
        assert api(daemon, "get", stream="temp.r0") == before
        daemon.connect().call("reset", "temp.r0")
        write(daemon, batch[0], batch[0])
        assert api(daemon, "get", stream="temp.r0")["seq"] == 1001


def test_a_repeat_is_known_as_far_back_as_late_reaches(tmp_path):
    lines = [f"temp c={i % 7} {i}" for i in range(150_000)]
    with web_daemon(tmp_path, models={"temp": TEMP + "late: 1h\n"}) as daemon:
        write(daemon, *lines)
        write(daemon, *lines[:100])
        assert api(daemon, "get", stream="temp.default")["seq"] == len(lines)


def test_a_line_that_a_closing_socket_cuts_off_is_skipped(daemon):
    with connect(daemon) as link:
        link.sendall(b"temp c=21.5\ntemp c=2")
    daemon.wait_for_log("no newline")
    assert api(daemon, "get", stream="temp.default")["y"] == [21.5]
    assert metrics(daemon)['refused_total{cause="bad_line"}'] == 1


def test_a_timestamp_in_another_unit_never_lands_in_1970(daemon):
    now = int(time.time())
    for unit in (1, 10**3, 10**6):
        write(daemon, f"temp,unit={unit} c=1 {now * unit}")
        assert api(daemon, "get", stream=f"temp.{unit}")["t"] == now * SECOND
    with connect(daemon) as link:
        link.sendall(b"temp,by=socket c=1 %d\n" % now)
    wait_for(lambda: ticks(daemon) == 4)
    assert api(daemon, "get", stream="temp.socket")["t"] == now * SECOND
    assert "precision=s" in write(daemon, "temp c=1 1500000000", status=400)["message"]
    fetch(daemon, "/write?precision=ns", b"temp c=1 1500000000", 204)
    write(daemon, f"temp c=1 {now}")  # this stream is known to count from 0
    assert api(daemon, "get", stream="temp.default")["t"] == now


def test_a_stop_answers_a_write_in_progress_and_loses_none_that_it_confirmed(tmp_path):
    with web_daemon(tmp_path, data=tmp_path / "data") as daemon:
        confirmed = []

        def write_until_refused():
            with contextlib.suppress(OSError):
                while send(daemon, "/write", b"temp c=1\n" * 20000).status == 204:
                    confirmed.append(20000)

        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write_until_refused) for _ in range(3)]
            wait_for(lambda: confirmed)
            daemon.stop()
            for writer in writers:
                writer.result()
    with web_daemon(tmp_path, data=tmp_path / "data") as daemon:
        assert api(daemon, "get", stream="temp.default")["seq"] >= sum(confirmed)


def test_a_failure_of_storage_fails_writes_and_healthz(tmp_path):
    lines = "".join(f"temp c={i / 7}\n" for i in range(20000)).encode()
    with web_daemon(tmp_path, data=tmp_path / "data") as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (50000, 50000))
        assert fetch(daemon, "/write", lines, 503)["code"] == "storage"
        assert fetch(daemon, "/healthz", status=503).startswith("failing")
        assert metrics(daemon)["healthy"] == 0
        daemon.kill()


def test_the_line_key_routes_a_measurement_to_several_models(tmp_path):
    key = "line: {measurement: sensors, key: [site, id]}\nsame_time: drop\n"
    models = {"temp": TEMP + key, "damp": TEMP.replace("[c]", "[rh]") + key}
    with web_daemon(tmp_path, models=models) as daemon:
        feed = Events(daemon)
        twice = ["sensors,host=h,id=3,site=a.b c=1,rh=40i 1"] * 2
        write(daemon, *twice, "sensors,id=4,site=c rh=t")
        assert sorted((e["stream"], e["y"]) for _, e in feed.take(3)) == [
            ("damp.a%2Eb.3", [40]), ("damp.c.4", [1]), ("temp.a%2Eb.3", [1])]
        assert "no tag 'id'" in write(daemon, "sensors,site=a c=1", status=400)["message"]


def test_influxdb_client_writes(daemon):
    influxdb = pytest.importorskip("influxdb")
    for i, zipped in enumerate((False, True)):
        client = influxdb.InfluxDBClient(*daemon.addresses["http"], database="any", gzip=zipped)
        assert client.ping().startswith("filterd")
        client.write_points([{"measurement": "temp", "tags": {"room": "a b,c=d"}, "time": 100 + i,
                              "fields": {"c": 21 + i, "note": 'said "hi"\n', "ok": True}}], "s")
        last = api(daemon, "get", stream="temp.a%20b,c=d")
        assert (last["t"], last["y"]) == ((100 + i) * SECOND, [21 + i])
    with pytest.raises(influxdb.exceptions.InfluxDBClientError, match="line 1"):
        client.write_points([{"measurement": "temp", "fields": {"c": "warm"}}])


def accept(listener):
    listener.settimeout(PATIENCE)
    link = listener.accept()[0]
    link.settimeout(PATIENCE)
    with link:
        return link.makefile(encoding="utf-8")


def test_line_out_queues_within_its_bound_and_reconnects(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))  # refuses connections until it listens
        with web_daemon(tmp_path, line_out=f"localhost:{listener.getsockname()[1]}",
                        max_queue=1 << 20) as daemon:
            write(daemon, *(f"temp c=1 {i}" for i in range(10000)))
            queue = api(daemon, "stats")["line_out"]
            assert queue["dropped"] > 0 and queue["queued_bytes"] < (1 << 20) + 300
            listener.listen()
            with accept(listener) as lines:
                for seq in range(1, 10001 - queue["dropped"]):
                    assert f" seq={seq}i," in lines.readline()
            with accept(listener) as lines:
                write(daemon, "temp c=1 10000")
                daemon.stop()
                assert [" seq=10001i," in line for line in lines] == [True]


def test_line_out_writes_no_key_twice(tmp_path):
    same = TEMP.replace("level", "c") + "outputs: {c_sd: 7, c_: 8}\n"
    with (socket.create_server(("127.0.0.1", 0)) as listener,
          web_daemon(tmp_path, models={"temp": same},
                     line_out="127.0.0.1:%d" % listener.getsockname()[1]) as daemon,
          accept(listener) as lines):
        write(daemon, "temp c=1 0", "temp c=3 0")
        lines.readline()
        pairs = [field.split("=") for field in lines.readline().split()[1].split(",")]
    fields = dict(pairs)
    assert len(fields) == len(pairs)
    assert [float(fields[key]) for key in ("c", "c_sd", "c_", "c_sd_", "c__")] == pytest.approx(
        [2, 0.125**0.5, 3, 7, 8])


def influxd(folder, port):
    (folder / "influxdb.conf").write_text(f"""
        reporting-enabled = false
        reporting-disabled = true
        bind-address = "127.0.0.1:{free_port()}"
        [meta]
        dir = "{folder}/meta"
        [data]
        dir = "{folder}/data"
        wal-dir = "{folder}/wal"
        [monitor]
        store-enabled = false
        [http]
        bind-address = "127.0.0.1:{port}"
        """)
    return peer([program("influxd"), "-config", folder / "influxdb.conf"], port, folder / "log")


def all_of_line_out(folder):
    """Lines from awkward names, nils, flags and every kind of field; and temp.hall's estimates."""
    odd = TEMP.replace("level", "time") + "outputs: {seq: 1e300 * time, model: 1e-300}\n"
    with socket.create_server(("127.0.0.1", 0)) as listener, web_daemon(
            folder, "tracker", "path-volatility", models={"odd": odd},
            line_out="127.0.0.1:%d" % listener.getsockname()[1]) as daemon:
        lines, rpc = accept(listener), daemon.connect()
        hall = [rpc.call("tick", "temp.hall", i * SECOND, [20 + i / 3]) for i in range(20)]
        for i, value in enumerate((None, 1.0, -0.0, 2.5)):
            for name in ("odd.a b,c=d", 'odd."é"', "odd.ends\\", "odd.a\\,b", "path-volatility.a"):
                rpc.call("tick", name, i * SECOND, [value])
            rpc.call("tick", "all.a", i * SECOND, [20 + i])
            rpc.call("tick", "tracker.a", i * SECOND, [value, 2, 1])
        daemon.stop()
        with lines:
            return lines.read().splitlines(), hall


@pytest.mark.heavy
def test_influxdb_accepts_every_line_out(tmp_path, filterctl):
    influxdb = pytest.importorskip("influxdb")
    train_all_engines(filterctl, tmp_path)
    lines, hall = all_of_line_out(tmp_path)
    assert len(lines) == 20 + 4 * (6 + 3)
    port = free_port()
    with influxd(tmp_path, port):
        client = influxdb.InfluxDBClient("127.0.0.1", port, database="filterd")
        client.create_database("filterd")
        client.write_points(lines, protocol="line")
        stored = list(client.query("SELECT * FROM /filterd_/", epoch="ns").get_points())
        assert len(stored) == len(lines)
        assert {"odd.a b,c=d", 'odd."é"', "odd.ends%5C"} < {row["stream"] for row in stored}
        fields = {key for row in stored if row["stream"] == "all.a" for key in row
                  if row[key] is not None}
        assert {"level_sd", "w2", "z1", "z1_sd", "c", "c_denoised", "c_denoised_sd"} < fields
        query = documented("line-protocol.md", "sql", "SELECT").replace("$__interval", "1s")
        chart = client.query(query.replace("$timeFilter", "time >= 0 AND time < 1m")).get_points()
        for row, estimate in zip(chart, hall, strict=True):
            mean, variance = estimate["reference"]["mean"][0], estimate["reference"]["cov"][0][0]
            assert row["level"] == mean
            assert row["high"] == pytest.approx(mean + 1.96 * variance**0.5)
