"""Repairs a reply from a host or a model that departs from OpenAI's own."""

from __future__ import annotations

from typing import Any

from rolecast.providers import memory
from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import Json, count, mapping, mappings, text
from rolecast.providers.openai.replies import text_in
from rolecast.providers.repairs import Repairer, TextRepair


class ChatRepairer(Repairer):
    """Gives the agent its content as a string, and keeps the `reasoning_content` that it would not send back."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._texts: dict[int, TextRepair] = {}  # by choice, as the others below
        self._reasoning: dict[int, list[str]] = {}
        self._first_ids: dict[int, tuple[str, str]] = {}  # the host's id for the first call, and the agent's

    def repair(self, event: Json) -> list[Json] | None:
        choices = enumerate(mappings(event.get("choices")))
        changed = [self._repair_choice(choice, count(choice, "index") or position) for position, choice in choices]
        return [event] if any(changed) else None

    def rest(self) -> list[Json]:
        held = {index: repair.feed("", last=True) for index, repair in self._texts.items()}
        choices = [{"index": index, "delta": {"content": piece}} for index, piece in held.items() if piece]
        return [{"object": "chat.completion.chunk", "choices": choices}] if choices else []

    def _repair_choice(self, choice: Json, index: int) -> bool:
        holder = "message" if "message" in choice else "delta"
        said = mapping(choice.get(holder))
        content = said.get("content")
        repair = self._texts.get(index) or self._texts.setdefault(index, TextRepair(self.repairs))
        shown = repair.feed(text_in(content), last=holder == "message" or bool(choice.get("finish_reason")))
        changed = shown != ("" if content is None else content)
        if changed:
            said = choice[holder] = said | {"content": shown}
        return self._keep_reasoning(said, index) or changed

    def _keep_reasoning(self, said: Json, index: int) -> bool:
        """Store the reasoning so far under a new id for the first tool call. Returns whether an id changed."""
        if isinstance(piece := said.get("reasoning_content"), str):
            self._reasoning.setdefault(index, []).append(piece)
        calls = mappings(said.get("tool_calls"))
        if not calls or index not in self._reasoning or not (own_id := text(calls[0].get("id"))):
            return False
        if index not in self._first_ids:
            call = ToolCall(own_id, "", state={"reasoning_content": "".join(self._reasoning[index])})
            self._first_ids[index] = own_id, memory.remember(call, self.model, [self.sent, index])
        first_id, new_id = self._first_ids[index]
        if own_id == first_id:
            calls[0]["id"] = new_id
        return own_id == first_id


class ResponsesRepairer(Repairer):
    """Takes the fence from around JSON. A stream gives each text in pieces, and then whole in one event or more."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._text = TextRepair(self.repairs)
        self._last_piece: Json = {}

    def repair(self, event: Json) -> list[Json] | None:
        if not self.repairs.bare_json:
            return None
        if event.get("type") == "response.output_text.delta":
            self._last_piece = event
            return [event | {"delta": self._text.feed(text(event.get("delta")) or "")}]
        items = [mapping(event.get("item")), *mappings(mapping(event.get("response", event)).get("output"))]
        parts = [event, mapping(event.get("part")), *(part for item in items for part in mappings(item.get("content")))]
        wholes = [part for part in parts if part.get("type") in ("output_text", "response.output_text.done")]
        for part in wholes:
            part["text"] = TextRepair(self.repairs).feed(text(part.get("text")) or "", last=True)
        return [*self.rest(), event] if wholes else None

    def rest(self) -> list[Json]:
        held, self._text = self._text.feed("", last=True), TextRepair(self.repairs)
        return [self._last_piece | {"delta": held}] if held else []
