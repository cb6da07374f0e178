"""The `math` scorer. math-verify does the comparing, in a process of its own.

Its time limit is a signal, which works on the main thread alone, and scorers run on others. With no limit, an output
such as 9^9^9^9 would hold the interpreter's lock, and so stop the whole search.
"""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from rolecast.core.errors import ConfigError, RolecastError
from rolecast.inputs.text import brief
from rolecast.scorers.answers import accepted, answer_text, as_text, before_next_question

_LIMIT_S = 10.0  # twice the library's own limit for each of its steps


def math(expected: object, actual: object, *, any_of: bool = False) -> bool:
    r"""Whether the output's final expression equals the expected one, as `\sqrt{8}` equals `2\sqrt{2}`.

    Either may be LaTeX or plain. An output that takes over ten seconds to compare is wrong. With `any_of`, an expected
    list holds the accepted answers. Raises a `ConfigError` without the `math` extra, or for an expected answer that is
    no expression.
    """
    output = before_next_question(answer_text(actual), re.compile(r"\d|\\boxed"))
    for answer in accepted(expected, any_of):
        is_one = not isinstance(answer, list | tuple | dict)
        equal = _comparer.compare(as_text(answer), output) if is_one else None
        if equal is None:
            hint = "" if is_one else " For a list of accepted answers, set any_of."
            raise ConfigError(f"math needs an expected answer that is one expression, not {brief(answer)}.{hint}")
        if equal:
            return True
    return False


class _Comparer:
    """The process, started on first use and again after it has run out of time. It takes one pair at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def compare(self, expected: str, output: str) -> bool | None:
        """`None` if `expected` cannot be read."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.close()
                self._process = _start()
            assert self._process.stdin and self._process.stdout
            try:
                print(json.dumps([expected, output, _LIMIT_S]), file=self._process.stdin, flush=True)
                reply = self._process.stdout.readline()
            except BaseException:  # its answer would be taken for the next pair's
                self.close()
                raise
            if reply:
                return json.loads(reply)  # type: ignore[no-any-return]
            if (code := self._process.wait()) != 1:  # the code with which its watchdog ends it
                raise RolecastError(f"The process of the math scorer was ended with the code {code}.")
            return False

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None


def _start() -> subprocess.Popen[str]:
    if importlib.util.find_spec("math_verify") is None:
        raise ConfigError('The math scorer needs math-verify. In a clone of rolecast, run: pip install ".[math]"')
    process = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("expressions_worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C lets evaluations in flight finish, and they need it
    )
    if not (process.stdout and process.stdout.readline()):
        process.communicate()
        raise RolecastError("The process of the math scorer did not start. Its error is printed above.")
    return process


_comparer = _Comparer()
atexit.register(_comparer.close)
if hasattr(os, "register_at_fork"):  # a child must not share its parent's pipes
    os.register_at_fork(after_in_child=_comparer.__init__)  # type: ignore[misc]
