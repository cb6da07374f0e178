"""Chooses a scorer from a sample of expected answers, or of an agent's outputs."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from rolecast.core.choice import Choice
from rolecast.inputs.numerals import readings
from rolecast.scorers.answers import as_json, without_thinking
from rolecast.scorers.matching import is_label

_MOST_DISTINCT = 0.75  # of a sample; with more different values than this, they may not come from a fixed set
_LEAST_REPEATED = 1 / 3  # below this, today's agent fails `exact` so often that a model which always fails looks alike


def scorer_for_answers(answers: Sequence[object]) -> str:
    """The name of the scorer that suits the expected answers of a dataset."""
    texts = [str(answer).strip() for answer in answers if answer is not None]
    if texts and all(re.fullmatch(r"[A-J]|\([A-J]\)", text) for text in texts):
        return "choice"
    if texts and all(map(_is_number, texts)):
        return "numeric"
    return "exact" if are_short(answers) else "judge"


def scorer_for_outputs(outputs: Sequence[object], repeated: float | None = None) -> str:
    """`exact` if today's outputs are labels, and `judge` if they are free text or the sample does not show which.

    Titles are as short as labels, so shortness is not enough. A label recurs among the outputs, or is a single word,
    or comes again when the agent runs twice on one input. `repeated` is how often it did, if that was tried.
    """
    if not are_short(outputs):
        return "judge"
    if repeated is not None:
        return "exact" if repeated >= _LEAST_REPEATED else "judge"
    single_words = all(len(str(leaf).split()) <= 1 for output in outputs for leaf in _leaves(output))
    return "exact" if single_words or recur(outputs) else "judge"


def are_short(outputs: Sequence[object]) -> bool:
    """Whether some output is not empty, and every value in each is as short as a label."""
    return not all(map(is_empty, outputs)) and all(is_label(leaf) for output in outputs for leaf in _leaves(output))


def recur(outputs: Sequence[object]) -> bool:
    """Whether different inputs often got the same output. Empty outputs say nothing about the others."""
    counts = tally([output for output in outputs if not is_empty(output)])
    return len(counts) <= _MOST_DISTINCT * counts.total()


def tally(outputs: Sequence[object]) -> Counter[tuple[str, ...]]:
    """How often each different output occurs."""
    return Counter(tuple(map(str, _leaves(output))) for output in outputs)


def is_empty(output: object) -> bool:
    """Whether an output holds no value: `None`, blank text, or a structure with nothing else in it."""
    return all(leaf is None or not str(leaf).strip() for leaf in _leaves(output))


def default_judge(today: Mapping[str, str], providers: Mapping[str, str]) -> str | Choice:
    """The model of the last role. It writes the output, so it can read it, and it is known to be within reach.

    `today` has each role's model, in the order of their calls, and `providers` says whose API each role calls.
    """
    role, model = list(today.items())[-1]
    # A plain name would be sent to OPENAI_BASE_URL, if that is set.
    return Choice(model, provider=providers[role]) if providers.get(role) in ("anthropic", "gemini") else model


def _is_number(text: str) -> bool:
    read = readings(text)
    return read.value() is not None and not read.needs_comma and not re.match(r"0\d", text)  # 007 is a code


def _leaves(value: object) -> Iterator[object]:
    """The plain values in an output, which may be a structure or the JSON text of one."""
    if isinstance(value, str):
        value = without_thinking(value)
        if value.lstrip().startswith(("{", "[", "```json")):
            with suppress(ValueError, RecursionError):
                value = json.loads(value.strip().removeprefix("```json").strip("`"))
    else:
        with suppress(TypeError):  # an expected answer may be any object
            value = as_json(value)
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value
