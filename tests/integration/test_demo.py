"""examples/demo, on the build under test."""
import json
import os
import re
import subprocess
import urllib.error
import urllib.request

import pytest

from conftest import BUILD, CASES, EXAMPLES
from harness import wait_for

pytestmark = pytest.mark.heavy


@pytest.fixture
def demo(tmp_path):
    def run(*args):
        ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
        done = subprocess.run([EXAMPLES / "demo", *ports, *args], capture_output=True, text=True,
                              timeout=300, cwd=tmp_path,
                              env={**os.environ, "FILTERD_BUILD": str(BUILD),
                                   "FILTERD_DEMO": str(tmp_path / "demo")})
        assert done.returncode == 0, done.stderr
        return done.stdout
    yield run
    run("--stop")


def streams(output):
    """From the dashboard whose address ends the output."""
    address = re.fullmatch(r"Dashboard: (http://127\.0\.0\.1:\d+/)", output.splitlines()[-1])[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return {row["stream"]: row["seq"] for row in json.load(opener.open(address + "api/streams"))}


def test_it_shows_estimates_and_leaves_a_live_dashboard_until_stopped(demo):
    output = demo()
    assert output.count("±") >= 16
    before = streams(output)
    wait_for(lambda: streams(output).get("sensor.hall", 0) > before.get("sensor.hall", 0))
    demo("--stop")
    with pytest.raises(urllib.error.URLError):
        streams(output)


@pytest.mark.parametrize("recording, model", [(CASES / "trades" / "ticks.csv", "trades"),
                                              (EXAMPLES / "data" / "nile.csv", "mine")])
def test_it_feeds_a_recording_to_an_example_or_to_a_model_made_for_it(demo, recording, model):
    output = demo(recording)
    assert "±" in output
    assert streams(output)[f"{model}.file"] == len(recording.read_text().splitlines()) - 1
