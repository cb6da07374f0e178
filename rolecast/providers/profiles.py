"""What a model accepts. The facts are in `profiles.toml`, and a `Choice` can correct them with its `profile`."""

from __future__ import annotations

import functools
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from rolecast.core.choice import EFFORTS, Choice
from rolecast.core.errors import ConfigError, unknown

# Tokens of thinking for each effort, on the models that take a budget. Claude's least is 1,024.
BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}

# A gateway or a cloud may put its own prefix first: openai/gpt-5.4, us.anthropic.claude-opus-5, ft:gpt-5.4:acme.
_START = r"(?:^|[/.:])"
_NEWEST = (99, 0)
_CONDITIONS = ("since", "before", "names", "except", "source")
# The settings that editors can drop. A `Choice` removes any other with `params={name: None}`.
_SETTINGS = (
    *("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty", "max_tokens"),
    *("logprobs", "top_logprobs", "logit_bias", "verbosity", "prediction", "parallel_tool_calls", "reasoning_context"),
    *("reasoning_mode", "prompt_cache_options", "prompt_cache_retention", "prompt_cache_breakpoint", "service_tier"),
    *("speed", "inference_geo", "task_budget", "max_completion_tokens", "store", "user"),
)


@dataclass(frozen=True, slots=True)
class Profile:
    """How a model differs from one that accepts everything, which is what a model of no known family is taken to do.

    Settings are named as in Chat Completions, or else as in the maker's own API.
    """

    known: bool = False
    """Whether anything is known of the model. If not, its requests are not fitted."""
    maker: str | None = None
    efforts: tuple[str, ...] = EFFORTS
    """The efforts that it takes. There are none if it cannot think."""
    responses_only_efforts: frozenset[str] = frozenset()
    """Those of `efforts` that Chat Completions refuses."""
    thinking_only_efforts: frozenset[str] = frozenset()
    """Those of `efforts` that it refuses when thinking is switched off."""
    default_effort: str | None = None
    budgets: tuple[int, int] | None = None
    """The least and the most tokens of thinking, if its effort is given as such a budget."""
    refuses: frozenset[str] = frozenset()
    """Settings that it refuses, as `seed`, or refuses with one value, as `service_tier=flex`."""
    refuses_when_thinking: frozenset[str] = frozenset()
    one_sampler: bool = False
    """It takes `temperature` or `top_p`, but not both."""
    highest_temperature: float = 2
    most_output: int | None = None
    """The highest limit on output tokens that it takes."""
    prefill: bool = True
    """It continues a reply that the request begins."""
    forced_tools: bool = True
    """It can be made to call a tool."""
    schemas: bool = True
    """It can be bound to a JSON Schema."""
    schema_with_tools: bool = True
    """It can be bound to a schema in a request that offers tools."""
    strict_limits: tuple[int, int, int] | None = None
    """The most strict tools, optional properties and unions that the strict schemas of one request may have."""
    longest_tool_name: int | None = None
    chat: bool = True
    """Chat Completions serves it, and not only the Responses API."""
    chat_tools_when_thinking: bool = True
    """Chat Completions lets it think in a request that offers tools."""
    signs_calls: bool = False
    """It refuses an earlier tool call that has no thought signature."""
    binds_thinking: bool = False
    """It refuses its own earlier thinking once the system prompt, the tools or an earlier message has changed."""
    wants_reasoning: bool = False
    """It refuses an earlier tool call that comes without its `reasoning_content`."""
    content_chunks: bool = False
    """It may give a message's content as a list of thinking and text chunks, where Chat Completions has a string."""
    call_id_length: int | None = None
    """A tool call's id must be exactly this many letters and digits."""
    least_cached: int = 0
    """The fewest tokens that it caches, if it caches only what a request marks. At 0, rolecast marks nothing."""

    def nearest(self, effort: str) -> str:
        """The effort closest to `effort` that the model takes. A request to think never becomes `none` if it can."""
        if effort in self.efforts or effort not in EFFORTS:
            return effort
        thinking = [level for level in self.efforts if level != "none"]
        return min(thinking, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)), default="none")


def effort_of_budget(tokens: int) -> str:
    """The effort that a budget of thinking tokens stands for. A negative budget leaves it to the model."""
    if tokens <= 0:
        return "medium" if tokens else "none"
    return min(("low", "medium", "high"), key=lambda effort: abs(BUDGETS[effort] - tokens))


def profile_for(choice: Choice) -> Profile:
    """The profile of a candidate, with the user's corrections. Raises a `ConfigError` if one of those is wrong."""
    if choice.profile is None:
        return profile_of(choice.model)
    facts = {"like": choice.profile} if isinstance(choice.profile, str) else choice.profile
    return _corrected(choice.model, json.dumps(facts))


@functools.lru_cache(maxsize=1024)
def profile_of(model: str) -> Profile:
    """The profile that follows from a model's name."""
    name = model.lower()
    for family in _families().values():
        if found := re.search(f"{_START}(?:{family['pattern']})", name):
            numbers = found.groupdict()
            version = (int(numbers["major"]), int(numbers["minor"] or 0)) if numbers.get("major") else None
            if version is None and _is_among(name, family.get("newest", ())):
                version = _NEWEST
            profile = Profile(known=True, maker=family.get("maker"))
            for entry in family["facts"]:
                if _applies(entry, name, version):
                    profile = _with(profile, {key: value for key, value in entry.items() if key not in _CONDITIONS})
            return profile
    return Profile()


@functools.cache
def _families() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("profiles.toml").read_text(encoding="utf-8"))


def _applies(entry: Mapping[str, Any], name: str, version: tuple[int, int] | None) -> bool:
    if "since" in entry or "before" in entry:
        since, before = (tuple(map(int, entry.get(*end).split("."))) for end in (("since", "0"), ("before", "100")))
        if version is None or not since <= version < before:
            return False
    return _is_among(name, entry.get("names", ("*",))) and not _is_among(name, entry.get("except", ()))


def _is_among(name: str, patterns: Any) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _with(profile: Profile, facts: Mapping[str, Any]) -> Profile:
    """`refuses` and `more_efforts` add to what the profile has, and `accepts` takes away. Other facts replace."""
    changed: dict[str, Any] = {}
    for fact, value in facts.items():
        if fact not in ("refuses", "accepts", "more_efforts"):
            is_set = isinstance(getattr(profile, fact), frozenset)
            changed[fact] = frozenset(value) if is_set else tuple(value) if isinstance(value, list) else value
    profile = replace(profile, **changed)
    accepts = set(facts.get("accepts", ()))

    def without_accepted(settings: frozenset[str]) -> frozenset[str]:
        return frozenset(one for one in settings if accepts.isdisjoint((one, one.partition("=")[0])))

    return replace(
        profile,
        efforts=(*profile.efforts, *facts.get("more_efforts", ())),
        refuses=without_accepted(profile.refuses).union(facts.get("refuses", ())),
        refuses_when_thinking=without_accepted(profile.refuses_when_thinking),
    )


@functools.lru_cache(maxsize=256)
def _corrected(model: str, corrections: str) -> Profile:
    from pydantic import TypeAdapter, ValidationError  # slow to import, and few candidates have corrections

    facts = json.loads(corrections)
    like = facts.pop("like", model)
    if not isinstance(like, str) or (like != model and not profile_of(like).known):
        raise ConfigError(
            f"The profile of {model!r} names {like!r}, of which rolecast knows nothing. Name a GPT, Claude, Gemini, "
            "Mistral or DeepSeek model, or give the facts themselves, as in {most_output = 8192}."
        )
    allowed = [*(fact.name for fact in fields(Profile) if fact.name != "maker"), "accepts", "like"]
    for fact, value in facts.items():
        if fact not in allowed:
            raise unknown("fact of a profile:", fact, allowed)
        if isinstance(value, int | float) and value < 0:
            raise ConfigError(f"The profile of {model!r} has a wrong {fact}: it cannot be negative.")
        try:
            TypeAdapter(Profile).validate_json(json.dumps({fact.replace("accepts", "refuses"): value}), strict=True)
        except ValidationError as error:
            raise ConfigError(f"The profile of {model!r} has a wrong {fact}: {error.errors()[0]['msg']}.") from None
    for effort in (*facts.get("efforts", ()), facts.get("default_effort") or "none"):
        if effort not in EFFORTS:
            raise unknown("effort", effort, EFFORTS)
    for setting in (name for fact in ("refuses", "refuses_when_thinking", "accepts") for name in facts.get(fact, ())):
        if setting.partition("=")[0] not in _SETTINGS:
            raise unknown("setting in a profile:", setting, _SETTINGS)
    return _with(profile_of(like), {"known": True} | facts)
