"""run, fit and eval on a daemon's journal and on several files, against the same ticks in one."""
import json
import random
import time

import pytest

from conftest import EXAMPLES
from harness import SECOND, WALK, Daemon, models_from

NEW = WALK.replace("R: 1", "R: noise") + "params: {noise: {value: 3, fit: true, min: 0}}\n"
HEDGE = EXAMPLES / "hedge.yaml"


def write(path, header, rows, separator=","):
    lines = [header.split(","), *([("" if cell is None else cell) for cell in row] for row in rows)]
    path.write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))
    return path


def estimates(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two streams of `walk`, whose fields change places halfway, and ticks of two other models."""
    folder, draw = tmp_path_factory.mktemp("stored"), random.Random(1)
    two = WALK.replace("[y]", "FIELDS\nobserve: {reading: y}")
    models = models_from(folder, walk=two.replace("FIELDS", "[y, z]"), twin=WALK,
                         other=WALK.replace("[y]", "[celsius]"))
    rows = [(t, "ab"[t % 2], draw.gauss(t / 10, 1 + t % 2)) for t in range(200)]
    with Daemon(models, data=folder / "data") as daemon:
        client = daemon.connect()
        for t, key, y in rows:
            if t == 100:
                cursor = client.call("sync")["cursor"]
                (models / "walk.yaml").write_text(two.replace("FIELDS", "[z, y]"))
                client.call("reload")
            client.call("tick", f"walk.{key}", t * SECOND, [y, 7] if t < 100 else [7, y])
        client.call("tick", "twin.a", 0, [1])
        client.call("tick", "other.a", 0, [21.5])
        client.call("sync")
    (folder / "walk.yaml").write_text(NEW)
    return folder, rows, cursor


@pytest.mark.parametrize("command", [["run"], ["run", "--smooth"], ["fit", "--json"],
                                     ["eval", "--json"]], ids=" ".join)
def test_a_journal_gives_what_its_ticks_give_in_a_file(stored, filterctl, tmp_path, command):
    folder, rows, cursor = stored
    for part, flags in ((rows, []), (rows[100:], ["--from", cursor])):
        file = write(tmp_path / "ticks.csv", "t,key,y", part)
        expected = filterctl(*command, folder / "walk.yaml", file, "--key", "key").stdout
        assert expected and expected == filterctl(
            *command, folder / "walk.yaml", "--journal", folder / "data", *flags).stdout


def test_streams_are_chosen_by_name_fields_or_pattern(stored, filterctl, tmp_path):
    model = models_from(tmp_path, new=NEW) / "new.yaml"

    def run(*flags, status=0):
        done = filterctl("run", model, "--journal", stored[0] / "data", *flags, status=status)
        return done.stderr if status else {line["stream"] for line in estimates(done)}
    assert "both `walk` and `twin`" in run(status=1)
    assert run("--streams", "walk.b") == {"new.b"} and run("--map", "y=celsius") == {"new.a"}
    assert "no field 'y'; --map y=FIELD reads it from one of celsius" in run("--streams", "*.a",
                                                                             status=1)
    assert "no ticks that match" in run("--streams", "walk.c", status=1)
    assert "past the journal's end" in run("--from", 10**9, status=1)
    assert "takes only --map" in run("--key", "k", status=2)
    assert "nowhere" in filterctl("fit", model, "--journal", tmp_path / "nowhere", status=1).stderr


def test_the_same_model_repeats_the_daemon_through_resets(tmp_path, filterctl):
    models, draw = models_from(tmp_path, walk=NEW, twin=NEW), random.Random(2)
    with Daemon(models, data=tmp_path / "data") as daemon:
        client, live = daemon.connect(), []
        for _ in range(2):
            live += [client.call("tick", f"walk.{key}", t * SECOND, [draw.gauss(0, 3)])
                     for t in range(40) for key in "ab"]
            client.call("reset", "walk.a")
            client.call("reset", "walk.b")
        client.call("tick", "twin.a", 0, [1])
        client.call("sync")
        backtest = (models / "walk.yaml", "--journal", tmp_path / "data")
        assert estimates(filterctl("run", *backtest)) == live
    assert len(estimates(filterctl("run", *backtest, "--smooth"))) == 160
    assert {line["stream"] for line in estimates(filterctl("run", *backtest, "--streams", "*.a"))} \
        == {"walk.walk.a", "walk.twin.a"}
    fitted = filterctl("fit", *backtest, "--json", "-o", tmp_path / "out.yaml")
    assert json.loads(fitted.stdout)["ticks"] == 160
    keys = [line.split(",")[0] for line in (tmp_path / "out.params.csv").read_text().splitlines()]
    assert keys == ["key", "a", "b"]


def test_ticks_dated_ahead_end_as_the_daemon_left_them(tmp_path, filterctl):
    """One stream has a single wrong time, and the other a fast clock that is put right."""
    models, now, last = models_from(tmp_path, walk=WALK), time.time_ns(), {}
    with Daemon(models, data=tmp_path / "data") as daemon:
        client = daemon.connect()
        for key, seconds in (("once", [-3, -2, 3000, -1, 0]), ("fast", [3000, 3001, 3002, 0, 1])):
            for y, second in enumerate(seconds):
                last[f"walk.{key}"] = client.call("tick", f"walk.{key}", now + second * SECOND, [y])
        client.call("sync")
    lines = estimates(filterctl("run", models / "walk.yaml", "--journal", tmp_path / "data"))
    assert [(line["t"] - now) / SECOND for line in lines] == [-3, -2, -1, 0, -2, -1, 0, 0, 1]
    assert {line["stream"]: line["reference"] for line in lines} == {
        name: estimate["reference"] for name, estimate in last.items()}


@pytest.fixture
def pair(tmp_path):
    """Two symbols that tick apart and now and then together, and the one file that has both."""
    draw, rows, price = random.Random(3), [], 50.0
    for t in range(300):
        price += draw.gauss(0, 0.05)
        ticks = draw.choice([(1, 0), (0, 1), (1, 1)])
        rows.append((t, round(1.3 * price + draw.gauss(0, 0.1), 2) if ticks[0] else None,
                     round(price, 2) if ticks[1] else None))
    first, second = ([(row[0], row[i]) for row in rows if row[i]] for i in (1, 2))
    return write(tmp_path / "both.csv", "t,first,second", rows), first, second


@pytest.mark.parametrize("command", [["run"], ["fit", "--json"], ["eval", "--json"]], ids=" ".join)
def test_two_files_give_what_one_with_both_columns_gives(pair, filterctl, tmp_path, command):
    both, first, second = pair
    merged = filterctl(*command, HEDGE, write(tmp_path / "ko.csv", "t,price", first),
                       write(tmp_path / "pep.csv", "t,price", second)).stdout
    assert merged and merged == filterctl(*command, HEDGE, both).stdout


def test_eval_keeps_files_apart_that_each_have_the_fields(pair, filterctl, tmp_path):
    both, first, _ = pair
    once, twice = (json.loads(filterctl("eval", "--json", HEDGE, *[both] * count).stdout)["ticks"]
                   for count in (1, 2))
    assert twice == 2 * once
    odd = write(tmp_path / "odd.csv", "t,first", first)
    assert "odd.csv:1: there is no column 'second'" in filterctl("eval", HEDGE, both, both, odd,
                                                                 status=1).stderr


def test_each_way_to_tell_which_file_is_which_field(pair, filterctl, tmp_path):
    both, first, second = pair
    expected = filterctl("run", HEDGE, both).stdout
    ko, pep = (write(tmp_path / name, "t,Close,Volume", [(t, y, t * 7 % 13) for t, y in rows])
               for name, rows in (("ko.csv", first), ("pep.csv", second)))
    closes = ["--map", "first=close", "--map", "second=close"]
    for arguments in [
            [ko, pep, *closes], [f"second={pep}", f"first={ko}", *closes],
            [write(tmp_path / "b.csv", "Time,SECOND", second[::-1], ";"),
             write(tmp_path / "a.csv", "t,first", first)],
            [write(tmp_path / "Second.csv", "t,p", second),
             write(tmp_path / "x.csv", "t,p", first)],
            [f"second={tmp_path / 'Second.csv'}", both]]:
        done = filterctl("run", HEDGE, *arguments)
        assert done.stdout == expected and "is the field `second`" in done.stderr
    for arguments, cause in [
            ([ko, pep], "--map first=COLUMN reads it from one of Close, Volume"),
            ([both, both], "both give `first`"), ([both, ko], "ko.csv has none of the model's"),
            ([ko, pep, ko], "cannot tell which file has `first`, `second`"),
            ([ko, "-"], "not a pipe"), ([ko, tmp_path / "gone.csv"], "gone.csv: No such file"),
            ([ko, pep, "--map", "third=close"], "there is no such field"),
            ([ko, pep, "--key", "Volume"], "--key takes one file")]:
        assert cause in filterctl("run", HEDGE, *arguments, status=1, stdin="").stderr


def test_refusals_name_their_own_file_and_files_that_never_meet_are_noted(filterctl, tmp_path):
    a = write(tmp_path / "a.csv", "t,first", [(1, 65), (3, 65.1), (5, 65.2)])
    b = write(tmp_path / "b.csv", "t,second", [(0, 50), (4, 50.1), (2, 50.2), (6, 50.3)])
    done = filterctl("run", HEDGE, a, b)
    assert "b.csv:4: refused: late" in done.stderr and "1 of 7 rows refused" in done.stderr
    assert "ends before" not in done.stderr
    write(b, "t,second", [(10, 50), (11, 50.1)])
    assert "a.csv: note: it ends before" in filterctl("run", HEDGE, a, b).stderr
