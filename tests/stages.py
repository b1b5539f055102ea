"""Runs the stages of tests/run as small jobs on every core, and counts the results."""
import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Callable, Optional, Sequence
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
JOB_TIMEOUT = 1200  # seconds; only a hung job gets this far
TIDY_FILES_PER_JOB = 12  # small enough that the last jobs end together
PYTEST_JOBS = 4 * CORES  # of a stage: each pays a second to import NumPy, SciPy and pandas
# These train and fit for most of their time, with no daemon, so the sanitizers repeat them only
# with --long. The Check suites and other files still run that code under the sanitizers.
TRAINING_SUITES = ("eval", "examples", "filterformer", "fit", "init", "particles")
# Only lane.h and the first of these have lines for one instruction set. Both include that
# header, so other kernels are linted in their portable form alone.
TIDY_IN_EVERY_FORM = ("core/filterformer/window_step.c", "core/model/tasks.c")
STAGES = {
    "unit": "the Check suites",
    "integration": "the pytest suites, against real processes and sockets",
    "asan": "both again under AddressSanitizer and UBSan, without `heavy` tests and training",
    "tsan": "the `threads` tests under ThreadSanitizer; by default only with --long",
    "format": "clang-format on all C",
    "includes": "the direction of includes, and their cycles",
    "tidy": "clang-tidy on all C",
    "scripts": "flake8 on all Python, mypy on all but its tests, and shellcheck",
}
# With a sanitizer's checks in it, code compiles twice as fast at -Og as at -O1.
SANITIZED = ["-Doptimization=g", "-Ddebug=false", "-Dc_args=-g1 -fno-sanitize-recover=undefined",
             "-Dc_link_args=-fuse-ld=lld", "-Dcpp_link_args=-fuse-ld=lld"]
BUILD_OPTIONS: dict[str, list[str]] = {
    "build": ["-Ddebug=false"],
    "build-asan": ["-Db_sanitize=address,undefined", *SANITIZED],
    "build-tsan": ["-Db_sanitize=thread", "-Dtests=false", *SANITIZED],
    "build-tidy": ["-Dbench=true"],  # configured for its compile commands, and never compiled
}


@dataclass
class Result:
    counts: Counter[str] = field(default_factory=Counter)
    output: str = ""  # shown if anything failed
    notes: list[str] = field(default_factory=list)  # always shown


class Job(threading.local):
    """The state of the job that this thread is running."""

    niceness = 0
    cpu_seconds = 0.0


job = Job()


def execute(*command: object, env: Optional[dict[str, str]] = None) -> tuple[int, str]:
    limits = ("nice", "-n", job.niceness, "timeout", "--foreground", JOB_TIMEOUT)
    with subprocess.Popen(list(map(str, limits + command)), cwd=ROOT,
                          env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          errors="replace") as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    job.cpu_seconds += usage.ru_utime + usage.ru_stime
    return process.returncode, output


def check(*command: object) -> Result:
    """A command that can fail the run, but adds no test to the count."""
    status, output = execute(*command)
    return Result(Counter(failed=int(status != 0)), output)


def is_long() -> bool:
    return os.environ.get("FILTERD_LONG") == "1"


def sources(*patterns: str) -> list[Path]:
    folders = ("core", "proto", "daemon", "clients", "systemd", "tests", "examples", "docs")
    found = (path.relative_to(ROOT) for folder in folders for pattern in patterns
             for path in (ROOT / folder).rglob(pattern))
    return sorted(path for path in found if not {"build", "fixtures"} & set(path.parts))


def shell_scripts() -> list[Path]:
    programs = (path for path in sources("*") if path.is_file() and os.access(path, os.X_OK))
    return sources("*.sh") + [path for path in programs
                              if path.read_bytes().startswith(b"#!/bin/bash")]


def build(folder: str) -> Result:
    if not (ROOT / folder / "build.ninja").exists():
        result = check("meson", "setup", folder, *BUILD_OPTIONS[folder])
        if result.counts["failed"]:
            return result
    if folder != "build-tidy":
        return check("ninja", "-C", folder, "-j", CORES)
    targets = execute("ninja", "-C", folder, "-t", "targets", "all")[1]
    headers = re.findall(r"^(\S+\.(?:h|inc)): CUSTOM_COMMAND", targets, re.MULTILINE)
    result = check("ninja", "-C", folder, "build.ninja", *headers)
    commands = json.loads((ROOT / folder / "compile_commands.json").read_text())
    (ROOT / folder / "linted").mkdir(exist_ok=True)
    (ROOT / folder / "linted" / "compile_commands.json").write_text(json.dumps(
        [entry for entry in commands
         if " -mavx" not in entry["command"] or entry["file"].endswith(TIDY_IN_EVERY_FORM)]))
    return result


def execute_tests(folder: str, scratch: str, *command: object) -> Result:
    """Fails on any sanitizer's report, even from a process whose exit no test looks at."""
    log = f"log_path={scratch}/report:exitcode=66"
    env = {"FILTERD_BUILD": str(ROOT / folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
           "ASAN_OPTIONS": log,
           "TSAN_OPTIONS": f"{log}:suppressions={ROOT}/tests/tsan.supp",
           "UBSAN_OPTIONS": f"{log}:halt_on_error=1:print_stacktrace=1"}
    # GCC 12's sanitizers crash under the wide address randomisation of recent kernels.
    if folder != "build" and execute("setarch", "-R", "true")[0] == 0:
        command = ("setarch", "-R", *command)
    status, output = execute(*command, env=env)
    reports = [path.read_text(errors="replace") for path in Path(scratch).glob("report*")]
    reports = [text for text in reports if "SUMMARY" in text or "runtime error" in text]
    return Result(Counter(failed=int(status != 0 or bool(reports))), "\n".join([output, *reports]))


def unit_tests(folder: str) -> Result:
    log = ROOT / folder / "meson-logs" / "testlog.json"
    log.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        result = execute_tests(folder, scratch, "meson", "test", "-C", folder, "--no-rebuild",
                               "--print-errorlogs", "--num-processes", CORES)
    failed = 0
    for program in map(json.loads, log.read_text().splitlines() if log.exists() else []):
        tally = re.search(r"Checks: (\d+), Failures: (\d+), Errors: (\d+)", program["stdout"])
        checks, *wrong = map(int, tally.groups()) if tally else (1, program["result"] != "OK")
        result.counts["passed"] += checks - sum(wrong)
        failed += sum(wrong)
    result.counts["failed"] = max(result.counts["failed"], failed)
    return result


def integration_tests(folder: str, files: list[Path], marks: str) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        result = execute_tests(folder, scratch, sys.executable, "-m", "pytest", "-q", "-m", marks,
                               "-p", "no:cacheprovider", f"--junitxml={report}",
                               f"--basetemp={scratch}/t", *files)
        if not report.exists():
            return result
        cases = list(ElementTree.parse(report).iter("testcase"))
    if not cases and " deselected" in result.output:
        return Result()
    failed = sum(any(part.tag in ("failure", "error") for part in case) for case in cases)
    skips = [skip.get("message") for case in cases for skip in case.findall("skipped")]
    result.counts.update(passed=len(cases) - failed - len(skips), skipped=len(skips))
    result.counts["failed"] = max(result.counts["failed"], failed)
    result.notes = [f"skipped: {reason}" for reason in dict.fromkeys(skips)]
    return result


class Runner:
    """Runs three queues side by side, each in the order given.

    Tests spend much of their time waiting. Builds and linters never wait, so they run at a lower
    priority and fill the cores that the tests leave idle.
    """

    def __init__(self) -> None:
        self.queues = {"tests": (ThreadPoolExecutor(2 * CORES), 0),  # workers and their niceness
                       "builds": (ThreadPoolExecutor(1), 3),
                       "linters": (ThreadPoolExecutor(CORES), 15)}
        self.jobs: list[Future[Result]] = []
        self.failures: list[str] = []
        self.cpu_seconds: dict[str, float] = defaultdict(float)  # by stage
        self.start = time.monotonic()
        self.printing = threading.Lock()

    def add(self, queue: str, name: str, work: Callable[..., Result], *args: object,
            after: Sequence["Future[Result]"] = ()) -> "Future[Result]":
        pool, niceness = self.queues[queue]

        def run() -> Result:
            if any(earlier.result().counts["failed"] for earlier in after):
                return Result()
            began = time.monotonic()
            job.niceness, job.cpu_seconds = niceness, 0
            result = work(*args)
            self.report(name, result, time.monotonic() - began)
            return result
        self.jobs.append(pool.submit(run))
        return self.jobs[-1]

    def report(self, name: str, result: Result, seconds: float) -> None:
        failed, passed = result.counts["failed"], result.counts["passed"]
        tests = f"{passed} test{'s' * (passed > 1)}, " if passed else ""
        with self.printing:
            self.cpu_seconds[name.partition(":")[0]] += job.cpu_seconds
            print(f"[{time.monotonic() - self.start:3.0f} s] {'FAIL' if failed else 'ok  '} {name}"
                  f" ({tests}{seconds:.0f} s, CPU {job.cpu_seconds:.1f} s)", *result.notes,
                  sep="\n" + " " * 13, flush=True)
            if failed:
                self.failures.append(name)
                print(result.output, flush=True)

    def finish(self) -> int:
        try:
            total = sum((job.result().counts for job in self.jobs), Counter[str]())
        finally:
            for pool, _ in self.queues.values():
                pool.shutdown(wait=False, cancel_futures=True)
        stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in self.cpu_seconds.items())
        print(f"CPU seconds: {sum(self.cpu_seconds.values()):.0f} ({stages})")
        for name in self.failures:
            print(f"Failed: {name}")
        skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
        print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
        return int(total["failed"] > 0)


def plan_tests(runner: Runner, stages: list[str], built: dict[str, "Future[Result]"]) -> None:
    suites = sorted(Path("tests/integration").glob("test_*.py"))
    threaded = [file for file in suites if "mark.threads" in file.read_text()]
    sanitized = [file for file in suites
                 if is_long() or file.stem.removeprefix("test_") not in TRAINING_SUITES]
    plans: list[tuple[str, str, list[Path], str]] = [
        ("unit", "build", [], ""),
        ("integration", "build", suites, ""),
        ("asan", "build-asan", sanitized, "not heavy"),
        ("tsan", "build-tsan", threaded, "threads"),
    ]
    servers = [runner.add("tests", "servers", check, "bash", "-euc",
                          "source tests/setup.sh; provide_test_servers")
               ] if {"integration", "asan", "tsan"} & set(stages) else []
    for stage, folder, files, marks in plans:
        if stage not in stages:
            continue
        if stage in ("unit", "asan"):
            runner.add("tests", f"{stage}: Check suites", unit_tests, folder, after=[built[folder]])
        for some in (files[first::PYTEST_JOBS] for first in range(min(PYTEST_JOBS, len(files)))):
            names = ", ".join(file.stem.removeprefix("test_") for file in some)
            runner.add("tests", f"{stage}: {names}", integration_tests, folder, some, marks,
                       after=[built[folder], *servers])


def plan_linters(runner: Runner, stages: list[str], built: dict[str, "Future[Result]"]) -> None:
    lint = partial(runner.add, "linters")
    if "format" in stages:
        lint("format", check, "clang-format", "--dry-run", "--Werror",
             *sources("*.c", "*.h", "*.cpp"))
    if "includes" in stages:
        lint("includes", check, sys.executable, "tests/includes.py")
    if "scripts" in stages:
        python = sources("*.py")
        typed = [file for file in python if file.parts[:2] != ("tests", "integration")]
        lint("scripts: flake8", check, sys.executable, "-m", "flake8", *python)
        lint("scripts: mypy", check, sys.executable, "-m", "mypy", "--disallow-untyped-defs",
             "--ignore-missing-imports", "--cache-dir=build-tidy/mypy", *typed)
        lint("scripts: shellcheck", check, "shellcheck", "-x", *shell_scripts())
    files = sources("*.c") if "tidy" in stages else []
    for first in range(0, len(files), TIDY_FILES_PER_JOB):
        some = files[first:first + TIDY_FILES_PER_JOB]
        lint(f"tidy: {some[0]} to {some[-1]}", check, "clang-tidy", "--quiet", "-p",
             "build-tidy/linted", *some, after=[built["build-tidy"]])


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tests/run", description="Installs what is missing, builds, and runs the checks.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="stages:\n" + "\n".join(f"  {name:12} {text}" for name, text in STAGES.items()))
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="default: all of them")
    parser.add_argument("--clean", action="store_true", help="build from nothing")
    parser.add_argument("--long", action="store_true",
                        help="also the long runs, as FILTERD_LONG=1 does")
    options = parser.parse_args()
    if options.long:
        os.environ["FILTERD_LONG"] = "1"
    stages = options.stages or [stage for stage in STAGES if stage != "tsan" or is_long()]
    for unknown in set(stages) - set(STAGES):
        parser.error(f"no stage {unknown!r}; there are {', '.join(STAGES)}")

    os.chdir(ROOT)
    runner = Runner()
    users = {"build-tidy": {"tidy"}, "build": {"unit", "integration"}, "build-asan": {"asan"},
             "build-tsan": {"tsan"}}
    folders = [folder for folder in users if users[folder] & set(stages)]
    for folder in folders if options.clean else []:
        shutil.rmtree(folder, ignore_errors=True)
    built = {folder: runner.add("builds", folder, build, folder) for folder in folders}
    plan_tests(runner, stages, built)
    plan_linters(runner, stages, built)
    return runner.finish()


if __name__ == "__main__":
    sys.exit(main())
