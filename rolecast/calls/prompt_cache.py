"""Which hits in a provider's prompt cache production would get too, and which only the search caused.

A search sends each input many times: for other combinations, for repeats, and in earlier runs and `init`. The provider
then reads the whole prompt from its cache at a fraction of the price. Production sees each input once. It gets that
discount only on a prefix that other inputs share, and on what the same run has sent before.

A prompt is compared with others as the checksums of its blocks, so no text is kept.
"""

from __future__ import annotations

import hashlib
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rolecast.core.calls import Usage
from rolecast.providers import Conversation, Media, ModelRequest, read_request

LONG_PROMPT_TOKENS = 512
"""A shorter prompt is looked at only if the provider reports a hit on it. Most providers cache none that short."""

_BLOCK = 128  # bytes
_CHECKSUM = 4  # bytes
_BYTES_PER_TOKEN = 4
_USUAL_LEAST_TOKENS = 1_024  # the shortest prefix that most providers cache
_TOKEN_ERROR = 0.35  # a prefix's tokens are estimated from its bytes, and may be this much more
_NEARLY_ALL = 0.9  # of a prompt; so much is read from the cache when the same prompt is sent again
_MOST_BYTES = 32 * 2**20  # of checksums for each model, which stands for 250 million tokens
_ENTRY_BYTES = 300
_ATTACHMENT_BYTES = 6_000  # as much text as has the tokens of a large image
_MARKERS = (b'"cache_control"', b'"cachePoint"')


class EarlierTurn(NamedTuple):
    """A call that a run has finished. `paid_by` names the run that sent it, which differs if its reply was stored.

    A short one keeps its request's `body` in place of its `blocks`, since they will seldom be needed.
    """

    model: str
    blocks: bytes | None
    body: bytes
    usage: Usage
    paid_by: str


@dataclass(slots=True)
class Prompt:
    """One call's prompt, in the run `run` on the datapoint `row`.

    `turn` is the run's earlier call to this model with which it shares most, `shared_blocks` in all. `writes` is set
    if the request asks for caching, and then says for how long, as `ModelRequest.ceiling` does.
    """

    blocks: bytes
    row: int
    run: str
    turn: EarlierTurn | None = None
    shared_blocks: int = 0
    writes: Usage | None = None

    def tokens(self, blocks: int, usage: Usage) -> int:
        """About how many tokens the first so many blocks hold."""
        return usage.input_tokens * blocks // max(1, len(self.blocks) // _CHECKSUM)

    def unseen_tokens(self, usage: Usage) -> int:
        """About how many tokens the server put before it, as a gateway with a prompt of its own does."""
        size = len(self.blocks) // _CHECKSUM * _BLOCK
        if not 0 < size < usage.input_tokens:  # only with more tokens than bytes is it certain that there are any
            return 0
        return usage.input_tokens - size // _BYTES_PER_TOKEN

    def own_tokens(self, usage: Usage) -> int:
        """How much of it the same run has sent before."""
        if (turn := self.turn) is None:
            return 0
        if not self.blocks:  # the server holds the conversation
            return turn.usage.input_tokens + turn.usage.output_tokens
        if self.shared_blocks >= len(turn.blocks or b"") // _CHECKSUM - 1:  # a last block is seldom full
            return turn.usage.input_tokens
        return self.tokens(self.shared_blocks, usage)


def prompt_of(request: ModelRequest, row: int, run: str, earlier: Sequence[EarlierTurn]) -> Prompt | None:
    """The call's prompt, or `None` if it names state on the server, whose hits are then taken as they come."""
    turns = [turn for turn in earlier if turn.model == request.model]
    writes = request.ceiling(0) if any(marker in request.body for marker in _MARKERS) else None
    if request.continues and turns:
        return Prompt(b"", row, run, turns[-1]._replace(body=b""), 0, writes)
    if request.stateful or request.continues:
        return None
    prompt = Prompt(_blocks(request.conversation), row, run, writes=writes)
    for turn in turns:
        blocks = _blocks(read_request(turn.body, request.format.name)) if turn.blocks is None else turn.blocks
        if (shared := _shared_blocks(prompt.blocks, blocks)) >= max(1, prompt.shared_blocks):
            prompt.turn, prompt.shared_blocks = turn._replace(blocks=blocks, body=b""), shared
    return prompt


@dataclass(slots=True)
class _FirstSent:
    """A prompt's first call on one row: its run, and once it has ended, its cache reads and `own_tokens`.

    It `raced` if another row's call with the same prefix was in flight. A miss then says nothing of production.
    """

    run: str
    raced: bool
    read_tokens: int | None = None
    own_tokens: int = 0


class PromptCache:
    """The prompts that a search has sent to one model. Used under the meter's lock."""

    def __init__(self) -> None:
        self._first: dict[tuple[bytes, int], _FirstSent] = {}  # by blocks and row, oldest first
        self._sorted: list[tuple[bytes, int]] = []  # so that those which share the longest prefix are neighbours
        self._bytes = 0
        self._least_read: int | None = None
        self._bills_writes = False

    def add(self, prompt: Prompt) -> None:
        """Note a prompt that is being sent. Harmless to repeat."""
        if (entry := (prompt.blocks, prompt.row)) in self._first or not prompt.blocks:
            return
        if self._bytes > _MOST_BYTES:
            self._first = dict(list(self._first.items())[len(self._first) // 2 :])
            self._sorted = sorted(self._first)
            self._bytes = sum(len(blocks) + _ENTRY_BYTES for blocks, _ in self._sorted)
        at = bisect_left(self._sorted, entry)
        neighbours = [other for other in self._sorted[max(0, at - 1) : at + 1] if other[1] != prompt.row]
        in_flight = [blocks for blocks, row in neighbours if self._first[blocks, row].read_tokens is None]
        raced = any(_shared_blocks(prompt.blocks, blocks) for blocks in in_flight)
        self._first[entry] = _FirstSent(prompt.run, raced)
        self._sorted.insert(at, entry)
        self._bytes += len(prompt.blocks) + _ENTRY_BYTES

    def in_production(self, prompt: Prompt, usage: Usage, paid_by: str) -> Usage:
        """What production would be billed for a call that had this `usage` in the run `paid_by`."""
        if usage.web_searches:  # the provider made further calls of its own, which read each other's prompts
            return usage
        self.add(prompt)
        self._bills_writes |= usage.cache_write_tokens > 0
        if 0 < usage.cache_read_tokens < (self._least_read or usage.cache_read_tokens + 1):
            self._least_read = usage.cache_read_tokens
        own_tokens = prompt.own_tokens(usage)
        read_tokens = self._read_tokens(prompt, usage, own_tokens)
        turn = None if prompt.unseen_tokens(usage) else prompt.turn
        if turn is not None and turn.paid_by != paid_by and 2 * read_tokens < own_tokens:
            # One of the two replies was stored, so the provider may never have seen one call soon after the other.
            read_tokens = max(read_tokens, self._left_in_cache(turn, own_tokens))
        first = self._first.get((prompt.blocks, prompt.row))
        if first is not None and first.read_tokens is None:
            first.read_tokens, first.own_tokens = read_tokens, own_tokens
        return self._with_reads(usage, min(read_tokens, usage.input_tokens), prompt.writes)

    def _read_tokens(self, prompt: Prompt, usage: Usage, own_tokens: int) -> int:
        """The part of the reported cache reads that other inputs, or the run itself, account for."""
        shared, first = self._nearest(prompt)
        explained = max(own_tokens, prompt.tokens(shared, usage))
        read_tokens = usage.cache_read_tokens
        if first is not None and first.read_tokens is not None and own_tokens <= (1 + _TOKEN_ERROR) * first.own_tokens:
            read_tokens = min(read_tokens, first.read_tokens)  # this input is priced as it was the first time
        if read_tokens <= explained + min(_TOKEN_ERROR * explained, (usage.input_tokens - explained) / 2):
            return read_tokens
        if read_tokens <= min(prompt.unseen_tokens(usage), _NEARLY_ALL * usage.input_tokens):
            return read_tokens  # every input shares what the server adds
        return explained if self._can_cache(explained) else 0

    def _nearest(self, prompt: Prompt) -> tuple[int, _FirstSent | None]:
        """The most blocks that it shares with another row or its own run, and its row's call that shares more."""
        shared = deepest = 0
        first = None
        for side in self._sides(prompt):
            met_other_run = False
            for entry in side:
                sent = self._first[entry]
                if entry[1] != prompt.row or (sent.run == prompt.run and entry[0] != prompt.blocks):
                    shared = max(shared, _shared_blocks(prompt.blocks, entry[0]))
                    break
                telling = sent.read_tokens or (sent.read_tokens == 0 and not sent.raced)
                if telling and not met_other_run and sent.run != prompt.run:
                    met_other_run = True
                    if (depth := _shared_blocks(prompt.blocks, entry[0])) > deepest:
                        deepest, first = depth, sent
        return shared, first if deepest > shared else None

    def _sides(self, prompt: Prompt) -> tuple[Iterator[tuple[bytes, int]], ...]:
        """The entries from the prompt's own onwards, and those before it, each from the nearest."""
        at = bisect_left(self._sorted, (prompt.blocks, prompt.row))
        places = (range(at, len(self._sorted)), range(at - 1, -1, -1)) if prompt.blocks else ()
        return tuple(map(self._sorted.__getitem__, side) for side in places)

    def _left_in_cache(self, turn: EarlierTurn, own_tokens: int) -> int:
        """How much of the `own_tokens` that a call shares with an earlier turn it would find in the cache."""
        if not self._bills_writes:
            return own_tokens if self._least_read and self._can_cache(own_tokens) else 0
        marked = turn.usage.cache_read_tokens + turn.usage.cache_write_tokens
        return marked if marked <= own_tokens else 0

    def _can_cache(self, tokens: int) -> bool:
        return tokens >= min(_USUAL_LEAST_TOKENS, self._least_read or _USUAL_LEAST_TOKENS)

    def _with_reads(self, usage: Usage, read_tokens: int, writes: Usage | None) -> Usage:
        """Where a provider bills for writing to its cache, what is not read from there is written."""
        missed = usage.cache_read_tokens - read_tokens
        if not missed:
            return usage
        if writes is None and not self._bills_writes:
            return replace(usage, cache_read_tokens=read_tokens)
        kept = usage if usage.cache_write_tokens or writes is None else writes
        return replace(
            usage,
            cache_read_tokens=read_tokens,
            cache_write_tokens=max(0, usage.cache_write_tokens + missed),
            cache_write_1h_tokens=max(0, usage.cache_write_1h_tokens + missed) if kept.cache_write_1h_tokens else 0,
            cache_write_12h_tokens=max(0, usage.cache_write_12h_tokens + missed) if kept.cache_write_12h_tokens else 0,
        )


def _blocks(conversation: Conversation) -> bytes:
    """The checksums of a prompt, in the order in which providers cache it. Settings are no part of it."""
    parts: list[str | Media] = [f"{tool.name}{tool.description}{tool.schema}" for tool in conversation.tools]
    parts.append(str(conversation.output.schema) if conversation.output else "")
    for turn in conversation.turns:
        parts += [turn.role, *(part for result in turn.results for part in result.content), *turn.content]
        parts += [call.name + call.arguments for call in turn.calls]
    text = b"".join([part.encode(errors="replace") if isinstance(part, str) else _stand_in(part) for part in parts])
    return array("I", [zlib.crc32(text[at : at + _BLOCK]) for at in range(0, len(text), _BLOCK)]).tobytes()


def _stand_in(attachment: Media) -> bytes:
    """Bytes that tell it from any other. A picture's size says little of its tokens, but a document's does."""
    size = max(_ATTACHMENT_BYTES, len(attachment.data) // 8 if attachment.kind == "pdf" else 0)
    digest = hashlib.sha256((attachment.data or attachment.url).encode(errors="replace")).digest()
    return digest * (size // len(digest))


def _shared_blocks(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    differing = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return (8 * size - differing.bit_length()) // (8 * _CHECKSUM)
