"""The scorer that a search file names, tried on the dataset while that is still free."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError, unknown
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.text import brief
from rolecast.scorers.judges import judge, prefer, rubric
from rolecast.scorers.traits import PLAIN

_JUDGES: list[Callable[..., Any]] = [judge, prefer, rubric]
_EXAMPLES = {"model": '"gpt-5.4-mini"', "criteria": '"The reply is polite."'}


def by_name(name: str, options: Mapping[str, Any], answers: Sequence[object]) -> Callable[..., Any]:
    """The scorer with its options. Raises a `ConfigError` for a bad option, or one of `answers` that it cannot use."""
    scorers = {scorer.__name__: scorer for scorer in (*PLAIN, *_JUDGES)}
    if name not in scorers:
        raise unknown("scorer", name, scorers)
    _check_options(name, inspect.signature(scorers[name]).parameters, options)
    if scorers[name] in _JUDGES:
        model = options["model"]
        return scorers[name](**{**options, "model": Choice.from_dict(model) if isinstance(model, dict) else model})  # type: ignore[no-any-return]
    scorer = functools.partial(scorers[name], **options) if options else scorers[name]
    scorer("A" if name == "choice" else 0, "")  # a bad option is no datapoint's fault
    for position, answer in enumerate(answers, 1):
        try:
            scorer(answer, "")
        except ConfigError as error:
            raise ConfigError(f"Datapoint {position}: {error} Correct it, or choose another scorer.") from None
    if name == "numeric" and "decimal_comma" not in options:
        _check_one_notation(answers)
    return scorer


def _check_options(name: str, parameters: Mapping[str, inspect.Parameter], options: Mapping[str, Any]) -> None:
    known = {option: parameters[option].default for option in parameters if option not in ("expected", "actual")}
    for option, value in options.items():
        if option not in known:
            raise unknown(f"option of the scorer {name}:", option, known)
        if isinstance(known[option], bool) and not isinstance(value, bool):
            raise ConfigError(f"The scorer's {option} must be true or false, not {brief(value)}.")
    required = [option for option, default in known.items() if default is inspect.Parameter.empty]
    if absent := [option for option in required if option not in options]:
        example = ", ".join(f"{option} = {_EXAMPLES[option]}" for option in required)
        needed = "a model" if absent[0] == "model" else absent[0]
        raise ConfigError(f'The judge needs {needed}. Write scorer = {{ name = "{name}", {example} }}.')


def _check_one_notation(answers: Sequence[object]) -> None:
    """Beside `12,5`, an expected `3,142` is hardly the 3142 that it would be taken for."""
    numbers = [(answer, readings(answer)) for answer in answers if isinstance(answer, str)]
    doubtful = next((answer for answer, read in numbers if read.ambiguous), None)
    if doubtful and any(read.needs_comma for _, read in numbers):
        raise ConfigError(
            f"Some expected answers have a decimal comma, so {ambiguity(doubtful)} "
            'For 1,234 to be a decimal, write scorer = { name = "numeric", decimal_comma = true }.'
        )
