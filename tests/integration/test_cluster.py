"""Daemons on one NATS server answer as a lone daemon does."""
import contextlib
import json
import random
import select
import signal
import struct
import subprocess
import time
import urllib.error
import urllib.request

import msgpack
import pytest

from cluster import Cluster, Plain, checkpoint, owners, require_nats, status, wait_for_owners
from conftest import FILTERCTL
from credentials import make_operator
from harness import SECOND, WALK, Daemon, RpcError, freeze, models_from, notification, wait_for
from test_busy_streams import dense

require_nats()

MODELS = {"walk": WALK + "history: 16\nalarms: {high: x > 50}\n",
          "other": WALK.replace("R: 1", "R: 2") + "outputs: {twice: 2 * x}\n",
          "brief": WALK + "alarms: {silent: 200ms}\nexpire: 1500ms\n"}
NOISY = WALK.replace("R: 1", "R: 9")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Only the first has the models' files."""
    with Cluster(tmp_path_factory.mktemp("pair"), http="127.0.0.1:0",
                 nats_publish="estimates") as cluster:
        wait_for_owners(cluster.add(MODELS), cluster.add())
        yield cluster


def http(daemon, path, data=None):
    try:
        with urllib.request.urlopen("http://%s:%d" % daemon.addresses["http"] + path, data) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def hashes(daemon):
    return {model["name"]: model["hash"] for model in daemon.client.call("models")}


def by_stream(notifications):
    """Their order is only promised within a stream."""
    return sorted(notifications, key=lambda each: each[1][0].get("stream", ""))


def converse(client):
    """The answers to pipelined requests of every kind, and the notifications in between."""
    names = [f"walk.same.{i}" for i in range(12)]
    calls = [("subscribe", "walk.same.*"), ("subscribe", "*.same.3")]
    calls += [("tick", name, k * SECOND, [k * 40.0 + i], k + 1)
              for k in range(3) for i, name in enumerate(names)]
    calls += [("tick", names[0], 0, [1.0]), ("tick", names[0], 9 * SECOND, [1.0], 2),
              ("tick", names[0], 9 * SECOND, [1.0, 2.0]), ("tick", "other.a", 0, [1.0]),
              ("tick", "walk.*", 0, [1.0]), ("tick", names[0], 2**62, [1.0]),
              ("tick", names[1], 9 * SECOND, {"y": 2.5}),
              ("ticks", names[2], None, struct.pack("3q", 5 * SECOND, 0, 6 * SECOND),
               struct.pack("3d", 1, 2, 3)),
              ("get", names[3]), ("get", "walk.same.none"), ("get",),
              ("forecast", names[3], [1, 2]), ("forecast", names[3], "soon"),
              ("smooth", names[3], 2), ("reset", names[3]), ("tick", names[3], 0, [1.0]),
              ("unsubscribe", 1), ("tick", names[4], 9 * SECOND, [1.0])]
    answers = []
    for request in [client.request(*call) for call in calls]:
        try:
            answers.append(client.result(request))
        except RpcError as failure:
            answers.append(failure.error if failure.code != "future" else "future")
    client.notify("tick", names[5], 0, [1.0])
    listed = client.call("streams", "walk.same.>", {"after": names[1], "limit": 5})
    return answers, [{**row, "age": None} for row in listed], by_stream(client.drain())


def test_every_request_gets_a_lone_daemons_answer(pair, tmp_path):
    with Daemon(models_from(tmp_path, **MODELS)) as lone:
        expected = converse(lone.connect())
    assert {name for name, _ in expected[2]} == {"estimate", "event", "error"}
    assert converse(pair.daemons[1].connect()) == expected


def test_requests_do_not_wait_for_each_others_answers(pair):
    daemon = pair.daemons[0]
    client, gone = daemon.connect(), daemon.connect()
    with pair.servers[0].frozen():
        calls = [call for k in range(1, 400) for call in (
            ("tick", f"walk.piped.{k % 7}", k, [1.0]), ("tick", "walk.piped.0", "soon", [1.0]),
            ("get", f"walk.piped.{k % 7}"), ("sync",))]
        requests = [client.request(*call) for call in calls]
        gone.request("tick", "walk.piped.gone", 0, [1.0])
        gone.close()
        wait_for(lambda: status(daemon)["pending"] == 1024 // 4 + 1, "all that may be owed")
    for k, (tick, bad, get, sync) in enumerate(zip(*[iter(requests)] * 4), 1):
        estimate = client.result(tick)
        with pytest.raises(RpcError, match="bad_time"):
            client.result(bad)
        assert estimate["t"] == client.result(get)["t"] == k
        client.result(sync)
    assert client.call("get", "walk.piped.gone")["seq"] == 1


def test_responses_that_wait_for_an_earlier_one_count_as_queued(pair):
    daemon, other = pair.daemons
    client = daemon.connect()
    freeze(other.process)
    try:
        requests = [client.request("tick", f"walk.held.{i}", 0, [1.0]) for i in range(40)]
        wait_for(lambda: daemon.client.call("stats")["queued_bytes"] > 1000, "held responses")
    finally:
        other.process.send_signal(signal.SIGCONT)
    assert [client.result(request)["seq"] for request in requests] == [1] * 40
    assert daemon.client.call("stats")["queued_bytes"] == 0


def test_a_sender_is_read_no_faster_than_owners_answer(tmp_path):
    """So little lies in the log before another's tick."""
    with Cluster(tmp_path, partitions=1) as cluster:
        daemon = cluster.add({"wide": dense(states=64)})
        sender = daemon.connect()
        sender.call("tick", "wide.a", 0, [0.0])
        request = sender.request("ticks", "wide.a", None, bytes(8 * 2000), bytes(8 * 2000))
        assert wait_for(lambda: status(daemon)["pending"], "the first ticks") < 500
        assert sender.result(request)["accepted"] == 2000


def flood(sender, subscriber, count):
    """What comes of ticks whose streams recur within a batch: few, then more than a batch can name.
    Flags and alarms change, some ticks are refused, and streams are reset in between."""
    subscriber.call("subscribe", "*.flood.*", {"lifecycle": True})
    draw, frames = random.Random(1), []
    for k in range(count):
        key = draw.randrange(9 if k < count // 4 else 6000)
        name = f"{'other' if key % 3 else 'walk'}.flood.{key}"
        t = 0 if k % 101 == 100 else k * 10**6
        frames.append(notification("tick", name + "." * (k % 997 == 5), t, [draw.gauss(45, 30)],
                                   *[["source", k // 20]] * (key % 4 == 0)))
        if k % 300 == 299 and k < count // 4:
            frames.append(notification("reset", name))
    sender.send(b"".join(frames))
    refusals = sender.drain()
    subscriber.call("streams", "none.>")
    return by_stream(refusals), by_stream(
        [(name, [{**params[0], "t": None} if params[0].get("event") == "reset" else params[0]])
         for name, params in subscriber.drain()])


def test_a_flood_gives_a_lone_daemons_estimates(pair, tmp_path):
    with Daemon(models_from(tmp_path, **MODELS)) as lone:
        expected = flood(lone.connect(), lone.connect(), 12000)
    assert {params[0]["code"] for _, params in expected[0]} == {"late", "bad_name"}
    got = flood(*(daemon.connect() for daemon in pair.daemons), 12000)
    assert got == expected


def test_a_subscriber_gets_what_another_daemon_takes(pair):
    first, second = (daemon.connect() for daemon in pair.daemons)
    first.call("subscribe", "walk.far.*")
    paced = pair.daemons[0].connect()
    paced.call("subscribe", "walk.far.7", {"every": 0.2})
    second.send(b"".join(notification("tick", f"walk.far.{i}", None, [k])
                         for k in range(500) for i in range(20)))
    second.call("sync")
    seen = {}
    for estimate in first.take("estimate", 10000):
        seen.setdefault(estimate["stream"], []).append(estimate["seq"])
        assert abs(estimate["t"] - time.time_ns()) < 600 * SECOND
    assert list(seen.values()) == [list(range(1, 501))] * 20
    wait_for(lambda: paced.take("estimate")[0]["seq"] == 500, "the estimate that was held back")


def test_each_of_two_overlapping_resets_is_told(pair):
    client = pair.daemons[0].connect()
    client.call("subscribe", "walk.twice.*", {"lifecycle": True})
    client.call("subscribe", "*.twice.a")
    client.call("tick", "walk.twice.a", 0, [1.0])
    client.send(2 * notification("reset", "walk.twice.a"))
    assert [params[0]["event"] for name, params in client.drain() if name == "event"] == [
        "reset", "reset"]


def test_an_alarm_counts_if_an_event_comes_first(tmp_path):
    with Cluster(tmp_path) as cluster:
        client = cluster.add(MODELS).client
        client.call("tick", "walk.a", 0, [1000.0])
        client.call("subscribe", "walk.*")
        client.call("reset", "walk.a")
        client.call("tick", "walk.a", SECOND, [1000.0])
        assert client.call("stats")["alarms"] == 1


def test_subscribers_and_counts_across_reloads_are_a_lone_daemons(tmp_path):
    def story(sender, watcher):
        extra, reader, counts = watcher.connect(), watcher.connect(), []
        for i in range(3):
            extra.call("subscribe", f"walk.flood.{i}")
        seen = flood(sender.connect(), reader, 1300)
        for turn, alarm in enumerate(["{high: x > 50}", "{high: x > 50}", "{}", "{low: x < 20}"]):
            text = MODELS["walk"].replace("{high: x > 50}", alarm)
            (sender.models / "walk.yaml").write_text(text)
            sender.client.call("reload")
            for i, row in enumerate(sender.client.call("streams", "walk.>", {"limit": 10000})):
                reset = notification("reset", row["stream"]) * (i % 7 == turn)
                sender.client.send(reset + notification(
                    "tick", row["stream"], (turn + 1) * 99 * SECOND, [(i + 9 * turn) % 100]))
            sender.client.call("sync")
            watcher.client.call("streams", "none.>")
            counts.append([watcher.client.call("stats")[key] for key in ("streams", "alarms")])
        later = [item for item in reader.drain() if item[0] == "estimate"]
        told = [(name, [{**item, "t": None} if name == "event" else item])  # some have the clock's
                for name, [item] in extra.drain()]
        return seen, by_stream(told), by_stream(later), counts

    with Daemon(models_from(tmp_path, **MODELS)) as lone:
        lone.models, lone.client = tmp_path / "models", lone.connect()
        expected = story(lone, lone)
    assert [alarms > 0 for _, alarms in expected[-1]] == [True, True, False, True]
    with Cluster(tmp_path) as cluster:
        daemons = cluster.add(MODELS), cluster.add()
        wait_for_owners(*daemons)
        assert story(*daemons) == expected


def test_silence_and_expiry_are_told_once(pair):
    client = pair.daemons[1].connect()
    client.call("subscribe", "brief.>")
    client.call("tick", "brief.a", None, [1.0])
    wait_for(lambda: not client.call("streams", "brief.>"), "the stream to expire")
    events = [params[0] for name, params in client.drain() if name == "event"]
    assert [(event["alarm"], event["on"]) for event in events] == [("silent", True)]


def test_http_and_status_show_the_whole_cluster(pair):
    first, second = pair.daemons
    lines = "".join(f"walk,a=web,b={i} y=1 5\n" for i in range(8)).encode()
    assert http(first, "/write", lines)[0] == 204
    code, text = http(first, "/write", b"walk,a=web,b=0 y=1 1\n")
    assert code == 400 and "walk.web.0" in text
    assert len(json.loads(http(second, "/api/streams?pattern=walk.web.*")[1])) == 8
    assert json.loads(http(second, "/api/get?stream=walk.web.3")[1])["seq"] == 1
    assert http(second, "/api/get?stream=walk.web.9")[0] == 404
    assert owners(second).count("d0") == 2
    metrics = http(second, "/metrics")[1]
    assert f'filterd_partition_lag{{partition="3",owner="{owners(second)[3]}"}}' in metrics
    shown = subprocess.run([FILTERCTL, "status", "--connect", second.address], check=True,
                           capture_output=True, text=True).stdout
    assert "d0" in shown and "d1" in shown and "lag" in shown.lower()
    wait_for(lambda: first.client.call("tick", "walk.rate", None, [1.0]) and
             any(node["rate"] for node in status(second)["nodes"]), "the other daemon's rate")


def test_a_dashboard_shows_streams_that_have_gone_quiet(tmp_path):
    def shown(daemon, path):
        code, text = http(daemon, "/api/" + path)
        return code == 200 and json.loads(text)

    with Cluster(tmp_path, http="127.0.0.1:0") as cluster:
        first = cluster.add({"walk": WALK + "alarms: {silent: 100ms, high: x > 50}\n"})
        second = cluster.add()
        wait_for_owners(second, first)
        last = [first.client.call("tick", f"walk.{i}", 0, [40.0 * i]) for i in range(6)]
        wait_for(lambda: all("silent" in row["alarms"] for row in first.client.call("streams")))
        assert wait_for(lambda: shown(second, "recent?stream=walk.3")) == [last[3]]
        wait_for(lambda: shown(second, "overview")["total"] == 6, "every stream")
        assert [(row["name"], row["seq"], row["nis"], sorted(row["alarms"]))
                for row in shown(second, "overview")["streams"]] == [
            (row["stream"], 1, pytest.approx(row["nis"]), sorted(row["alarms"]))
            for row in first.client.call("streams")]


def test_estimates_are_published_on_plain_subjects(pair):
    with contextlib.closing(Plain(pair.servers[0])) as consumer:
        consumer.subscribe("estimates.walk.plain.>")
        estimate = pair.daemons[0].client.call("tick", "walk.plain.a b", 0, [1.0])
        assert consumer.receive() == ("estimates.walk.plain.a%20b", estimate)

        sent = pair.daemons[1].connect()
        sent.call("subscribe", "walk.plain.*")
        sent.send(b"".join(notification("tick", f"walk.plain.é{i}", k, [k])
                           for k in range(100) for i in range(10)))
        expected = sorted(sent.take("estimate", 1000), key=lambda each: each["stream"])
        got = sorted((consumer.receive() for _ in expected), key=lambda each: each[0])
        assert got == [("estimates." + each["stream"], each) for each in expected]


def test_the_latest_change_to_any_directory_is_served(tmp_path):
    with Cluster(tmp_path) as cluster:
        first, second = cluster.add({"walk": WALK}), cluster.add({"walk": WALK})
        old = first.client.call("tick", "walk.a", 0, [1.0])["model"]
        (second.models / "walk.yaml").write_text(NOISY)
        new = second.client.call("reload")["walk"]["hash"]
        estimate = first.client.call("tick", "walk.a", SECOND, [1.0])
        assert (estimate["model"], estimate["seq"]) == (new, 2) and new != old

        behind = cluster.add({"walk": WALK})
        assert hashes(behind) == {"walk": new} and "has replaced" in behind.log
        (first.models / "walk.yaml").unlink()
        assert first.client.call("reload")["walk"]["hash"] == new

        ahead = cluster.add({"walk": WALK + "max_gap: 1h\n"})
        assert hashes(ahead)["walk"] not in (old, new)
        wait_for(lambda: hashes(first) == hashes(ahead), "the new version")
        (ahead.models / "walk.yaml").unlink()
        wait_for(lambda: not hashes(second), "the removal")
        assert second.client.refusal("tick", "walk.a", 0, [1.0])["code"] == "unknown_model"


def test_checkpoints_replace_the_log_and_outlast_every_daemon(tmp_path):
    streams = 6000  # so that a checkpoint and an answer each take several messages
    with Cluster(tmp_path, partitions=1, checkpoint_every="50ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        first = cluster.add({"walk": WALK})
        for k in range(3):
            first.client.send(b"".join(notification("tick", f"walk.{i}", k, [i], k + 1)
                                       for i in range(streams)))
            last = first.client.call("get", "walk.77")
            wait_for(lambda: plain.api("STREAM.INFO.filterd_log_0")["state"]["messages"] == 1,
                     "the log to be trimmed")
        heads = "filterd.object.checkpoint.0.*.*.head"
        wait_for(lambda: len(plain.api("STREAM.INFO.filterd_objects", subjects_filter=heads)
                             ["state"]["subjects"]) == 1, "one checkpoint")
        first.client.notify("tick", "walk.last", 0, [1.0])
        first.stop()

        second = cluster.add(partitions=9)
        assert second.client.call("get", "walk.77") == last
        assert second.client.refusal("tick", "walk.77", 9, [1.0], 3)["code"] == "duplicate"
        assert len(second.client.call("streams")) == streams + 1
        assert len(status(second)["partitions"]) == 1


def test_without_nats_senders_are_told_then_paused_and_nothing_is_lost(tmp_path):
    with Cluster(tmp_path, lease="500ms", http="127.0.0.1:0") as cluster:
        daemon = cluster.add({"walk": WALK})
        sender = daemon.connect()
        sender.notify("tick", "walk.kept", 0, [1.0])
        wait_for(lambda: daemon.client.call("stats")["ticks"] == 1, "the first tick")
        cluster.servers[0].kill()
        sender.notify("tick", "walk.kept", 1, [1.0])
        assert sender.refusal("sync")["code"] == "unavailable"
        assert http(daemon, "/healthz") == (503, "failing: NATS is unreachable\n")

        name, rows = "walk.many", 13500  # 1.3 MB a frame, once each tick has its id
        for k in range(10):
            sender.notify("ticks", name, None, None, bytes(8 * rows), ["x" * 64, k * rows])
        wait_for(lambda: status(daemon)["pending"] > 6 * rows, "the queue to fill")
        time.sleep(0.1)
        assert status(daemon)["pending"] < 9 * rows

        cluster.servers[0].start()
        wait_for(lambda: http(daemon, "/healthz")[0] == 200, "NATS")
        assert sender.call("get", name)["seq"] == 10 * rows
        assert sender.call("get", "walk.kept")["seq"] == 2


def refusal(tmp_path, **options):
    with Daemon(models_from(tmp_path), wait=False, **options) as daemon:
        assert daemon.process.wait() == 1
        return daemon.log


def test_tls_and_a_password_are_checked(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost", "-addext",
                    "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key],
                   check=True, capture_output=True)
    flags = ["--tlsverify", "--tlscert", cert, "--tlskey", key, "--tlscacert", cert,
             "--user", "ann", "--pass", "sesame"]
    with Cluster(tmp_path, flags=flags) as cluster:
        url = f"tls://ann:sesame@localhost:{cluster.servers[0].port}"
        tls = {"nats_ca": cert, "nats_cert": cert, "nats_key": key}
        daemon = cluster.add({"walk": WALK}, nats=url, **tls)
        assert daemon.client.call("tick", "walk.a", 0, [1.0])["seq"] == 1
        daemon.client.send(b"".join(notification("tick", f"walk.{i}", 0, [1.0])
                                    for i in range(3000)))  # messages of many TLS records
        assert len(daemon.client.call("streams")) == 3001
        wrong = refusal(tmp_path, nats=url.replace("sesame", "sesam"), **tls)
        assert "Authorization" in wrong and "sesam" not in wrong + daemon.log
        assert "cannot connect" in refusal(tmp_path, nats=url, nats_cert=cert, nats_key=key)


def test_a_creds_file_is_checked(tmp_path):
    config, user, stranger = make_operator(tmp_path)
    with Cluster(tmp_path, flags=["-c", config], lease="500ms") as cluster:
        daemon = cluster.add({"walk": WALK}, nats_credentials=user)
        assert daemon.client.call("tick", "walk.a", 0, [1.0])["seq"] == 1
        cluster.servers[0].kill()
        cluster.servers[0].start()
        daemon.wait_for_log("connected again")
        wait_for(lambda: not status(daemon)["trouble"], "NATS")
        assert daemon.client.call("tick", "walk.a", 1, [1.0])["seq"] == 2

        url = cluster.options["nats"]
        assert "Authorization" in refusal(tmp_path, nats=url)
        assert "Authorization" in refusal(tmp_path, nats=url, nats_credentials=stranger)
        assert "lost.creds" in refusal(tmp_path, nats=url, nats_credentials="lost.creds")
        assert "no nkey user seed" in refusal(tmp_path, nats=url, nats_credentials=config)


@pytest.mark.parametrize("options, cause", [
    ({"nats_prefix": "a.b"}, "nats_prefix"),
    ({"nats_publish": "filterd.out"}, "own subjects"),
    ({"nats_publish": "out.>"}, "wildcards"),
    ({"lease": "1ms"}, "lease"),
    ({"nats_prefix": "wide", "replicas": 3}, "eplicas"),
])
def test_bad_settings_name_their_cause(pair, tmp_path, options, cause):
    assert cause in refusal(tmp_path, nats=pair.options["nats"], **options)


def test_mistakes_are_undone_as_on_a_lone_daemon_though_the_owner_changes(tmp_path):
    """A typo in a state's name and a tick dated ahead, each put right after a checkpoint."""
    start = time.time_ns() - 30 * SECOND

    def story(daemon, hand_over):
        def tick(*steps):
            return [daemon.client.call("tick", "walk.a", start + k * SECOND, [k % 5])
                    for k in steps]

        def change(text):
            (daemon.models / "walk.yaml").write_text(text)
            daemon.client.call("reload")

        told = tick(0, 1, 2)
        change(WALK.replace("[x]", "[xx]"))
        told += tick(3)
        daemon = hand_over(daemon)
        change(WALK + "# mended\n")
        told += tick(4, 3000)
        daemon = hand_over(daemon)
        return told + tick(5, 6)

    with Daemon(models_from(tmp_path, walk=WALK)) as lone:
        lone.models, lone.client = tmp_path / "models", lone.connect()
        expected = story(lone, lambda same: same)
    with Cluster(tmp_path, partitions=1, checkpoint_every="20ms") as cluster, \
            contextlib.closing(Plain(cluster.servers[0])) as plain:
        def hand_over(owner):
            checkpoint(plain)
            owner.kill()
            return cluster.add()

        assert story(cluster.add({"walk": WALK}), hand_over) == expected


def test_a_point_that_is_written_again_counts_once(pair):
    lines = b"".join(b"walk,a=again y=%d %d\n" % (k, k * SECOND + 10**18) for k in (1, 2, 2))
    assert [http(daemon, "/write", lines)[0] for daemon in pair.daemons] == [204, 204]
    assert pair.daemons[0].client.call("get", "walk.again")["seq"] == 2


@pytest.mark.heavy
def test_ticks_pass_forecasts_that_take_long(tmp_path):
    size = 32
    drift = [[-1 / (1 + abs(i - j)) for i in range(size)] for j in range(size)]
    wide = {"format": 1, "fields": ["y"], "state": [f"x{i}" for i in range(size)],
            "signal": {"a1": drift, "b1": {"diag": [1] * size}},
            "samples": {"H": [[1] * size], "R": 1},
            "prior": {"mean": [0] * size, "cov": {"diag": [1] * size}}}
    with Cluster(tmp_path, partitions=1) as cluster:
        daemon = cluster.add({"walk": WALK, "wide": json.dumps(wide)})
        daemon.client.call("tick", "wide.a", 0, [1.0])
        asker = daemon.connect()
        daemon.client.call("subscribe", "walk.a")
        horizons = [1e5 + k for k in range(250)]
        asker.send(msgpack.packb([0, 99, "forecast", ["wide.a", horizons]]) +
                   notification("tick", "walk.a", 0, [1.0]))
        daemon.client.take("estimate")
        assert not select.select([asker.socket], [], [], 0)[0], "the forecast held the tick up"
        assert len(asker.result(99)) == len(horizons)
