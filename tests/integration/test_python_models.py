"""filterd.Model and filterd.init, in this process, against the daemon and filterctl."""
import concurrent.futures
import datetime
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas
import pytest

from conftest import BUILD, CASES, EXAMPLES, ROOT
from harness import SECOND, WALK, Daemon, models_from

sys.path.insert(0, str(ROOT / "clients" / "python"))
os.environ["FILTERD_LIBRARY"] = str(BUILD / "clients" / "lib" / "libfilterd.so")
import filterd  # noqa: E402

pytestmark = pytest.mark.heavy  # Python cannot load a library that was built with ASan

LOUD = WALK + "outputs: {twice: 2 * x}\nalarms: {high: x > 5}\nhistory: 10\n"
UNKNOWN = WALK.replace("R: 1", "R: noise") + "params: {noise: {value: 3, fit: true, min: 0}}\n"


def read(source):
    return pandas.read_csv(source, float_precision="round_trip")


def output(done):
    return read(io.StringIO(done.stdout))


def same(ours, theirs):
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs))


def python(script, **env):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT,
                          env={**os.environ, "PYTHONPATH": "clients/python", **env})


@pytest.fixture(scope="module")
def walks():
    """Three streams in turn, with noises of different sizes."""
    frames = [filterd.Model(WALK.replace("R: 1", f"R: {noise}")).simulate(300, seed=noise)[["y"]]
              .assign(sensor=f"hall {noise}") for noise in (1, 4, 9)]
    return pandas.concat(frames).sort_index(kind="stable")


def save(frame, path):
    frame.set_axis(frame.index.asi8).to_csv(path, index_label="t")
    return path, "--time-unit", "ns"


@pytest.mark.parametrize("name", ["market", "tracker", "radar"])
def test_run_gives_the_frame_of_a_subscription(name, tmp_path):
    models = models_from(tmp_path)
    for file in EXAMPLES.glob(f"{name}.*"):
        shutil.copy(file, models)
    model = filterd.Model(models / f"{name}.yaml")
    frame = model.simulate(700, dt=0.2)
    frame.iloc[5::7, 0] = np.nan
    frame["place"] = np.arange(700) // 2 % 3
    with Daemon(models) as daemon, filterd.Client(daemon.address) as client:
        subscription = client.subscribe()
        client.send_frame(name, frame, key="place")
        served = subscription.to_frame()
        assert model.hash == client.models()[0]["hash"]
    ours = model.run(frame, key="place").filter(regex=r"^(?!alarm\.)")
    pandas.testing.assert_frame_equal(ours, served, check_exact=True)
    assert len(ours) == 700


def test_a_stream_steps_as_the_daemons_does(tmp_path):
    def parts(law):
        return law.mean.tolist(), law.cov.tolist()

    stream = filterd.Model(LOUD).stream("a")
    with Daemon(models_from(tmp_path, model=LOUD)) as daemon, \
            filterd.Client(daemon.address) as client:
        for second, y in enumerate([1, None, 3, 20]):
            ours = stream.step(second * SECOND, {"y": y})
            theirs = client.tick("model.a", second * SECOND, [y])
            assert parts(ours.reference) == parts(theirs.reference)
            for part in ("stream", "seq", "t", "model", "flags", "out"):
                assert getattr(ours, part) == getattr(theirs, part)
            assert stream.alarms == (("high",) if y == 20 else ())
        for ours, theirs in zip(stream.forecast([1, "1min"]), client.forecast("model.a", [1, 60])):
            assert parts(ours["reference"]) == parts(theirs["reference"])
            assert parts(ours["reference"].y) == parts(theirs["reference"].y)
        assert [parts(each.reference) for each in stream.smooth(3)] == [
            parts(each.reference) for each in client.smooth("model.a", 3)]
        with pytest.raises(filterd.TickRefused) as here:
            stream.step(0, [1])
        with pytest.raises(filterd.DaemonError) as there:
            client.tick("model.a", 0, [1])
        assert here.value.code == there.value.code == "late"
        assert here.value.message in there.value.message
    with pytest.raises(ValueError, match="a value for each"):
        stream.step(None, [1, 2])
    stream.reset()
    assert "reset" in stream.step(0, [1]).flags and not stream.alarms
    assert stream.step(1, pandas.Series({"other": 5, "y": 2})).y == [2]


def test_a_stream_goes_on_from_frame_to_frame():
    model = filterd.Model(LOUD)
    frame, stream = model.simulate(40000, seed=3), model.stream()
    parts = [stream.run(frame[:17001]), stream.run(frame[:0]), stream.run(frame[17001:])]
    whole = model.run(frame)
    assert pandas.concat(parts).equals(whole)
    same(whole["alarm.high"], whole["reference.x"] > 5)
    assert whole["alarm.high"].any() and bool(stream.alarms) == whole["alarm.high"].iloc[-1]


def test_smooth_gives_what_filterctl_gives(walks, tmp_path, filterctl):
    path = models_from(tmp_path, loud=LOUD) / "loud.yaml"
    theirs = output(filterctl("run", path, *save(walks, tmp_path / "in.csv"), "--key", "sensor",
                              "--smooth", "--format", "csv"))
    ours = filterd.Model(path).smooth(walks, key="sensor")
    same(ours[["stream", "seq", "reference.x", "reference.x_sd", "out.twice"]],
         theirs[["stream", "seq", "x", "x_sd", "out_twice"]])


def test_a_walks_forecast_widens_with_the_horizon(walks):
    model = filterd.Model(WALK)
    last = model.run(walks, key="sensor").reset_index().groupby("stream").last()
    ahead = model.forecast(walks, [0, "2s", datetime.timedelta(minutes=1)], key="sensor")
    start, seconds = last.loc[ahead["stream"]], np.tile([0, 2, 60], 3)
    same(ahead.index.asi8, pandas.DatetimeIndex(start["t"]).asi8 + seconds * SECOND)
    same(ahead["horizon"].dt.total_seconds(), seconds)
    np.testing.assert_allclose(ahead["reference.x"], start["reference.x"])
    np.testing.assert_allclose(ahead["reference.y.y_sd"]**2,
                               start["reference.x_sd"]**2 + seconds + 1)
    assert len(model.forecast(walks, "1h", key="sensor")) == 3
    with pytest.raises(filterd.ModelError, match="'soon' is no length of time"):
        model.forecast(walks, "soon")


def test_simulate_draws_what_filterctl_draws(filterctl):
    path = EXAMPLES / "market.yaml"
    theirs = output(filterctl("simulate", path, "--ticks", 200, "--dt", "20ms", "--seed", 7))
    ours = filterd.Model(path).simulate(200, dt="20ms", seed=7)
    same(ours, theirs.drop(columns="t"))
    assert list(ours) == list(theirs)[1:] and ours.index.asi8.tolist() == [
        round(t * SECOND) for t in theirs["t"]]


@pytest.mark.parametrize("shared", [False, True])
def test_fit_writes_the_files_that_filterctl_writes(walks, tmp_path, filterctl, shared):
    path = models_from(tmp_path, walk=UNKNOWN) / "walk.yaml"
    report = filterctl("fit", path, *save(walks, tmp_path / "in.csv"), "--key", "sensor", "--json",
                       "-o", tmp_path / "theirs.yaml", *["--shared"] * shared).stdout
    model = filterd.Model(path)
    fitted = model.fit(walks, key="sensor", shared=shared)
    fitted.save(tmp_path / "ours.yaml")
    assert fitted.fitted == json.loads(report) and model.params == {"noise": 3}
    assert fitted.params == {"noise": fitted.fitted["params"]["noise"]["value"]}
    ours, theirs = ([file.read_text() for file in sorted(tmp_path.glob(f"{stem}.*"))]
                    for stem in ("ours", "theirs"))
    assert ours == theirs and len(ours) == 2 - shared
    assert pickle.loads(pickle.dumps(fitted)).hash == filterd.Model(tmp_path / "theirs.yaml").hash


def test_init_writes_the_model_that_filterctl_writes(tmp_path, filterctl):
    frame = filterd.Model(WALK).simulate(200, regular=True)[["y"]].rename(columns={"y": "Temp (C)"})
    frame = frame.assign(row=range(200), place="hall", stuck=4.5)
    filterctl("init", *save(frame, tmp_path / "in.csv"), "-o", tmp_path / "theirs.yaml")
    with pytest.warns(filterd.FilterdWarning, match="stuck: left out"):
        model = filterd.init(frame)
    assert model.text == (tmp_path / "theirs.yaml").read_text()
    assert model.run(frame).equals(filterd.Model(model.text).run(frame))
    assert len(filterd.init(frame["Temp (C)"]).run(frame["Temp (C)"])) == 200
    with pytest.raises(filterd.ModelError, match="cannot model stuck"):
        filterd.init(frame, ["stuck"])
    with pytest.raises(filterd.ModelError, match="too few rows: there are 5"):
        filterd.init(frame[:5])


@pytest.mark.parametrize("text", [WALK.replace("R: 1", "R: nois"), WALK + "gaet: 4\n", None])
def test_errors_have_filterctls_messages(text, tmp_path, filterctl):
    path = tmp_path / "model.yaml"
    if text:
        path.write_text(text)
    message = filterctl("run", path, CASES / "tracker" / "ticks.csv", status=1).stderr
    with pytest.raises(filterd.ModelError) as raised:
        filterd.Model(path)
    assert message == f"filterctl: {raised.value}\n"


def test_refused_rows_are_named_and_the_rest_go_on():
    model = filterd.Model(WALK)
    frame = pandas.DataFrame({"t": [1, 2, 1, 3, 4], "y": [1, 2, 3, np.inf, 5], "k": list("aaabb")})
    with pytest.warns(filterd.FilterdWarning, match="2 of 5 rows refused\n  row 2: late") as caught:
        estimates = model.run(frame, key="k")
    assert caught[0].filename == __file__
    assert estimates.equals(model.run(frame.drop([2, 3]), key="k"))
    with pytest.raises(filterd.ModelError, match="every row was refused"):
        model.run(frame[3:4])
    with pytest.raises(TypeError, match="DataFrame or Series, not str"):
        model.run("ticks.csv")
    with pytest.raises(ValueError, match="outside the years"):
        filterd.ticks.time_column(np.array(["3000-01-01"], "datetime64[s]"))
    with pytest.raises(KeyError, match="no column 'y'"):
        model.run(frame.rename(columns={"y": "z"}))


def test_frames_as_people_have_them_give_one_result():
    model, days = filterd.Model(WALK), pandas.date_range("2024-02-28", periods=3)
    clean = pandas.DataFrame({"y": [1, np.nan, 3]}, index=days)
    plain, seconds = clean.reset_index(drop=True), 1709078400 + 86400 * np.arange(3)
    for frame, reading in [
            (clean["y"].rename("other"), {}), (clean.to_period("D"), {}),
            (clean.tz_localize("UTC").tz_convert("Asia/Tokyo"), {}),
            (clean.astype("Int64").rename(columns={"y": " Y (mm)"}), {}),
            (clean.rename(columns={"y": 0}), {"columns": {"y": 0}}),
            (pandas.concat([clean] * 2).sort_index().assign(z=1.0)[::2], {}),
            (plain.assign(Date=[20240228, 20240229, 20240301]), {}),
            (plain.assign(t=days - pandas.Timestamp(0)), {}),
            (plain.assign(time=days.strftime("%Y-%m-%d")), {}),
            (plain.assign(t=1.0 * seconds).set_index("t"), {}),
            (plain.assign(at=pandas.array(1000 * seconds)), {"time": "at", "unit": "ms"})]:
        pandas.testing.assert_frame_equal(model.run(frame, **reading), model.run(clean))


def test_other_threads_run_meanwhile(walks):
    """Python is told not to switch threads, so the other one runs only if the GIL is released."""
    model, woken, ran = filterd.Model(EXAMPLES / "tracker.yaml"), threading.Event(), []
    engine = filterd.engine.Engine(model._compiled, ["a"])
    ticks = model._read(model.simulate(20000))
    other = threading.Thread(target=lambda: ran.append(woken.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        woken.set()
        assert any(engine.run(ticks, None) is not None and ran for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_model(walks):
    model = filterd.Model(LOUD)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(lambda _: model.smooth(walks, key="sensor"), range(8)))
    assert all(frame.equals(frames[0]) for frame in frames)


def test_a_locale_with_a_decimal_comma_changes_nothing(tmp_path):
    (tmp_path / "source").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n')
    subprocess.run(["localedef", "-c", "-i", tmp_path / "source", tmp_path / "comma"],
                   capture_output=True)
    if not (tmp_path / "comma" / "LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale here")
    done = python(f"""if True:
        import filterd, locale
        def work():
            frame = filterd.Model({WALK.replace("R: 1", "R: 0.25")!r}).simulate(40, dt="0.5s")
            return filterd.init(frame).text
        before = work()
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert work() == before and locale.str(0.5) == "0,5"
        """, LOCPATH=str(tmp_path))
    assert done.returncode == 0, done.stderr


def test_without_the_library_only_models_fail():
    done = python("import filterd; print(filterd.Client); filterd.Model('examples/nile.yaml')",
                  FILTERD_LIBRARY="/nowhere/libfilterd.so")
    assert "Client" in done.stdout and "cannot load libfilterd: /nowhere" in done.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S), {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", filterd.FilterdWarning)
        for block in blocks:
            exec(block, names)
    assert "reference." in capsys.readouterr().out
    assert page != "README.md" or len(blocks[0].splitlines()) <= 5
