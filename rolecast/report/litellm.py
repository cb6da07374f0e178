"""A role's pick as an entry of LiteLLM's `model_list`, under which LiteLLM sends what the search measured.

LiteLLM lets a request's own parameters win over an entry's. So a parameter that the search removed is listed in
`additional_drop_params`, and one that it replaced is repeated in `extra_body`, which is merged in last.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rolecast.core.traces import TracedCall
from rolecast.identity.portable import Portable
from rolecast.providers import Json, mapping, profile_of, read_request

_CHOICE_FIELDS = {
    "effort": "reasoning_effort",
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "base_url": "api_base",
}
_PREFIXES = {"vertex": "vertex_ai"} | {
    name: name for name in ("openai", "anthropic", "gemini", "azure", "bedrock", "openrouter", "ollama")
}
_LIMITS = ("max_tokens", "max_completion_tokens")
_DROPPABLE = ("temperature", "top_p", "top_k", "seed", "stop", "presence_penalty", "frequency_penalty", "logit_bias")
_MARKED_FOR_CACHING = "marked the prompt for caching"
# The changes to a request that an entry repeats. LiteLLM makes the others in its own way, or not at all.
_REPEATED = ("dropped ", "sent the effort", "sent max_tokens", "set max_tokens", "raised max_tokens", "lowered ")


@dataclass(frozen=True, slots=True)
class Measured:
    """Some of a role's calls as they were `sent` to the pick, and as the agent makes them on its `own`."""

    sent: Sequence[TracedCall]
    own: Sequence[TracedCall]


def litellm_params(role: str, pick: Portable, measured: Measured | None, comments: list[str]) -> Json | None:
    """The entry's parameters, or `None` if the candidate is no model. What LiteLLM cannot do is added to `comments`."""
    value = pick["value"]
    if isinstance(value, str) or pick.get("kind") == "choice":
        choice = {"model": value} if isinstance(value, str) else value
        if "system" in choice:
            comments.append(f"LiteLLM cannot set the system prompt of {role}. Put it in your code.")
        params = _as_declared(choice)
        if measured is not None:
            params = _as_measured(role, choice, params, measured, comments)
        return params
    if not isinstance(value, dict) or "model" in value:
        return value if isinstance(value, dict) else None
    key = next((key for key in ("model_name", "model_id") if key in value), None)
    return {"model": value[key]} | {name: each for name, each in value.items() if name != key} if key else None


def _as_declared(choice: Mapping[str, Any]) -> Json:
    """The entry that follows from the candidate's own settings."""
    model = choice["model"]
    provider = choice.get("provider", "openai" if "base_url" in choice else None)
    if provider is None and "/" not in model and profile_of(model).maker == "gemini":
        provider = "gemini"  # LiteLLM sends a bare name to Vertex
    params = {"model": f"{provider}/{model}" if provider else model}
    params |= {theirs: choice[ours] for ours, theirs in _CHOICE_FIELDS.items() if ours in choice}
    if "api_key_env" in choice:
        params["api_key"] = f"os.environ/{choice['api_key_env']}"
    own = choice.get("params", {})
    if removed := [name for name, value in own.items() if value is None]:
        params["additional_drop_params"] = removed
    return params | {name: value for name, value in own.items() if value is not None}


def _as_measured(role: str, choice: Mapping[str, Any], declared: Json, measured: Measured, comments: list[str]) -> Json:
    """The `declared` entry, corrected by what the search really sent."""
    provider = choice.get("provider", "openai") if "base_url" in choice else _PREFIXES.get(measured.sent[0].provider)
    if provider is None:
        comments.append(f"Add the api_base and api_key of {measured.sent[0].provider} to the entry of {role}.")
    provider = provider or "openai"
    sent = [call.request for call in measured.sent if isinstance(call.request, dict)]
    own = [call.request for call in measured.own if isinstance(call.request, dict)]
    changes = dict.fromkeys(change for call in measured.sent for change in call.changes)
    dropped = [name for name in _DROPPABLE if any(change.startswith(f"dropped {name},") for change in changes)]
    dropped += declared.get("additional_drop_params", [])
    model = choice["model"].removeprefix(f"{provider}/")
    if sent and provider == "openai" and "input" in sent[0] and not (own and "input" in own[0]):
        model = f"responses/{model}"
    params = {"model": f"{provider}/{model}"} | {
        key: declared[key] for key in ("api_base", "api_key") if key in declared
    }
    if sent:
        params |= _settings(provider, choice, sent, own, dropped)
    else:  # the search kept no traces
        params = declared | params
    if dropped:
        params["additional_drop_params"] = list(dict.fromkeys(dropped))
    if any(change.startswith(_MARKED_FOR_CACHING) for change in changes):
        goes_on = any(body.get("tools") or len(body.get("messages", ())) > 1 for body in sent)
        places: list[Json] = [{"role": "system"}, *([{"index": -1}] if goes_on else [])]
        params["cache_control_injection_points"] = [{"location": "message"} | place for place in places]
    for change in changes:
        if not change.startswith((*_REPEATED, _MARKED_FOR_CACHING)):
            comments.append(f"For {role}, the search {change}. LiteLLM may not.")
    return params


def _settings(provider: str, choice: Mapping[str, Any], sent: list[Json], own: list[Json], dropped: list[str]) -> Json:
    """The parameters that turn the agent's `own` requests into those `sent`. Adds to `dropped`."""
    theirs, ours = _values(sent), _values(own)
    dropped += [name for name in ours if name not in theirs and name != "limit"]
    fixed = {name: values[0] for name, values in theirs.items() if len(values) == 1 and values != ours.get(name)}
    if not own:  # then only what the candidate sets is known to differ from the agent's
        chosen = {"temperature", "reasoning_effort", *(["limit"] if choice.keys() & {"max_tokens", "effort"} else [])}
        fixed = {name: value for name, value in fixed.items() if name in chosen}
    is_gemini, is_responses = "contents" in sent[0], "input" in sent[0]
    params: Json = {}
    extra = {name: value for name, value in choice.get("params", {}).items() if value is not None}
    if is_responses:  # the search sent these under the names of that API
        extra = {name: value for name, value in extra.items() if name not in ("reasoning_effort", *_LIMITS)}
        if verbosity := extra.pop("verbosity", None):
            extra["text"] = mapping(extra.get("text")) | {"verbosity": verbosity}
    config: Json = {}
    if "temperature" in fixed:
        params["temperature"] = (config if is_gemini else extra)["temperature"] = fixed["temperature"]
    spelt = next((name for name in _LIMITS if name in sent[0]), None)
    if "limit" in fixed and spelt and provider == "openai":
        params[spelt] = extra[spelt] = fixed["limit"]
        dropped += [name for name in _LIMITS if name != spelt]
    elif "limit" in fixed:
        # LiteLLM takes a limit under either name, so the agent's can be dropped while the entry's stays.
        used = next((name for name in _LIMITS for body in own if name in body), _LIMITS[0])
        params[next(name for name in _LIMITS if name != used)] = fixed["limit"]
        dropped.append(used)
    # LiteLLM has its own idea of what an effort means to Claude and Gemini, so they get the provider's own fields.
    native = {name: _constant(body.get(name) for body in sent) for name in ("thinking", "reasoning")}
    if effort := _constant(mapping(body.get("output_config")).get("effort") for body in sent):
        native["output_config"] = {"effort": effort}
    if thinking := _constant(mapping(body.get("generationConfig")).get("thinkingConfig") for body in sent):
        config["thinkingConfig"] = thinking
    extra |= {name: value for name, value in native.items() if value}
    if "reasoning_effort" in fixed and any("reasoning_effort" in body for body in sent):
        extra["reasoning_effort"] = fixed["reasoning_effort"]
    elif (is_gemini or is_responses or any(native.values())) and "reasoning_effort" in theirs:
        dropped.append("reasoning_effort")
    if is_responses and sent[0].get("store") is False:  # unlike Chat Completions, it keeps replies unless told not to
        extra["store"] = False
    if config:
        extra["generationConfig"] = mapping(extra.get("generationConfig")) | config
    return params | ({"extra_body": extra} if extra else {})


def _values(bodies: list[Json]) -> dict[str, list[Any]]:
    """The distinct values of each setting, under its name in Chat Completions."""
    found: dict[str, list[Any]] = {}
    for conversation in map(read_request, bodies):
        for name, value in (conversation.settings | {"reasoning_effort": conversation.effort}).items():
            if value is not None and value not in found.setdefault(name, []):
                found[name].append(value)
    return found


def _constant(values: Iterable[Any]) -> Any:
    """The value, if they are all the same."""
    first, *others = values
    return first if all(other == first for other in others) else None
