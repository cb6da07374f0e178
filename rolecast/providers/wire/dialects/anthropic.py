"""Anthropic's Messages API, direct and on the clouds."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, count, mapping, mappings, text
from rolecast.providers.wire.dialects.dialect import CONTINUE, QUOTE, Dialect, text_of, top_level
from rolecast.providers.wire.draft import Draft, Unsendable
from rolecast.providers.wire.models import BUDGETS, effort_of_budget

_EFFORT = ("output_config", "effort")
_THINKING = ("thinking",)
_DEFAULT_LIMIT = 8192  # room for a long answer. The model's most would tie up the budget for every call in flight.


class Messages(Dialect):
    name = "Anthropic's Messages"
    maker = "anthropic"
    paths = top_level("temperature", "top_p", "top_k", "speed", "inference_geo") | {"limit": ("max_tokens",)}

    def system(self, body: Json) -> str:
        return text_of(body.get("system"))

    def set_system(self, draft: Draft, template: str) -> None:
        blocks = [dict(block) for block in mappings(draft.body.get("system")) if text(block.get("text"))]
        if blocks and template.count(QUOTE) == 1:  # the blocks stay, and with them the ends of what is cached
            before, after = template.split(QUOTE)
            blocks[0]["text"] = before + blocks[0]["text"]
            blocks[-1]["text"] += after
            draft.body["system"] = blocks
            return
        prompt = template.replace(QUOTE, self.system(draft.body))
        cached = [block for block in blocks if block.get("cache_control")]
        draft.set(("system",), [cached[-1] | {"text": prompt}] if cached and prompt else prompt or None)

    def edit(self, draft: Draft, effort: str | None) -> None:
        if draft.body.get("max_tokens") is None and draft.choice.max_tokens is None:
            draft.body["max_tokens"] = min(_DEFAULT_LIMIT, draft.traits.most_output or _DEFAULT_LIMIT)
            draft.note(f"set max_tokens to {draft.body['max_tokens']}, as {draft.model} requires a limit")
        super().edit(draft, effort)

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        traits = draft.traits
        kind = mapping(draft.body.get("thinking")).get("type")
        if effort is None and kind is not None and not _takes(draft, kind):
            effort = effort_in(draft.body)
            draft.note(f"sent thinking of the type {kind} in the form that {draft.model} takes")
        if effort is None:
            if traits.budgets:
                draft.drop(_EFFORT)
            else:
                draft.set(_EFFORT, draft.fit_effort(text(draft.get(_EFFORT))))
        else:
            _think(draft, draft.fit_effort(effort))
        if draft.get(("thinking", "type")) == "enabled":
            _fit_budget(draft)
        kind = draft.get(("thinking", "type"))
        return kind != "disabled" if kind else traits.default_effort not in (None, "none")

    def fit(self, draft: Draft, thinking: bool) -> None:
        super().fit(draft, thinking)
        body = draft.body
        if _forces_tool(body) and not draft.traits.forced_tools:
            body["tool_choice"] = {key: value for key, value in body["tool_choice"].items() if key != "name"}
            body["tool_choice"]["type"] = "auto"
            draft.note(f"sent tool_choice as auto, as {draft.model} cannot be made to call a tool")
        prefilled = body["messages"] and mapping(body["messages"][-1]).get("role") == "assistant"
        if prefilled and (thinking or not draft.traits.prefill) and not _is_paused(body["messages"][-1]):
            body["messages"] = [*body["messages"], {"role": "user", "content": CONTINUE}]
            draft.note(f"asked in words for the prefilled reply to be continued, as {draft.model} refuses a prefill")


def effort_in(body: Json) -> str | None:
    """The effort that a request asks for, in whichever way it does."""
    thinking = mapping(body.get("thinking"))
    named = text(mapping(body.get("output_config")).get("effort"))
    match thinking.get("type"):
        case "disabled":
            return "none"
        case "enabled":
            return effort_of_budget(count(thinking, "budget_tokens") or 0)
        case "adaptive":
            return named or "high"
        case "between_tools":
            return named or "low"
    return named


def _takes(draft: Draft, kind: object) -> bool:
    """Whether the model takes this type of thinking."""
    traits = draft.traits
    if traits.maker != "anthropic":
        return True
    if kind == "disabled":
        return "none" in traits.efforts or not traits.efforts
    if kind == "enabled":  # 4.6, the last to take sampling, is also the last to take a budget
        return bool(traits.efforts) and "temperature" not in traits.refuses
    return kind == "adaptive" and bool(traits.efforts) and not traits.budgets


def _think(draft: Draft, effort: str | None) -> None:
    draft.set(_EFFORT, None)
    if effort is None:
        draft.set(_THINKING, None)
    elif effort == "none":
        draft.set(_THINKING, {"type": "disabled"})
    elif draft.traits.maker == "anthropic" and not draft.traits.budgets:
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
    if _loop_began_unthinking(body["messages"]):
        draft.drop(_THINKING, " in a tool loop that began without it")
        return
    budget = count(body["thinking"], "budget_tokens") or 0
    most = draft.traits.most_output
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
    """Whether the request answers a tool call, in a turn of the model's that did not open with thinking."""
    opening = None
    for message in reversed(mappings(messages)):
        if message.get("role") == "assistant":
            opening = _kinds(message)
        elif "tool_result" not in _kinds(message):
            break
    return opening is not None and "tool_use" in opening and opening[0] not in ("thinking", "redacted_thinking")


def _is_paused(message: Json) -> bool:
    """A turn that a server's tool paused is sent back as it is, and is no prefill."""
    return "server_tool_use" in _kinds(message)


MESSAGES = Messages()
