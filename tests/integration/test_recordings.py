"""Recordings as people and their tools save them: the clean file's result, or the cause."""
import csv
import io
import gzip
import json
import os
import select
import subprocess
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from conftest import FILTERCTL

MODEL = """format: 1
fields: [price, flow_rate]
state: [a, b]
signal: {b1: {diag: [0.01, 0.01]}}
samples: {H: {diag: [1, 1]}, R: {diag: [1, 1]}}
prior: diffuse
"""
TIMES = [datetime(2024, 3, 9) + timedelta(days=2 * i) for i in range(6)]
PRICES = [1234.5, 1240.25, None, 998.0, 1001.125, 1003.5]
FLOWS = [-0.5, 0.25, 1.5, None, 2.0, 3.75]
EPOCH = datetime(1970, 1, 1)


def seconds(time):
    return int((time - EPOCH).total_seconds())


TICKS = [(seconds(time) * 10**9, [price, flow]) for time, price, flow in zip(TIMES, PRICES, FLOWS)]


def table(header="time,price,flow_rate", time=str, number=str, missing="", sep=",", end="\n",
          row=lambda i, cells: cells):
    lines = [header.replace(",", sep)] if header else []
    for i, values in enumerate(zip(TIMES, PRICES, FLOWS)):
        cells = [time(values[0])] + [missing if x is None else number(x) for x in values[1:]]
        lines.append(sep.join(row(i, cells)))
    return end.join(lines) + end


def spelt(pattern):
    return lambda time: time.strftime(pattern)


def german(x):
    return f"{x:,}".translate(str.maketrans(",.", ".,"))


def local(zone, pattern="%F %T"):
    """These dates span New York's change to summer time."""
    return lambda t: t.replace(tzinfo=timezone.utc).astimezone(ZoneInfo(zone)).strftime(pattern)


def backwards(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(reversed(rows))


SAME = {
    "clean": table(),
    "semicolons": table(sep=";"),
    "tabs": table(sep="\t"),
    "bars": table(sep="|"),
    "aligned": table(sep="   ", time=spelt("%FT%T"), missing="NA"),
    "decimal commas": table(sep=";", number=lambda x: str(x).replace(".", ",")),
    "quoted decimal commas": table(number=lambda x: f'"{x}"'.replace(".", ",")),
    "thousands points": table(sep=";", number=german),
    "thousands commas": table(number=lambda x: f'"{x:,}"'),
    "exponents and signs": table(number=lambda x: f"{x:+.6E}".replace("-0.", "\u22120.")),
    "quotes": table('"time","price","flow_rate"', row=lambda i, c: [f'" {x} "' for x in c]),
    "byte-order mark": "\ufeff" + table('"time",price,flow_rate'),
    "CRLF": table(end="\r\n"),
    "CR": table(end="\r"),
    "no last line end": table().rstrip(),
    "title": "Pump 4, north hall\nDate,2024-04-01\n,,\n\n" + table(),
    "comments": "# from the logger\n" + table("# time,price,flow_rate") + "# end\n",
    "units": table("time,price,flow_rate\nUTC,EUR,l/s"),
    "empty rows": table(end="\n\n,,\n  \n"),
    "other case and spaces": table(" TIME , Price (EUR),Flow Rate "),
    "other columns": table("note,time,price,flow_rate,", row=lambda i, c: ['"a;b,\nc"', *c, ""]),
    "header by spaces": table("time price flow_rate", sep="\t"),
    "NA": table(missing="NA"),
    "NaN": table(missing="NaN"),
    "null": table(missing="null"),
    "ISO with zone": table(time=spelt("%FT%T.000Z")),
    "ISO with offset": table(time=lambda t: t.replace(tzinfo=timezone.utc).astimezone(
        timezone(timedelta(hours=-3.5))).isoformat()),
    "dates": table(time=spelt("%F")),
    "compact dates": table(time=spelt("%Y%m%d")),
    "compact dates as floats": table(time=spelt("%Y%m%d.0")),
    "day first": table(time=spelt("%d/%m/%Y")),
    "month first": table(time=spelt("%m/%d/%y %I:%M %p")),
    "month names": table(time=spelt("%d %b %Y")),
    "seconds": table(time=lambda t: str(seconds(t))),
    "milliseconds": table(time=lambda t: f"{seconds(t)}000"),
    "microseconds": table(time=lambda t: f"{seconds(t)}000000"),
    "nanoseconds": table(time=lambda t: f"{seconds(t)}000000000"),
    "spreadsheet days": table("Date,price,flow_rate", lambda t: str(seconds(t) // 86400 + 25569)),
    "date and time": table("Date,Time,price,flow_rate", spelt("%d.%m.%Y,%T")),
    "year, month, day": table("year,month,day,price,flow_rate", spelt("%Y,%-m,%-d")),
    "unknown time name": table("Zeit,price,flow_rate"),
    "R write.csv": table('"",time,price,flow_rate', row=lambda i, c: [f'"{i + 1}"', *c]),
    "R write.table": table(row=lambda i, c: [f'"{i + 1}"', *c], missing="NA"),
    "R dates as row names": table("price,flow_rate", missing="NA"),
    "gzip": gzip.compress(table().encode()),
    "newest first": backwards(table(time=spelt("%m/%d/%Y"))),
    "unavailable": table(missing="unavailable"),
    "units after numbers": table(number=lambda x: f"{x} m3/h"),
    "currency": table(number=lambda x: f'"${x:,}"'.replace("$-", "-$")),
    "thousands as K": table(number=lambda x: f"{x / 1000:.6f}K" if x > 1000 else str(x)),
    "Excel's separator line": "sep=;\n" + table(sep=";"),
    "header again": table(row=lambda i, c: [("time,price,flow_rate\n" if i == 3 else "") + c[0],
                                            *c[1:]]),
    "levels of names": "Price,price,flow_rate\nTicker,A,A\nDate,,\n" + table(None),
    "offset in the header": table("Time (UTC+9),price,flow_rate", local("Asia/Tokyo")),
    "zone in the header": table("time [America/New_York],price,flow_rate",
                                local("America/New_York")),
    "zone above the header": "Time zone: Asia/Tokyo\n" + table(time=local("Asia/Tokyo")),
    "zone under the header": table("time,price,flow_rate\nJST,,", local("Asia/Tokyo")),
    "abbreviations in cells": table(time=local("America/New_York", "%F %I:%M %p %Z")),
    "names in cells": table(time=local("America/New_York", "%Y%m%d %T America/New_York")),
    "column of zones": table("datetime,tz_cd,price,flow_rate",
                             local("America/New_York", "%F %R,%Z")),
    "date and HHMM": table("Date,Time,price,flow_rate", spelt("%Y%m%d,0000")),
    "date and hour": table("Date,Hour,price,flow_rate", spelt("%F,0")),
    "date far from its time": table("Tag,price,flow_rate,Time", spelt("%d.%m.%Y"),
                                    row=lambda i, c: [*c, "00:00"]),
    "date, and a time that is not its own": table("Date,sunrise,price,flow_rate",
                                                  spelt("%F,06:%d")),
    "short names of parts": table("YYYY,MM,DD,hh,mm,price,flow_rate", spelt("%Y,%m,%d,0,0")),
    "two-digit year as a number": table("date,price,flow_rate", spelt("%y%m%d")),
    "hours as digits": table("STATIONS_ID,MESS_DATUM,price,flow_rate", spelt("44,%Y%m%d%H")),
    "a web server's times": table(time=spelt("%d/%b/%Y:%T +0000")),
    "unit in the header": table("Time (min),price,flow_rate", lambda t: str(seconds(t) // 60)),
    "id before the time": table("trade_id,openTime,price,flow_rate", lambda t: f"{seconds(t)}000",
                                row=lambda i, c: [str(1803344100 + i), *c]),
    "InfluxDB": "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,double\n" + table(
        ",result,table,_start,_time,price,flow_rate", spelt(",,0,2024-01-01T00:00:00Z,%FT%TZ")),
}

FLAGGED = [
    (table(None), ["--columns", "t,price,flow_rate"]),
    (table("t,close,flow_rate"), ["--map", "price=close"]),
    (table("t,at,price,flow_rate", row=lambda i, c: ["5", *c]), ["--time", "at"]),
    (table(missing="-999.0"), ["--missing", "-999"]),
    (table(time=lambda t: str(seconds(t) // 3600)), ["--time-unit", "h"]),
    (table(time=spelt("day %j of %Y")), ["--time-format", "day %j of %Y"]),
    (table(sep="~"), ["--delimiter", "~"]),
    (table(time=local("America/New_York")), ["--zone", "America/New_York"]),
    (table(time=local("Asia/Shanghai", "%F %T %Z")), ["--zone", "Asia/Shanghai"]),
    (table(time=lambda t: str(seconds(t) // 86400 + 25569)), ["--time-format", "spreadsheet"]),
    (table("sensor,time,price,flow_rate", row=lambda i, c: ["ab"[i % 2], *c]), ["--one-series"]),
]

HEAD = "t,price,flow_rate\n"
REFUSED = [
    (HEAD + "01/02/2024,1,2\n02/02/2024,1,2\n", "--time-format day-first"),
    (HEAD + "13/02/2024,1,2\n02/14/2024,1,2\n", ":2: this date has the day first, but that on"),
    (HEAD + '1,"1,234",2\n2,"1,250",2\n', "--decimal"),
    ("t;price;flow_rate\n1;1.120;2\n2;963;2\n", "--decimal"),
    (HEAD + "1,8,5,2\n2,7,5,3\n3,6,5,1\n", "decimal commas"),
    ("t,cost,flow_rate\n1,2,3\n", "--map price=COLUMN"),
    ("t,price,price,flow_rate\n1,2,3,4\n", "columns 2 and 3"),
    ("price,flow_rate\n1,2\n3,4\n", "--time"),
    ("1,2,3\n2,3,4\n", "--columns"),
    (HEAD + '1,2,3\n2,"3,4\n3,4,5\n', ":3: a quote opens"),
    (HEAD, "no row"),
    ("", "empty"),
    ((HEAD + "1,2,3\n").encode("utf-16"), "UTF-16"),
    (gzip.compress((HEAD + "1,2,3\n" * 99).encode())[:-12], "cut off"),
    (b"PK\3\4" + bytes(40), "workbook"),
    ('[{"t": 1, "price": 2},\n{"t": 2, "price": 3}]\n', "JSON"),
    ("<html>\n<p>Not found</p>\n", "HTML"),
    ("id,price,flow_rate\n1,2,3\n2,3,4\n", "give --time COLUMN"),
    ("n,when,price,flow_rate\n1,1700000000,2,3\n2,1700000009,3,4\n", "The columns are n, when"),
    ("Time (IST),price,flow_rate\n2024-01-01 10:00,1,2\n", "several meanings"),
    (HEAD + "1,9ms,1\n2,8ms,1\n3,1.1s,1\n4,1.2s,1\n", "in both 'ms' and 's'"),
    (HEAD + "".join(f"{t},ERR,1\n" for t in range(50)), "--missing"),
    ("time,price,flow_rate\n2024-01-01,1,2,3\n2024-01-02,2,3,4\n", "name every column"),
    (HEAD + "1,2,3\n2,2,3\nt,flow_rate,price\n3,3,2\n", ":4: a second table starts, with other"),
    ((HEAD + "1,2,3\n2,2,3\n3,2,3\n") * 2, "--key table"),
    ("entity_id," + HEAD + "a,1,2,3\nb,2,9,3\n", "--key entity_id"),
    ("run," + HEAD + "".join(f"{i % 3},{i // 3},1,2\n" for i in range(30)), "--key run"),
    ("where," + HEAD + "".join(f"{'ab'[i // 1500]},{i % 1500},1,2\n" for i in range(1600)),
     ":1502: the file holds several series, such as 'a' and 'b'; give --key where"),
]


@pytest.fixture
def run(filterctl, tmp_path):
    (tmp_path / "pump.yaml").write_text(MODEL)

    def call(text, *flags, status=0, pipe=False):
        path = tmp_path / "ticks.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return filterctl("run", tmp_path / "pump.yaml", "-" if pipe else path, *flags,
                         status=status, stdin=text if pipe else None)
    return call


def ticks(done):
    return [(row["t"], row["y"]) for row in map(json.loads, done.stdout.splitlines())]


@pytest.mark.parametrize("name", SAME)
def test_spelling_changes_nothing(run, name):
    done = run(SAME[name])
    assert ticks(done) == TICKS
    assert "refused" not in done.stderr


@pytest.mark.parametrize("text, flags", FLAGGED, ids=[flags[0] for _, flags in FLAGGED])
def test_flag(run, text, flags):
    assert ticks(run(text, *flags, pipe=True)) == TICKS


@pytest.mark.parametrize("text, cause", REFUSED, ids=[cause for _, cause in REFUSED])
def test_unreadable_file_names_the_cause(run, text, cause):
    said = [line for line in run(text, status=1).stderr.splitlines() if ": note: " not in line]
    assert len(said) == 1 and cause in said[0]


@pytest.mark.parametrize("minutes, order", [(10, str), (60, str), (25, backwards)])
def test_each_stream_goes_through_the_hour_that_repeats(run, minutes, order):
    times = [datetime(2023, 11, 5, 3) + timedelta(minutes=minutes * i) for i in range(30)]
    text = order("k," + HEAD + "".join(f"{key},{local('America/New_York')(t)},1,2\n"
                                       for t in times for key in "ab"))
    assert "clock change" in run(text, "--key", "k", status=1).stderr
    got = ticks(run(text, "--key", "k", "--zone", "America/New_York"))
    assert [t for t, _ in got] == [seconds(t) * 10**9 for t in times for _ in "ab"]


def test_a_time_that_summer_time_skips_is_refused(run):
    done = run(HEAD + "2024-03-31 01:30,1,1\n2024-03-31 02:30,1,1\n", "--zone", "Europe/Berlin")
    assert ":3: refused: the clocks of Europe/Berlin skipped 02:30:00" in done.stderr
    assert "tz database" in run(HEAD, "--zone", "Europe/Berln", status=2).stderr


def test_trades_at_one_time_and_sensors_in_their_own_columns_are_one_series(run):
    trades = "side," + HEAD + "".join(f"{'BS'[i // 3 % 2]},{i // 3},1,2\n" for i in range(60))
    assert len(ticks(run(trades))) == 60
    turns = "sensor," + HEAD + "".join(f"gps,{t},1,\nmeter,{t},,2\n" for t in range(20))
    assert len(ticks(run(turns))) == 40


def test_tables_are_streams_and_spreading_keeps_to_its_stream(run):
    text = HEAD + "0,1,1\n0,1,1\n4,1,1\n" + HEAD + "0,1,1\n" * 3 + "3,1,1\n" * 2
    rows = map(json.loads, run(text, "--key", "table", "--spread").stdout.splitlines())
    assert [(row["stream"][-1], row["t"] / 1e9) for row in rows] == [
        ("1", 0), ("1", 2), ("1", 4), ("2", 0), ("2", 1), ("2", 2), ("2", 3), ("2", 4.5)]


def test_rows_refused_for_one_cause_share_a_message(run):
    done = run(HEAD + "".join(f"{t},{'x' * t if 10 <= t < 20 or t == 30 else 1},1\n"
                              for t in range(40)))
    assert done.stderr.count("refused: ") == 4 and "8 more like line 12: 15-21, 32" in done.stderr


def test_ambiguity_is_settled_by_its_flag(run):
    text = HEAD + '01/02/1970,"1,234",2\n'
    assert ticks(run(text, "--time-format", "month-first", "--decimal", ",")) == [
        (86400 * 10**9, [1.234, 2])]
    assert ticks(run(text, "--time-format", "day-first", "--decimal", ".")) == [
        (31 * 86400 * 10**9, [1234, 2])]


@pytest.mark.parametrize("pipe", [False, True])
def test_ambiguity_is_settled_far_down_the_column(run, pipe):
    rows = ticks(run(HEAD + '02/01/1970,"1,500",2\n' * 14000 + '13/01/1970,"1,5",2\n', pipe=pipe))
    assert len(rows) == 14001
    assert rows[0] == (86400 * 10**9, [1.5, 2])


def test_epoch_unit_is_announced(run):
    assert "read as milliseconds" in run(SAME["milliseconds"]).stderr


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_bad_rows_are_named_by_line_and_the_rest_go_on(run, end):
    lines = ["t,price,flow_rate,note", '1,1,1,"two', 'lines"', "", "2,oops,1,", "3,1", "x,1,1,",
             "4,inf,1,", "5,1,1,", "4.5,1,1,", "6,1,1,,surplus", "7,1,1,"]
    done = run(end.join(lines))
    assert [t // 10**9 for t, _ in ticks(done)] == [1, 5, 7]
    for line, cause in [(5, "price: 'oops'"), (6, "the row has 2 cells"), (7, "time: 'x'"),
                        (8, "infinite"), (10, "late"), (11, "the row has 5 cells")]:
        assert f"ticks.csv:{line}: refused: {cause}" in done.stderr
    assert "6 of 9 rows refused" in done.stderr


def test_each_key_is_a_stream_of_its_own(run):
    done = run("site," + HEAD + "hall.3,5,1,1\na *,1,9,9\nhall.3,6,1,1\n", "--key", "site")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["stream"], row["seq"], row["reference"]["mean"][0]) for row in rows] == [
        ("pump.hall.3", 1, 1), ("pump.a%20%2A", 1, 9), ("pump.hall.3", 2, 1)]


def test_csv_output_has_the_same_numbers_and_no_formula(filterctl, tmp_path):
    model = tmp_path / "=cmd.yaml"
    model.write_text(MODEL + "outputs: {'a,=1+1': a + b}\n")
    text = table("k,time,price,flow_rate", row=lambda i, c: ['"x,""y"', *c])
    args = ["run", model, "-", "--key", "k"]
    output = filterctl(*args, "--format", "csv", stdin=text).stdout
    last = list(csv.DictReader(io.StringIO(output)))[-1]
    right = json.loads(filterctl(*args, stdin=text).stdout.splitlines()[-1])
    assert last["stream"] == "'=cmd.x,\"y"
    assert last["time"] == "2024-03-19T00:00:00Z"
    assert float(last["b"]) == right["reference"]["mean"][1]
    assert float(last["b_sd"]) ** 2 == pytest.approx(right["reference"]["cov"][1][1])
    assert float(last["out_a,=1+1"]) == right["out"]["a,=1+1"]


def test_a_live_pipe_is_answered_row_by_row(tmp_path):
    (tmp_path / "pump.yaml").write_text(MODEL)
    with subprocess.Popen([FILTERCTL, "run", tmp_path / "pump.yaml", "-"], bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(HEAD.encode())
        for seq in (1, 2, 3):
            process.stdin.write(f"{seq},1,2\r\n# a comment\n,,\nbad\n".encode())
            assert select.select([process.stdout], [], [], 60)[0]
            assert json.loads(process.stdout.readline())["seq"] == seq
        process.stdin.close()
    assert process.returncode == 0


@pytest.mark.heavy
def test_ten_times_the_rows_need_no_more_memory(tmp_path):
    (tmp_path / "pump.yaml").write_text(MODEL)

    def peak_kilobytes(rows):
        with subprocess.Popen([FILTERCTL, "run", tmp_path / "pump.yaml", "-"],
                              stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            process.stdin.write((HEAD + "".join(f"{i},1.5,2.5\n" for i in range(rows))).encode())
            process.stdin.flush()
            with open(os.path.join("/proc", str(process.pid), "status")) as status:
                return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    assert peak_kilobytes(300000) < peak_kilobytes(30000) + 2048
