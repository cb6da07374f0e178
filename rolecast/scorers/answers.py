"""What every scorer does first: turn a value into text, and find the part of an output that is its answer."""

from __future__ import annotations

import ast
import dataclasses
import enum
import json
import re
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

from rolecast.core.errors import ConfigError

# Their objects are pydantic models too, but hold ids, counts and prompts that could match by chance.
_SDKS = re.compile(
    r"(openai|anthropic|google|litellm|ollama|groq|mistralai|cohere|agents|crewai|pydantic_ai"
    r"|(langchain|langgraph|llama_index|autogen)\w*)\."
)
_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning|reflection|scratchpad)"
_THOUGHT_OPENS = rf"<{_TAG}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_THOUGHT_CLOSES = rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
_THOUGHT_EDGE = re.compile(rf"(?P<opens>{_THOUGHT_OPENS})|{_THOUGHT_CLOSES}", re.IGNORECASE)
_ANSWER_TAG = re.compile(r"\s*<answer>(.*)</answer>\s*", re.IGNORECASE | re.DOTALL)
_NEW_QUESTION = re.compile(
    r"\n(?P<gap>[ \t]*+\n)?[ \t*#]*+(?:\[question\]|(?:question|q|problem|human|user)(?P<numbered> \d+)?\**:)",
    re.IGNORECASE,
)
_FINAL = re.compile(r"\\boxed|^####[ \t]*+[-$\d]|\bfinal answer\b", re.IGNORECASE | re.MULTILINE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*+\{")
_LONGEST_BOX = 400


def as_data(value: object) -> Any:
    """`value` as plain data: an enum's value, or a model's fields. Raises a `TypeError` for any other object."""
    if isinstance(value, enum.Enum):
        return as_data(value.value)
    if value is None or isinstance(value, str | Number | list | tuple | dict):
        return value
    if type(value).__module__.startswith("crewai") and hasattr(value, "raw"):  # the result of a crew or of a task
        return as_data(getattr(value, "pydantic", None) or getattr(value, "json_dict", None) or value.raw)
    if not _SDKS.match(f"{type(value).__module__}."):
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json")
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(
        f"A built-in scorer grades text, numbers, lists, dicts and your own models, not a {type(value).__name__}."
    )


def as_text(value: object) -> str:
    """`value` as text, which is JSON if it has parts."""
    data = as_data(value)
    if isinstance(data, list | tuple | dict):
        return json.dumps(data, ensure_ascii=False, default=_part)
    return "" if data is None else str(data)


def as_json(value: object) -> Any:
    """`value` as `json.loads` would give it, so that a tuple equals a list and a model equals its fields."""
    return json.loads(json.dumps(as_data(value), default=_part))


def answer_text(actual: object, expected: object = None) -> str:
    """An output less the model's thinking, unless the `expected` answer has such tags as well."""
    text = as_text(actual)
    if not isinstance(actual, str) or (isinstance(expected, str) and re.search("<answer>", expected)):
        return text
    if not (isinstance(expected, str) and _THOUGHT_EDGE.search(expected)):
        text = without_thinking(text)
    return tagged[1] if (tagged := _ANSWER_TAG.fullmatch(text)) else text


def without_thinking(text: str) -> str:
    """`text` less each block of thought."""
    kept: list[str] = []
    start = 0
    opened: re.Match[str] | None = None
    for edge in _THOUGHT_EDGE.finditer(text):
        if edge["opens"]:
            opened = opened or edge
            continue
        # With no opening tag, the chat template put it in the prompt, so all that came before was thought.
        kept = [*kept, text[start : opened.start()]] if opened else []
        start = edge.end()
        opened = None
    # A block that never closes was cut short. In the middle of a line, a tag is only being talked about.
    cut_short = opened and not text[start : opened.start()].rpartition("\n")[2].strip()
    return "".join(kept) + text[start : opened.start() if opened and cut_short else None]


def before_next_question(text: str, answer: re.Pattern[str]) -> str:
    """`text` up to where a model that has given an `answer` runs on into a question of its own making."""
    first = answer.search(text)
    final = _FINAL.search(text)
    for heading in _NEW_QUESTION.finditer(text, first.end()) if first else ():
        end = heading.start()
        # Numbered questions may be the steps of one solution, and a colon introduces the question that was asked.
        set_apart = heading["gap"] and not heading["numbered"] and not text[max(end - 9, 0) : end].strip().endswith(":")
        stated = not heading["numbered"] and re.search(r"(?i)\banswer is\b.*\s*\Z", text[max(end - 200, 0) : end])
        if set_apart or stated or (final and final.start() < end):
            return text[:end]
    return text


def boxes(text: str) -> Iterator[tuple[int, str]]:
    r"""Where each `\boxed{...}` that holds something starts, and what it holds."""
    for box in _BOX.finditer(text):
        depth = 1
        for brace in re.finditer("[{}]", held := text[box.end() : box.end() + _LONGEST_BOX]):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                if held[: brace.start()].strip():
                    yield box.start(), held[: brace.start()]
                break


def accepted(expected: object, any_of: bool) -> list[Any]:
    """The answers that count as right: `expected` itself, or with `any_of`, each item of a list."""
    items = listed(expected) if any_of else None
    if items == []:
        raise ConfigError("The scorer needs at least one accepted answer, and this datapoint's list is empty.")
    return items or [_answer_of(expected)]


def listed(expected: object) -> list[Any] | None:
    """The items of a list, also as a cell of a CSV file spells one. `None` for anything else."""
    if isinstance(expected, str) and expected.startswith("[") and expected.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                return listed(parse(expected))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return list(expected) if isinstance(expected, list | tuple | set | frozenset) else None


def _answer_of(expected: object) -> object:
    """With no labels, the expected answer is the baseline's output, thinking and all."""
    if isinstance(expected, str) and (answer := without_thinking(expected)) != expected and answer.strip():
        return answer.strip()
    return expected


def _part(value: object) -> object:
    try:
        data = as_data(value)
    except TypeError:
        return str(value)
    return str(value) if data is value else data
