"""Keeps a credential that a model repeats out of the store. The agent still gets the reply as it came."""

from __future__ import annotations

import json
from urllib.parse import unquote

from rolecast.calls.effects import content_type_of
from rolecast.core.secrets import Secrets, credentials_in
from rolecast.providers import ModelRequest, parse


def masked_reply(secrets: Secrets, request: ModelRequest, reply: bytes, headers: bytes) -> bytes | None:
    """The reply as a trace may keep it, or `None` if it and its `headers` hold no credential.

    A token or a password that the reply repeats from the request has lost the shape that it had there. So `secrets`
    learns its value, and masks it in later requests, outputs and errors too.
    """
    if not (request.stateful or request.continues or secrets.may_be_in(b" ".join((request.body, reply, headers)))):
        return None
    document = parse(reply)
    text = _plain_text(reply, document)
    reader = request.reader(content_type_of(reply))
    reader.feed(reply)
    reader.close()
    read = reader.reply  # with a stream's pieces joined
    said = "\n".join(filter(None, map(str, [*read.asides, *read.hosted_calls, read])))
    given = credentials_in(_plain_text(request.body, request.fields))
    secrets.remember([value for value in given | set(map(unquote, given)) if value in text or value in said])
    safe_text, safe_said = secrets.redact(text), secrets.redact(said)
    if safe_text == text and safe_said == said:
        return reply if secrets.found_in(headers) else None
    if isinstance(document, dict) and safe_text != text:
        return safe_text.encode(errors="replace")
    # Events cannot be masked one by one, so a plain reply stands in for the stream.
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": safe_said}}]}).encode()


def _plain_text(body: bytes, document: object) -> str:
    r"""With no more escapes than JSON needs. Some encoders write `\/` for a slash, or `\u0026` for an ampersand."""
    return body.decode(errors="replace") if document is None else json.dumps(document, ensure_ascii=False)
