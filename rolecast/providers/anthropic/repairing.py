"""Repairs the text of a Messages reply whose request had to ask in words for JSON, or for the rest of a prefill."""

from __future__ import annotations

from typing import Any

from rolecast.providers.fields import Json, mapping, mappings, text
from rolecast.providers.repairs import Repairer, TextRepair


class MessagesRepairer(Repairer):
    """Only the first block of text can need repair."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._text = TextRepair(self.repairs) if self.repairs.bare_json or self.repairs.prefill else None
        self._in_text = False

    def repair(self, event: Json) -> list[Json] | None:
        if self._text is None:
            return None
        for block in mappings(event.get("content")):
            if block.get("type") == "text":
                block["text"] = self._text.feed(text(block.get("text")) or "", last=True)
                return [event]
        if (delta := mapping(event.get("delta"))).get("type") == "text_delta":
            self._in_text = True
            delta["text"] = self._text.feed(text(delta.get("text")) or "")
            return [event]
        if self._in_text and event.get("type") == "content_block_stop":
            held, self._text = {"type": "text_delta", "text": self._text.feed("", last=True)}, None
            return [{"type": "content_block_delta", "index": event.get("index"), "delta": held}, event]
        return None
