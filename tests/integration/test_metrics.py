"""/metrics, as Prometheus and its tools see it."""
import json
import subprocess
import urllib.error
import urllib.request

import pytest

from harness import SECOND, free_port, wait_for
from web import (TEMP, Events, documented, fetch, metrics, peer, program, web_daemon,
                 write)

MODELS = {"oven": TEMP + "alarms: {hot: level > 80, silent: 1h}\n", "broken": "fields: ["}


def promtool(*args, text=None):
    done = subprocess.run([program("promtool"), "check", *args], input=text, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout


def test_metrics_count_what_happened(tmp_path):
    with web_daemon(tmp_path, models=MODELS) as daemon:
        rpc = daemon.connect()
        nis = [rpc.call("tick", "temp.a", i * SECOND, [i % 3])["reference"]["nis"]
               for i in range(9)]
        write(daemon, "oven,n=a c=90", "oven,n=b c=95", "oven,n=c c=20")
        write(daemon, "temp,n=a c=1 0", status=400)
        reloads = metrics(daemon)["reloads_total"]
        (tmp_path / "models" / "temp.yaml").write_text(TEMP.replace("0.25", "0.5"))
        rpc.call("reload")
        found = metrics(daemon)
    reference = '{model="temp",engine="reference"}'
    expected = {
        "ticks_total": 12, 'refused_total{cause="late"}': 1, "reloads_total": reloads + 1,
        "streams": 4, 'alarms_active{model="oven",alarm="hot"}': 2,
        'alarms_active{model="oven",alarm="silent"}': 0,
        'model_load_error{model="broken"}': 1, 'model_load_error{model="temp"}': 0,
        f"model_nis_total{reference}": pytest.approx(sum(nis[1:])),
        f"model_nis_channels_total{reference}": 8}
    assert {name: found[name] for name in expected} == expected
    assert found["tick_latency_seconds_count"] == found['tick_latency_seconds_bucket{le="+Inf"}']
    assert found["tick_latency_seconds_count"] >= 12
    assert not any("stream=" in name for name in found)


def test_promtool_accepts_the_metrics_and_the_documented_rules(tmp_path):
    with web_daemon(tmp_path, models=MODELS, stream_metrics=True, data=tmp_path / "data") as daemon:
        promtool("metrics", text=fetch(daemon, "/metrics"))
        for t in range(3):
            daemon.connect().call("tick", 'oven.a"} 1 \\', t, [90])
        text = fetch(daemon, "/metrics")
    assert 'filterd_stream_ticks_total{model="oven",stream="oven.a\\"} 1 \\\\"} 3\n' in text
    promtool("metrics", text=text)
    (tmp_path / "rules.yaml").write_text(documented("http.md", "yaml", "groups"))
    promtool("rules", tmp_path / "rules.yaml")


@pytest.mark.heavy
def test_prometheus_scrapes_it_and_a_quiet_feed_gets_heartbeats(tmp_path):
    """One test, since each takes five seconds of waiting."""
    token, port = "r" * 32, free_port()
    (tmp_path / "tokens").write_text(f"read {token}\nwrite {'w' * 32}\n")
    (tmp_path / "read.token").write_text(token)

    def scraped():
        try:
            query = f"http://127.0.0.1:{port}/api/v1/query?query=filterd_ticks_total"
            with urllib.request.urlopen(query) as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.HTTPError:  # it is still starting
            return None

    with web_daemon(tmp_path, tokens=tmp_path / "tokens") as daemon:
        daemon.connect(token="w" * 32).call("tick", "temp.a", 0, [1])
        quiet = Events(daemon, token=token)
        job = documented("http.md", "yaml", "scrape_configs")
        (tmp_path / "prometheus.yaml").write_text(
            "global: {scrape_interval: 250ms}\n"
            + job.replace("127.0.0.1:7480", "%s:%d" % daemon.addresses["http"]))
        with peer([program("prometheus"), f"--config.file={tmp_path}/prometheus.yaml",
                   f"--storage.tsdb.path={tmp_path}/tsdb",
                   f"--web.listen-address=127.0.0.1:{port}"], port, tmp_path / "log"):
            assert wait_for(scraped, "a scrape")[0]["value"][1] == "1"
        assert b": heartbeat\n" in iter(quiet.response.readline, b"")


def test_a_wild_reading_adds_a_bounded_amount_to_every_figure(tmp_path):
    total = 'model_nis_total{model="gated",engine="reference"}'
    gated = TEMP.replace("diffuse", "{mean: 20, cov: 1}") + "gate: {sigmas: 4, recover: 5}\n"
    with web_daemon(tmp_path, models={"gated": gated}) as daemon:
        client = daemon.connect()
        for model in ("temp", "gated"):
            readings = [4294967295 if i == 50 else 20 + 0.5 * (-1) ** i for i in range(1500)]
            sent = [client.call("tick", f"{model}.a", i * SECOND, [reading])["reference"]["nis"]
                    for i, reading in enumerate(readings)]
            assert metrics(daemon)[total.replace("gated", model)] == pytest.approx(
                sum(min(nis, 100) for nis in sent if nis is not None))
        assert all(0.5 < stream["nis"] < 2 for stream in client.call("streams"))
        assert all(0.5 < model["nis"] < 2 for model in client.call("models"))
