"""Reads a provider's error response: whose fault it is, by the rule in `core.faults`, and what it says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rolecast.providers import mapping, parse, text
from rolecast.providers.faults import Kind, kind_of

_LONGEST = 16_384
_CODES = ("code", "type", "status", "reason", "error_code", "error_type", "quotaId", "__type")
_MESSAGES = ("message", "Message", "error", "detail", "msg", "raw")
# Only these lead further in. Others, such as a validation error's `input`, quote the request.
_INNER = ("error", "details", "violations", "innererror", "inner_error", "metadata", "detail", "raw")


def whose(status: int, headers: Mapping[str, str], body: bytes, retry_after_s: float | None = None) -> Kind:
    """The kind of an error response, or of a `Fault` inside a 200. Header names are in lower case."""
    codes = [headers.get("x-amzn-errortype", "").partition(":")[0]]
    errors = list(_objects(parse(body[:_LONGEST])))
    messages = []
    for error in errors:
        codes += [code for name in _CODES if (code := text(error.get(name)))]
        messages += [message for name in _MESSAGES if (message := text(error.get(name)))]
    message = "\n".join(messages) if errors else body[:_LONGEST].decode(errors="replace")
    return kind_of(status, codes, message, may_wait=retry_after_s is not None)


def describe(status: int, body: bytes) -> str:
    """An error in one line. It is not cut short here, since half a credential could no longer be redacted."""
    said = body[:_LONGEST].decode(errors="replace")
    for error in _objects(parse(body[:_LONGEST])):
        if message := text(error.get("raw")) or text(error.get("message")) or text(error.get("error")):
            code = text(error.get("code")) or text(error.get("type"))
            said = f"{message} ({code})" if code and code != "error" else message
            # A router's own message says only that another provider failed, whose words are further in.
            if "raw" not in error and "raw" not in mapping(error.get("metadata")):
                break
    return f"HTTP {status}: {' '.join(said.split())}".rstrip(": ")


def _objects(value: object, depth: int = 6) -> Iterator[dict[str, object]]:
    """An error's objects, outermost first. OpenRouter passes on the provider's own as text."""
    if isinstance(value, str) and value.startswith("{"):
        value = parse(value.encode(errors="replace"))
    for item in value if isinstance(value, list) else [value]:
        if depth and (error := mapping(item)):
            yield error
            for name in _INNER:
                yield from _objects(error.get(name), depth - 1)
