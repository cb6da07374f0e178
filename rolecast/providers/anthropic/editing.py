"""Fits a Messages request to a candidate."""

from __future__ import annotations

from rolecast.providers import schemas
from rolecast.providers.anthropic.requests import SAMPLERS, THINKING_BLOCKS, blocks_in, effort_in
from rolecast.providers.anthropic.thinking import drop_stale_thinking
from rolecast.providers.caching import with_markers
from rolecast.providers.conversation import CONTINUE, Output
from rolecast.providers.draft import Draft, Unsendable
from rolecast.providers.editor import QUOTE, Editor, top_level
from rolecast.providers.fields import Json, count, mapping, mappings, text, text_of
from rolecast.providers.profiles import BUDGETS

_EFFORT = ("output_config", "effort")
_THINKING = ("thinking",)
_DEFAULT_LIMIT = 8192  # room for a long answer. The model's most would tie up the budget for every call in flight.
_FORMAT = ("output_config", "format")
_FIRST_VERSION_WITHOUT_SAMPLING = "2026-10-21"


class MessagesEditor(Editor):
    paths = top_level("temperature", "top_p", "top_k", "speed", "inference_geo") | {
        "limit": ("max_tokens",),
        "task_budget": ("output_config", "task_budget"),
    }
    thinking_paths = (_THINKING, _EFFORT)

    def system(self, draft: Draft) -> str:
        return text_of(draft.body.get("system"))

    def set_system(self, draft: Draft, template: str) -> None:
        blocks = [dict(block) for block in mappings(draft.body.get("system")) if text(block.get("text"))]
        if blocks and template.count(QUOTE) == 1:  # the blocks stay, and with them the ends of what is cached
            before, after = template.split(QUOTE)
            blocks[0]["text"] = before + blocks[0]["text"]
            blocks[-1]["text"] += after
            draft.body["system"] = blocks
            return
        prompt = template.replace(QUOTE, self.system(draft))
        cached = [block for block in blocks if block.get("cache_control")]
        draft.set(("system",), [cached[-1] | {"text": prompt}] if cached and prompt else prompt or None)

    def edit(self, draft: Draft, effort: str | None) -> None:
        choice = draft.choice
        if draft.body.get("max_tokens") is None and not (choice.max_tokens or (choice.params or {}).get("max_tokens")):
            draft.body["max_tokens"] = min(_DEFAULT_LIMIT, draft.profile.most_output or _DEFAULT_LIMIT)
            draft.note(f"set max_tokens to {draft.body['max_tokens']}, as {draft.model} requires a limit")
        super().edit(draft, effort)

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        profile = draft.profile
        kind = mapping(draft.body.get("thinking")).get("type")
        if effort is None and kind is not None and not _takes(draft, kind):
            effort = effort_in(draft.body)
            draft.note(f"sent thinking of the type {kind} in the form that {draft.model} takes")
        if effort is None:
            if kind == "disabled" and draft.get(_EFFORT) in tuple(profile.thinking_only_efforts):
                draft.drop(_EFFORT, " at this level unless it thinks")
            if profile.budgets:
                draft.drop(_EFFORT)
            else:
                draft.set(_EFFORT, draft.fit_effort(text(draft.get(_EFFORT))))
        else:
            _think(draft, draft.fit_effort(effort))
        if draft.get(("thinking", "type")) == "enabled":
            _fit_budget(draft)
        kind = draft.get(("thinking", "type"))
        return kind != "disabled" if kind else profile.default_effort not in (None, "none")

    def fit(self, draft: Draft, thinking: bool) -> None:
        super().fit(draft, thinking)
        body = draft.body
        if draft.profile.maker == "anthropic":
            _fit_schemas(draft)
            if draft.version[:1].isdigit() and draft.version >= _FIRST_VERSION_WITHOUT_SAMPLING:
                for name in SAMPLERS:
                    draft.drop((name,), f" under the API version that the agent asks for ({draft.version})")
        if _forces_tool(body) and not draft.profile.forced_tools:
            forced = text(body["tool_choice"].get("name"))
            draft.reminders.append(f"Reply by calling {f'the tool {forced}' if forced else 'one of the tools'}.")
            body["tool_choice"] = {key: value for key, value in body["tool_choice"].items() if key != "name"}
            body["tool_choice"]["type"] = "auto"
            draft.note(
                f"sent tool_choice as auto and asked for the call in the system prompt, as {draft.model} cannot be "
                "made to call a tool"
            )
        if thinking or not draft.profile.prefill:
            messages = draft.turns(clue=b'"assistant"')
            last = mapping(messages[-1]) if messages else {}
            if last.get("role") == "assistant" and not _is_paused(last):
                body["messages"] = [*messages, {"role": "user", "content": CONTINUE}]
                draft.repairs.prefill = text_of(last.get("content"), "")
                draft.note(
                    f"asked in words for the prefilled reply to be continued, as {draft.model} refuses a prefill"
                )

    def finish(self, draft: Draft) -> None:
        if draft.profile.binds_thinking:
            drop_stale_thinking(draft)
        if draft.translated and draft.profile.least_cached:
            _mark_for_caching(draft)


def _mark_for_caching(draft: Draft) -> None:
    messages = mappings(draft.turns())
    tools, system = mappings(draft.body.get("tools")), blocks_in(draft.body.get("system"))
    turns = [blocks_in(message.get("content")) for message in messages]
    marked_tools, marked_system, *contents = with_markers(draft, tools, system, turns)
    if marked_tools is not tools:
        draft.body["tools"] = marked_tools
    if marked_system is not system:
        draft.body["system"] = marked_system
    draft.body["messages"] = [message | {"content": blocks} for message, blocks in zip(messages, contents, strict=True)]


def _fit_schemas(draft: Draft) -> None:
    """Claude enforces a limited number of schemas, and none that is recursive. The rest are sent as guidance."""
    most_tools, most_optional, most_unions = draft.profile.strict_limits or (10**6,) * 3
    tools = optional = unions = 0

    def can_enforce(schema: Json, more_tools: int) -> bool:
        nonlocal tools, optional, unions
        more_optional, more_unions = schemas.optional_and_unions(schema)
        if not draft.profile.schemas or schemas.is_recursive(schema):
            return False
        if (
            tools + more_tools > most_tools
            or optional + more_optional > most_optional
            or unions + more_unions > most_unions
        ):
            return False
        tools, optional, unions = tools + more_tools, optional + more_optional, unions + more_unions
        return True

    # The agent parses the reply, so its format comes before any tool.
    if (wanted := mapping(draft.get((*_FORMAT, "schema")))) and not can_enforce(wanted, 0):
        draft.set(_FORMAT, None)
        ask_for_json(Output(wanted), draft)
    fitted = []
    for tool in mappings(draft.body.get("tools")):
        schema = mapping(tool.get("input_schema"))
        merged = schemas.as_one_object(schema, draft)
        if tool.get("strict") and not (merged is schema and can_enforce(schema, 1)):
            tool = {name: value for name, value in tool.items() if name != "strict"}
            draft.note(f"dropped strict from a tool, as {draft.model} cannot enforce it there")
        fitted.append(tool if merged is schema else tool | {"input_schema": merged})
    if fitted:
        draft.body["tools"] = fitted


def ask_for_json(output: Output, draft: Draft) -> None:
    """Ask in words for a format that Claude cannot be bound to."""
    draft.reminders.append(output.in_words())
    draft.repairs.bare_json = True
    draft.note(f"asked for JSON in the system prompt, as {draft.model} cannot be bound to this format")


def _takes(draft: Draft, kind: object) -> bool:
    """Whether the model takes this type of thinking."""
    profile = draft.profile
    if profile.maker != "anthropic":
        return True
    if kind == "disabled":
        return "none" in profile.efforts or not profile.efforts
    if kind == "enabled":  # 4.6, the last to take sampling, is also the last to take a budget
        return bool(profile.efforts) and "temperature" not in profile.refuses
    return kind == "adaptive" and bool(profile.efforts) and not profile.budgets


def _think(draft: Draft, effort: str | None) -> None:
    draft.set(_EFFORT, None)
    if effort is None:
        draft.set(_THINKING, None)
    elif effort == "none":
        draft.set(_THINKING, {"type": "disabled"})
    elif draft.profile.maker == "anthropic" and not draft.profile.budgets:
        if draft.get(("thinking", "type")) != "adaptive":  # the agent's own may say how to display it
            draft.set(_THINKING, {"type": "adaptive"})
        draft.set(_EFFORT, effort)
    else:  # a budget is also what other servers of this format know
        draft.set(_THINKING, {"type": "enabled", "budget_tokens": BUDGETS.get(effort, BUDGETS["medium"])})


def _fit_budget(draft: Draft) -> None:
    """A budget has to lie under the output limit, and rules out some ways to use tools."""
    body = draft.body
    if _forces_tool(body):  # the agent's code relies on the call, and not on the thinking
        draft.drop(_THINKING, " when a tool call is forced")
        return
    if _loop_began_unthinking(draft.turns(clue=b'"tool_use"')):
        draft.drop(_THINKING, " in a tool loop that began without it")
        return
    budget = count(body["thinking"], "budget_tokens") or 0
    most = draft.profile.most_output
    if most and budget >= most:
        budget = most // 2
        draft.set(("thinking", "budget_tokens"), budget)
        draft.note(f"lowered the thinking budget to {budget}, half of the output that {draft.model} can give")
    limit = count(body, "max_tokens") or 0
    if budget < limit:
        return
    if draft.choice.max_tokens is None:
        body["max_tokens"] = limit + budget
        draft.note(f"raised max_tokens by {budget}, the thinking budget of {draft.model}")
    elif limit > BUDGETS["minimal"]:
        draft.set(("thinking", "budget_tokens"), max(BUDGETS["minimal"], limit // 2))
        draft.note(f"lowered the thinking budget of {draft.model} to fit under max_tokens")
    else:
        raise Unsendable(
            f"The candidate {draft.choice.label!r} has no room to think: its thinking takes at least "
            f"{BUDGETS['minimal']} tokens, which count against max_tokens. Raise max_tokens, or set effort to 'none'."
        )


def _forces_tool(body: Json) -> bool:
    return mapping(body.get("tool_choice")).get("type") in ("any", "tool")


def _kinds(message: Json) -> list[object]:
    return [block.get("type") for block in mappings(message.get("content"))]


def _loop_began_unthinking(messages: object) -> bool:
    """Whether the request answers a tool call, and the assistant's turn that made it began without thinking."""
    opening = None
    for message in reversed(mappings(messages)):
        if message.get("role") == "assistant":
            opening = _kinds(message)
        elif "tool_result" not in _kinds(message):
            break
    return opening is not None and "tool_use" in opening and opening[0] not in THINKING_BLOCKS


def _is_paused(message: Json) -> bool:
    """A turn that a server's tool paused is sent back as it is, and is no prefill."""
    return "server_tool_use" in _kinds(message)
