"""Chooses where to mark a prompt for a model that caches only what is marked, as Claude does.

OpenAI and Gemini cache unasked, so an agent that was written for them marks nothing. Without markers, a Claude
candidate would pay in full for a prefix that today's model reads at a tenth of the price.
"""

from __future__ import annotations

from rolecast.providers.draft import Draft
from rolecast.providers.fields import Json, encode, mapping

_TOOL_PROMPT_TOKENS = 500  # about what Anthropic adds to a request that has tools
_LEAST_BYTES_PER_TOKEN = 2  # English has about four
_LOOKBACK = 20  # how many blocks before a marker Claude searches for a cached prefix
_UNMARKABLE = ("thinking", "redacted_thinking")


def with_markers(draft: Draft, tools: list[Json], system: list[Json], turns: list[list[Json]]) -> list[list[Json]]:
    """`[tools, system, *turns]`, with `cache_control` on the blocks that end a prefix which later requests may share.

    Claude reads a prompt in that order, and takes four markers:

    1. One ends the system prompt, which all conversations share.
    2. One comes before the last block, after any examples or documents that many questions share.
    3. One ends the request, if a reply or a tool shows that the conversation may go on. A lone question is not marked,
       since writing to the cache costs a quarter more than plain input.
    4. One ends the previous request, if so many blocks have come since that Claude would not look back that far.

    A list that gets no marker is returned as the same object. Nothing is marked if the agent or the candidate's
    `params` already say what to cache.
    """
    lists = [tools, system, *turns]
    places = [(i, j) for i, blocks in enumerate(lists) for j in range(len(blocks))]
    if not draft.may_mark or any(
        "cache_control" in own for own in (draft.body, draft.choice.params or {}, *(lists[i][j] for i, j in places))
    ):
        return lists
    last = len(places) - 1
    wanted = {len(tools) + len(system) - 1, last - 1}
    if tools or len(turns) > 1:
        wanted.add(last)
    if (added := sum(map(len, turns[-2:]))) >= _LOOKBACK:
        wanted.add(last - added)

    least, size = draft.profile.least_cached, _TOOL_PROMPT_TOKENS * bool(tools)
    for position, (i, j) in enumerate(places):
        block = lists[i][j]
        if size < least:
            # The estimate errs high, since Claude ignores a marker on a prefix that is too short.
            is_linked = "url" in mapping(block.get("source") or block.get("image_url"))
            size += least if is_linked else len(encode(block)) // _LEAST_BYTES_PER_TOKEN
        if position in wanted and size >= least and block.get("type") not in _UNMARKABLE:
            lists[i] = [*lists[i][:j], block | {"cache_control": {"type": "ephemeral"}}, *lists[i][j + 1 :]]
            draft.note(f"marked the prompt for caching, which {draft.model} does only when asked")
    return lists
