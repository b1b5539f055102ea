"""JSON lines: POST /ticks, and the same lines in `run` and `feed`."""
import gzip
import json

import pytest

from harness import SECOND
from web import TEMP, api, fetch, web_daemon

MAY_1 = 1714557600
LINES = """\ufeff{"stream": "temp.a", "t": "2024-05-01T10:00:00Z", "c": 21.5, "unit": {"c": "C"}}
{"c": "1.234", "t": "2024-05-01T12:00:01.000000001+02:00", "stream": "temp.b c.d"}\r

{"stream": "temp.a", "t": "2024-05-01T10:00:02Z", "c": null}
{"stream": "temp.a", "t": "2024-05-01T10:00:03Z", "c": "unavailable"}
  {"stream": "temp.a", "t": "2024-05-01T10:00:04Z", "c": 2.2e1}"""


def post(daemon, *lines, status=204, **options):
    body = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    return fetch(daemon, "/ticks", body.encode(), status, **options)


def test_post_run_and_feed_give_the_same_estimates(tmp_path, filterctl):
    ran = filterctl("run", web_models(tmp_path), "-", stdin=LINES).stdout
    expected = [json.loads(line) for line in ran.splitlines()]
    assert [(each["stream"], each["t"] - MAY_1 * SECOND, *each["y"]) for each in expected] == [
        ("temp.a", 0, 21.5), ("temp.b c.d", SECOND + 1, 1.234), ("temp.a", 2 * SECOND, None),
        ("temp.a", 3 * SECOND, None), ("temp.a", 4 * SECOND, 22)]
    for way in ("post", "feed"):
        with web_daemon(tmp_path) as daemon:
            client = daemon.connect()
            client.call("subscribe", ">")
            if way == "feed":
                filterctl("feed", "temp", "-", "-c", daemon.address, stdin=LINES)
            else:
                post(daemon, LINES)
                fetch(daemon, "/ticks", gzip.compress(LINES.encode()), 204,
                      headers={"Content-Encoding": "gzip"})  # a repeat is harmless
            assert [params[0] for _, params in client.drain()] == expected


def web_models(folder):
    (folder / "temp.yaml").write_text(TEMP)
    return folder / "temp.yaml"


def test_a_bad_line_is_named_and_the_rest_are_taken(tmp_path):
    with web_daemon(tmp_path) as daemon:
        for seq, (line, cause) in enumerate([
                ('{"stream": "temp.a", "c": ', "invalid JSON"), ("[1]", "not an object"),
                ({"c": 1}, "no `stream`"), ({"stream": "tmp.a", "c": 1}, "no model 'tmp'"),
                ({"stream": "temp", "c": 1}, "MODEL.KEY"), ({"stream": "temp.a"}, "such as c"),
                ({"stream": "temp.a", "c": "warm"}, "'warm'"),
                ({"stream": "temp.a", "c": 1, "t": "01/02/2024"}, "expected a time"),
                ({"stream": "temp.a", "c": 1, "time": 5}, "temp.a: "),
                ('{"a":' * 10**5, "over 32 deep"), (" " * 2**20 + "{}", "the most is")], 1):
            good = {"stream": "temp.a", "c": seq}
            message = str(post(daemon, good, "", line, good, status=400))
            assert "line 3" in message and cause in message
            assert api(daemon, "get", stream="temp.a")["seq"] == 2 * seq


def test_a_long_body_is_taken_whole(tmp_path):
    with web_daemon(tmp_path) as daemon:
        post(daemon, *({"stream": "temp.a", "t": MAY_1 + i, "c": i} for i in range(20000)))
        assert api(daemon, "get", stream="temp.a")["seq"] == 20000


def test_it_has_the_access_rules_of_write(tmp_path):
    (tmp_path / "tokens").write_text("write w-0123456789abcdef\nread r-0123456789abcdef\n")
    writer = {"Authorization": "Bearer w-0123456789abcdef"}
    with web_daemon(tmp_path, tokens=tmp_path / "tokens", max_body="1K") as daemon:
        line = {"stream": "temp.a", "c": 1}
        post(daemon, line, status=401)
        post(daemon, line, status=403, headers={"Authorization": "Bearer r-0123456789abcdef"})
        post(daemon, line, status=403, headers={**writer, "Origin": "http://example.com"})
        post(daemon, *[line] * 100, status=413, headers=writer)
        post(daemon, line, headers=writer)
        assert fetch(daemon, "/api/get?stream=temp.a", headers=writer)["seq"] == 1


def test_run_names_a_broken_line_and_goes_on(tmp_path, filterctl):
    text = '{"t": 1, "s": {"v": 5}}\n{"t": 2, "s": \n{"t": 3, "s": {"v": 6}}\n'
    done = filterctl("run", web_models(tmp_path), "-", "--map", "c=s.v", stdin=text)
    assert [json.loads(line)["y"] for line in done.stdout.splitlines()] == [[5], [6]]
    assert ":2: refused: invalid JSON" in done.stderr


@pytest.mark.parametrize("more, cause", [
    ('{"stream": "other.a", "t": 2, "c": 1}', "several models"),
    ('{"stream": "temp.a", "t": 1, "c": 1}\n' * 9000 + '{"stream": "temp.a", "t": 2, "u": 1}',
     "'u' first appears here")], ids=["models", "late field"])
def test_run_stops_where_it_would_misread(tmp_path, filterctl, more, cause):
    model, lines = tmp_path / "temp.yaml", tmp_path / "lines.jsonl"
    model.write_text(TEMP.replace("[c]", "[c, u]\nobserve: {y: c + u}\ndefaults: {u: 0}"))
    lines.write_text('{"stream": "temp.a", "t": 1, "c": 1}\n' + more)
    assert cause in filterctl("run", model, lines, status=1).stderr
