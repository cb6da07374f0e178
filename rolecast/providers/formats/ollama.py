"""Ollama's own API. It streams unless told not to, in lines of JSON."""

from __future__ import annotations

import re
from functools import partial

from rolecast.core.calls import Usage
from rolecast.providers.formats.endpoint import Asked, Recognised
from rolecast.providers.formats.fields import Json, count, mapping, text, tokens
from rolecast.providers.formats.reader import EventReader

PATH = re.compile(r"/api/(?P<api>chat|generate|embed)$")


def recognise(asked: Asked) -> Recognised | None:
    api, body = asked.found["api"], asked.body
    # With nothing to answer, the request only loads or unloads the model.
    content = body.get({"chat": "messages", "generate": "prompt", "embed": "input"}[api])
    if not asked.model or not content or (api == "chat" and not asked.has_list("messages")):
        return None
    streamed = api != "embed" and body.get("stream") is not False
    return Recognised(
        "ollama",
        asked.model,
        asked.request.body,
        partial(_OllamaReader, lines=streamed),
        streamed=streamed,
        output_limit=0 if api == "embed" else count(mapping(body.get("options")), "num_predict"),
    )


class _OllamaReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("model")) or self.model
        if count(event, "prompt_eval_count", "eval_count") is not None:
            self.usage = Usage(tokens(event, "prompt_eval_count"), tokens(event, "eval_count"))
        self.note_reason(event.get("done_reason") or (event.get("done") and "stop"))  # older servers give no reason
        if event.get("done"):
            self.started = self.complete = True
        elif not event.get("error"):
            self.started = self.may_end = True
