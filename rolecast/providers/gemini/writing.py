"""Writes a conversation as a generateContent request."""

from __future__ import annotations

from urllib.parse import urlsplit

from rolecast.providers import memory
from rolecast.providers.conversation import PDF, Conversation, Media, ToolCall, Turn
from rolecast.providers.draft import Draft
from rolecast.providers.fields import Json, mapping, text, without_none
from rolecast.providers.gemini.editing import ContentsEditor
from rolecast.providers.writing import alternating, ask_to_continue, write_settings

_PATHS = {**ContentsEditor.paths, "stop": ("generationConfig", "stopSequences")}
_MODES = {"none": "NONE", "required": "ANY"}
_MOST_STOPS = 5
_IMAGE_TYPES = {"png": "image/png", "webp": "image/webp", "gif": "image/gif"}


def write(conversation: Conversation, draft: Draft) -> None:
    system, turns = alternating(conversation, draft)
    ask_to_continue(turns, draft)
    calls: dict[str, ToolCall] = {}
    draft.body["contents"] = [_content(turn, calls, draft) for turn in turns]
    if system:
        draft.body["systemInstruction"] = {"parts": [{"text": system}]}
    write_settings(conversation, draft, _PATHS)
    if len(stops := draft.get(_PATHS["stop"]) or ()) > _MOST_STOPS:
        draft.set(_PATHS["stop"], stops[:_MOST_STOPS])
        draft.note(f"kept the first {_MOST_STOPS} stop sequences, the most that {draft.model} takes")
    if conversation.tools:
        _write_tools(conversation, draft)
    if output := conversation.output:
        if conversation.tools and not draft.profile.schema_with_tools:
            draft.reminders.append(output.in_words())
            draft.note(f"asked for JSON in the system prompt, as {draft.model} refuses a format beside tools")
        else:
            draft.set(("generationConfig", "responseMimeType"), "application/json")
            draft.set(("generationConfig", "responseJsonSchema"), output.schema or None)


def _write_tools(conversation: Conversation, draft: Draft) -> None:
    # `parameters` takes only a subset of OpenAPI, with no references. This field takes JSON Schema as it is.
    declared = [
        without_none(name=tool.name, description=tool.description, parametersJsonSchema=tool.schema)
        for tool in conversation.tools
    ]
    draft.body["tools"] = [{"functionDeclarations": declared}]
    if mode := _MODES.get(conversation.tool_choice or ""):
        allowed = [conversation.forced_tool] if conversation.forced_tool else None
        draft.set(("toolConfig", "functionCallingConfig"), without_none(mode=mode, allowedFunctionNames=allowed))
    if any(tool.strict for tool in conversation.tools):
        draft.note_dropped("the strict of a tool")
    if not conversation.parallel_calls:
        draft.note_dropped("the limit of one tool call at a time (parallel_tool_calls)")


def _content(turn: Turn, calls: dict[str, ToolCall], draft: Draft) -> Json:
    """`calls` are those of the model's last turn, by the agent's ids, as a result is matched by name and order."""
    order = {call_id: position for position, call_id in enumerate(calls)}
    if any(result.call_id not in order for result in turn.results):
        raise draft.refusal("a tool's result that follows no call of that tool")
    parts: list[Json] = []
    for result in sorted(turn.results, key=lambda result: order[result.call_id]):
        call = calls[result.call_id]
        response = {"error" if result.failed else "output": result.text}
        parts.append({"functionResponse": without_none(id=_own_id(call), name=call.name, response=response)})
    parts += [_part(media, draft) for result in turn.results for media in result.media]
    parts += [_part(part, draft) for part in turn.content]
    calls.clear()
    for known in turn.calls:
        call = calls[known.id] = memory.recall(known, draft.model)
        function = without_none(id=_own_id(call), name=call.name, args=call.parsed())
        parts.append(without_none(functionCall=function, thoughtSignature=mapping(call.state).get("signature")))
    return {"role": "model" if turn.role == "assistant" else "user", "parts": parts}


def _own_id(call: ToolCall) -> str | None:
    """Only the models that give their calls ids take them back."""
    return text(mapping(call.state).get("id"))


def _part(part: str | Media, draft: Draft) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.detail not in (None, "auto"):
        draft.note_dropped("the detail of an image")
    if not part.url:
        return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
    suffix = urlsplit(part.url).path.rpartition(".")[2].lower()
    media_type = PDF if part.kind == "pdf" else _IMAGE_TYPES.get(suffix, "image/jpeg")
    return {"fileData": {"mimeType": media_type, "fileUri": part.url}}
