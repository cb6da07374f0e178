"""Reads replies in Gemini's formats, whole or streamed."""

from __future__ import annotations

from typing import Any

from rolecast.core.calls import Usage
from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import Json, count, dump, mapping, mappings, text, text_of, tier, tokens, without_none
from rolecast.providers.reader import Reader, fault


def _extra(inputs: object, outputs: object) -> str | None:
    """From a reply's tokens by modality. Pictures and video that are read cost what text does."""
    read, written = ({str(part.get("modality")).lower() for part in mappings(parts)} for parts in (inputs, outputs))
    return "audio" if "audio" in read | written else "generated images" if written & {"image", "video"} else None


def _billed_searches(queries: int, model: str | None) -> int:
    """Before Gemini 3 the fee is for a prompt, however many queries it led to."""
    return min(queries, 1) if (model or "").startswith(("gemini-1", "gemini-2")) else queries


class ContentsReader(Reader):
    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self._queries: set[str] = set()

    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("modelVersion")) or self.model
        self.response_id = text(event.get("responseId")) or self.response_id
        for position, candidate in enumerate(mappings(event.get("candidates"))):
            self._follow(candidate, count(candidate, "index") or position)
        if mapping(event.get("promptFeedback")).get("blockReason"):
            self.note_reason("content_filter")
            self.started = self.finished = self.answered = True
        counts = mapping(event.get("usageMetadata"))
        if (prompt := count(counts, "promptTokenCount")) is not None:  # running totals, so the last one stands
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "toolUsePromptTokenCount"),
                output_tokens=tokens(counts, "candidatesTokenCount") + tokens(counts, "thoughtsTokenCount"),
                reasoning_tokens=tokens(counts, "thoughtsTokenCount"),
                cache_read_tokens=tokens(counts, "cachedContentTokenCount"),
                service_tier=tier(counts.get("serviceTier") or counts.get("trafficType")),
                web_searches=_billed_searches(len(self._queries), self.model),
                extra=_extra(counts.get("promptTokensDetails"), counts.get("candidatesTokensDetails")),
            )

    def _follow(self, candidate: Json, index: int) -> None:
        self.answered = True
        for part in mappings(mapping(candidate.get("content")).get("parts")):
            self.started = self.may_end = True
            if function := mapping(part.get("functionCall") or part.get("function_call")):
                self._take_call(function, part.get("thoughtSignature"))
            elif code := part.get("executableCode"):
                self.note_hosted_call("", "code_execution", code)
            elif index or part.get("thought"):
                self.note_aside(part.get("text"), index)
            else:
                self.note_text(part.get("text"))
        if isinstance(queries := mapping(candidate.get("groundingMetadata")).get("webSearchQueries"), list):
            self._queries.update(filter(None, map(text, queries)))
        if reason := candidate.get("finishReason"):
            self.note_reason("tool_calls" if reason == "STOP" and self.calls else reason)
            if self.fault is None:
                self.started = self.finished = True

    def _take_call(self, function: Json, signature: object) -> None:
        if function.get("name") or not self.calls:
            call = self.note_call("", function.get("name"), dump(function.get("args") or {}))
            call.state = without_none(id=function.get("id"), signature=signature) or None
        # Vertex can stream arguments in pieces, each with its path. A nested path is kept whole, as the key.
        for piece in mappings(function.get("partialArgs")):
            arguments, path = self.calls[-1].parsed(), str(piece.get("jsonPath")).removeprefix("$.")
            if isinstance(more := piece.get("stringValue"), str):
                arguments[path] = f"{arguments.get(path, '')}{more}"
            else:
                arguments[path] = piece.get("numberValue", piece.get("boolValue"))
            self.calls[-1].arguments = dump(arguments)


class InteractionsReader(Reader):
    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self._open: dict[int | None, ToolCall] = {}  # the calls that may grow, by the index of their steps

    def take(self, event: Json, name: str) -> None:
        kind = event.get("event_type") or name
        if kind in ("step.delta", "step.stop"):
            self.started = True
        interaction = mapping(event.get("interaction")) or event
        self.model = text(interaction.get("model")) or self.model
        self.response_id = text(interaction.get("id")) or self.response_id
        self._take_content(event, interaction)
        self.may_end = kind == "step.stop"
        if interaction.get("status") not in ("in_progress", "queued", "failed"):
            self.note_reason(interaction.get("status"))
        counts = mapping(interaction.get("usage"))
        grounding = mappings(counts.get("grounding_tool_count"))
        queries = sum(tokens(tool, "count") for tool in grounding if tool.get("type") == "google_search")
        if (prompt := count(counts, "total_input_tokens")) is not None:
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "total_tool_use_tokens"),
                output_tokens=tokens(counts, "total_output_tokens") + tokens(counts, "total_thought_tokens"),
                reasoning_tokens=tokens(counts, "total_thought_tokens"),
                cache_read_tokens=tokens(counts, "total_cached_tokens"),
                service_tier=tier(interaction.get("service_tier")),
                web_searches=_billed_searches(queries, self.model),
                extra=_extra(counts.get("input_tokens_by_modality"), counts.get("output_tokens_by_modality")),
            )
        if interaction.get("status") == "failed":
            errors = mappings(interaction.get("errors"))
            self.fault = fault(errors[0] if errors else interaction.get("error") or "The interaction failed.")
        elif kind == "interaction.completed":
            self.started = self.complete = True

    def _take_content(self, event: Json, interaction: Json) -> None:
        index, delta = count(event, "index"), mapping(event.get("delta"))
        steps = mappings(interaction.get("steps") or interaction.get("outputs"))
        self.answered = self.answered or bool(delta or steps or "step" in event or "steps" in interaction)
        if delta.get("type") == "arguments_delta":
            if call := self._open.get(index):
                call.arguments += text(delta.get("arguments")) or ""
            return
        streamed_text = bool(self.pieces)
        for step in steps or mappings([delta or event.get("step")]):
            kind = str(step.get("type"))
            if kind in ("text", "model_output") and not (steps and streamed_text):
                self.note_text(step.get("text") or text_of(step.get("content"), ""))
            elif kind.startswith("thought"):
                self.note_aside(text_of(step.get("summary") or [step.get("content")], ""))
            elif kind.endswith("_call") and not self._was_streamed(step):
                note = self.note_call if kind == "function_call" else self.note_hosted_call
                call = note(
                    step.get("id"),
                    step.get("server_name") or step.get("name") or kind.removesuffix("_call"),
                    step.get("arguments"),
                )
                if not steps:
                    self._open[index] = call

    def _was_streamed(self, step: Json) -> bool:
        """The last event may repeat the calls that came before it."""
        return any(call.id == step.get("id") for call in self._open.values())
