"""When a call in production goes to today's model instead: if the pick fails before the agent has a reply.

A plain reply is read whole before the agent gets it. A stream is held until its first content, and then passed on as it
comes. This file decides, and `live.py` does the I/O.
"""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from rolecast import providers
from rolecast.calls.drivers import Classify
from rolecast.calls.effects import Headers, Whole, whole
from rolecast.calls.roles.breaker import Breaker
from rolecast.calls.roles.passage import Translation, Untranslated, returned_headers
from rolecast.core.calls import Usage
from rolecast.providers import HttpRequest

Handling = Literal["swapped", "untouched", "fallen_back"]

_log = logging.getLogger("rolecast")
_ABOUT_THE_REQUEST = (400, 413, 422)  # the next request may well be accepted
_INSIDE = "an error inside a 200, standing for "
_refusing_usage: set[str] = set()  # the providers that refuse to be asked for a stream's usage


@dataclass(slots=True)
class LiveCall:
    """A call in production that has ended.

    `model` is the one that was asked last. `pick_failure` says why the call fell back, and `error` why the agent got
    no whole reply; neither quotes a body. `latency_s` includes the time lost on a pick that failed.
    """

    role: str | None
    handling: Handling
    pick_failure: str | None
    model: str
    provider: str
    status: int | None
    error: str | None
    latency_s: float
    reply_model: str | None
    usage: Usage | None


@dataclass(slots=True)
class Pick:
    """The request for a role's candidate, whose name is `model`, and the breaker that is told how it went."""

    outgoing: providers.Rewritten
    model: str
    breaker: Breaker


class _PickFailed(Exception):
    """A reply that the agent is not to get. With no `retry_after_s`, the request alone may be at fault."""

    def __init__(self, cause: str, retry_after_s: float | None = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


class _UsageRefused(Exception):
    """The provider refused a request to which a request for usage had been added."""


@dataclass(slots=True)
class LivePlan:
    """How to make a call under `apply`. With no `pick`, it goes to today's model, and `pick_failure` may say why.

    `count` is told how the call was handled, and `on_call` is given the whole record. Each is called once,
    unless the plan is `direct`.
    """

    reading: providers.ModelRequest
    role: str | None
    pick: Pick | None
    pick_failure: str | None
    count: Callable[[Handling], None]
    on_call: Callable[[LiveCall], None] | None
    on_fault: Callable[[Exception], None]
    began: float = 0.0
    asks_for_usage: bool = True

    @property
    def asked(self) -> HttpRequest:
        """The agent's own request."""
        return self.reading.request

    @property
    def request(self) -> HttpRequest:
        """What is to be sent next."""
        return self.pick.outgoing.request if self.pick else self.reading.request

    @property
    def moved(self) -> bool:
        """Whether that goes to another provider, which must get nothing that the agent's client holds for its own."""
        return self.pick is not None and self.pick.outgoing.moved

    @property
    def is_verbatim(self) -> bool:
        """Whether the reply comes from the agent's own provider, and reaches the agent as it is."""
        return self.pick is None or not (self.pick.outgoing.moved or self.pick.outgoing.translates)

    @property
    def direct(self) -> bool:
        """Whether the hook need only send the agent's request."""
        return self.pick is None and self.on_call is None

    @property
    def handling(self) -> Handling:
        """How the call is being handled, so far."""
        return "swapped" if self.pick else "fallen_back" if self.pick_failure else "untouched"


class Attempt:
    """One request of a call, and its response. No I/O."""

    def __init__(self, plan: LivePlan) -> None:
        self._plan = plan
        self._pick = plan.pick
        self._request = plan.request
        self._asked_for_usage = False
        self._status: int | None = None
        self._headers: Headers = []
        self._reader: providers.Reader | None = None
        self._translation: Translation | None = None
        self._held: list[bytes] = []
        self._reported = False
        self.holding = True
        self.ended = False

    def outgoing(self) -> HttpRequest:
        """The request to send. A stream that is observed asks for its usage, where the format needs that."""
        plan = self._plan
        if plan.on_call and plan.asks_for_usage and plan.reading.streamed and (sent := self._sent()):
            self._asked_for_usage = sent.body != self._request.body and sent.provider not in _refusing_usage
            if self._asked_for_usage:
                return replace(self._request, body=sent.body)
        return self._request

    def begin(self, status: int, headers: Headers) -> None:
        """The response's head has come."""
        plan, pick = self._plan, self._pick
        self._status = status
        self._headers = returned_headers(headers, pick is not None and pick.outgoing.moved)
        if not 200 <= status < 300:
            return
        translates = pick is not None and pick.outgoing.translates
        if plan.on_call or translates or (pick and plan.reading.streamed):
            self._reader = self._new_reader()
        if pick is None:
            self.holding = self._reader is not None and not plan.reading.streamed
        elif translates:
            self._translation = Translation(pick.outgoing, status, self._headers, plan.on_fault)
            self._headers = self._translation.headers

    def hold(self, chunk: bytes | None) -> None:
        """Take a chunk, or with `None` the end, while another attempt can still be made. Raises to ask for one."""
        self._held.append(self.passed(chunk))
        if chunk is None:
            self.holding = False
            self._check_whole()
        elif self._pick is not None and (reader := self._reader) is not None:
            if reader.fault is not None:
                self._check_reply(reader)
            if reader.started and self._plan.reading.streamed:
                self.holding = False

    def _check_whole(self) -> None:
        status, body = self._status or 0, b"".join(self._held)
        if self._asked_for_usage and status in _ABOUT_THE_REQUEST:
            names_it = b"stream_options" in body or b"include_usage" in body
            if names_it and (sent := self._sent()):
                _refusing_usage.add(sent.provider)
            if names_it or self._pick is None:
                raise _UsageRefused
        if self._pick is None or self._is_redirect():
            return
        if not 200 <= status < 300:
            raise self._failure(status)
        reader = self._reader
        if reader is None and not _is_plainly_sound(body) and (reader := self._new_reader()):
            reader.feed(body)
            reader.close()
        if reader is not None and (reader.fault is not None or not reader.complete):
            self._check_reply(reader)

    def _check_reply(self, reader: providers.Reader) -> None:
        """Raise for a 200 that holds an error or was cut short, unless an MCP server's tool may have run for it."""
        if (reader.hosted_calls or reader.fault is None) and self._offers_mcp():
            return
        if reader.fault is not None:
            raise self._failure(reader.fault.status, _INSIDE)
        raise _PickFailed("a reply that was cut short")

    def _offers_mcp(self) -> bool:
        return any(tool.hosted and tool.kind == "mcp" for tool in self._plan.reading.offered)

    def _is_redirect(self) -> bool:
        """Whether the agent's own host points elsewhere. The agent's client follows that, through the hook again."""
        return 300 <= (self._status or 0) < 400 and not (self._pick and self._pick.outgoing.moved)

    def _sent(self) -> providers.ModelRequest | None:
        """The request as sent, or the agent's own where its reply is read alike, which saves recognising it."""
        reading = self._plan.reading
        if self._pick is None or (self._plan.is_verbatim and not reading.streamed):
            return reading
        return self._pick.outgoing.outgoing

    def _new_reader(self) -> providers.Reader | None:
        named = {name.lower(): value for name, value in self._headers}
        sent = self._sent()
        return sent.reader(named.get("content-type", ""), named) if sent else None

    def passed(self, chunk: bytes | None) -> bytes:
        """What the agent gets for a chunk, or with `None` for the end."""
        self.ended = chunk is None
        piece = chunk or b""
        if (reader := self._reader) is not None:
            shown = reader.close() if chunk is None else reader.feed(chunk)
            piece = shown if self._asked_for_usage else piece
        if (translation := self._translation) is not None:
            piece = translation.of(piece) + (translation.of(None) if chunk is None else b"")
        return piece

    def whole(self) -> Whole:
        """The response, once it has ended while it was held."""
        self.release()
        self.finish()
        return whole(self._status or 0, self._headers, self.first())

    def release(self) -> Headers:
        """The agent is to get this response, whose headers these are."""
        plan = self._plan
        if self._is_redirect():
            self._reported = True
            return self._headers
        plan.count(plan.handling)
        if self._pick is not None and self._pick.breaker.succeeded():
            _log.warning("The pick for the role %r answers again, and has its calls back.", plan.role)
        if plan.on_call is None and not self.ended:
            self._reader = None  # nobody needs the rest of the stream read
        return self._headers

    def first(self) -> bytes:
        """What was held back. It is given once."""
        held, self._held = self._held, []
        return b"".join(held)

    def is_last(self, error: BaseException, classify: Classify) -> bool:
        """Note an error that came before the agent had a response. If it is not the last, another attempt follows."""
        plan = self._plan
        if isinstance(error, _UsageRefused):
            plan.asks_for_usage = False
            return False
        if self._pick is not None:
            cause = str(error) if isinstance(error, _PickFailed) else type(error).__name__
            self._blame_pick(error, cause)
            if isinstance(error, Exception) and not self._may_have_acted(error, classify):
                plan.pick, plan.pick_failure = None, cause
                return False
        plan.count(plan.handling)
        self.finish(error)
        return True

    def _may_have_acted(self, error: Exception, classify: Classify) -> bool:
        """Whether the connection failed after the pick may have run an MCP server's tool. It must not run twice."""
        trouble = classify(error)
        was_taken_up = trouble == "stalled" or (trouble is not None and 200 <= (self._status or 0) < 300)
        return was_taken_up and self._offers_mcp()

    def broke(self, error: BaseException) -> None:
        """The stream failed after the agent had seen a part of it."""
        if self._pick is not None and isinstance(error, Exception):
            self._blame_pick(_PickFailed("", None), f"{type(error).__name__} within a stream")
        self.finish(error)

    def finish(self, error: BaseException | None = None) -> None:
        """Give the observer its record, unless it has had it."""
        plan, reader = self._plan, self._reader
        if plan.on_call is None or self._reported:
            return
        self._reported = True
        endpoint = self._sent()
        inner_error = f"HTTP {reader.fault.status} inside a 200" if reader and reader.fault else None
        call = LiveCall(
            plan.role,
            plan.handling,
            plan.pick_failure,
            self._pick.model if self._pick else plan.reading.model,
            endpoint.provider if endpoint else "",
            self._status,
            type(error).__name__ if error else inner_error,
            time.perf_counter() - plan.began,
            reader.model if reader else None,
            reader.usage if reader else None,
        )
        try:
            plan.on_call(call)
        except Exception as fault:
            plan.on_fault(fault)

    def _failure(self, status: int, prefix: str = "") -> _PickFailed:
        if status in _ABOUT_THE_REQUEST:
            return _PickFailed(f"{prefix}HTTP {status}", None)
        retry_after_s = 0.0
        with suppress(ValueError, StopIteration):
            retry_after_s = float(int(next(value for name, value in self._headers if name.lower() == "retry-after")))
        return _PickFailed(f"{prefix}HTTP {status}", retry_after_s)

    def _blame_pick(self, error: BaseException, cause: str) -> None:
        assert self._pick is not None
        breaker = self._pick.breaker
        if isinstance(error, _PickFailed):
            paused = breaker.doubted() if error.retry_after_s is None else breaker.failed(error.retry_after_s)
        elif isinstance(error, Exception) and not isinstance(error, Untranslated):
            paused = breaker.failed()
        else:  # a pick that hangs shows only as calls that the host cancels
            paused = breaker.doubted()
        if paused:
            _log.warning(
                "The pick for the role %r failed (%s). Its calls go to today's model until it answers again.",
                self._plan.role,
                cause,
            )
        elif isinstance(error, _PickFailed) and error.retry_after_s is None:
            _say_failed(self._plan.role, cause)


def _is_plainly_sound(body: bytes) -> bool:
    """Whether a reply is a JSON object that mentions no error. It is far quicker than reading the reply."""
    nulls = body.count(b'"error":null') + body.count(b'"error": null')
    return body[:1] == b"{" and body.rstrip()[-1:] == b"}" and body.count(b"error") == nulls


@functools.lru_cache(maxsize=256)
def _say_failed(role: str | None, cause: str) -> None:
    _log.warning("The pick for the role %r failed on a call (%s). This is logged once.", role, cause)
