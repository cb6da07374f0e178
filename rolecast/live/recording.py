"""`rolecast serve --record`: a log of the LLM calls that pass through the proxy, one JSON object to a line.

Each line has `run`, `time`, `url`, `request`, `status`, `response` and `latency_s`, as the provider got and gave them.
It has no header and no query, and credentials in the bodies are masked. `load_log` reads it.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from rolecast.calls import keys
from rolecast.calls.drivers import AsyncStream
from rolecast.core.errors import ConfigError
from rolecast.core.secrets import Secrets, credentials_in, redacted
from rolecast.core.traces import parsed_body
from rolecast.providers import HttpRequest, read_reply
from rolecast.report.files import owner_only
from rolecast.report.log import hosts_logger


class Recording:
    """Adds to the file, which only its owner can read. A call goes on though its line cannot be written."""

    def __init__(self, path: Path) -> None:
        try:
            # Unbuffered, so that each line is one write, and several proxies can share the file.
            self._file = open(path.expanduser(), "a+b", buffering=0, opener=owner_only)  # noqa: SIM115
            self._file.seek(0)
            is_log = self._file.read(1) in (b"", b"{")
        except OSError as error:
            raise ConfigError(f"Cannot record to {path}: {error.strerror}. Name a file that is writable.") from None
        if not is_log or path.suffix.lower() == ".gz":
            self._file.close()
            raise ConfigError(f"{path} is not a file of plain JSON lines. Name a new .jsonl file.")
        self._secrets = Secrets(os.environ)
        self._failing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def of(self, run: str | None, request: HttpRequest, reply: AsyncStream, started_at: float) -> AsyncStream:
        """The same reply, which is recorded once it has been read or closed."""
        seen: list[bytes] = []

        async def chunks() -> AsyncIterator[bytes]:
            async for chunk in reply.chunks:
                seen.append(chunk)
                yield chunk

        async def close() -> None:
            await reply.close()
            if seen:
                self._write(run, request, reply.status, b"".join(seen), started_at)
                seen.clear()

        return AsyncStream(reply.status, reply.headers, chunks(), close)

    def _write(self, run: str | None, request: HttpRequest, status: int, body: bytes, started_at: float) -> None:
        secrets = self._secrets
        for credential in keys.credentials(request):
            secrets.add(credential)
        response = parsed_body(body)
        if secrets.may_be_in(request.body):
            secrets.remember(credentials_in(request.body.decode(errors="replace")))
            if not isinstance(response, dict):  # a stream may repeat one in pieces, which cannot be masked one by one
                response = _in_one_piece(body) or response
        line = {
            "run": run,
            "time": started_at,
            "url": request.url.partition("?")[0],
            "request": parsed_body(request.body),
            "status": status,
            "response": response,
            "latency_s": round(time.time() - started_at, 4),
        }
        try:
            self._file.write(json.dumps(redacted(line, secrets.redact)).encode() + b"\n")
        except (OSError, RecursionError) as error:
            if not self._failing:
                hosts_logger().error("recording_failed", cause=getattr(error, "strerror", "too deeply nested"))
            self._failing = True
        else:
            self._failing = False


def _in_one_piece(stream: bytes) -> dict[str, Any] | None:
    """A stream's reply, as a whole one in the format of Chat Completions."""
    if (reply := read_reply(stream)) is None:
        return None
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    usage = reply.usage and {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cache_read_tokens},
    }
    choices = [{"message": message, "finish_reason": reply.finish_reason}]
    return {"object": "chat.completion", "model": reply.model, "choices": choices, "usage": usage}
