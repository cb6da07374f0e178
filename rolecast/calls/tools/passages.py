"""Shows a run's guard each request before it is sent, and each reply before the agent sees it.

A reply is read in the agent's own format, after any translation, so it does not matter whether it came from the
provider, the cache or a stored run. Where a call in it might have to be held, a stream is read to its end first.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from rolecast import providers
from rolecast.calls.drivers import AsyncStream, Classify, Stream
from rolecast.calls.effects import Whole, refusal, whole
from rolecast.calls.roles.passage import Passage
from rolecast.calls.tools import writes
from rolecast.calls.tools.guard import Guard, Held, Use, whereabouts
from rolecast.providers import HttpRequest, Reading, Tool, ToolCall

_PATIENCE = 64  # refusals, after which the caller is taken to be retrying for ever
_HELD = "This run ended at a tool call that was held back, so nothing more is sent for it."
_OUTLIVED = (
    "It comes from a thread or task that outlived its run, and could lead to a tool call that is not allowed. "
    "If that thread or task serves several runs, give each run its own."
)
_LATE = (
    "A thread or task outlived its run, and made a request that involves the tool {name!r}, which may not run. It was "
    "refused, and is compared with nothing. To have it compared, make the agent wait for it before it returns."
)
_NOT_OFFERED = (
    "A model called the tool {name!r}, which its request did not offer. The call was held, and its run ended there. "
    "To let such a call reach the agent, give that name a policy."
)


def guarded(
    guard: Guard, asked: Reading, plan: Callable[[], Passage | None], warn: Callable[[str], None]
) -> Passage | None:
    """The passage that `plan` gives for an LLM call, under the run's policies."""
    offered = providers.read_request(asked.request.body).tools
    guard.offer([tool.name for tool in offered], [tool.name for tool in offered if tool.hosted])
    if guard.over is not None:
        return Ended(guard, asked.request)
    passage = plan()
    return passage and _Guarded(guard, passage, offered, warn)


def write(guard: Guard, request: HttpRequest) -> Passage:
    """The passage of a request that is no LLM call, and that may change something."""
    if guard.over is None:
        name, policy = writes.policy_of(guard, request)
        if policy is None:
            guard.lack([name])
        elif policy != "read":
            guard.step([Use(name, writes.arguments(request), policy)])
    return Passage(request, providers.Rewritten(request)) if guard.over is None else Ended(guard, request)


def late(guard: Guard, request: HttpRequest, warn: Callable[[str], None]) -> Passage | None:
    """A refusal if a request from a thread or task that outlived its run could do harm, and otherwise `None`."""
    if (asked := providers.read(request)) is not None:
        name = next((tool for tool in asked.tools if guard.policy(tool) == "hold"), None)
    elif providers.recognise(request) is None:
        name, policy = writes.policy_of(guard, request)
        name = None if policy in ("read", "run") else name
    else:
        name = None
    if guard.over is None:
        if name is None:
            return None
        warn(_LATE.format(name=name))
    return Passage(request, providers.Rewritten(request), refusal=refusal(_OUTLIVED))


class Ended(Passage):
    """A request of a run that is over. Nothing is sent."""

    def __init__(self, guard: Guard, request: HttpRequest) -> None:
        super().__init__(request, providers.Rewritten(request))
        self._guard = guard

    @property
    def direct(self) -> bool:
        return False

    def call(self, send: Callable[[HttpRequest], Stream], classify: Classify) -> Whole | Stream:
        return self.refuse()

    async def acall(
        self, send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> Whole | AsyncStream:
        await self._guard.settled()  # an async agent is cancelled here
        return self.refuse()

    def refuse(self) -> Whole:
        """Raise `Held` on the agent's own thread or task, and elsewhere return an error response.

        Another thread or task may be a worker that must outlive the run, and that `Held` would kill.
        """
        guard = self._guard
        guard.refusals += 1
        if guard.home == whereabouts() or guard.refusals > _PATIENCE:
            raise Held(_HELD)
        return refusal(str(guard.missing or _HELD))


class _Guarded(Ended):
    """An LLM call whose reply may ask for tools."""

    def __init__(self, guard: Guard, inner: Passage, offered: list[Tool], warn: Callable[[str], None]) -> None:
        super().__init__(guard, inner.asked)
        self.outgoing = inner.outgoing
        self._inner = inner
        self._uses = partial(_uses, guard, offered, warn)
        self._role = inner.metered.origin.role if inner.metered else None

    def call(self, send: Callable[[HttpRequest], Stream], classify: Classify) -> Whole | Stream:
        with self._guard.awaiting_reply():
            reply = self._inner.call(send, classify)
            if isinstance(reply, Stream):
                if not self._guard.may_stop:
                    return replace(reply, chunks=map(self._recorder(), reply.chunks))
                with closing(reply):
                    body = b"".join(reply.chunks)
                reply = whole(reply.status, reply.headers, body)
            self._guard.step(self._uses(reply.body), self._role)
        return reply if self._guard.over is None else super().call(send, classify)

    async def acall(
        self, send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> Whole | AsyncStream:
        with self._guard.awaiting_reply():
            reply = await self._inner.acall(send, classify)
            if isinstance(reply, AsyncStream):
                if not self._guard.may_stop:
                    return replace(reply, chunks=_Mapped(self._recorder(), reply.chunks))
                try:
                    body = b"".join([chunk async for chunk in reply.chunks])
                finally:
                    await reply.close()
                reply = whole(reply.status, reply.headers, body)
            self._guard.step(self._uses(reply.body), self._role)
        return reply if self._guard.over is None else await super().acall(send, classify)

    def _recorder(self) -> Callable[[bytes], bytes]:
        """Passes on the chunks of a stream, and keeps them for the guard."""
        body = bytearray()
        uses = self._uses
        self._guard.step_later(lambda: uses(bytes(body)), self._role)

        def record(chunk: bytes) -> bytes:
            body.extend(chunk)
            return chunk

        return record


class _Mapped:
    """`map` for an async iterator. A generator would need closing when the agent leaves a stream unread."""

    def __init__(self, function: Callable[[bytes], bytes], chunks: AsyncIterator[bytes]) -> None:
        self._function = function
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return self._function(await anext(self._chunks))


def _uses(guard: Guard, offered: list[Tool], warn: Callable[[str], None], body: bytes) -> list[Use]:
    """The tool calls in a reply, each with its policy."""
    if (reply := providers.read_reply(body)) is None:
        return []
    # The provider has run these already, and the request was sent only because its own tools were allowed.
    uses = [Use(call.name, _arguments(call), "run") for call in reply.hosted_calls if guard.policy(call.name) == "run"]
    # A stored prompt and an MCP server have tools that the request does not list.
    listed = {tool.name for tool in offered} if all(tool.kind != "mcp" for tool in offered) else set()
    for call in reply.calls:
        policy = guard.policy(call.name)
        if listed and call.name not in listed and (policy is None or guard.holds) and not guard.names(call.name):
            # An agent that matches names loosely could take it for a held tool, so no pattern may let it through.
            warn(_NOT_OFFERED.format(name=call.name[:80]))
            policy = "hold"
        if policy is None:
            guard.lack([call.name])
        else:
            uses.append(Use(call.name, _arguments(call), policy))
    return uses


def _arguments(call: ToolCall) -> Any:
    """Their value if they are JSON, and otherwise the text, as a tool that takes free text gets it."""
    try:
        return json.loads(call.arguments or "{}", parse_constant=str)
    except (ValueError, RecursionError):
        return call.arguments
