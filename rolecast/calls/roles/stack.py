"""The functions that a call is made beneath: those on the stack, and those that started its task or thread.

Python keeps no link from a task or a thread to the code that started it, so the hooks record one here.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple


class Frame(NamedTuple):
    """One function on a call's stack. `function` is its qualified name; a LangGraph node has no other field.

    `relays` says that it takes a system prompt as a parameter, so it is likely a helper that several roles use. `agent`
    names the framework's agent that it works for, which only discovery fills in.
    """

    function: str
    file: str = ""
    line: int = 0
    module: str = ""
    relays: bool = False
    agent: str = ""

    @property
    def telling(self) -> bool:
        """Whether the function may stand for one role, and is not a helper that any could call."""
        return not self.relays and is_telling(self.name)

    @property
    def name(self) -> str:
        """As a rule's `caller` would have it."""
        return self.function.rpartition("<locals>.")[2]

    @property
    def site(self) -> str:
        """The file, from the working folder if it is within that, and the line."""
        return f"{short_path(self.file)}:{self.line}"


Frames = tuple[Frame, ...]


class Wanted(NamedTuple):
    """The frames to keep: those of functions with one of these `names`, and those in a file that `in_file` accepts.

    With `agents`, each frame's `agent` is looked up too.
    """

    names: frozenset[str]
    in_file: Callable[[str], bool] | None = None
    agents: bool = False


TASK_STARTERS = "_rolecast_starters"  # the attribute of a task that holds them
# A context variable, so that a worker which runs each job in its sender's context does not pass its own starters on.
thread_starters: ContextVar[Frames] = ContextVar("rolecast_starters", default=())

_ROLECAST = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_RUNNERS = f"{_ROLECAST}runners{os.sep}"
_NOT_OWN = (sysconfig.get_path("stdlib") + os.sep, _ROLECAST, "<frozen ")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
# Names made only of these words say that a function calls a model, and not what for.
_PLUMBING = frozenset(
    re.findall(
        r"\w+",
        """agent ai and anthropic api ask async attempt backoff base bedrock call chat claude client complete completion
        completions converse create do execute fn forward func gemini generate get gpt helper impl inner invoke json llm
        loop main make message messages model node once openai post predict prompt query raw request response retry run
        safe send step stream sync text tool tools turn with work worker wrapped wrapper""",
    )
)
NODE_RUNNERS = frozenset({"run_with_retry", "arun_with_retry"})  # LangGraph's, to be wanted wherever a node may be
_HOLDERS = ("self", "agent", "public_agent", "current_agent")  # the variables in which frameworks hold an agent
_SYSTEM = frozenset({"system", "system_prompt", "system_message", "sys_prompt"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def frames(wanted: Wanted) -> Frames:
    """Those of the caller's frames and its starters' that are `wanted`, innermost first."""
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    starters: Frames = getattr(task, TASK_STARTERS, ())
    # Above a task's own coroutine are only the loop and whoever runs it.
    top = getattr(task.get_coro(), "cr_frame", None) if task and starters else None
    found: list[Frame] = []
    names, in_file, agents = wanted
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is _JOB:  # above it is only the pool's worker, which may have been forked beneath any function
            return _joined(found, frame.f_locals["starters"] or thread_starters.get())
        if code.co_name in names or (in_file and in_file(code.co_filename)):
            if code.co_name in NODE_RUNNERS and "langgraph" in code.co_filename:
                found.append(_node(frame))
            elif in_file is None:  # the name is all that is needed, and there is no time for more
                found.append(_named(code.co_qualname, code.co_filename, frame.f_globals.get("__name__") or ""))
            elif code.co_filename.startswith(_RUNNERS):  # whoever started the search is no part of the agent
                return tuple(found)
            else:
                module = frame.f_globals.get("__name__") or ""
                relays = not _SYSTEM.isdisjoint(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
                agent = _agent_in(frame) if agents else ""
                found.append(Frame(code.co_qualname, code.co_filename, frame.f_lineno, module, relays, agent))
        if frame is top:
            return _joined(found, starters)
        frame = frame.f_back
    # If the task's coroutine was not met, this is another greenlet, which only shares the task's thread.
    return _joined(found, starters if starters and top is None else thread_starters.get())


def run_job(starters: Frames, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a pool's job so that its calls are known to be beneath `starters`, which `frames` reads from this frame.

    A context variable would not do, since a job often enters a context that was copied before it was submitted. Nor
    would a thread-local, which greenlets share if it was made before gevent patched `threading`.
    """
    return function(*args, **kwargs)


_JOB = run_job.__code__


def _joined(found: list[Frame], starters: Frames) -> Frames:
    # Without repeats, or a chain of tasks that each start the next would grow without end.
    return tuple(dict.fromkeys([*found, *starters])) if starters else tuple(found)


@functools.lru_cache(maxsize=4096)
def _named(function: str, file: str, module: str) -> Frame:
    return Frame(function, file, 0, module)


def _agent_in(frame: FrameType) -> str:
    """The name of the framework's agent that a frame works for, or an empty string.

    Most frameworks have a class whose name ends in `Agent`, with a name as an attribute. No property of it is run.
    """
    code = frame.f_code
    for variable in _HOLDERS:
        if variable not in code.co_varnames and variable not in code.co_cellvars:
            continue
        holder = frame.f_locals.get(variable)
        if any(kind.__name__.endswith("Agent") for kind in type(holder).__mro__):
            for attribute in ("name", "_name", "role"):
                if isinstance(name := inspect.getattr_static(holder, attribute, None), str):
                    return name
    return ""


def _node(frame: FrameType) -> Frame:
    """The LangGraph node that a frame runs. A node need not be a function of the user's."""
    return Frame(str(getattr(frame.f_locals.get("task"), "name", "")))


@functools.lru_cache(maxsize=4096)
def is_beneath(stack: Frames, caller: str) -> bool:
    """Whether `caller` names one of the frames."""
    return any(is_caller(frame, caller) for frame in stack)


def is_caller(frame: Frame, caller: str) -> bool:
    """Whether `caller`, written as in a `Role`, names the frame's function."""
    return _names(caller, frame.function, frame.file, frame.module)


@functools.lru_cache(maxsize=4096)
def is_own(file: str) -> bool:
    """Whether a file is the user's, and not Python's, an installed package's or rolecast's."""
    return not file.startswith(_NOT_OWN) and not _INSTALLED.search(file)


@functools.lru_cache(maxsize=4096)
def is_notable(file: str) -> bool:
    """Whether a file is the user's, or one in which rolecast runs an agent, where a search's stack ends."""
    return is_own(file) or file.startswith(_RUNNERS)


@functools.lru_cache(maxsize=4096)
def is_telling(name: str) -> bool:
    """Whether a function's name, or else its class's, may say which role it plays. `call_llm` does not."""
    return "<" not in name and not all(word in _PLUMBING or word.removeprefix("a") in _PLUMBING for word in words(name))


def words(name: str) -> list[str]:
    """The words of a name in any style, in lower case."""
    return [word.lower() for word in _WORD.findall(name.replace("OpenAI", "Openai"))]


def site(stack: Sequence[Frame]) -> str | None:
    """The line of the user's that best stands for a call: the innermost that is not in a mere helper."""
    own = [frame for frame in stack if frame.file and is_own(frame.file)]
    return min(own, key=lambda frame: (not frame.telling, frame.relays)).site if own else None


def short_path(file: str) -> str:
    """`file` from the working folder, if it is within that."""
    try:
        return file.removeprefix(os.getcwd() + os.sep)
    except OSError:  # the folder has been deleted
        return file


@functools.lru_cache(maxsize=4096)
def _names(caller: str, function: str, file: str, module: str) -> bool:
    # The file serves as the module's name too, since a script's is __main__.
    places = [module, re.sub(r"[/\\]", ".", file).removesuffix(".py").removesuffix(".__init__")]
    function = function.replace("<locals>.", "")
    place, _, name = caller.replace("<locals>.", "").rpartition(":")
    if not place:
        return any(_ends_with(f"{where}.{function}", name) for where in places)
    place = place.removesuffix(".py").replace("/", ".")
    return _ends_with(function, name) and any(_ends_with(where, place) for where in places)


def _ends_with(dotted: str, end: str) -> bool:
    return f".{dotted}".endswith(f".{end}")
