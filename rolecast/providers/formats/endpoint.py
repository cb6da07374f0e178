"""A request on its way to being recognised, and the `Endpoint` that it becomes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import SplitResult

from rolecast.core.calls import Usage
from rolecast.providers.formats.fields import Json, text
from rolecast.providers.formats.protocol import HttpRequest, Reader

_BYTES_PER_TOKEN = 4
_ATTACHMENT = re.compile(rb'(?:;base64,|"(?:data|bytes)": ?"|"images": ?\[")[\w+/\\=-]{4000,}')
_ATTACHMENT_TOKENS = 1500  # about one large image, whose size in bytes says little
# For each attachment, and for input that the server adds: the dearest image, or some twenty pages.
_UNSEEN_TOKENS = 50_000
_UNSEEN = re.compile(
    rb'"(?:file_id|file_url|file_?[uU]ri|s3Location|google_?[sS]earch|url_?[cC]ontext|web_search_options)"'
    rb'|"(?:url|image_url)": ?"http|"type": ?"(?:web_(?:search|fetch)|google_search|code_(?:execution|interpreter))'
)
_TOOL_PROMPT_TOKENS = 1000  # Anthropic explains tool use to the model in several hundred tokens, and bills them
_TEMPLATE_TOKENS = 100  # some servers put a system prompt of their own first
_LONG_CACHE = re.compile(rb'"ttl": ?"(1h|12h)"')
# The models before Claude 3.7, whose cache reads still count against the limit.
_EARLY_CLAUDE = re.compile(r"claude-3-(?:5-|haiku|sonnet|opus)")
_LOCAL = re.compile(r"localhost|[\d.]*|.*:.*")


@dataclass(slots=True)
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
        if host == "router.huggingface.co" and (seller := self.url.path.split("/")[1]) != "v1":
            return f"{host}/{seller}"
        return maker if host == f"api.{maker}.com" or _LOCAL.fullmatch(host) else host


@dataclass(frozen=True, slots=True)
class Helper:
    """Another model that a request lets the server call up to `uses` times, as an advisor or a fallback."""

    model: str
    output_limit: int | None
    uses: int = 1


@dataclass(slots=True)
class Recognised:
    """The `Endpoint` of every format. It asks for `replies` answers, at a `service_tier`, in a `region`."""

    provider: str
    model: str
    body: bytes
    new_reader: Callable[[str, Mapping[str, str]], Reader]
    streamed: bool = False
    stateful: bool = False
    alias: bool = False
    output_limit: int | None = None
    replies: int = 1
    continues: str | None = None
    service_tier: str | None = None
    region: str | None = None
    helpers: tuple[Helper, ...] = ()

    @property
    def max_output_tokens(self) -> int | None:
        return self.output_limit and self.output_limit * self.replies

    @property
    def cache_reads_exempt(self) -> bool:
        if self.provider in ("bedrock", "api.groq.com"):
            return True
        is_claude = self.provider == "anthropic" or "claude" in self.model
        return is_claude and self.provider != "openrouter" and not _EARLY_CLAUDE.search(self.model)

    @property
    def input_tokens(self) -> int:
        rest, attachments = self._without_attachments()
        return len(rest) // _BYTES_PER_TOKEN + attachments * _ATTACHMENT_TOKENS

    def ceiling(self, assumed_output_tokens: int) -> Usage:
        rest, attachments = self._without_attachments()
        unseen = attachments + len(_UNSEEN.findall(rest)) + self.stateful
        # No tokenizer makes more than one token of a byte.
        prompt = len(rest) + _TEMPLATE_TOKENS + unseen * _UNSEEN_TOKENS + (b'"tools"' in rest) * _TOOL_PROMPT_TOKENS
        output = assumed_output_tokens if self.output_limit is None else self.output_limit
        kept = _LONG_CACHE.findall(rest)
        most = Usage(
            input_tokens=prompt,
            output_tokens=output * self.replies,
            cache_write_tokens=prompt,
            cache_write_1h_tokens=prompt if b"1h" in kept and b"12h" not in kept else 0,
            cache_write_12h_tokens=prompt if b"12h" in kept else 0,
            service_tier=self.service_tier,
            region=self.region,
        )
        # A helper reads the prompt and what has been written so far.
        helping = replace(most, input_tokens=prompt + output)
        others = [
            (helper.model, replace(helping, output_tokens=helper.output_limit or assumed_output_tokens))
            for helper in self.helpers
            for _ in range(helper.uses)
        ]
        return replace(most, others=tuple(others)) if others else most

    def _without_attachments(self) -> tuple[bytes, int]:
        # The pattern takes a millisecond for each 100 kB, and most long bodies are only text.
        if len(self.body) > 4000 and any(
            clue in self.body for clue in (b";base64,", b'"data"', b'"bytes"', b'"images"')
        ):
            return _ATTACHMENT.subn(b"", self.body)
        return self.body, 0

    def reader(self, content_type: str, headers: Mapping[str, str] | None = None) -> Reader:
        return self.new_reader(content_type, headers or {})
