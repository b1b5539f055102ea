"""Model files that appear, change, break and vanish under a running daemon."""
import os
import random
import signal
import threading

import pytest

from harness import SECOND, WALK, Daemon, models_from, notification, wait_for


def with_noise(variance):
    return WALK.replace("R: 1", f"R: {variance}")


def listed(client):
    return {model["name"]: model for model in client.call("models")}


def test_changes_on_disk_take_effect_by_themselves(tmp_path):
    models = models_from(tmp_path)
    path = models / "walk.yaml"
    with Daemon(models) as daemon:
        client, watcher = daemon.connect(), daemon.connect()
        watcher.call("subscribe", "other.>", {"lifecycle": True})
        path.write_text(WALK)
        [added] = watcher.take("event")
        first = client.call("tick", "walk.a", 0, [3])
        assert (added["name"], added["hash"]) == ("walk", first["model"])

        path.write_text(WALK.replace("samples", "sampels"))
        [broken] = watcher.take("event")
        assert broken["hash"] == first["model"] and "walk.yaml:5" in broken["error"]
        assert "sampels" in daemon.log and "still serving" in daemon.log

        path.unlink()
        assert watcher.take("event")[0]["hash"] is None
        assert client.refusal("tick", "walk.a", 0, [3])["code"] == "unknown_model"
        assert client.call("streams") == [] and client.call("models") == []

        path.write_text(with_noise(2))
        watcher.take("event")
        assert client.call("get", "walk.a")["model"] == first["model"]
        second = client.call("tick", "walk.a", 0, [6])
        assert second["model"] != first["model"] and (second["seq"], second["flags"]) == (2, [])
        # From N(2, 2/3), with the new noise.
        assert second["reference"]["mean"] == pytest.approx([3])


def test_a_swapped_symbolic_link_is_seen(tmp_path):
    for version in (1, 2):
        (tmp_path / f"v{version}").mkdir()
        (tmp_path / f"v{version}" / "walk.yaml").write_text(with_noise(version))
    (tmp_path / "current").symlink_to("v1")
    with Daemon(tmp_path / "current") as daemon:
        client = daemon.connect()
        before = listed(client)["walk"]["hash"]
        (tmp_path / "next").symlink_to("v2")
        os.rename(tmp_path / "next", tmp_path / "current")
        wait_for(lambda: listed(client)["walk"]["hash"] != before)

        (tmp_path / "current").unlink()
        assert "cannot read the model directory" in client.refusal("reload")["message"]
        assert client.call("tick", "walk.a", 0, [0])["seq"] == 1


def test_what_a_reload_keeps(tmp_path):
    models = models_from(tmp_path, walk=WALK)
    with Daemon(models) as daemon:
        client = daemon.connect()
        first = client.call("tick", "walk.a", 0, [3], 1)
        (models / "walk.yaml").write_text(WALK)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("SIGHUP")
        assert client.call("reload") == {"walk": {"hash": first["model"], "error": None}}
        assert client.call("stats")["reloads"] == 0

        (models / "walk.yaml").write_text(WALK.replace("[x]", "[level]"))
        client.call("reload")
        between = client.call("get", "walk.a")
        assert "reference" not in between and between["ids"] == {"": 1}
        after = client.call("tick", "walk.a", SECOND, [3])
        assert (after["seq"], after["flags"]) == (2, ["reset"])
        assert after["reference"] == first["reference"]


def test_weights_come_break_and_go_under_a_running_stream(tmp_path, filterctl):
    models = models_from(tmp_path, "path-volatility")
    weights = models / "path-volatility.filterformer.safetensors"
    with Daemon(models) as daemon:
        client = daemon.connect()

        def tick():
            return client.call("tick", "path-volatility.a", None, [0])

        assert "filterformer" not in tick()
        filterctl("train", models / "path-volatility.yaml", "--steps", 5, "--force")
        wait_for(lambda: "filterformer" in listed(client)["path-volatility"]["engines"])
        joined = tick()
        assert "filterformer" in joined and "warming" in joined["flags"]

        weights.write_bytes(weights.read_bytes()[:-100])
        assert weights.name in client.call("reload")["path-volatility"]["error"]
        assert tick()["model"] == joined["model"]

        weights.unlink()
        client.call("reload")
        last = tick()
        assert "filterformer" not in last and (last["seq"], last["flags"]) == (4, [])


def test_own_parameters_are_loaded_with_the_model(tmp_path):
    models = models_from(tmp_path, walk=with_noise("r") + "params: {r: 1}\n")
    with Daemon(models) as daemon:
        client = daemon.connect()
        (models / "walk.params.csv").write_text("key,r\nnoisy.one,4\n")
        client.call("reload")
        assert [client.call("tick", name, 0, [3])["reference"]["mean"][0]
                for name in ("walk.other", "walk.noisy.one")] == pytest.approx([2, 1])


def test_files_that_cannot_be_models_are_named(tmp_path):
    models = models_from(tmp_path, **{"good": WALK, "a.b": WALK, ".hidden": WALK, "empty": ""})
    (models / "short.yml").write_text(WALK)
    (models / "binary.yaml").write_bytes(b"format: 1\n\xff\xfe: 2\n")
    (models / "folder.yaml").mkdir()
    os.mkfifo(models / "pipe.yaml")
    with Daemon(models) as daemon:
        client = daemon.connect()
        errors = {name: model["error"] for name, model in listed(client).items()}
        assert errors.pop("good") is None
        assert sorted(errors) == ["a.b", "binary", "empty", "folder", "pipe", "short"]
        assert all(name in error for name, error in errors.items())
        assert errors["empty"] in client.refusal("tick", "empty.a", 0, [0])["message"]


@pytest.mark.threads
@pytest.mark.parametrize("threads", [1, 2])
def test_200_reloads_under_load_lose_no_tick(tmp_path, threads):
    models = models_from(tmp_path, walk=WALK)
    draw = random.Random(1)
    streams, finished = 50, threading.Event()
    with Daemon(models, threads=threads, max_queue="1G") as daemon:
        sender, admin, reader = daemon.connect(), daemon.connect(), daemon.connect()
        reader.call("subscribe", "walk.7")
        bursts = []

        def send():
            burst = b"".join(notification("tick", f"walk.{k}", None, [k]) for k in range(streams))
            while not finished.is_set():
                sender.send(burst * 20)
                bursts.append(sender.call("sync"))

        thread = threading.Thread(target=send)
        thread.start()
        hashes = [listed(admin)["walk"]["hash"]]
        try:
            for i in range(200):
                text = with_noise(2 + i).encode()
                if i % 2:
                    cut = draw.randrange(text.index(b"{b1") + 1, text.index(b"1}"))
                    text = draw.choice([text[:cut], draw.randbytes(50), text + b"gate: [\n"])
                (models / "walk.yaml").write_bytes(text)
                state = admin.call("reload")["walk"]
                assert (state["hash"] == hashes[-1]) == bool(state["error"]) == bool(i % 2)
                hashes.append(state["hash"])
        finally:
            finished.set()
            thread.join()

        count = 20 * len(bursts)
        assert not sender.inbox
        assert [row["seq"] for row in admin.call("streams")] == [count] * streams
        estimates = [params[0] for _, params in reader.drain()]
        assert [estimate["seq"] for estimate in estimates] == list(range(1, count + 1))
        assert not any(estimate["flags"] for estimate in estimates)
        versions = [hashes.index(estimate["model"]) for estimate in estimates]
        assert versions == sorted(versions) and len(set(versions)) > 1
        assert admin.call("stats")["reloads"] == 100
