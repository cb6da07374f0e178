"""A log's runs as the rows of a search, with today's outputs, actions and calls already known."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from rolecast.core.calls import Call, Usage
from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError
from rolecast.core.tools import Action, Tools
from rolecast.logs.runs import LoggedCall, LoggedRun
from rolecast.scorers.actions import under

_CHARS_PER_TOKEN = 4
_MOST_SLICES = 30
_UNANSWERED = "The log does not hold today's answer to them. Log each response with its request."
_FIRST_TURN_ONLY = (
    "{count:,} of {total:,} runs are conversations of several turns, and the agent is given only the first. "
    "To test every turn, search from the log alone, with no agent."
)


def replayable(runs: Iterable[LoggedRun]) -> tuple[list[LoggedRun], dict[str, int]]:
    """The runs that can be replayed, and the number of the others for each reason. Raises if none can."""
    given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str | bytes) else [runs]
    if not given or not all(isinstance(run, LoggedRun) for run in given):
        raise ConfigError("runs must be one or more of the runs that rolecast.load_log(path) returns.")
    left_out = Counter(run.missing for run in given if run.missing)
    if left_out.total() == len(given):
        reasons = " ".join(reason for reason, _ in left_out.most_common())
        raise ConfigError(f"None of the log's {len(given):,} runs can be replayed. {reasons}")
    return [run for run in given if not run.missing], dict(left_out)


def first_turns(runs: Sequence[LoggedRun], tools: Tools) -> tuple[list[Datapoint], dict[str, int]]:
    """Rows for an agent that is run for real: each run's input, with the answer and actions that the log has for it.

    The runs that lack these are counted by reason. A run that cannot be replayed may well have them.
    """
    rows = []
    left_out = Counter[str]()
    for run, tags in zip(runs, slicing_tags(runs), strict=True):
        calls = run.calls[: run._first_calls]
        actions = under(tools, actions_of(calls))
        if run.input is None or any(call.gap in ("content", "cut", "reply", "failed") for call in calls):
            left_out[run.missing or _UNANSWERED] += 1
        elif run._first_output is None and not actions:
            left_out[_UNANSWERED] += 1
        else:
            is_held = any(action.held for action in actions)  # the search ends such a run before it has an output
            rows.append(row := Datapoint(run.input, None if is_held else run._first_output, tags))
            row._actions, row._calls = actions, tuple(map(billed, calls))
    if not rows:
        raise ConfigError(f"None of the log's {len(runs):,} runs has an input with its answer. {' '.join(left_out)}")
    if longer := sum(run._first_calls < len(run.calls) for run in runs):
        logging.getLogger("rolecast").warning(_FIRST_TURN_ONLY.format(count=longer, total=len(runs)))
    return rows, dict(left_out)


def slicing_tags(runs: Sequence[LoggedRun]) -> list[dict[str, str]]:
    """Each run's tags, without those that have too many values to slice results by, such as a user's id."""
    values = Counter(name for name, _ in {pair for run in runs for pair in run.tags.items()})
    return [{name: value for name, value in run.tags.items() if values[name] <= _MOST_SLICES} for run in runs]


def actions_of(calls: Sequence[LoggedCall], roles: Sequence[str | None] = ()) -> list[Action]:
    """Every tool call in the replies. `roles` has the role of each of `calls`, if those are known."""
    return [
        Action(asked.name, asked.parsed(), step, roles[step] if roles else None)
        for step, call in enumerate(calls)
        for asked in (call.reply.calls if call.reply else ())
    ]


def billed(call: LoggedCall, role: str | None = None) -> Call:
    """The call as a search would have noted it, with no price yet. Tokens that were not logged are estimated."""
    usage = call.reply.usage if call.reply else None
    if usage is None:
        asked = sum(len(str(turn)) for turn in call.request.turns) + len(str(call.request.tools or ""))
        usage = Usage(asked // _CHARS_PER_TOKEN + 1, len(str(call.reply or "")) // _CHARS_PER_TOKEN + 1)
    return Call(call.provider, call.model or "", usage, None, call.started_at, call.latency_s, role=role)
