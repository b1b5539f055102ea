"""The API, Server-Sent Events and who may use them."""
import base64
import ssl
import subprocess

import pytest

from harness import SECOND, Daemon, models_from, wait_for
from web import TEMP, Events, api, fetch, metrics, send, web_daemon, write


@pytest.fixture
def daemon(tmp_path):
    guarded = TEMP + "gate: {sigmas: 4, recover: 5}\nalarms: {hot: level > 80}\nhistory: 16\n"
    with web_daemon(tmp_path, models={"oven": guarded}) as running:
        yield running


def steady(count, start=0, series="temp,room=hall"):
    return [f"{series} c=20 {(start + i) * SECOND}" for i in range(count)]


def seqs(events):
    return [data["seq"] for _, data in events]


def test_api_gives_what_rpc_gives(daemon):
    write(daemon, *(f"oven,n={n} c={20 + i / 7} {i * SECOND}" for i in range(5) for n in "abc"))
    rpc = daemon.connect()
    assert api(daemon, "get", stream="oven.a") == rpc.call("get", "oven.a")
    assert api(daemon, "models") == rpc.call("models")
    assert api(daemon, "smooth", stream="oven.a", n=3) == rpc.call("smooth", "oven.a", 3)
    assert (api(daemon, "forecast", stream="oven.a", seconds="0,1.5")
            == rpc.call("forecast", "oven.a", [0, 1.5]))
    page = api(daemon, "streams", pattern="oven.*", after="oven.a", limit=1)
    assert [row["stream"] for row in page] == ["oven.b"]
    assert api(daemon, "stats")["ticks"] == 15
    assert fetch(daemon, "/healthz") == "ok\n"


@pytest.mark.parametrize("path, status, cause", [
    ("/api/get?stream=temp.none", 404, "temp.none"),
    ("/api/get", 400, "name the stream"),
    ("/api/forecast?stream=temp.a&seconds=1,x", 400, "horizons"),
    ("/api/overview?sort=colour", 400, "sort must be"),
    ("/events?streams=a..b", 400, "a..b"),
    ("/events?every=-1", 400, "every is '-1'"),
    ("/events?flags=outlier,odd", 400, "no flag 'odd'"),
    ("/nothing", 404, "try /"),
])
def test_a_wrong_request_is_told_why(daemon, path, status, cause):
    assert cause in fetch(daemon, path, status=status)["message"]


def test_methods(daemon):
    assert send(daemon, "/write").headers["Allow"] == "POST"
    fetch(daemon, "/api/stats", b"", status=405)
    assert send(daemon, "/", method="HEAD").status == 200
    assert send(daemon, "/events", method="HEAD").status == 200


def test_overview_searches_sorts_and_pages_ten_thousand_streams(daemon):
    write(daemon, *(f"oven,n=k{n} c={90 if n % 2500 == 7 else 20}" for n in range(10000)))
    write(daemon, *["oven,n=k9000 c=20"] * 3, "temp,n=k9 c=1")

    def names(**query):
        return [row["name"].removeprefix("oven.k") for row in
                api(daemon, "overview", **query)["streams"]]

    assert names(offset=5000, limit=3) == ["5000", "5001", "5002"]
    assert names(sort="-alarms", limit=5) == ["7", "2507", "5007", "7507", "0"]
    assert names(sort="-seq", limit=1) == ["9000"]
    assert names(search="HOT", sort="-name") == ["7507", "5007", "2507", "7"]
    assert names(search="*.k9") == ["9", "temp.k9"]
    assert names(offset=20000) == []
    found = api(daemon, "overview", search="k999")
    assert (found["total"], found["matched"]) == (10001, 11)


def test_charts_pair_a_channel_only_with_a_state_that_it_reads_directly(tmp_path):
    scaled = TEMP.replace("H: 1", "H: 2")
    with web_daemon(tmp_path, "tracker", "path-volatility", models={"scaled": scaled}) as daemon:
        write(daemon, "tracker east=1,north=2,accuracy=1", "path-volatility y=1", "scaled c=1")
        assert [api(daemon, "charts", stream=f"{model}.default")["measures"] for model in
                ("tracker", "path-volatility", "scaled")] == [["x", "y"], [None], [None]]


def test_recent_estimates_are_kept_for_the_first_streams_and_for_those_asked_for(daemon, tmp_path):
    rpc = daemon.connect()

    def tick(stream, times):
        return [rpc.call("tick", stream, t * SECOND, [t % 7]) for t in times]

    seen = tick("temp.first", range(600))
    (tmp_path / "models" / "temp.yaml").write_text(TEMP.replace("0.25", "1"))
    rpc.call("reload")
    seen += tick("temp.first", [600])
    assert api(daemon, "recent", stream="temp.first") == seen[-500:]
    assert api(daemon, "recent", stream="temp.first", after=599) == seen[-2:]

    write(daemon, *(f"temp,n={n} c=1" for n in range(100)))
    last = tick("temp.late", range(3))[-1:]
    assert api(daemon, "recent", stream="temp.late") == last
    since = tick("temp.late", range(3, 6))
    assert api(daemon, "recent", stream="temp.late") == since
    assert api(daemon, "recent", stream="temp.first") == seen[-1:]

    (tmp_path / "models" / "temp.yaml").write_text(TEMP.replace("level", "other"))
    rpc.call("reload")
    assert tick("temp.late", [6]) == api(daemon, "recent", stream="temp.late")


def test_events_carry_matching_estimates_and_alarms(daemon):
    rpc, feed = daemon.connect(), Events(daemon, streams="oven.*")
    write(daemon, "temp,n=a c=1")
    estimate = rpc.call("tick", "oven.a", 1, [90.0])
    events = dict(feed.take(2))
    assert events["message"] == estimate
    assert (events["alarm"]["alarm"], events["alarm"]["on"]) == ("hot", True)


def test_every_thins_but_keeps_the_latest_and_the_flagged(daemon):
    rare = Events(daemon, every=3600, flags="outlier")
    often = Events(daemon, every=0.05)
    write(daemon, *steady(50, series="oven"), f"oven c=70 {50 * SECOND}", *steady(49, 51, "oven"))
    assert seqs(rare.take(2)) == [1, 51]
    seen = []
    for _, estimate in often:
        seen.append(estimate["seq"])
        if seen[-1] == 100:
            break
    assert len(seen) < 50


def test_a_client_resumes_where_it_left_off(daemon):
    feed = Events(daemon)
    write(daemon, *steady(3))
    assert seqs(feed.take(2)) == [1, 2]
    feed.close()
    write(daemon, *steady(2, 3))
    assert seqs(Events(daemon, feed.last_id).take(3)) == [3, 4, 5]


def test_an_id_from_before_a_restart_gets_a_gap(tmp_path):
    with web_daemon(tmp_path) as daemon:
        feed = Events(daemon)
        write(daemon, *steady(2))
        daemon.stop()
        assert seqs(feed) == [1, 2]  # and the feed ends cleanly
    with web_daemon(tmp_path) as daemon:
        assert Events(daemon, feed.last_id).take(1) == [("gap", {"lost": None})]


@pytest.mark.parametrize("beside_a_fast_one", [False, True])
def test_a_slow_client_is_told_exactly_what_it_lost(tmp_path, beside_a_fast_one):
    rounds, size = 40, 250
    series = "temp,room=" + "x" * 200 + " c=20 %d"
    wide = TEMP + "outputs: {%s}\n" % ", ".join(f"{'o' * 50}{i}: 1" for i in range(20))
    with web_daemon(tmp_path, models={"temp": wide}, max_queue=1 << 20) as daemon:
        slow = Events(daemon)
        fast = Events(daemon) if beside_a_fast_one else None
        for first in range(1, rounds * size, size):
            write(daemon, *(series % i for i in range(first, first + size)))
            assert not fast or seqs(fast.take(size)) == list(range(first, first + size))
        expected, lost = 1, 0
        for event, data in slow:
            assert event == "gap" or data["seq"] == expected
            expected += data.get("lost", 1)
            lost += data.get("lost", 0)
            if expected > rounds * size:
                break
        assert expected == rounds * size + 1
        assert 0 < lost == metrics(daemon)["dropped_total"]


def test_pages_elsewhere_can_neither_read_nor_write(tmp_path):
    with web_daemon(tmp_path, http_hosts="wall.example, b.example",
                    http_origins="https://app.example/") as daemon:
        own = "%s:%d" % daemon.addresses["http"]
        for host in ("localhost:1", "[::1]:80", "WALL.example:443", "b.example"):
            fetch(daemon, "/api/stats", headers={"Host": host})
        for host in ("other.example", "127.0.0.1.other.example", "wall.example.other.example"):
            refusal = fetch(daemon, "/api/stats", status=403, headers={"Host": host})
            assert "--http-hosts" in refusal["message"]
        for origin in ("http://other.example", "null", "http://127.0.0.1:1", "http://app.example"):
            fetch(daemon, "/write", b"temp c=1", 403, headers={"Origin": origin})
            fetch(daemon, "/events", status=403, headers={"Origin": origin})
        assert api(daemon, "stats")["ticks"] == 0
        fetch(daemon, "/write", b"temp c=1", 204, headers={"Origin": f"http://{own}"})
        for method in ("OPTIONS", "GET"):
            reply = send(daemon, "/api/stats", None, {"Origin": "https://app.example"}, method)
            assert reply.headers["Access-Control-Allow-Origin"] == "https://app.example"
        assert "Access-Control-Allow-Origin" not in send(daemon, "/api/stats").headers


def test_tokens_and_tls(tmp_path):
    reader, writer = "r" * 32, "w" * 32
    (tmp_path / "tokens").write_text(f"read {reader}\nwrite {writer}\n")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=localhost",
                    "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = ssl.create_default_context(cafile=cert)
    with web_daemon(tmp_path, tokens=tmp_path / "tokens", tls_cert=cert, tls_key=key) as daemon:
        def ask(path, status, authorization=None, body=None):
            headers = {"Authorization": authorization} if authorization else {}
            fetch(daemon, path, body, status, headers=headers, tls=tls)

        ask("/", 200)
        ask("/healthz", 200)
        for path in ("/events", "/metrics", "/api/stats", "/api/overview"):
            ask(path, 401)
            ask(path, 401, f"Bearer {reader[:-1]}")
        ask("/metrics", 200, f"Bearer {reader}")
        ask("/write", 401, body=b"temp c=1")
        ask("/write", 403, f"Bearer {reader}", b"temp c=1")
        feed = Events(daemon, tls=tls, token=reader)
        basic = base64.b64encode(f"anyone:{writer}".encode()).decode()
        ask("/write", 204, f"Basic {basic}", b"temp c=2")
        ask("/api/v2/write", 204, f"Token {writer}", b"temp c=3")
        ask(f"/write?u=anyone&p={writer}", 204, body=b"temp c=4\n" * 20000)
        assert [data["y"] for _, data in feed.take(3)] == [[2], [3], [4]]
        with pytest.raises(ConnectionError):
            send(daemon, "/healthz")


@pytest.mark.parametrize("port, with_tokens", [("http", False), ("line", True)])
def test_other_addresses_than_loopback_are_refused(tmp_path, port, with_tokens):
    (tmp_path / "tokens").write_text(f"write {'w' * 32}\n")
    daemon = Daemon(models_from(tmp_path), wait=False, **{port: "0.0.0.0:0"},
                    tokens=tmp_path / "tokens" if with_tokens else None)
    with daemon:
        wait_for(daemon.process.poll, "it to fail")
        assert "--insecure" in daemon.log
