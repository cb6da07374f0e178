"""Drops the earlier thinking that the newest Claude models would refuse, since they bind it to what came before it."""

from __future__ import annotations

import hashlib
from typing import Any

from rolecast.providers import memory
from rolecast.providers.anthropic.replies import MessagesReader
from rolecast.providers.anthropic.requests import THINKING_BLOCKS, blocks_in
from rolecast.providers.draft import Draft
from rolecast.providers.fields import Json, encode, mapping
from rolecast.providers.reader import Reader


def drop_stale_thinking(draft: Draft) -> None:
    """Keep only the thinking blocks that this model is known to have made after exactly what now precedes them.

    Claude refuses any other, and it needs none of them. The blocks of the coming reply are noted for the next request.
    """
    body = draft.body
    prefix = hashlib.blake2b(encode([draft.model, _unmarked(body.get("tools")), _unmarked(body.get("system"))]))
    messages = []
    for message in draft.turns():
        fields = mapping(message)
        blocks = blocks_in(fields.get("content"))
        kept = [
            block
            for block in blocks
            if block.get("type") not in THINKING_BLOCKS or memory.was_signed(_signature(block), prefix.hexdigest())
        ]
        if len(kept) < len(blocks):
            draft.note(f"dropped earlier thinking, which {draft.model} refuses once the prompt before it has changed")
            if not kept:
                continue
            message = fields | {"content": kept}
        messages.append(message)
        prefix.update(encode([fields.get("role"), _unmarked(kept)]))
    body["messages"] = messages
    prompt = prefix.hexdigest()

    def note_thinking(reader: Reader) -> None:
        for block in reader.thinking if isinstance(reader, MessagesReader) else ():
            memory.remember_signature(_signature(block), prompt)

    draft.repairs.on_end = note_thinking


def _signature(block: Json) -> object:
    return block.get("signature") or block.get("data")


def _unmarked(content: object) -> list[dict[str, Any]]:
    """Agents move their cache markers from turn to turn, which Claude does not count as a change."""
    return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks_in(content)]
