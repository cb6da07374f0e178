"""Works out from the turns of a run's requests which calls were made, and in what order, where the log does not say.

A record with no response may be a whole conversation, whose assistant turns were each a call. It may also be one
request, whose assistant turns are history or examples. Equal turns are one object here, so they are compared by `id`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from itertools import pairwise

from rolecast.logs.runs import LoggedCall

_PROMPT_START = 60  # characters; enough to tell two roles apart, and mostly before any date or name
_FEWEST_SHARING = 5  # conversations; fewer may open alike by chance


def prompt_of(call: LoggedCall) -> tuple[str | None, str]:
    """What the calls of one role have in common."""
    return call.model, call.request.system[:_PROMPT_START]


def examples_in(runs: Iterable[Sequence[LoggedCall]]) -> set[Hashable]:
    """The exchanges that open most conversations of a prompt, word for word. Those are a few-shot prompt's examples."""
    sharing: dict[Hashable, set[int]] = defaultdict(set)
    prompts: dict[Hashable, Hashable] = {}
    for calls in runs:
        ends = {prompt_of(call): call for call in calls}
        conversation = hash(tuple(map(_context, ends.values())))  # one that is repeated whole counts once
        for call in calls:
            sharing[prompt_of(call)].add(conversation)
            if call._implied and call.reply:
                sharing[exchange := _exchange(call)].add(conversation)
                prompts[exchange] = prompt_of(call)
    return {
        exchange
        for exchange, prompt in prompts.items()
        if (count := len(sharing[exchange])) >= _FEWEST_SHARING and 2 * count > len(sharing[prompt])
    }


def calls_made(calls: list[LoggedCall], examples: Set[Hashable]) -> list[LoggedCall]:
    """Of a run's calls, those that the agent made, each once and the oldest first."""
    once = _without_repeats(calls)
    if any(call._implied for call in calls):
        unanswered = {_context(call) for call in calls if not call.reply}
        # The records are requests if one is plainly so, or if a later record holds the reply to an earlier one.
        is_plain = any(not call.reply and not call._implied for call in calls)
        if is_plain or any(call.reply and _context(call) in unanswered for call in once):
            once = [call for call in once if not call._implied or _context(call) in unanswered]
        else:
            once = [call for call in once if not (call._implied and _exchange(call) in examples)]
            answered = {prompt_of(call) for call in once if call.reply}
            # A conversation may end with the user's goodbye, which no model was asked to answer.
            once = [call for call in once if call.reply or prompt_of(call) not in answered]
    return _oldest_first(once)


def _context(call: LoggedCall) -> tuple[object, ...]:
    return call.model, *map(id, call.request.turns)


def _exchange(call: LoggedCall) -> Hashable:
    turns = (id(turn) for turn in call.request.turns if turn.role != "system")
    return hash((prompt_of(call), str(call.reply), *turns))


def _without_repeats(calls: list[LoggedCall]) -> list[LoggedCall]:
    """A log of requests alone has the whole conversation so far in each record, so its early calls come many times."""
    if len(calls) <= 1 or all(call.reply and call.reply.finish_reason for call in calls):
        return calls
    kept: dict[object, LoggedCall] = {}
    for call in calls:
        key: object = _context(call)
        if key in kept and call.latency_s:  # it was timed, so the agent really asked twice
            key = id(call)
        if key not in kept or (call.reply and not (call._implied and kept[key].reply)):
            kept[key] = call
    return list(kept.values())


def _oldest_first(calls: list[LoggedCall]) -> list[LoggedCall]:
    """Calls with one time, or with none, are in the file's order. If their contexts shrink, that is newest first."""

    def continues(later: LoggedCall, earlier: LoggedCall) -> bool:
        longer, shorter = _context(later), _context(earlier)
        return len(longer) > len(shorter) and longer[: len(shorter)] == shorter

    tied = [(one, other) for one, other in pairwise(calls) if one.started_at == other.started_at]
    if sum(continues(one, other) - continues(other, one) for one, other in tied) > 0:
        calls = calls[::-1]
        calls.sort(key=lambda call: call.started_at)
    return calls
