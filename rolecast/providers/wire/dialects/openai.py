"""OpenAI's Chat Completions, Responses and legacy completions, as also spoken by Azure, gateways and local servers."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, mappings, text
from rolecast.providers.wire.dialects.dialect import (
    QUOTE,
    Dialect,
    first_from_user,
    system_in,
    top_level,
    with_system,
)
from rolecast.providers.wire.draft import Draft, Path

_SAMPLERS = top_level("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty")
_LEAST_OUTPUT = 16  # of the Responses API
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


class Completions(Dialect):
    name = "OpenAI's legacy completions"
    maker = "openai"
    paths = _SAMPLERS | {"limit": ("max_tokens",)}

    def prompt(self, body: Json) -> str:
        return text(body.get("prompt")) or ""


class Chat(Dialect):
    name = "OpenAI's Chat Completions"
    maker = "openai"
    paths = (
        _SAMPLERS
        | top_level("logprobs", "top_logprobs", "logit_bias", "verbosity", "prediction", "parallel_tool_calls")
        | {"effort": ("reasoning_effort",), "prompt_cache_options": ("prompt_cache_options",)}
    )

    def system(self, body: Json) -> str:
        return system_in(body.get("messages"))

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft.body))
        draft.body["messages"] = with_system(draft.body["messages"], prompt)

    def limit_path(self, draft: Draft) -> Path:
        # The old name is the one that every compatible server knows.
        newer = draft.body.get("max_completion_tokens") is not None or "max_tokens" in draft.traits.refuses
        return ("max_completion_tokens",) if newer else ("max_tokens",)

    def fit(self, draft: Draft, thinking: bool) -> None:
        limit = draft.body.pop("max_tokens", None) if "max_tokens" in draft.traits.refuses else None
        if limit is not None and draft.body.get("max_completion_tokens") is None:
            draft.body["max_completion_tokens"] = limit
            draft.note(f"sent max_tokens as max_completion_tokens, which also counts the thinking of {draft.model}")
        super().fit(draft, thinking)
        _pin_no_effort(draft, self.paths["effort"])


class Responses(Dialect):
    name = "OpenAI's Responses"
    maker = "openai"
    paths = top_level("temperature", "top_p", "top_logprobs", "prompt_cache_options") | {
        "limit": ("max_output_tokens",),
        "effort": ("reasoning", "effort"),
        "reasoning_context": ("reasoning", "context"),
        "reasoning_mode": ("reasoning", "mode"),
        "verbosity": ("text", "verbosity"),
    }

    def system(self, body: Json) -> str:
        return "\n\n".join(filter(None, (text(body.get("instructions")), system_in(body.get("input")))))

    def prompt(self, body: Json) -> str:
        return text(body.get("input")) or first_from_user(body.get("input"))

    def set_system(self, draft: Draft, template: str) -> None:
        body = draft.body
        if body.get("prompt"):
            raise draft.refusal("a stored prompt (prompt), whose system prompt is on the server")
        prompt = template.replace(QUOTE, self.system(body))
        if system_in(body.get("input")):
            # It stays where the agent had it: previous_response_id carries the input on, but not the instructions.
            in_input = not body.get("instructions")
            body["input"] = with_system(body["input"], prompt if in_input else "")
            if in_input:
                return
        draft.set(("instructions",), prompt or None)

    def fit(self, draft: Draft, thinking: bool) -> None:
        super().fit(draft, thinking)
        _pin_no_effort(draft, self.paths["effort"])
        limit = draft.body.get("max_output_tokens")
        if isinstance(limit, int) and limit < _LEAST_OUTPUT:
            draft.body["max_output_tokens"] = _LEAST_OUTPUT
            draft.note(f"raised max_output_tokens to {_LEAST_OUTPUT}, the least that the Responses API takes")
        if not draft.traits.efforts:
            _drop_reasoning(draft)


def _drop_reasoning(draft: Draft) -> None:
    """For a model that cannot reason. The history holds reasoning if the agent passes on another role's."""
    body = draft.body
    draft.drop(("reasoning",))
    included = body.get("include")
    if isinstance(included, list) and _ENCRYPTED_REASONING in included:
        body["include"] = [part for part in included if part != _ENCRYPTED_REASONING]
        draft.note(f"dropped {_ENCRYPTED_REASONING} from include, as {draft.model} does not reason")
    items = mappings(body.get("input"))
    if any(item.get("type") == "reasoning" for item in items):
        body["input"] = [_unlinked(item) for item in items if item.get("type") != "reasoning"]
        draft.note(f"dropped the reasoning of another model from input, as {draft.model} does not reason")


def _unlinked(item: Json) -> Json:
    """An item that has its id is refused without the reasoning that led to it."""
    if item.get("type") not in ("message", "function_call"):
        return item
    return {name: value for name, value in item.items() if name != "id"}


def _pin_no_effort(draft: Draft, path: Path) -> None:
    """Sampling is allowed only at the effort `none`, so a request that samples does not leave that to a default."""
    samples = "temperature" in draft.body or "top_p" in draft.body
    if samples and draft.traits.maker == "openai" and draft.traits.default_effort == "none" and not draft.get(path):
        draft.set(path, "none")


COMPLETIONS = Completions()
CHAT = Chat()
RESPONSES = Responses()
