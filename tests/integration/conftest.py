"""Fixtures for every integration test. FILTERD_BUILD names the build under test."""
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FILTERD_BUILD", ROOT / "build")).resolve()
FILTERD = BUILD / "daemon" / "filterd"
FILTERCTL = BUILD / "clients" / "filterctl" / "filterctl"
CASES = ROOT / "tests" / "cases"
EXAMPLES = ROOT / "examples"
LONG = os.environ.get("FILTERD_LONG") == "1"


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: too slow to repeat under the sanitizers")
    config.addinivalue_line("markers", "threads: also run under ThreadSanitizer")
    config.addinivalue_line("markers", "long: run only with FILTERD_LONG=1 (tests/run --long)")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not LONG:
        pytest.skip("a long run; use tests/run --long")


@pytest.fixture(scope="session")
def filterctl():
    """Runs filterctl and checks its exit status; returns the finished process."""
    def run(*args, status=0, stdin=None, timeout=300):
        done = subprocess.run([FILTERCTL, *map(str, args)], input=stdin, timeout=timeout,
                              capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done
    return run


@pytest.fixture(scope="session")
def real_data():
    """The folder of recordings that belong to others, and so are not in the repository."""
    folder = Path(os.environ.get("FILTERD_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real recordings in {folder}; set FILTERD_DATA")
    return folder
