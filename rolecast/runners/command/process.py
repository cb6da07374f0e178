"""One run of a command under its keeper: feeds it, collects a bounded amount of its output, and ends it.

The pipes are watched directly. The loops' own subprocess support waits for pipes that a descendant may hold open,
and differs between asyncio and uvloop.
"""

from __future__ import annotations

import asyncio
import errno
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

MOST_OUTPUT = 1 << 24
_STDERR_KEPT = 1 << 16
_READ = 1 << 18
_KEEPER = str(Path(__file__).with_name("keeper.py"))


class Process:
    """Await `ready`, then `run`, and always `close`. Making one raises `OSError` if the system refuses.

    After `run`, `errno` is set if the program could not be started, and `code` if it ended by itself (negative for a
    signal). If neither is, its output `overflowed`, or else its keeper was killed.
    """

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], cwd: Path | None, stdin: bytes | None) -> None:
        self._loop, self._stdin = asyncio.get_running_loop(), stdin
        # The program's environment goes by the socket: it may not suit Python, which would also add a locale to it.
        variables = {os.fsencode(name): os.fsencode(value) for name, value in environ.items()}
        self._orders = marshal.dumps(([*map(os.fsencode, argv)], variables))
        own = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
        self._control, theirs = socket.socketpair()
        try:
            # In a session of its own, so that Ctrl-C at the terminal reaches only rolecast, which then drains.
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(theirs.fileno())],
                bufsize=0,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=own | {"PATH": environ.get("PATH", os.defpath)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except BaseException:
            self._control.close()
            raise
        finally:
            theirs.close()
        assert self._keeper.stdout and self._keeper.stderr
        self.stdout, self.stderr, self._said = bytearray(), bytearray(), bytearray()
        self.overflowed = False
        self._spoke, self._ended = asyncio.Event(), asyncio.Event()
        self._readers: dict[int, Callable[[bytes], None]] = {
            self._keeper.stdout.fileno(): self._on_stdout,
            self._keeper.stderr.fileno(): self._on_stderr,
            self._control.fileno(): self._on_control,
        }
        self._writers: set[int] = set()
        for fd in self._readers:
            os.set_blocking(fd, False)
            self._loop.add_reader(fd, self._read, fd)

    @property
    def pid(self) -> int | None:
        return self._told(b"pid")

    @property
    def code(self) -> int | None:
        return self._told(b"exit")

    @property
    def errno(self) -> int | None:
        return self._told(b"errno")

    async def ready(self) -> None:
        """Wait for the keeper to start. Raises `OSError` if it does not."""
        await self._spoke.wait()
        if self._told(b"ready") is None:
            await self.close()
            said = self.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(errno.EAGAIN, f"{sys.executable} did not start ({said or 'it was killed'})")

    async def run(self) -> None:
        """Return when the program and all its descendants have ended."""
        self._write(self._control.fileno(), memoryview(self._orders), None)
        if (pipe := self._keeper.stdin) is not None:
            os.set_blocking(pipe.fileno(), False)
            self._write(pipe.fileno(), memoryview(self._stdin or b""), pipe.close)
        try:
            await self._ended.wait()
        finally:
            self._hang_up()

    async def close(self) -> None:
        """End whatever still runs, and wait for that even if cancelled."""
        self._hang_up()
        cancelled = None
        with anyio.CancelScope(shield=True):
            while self._keeper.poll() is None:
                try:
                    await (asyncio.sleep(0.001) if self._ended.is_set() else self._ended.wait())
                except asyncio.CancelledError as error:
                    cancelled = error
        for fd in list(self._readers):
            while fd in self._readers and self._read(fd) and not self.overflowed:
                pass
        if self._keeper.returncode and self.code is None and self.pid:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        while self._readers:
            self._loop.remove_reader(self._readers.popitem()[0])
        while self._writers:
            self._loop.remove_writer(self._writers.pop())
        for end in (self._control, self._keeper.stdin, self._keeper.stdout, self._keeper.stderr):
            if end is not None:
                end.close()
        if cancelled is not None:
            raise cancelled

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def _told(self, word: bytes) -> int | None:
        words = self._said.split()
        return int(words[words.index(bytearray(word)) + 1]) if word in words else None

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, _READ)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._readers[fd](data)
        if not data:
            self._loop.remove_reader(fd)
            del self._readers[fd]
        return bool(data)

    def _write(self, fd: int, data: memoryview, then: Callable[[], None] | None) -> None:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            pass
        except OSError:  # a program need not read its input
            data = data[:0]
        if data:
            self._writers.add(fd)
            self._loop.add_writer(fd, self._write, fd, data, then)
            return
        if fd in self._writers:
            self._writers.remove(fd)
            self._loop.remove_writer(fd)
        if then is not None:
            then()

    def _on_stdout(self, data: bytes) -> None:
        if len(self.stdout) + len(data) > MOST_OUTPUT:
            self.overflowed = True
            self._hang_up()
        else:
            self.stdout += data

    def _on_stderr(self, data: bytes) -> None:
        self.stderr += data
        del self.stderr[:-_STDERR_KEPT]

    def _on_control(self, data: bytes) -> None:
        self._said += data
        self._spoke.set()
        if not data:
            self._ended.set()
