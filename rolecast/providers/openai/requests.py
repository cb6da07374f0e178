"""Reads the body of a request in one of OpenAI's formats into a conversation."""

from __future__ import annotations

from rolecast.providers.conversation import (
    PDF,
    Conversation,
    Media,
    Output,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
    as_arguments,
)
from rolecast.providers.fields import Json, count, mapping, mappings, text, without_none

# In both formats, under the same names.
SETTINGS = (
    "temperature",
    "top_p",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
)
CHAT_SETTINGS = (*SETTINGS, "seed", "frequency_penalty", "presence_penalty", "logit_bias", "verbosity", "prediction")
ENCRYPTED_REASONING = "reasoning.encrypted_content"

_CHAT_HANDLED = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "stop", "stream_options", "n", "modalities"),
)
_RESPONSES_HANDLED = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"),
    *("max_output_tokens", "include", "stream_options", "truncation"),
)
_NO_ARGUMENTS: Json = {"type": "object", "properties": {}}
_RUN_BY_THE_AGENT = ("function", "custom", "computer", "local_shell", "apply_patch")


def read_chat(body: Json) -> Conversation:
    conversation = Conversation(effort=text(body.get("reasoning_effort")))
    conversation.take_settings(body, (*CHAT_SETTINGS, "top_k"), _CHAT_HANDLED)
    if body.get("n") not in (None, 1):
        conversation.foreign.append("the parameter n, for more than one reply")
    if body.get("modalities") not in (None, ["text"]):
        conversation.foreign.append("modalities other than text")
    conversation.take_limits(count(body, "max_completion_tokens", "max_tokens") or None, body.get("stop"))
    _take_output(conversation, mapping(body.get("response_format")))
    take_tools(conversation, body)
    for message in mappings(body.get("messages")):
        conversation.add(read_message(message, conversation))
    return conversation


def read_responses(body: Json) -> Conversation:
    reasoning, wanted = mapping(body.get("reasoning")), mapping(body.get("text"))
    conversation = Conversation(effort=text(reasoning.get("effort")))
    conversation.take_settings(body, SETTINGS, _RESPONSES_HANDLED)
    included = body.get("include") or []
    for part in included if isinstance(included, list) else [included]:
        if part != ENCRYPTED_REASONING:
            conversation.foreign.append(f"{part} in include")
    conversation.take_hints("reasoning", reasoning, "effort")
    conversation.take_hints("text", wanted, "format", "verbosity")
    if body.get("truncation") == "auto":
        conversation.hints.append("truncation")
    conversation.take_limits(count(body, "max_output_tokens") or None)
    if wanted.get("verbosity"):
        conversation.settings["verbosity"] = wanted["verbosity"]
    _take_output(conversation, mapping(wanted.get("format")))
    take_tools(conversation, body)
    if instructions := text(body.get("instructions")):
        conversation.add(Turn("system", [instructions]))
    if given := text(body.get("input")):
        conversation.add(Turn("user", [given]))
    for item in mappings(body.get("input")):
        if turn := _read_item(item, conversation):
            conversation.add(turn)
    return conversation


def read_completions(body: Json) -> Conversation:
    """A bare prompt becomes a message from the user."""
    conversation = Conversation()
    conversation.take_settings(body, CHAT_SETTINGS, ("prompt", "max_tokens", "stop", "stream_options"))
    conversation.take_limits(count(body, "max_tokens"), body.get("stop"))
    given = body.get("prompt")
    for prompt in filter(None, map(text, given if isinstance(given, list) else [given])):
        conversation.add(Turn("user", [prompt]))
    return conversation


def read_tools(body: Json) -> list[Tool]:
    """Every tool on offer, with those in namespaces, those added by an input item, and the legacy `functions`."""
    given = mappings(body.get("tools")) + mappings(body.get("functions"))
    for item in mappings(body.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            given += mappings(item.get("tools"))
    if body.get("web_search_options") is not None:
        given.append({"type": "web_search"})
    inner = (mappings(tool.get("tools")) if tool.get("type") == "namespace" else [tool] for tool in given)
    return [_read_tool(tool) for tools in inner for tool in tools]


def _read_tool(tool: Json) -> Tool:
    kind = str(tool.get("type") or "function").replace("computer_use_preview", "computer")
    fields = mapping(tool.get(kind)) or tool
    name = text(fields.get("name")) or text(fields.get("server_label")) or kind
    schema = mapping(fields.get("parameters")) or (_NO_ARGUMENTS if kind == "function" else {})
    hosted = not is_run_by_the_agent(kind, tool)
    return Tool(name, text(fields.get("description")), schema, fields.get("strict") is True, kind, hosted)


def is_run_by_the_agent(kind: str, fields: Json) -> bool:
    """Whether the agent runs a tool of this kind, and not OpenAI. `fields` are those of the tool or of its call."""
    if kind == "shell":
        return not str(mapping(fields.get("environment")).get("type")).startswith("container")
    return kind in _RUN_BY_THE_AGENT or fields.get("execution") == "client"


def take_tools(conversation: Conversation, body: Json) -> None:
    """Set the conversation's tools, and how the model may use them."""
    conversation.tools = read_tools(body)
    for tool in mappings(body.get("tools")):
        if tool.get("type") == "namespace":
            conversation.foreign.append("a tool of the type namespace")
        fields = mapping(tool.get("function")) or tool
        conversation.take_hints("tools", fields, "type", "name", "description", "parameters", "strict")
    chosen = body.get("tool_choice")
    if isinstance(chosen, dict) and chosen.get("type") == "function":
        conversation.forced_tool = text((mapping(chosen.get("function")) or chosen).get("name"))
        conversation.tool_choice = "required"
    elif isinstance(chosen, dict):
        conversation.foreign.append(f"a tool_choice of the type {chosen.get('type')}")
    elif chosen in (None, "auto", "none", "required"):
        conversation.tool_choice = chosen
    else:
        conversation.foreign.append(f"the tool_choice {chosen}")
    conversation.parallel_calls = body.get("parallel_tool_calls") is not False


def _take_output(conversation: Conversation, wanted: Json) -> None:
    kind = wanted.get("type", "text")
    if kind == "json_schema":
        fields = mapping(wanted.get("json_schema")) or wanted
        schema = without_none(description=text(fields.get("description"))) | mapping(fields.get("schema"))
        conversation.output = Output(schema, text(fields.get("name")) or "reply", fields.get("strict") is True)
    elif kind == "json_object":
        conversation.output = Output()
    elif kind != "text":
        conversation.foreign.append(f"a reply format of the type {kind}")


def read_message(message: Json, conversation: Conversation) -> Turn:
    """One message of Chat Completions."""
    role = message.get("role")
    conversation.foreign += [f"a message with {name}" for name in ("function_call", "audio") if message.get(name)]
    content = _read_content(message.get("content") or message.get("refusal"), conversation)
    if role == "tool":
        return Turn("user", results=[ToolResult(str(message.get("tool_call_id")), content)])
    if message.get("name"):
        conversation.hints.append("the name of a message's author")
    if role in ("system", "developer"):
        return Turn("system", content)
    if role != "assistant":
        if role != "user":
            conversation.foreign.append(f"a message with the role {role}")
        if role == "function":  # the legacy form of a result, which names the function and no call
            return Turn("user", results=[ToolResult("", content)])
        return Turn("user", content)
    turn = Turn("assistant", content)
    for call in mappings(message.get("tool_calls")):
        if not mapping(call.get("function")):
            conversation.foreign.append(f"a tool call of the type {call.get('type')}")
        turn.calls.append(ToolCall(str(call.get("id")), *name_and_arguments(call)))
    if legacy := mapping(message.get("function_call")):
        turn.calls.append(ToolCall("", *name_and_arguments(legacy)))
    return turn


def name_and_arguments(call: Json) -> tuple[str, str]:
    """Of a tool call in Chat Completions, or of one streamed piece of it. A custom tool has `input` for arguments."""
    fields = mapping(call.get("function")) or mapping(call.get("custom")) or call
    return text(fields.get("name")) or "", as_arguments(fields.get("arguments") or fields.get("input"))


def call_in(item: Json) -> ToolCall | None:
    """The tool call that an item of the Responses API is, if it is one. A built-in tool is named by its kind."""
    kind = text(item.get("type")) or ""
    if not kind.endswith("_call") and kind != "mcp_approval_request":
        return None
    given = next(filter(None, map(item.get, ("arguments", "input", "action", "operation"))), None)
    if given is None:
        given = {name: item[name] for name in ("actions", "code", "queries") if item.get(name)}
    name = text(item.get("name")) or kind.removesuffix("_call")
    call = ToolCall(text(item.get("call_id")) or text(item.get("id")) or "", name, as_arguments(given))
    if server := text(item.get("server_label")):
        call.name, call.member = server, name
    return call


def _read_item(item: Json, conversation: Conversation) -> Turn | None:
    kind = str(item.get("type") or ("message" if "role" in item else "item_reference"))
    if kind == "message":
        role = item.get("role")
        return Turn(
            role if role in ("user", "assistant") else "system", _read_content(item.get("content"), conversation)
        )
    if kind == "reasoning":
        conversation.hints.append("the reasoning of another model")
    elif kind not in ("function_call", "function_call_output"):
        conversation.foreign.append(f"an input item of the type {kind}")
    if kind.endswith("_call_output"):
        return Turn(
            "user", results=[ToolResult(str(item.get("call_id")), _read_content(item.get("output"), conversation))]
        )
    call = call_in(item)
    return Turn("assistant", calls=[call]) if call else None


def _read_content(content: object, conversation: Conversation) -> list[str | Media]:
    if isinstance(content, str):
        return [content]
    parts = content if isinstance(content, list) else [content] if content else []
    return [_read_part(part, conversation) for part in parts]


def _read_part(part: object, conversation: Conversation) -> str | Media:
    if isinstance(part, str):
        return part
    part = mapping(part)
    kind = part.get("type")
    conversation.hints += [hint for hint in ("cache_control", "prompt_cache_breakpoint") if part.get(hint)]
    if kind in ("text", "input_text", "output_text", "refusal"):
        return text(part.get("text")) or text(part.get("refusal")) or ""
    fields = mapping(part.get("image_url")) or mapping(part.get("file")) or part
    if fields.get("file_id"):
        return conversation.unread("a file that is kept at OpenAI (file_id)")
    if kind in ("image_url", "input_image") and (url := text(fields.get("url")) or text(fields.get("image_url"))):
        return Media.at("image", url, text(fields.get("detail")))
    if kind in ("file", "input_file"):
        if url := text(fields.get("file_url")):
            return Media("pdf", url=url)
        media = Media.at("pdf", text(fields.get("file_data")) or "")
        return media if media.media_type == PDF else conversation.unread("a file that is not a PDF")
    return conversation.unread(f"content of the type {kind}")
