"""The live display, read off a real terminal's screen."""

import asyncio
import io
import shutil
import subprocess
import sys
import time

import pytest

from rolecast.core.events import Progress, Started, Warned
from rolecast.core.results import Combo
from rolecast.report.progress import show

LONG = "bedrock/us.simulated.sim-large-20260101-v1:0"
LEADERS = (
    Combo({"planner": "[red]small", "solver": "é\x1b[2J"}, 0.8, (0.7, 0.9), 0.002, 1.0, 120),
    Combo({"planner": LONG, "solver": LONG}, 0.75, (0.6, 0.85), None, 1.0, 80),
)


async def events(pause):
    yield Started("s", "auto", "best", 16, 200, 0, 0.0, 5.0)
    yield Progress("s", 10, 0, 20, 0.5, 5.0, 1.0, None, (), {})
    yield Warned("s", "No price for [/x].")
    yield Progress("s", 1200, 3, 20, 1.25, 5.0, 30.0, 90.0, LEADERS, {"big": 7, "idle": 0})
    await pause()


@pytest.fixture
def tmux(tmp_path_factory, pytestconfig):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux on PATH")
    command = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path_factory.mktemp("t") / "s"]

    def tmux(*arguments):
        done = subprocess.run([*command, *arguments], capture_output=True, check=True, cwd=pytestconfig.rootpath)
        return done.stdout.decode()

    yield tmux
    tmux("kill-server")


def screen_with(tmux, text):
    deadline = time.monotonic() + 120
    while text not in (screen := tmux("capture-pane", "-p")):
        assert time.monotonic() < deadline, screen
        time.sleep(0.1)
    return screen


@pytest.mark.parametrize(("encoding", "name"), [("utf-8", "é"), ("ascii", r"\xe9")])
def test_the_display_redraws_in_place_under_warnings_and_leaves_only_them(tmux, encoding, name):
    program = ["env", f"PYTHONIOENCODING={encoding}", sys.executable, __file__]
    tmux("new-session", "-d", "-x", "80", "-y", "24", *program)
    screen_with(tmux, "(drawn)")
    screen = screen_with(tmux, "0.600 to 0.850")
    assert screen.count("Spent") == 1
    assert screen.index("Warning: No price for [/x].") < screen.index("Spent $1.25 of $5.00")
    assert "1,200 scored, 3 failed, 20 running. 30.0 s so far, up to 1 min 30 s left." in screen
    assert "Calls waiting for a rate limit: big (7)\n" in screen
    assert rf"0.800  0.700 to 0.900    $2.00  120  [red]small + {name}\x1b[2J" in screen
    assert "unknown" in screen
    tmux("send-keys", "C-d")
    lines = screen_with(tmux, "(ended)").split("\n")
    assert [line[:9] for line in lines if line] == ["Searching", "Warning: ", "(drawn)", "(ended)"]


async def test_cancelling_gives_back_the_cursor_and_the_streams(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    async def cancel():
        raise asyncio.CancelledError

    monkeypatch.setenv("TERM", "xterm")
    streams = sys.stdout, sys.stderr
    with pytest.raises(asyncio.CancelledError):
        await show(events(cancel), file := Terminal())
    assert file.getvalue().rindex("\x1b[?25h") > file.getvalue().rindex("\x1b[?25l")
    assert (sys.stdout, sys.stderr) == streams


if __name__ == "__main__":

    async def until_end_of_input():
        print("(drawn)")
        sys.stdin.read()

    asyncio.run(show(events(until_end_of_input)))
    print("(ended)")
    sys.stdin.read()
