"""A script that stands between rolecast and one run of a command, and sees that no process of that run is left.

It takes a process to do so. Only an ancestor inherits descendants that have left their group, and only a survivor
can clean up after rolecast itself is killed. It starts once per evaluation, so it imports next to nothing.

Over the socket named by its argument it says `ready 0`, reads the marshalled arguments and environment, says
`errno N` or `pid N`, and at last `exit N`. If the socket closes first, it ends the command.
"""

import errno
import marshal
import os
import select
import signal
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 0.5  # between SIGTERM and SIGKILL


def _main(inherited: int) -> None:
    control = os.dup(inherited)  # a copy that the command does not inherit, with a number low enough for select
    os.close(inherited)

    def say(word: str, number: int) -> None:
        with suppress(OSError):
            os.write(control, f"{word} {number}\n".encode())

    _adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    say("ready", 0)
    try:
        with open(control, "rb", closefd=False) as orders:
            argv, environ = marshal.load(orders)
        # Python ignores these two signals, and the command would inherit that.
        pid = os.posix_spawnp(argv[0], argv, environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except EOFError:
        return
    except (OSError, ValueError) as error:
        say("errno", getattr(error, "errno", errno.EINVAL))
        return
    say("pid", pid)
    os.close(0)  # so that a writer learns when the command has stopped reading
    if (code := _wait(pid, control, woken)) is None:
        _signal(-pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_S
        while _reap(pid) is None and time.monotonic() < deadline:
            time.sleep(0.005)
    _signal(-pid, signal.SIGKILL)
    _kill_orphans()
    if code is not None:
        say("exit", code)


def _wait(pid: int, control: int, woken: int) -> int | None:
    """The command's exit code, or None if this process is told to end first."""
    while True:
        if control in select.select([control, woken], [], [])[0] or signal.SIGTERM in os.read(woken, 4096):
            return None
        if (code := _reap(pid)) is not None:
            return code


def _reap(pid: int) -> int | None:
    """Collect the children that have ended, and give the exit code of `pid` if it is among them."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _kill_orphans() -> None:
    """A generation at a time: each that dies hands its own children to this process."""
    with suppress(ChildProcessError, FileNotFoundError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if not (killed := [pid for pid in _children() if _signal(pid, signal.SIGKILL)]):
                return
            for pid in killed:
                os.waitpid(pid, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    _main(int(sys.argv[1]))
    os._exit(0)  # a tidy shutdown would only add to the evaluation's latency
