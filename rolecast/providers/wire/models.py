"""What a model refuses, told from its name. A name that is not known here is taken to accept everything.

The facts come from the makers' SDKs, and from the tables of models in LiteLLM and Pydantic AI. They are kept by
generation and not by name, so that a model newer than this file is treated as the latest of its line.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace

from rolecast.core.choice import EFFORTS

# Tokens of thinking for each effort, on the models that take a budget. Claude's least is 1,024.
BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}

# A gateway or a cloud may put its own prefix first: openai/gpt-5, us.anthropic.claude-opus-5, ft:gpt-4.1:acme.
_START = r"(?:^|[/.:])"
_GPT = re.compile(_START + r"(?:chat)?gpt-(?P<major>\d)(?:\.(?P<minor>\d+))?")
_O_SERIES = re.compile(_START + r"o[134](?:-|$)")
_CLAUDE = re.compile(_START + r"claude-(?:[a-z]+-)?(?:(?P<major>\d)(?:[-.](?P<minor>\d)(?!\d))?)?")
_GEMINI = re.compile(_START + r"gemini-(?:(?P<major>\d)(?:\.(?P<minor>\d+))?)?")

_NEWEST = (99, 0)
_USUAL = ("low", "medium", "high")
_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
_PENALTIES = frozenset({"frequency_penalty", "presence_penalty"})
_TOKEN_LEVEL = frozenset({"logprobs", "top_logprobs", "logit_bias"})
# The first GPT to take each setting. Frameworks add these unasked, to suit the model that the agent names.
_SINCE_GPT = {
    "verbosity": (5, 0),
    "reasoning_context": (5, 4),
    "reasoning_mode": (5, 6),
    "prompt_cache_options": (5, 6),
}


@dataclass(frozen=True, slots=True)
class Traits:
    """How a model differs from one that accepts everything. Settings have the names that `Dialect.paths` gives them."""

    maker: str | None = None
    efforts: tuple[str, ...] = EFFORTS  # empty if the model cannot think
    default_effort: str | None = None
    budgets: tuple[int, int] | None = None  # the least and the most, if effort is given in tokens
    refuses: frozenset[str] = frozenset()
    refuses_when_thinking: frozenset[str] = frozenset()
    one_sampler: bool = False  # temperature or top_p, but not both
    hottest: float = 2
    most_output: int | None = None
    prefill: bool = True
    forced_tools: bool = True
    schemas: bool = True
    schema_with_tools: bool = True
    chat: bool = True  # served by Chat Completions, and not by Responses alone
    chat_tools_when_thinking: bool = True
    signs_calls: bool = False  # refuses a tool call in the history that has no thought signature

    def nearest(self, effort: str) -> str:
        """The effort closest to `effort` that the model takes. A request to think never becomes `none`."""
        if effort in self.efforts or effort not in EFFORTS:
            return effort
        thinking = [level for level in self.efforts if level != "none"]
        return min(thinking, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))


def effort_of_budget(tokens: int) -> str:
    """The effort that a budget of thinking tokens stands for. A negative one leaves it to the model."""
    if tokens <= 0:
        return "medium" if tokens else "none"
    return min(_USUAL, key=lambda effort: abs(BUDGETS[effort] - tokens))


@functools.lru_cache(maxsize=1024)
def traits_of(model: str) -> Traits:
    name = model.lower()
    if found := _GPT.search(name):
        return _gpt(name, _version(found))
    if _O_SERIES.search(name):
        return _o_series(name)
    if found := _CLAUDE.search(name):
        return _claude(name, _version(found)) if found["major"] or "mythos" in name else Traits("anthropic")
    if found := _GEMINI.search(name):
        return _gemini(name, _version(found)) if found["major"] or name.endswith("-latest") else Traits("gemini")
    return Traits()


def _version(found: re.Match[str]) -> tuple[int, int]:
    return (int(found["major"]), int(found["minor"] or 0)) if found["major"] else _NEWEST


def _gpt(name: str, version: tuple[int, int]) -> Traits:
    lacks = frozenset(setting for setting, since in _SINCE_GPT.items() if version < since) | {"top_k"}
    if version < (5, 0):
        most = 32768 if version == (4, 1) else 16384 if "gpt-4o" in name else 4096
        return Traits("openai", efforts=(), refuses=lacks, most_output=most)
    if "-chat" in name:  # the models behind ChatGPT, whose effort is fixed
        fixed = lacks | _SAMPLING if version > (5, 0) else lacks
        return Traits("openai", efforts=(), refuses=fixed | {"verbosity", "max_tokens"}, most_output=16384)
    if "-pro" in name:
        efforts: tuple[str, ...] = ("high",) if version == (5, 0) else ("medium", "high")
    elif "-codex" in name or "-astra" in name or ("-sol" in name and version > (6, 0)):
        efforts = _USUAL
    else:
        efforts = ("minimal" if version == (5, 0) else "none", *_USUAL)
    efforts += ("xhigh",) * (version >= (5, 2)) + ("max",) * (version >= (6, 0))
    if "-astra" in name and version >= (6, 3):
        lacks |= {"reasoning_mode"}
    return Traits(
        "openai",
        efforts=efforts,
        default_effort="none" if "none" in efforts and version < (5, 5) else "medium",
        refuses=lacks | {"max_tokens", "stop", "prediction"},
        refuses_when_thinking=_SAMPLING | _PENALTIES | _TOKEN_LEVEL,
        most_output=128_000,
        chat="-pro" not in name and "-codex" not in name,
        chat_tools_when_thinking=version < (5, 4),
    )


def _o_series(name: str) -> Traits:
    others = {"max_tokens", "stop", "prediction", "parallel_tool_calls", *_SINCE_GPT}
    return Traits(
        "openai",
        efforts=_USUAL,
        default_effort="medium",
        refuses=_SAMPLING | _PENALTIES | _TOKEN_LEVEL | others,
        most_output=100_000,
        chat="-pro" not in name and "-deep-research" not in name,
    )


def _claude(name: str, version: tuple[int, int]) -> Traits:
    every = Traits(
        "anthropic",
        refuses=frozenset() if "opus" in name and version >= (4, 6) else frozenset({"speed"}),
        refuses_when_thinking=_SAMPLING,
        one_sampler=version >= (4, 1),
        hottest=1,
        schemas=version >= (4, 1),
    )
    if version < (3, 7):
        return replace(every, efforts=(), most_output=8192 if version == (3, 5) else 4096)
    if version < (4, 6):
        most = 32_000 if "opus" in name and version < (4, 5) else 64_000
        refuses = every.refuses | {"inference_geo"}
        return replace(every, budgets=(BUDGETS["minimal"], most - 1), refuses=refuses, most_output=most)
    largest = "fable" in name or "mythos" in name
    always_thinks = largest or (version >= (5, 5) and "haiku" not in name)
    return replace(
        every,
        efforts=("none",) * (not always_thinks) + _USUAL + ("xhigh",) * (version >= (4, 7)) + ("max",),
        default_effort="high" if version >= (5, 0) else "none",
        refuses=every.refuses | _SAMPLING if version >= (4, 7) else every.refuses,
        most_output=128_000,
        prefill=False,
        forced_tools=not always_thinks or version == (5, 0),
    )


def _gemini(name: str, version: tuple[int, int]) -> Traits:
    every = Traits("gemini", refuses=_PENALTIES | {"seed"}, most_output=65_536, schema_with_tools=version >= (3, 0))
    if version < (2, 5):
        return replace(every, efforts=(), most_output=8192)
    if version < (3, 0):
        if "-pro" in name:
            return replace(every, efforts=EFFORTS[1:], budgets=(128, 32_768))
        return replace(every, budgets=(512 if "-lite" in name else 1, 24_576))
    if "-pro" in name:
        efforts: tuple[str, ...] = ("low", "high") if version == (3, 0) else _USUAL
    else:
        efforts = ("minimal", *_USUAL) if version < (3, 7) else _USUAL
    efforts += ("xhigh",) * ("-hydrogen" in name or "-neon" in name)
    fixed_sampling = version >= (3, 6) or (version == (3, 5) and "-lite" in name)
    refuses = every.refuses | _SAMPLING if fixed_sampling else every.refuses
    return replace(every, efforts=efforts, refuses=refuses, signs_calls=True)
