"""What the pipeline needs to know of a provider's wire format. Formats do no I/O and never raise on odd bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from rolecast.core.calls import Usage


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """An HTTP request, whatever client made it. `url` is absolute and header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


Request = HttpRequest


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
        """Take bytes cut anywhere. Return whole events for the agent, less a usage chunk that it did not ask for."""

    def close(self) -> bytes:
        """The body has ended. Return any bytes still held."""


class Endpoint(Protocol):
    """A request that is an LLM call.

    `provider` is a name such as `openai`, or the host of a remote OpenAI-compatible server.
    `model` is the name asked for; with `alias` it is a deployment's name, and the reply has the real one. `body` is
    what to send: the request's own unless usage had to be asked for. A `stateful` request depends on state kept by
    the server, and is never cached. `input_tokens` is a rough count, for limits and reservations.
    """

    @property
    def provider(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def alias(self) -> bool: ...
    @property
    def body(self) -> bytes: ...
    @property
    def streamed(self) -> bool: ...
    @property
    def stateful(self) -> bool: ...
    @property
    def input_tokens(self) -> int: ...
    @property
    def max_output_tokens(self) -> int | None: ...

    def reader(self, content_type: str, headers: Mapping[str, str] | None = None) -> Reader:
        """A reader for one response. Some Bedrock models give usage only in its `headers` (names in lower case)."""
