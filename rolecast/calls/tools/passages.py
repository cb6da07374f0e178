"""Shows a run's guard each request before it is sent, and each reply before the agent sees it.

A *passage* (see `calls.roles.passage`) tells a hook how to make one request.

A reply is read in the agent's own format, after any translation, so it does not matter whether it came from the
provider, the cache or a stored run. If a stream might hold a tool call that must not run, it is read to its end first.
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
from rolecast.calls.tools.guard import Guard, HeldCall, Use, whereabouts
from rolecast.calls.trial import Trial
from rolecast.core.tools import Policy
from rolecast.providers import HttpRequest, ModelRequest, Reader, Tool, ToolCall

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
_UNREADABLE = "The reply to a call of {model} could not be read, so it might have held a tool call that must not run."
_NOT_OFFERED = (
    "A model called the tool {name!r}, which its request did not offer. The call was held, and its run ended there. "
    "To let such a call reach the agent, give that name a policy."
)


def write(guard: Guard, request: HttpRequest) -> Passage:
    """The passage of a request that is no LLM call, and that may change something."""
    if guard.over is None:
        name, policy, doubt = writes.read_write(guard, request)
        if policy is None:
            guard.lack([name], doubts={name: doubt} if doubt else None)
        elif policy != "read":
            guard.step([Use(name, writes.arguments(request), policy)])
    return Passage(request, providers.Rewritten(request)) if guard.over is None else EndedPassage(guard, request)


def late(guard: Guard, request: HttpRequest, warn: Callable[[str], None]) -> Passage | None:
    """A refusal if a request from a thread or task that outlived its run could do harm, and otherwise `None`."""
    if (asked := providers.recognise(request)) is not None:
        name = next((tool for tool in asked.tools if guard.policy(tool) == "hold"), None)
    else:
        written, policy = writes.policy_of(guard, request)
        name = None if policy in ("read", "run") else written
    if guard.over is None:
        if name is None:
            return None
        warn(_LATE.format(name=name))
    return Passage(request, providers.Rewritten(request), refusal=refusal(_OUTLIVED))


class EndedPassage(Passage):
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
        """Raise `HeldCall` on the agent's own thread or task, and elsewhere return an error response.

        Another thread or task may be a worker that must outlive the run, and that `HeldCall` would kill.
        """
        guard = self._guard
        guard.refusals += 1
        if guard.home == whereabouts() or guard.refusals > _PATIENCE:
            raise HeldCall(_HELD)
        return refusal(str(guard.missing or _HELD))


class Guarded(EndedPassage):
    """An LLM call whose reply may ask for tools. `inner` is how it would be made without policies."""

    def __init__(self, trial: Trial, asked: ModelRequest, offered: list[Tool], inner: Passage) -> None:
        assert trial.guard is not None
        super().__init__(trial.guard, inner.asked)
        self.outgoing = inner.outgoing
        self._inner = inner
        self._trial = trial
        self._call = asked
        self._offered = offered
        self._role = inner.metered.origin.role if inner.metered else None

    def call(self, send: Callable[[HttpRequest], Stream], classify: Classify) -> Whole | Stream:
        with self._guard.awaiting_reply():
            reply = self._inner.call(send, classify)
            if isinstance(reply, Stream):
                if not self._guard.may_stop:
                    return replace(reply, chunks=map(self._recorder(reply), reply.chunks))
                with closing(reply):
                    body = b"".join(reply.chunks)
                reply = whole(reply.status, reply.headers, body)
            reply = self._checked(reply)
        return reply if self._guard.over is None else super().call(send, classify)

    async def acall(
        self, send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> Whole | AsyncStream:
        with self._guard.awaiting_reply():
            reply = await self._inner.acall(send, classify)
            if isinstance(reply, AsyncStream):
                if not self._guard.may_stop:
                    return replace(reply, chunks=_Mapped(self._recorder(reply), reply.chunks))
                try:
                    body = b"".join([chunk async for chunk in reply.chunks])
                finally:
                    await reply.close()
                reply = whole(reply.status, reply.headers, body)
            reply = self._checked(reply)
        return reply if self._guard.over is None else await super().acall(send, classify)

    def _checked(self, reply: Whole) -> Whole:
        """Tell the guard of a reply's tool calls. A reply that cannot be read might hide one, and is not passed on."""
        if reply.status >= 300:
            return reply
        reader = self._reader(reply)
        reader.feed(reply.body)
        self._guard.step(self._uses(reader), self._role)
        if reader.answered or reader.fault or not (self._offered and self._guard.holds):
            return reply
        cause = _UNREADABLE.format(model=self._call.model)
        self._trial.skip = self._trial.skip or ("provider", cause)
        return refusal(cause)

    def _recorder(self, reply: Stream | AsyncStream) -> Callable[[bytes], bytes]:
        """Passes on the chunks of a stream, and notes its tool calls for the guard."""
        reader = self._reader(reply)
        self._guard.step_later(partial(self._uses, reader), self._role)

        def record(chunk: bytes) -> bytes:
            reader.feed(chunk)
            return chunk

        return record

    def _reader(self, reply: Whole | Stream | AsyncStream) -> Reader:
        headers = {name.lower(): value for name, value in reply.headers}
        return self._call.reader(headers.get("content-type", ""), headers)

    def _uses(self, reader: Reader) -> list[Use]:
        """The tool calls in a reply that has ended, each with its policy."""
        reader.close()
        guard = self._guard
        if self._call.stateful and not self._offered:  # the provider keeps the tools, so their names show only now
            guard.offer([call.name for call in reader.calls], ())
        # The provider has run these already. The request was sent only because its own tools were allowed.
        uses = [
            Use(call.name, _arguments(call), "run") for call in reader.hosted_calls if guard.policy(call.name) == "run"
        ]
        for call in reader.calls:
            if (policy := self._policy(call.name)) is None:
                guard.lack([call.name])
            elif call.member and guard.names(call.member) and guard.policy(call.member) == "hold":
                uses.append(Use(call.name, _arguments(call), "hold"))  # one tool of a set is held by its own name
            else:
                uses.append(Use(call.name, _arguments(call), policy))
        return uses

    def _policy(self, name: str) -> Policy | None:
        guard, offered = self._guard, self._offered
        policy = guard.policy(name)
        if not offered or guard.names(name) or any(tool.name == name for tool in offered):
            return policy
        if computer := next((tool for tool in offered if tool.kind == "computer_use"), None):
            return guard.policy(computer.name)  # Gemini makes its calls under names such as `click_at`
        if policy is not None and not guard.holds:
            return policy
        # An agent that matches names loosely could take it for a held tool, so no pattern may let it through.
        self._trial.meter.warn(_NOT_OFFERED.format(name=name[:80]))
        return "hold"


class _Mapped:
    """`map` for an async iterator. A generator would need closing when the agent leaves a stream unread."""

    def __init__(self, function: Callable[[bytes], bytes], chunks: AsyncIterator[bytes]) -> None:
        self._function = function
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return self._function(await anext(self._chunks))


def _arguments(call: ToolCall) -> Any:
    """Their value if they are JSON, and otherwise the text. Those for one of a server's tools stand under its name."""
    try:
        arguments = json.loads(call.arguments or "{}", parse_constant=str)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return {call.member: arguments} if call.member else arguments
