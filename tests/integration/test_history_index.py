"""The index by stream gives what the journal gives, and nothing depends on it.

Never remake tests/fixtures/index-1. For a new format, run this file with the path of a new folder.
"""
import json
import math
import random
import shutil
import struct
import sys
import tempfile
from pathlib import Path

from conftest import ROOT
from harness import SECOND, Daemon, models_from, wait_for
from stored import Disk, replace_model, segments
from test_formats import assert_close
from test_history import MODEL, events, feed, garble, series

PAIR = MODEL.replace("[y]", "[y, z]").replace("{H: 1, R: 1}", "{H: [[1], [1]], R: {diag: [1, 2]}}")
PAIR += "late: 3s\n"
NAMES = [f"{model}.{'s' * (i % 19)}{i}" for i in range(150) for model in ("m", "pair")]


def index_files(data):
    return sorted((data / "index").glob("*.index"))


def wait_for_index(client):
    wait_for(lambda: (kept := client.call("stats")["storage"])["indexed"] >= kept["position"])


def busy_day(client, models, names, seconds):
    """Streams of two widths, in a steady order and shuffled, with every kind of id and change."""
    rng = random.Random(20)
    for second in range(seconds):
        for name in rng.sample(names, len(names) - 9) if second % 3 == 2 else names:
            values = [rng.gauss(28, 10) for _ in range(1 + name.startswith("pair"))]
            late = 3 * SECOND // 2 if second % 7 == 6 and len(values) == 2 else 0
            client.notify("tick", name, second * SECOND - late, values,
                          [None, second, ["gateway", second]][second % 4 % 3])
        if second % 5 == 4:
            client.call("reset", rng.choice(names[:4]))
            replace_model(models, MODEL.replace("> 50", f"> {40 + second % 3}"))
            client.call("reload")
        client.call("stats")
    for name in names:  # each switches to a new version when it is next found
        client.call("get", name)


def answers(client, names):
    spans = (None, None), (4 * SECOND, 11 * SECOND)
    return [client.call(method, subject, *span) for span in spans
            for method, subject in [("alarms", ">"), ("alarms", "pair.*"),
                                    *(("history", name) for name in names)]]


def without_open_outages(found):
    for answer in found:
        answer.get("events", [])[:] = [item for item in answer.get("events", [])
                                       if item.get("until", 0) is not None]
    return found


def test_the_index_gives_what_the_journal_does_and_is_mended(tmp_path):
    models, data = models_from(tmp_path, m=MODEL, pair=PAIR), tmp_path / "data"
    some = NAMES[:6] + NAMES[6::31]
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        busy_day(client, models, NAMES, 20)
        expected = answers(client, some)
        assert not index_files(data) and expected[0]["total"] > 100
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        wait_for_index(client)
        (file,) = index_files(data)
        sound, journal = file.read_bytes(), segments(data)[0].read_bytes()
        garble(tmp_path)  # so that only the index can give the answers
        assert answers(client, some) == expected
        segments(data)[0].write_bytes(journal)
        for cut in 0, 40, 200, len(sound) // 2:
            for content in sound[:cut], sound[:cut] + bytes(len(sound) - cut):
                file.write_bytes(content)
                assert answers(client, some[:3])[:5] == expected[:5]
    with Daemon(models, data=data) as daemon:
        wait_for_index(daemon.connect())
        assert file.read_bytes()[32:] == sound[32:]


def test_a_stream_that_expired_begins_anew_in_the_index(tmp_path):
    models, data = models_from(tmp_path, m=MODEL + "expire: 100ms\n"), tmp_path / "data"
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        for value in 1000, 0:
            for name in NAMES[::2]:
                client.notify("tick", name, (2000 - value) * SECOND, [value])
            wait_for(lambda: not client.call("streams"))
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        wait_for_index(client)
        garble(tmp_path)
        answer = client.call("history", NAMES[0])
    assert series(answer, "state", "x", "reference")["value"] == [1000, 0]
    assert [item["event"] for item in answer["events"]][:3] == ["alarm", "expired", "expired"]


def test_slow_streams_keep_their_outages_beside_a_busy_one(tmp_path):
    """Some of them share the busy stream's part, which the index leaves out."""
    models, data, slow = models_from(tmp_path, m=MODEL), tmp_path / "data", NAMES[:240:2]
    for first, others in (0, slow), (100, ()), (200, slow), (300, ()):
        with Daemon(models, data=data) as daemon:
            client = daemon.connect()
            feed(client, [first + n / 100 for n in range(5000)], [0] * 5000, "m.busy")
            for name in others:
                feed(client, range(first, first + 3), [0] * 3, name)
            if first == 300:
                ended = int(segments(data)[-1].stem)
                wait_for(lambda: client.call("stats")["storage"]["indexed"] >= ended)
                for name in slow:
                    answer = client.call("history", name, 50 * SECOND, 60 * SECOND)
                    assert events(answer) == [("outage", 2, 200 * SECOND)], name


def test_the_index_of_another_journal_is_not_believed(tmp_path):
    models = models_from(tmp_path, m=MODEL)
    for value in 1, 2:
        with Daemon(models, data=tmp_path / str(value)) as daemon:
            client = daemon.connect()
            for name in NAMES[::2]:
                client.notify("tick", name, SECOND, [value])
            client.call("sync")
    with Daemon(models, data=tmp_path / "1") as daemon:
        wait_for_index(daemon.connect())
    with Daemon(models, data=tmp_path / "2") as daemon:
        client = daemon.connect()
        wait_for_index(client)
        shutil.copytree(tmp_path / "1" / "index", tmp_path / "2" / "index", dirs_exist_ok=True)
        assert series(client.call("history", NAMES[0]), "reading", "y")["value"] == [2]


def test_ticks_that_were_given_up_leave_the_index(tmp_path):
    models, data = models_from(tmp_path, m=MODEL), tmp_path / "data"
    for seconds in range(3), ():
        with Daemon(models, data=data) as daemon:
            client = daemon.connect()
            send_seconds(client, seconds)
            if not seconds:
                wait_for_index(client)
    garble(tmp_path)
    shutil.rmtree(data / "checkpoints")
    with Daemon(models, data=data, recover=True) as daemon:
        client = daemon.connect()
        wait_for_index(client)
        answer = client.call("history", NAMES[0])
        assert (answer["ticks"], len(answer["missing"])) == (2, 1)
        assert series(answer, "state", "x", "reference")["value"][-1:] == client.call(
            "get", NAMES[0])["reference"]["mean"]


def send_seconds(client, seconds):
    names, count = NAMES[::2], len(NAMES) // 2
    for second in seconds:
        client.notify("ticks", names, struct.pack(f"<{count}I", *range(count)),
                      struct.pack("<q", second * SECOND) * count,
                      struct.pack("<d", math.sin(second)) * count)
        client.call("stats")


def test_the_index_displaces_no_ticks_and_gives_way_on_a_full_disk(tmp_path):
    disk, data = Disk(tmp_path), tmp_path / "data"
    with Daemon(models_from(tmp_path, m=MODEL), data=data, retain_size="2M", env=disk.env,
                checkpoint_every="100ms", retain_age="10min") as daemon:
        client = daemon.connect()
        send_seconds(client, range(600))
        clock = iter(range(600, 10**6))

        def settled():
            send_seconds(client, [next(clock)])  # files are deleted after each checkpoint
            files = [int(path.stem) for path in index_files(data)]
            return len(files) > 5 and files[0] >= int(segments(data)[0].stem) > 0
        wait_for(settled)
        # Ticks began to go only once they and the checkpoints alone had filled the limit.
        wait_for(lambda: settled() and
                 client.call("stats")["storage"]["disk_bytes"] > (2 << 20) + (1 << 18))
        # The index goes on although the directory has reached its size.
        send_seconds(client, [next(clock) for _ in range(100)])
        client.call("sync")
        wait_for(lambda: client.call("stats")["storage"]["indexed"] >= int(segments(data)[-1].stem))
        disk.set("full")
        client.notify("tick", NAMES[0], 10**6 * SECOND, [0])
        wait_for(lambda: not index_files(data))
        disk.set("full", False)
        wait_for(lambda: len(index_files(data)) > 5)
        readings = series(client.call("history", NAMES[2], None, None, 10000), "reading", "y")
        seconds = range(readings["t"][0] // SECOND, next(clock))
        assert readings["value"] == [math.sin(second) for second in seconds]


def test_a_stored_index_and_stored_alarms_are_read(tmp_path):
    fixture = shutil.copytree(ROOT / "tests" / "fixtures" / "index-1", tmp_path, dirs_exist_ok=True)
    expected = json.loads((fixture / "answers.json").read_text())
    sound = (fixture / "data" / "index" / f"{0:020}.index").read_bytes()
    for damaged in False, True:
        with Daemon(fixture / "models", data=fixture / "data") as daemon:
            if damaged:
                garble(fixture)
            assert_close(without_open_outages(answers(daemon.connect(), NAMES[:2])), expected)
        assert index_files(fixture / "data")[0].read_bytes() == sound


def make_fixture(folder, scratch):
    models, data = models_from(scratch, m=MODEL, pair=PAIR), scratch / "data"
    with Daemon(models, data=data) as daemon:
        client = daemon.connect()
        busy_day(client, models, NAMES[:24], 12)
        expected = answers(client, NAMES[:2])
    with Daemon(models, data=data) as daemon:
        wait_for_index(daemon.connect())
    shutil.copytree(models, folder / "models")
    shutil.copytree(data, folder / "data")
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(sys.argv[1]), Path(temporary))
