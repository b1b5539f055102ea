"""Exports of loggers, dashboards and exchanges in tests/reports, with their right results."""
import csv
import io
import re
import shlex

import pytest

from conftest import ROOT

REPORTS = ROOT / "tests" / "reports"
MODEL = """format: 1
fields: [c]
observe: {y: c}
state: [x]
signal: {b1: 1}
samples: {H: 1, R: 1}
prior: diffuse
"""


def recording(name):
    return next((REPORTS / name).glob("in.*"))


def estimates(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def last_level(rows):
    return float(rows[-1]["level"])


@pytest.mark.parametrize("name, flags, row, time, level, sd, note", [
    ("clock-change", ["--zone", "Europe/Berlin"], 17, "2023-10-29T01:50:00Z", 14.3385, 0.0934,
     "in Europe/Berlin"),
    ("clock-column-unnamed", [], 29, "2023-05-15T20:00:00Z", 13.5847, 0.0987, "in CST (UTC-6)"),
    ("date-and-hour-digits", [], 29, "2024-03-19T19:00:00Z", 19.9452, 0.0987, "%Y%m%d%H"),
    ("epoch-unit-changes", [], 29, "2025-01-01T00:14:00Z", 2446.4663, 0.1940, ":17: note: "),
    ("id-taken-as-time", [], 29, "2024-12-31T23:45:34.856Z", 2446.4845, 0.1872, "transact_time"),
    ("newest-first", [], 29, "2024-05-24T00:00:00Z", 58.9290, 0.0999, "newest first"),
    ("past-midnight", [], 29, "1970-01-02T00:14:00Z", 20.0275, 0.0728, "the day rolls over"),
    ("serial-date-in-time", [], 29, "2023-06-24T05:00:00Z", 13.5847, 0.0987, "day numbers"),
    ("unavailable-state", [], 9, "2024-03-18T09:09:00.226Z", 20.8509, 0.1063, "last_changed"),
])
def test_run(filterctl, name, flags, row, time, level, sd, note):
    done = filterctl("run", REPORTS / name / "model.yaml", recording(name), "--format=csv", *flags)
    rows = estimates(done)
    assert len(rows) == 30 and rows[row]["time"] == time
    assert float(rows[row]["level"]) == pytest.approx(level, abs=1e-4)
    assert float(rows[row]["level_sd"]) == pytest.approx(sd, abs=1e-4)
    assert note in done.stderr and "refused" not in done.stderr and done.stderr.count("\n") <= 3


@pytest.fixture
def init_and_run(filterctl, tmp_path):
    """What init says, the model's text, and the estimates of the commands that init prints."""
    def call(name, *flags):
        done = filterctl("init", recording(name), "-o", tmp_path / "m.yaml", *flags)
        for command in re.findall(r"^  filterctl (.*)", done.stdout, re.M):
            last = filterctl(*shlex.split(command))
        return done.stderr + done.stdout, (tmp_path / "m.yaml").read_text(), estimates(last)
    return call


@pytest.mark.parametrize("name, flags, first, last, readings, notes", [
    ("column-dropped", [], "2024-04-15T00", "2024-05-24T00",
     {"Price": 58.93, "Vol": 121680, "Change": 0.09}, ["Gust: left out, as it has 10 readings"]),
    ("counter-modelled", [], "2024-03-18T09:00", "2024-03-18T09:29",
     {"BattV_Min": 12.58, "AirT_Avg": 20.85}, ["RECORD (a counter)"]),
    ("date-and-dotted-time", [], "2023-05-14T09", "2023-05-15T14", {"Wert": 14.1}, []),
    ("gzip", [], "2023-05-14T09", "2023-05-15T14", {"close": 9.06}, []),
    ("id-taken-as-time", [], "2024-12-31T23:45:01.493", "2024-12-31T23:45:34.856",
     {"price": 2451.03, "quantity": 0.422}, ["agg_trade_id (an id)", "is_buyer_maker (text"]),
    ("short-header", ["--columns", "year,month,day,hour,minute,a,b"], "2023-05-14T09",
     "2023-05-15T14", {"a": 14.12, "b": 16.12}, []),
    ("three-header-rows", [], "2024-04-15T00", "2024-05-24T00",
     {"Close": 58.9305, "High": 59.9305, "Volume": 150611}, []),
    ("unit-after-number", [], "2023-05-14T09", "2023-05-15T14",
     {"column3": 14.12, "column4": 15.12}, ["without their units"]),
    ("zone-in-header", [], "2023-05-14T14", "2023-05-15T19",
     {"Water_C_LGR_S_N_111_SEN_S_N_111": 14.116}, ["in GMT-05:00", "# (a counter)"]),
])
def test_init(init_and_run, name, flags, first, last, readings, notes):
    said, model, rows = init_and_run(name, *flags)
    assert f"fields: [{', '.join(readings)}]" in model
    assert len(rows) == 30 and rows[0]["time"].startswith(first)
    assert rows[-1]["time"].startswith(last)
    assert [float(value) for value in list(rows[0].values())[4:4 + len(readings)]] == [
        *readings.values()]
    assert all(note in said for note in notes)


def test_coarse_timestamps_are_noted(init_and_run):
    assert "32 of 40 rows repeat a time" in init_and_run("coarse-timestamps")[0]


def test_coarse_timestamps_lie_on_a_line_once_spread(init_and_run):
    _, model, rows = init_and_run("coarse-timestamps", "--spread")
    assert float(re.search(r"noise: {value: ([^,]+)", model)[1]) == pytest.approx(0.0033, rel=0.05)
    assert last_level(rows) == pytest.approx(31.560, abs=0.002)


def test_interleaved_series_are_fitted_apart(init_and_run):
    rows = init_and_run("interleaved-series", "--key", "Series")[2]
    assert last_level(rows[:-1]) == pytest.approx(20.005, abs=0.1)
    assert last_level(rows) == pytest.approx(47.252, abs=0.3)


@pytest.mark.parametrize("name, cause", [
    ("clock-change", "in.csv:14: the time goes from 02:50:00 to 02:00:00, as in a clock change"),
    ("interleaved-series", "give --key Series"),
    ("no-break-space", "model.yaml:1: the line has a no-break space"),
    ("not-a-table", "the lines hold JSON"),
    ("short-header", "--columns"),
    ("utf-16", "the file is UTF-16"),
])
def test_one_message_names_the_cause(filterctl, tmp_path, name, cause):
    model = REPORTS / name / "model.yaml"
    done = (filterctl("run", model, recording(name), status=1) if model.exists() else
            filterctl("init", recording(name), "-o", tmp_path / "m.yaml", status=1))
    said = [line for line in done.stderr.splitlines() if ": note: " not in line]
    assert len(said) == 1 and cause in said[0]


@pytest.mark.parametrize("right, typed, cause", [
    ("format: 1", "```yaml\nformat: 1", ":1: this is a Markdown code fence"),
    ("format: 1", "format:1", ":1: a key needs a space"),
    ("state: [x]", "state = [x]", ":4: a key takes ': '"),
    ("signal: {b1: 1}", "signal:\n\tb1: 1", ":6: the line is indented with a tab"),
    ("signal: {b1: 1}", "signal:\n\u00a0\u00a0b1: 1", ":6: the line has a no-break space"),
    ("{b1: 1}", "{b1: \u22121}", ":5: the line has a typographic minus"),
    ("R: 1", "R: \u201cmax(1, 2)\u201d", ":6: the line has a curly quote"),
    ("R: 1}", "R: oops}  # it\u2019s here", ":6: samples.R: "),
])
def test_a_pasted_or_mistyped_model_names_the_cause(filterctl, tmp_path, right, typed, cause):
    (tmp_path / "m.yaml").write_text(MODEL.replace(right, typed))
    assert cause in filterctl("check", tmp_path / "m.yaml", status=1).stderr
