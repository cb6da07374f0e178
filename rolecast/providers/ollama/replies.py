"""Reads Ollama's replies, whole or streamed as lines of JSON."""

from __future__ import annotations

from rolecast.core.calls import Usage
from rolecast.providers.fields import Json, count, mapping, mappings, text, tokens
from rolecast.providers.openai.requests import name_and_arguments
from rolecast.providers.reader import Reader


class OllamaReader(Reader):
    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("model")) or self.model
        message = mapping(event.get("message"))
        self.answered = self.answered or bool(message) or "response" in event
        self.note_text(message.get("content") or event.get("response"))
        self.note_aside(message.get("thinking") or event.get("thinking"))
        for call in mappings(message.get("tool_calls")):
            self.note_call(call.get("id"), *name_and_arguments(call))
        if count(event, "prompt_eval_count", "eval_count") is not None:
            self.usage = Usage(tokens(event, "prompt_eval_count"), tokens(event, "eval_count"))
        self.note_reason(event.get("done_reason") or (event.get("done") and "stop"))  # older servers give no reason
        if event.get("done"):
            self.started = self.complete = True
        elif not event.get("error"):
            self.started = self.may_end = True


class OllamaStreamReader(OllamaReader):
    lines = True
