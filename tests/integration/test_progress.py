"""The line of progress that filterctl shows on a terminal, as a pseudo-terminal receives it."""
import os
import pty
import re
import select
import subprocess
import termios

import pytest

from conftest import FILTERCTL
from harness import PATIENCE, WALK, Daemon, models_from

ROWS = "t,y\n" + "".join(f"{t},{t * 7919 % 100 / 37}\n" for t in range(20000))

# Slow to fit, since it has many states and its noise changes at every tick.
LARGE = f"""format: 1
fields: [y]
state: [{", ".join(f"x{i}" for i in range(40))}]
params: {{q: {{value: 1, fit: true, min: 0}}, r: {{value: 1, fit: true, min: 0}}}}
signal: {{b1: {{diag: [{"q, " * 39}q]}}}}
samples: {{H: [{"1, " * 39}1], R: r + 1 / (1 + t)}}
prior: {{cov: {{diag: [{"1, " * 39}1]}}}}
"""


class Terminal:
    """A filterctl whose standard error, and by default its output too, is a terminal."""

    def __init__(self, *args, columns=80, **streams):
        self.screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, columns))
        self.process = subprocess.Popen([FILTERCTL, *map(str, args)], text=True, **{
            "stdin": subprocess.PIPE, "stdout": terminal, "stderr": terminal, **streams})
        os.close(terminal)
        self.text = ""

    def read(self):
        assert select.select([self.screen], [], [], PATIENCE)[0], self.text
        try:
            self.text += os.read(self.screen, 1 << 16).decode()
        except OSError:  # nobody has the terminal open any more
            return False
        return True

    def wait_for(self, pattern):
        while not re.search(pattern, self.text):
            assert self.read(), self.text

    def type(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def finish(self):
        """What is left on the screen, where a return has later text cover earlier."""
        self.process.stdin.close()
        while self.read():
            pass
        assert self.process.wait(PATIENCE) == 0
        lines = []
        for line in self.text.split("\n"):
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part):]
            lines.append(shown.rstrip())
        return "\n".join(lines)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "walk.yaml").write_text(WALK + "filterformer: {guide: no}\n")
    (tmp_path / "large.yaml").write_text(LARGE)
    (tmp_path / "rows.csv").write_text(ROWS)
    started = []

    def begin(*args, **options):
        started.append(Terminal(*args, cwd=tmp_path, **options))
        return started[-1]
    yield begin
    for each in started:
        with each.process:
            each.process.kill()
        os.close(each.screen)


def test_long_commands_say_how_far_they_are(start, tmp_path):
    with Daemon(models_from(tmp_path, walk=WALK)) as daemon:
        commands = {
            r"simulate, 0:\d\d: 0%": ("simulate", "walk.yaml", "--ticks", "1e12"),
            r"fit, 0:\d\d: .*, \d+ ticks tried": ("fit", "large.yaml", "rows.csv"),
            r"train, 0:\d\d: [a-z ]+, \d+%": ("train", "walk.yaml", "--steps", "1e6", "--dt", 1),
            r"eval, 0:\d\d: scoring stream 1, \d+%": ("eval", "walk.yaml", "--particles", 10000),
            r"feed, 0:\d\d: line \d+, \d+%":
                ("feed", "-c", daemon.address, "walk.a", "rows.csv", "--rate", 100),
        }
        running = {line: start(*args, stdout=subprocess.DEVNULL) for line, args in commands.items()}
        for line, terminal in running.items():
            terminal.wait_for(line)
            terminal.process.kill()


def test_progress_leaves_no_trace_among_messages_and_output(start, filterctl, tmp_path):
    with open(tmp_path / "out", "w") as file:
        to_file = start("run", "walk.yaml", "-", stdout=file, columns=16)
    to_screen = start("run", "walk.yaml", "-", "--smooth")
    for terminal in (to_file, to_screen):
        terminal.type("t,y\n1,1\n2,2\n")
    for terminal in (to_file, to_screen):
        terminal.wait_for(r"run, 0:\d\d")
        terminal.type("3,oops\n4,4\n")
    rows = "t,y\n1,1\n2,2\n3,oops\n4,4\n"
    plain = filterctl("run", tmp_path / "walk.yaml", "-", stdin=rows)
    assert "oops" in plain.stderr and to_file.finish() == plain.stderr
    assert (tmp_path / "out").read_text() == plain.stdout
    assert max(map(len, re.findall(r"run, [^\r]*", to_file.text))) < 16
    smooth = filterctl("run", tmp_path / "walk.yaml", "-", "--smooth", stdin=rows)
    assert sorted(to_screen.finish().splitlines()) == sorted(
        (smooth.stdout + smooth.stderr).splitlines())


def test_no_progress_beside_running_output_or_off_a_terminal(start, tmp_path):
    with open(tmp_path / "log", "w") as log:
        silent = [start("run", "walk.yaml", "-"),
                  start("run", "walk.yaml", "-", stdout=subprocess.PIPE),
                  start("run", "walk.yaml", "-", "--smooth", stderr=log)]
    for terminal in silent:
        terminal.type("t,y\n1,1\n2,2\n")
    silent[0].wait_for('"seq":2')
    assert '"seq":1' in silent[1].process.stdout.readline()
    seen = len(silent[0].text)
    # One that starts later, and does show it, tells when they would have.
    start("run", "walk.yaml", "-").wait_for(r"(?s)(run, 0:.*){2}")
    assert silent[1].finish() == ""
    assert [silent[0].finish().count('"seq"'), silent[2].finish().count('"seq"')] == [2, 2]
    assert "run, " not in silent[0].text[seen:] + silent[2].text + (tmp_path / "log").read_text()
