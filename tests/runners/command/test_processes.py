"""No process, file or task outlives a command's evaluation, and the machine's troubles are not the agent's."""

import asyncio
import errno
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import uvloop

import rolecast
from tests.commands import alive, clear_providers, curl, evaluate, needs_curl, shell
from tests.loopback import CALL_USD, PRICES

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt its descendants")

# A shell that ignores SIGTERM, a child in its group, and on Linux a grandchild in a session of its own.
FAMILY = "trap '' TERM; echo $$ >> pids; sleep 600 & echo $! >> pids; "
FAMILY += "(setsid sleep 600 & echo $! >> pids); " if sys.platform == "linux" else ""
FAMILY += "touch born; "


@pytest.fixture(autouse=True)
def _no_providers(monkeypatch):
    clear_providers(monkeypatch)


def survivors(folder):
    pids = (folder / "pids").read_text().split()
    assert len(pids) >= 2
    return [pid for pid in pids if alive(pid)]


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


async def test_a_timeout_ends_every_descendant(tmp_path):
    results, _ = await evaluate(shell(f"{FAMILY} wait", cwd=tmp_path), search={"timeout_s": 3})
    assert "TimeoutError" in results.errors[0].error
    assert survivors(tmp_path) == []


async def test_descendants_that_hold_stdout_neither_delay_nor_outlive_a_normal_exit(tmp_path):
    assert await shell(f"{FAMILY} echo done", cwd=tmp_path)({}, "") == "done"
    assert survivors(tmp_path) == []


async def test_cancelling_again_and_again_still_ends_every_descendant(tmp_path):
    task = asyncio.create_task(shell(f"{FAMILY} wait", cwd=tmp_path)({}, ""))
    await asyncio.to_thread(until, (tmp_path / "born").exists)
    while task.cancel():
        await asyncio.sleep(0.01)
    assert task.cancelled()
    assert survivors(tmp_path) == []


async def test_a_cancelled_program_is_first_asked_to_end(tmp_path):
    script = "trap ': > asked; exit' TERM; sleep 600 & : > born; wait"
    task = asyncio.create_task(shell(script, cwd=tmp_path)({}, ""))
    await asyncio.to_thread(until, (tmp_path / "born").exists)
    task.cancel()
    await asyncio.wait([task])
    assert (tmp_path / "asked").exists()


async def test_a_run_that_is_ended_from_outside_is_not_scored(tmp_path):
    script = "echo $$ >> pids; sleep 600 & echo $! >> pids; sleep 0.5; kill -KILL $PPID; wait"
    results, _ = await evaluate(shell(script, cwd=tmp_path))
    assert (results.evaluations, results.skipped) == (0, 1)
    until(lambda: not survivors(tmp_path))


@contextmanager
def cli(folder, script):
    (folder / "rows.csv").write_text("input,expected\n1,1\n2,2\n")
    command = json.dumps(["sh", "-c", script, "sh", "{input}"])
    settings = 'dataset = "rows.csv"\nscorer = "exact"\nmethod = "brute_force"\n[models]\nsolver = ["m"]'
    (folder / "search.toml").write_text(f"command = {command}\n{settings}")
    argv = [sys.executable, "-m", "rolecast", "run", "search.toml", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=folder, start_new_session=True, text=True, **pipes) as running:
        try:
            yield running
        finally:
            running.kill()


def test_ctrl_c_at_the_terminal_lets_running_commands_finish(tmp_path):
    with cli(tmp_path, 'touch "born$1"; until [ -e go ]; do sleep 0.05; done; echo "$1"') as running:
        until(lambda: len(list(tmp_path.glob("born*"))) == 2)
        os.killpg(running.pid, signal.SIGINT)
        assert any("stopping" in line for line in running.stderr)
        (tmp_path / "go").touch()
        best = json.loads(running.communicate()[0])["best"]
    assert (best["score"], best["n"], best["failures"]) == (1, 2, 0)


def test_commands_end_when_rolecast_itself_is_killed(tmp_path):
    with cli(tmp_path, f'{FAMILY} touch "born$1"; wait') as running:
        until(lambda: len(list(tmp_path.glob("born?"))) == 2)
        assert survivors(tmp_path)
        running.kill()
        until(lambda: not survivors(tmp_path))


@linux
@needs_curl
@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_nothing_is_left_behind_on_either_loop(chat, new_loop):
    def held():
        return len(os.listdir("/proc/self/fd")), {*threading.enumerate(), *asyncio.all_tasks()}

    async def main():
        command = curl(chat)
        await command({"solver": "a"}, "warm")
        await asyncio.sleep(0.3)  # for the server, which is in this process, to close its side
        before = held()
        replies = await asyncio.gather(*(command({"solver": "a"}, str(i)) for i in range(4)))
        assert all(f"a:{i}" in reply for i, reply in enumerate(replies))
        assert held()[1] <= before[1]
        chat.delay_s = 600
        task = asyncio.create_task(command({"solver": "a"}, "never"))
        while len(chat.requests) < 6:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert held()[1] <= before[1]
        until(lambda: held()[0] <= before[0])
        chat.delay_s = 0
        results, _ = await evaluate(command, "12", "a", engine={"model_prices": PRICES})
        assert results.spent_usd == pytest.approx(2 * CALL_USD)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


@linux
@needs_curl
async def test_a_low_limit_on_open_files_slows_a_search_and_fails_nothing(chat):
    chat.delay_s = 0.2
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, hard))
    try:
        engine = {"model_prices": PRICES, "max_concurrent": 40}
        results, _ = await evaluate(curl(chat), map(str, range(40)), "a", engine=engine)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (results.best.n, results.errors) == (40, ())
    assert results.spent_usd == pytest.approx(40 * CALL_USD)
    assert any("ulimit -n" in warning for warning in results.warnings)


def refuse_to_fork(monkeypatch, times):
    real, refusals = subprocess.Popen, iter(range(times))

    def popen(*args, **options):
        if next(refusals, None) is not None:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return real(*args, **options)

    monkeypatch.setattr(subprocess, "Popen", popen)


async def test_a_wait_for_a_free_process_counts_towards_no_timeout(monkeypatch):
    refuse_to_fork(monkeypatch, 12)  # three seconds of waiting
    results, outputs = await evaluate(rolecast.Command(["echo", "{input}"]), search={"timeout_s": 2})
    assert (outputs, results.errors) == (["q"], ())


async def test_a_lasting_shortage_of_processes_stops_the_search_and_scores_nothing(monkeypatch):
    monkeypatch.setattr("rolecast.runners.command.launch._PATIENCE_S", 0.3)
    refuse_to_fork(monkeypatch, 10**6)
    results, _ = await evaluate(rolecast.Command(["echo", "{input}"]), "abc")
    assert results.evaluations == 0
    assert "could not be started" in results.stop_detail
