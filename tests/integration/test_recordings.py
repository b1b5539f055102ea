"""Recordings as people and their tools save them: the clean file's result, or the cause."""
import csv
import io
import json
import os
import select
import subprocess
from datetime import datetime, timedelta, timezone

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
}

FLAGGED = [
    (table(None), ["--columns", "t,price,flow_rate"]),
    (table("t,close,flow_rate"), ["--map", "price=close"]),
    (table("t,at,price,flow_rate", row=lambda i, c: ["5", *c]), ["--time", "at"]),
    (table(missing="-999.0"), ["--missing", "-999"]),
    (table(time=lambda t: str(seconds(t) // 3600)), ["--time-unit", "h"]),
    (table(time=spelt("day %j of %Y")), ["--time-format", "day %j of %Y"]),
    (table(sep="~"), ["--delimiter", "~"]),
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
    assert cause in run(text, status=1).stderr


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
