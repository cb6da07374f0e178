"""Reads replies in OpenAI's formats, whole or streamed."""

from __future__ import annotations

import math
import re
from typing import Any

from rolecast.core.calls import Usage
from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import Json, count, mapping, mappings, parse, text, text_of, tier, tokens
from rolecast.providers.framing import BodyFrame
from rolecast.providers.openai.requests import call_in, is_run_by_the_agent, name_and_arguments
from rolecast.providers.reader import Reader, fault

_PAID_TOOLS = {
    "file_search_call": "file search",
    "code_interpreter_call": "code execution",
    "image_generation_call": "generated images",
}
_NULL_USAGE = re.compile(rb', ?"usage": ?null')
# Any other kind of call is taken for one that the agent runs, so that a new kind cannot slip past a tool policy.
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "clock", "shell", "tool_search")


def usage_of(reply: Json) -> Usage | None:
    """The usage in a reply, or a chunk, of any of these APIs."""
    counts = mapping(reply.get("usage") or mapping(reply.get("x_groq")).get("usage"))
    prompt = count(counts, "prompt_tokens", "input_tokens")
    output = count(counts, "completion_tokens", "output_tokens")
    total = count(counts, "total_tokens")
    if prompt is None:
        if total is None:
            return None
        prompt = max(0, total - (output or 0))
    details = mapping(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    by_ttl = mapping(details.get("cache_write_tokens_details"))
    written = tokens(details, "cache_write_tokens") or tokens(counts, "cache_creation_input_tokens")
    made = mapping(counts.get("completion_tokens_details") or counts.get("output_tokens_details"))
    return Usage(
        input_tokens=prompt,
        # xAI and Gemini leave reasoning out of the completion's count, but not out of the total or the bill.
        output_tokens=max(output or 0, (total or 0) - prompt),
        cache_read_tokens=tokens(details, "cached_tokens") or tokens(counts, "prompt_cache_hit_tokens"),
        cache_write_tokens=max(written, tokens(by_ttl, "ttl_30m_tokens") + tokens(by_ttl, "ttl_12h_tokens")),
        cache_write_12h_tokens=tokens(by_ttl, "ttl_12h_tokens"),
        reported_usd=_reported_usd(counts),
        web_searches=sum(map(_is_search, mappings(reply.get("output")))),
        service_tier=tier(reply.get("service_tier")),
        extra=_extra(reply, details, made),
        reasoning_tokens=tokens(made, "reasoning_tokens"),
    )


def _extra(reply: Json, *details: Json) -> str | None:
    if any(tokens(part, "audio_tokens") for part in details):
        return "audio"
    used = (_PAID_TOOLS.get(text(item.get("type")) or "") for item in mappings(reply.get("output")))
    return next(filter(None, used), None)


def _is_search(item: Json) -> bool:
    """The web search tool also opens pages and finds text in them, which carries no fee."""
    return item.get("type") == "web_search_call" and mapping(item.get("action")).get("type", "search") == "search"


def _reported_usd(counts: Json) -> float | None:
    if (ticks := count(counts, "cost_in_usd_ticks")) is not None:  # xAI's, with the fees for its tools
        return ticks / 1e10
    cost = counts.get("cost")
    parts = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if counts.get("is_byok"):  # with the user's own key, OpenRouter's figure is only its fee
        parts.append(mapping(counts.get("cost_details")).get("upstream_inference_cost"))
    known = [part for part in parts if isinstance(part, int | float) and part is not True and 0 <= part < 1e9]
    return math.fsum(known) if len(known) == len(parts) else None


def text_in(content: object) -> str:
    """The text of a message's content. Mistral gives it as a list of chunks, of which some are thinking."""
    if isinstance(content, str):
        return content
    return "".join(text(chunk.get("text")) or "" for chunk in mappings(content) if chunk.get("type", "text") == "text")


class ChatReader(Reader):
    """Chat, legacy completions, embeddings and decisions."""

    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self._open: dict[tuple[int, int | None], ToolCall] = {}  # the calls that may grow, by choice and by index
        self._wants_reasoning = False  # a host that gives `reasoning_content` may refuse a tool loop without it

    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("model")) or self.model
        self.response_id = text(event.get("id")) or self.response_id
        self.created = self.created or count(event, "created") or 0
        if event.get("usage") or "x_groq" in event:
            self.usage = usage_of(event) or self.usage
        for position, choice in enumerate(mappings(event.get("choices"))):
            self.answered = True
            # Perplexity's chunks also have a message, which holds all that has been said so far.
            whole = choice.get("message") and not (
                choice.get("delta") and event.get("object") == "chat.completion.chunk"
            )
            said = mapping(choice.get("message" if whole else "delta"))
            index = count(choice, "index") or position
            self._take_text(said.get("content") or choice.get("text"), said, index)
            if said.get("tool_calls") or said.get("function_call"):
                self._take_calls(said, index, whole=bool(whole))
            if choice.get("error") or choice.get("finish_reason") == "error":
                self.fault = fault(choice.get("error") or event.get("error") or "The model failed.")
            elif choice.get("finish_reason"):
                self.note_reason(choice["finish_reason"])
                if self.fault is None:
                    self.started = self.finished = True
            elif not self.started:
                delta = mapping(choice.get("delta"))
                self.started = bool(choice.get("text")) or any(v for key, v in delta.items() if key != "role")
        self.may_end = self.started  # some compatible servers send neither a finish reason nor [DONE]

    def _take_text(self, content: object, said: Json, choice: int) -> None:
        if isinstance(content, list):
            for chunk in mappings(content):
                self.note_aside(text_in(chunk.get("thinking")), ("thinking", choice))
            content = text_in(content)
        if choice:
            self.note_aside(content or said.get("refusal"), choice)
        else:
            self.note_text(content)
            if refusal := said.get("refusal"):
                self.refused = True
                self.note_text(refusal)
        if reasoning := said.get("reasoning_content") or said.get("reasoning"):
            self.note_aside(reasoning, ("thinking", choice))
        self._wants_reasoning = self._wants_reasoning or isinstance(said.get("reasoning_content"), str)

    def _take_calls(self, said: Json, choice: int, *, whole: bool) -> None:
        for piece in mappings(said.get("tool_calls")):
            self._take_call(piece, (choice, count(piece, "index")), whole)
        if legacy := mapping(said.get("function_call")):
            self._take_call(legacy, (choice, -1), whole)
        if self.calls and self._wants_reasoning and self.calls[0].state is None:
            self.calls[0].state = {"reasoning_content": "".join(self.asides.get(("thinking", 0), ()))}

    def _take_call(self, piece: Json, place: tuple[int, int | None], whole: bool) -> None:
        name, arguments = name_and_arguments(piece)
        call, call_id, name = self._open.get(place), text(piece.get("id")), self.names.get(name, name)
        if call is None or whole or _begins_another(call, call_id, name, arguments):
            self._open[place] = self.note_call(call_id, name, arguments)
            return
        call.id = call.id or call_id or ""
        call.arguments += arguments
        if name != call.name:  # a name may come in pieces, or again with each piece
            call.name += name


def _begins_another(call: ToolCall, call_id: str | None, name: str, arguments: str) -> bool:
    """Whether a streamed piece is no part of `call`. Some servers give every call the same index, or no id."""
    if call_id and call.id and call_id != call.id:
        return True
    if not name or name != call.name:
        return bool(name and call.arguments)  # before any arguments, this is the rest of the name
    return arguments.startswith("{") and isinstance(parse(call.arguments.encode(errors="replace")), dict)


class UsageHidingReader(ChatReader):
    """Takes out of a stream what asking for usage put in. The extra chunk would break `chunk.choices[0]`."""

    def show(self, frame: BodyFrame, value: object) -> bytes:
        event = mapping(value)
        if "usage" not in event or event.get("error") or frame.raw == frame.data:
            return frame.raw
        if event["usage"] is None:
            return _NULL_USAGE.sub(b"", frame.raw)
        return frame.raw if event.get("choices") else b""


class ResponsesReader(Reader):
    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self._open: dict[int | None, ToolCall] = {}  # by the index of their items

    def take(self, event: Json, name: str) -> None:
        kind = text(event.get("type")) or name
        response = mapping(event.get("response")) or event
        self.model = text(response.get("model")) or self.model
        self.response_id = text(response.get("id")) or self.response_id
        self.created = self.created or count(response, "created_at") or 0
        if response.get("usage"):
            self.usage = usage_of(response) or self.usage
        self._take_content(kind, event, response)
        self.may_end = kind.endswith(".done")
        if response.get("status") == "incomplete":
            self.note_reason(mapping(response.get("incomplete_details")).get("reason") or "incomplete")
        elif response.get("status") == "completed" or kind == "response.completed":
            self.note_reason("tool_calls" if self.calls else "stop")
        if kind == "response.failed" or response.get("status") == "failed":
            self.fault = fault(response.get("error") or "The response failed.")
        elif kind in ("response.completed", "response.incomplete"):
            self.started = self.complete = True
        elif kind.endswith((".delta", ".done", ".partial_image")):
            self.started = True

    def _take_content(self, kind: str, event: Json, response: Json) -> None:
        self.answered = self.answered or kind.startswith("response.") or isinstance(response.get("output"), list)
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.note_text(event.get("delta"))
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            self.note_aside(event.get("delta"))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._take_item(mapping(event.get("item")), count(event, "output_index"))
        elif kind.endswith(("_arguments.delta", "_input.delta")):
            if call := self._open.get(count(event, "output_index")):
                call.arguments += text(event.get("delta")) or ""
        elif items := mappings(response.get("output")):
            self._take_output(items)

    def _take_item(self, item: Json, index: int | None) -> ToolCall | None:
        """Note the call that an item is, if it is one. A stream gives the same item up to three times."""
        if (found := call_in(item)) is None:
            return None
        call = self._open.get(index)
        if call is None or call.id != found.id:  # the final output may number the items otherwise
            earlier = (one for one in self._open.values() if found.id and one.id == found.id)
            call = next((one for one in earlier if (one.name, one.arguments) == (found.name, found.arguments)), None)
        if call is None:
            kind = item["type"].removesuffix("_call")
            hosted = kind in _HOSTED and not is_run_by_the_agent(kind, item)
            call = (self.note_hosted_call if hosted else self.note_call)(found.id, found.name)
        call.name, call.arguments = self.names.get(found.name, found.name), found.arguments or call.arguments
        call.member = found.member
        self._open[index] = call
        return call

    def _take_output(self, items: list[Json]) -> None:
        parts = message_parts(items)
        self.refused = any(part.get("type") == "refusal" for part in parts)
        if not self.pieces:
            for part in parts:
                self.note_text(part.get("text") or part.get("refusal"))
        if not self.asides:
            for item in items:
                if item.get("type") == "reasoning":
                    self.note_aside(text_of([*mappings(item.get("summary")), *mappings(item.get("content"))]))
        # OpenAI wants its reasoning back with the call that followed it.
        reasoned = any(item.get("encrypted_content") for item in items)
        begin = 0
        for index, item in enumerate(items):
            if (call := self._take_item(item, index)) and reasoned and item["type"] == "function_call":
                call.state, begin = items[begin : index + 1], index + 1


def message_parts(items: list[Json]) -> list[Json]:
    """The parts of all the messages among the items of a response."""
    return [part for item in items if item.get("type") == "message" for part in mappings(item.get("content"))]
