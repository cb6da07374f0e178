"""What the pipeline asks of a driver, and the responses that it gives back."""

from __future__ import annotations

import json
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from rolecast.providers import HttpRequest

Headers = list[tuple[str, str]]
Trouble = Literal["dropped", "stalled"]
"""A failure of the connection. After a stall, the provider may have gone on to finish the call, and bill it."""

ENCODING = frozenset({"content-encoding", "content-length", "transfer-encoding"})
"""The headers that describe a body as it was on the wire."""


@dataclass(slots=True)
class Pause:
    """Return once `future` is done or `seconds` have passed. With no future, only let other tasks run."""

    future: Future[Any] | None
    seconds: float | None


@dataclass(slots=True)
class Send:
    """Close the last response, send `request`, and return the `Head` of the next, or `Broken`."""

    request: HttpRequest


@dataclass(slots=True)
class Read:
    """Return the response's next decoded chunk, `None` at its end, or `Broken`."""


@dataclass(slots=True)
class Head:
    """A response's status and headers. Yielded, it hands a stream to the agent, and its chunks are yielded next."""

    status: int
    headers: Headers


@dataclass(slots=True)
class Whole:
    """A response that is complete. Its headers describe the decoded body."""

    status: int
    headers: Headers
    body: bytes


@dataclass(slots=True)
class Broken:
    """The client raised `error`. With no `trouble`, it is not the connection's fault, and the agent gets it."""

    error: Exception
    trouble: Trouble | None


T = TypeVar("T")
Flow = Generator[Pause | Send | Read | Head | bytes, Any, T]
READ = Read()


def answer_to(asked: Future[T]) -> Flow[T]:
    """Wait for an answer of the meter's that was not at hand."""
    while not asked.done():
        yield Pause(asked, None)
    return asked.result()


def decoded(headers: Headers) -> Headers:
    """`headers` without those that describe the body as it was on the wire."""
    return [pair for pair in headers if pair[0].lower() not in ENCODING]


def whole(status: int, headers: Headers, body: bytes) -> Whole:
    """A response with a decoded `body`."""
    return Whole(status, [*decoded(headers), ("content-length", str(len(body)))], body)


def content_type_of(body: bytes) -> str:
    """For a reply whose headers were not kept. Bedrock's frames start with their length, in four bytes."""
    if body.startswith(b"\0"):
        return "application/vnd.amazon.eventstream"
    return "application/json" if body.lstrip().startswith((b"{", b"[")) else "text/event-stream"


def last_word(response: Whole) -> Whole:
    """An error that has been retried enough, marked so that an SDK adds no retries of its own."""
    headers = [pair for pair in response.headers if pair[0].lower() != "x-should-retry"]
    return Whole(response.status, [*headers, ("x-should-retry", "false")], response.body)


def refusal(cause: str) -> Whole:
    """A response and not an exception, since SDKs retry whatever a transport raises. None retries a 400."""
    message = f"rolecast did not complete this call. {cause}"
    error = {"message": message, "type": "rolecast_refused", "code": "rolecast_refused"}
    headers = [("content-type", "application/json"), ("x-should-retry", "false")]
    return whole(400, headers, json.dumps({"error": error, "message": message}).encode())
