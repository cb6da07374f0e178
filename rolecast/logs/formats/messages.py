"""From the loose requests and replies that tracing services keep to a `LoggedCall`.

A service stores whatever its SDK was handed: a provider's own body, a bare list of messages, or LangChain's messages.
The last are rewritten here as Chat Completions has them, and `providers` reads the rest.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from rolecast.core.calls import Usage
from rolecast.logs.formats.span import count, first, is_cut_json, name, table, unquoted
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Conversation, Json, ModelReply, mapping, mappings, profile_of, read_reply, read_request

# The parameters that shape a reply. Logs keep them among others that are the SDK's own, and that no provider takes.
_PARAMETERS = (
    *("temperature", "top_p", "stop", "seed", "frequency_penalty", "presence_penalty", "previous_response_id"),
    *("max_tokens", "max_completion_tokens", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
)
_OPTIONS = ("extra_headers", "extra_query", "timeout", "langsmith_extra", "num_retries")  # of the SDK's own
_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_PROVIDERS = {"gcp.gemini": "gemini", "gcp.gen_ai": "gemini", "google": "gemini", "google_genai": "gemini"}
_REPEATED = ("tool_use", "tool_call", "function_call", "reasoning")  # LangChain keeps these beside a message's text
_BODY_KEYS = ("messages", "contents", "input")
_RESPONSE_START = re.compile(r'.{0,200}?("role"|"(choices|candidates)": ?\[ ?\{|"id": ?"(chatcmpl-|resp_|msg_))', re.S)
# What `json.dumps(..., default=str)` makes of an SDK's object.
_PYTHON_OBJECT = re.compile(r"\w*(Completion|Response|Message)\(\w+=")


def logged_call(
    asked: Any,
    answered: Any,
    parameters: Mapping[str, Any],
    *,
    model: str = "",
    provider: str = "",
    address: str = "",
    usage: Usage | None = None,
    latency_s: float = 0.0,
    failed: bool = False,
) -> LoggedCall:
    """One call. `asked` is a request or its messages, and `parameters` and `model` fill in what that lacks."""
    request = _request(unquoted(asked), parameters)
    request.model = request.model or name(parameters, "model", "model_name") or model or None
    reply = _reply(unquoted(answered), answered)
    if reply is None and request.output and (parsed := table(answered)):  # the log has the JSON that was asked for
        reply = ModelReply(json.dumps(parsed, ensure_ascii=False))
    if reply is not None and usage is not None and reply.usage is None:
        reply = replace(reply, usage=usage)
    used = reply.usage if reply else None
    if used and used.cache_read_tokens + used.cache_write_tokens and "cache_control" not in request.hints:
        # Most logs leave out Claude's cache markers. Without them, a replay would overstate today's cost.
        request.hints += ["cache_control"] * (profile_of(request.model or "").maker == "anthropic")
    host = urlsplit(address).netloc.rpartition("@")[2] if "//" in address else address
    call = LoggedCall(request, reply, _PROVIDERS.get(provider.lower(), provider.lower()), host, latency_s=latency_s)
    if failed or (reply is not None and reply.fault is not None):
        call.gap = "failed"
    elif is_cut_json(asked) or (is_cut_json(answered) and _RESPONSE_START.match(answered)):
        call.gap = "cut"
    elif not any(turn.content or turn.results for turn in request.turns):
        call.gap = "content"
    elif reply is None:
        call.gap = "reply"
    return call


def tokens(counts: Mapping[str, Any]) -> Usage | None:
    """Counts under the names of OpenAI, LangChain or Anthropic. Only Anthropic's input leaves out cached tokens."""
    given, made = first(counts, "prompt_tokens", "input_tokens"), first(counts, "completion_tokens", "output_tokens")
    details = table(first(counts, "prompt_tokens_details", "input_tokens_details", "input_token_details"))
    read = count(first(details, "cached_tokens", "cache_read"))
    written = count(first(details, "cache_write_tokens", "cache_creation"))
    if not details and "prompt_tokens" not in counts:
        read, written = count(counts.get("cache_read_input_tokens")), count(counts.get("cache_creation_input_tokens"))
        given = count(given) + read + written
    return Usage(count(given), count(made), read, written) if count(given) else None


def chat_call(call_id: Any, tool: Any, arguments: Any) -> Json:
    """A tool call as Chat Completions has it."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return {"id": str(call_id or ""), "type": "function", "function": {"name": tool, "arguments": text}}


def chat_message(role: Any, content: Any, calls: list[Json], answers: Any = None) -> Json:
    """A message as Chat Completions has it. A tool's result `answers` the call with that id."""
    rest = {"tool_calls": calls, "tool_call_id": answers}
    return {"role": role, "content": content} | {key: value for key, value in rest.items() if value}


def chat_tool(tool: Json) -> Json:
    """A tool's definition, in any provider's form, as Chat Completions has it. A hosted tool stays as it is."""
    if "function" in tool or tool.get("type", "function") not in ("function", "custom"):
        return tool
    schema = unquoted(first(tool, "parameters", "input_schema", "inputSchema"))
    described = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
    return {"type": "function", "function": described | ({"parameters": schema} if schema else {})}


def _request(asked: Any, parameters: Mapping[str, Any]) -> Conversation:
    given = asked if isinstance(asked, dict) else {"messages": asked}
    body = {key: value for key, value in given.items() if key not in _OPTIONS}
    if isinstance(text := body.get("messages"), str):
        body["messages"] = [{"role": "user", "content": text}] if text and not is_cut_json(text) else []
    messages = body.get("messages")
    if isinstance(messages, list) and len(messages) == 1 and isinstance(messages[0], list):  # LangChain's batch of one
        messages = messages[0]
    if not (messages or first(body, *_BODY_KEYS)):
        return Conversation()
    more = {key: unquoted(parameters[key]) for key in _PARAMETERS if parameters.get(key) not in (None, "", [])}
    if isinstance(messages, list):
        # The Responses API has items with no role among its messages, and takes them as `input`.
        turns = [_chat_message(message) for message in mappings(messages)]
        del body["messages"]
        body["messages" if all("role" in turn for turn in turns) else "input"] = turns
    body = {key: value for key, value in body.items() if value is not None}
    request = read_request(more | body)
    if request.foreign and "tools" in more:  # the tools were logged in another form than the messages
        other = read_request(more | {"tools": [chat_tool(tool) for tool in mappings(more["tools"])]} | body)
        request = request if other.foreign else other
    if limit := count(parameters.get("max_output_tokens")):
        request.settings.setdefault("limit", limit)
    request.effort = request.effort or _effort(parameters)
    if isinstance(messages, list) and any(isinstance(each, str) for each in messages):
        request.foreign.append("a message that was logged as text and not as JSON")
    return request


def _effort(parameters: Mapping[str, Any]) -> str | None:
    """How much the model was asked to reason, in the words of any API. The messages may be in another API's form."""
    claudes = {key: table(parameters.get(key)) for key in ("thinking", "output_config")}
    return (
        name(parameters, "reasoning_effort")
        or name(table(parameters.get("reasoning")), "effort")
        or (read_request(claudes, "messages").effort if any(claudes.values()) else None)
    )


def _reply(answered: Any, as_logged: Any) -> ModelReply | None:
    """`as_logged` may be a response or only the reply's text, and such a text may be JSON with a response's keys."""
    reply = _response(answered)
    if not isinstance(as_logged, str) or as_logged in ("", "{}") or _PYTHON_OBJECT.match(as_logged):
        return reply
    fields = mapping(answered)
    has_more_than_output = isinstance(fields.get("output"), str) and fields.keys() - {"output", "usage_metadata"}
    is_response = reply and (str(reply) or reply.finish_reason or reply.fault or '"assistant"' in as_logged)
    if is_response and not has_more_than_output:
        return reply
    return read_reply({"role": "assistant", "content": as_logged})


def _response(answered: Any) -> ModelReply | None:
    match answered:
        case {"generations": [[{"message": message}, *_], *_] | [{"message": message}, *_]}:
            reply = read_reply(_chat_message(mapping(message)))
            fields = mapping(mapping(message).get("kwargs", message))
            return reply and replace(reply, usage=tokens(table(fields.get("usage_metadata"))))
        case {"generations": [[{"text": str(text)}, *_], *_]} | {"output": str(text)}:
            return read_reply({"role": "assistant", "content": text})
        case {"output": dict(inner)} if "message" not in inner:
            return _response(inner)
        case {"role": _} | {"lc": 1} | {"type": "ai"}:
            return read_reply(_chat_message(answered))
        case [{"role": "assistant", "content": str() | None} as message]:
            return read_reply(_chat_message(message))
    return read_reply(answered) if answered else None


def _chat_message(message: Json) -> Json:
    """LangChain's message as Chat Completions has it. A provider's own comes back as it is."""
    if message.get("lc") == 1:
        kind = str((message.get("id") or [""])[-1]).removesuffix("Chunk").removesuffix("Message").lower()
        message = {"role": kind, **mapping(message.get("kwargs"))}
    elif "data" in message and "role" not in message:
        message = {"type": message.get("type"), **mapping(message["data"])}
    role = name(message, "role", "type")
    calls = mappings(message.get("tool_calls") or mapping(message.get("additional_kwargs")).get("tool_calls"))
    is_own = "role" in message and role not in _ROLES and all("function" in call for call in calls)
    if (is_own and not message.keys() & {"additional_kwargs", "response_metadata"} and message.get("type") != role) or (
        role not in (*_ROLES, "user", "assistant", "system", "developer", "tool") or "parts" in message
    ):
        return message
    content = message.get("content")
    if isinstance(content, list):
        content = [part for part in content if mapping(part).get("type") not in _REPEATED]
    calls = [
        call if "function" in call else chat_call(call.get("id"), call.get("name"), call.get("args")) for call in calls
    ]
    return chat_message(_ROLES.get(role, role), content, calls, message.get("tool_call_id"))
