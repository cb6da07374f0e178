"""What the pipeline needs to know of a provider's wire format. Formats do no I/O and never raise on odd bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from rolecast.core.calls import Usage


@dataclass(frozen=True, slots=True)
class Request:
    """An HTTP request, whatever client made it. `url` is absolute and header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Fault:
    """An error inside a 200, as the status that it stands for and the provider's own error object."""

    status: int
    body: bytes


class Reader(Protocol):
    """Follows the decompressed body of one 2xx response, streamed or not.

    `started`: content has come, so the response can no longer be retried unseen. `complete`: the format's own end
    was seen. `usage` is `None` until the provider has given it. `model` is the one that the reply names.
    """

    started: bool
    complete: bool
    fault: Fault | None
    usage: Usage | None
    model: str | None

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere. Return those for the agent: the same, less a usage chunk that it did not ask for."""

    def close(self) -> bytes:
        """The body has ended. Return any bytes still held."""


class Endpoint(Protocol):
    """A request that is an LLM call.

    `model` is the name asked for; with `alias` it is a deployment's name, and the reply has the real one. `body` is
    what to send: the request's own unless usage had to be asked for. A `stateful` request depends on state kept by
    the server, and is never cached. `input_tokens` is a rough count, for limits and reservations.
    """

    provider: str
    model: str
    alias: bool
    body: bytes
    streamed: bool
    stateful: bool
    input_tokens: int
    max_output_tokens: int | None

    def reader(self, content_type: str) -> Reader:
        """A reader for one response."""
