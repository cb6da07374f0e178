"""A request on its way to being recognised, and the `Endpoint` that it becomes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult

from rolecast.intercept.formats.fields import Json, text
from rolecast.intercept.formats.protocol import HttpRequest, Reader

_BYTES_PER_TOKEN = 4
_ATTACHMENT = re.compile(rb'(?:;base64,|"(?:data|bytes)": ?"|"images": ?\[")[\w+/\\=-]{4000,}')
_ATTACHMENT_TOKENS = 1500  # about one large image, whose size in bytes says little
_LOCAL = re.compile(r"localhost|[\d.]*|.*:.*")


@dataclass(frozen=True, slots=True)
class Asked:
    """A POST whose path a format's pattern has `found`, and whose `body` is a JSON object."""

    request: HttpRequest
    url: SplitResult
    found: re.Match[str]
    body: Json

    @property
    def host(self) -> str:
        return self.url.hostname or ""

    @property
    def model(self) -> str | None:
        return text(self.body.get("model"))

    @property
    def signed(self) -> bool:
        """Whether a signature covers the body, which then cannot be edited."""
        return self.request.headers.get("authorization", "").startswith("AWS4-")

    def has_list(self, name: str) -> bool:
        return isinstance(self.body.get(name), list)

    def provider(self, maker: str) -> str:
        """Who sends the bill for a call in the format of `maker`: a name where there is one, or else the host."""
        host = self.host
        if host.endswith("openrouter.ai"):
            return "openrouter"
        if host.endswith((".azure.com", ".azure-api.net")):
            return "azure"
        if host.startswith("bedrock"):
            return "bedrock"
        if host.endswith("aiplatform.googleapis.com"):
            return "vertex"
        return maker if host == f"api.{maker}.com" or _LOCAL.fullmatch(host) else host


@dataclass(frozen=True, slots=True)
class Recognised:
    """The `Endpoint` of every format."""

    provider: str
    model: str
    body: bytes
    new_reader: Callable[[str, Mapping[str, str]], Reader]
    streamed: bool = False
    stateful: bool = False
    alias: bool = False
    max_output_tokens: int | None = None

    @property
    def input_tokens(self) -> int:
        rest, attachments = _ATTACHMENT.subn(b"", self.body) if len(self.body) > 4000 else (self.body, 0)
        return len(rest) // _BYTES_PER_TOKEN + attachments * _ATTACHMENT_TOKENS

    def reader(self, content_type: str, headers: Mapping[str, str] | None = None) -> Reader:
        return self.new_reader(content_type, headers or {})
