"""Fits a request in one of OpenAI's formats to a candidate."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rolecast.providers import memory, schemas
from rolecast.providers.caching import with_markers
from rolecast.providers.conversation import ToolCall
from rolecast.providers.draft import Draft, Path
from rolecast.providers.editor import QUOTE, Editor, top_level, with_system
from rolecast.providers.fields import Json, fingerprint, mapping, mappings, system_in, text
from rolecast.providers.openai.requests import ENCRYPTED_REASONING

_SAMPLERS = top_level("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty")
_LEAST_OUTPUT = 16  # of the Responses API
_SERVICE = top_level("prompt_cache_options", "prompt_cache_retention", "service_tier")
_CHAT_NAMES = {
    "reasoning_effort": "effort",
    "verbosity": "verbosity",
    "max_tokens": "limit",
    "max_completion_tokens": "limit",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class CompletionsEditor(Editor):
    paths = _SAMPLERS | {"limit": ("max_tokens",)}


class ChatEditor(Editor):
    paths = (
        _SAMPLERS
        | top_level("logprobs", "top_logprobs", "logit_bias", "verbosity", "prediction", "parallel_tool_calls")
        | top_level("store", "user")
        | {"effort": ("reasoning_effort",)}
        | _SERVICE
    )

    def system(self, draft: Draft) -> str:
        return system_in(draft.turns())

    def set_system(self, draft: Draft, template: str) -> None:
        draft.body["messages"] = with_system(draft.turns(), template.replace(QUOTE, self.system(draft)))

    def limit_path(self, draft: Draft) -> Path:
        # The old name is the one that every compatible server knows.
        newer = draft.body.get("max_completion_tokens") is not None or "max_tokens" in draft.profile.refuses
        return ("max_completion_tokens",) if newer else ("max_tokens",)

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        profile = draft.profile
        if not profile.responses_only_efforts.isdisjoint(profile.efforts):
            efforts = tuple(one for one in profile.efforts if one not in profile.responses_only_efforts)
            draft.profile = replace(profile, efforts=efforts)
        return super().set_effort(draft, effort)

    def fit(self, draft: Draft, thinking: bool) -> None:
        limit = draft.body.pop("max_tokens", None) if "max_tokens" in draft.profile.refuses else None
        if limit is not None and draft.body.get("max_completion_tokens") is None:
            draft.body["max_completion_tokens"] = limit
            draft.note(f"sent max_tokens as max_completion_tokens, which also counts the thinking of {draft.model}")
        if "max_completion_tokens" in draft.profile.refuses and (limit := draft.body.pop("max_completion_tokens", 0)):
            draft.body["max_tokens"] = limit
            draft.note(f"sent max_completion_tokens as max_tokens, the name that {draft.model} takes")
        super().fit(draft, thinking)
        _fit_for_gpt(draft, "messages", self.paths["effort"], ("response_format", "json_schema"))

    def finish(self, draft: Draft) -> None:
        profile = draft.profile
        _expect_fence(draft, ("response_format", "type"))
        is_other_host = profile.maker != "openai" and (draft.any_server or draft.translated)
        if is_other_host or profile.wants_reasoning or profile.content_chunks:
            draft.repairs.nonstandard = True
            _return_reasoning(draft)
        if profile.call_id_length:
            _shorten_call_ids(draft, profile.call_id_length)
        if profile.least_cached and draft.host == "openrouter.ai":  # other servers may refuse the markers
            _mark_for_caching(draft)


class ResponsesEditor(Editor):
    paths = (
        top_level("temperature", "top_p", "top_logprobs")
        | _SERVICE
        | {
            "limit": ("max_output_tokens",),
            "effort": ("reasoning", "effort"),
            "reasoning_context": ("reasoning", "context"),
            "reasoning_mode": ("reasoning", "mode"),
            "verbosity": ("text", "verbosity"),
        }
    )

    def merge(self, draft: Draft, params: Json) -> None:
        """The user could not know that rolecast would move a request here from Chat Completions."""
        moved = {name: setting for name, setting in _CHAT_NAMES.items() if draft.translated and name in params}
        for name, setting in moved.items():
            draft.set(self.paths[setting], params[name])
        draft.merge({name: value for name, value in params.items() if name not in moved})

    def system(self, draft: Draft) -> str:
        return "\n\n".join(filter(None, (text(draft.body.get("instructions")), system_in(draft.turns("input")))))

    def set_system(self, draft: Draft, template: str) -> None:
        body = draft.body
        if body.get("prompt"):
            raise draft.refusal("a stored prompt (prompt), whose system prompt is on the server")
        prompt = template.replace(QUOTE, self.system(draft))
        if system_in(draft.turns("input")):
            # It stays where the agent had it: previous_response_id carries the input on, but not the instructions.
            in_input = not body.get("instructions")
            body["input"] = with_system(draft.turns("input"), prompt if in_input else "")
            if in_input:
                return
        draft.set(("instructions",), prompt or None)

    def fit(self, draft: Draft, thinking: bool) -> None:
        super().fit(draft, thinking)
        _fit_for_gpt(draft, "input", self.paths["effort"], ("text", "format"))
        limit = draft.body.get("max_output_tokens")
        if isinstance(limit, int) and limit < _LEAST_OUTPUT and draft.profile.maker:
            draft.body["max_output_tokens"] = _LEAST_OUTPUT
            draft.note(f"raised max_output_tokens to {_LEAST_OUTPUT}, the least that the Responses API takes")
        if not draft.profile.efforts:
            _drop_reasoning(draft)

    def finish(self, draft: Draft) -> None:
        _expect_fence(draft, ("text", "format", "type"))


def _expect_fence(draft: Draft, type_at: Path) -> None:
    """A gateway may only ask Claude for JSON in words, and Claude may then put it in a Markdown fence."""
    if draft.profile.maker == "anthropic" and draft.get(type_at) in ("json_object", "json_schema"):
        draft.repairs.bare_json = True


def _fit_for_gpt(draft: Draft, turns_at: str, effort_at: Path, format_at: Path) -> None:
    """Fit what both formats have in common. The other arguments say where this format keeps each thing."""
    profile = draft.profile
    if profile.maker == "openai":
        _pin_no_effort(draft, effort_at)
        _fit_schemas(draft, format_at)
    if profile.longest_tool_name:
        _shorten_tool_names(draft, turns_at, profile.longest_tool_name)
    if "prompt_cache_breakpoint" in profile.refuses:
        _drop_breakpoints(draft, turns_at)


def _pin_no_effort(draft: Draft, path: Path) -> None:
    """Sampling is allowed only at the effort `none`, so a request that samples does not leave that to a default."""
    samples = "temperature" in draft.body or "top_p" in draft.body
    if samples and draft.profile.default_effort == "none" and not draft.get(path):
        draft.set(path, "none")


def _fit_schemas(draft: Draft, format_at: Path) -> None:
    def fitted(fields: Json, name: str, schema: Json) -> Json:
        """A schema that had to change is no longer one that strict mode can express."""
        schema = schemas.with_items(schema, draft)
        if schema == mapping(fields.get(name)):
            return fields
        return fields | {name: schema} | ({"strict": False} if fields.get("strict") else {})

    def fitted_tool(fields: Json) -> Json:
        return fitted(fields, "parameters", schemas.as_one_object(mapping(fields.get("parameters")), draft))

    if isinstance(tools := draft.body.get("tools"), list):
        draft.body["tools"] = [_with_function(tool, fitted_tool) for tool in tools]
    if wanted := mapping(draft.get(format_at)):
        draft.set(format_at, fitted(wanted, "schema", mapping(wanted.get("schema"))))


def _with_function(holder: Any, edit: Callable[[Json], Json]) -> Any:
    """A tool, a call or a tool choice with its fields edited. Chat Completions has those under `function`."""
    if not isinstance(holder, dict):
        return holder
    return holder | {"function": edit(holder["function"])} if mapping(holder.get("function")) else edit(holder)


def _shorten_tool_names(draft: Draft, turns_at: str, longest: int) -> None:
    """Rename each tool whose name is too long or has other characters, wherever the request mentions it."""

    def renamed(fields: Json) -> Json:
        name = fields.get("name")
        if not isinstance(name, str) or (len(name) <= longest and not _NOT_IN_A_NAME.search(name)):
            return fields
        sent = f"{_NOT_IN_A_NAME.sub('_', name)[: longest - 9]}_{fingerprint(name)[:8]}"
        draft.repairs.tool_names[sent] = name
        return fields | {"name": sent}

    def renamed_in(turn: Any) -> Any:
        if calls := mappings(mapping(turn).get("tool_calls")):
            return turn | {"tool_calls": [_with_function(call, renamed) for call in calls]}
        return renamed(turn) if mapping(turn).get("type") in ("function_call", "custom_tool_call") else turn

    def renamed_in_choice(chosen: Any) -> Any:
        if allowed := mapping(chosen).get("allowed_tools"):  # Chat Completions nests what Responses has at the top
            return chosen | {"allowed_tools": renamed_in_choice(allowed)}
        if listed := mappings(mapping(chosen).get("tools")):
            return chosen | {"tools": [_with_function(tool, renamed) for tool in listed]}
        return _with_function(chosen, renamed)

    body = draft.body
    tools = [_with_function(tool, renamed) for tool in mappings(body.get("tools"))]
    if (draft.repairs.tool_names or draft.translated) and (turns := draft.turns(turns_at)):
        body[turns_at] = [renamed_in(turn) for turn in turns]
    if draft.repairs.tool_names:
        draft.set(("tools",), tools or None)
        draft.set(("tool_choice",), renamed_in_choice(body.get("tool_choice")))
        draft.note(f"renamed a tool whose name {draft.model} refuses, and restored the name in its replies")


def _drop_breakpoints(draft: Draft, turns_at: str) -> None:
    def unmarked(node: Any) -> Any:
        if isinstance(node, list):
            return [unmarked(inner) for inner in node]
        if not isinstance(node, dict):
            return node
        if "prompt_cache_breakpoint" in node:
            draft.note(f"dropped prompt_cache_breakpoint, which {draft.model} refuses")
        kept = {name: value for name, value in node.items() if name != "prompt_cache_breakpoint"}
        return kept | {name: unmarked(kept[name]) for name in ("content", "output") if name in kept}

    for name in (turns_at, "tools"):
        if listed := draft.turns(name, clue=b'"prompt_cache_breakpoint"'):
            draft.body[name] = unmarked(listed)


def _mark_for_caching(draft: Draft) -> None:
    """OpenRouter passes on to Claude the markers on the parts of messages. It takes none on a tool."""
    messages = mappings(draft.turns())
    contents = [
        [{"type": "text", "text": content}]
        if (content := text(message.get("content")))
        else mappings(message.get("content"))
        for message in messages
    ]
    start = int(bool(messages) and messages[0].get("role") in ("system", "developer"))
    _, system, *turns = with_markers(
        draft, mappings(draft.body.get("tools")), contents[0] if start else [], contents[start:]
    )
    draft.body["messages"] = [
        message if marked is parts else message | {"content": marked}
        for message, parts, marked in zip(messages, contents, [system] * start + turns, strict=True)
    ]


def _return_reasoning(draft: Draft) -> None:
    """Give earlier tool calls back the ids and the `reasoning_content` that this model gave them."""
    own_ids: dict[str, str] = {}
    messages = []
    for message in draft.turns():
        if calls := mappings(mapping(message).get("tool_calls")):
            call_id = text(calls[0].get("id")) or ""
            own = memory.recall(ToolCall(call_id, ""), draft.model)
            if "reasoning_content" in mapping(own.state):
                own_ids[call_id] = own.id
                message = message | own.state
                draft.note(f"sent its reasoning_content back to {draft.model} with its tool calls")
            elif draft.profile.wants_reasoning and message.get("reasoning_content") is None:
                message = message | {"reasoning_content": ""}
                draft.note(f"gave earlier tool calls an empty reasoning_content, as {draft.model} requires one")
        messages.append(message)
    draft.body["messages"] = _with_call_ids(messages, lambda call_id: own_ids.get(call_id, call_id))


def _shorten_call_ids(draft: Draft, length: int) -> None:
    def shortened(call_id: str) -> str:
        if len(call_id) == length and call_id.isascii() and call_id.isalnum():
            return call_id
        draft.note(f"sent the ids of earlier tool calls as {length} letters and digits, as {draft.model} requires")
        return fingerprint(call_id)[:length]

    draft.body["messages"] = _with_call_ids(draft.turns(), shortened)


def _with_call_ids(messages: list[Any], new_id: Callable[[str], str]) -> list[Any]:
    """The messages of Chat Completions, with another id on each tool call and on its result."""

    def edited(holder: Any, name: str) -> Any:
        call_id = text(mapping(holder).get(name))
        return holder | {name: new_id(call_id)} if call_id else holder

    return [
        message | {"tool_calls": [edited(call, "id") for call in calls]}
        if (calls := mappings(mapping(message).get("tool_calls")))
        else edited(message, "tool_call_id")
        for message in messages
    ]


def _drop_reasoning(draft: Draft) -> None:
    """For a model that cannot reason. The history holds reasoning if the agent passes on another role's."""
    body = draft.body
    draft.drop(("reasoning",))
    included = body.get("include")
    if isinstance(included, list) and ENCRYPTED_REASONING in included:
        body["include"] = [part for part in included if part != ENCRYPTED_REASONING]
        draft.note(f"dropped {ENCRYPTED_REASONING} from include, as {draft.model} does not reason")
    items = mappings(draft.turns("input", clue=b'"reasoning"'))
    if any(item.get("type") == "reasoning" for item in items):
        body["input"] = [_unlinked(item) for item in items if item.get("type") != "reasoning"]
        draft.note(f"dropped the reasoning of another model from input, as {draft.model} does not reason")


def _unlinked(item: Json) -> Json:
    """An item that has its id is refused without the reasoning that led to it."""
    if item.get("type") not in ("message", "function_call"):
        return item
    return {name: value for name, value in item.items() if name != "id"}
