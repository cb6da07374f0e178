"""Decides which of one run's tool calls may go ahead, and keeps the record of its actions."""

from __future__ import annotations

import asyncio
import functools
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rolecast.calls.tools.spelling import is_request, may_mean
from rolecast.core.errors import ConfigError
from rolecast.core.secrets import redacted
from rolecast.core.tools import CHOICES, Action, Policy, Tools

_MISSPELT = (
    "The name {written!r} is held, but the tool on offer is named {tool!r}. Correct the name or, if they are "
    "different tools, give {tool!r} a policy under its own name."
)
_BEHIND_SERVER = (
    "The name {written!r} is held, but if it is one of the tools of the MCP server {tool!r}, the provider would run "
    "it. If that server is safe to use, give {tool!r} a policy under its own name."
)


class MissingPolicy(ConfigError):
    """The agent has tools for which the user must choose a policy.

    `tools` are their names, and `offered` those of all the tools that were seen. `hosted` are the ones among `tools`
    whose calls rolecast cannot see in time, so that `hold` is not a choice for them.
    `doubts` explains, for those that a pattern would let run, why the user may have meant to hold them.
    `spent_usd` is what discovery had paid by then.
    """

    spent_usd = 0.0

    def __init__(
        self,
        tools: Iterable[str],
        offered: Iterable[str] = (),
        hosted: Iterable[str] = (),
        doubts: Mapping[str, str] | None = None,
    ) -> None:
        self.tools = tuple(dict.fromkeys(tools))
        self.offered = tuple(dict.fromkeys([*offered, *self.tools]))
        self.hosted = tuple(dict.fromkeys(hosted))
        self.doubts = dict(doubts or {})
        super().__init__(self.tools, self.offered, self.hosted, self.doubts)

    def __str__(self) -> str:
        example = {name: "read" if name in self.hosted else "hold" for name in self.tools[:2]}
        sentences = [
            f"The agent has tools that need a policy before it can be run: {_listed(self.tools)}.",
            f"For each, choose {CHOICES}.",
            f"Pass tools={example!r}, write the same under [tools] in search.toml, or give init --tool NAME=POLICY.",
            "A * in a name stands for any text, and tools='run' lets every tool run for real.",
        ]
        sentences += self.doubts.values()
        if self.hosted:
            sentences.append(
                f"rolecast cannot hold {_listed(self.hosted)}: the provider runs the tool itself, or answers the "
                "request in the background. Choose 'read' or 'run' for these, or change the agent's request."
            )
        if others := [name for name in self.offered if name not in self.tools]:
            sentences.append(f"The other tools on offer already have a policy: {_listed(others)}.")
        return " ".join(sentences)


class HeldCall(BaseException):
    """Unwinds an agent whose run is over. Like a cancellation, it is not caught by `except Exception`."""


@dataclass(frozen=True, slots=True)
class Use:
    """A call of a tool, with the policy that applies to it."""

    name: str
    arguments: Any
    policy: Policy


class Guard:
    """The tool policies of one run. `default` is the policy of a tool that `tools` does not name. Safe from any thread.

    A run ends early when a call is held (`held` is then true) or a tool has no policy (`missing` is then the error).
    From that moment `over` is a future, and nothing more may be sent for the run. The future resolves, and `on_end` is
    called, once the LLM calls that were under way have ended too: their replies are paid for, and may ask for further
    actions. `home` is the thread and the task in which the agent was started.

    `holds` says that some policy is `hold`, and `may_stop` that a tool call could end the run in either way.
    """

    def __init__(self, tools: Tools, default: Policy | None = None) -> None:
        self.tools = tools
        self.default = default
        self._steps: list[tuple[Callable[[], Sequence[Use]], str | None, bool]] = []
        self._lock = threading.Lock()
        self._under_way = 0
        self.has_policies = bool(tools.policies)
        self.holds = any(policy == "hold" for _, policy in tools.policies)
        self.may_stop = self.holds or not (default or any(name == "*" for name, _ in tools.policies))
        self.offered: dict[str, None] = {}
        self.held = False
        self.concluded = False
        self.missing: MissingPolicy | None = None
        self.over: Future[None] | None = None
        self.on_end: Callable[[], None] | None = None
        self.home: object = None
        self.refusals = 0

    def policy(self, name: str) -> Policy | None:
        """What the user chose for a tool."""
        return self.tools.policy(name) or self.default

    def names(self, name: str) -> bool:
        """Whether the user wrote this very name, and not only a pattern that fits it."""
        return any(name == written for written, _ in self.tools.policies)

    def offer(self, names: Sequence[str], hosted: Sequence[str], servers: Sequence[str] = ()) -> None:
        """Check the tools that a request offers. The `hosted` ones cannot be held.

        `servers` are the MCP servers among those, whose own tools the request does not list.
        """
        self.offered.update(dict.fromkeys(names))
        doubts = _doubts(self.tools, tuple(self.offered), tuple(servers)) if self.holds else {}
        unholdable = [name for name in hosted if name in doubts or self.policy(name) not in ("read", "run")]
        if lacking := [name for name in names if name in unholdable or name in doubts or self.policy(name) is None]:
            self.lack(lacking, unholdable, doubts)

    def lack(self, names: Sequence[str], hosted: Sequence[str] = (), doubts: Mapping[str, str] | None = None) -> None:
        """End the run, and the search, because these tools have no policy that can be followed."""
        self.missing = self.missing or MissingPolicy(names, list(self.offered), hosted, doubts)
        self._end()

    def step(self, uses: Sequence[Use], role: str | None = None) -> None:
        """Record the calls that one reply asks for. If one is held, the agent gets none and the run is over."""
        held = any(use.policy == "hold" for use in uses)
        if uses:
            self._steps.append((lambda: uses, role, held or self.over is not None))
        if held:
            self.held = True
            self._end()

    def step_later(self, read: Callable[[], Sequence[Use]], role: str | None) -> None:
        """As `step`, for a stream in which nothing can be held. It is read when the run has ended."""
        self._steps.append((read, role, False))

    @contextmanager
    def awaiting_reply(self) -> Iterator[None]:
        """Count an LLM call as under way within this block."""
        with self._lock:
            self._under_way += 1
        try:
            yield
        finally:
            with self._lock:
                self._under_way -= 1
            if self.over is not None:
                self._end()

    async def settled(self) -> None:
        """If the run is over, wait for the LLM calls that are still under way."""
        if self.over is not None and asyncio._get_running_loop():
            await asyncio.wait([asyncio.wrap_future(self.over)])

    def conclude(self, redact: Callable[[str], str]) -> tuple[Action, ...]:
        """Note that the agent has ended, and return its calls of `run` and `hold` tools, with secrets masked.

        Held calls share the last step even if parallel branches asked for them, since their order is only chance.
        """
        self.concluded = True
        if not self._steps:
            return ()
        steps = [([use for use in read() if use.policy != "read"], role, held) for read, role, held in self._steps[:]]
        steps = sorted((step for step in steps if step[0]), key=lambda step: step[2])
        last = sum(not held for _, _, held in steps)
        return tuple(
            Action(redact(use.name), _masked(use.arguments, redact), min(number, last), role, held)
            for number, (uses, role, held) in enumerate(steps)
            for use in uses
        )

    def _end(self) -> None:
        with self._lock:
            over = self.over = self.over or Future()
            if self._under_way or over.running() or over.done():
                return
            over.set_running_or_notify_cancel()
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            with suppress(RuntimeError):  # the evaluation's event loop has closed
                on_end()
        over.set_result(None)


def whereabouts() -> object:
    """The caller's thread and, if an event loop runs there, its task."""
    loop = asyncio._get_running_loop()
    return threading.get_ident(), loop and id(asyncio.current_task(loop))


@functools.lru_cache(maxsize=64)
def _doubts(tools: Tools, offered: tuple[str, ...], servers: tuple[str, ...]) -> dict[str, str]:
    """The tools that a held name may mean though it fits none on offer, each with what to tell the user.

    A tool that is held, or that has a policy under its own name, is not in doubt.
    """
    chosen = tools.to_dict()
    held = [name for name, policy in chosen.items() if policy == "hold" and not is_request(name)]
    unused = [name for name in held if not any(map(Tools(((name, "hold"),)).policy, offered))]
    loose = [tool for tool in offered if tool not in chosen and tools.policy(tool) != "hold"]
    return {
        tool: (_BEHIND_SERVER if tool in servers else _MISSPELT).format(written=written, tool=tool)
        for tool in loose
        for written in unused
        if tool in servers or may_mean(written, tool, tools.policy(tool))
    }


def _masked(value: Any, redact: Callable[[str], str]) -> Any:
    try:
        return redacted(value, redact)
    except RecursionError:  # a model's arguments may nest as deeply as the JSON parser allows
        return redact(json.dumps(value))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
