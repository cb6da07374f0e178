"""The two edits that depend on a prompt's prefixes: marking them for Claude's cache, and checking its old thinking.

Claude reads a prompt in this order: the tools, the system prompt, and then the messages.
"""

from __future__ import annotations

import hashlib
from typing import Any

from rolecast.providers import memory
from rolecast.providers.anthropic.replies import MessagesReader
from rolecast.providers.anthropic.requests import THINKING_BLOCKS, blocks_in
from rolecast.providers.draft import Draft
from rolecast.providers.fields import Json, encode, mapping, mappings
from rolecast.providers.reader import Reader

_TOOL_PROMPT_TOKENS = 600  # what Anthropic adds to a request that has tools, at most
_LOOKBACK = 20  # how many blocks before a marker Claude searches for a cached prefix


def mark_for_caching(draft: Draft) -> None:
    """Mark the prefixes that a later request is likely to share, in a body that rolecast wrote and may edit in place.

    OpenAI and Gemini cache unasked, so an agent written for them marks nothing. Of the four markers that Claude takes:

    1. One ends the system prompt, which all conversations share.
    2. One comes before the last block, after any examples or documents that many questions share.
    3. One ends the request, if a reply or a tool shows that the conversation may go on. A lone question is not marked,
       since writing to the cache costs a quarter more than plain input.
    4. One ends the previous request, if so many blocks have come since that Claude would not look back that far.
    """
    body = draft.body
    messages = mappings(draft.turns())
    system, tools = blocks_in(body.get("system")), mappings(body.get("tools"))
    contents = [blocks_in(message.get("content")) for message in messages]
    blocks = [*tools, *system, *(block for content in contents for block in content)]
    last = len(blocks) - 1
    wanted = {len(tools) + len(system) - 1, last - 1}
    if tools or len(messages) > 1:
        wanted.add(last)
    if (added := sum(map(len, contents[-2:]))) >= _LOOKBACK:
        wanted.add(last - added)
    marked, size = False, _TOOL_PROMPT_TOKENS * bool(tools)
    for position, block in enumerate(blocks):
        if size < draft.profile.least_cached:
            # A token is at least a byte, so no prefix that is long enough is missed. Claude ignores a marker on one
            # that is too short. The size of an attachment behind a URL is unknown.
            size += draft.profile.least_cached if "url" in mapping(block.get("source")) else len(encode(block))
        if position in wanted and size >= draft.profile.least_cached and block.get("type") not in THINKING_BLOCKS:
            block["cache_control"] = {"type": "ephemeral"}
            marked = True
    if marked:
        draft.set(("system",), system or None)
        body["messages"] = [message | {"content": content} for message, content in zip(messages, contents, strict=True)]
        draft.note(f"marked the prompt for caching, which {draft.model} does only when asked")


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
