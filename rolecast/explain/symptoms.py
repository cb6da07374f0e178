"""Finds the symptoms that go with a lower score, such as replies that are cut short or malformed tool calls.

Each run of a combination is compared with the pick's run on the same datapoint.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from rolecast.core.explanations import Cause
from rolecast.explain.runs import Run
from rolecast.providers.faults import stored_kind

# `Cause` lists causes before their effects: a reply that is cut short may break a tool call, which raises an error.
_ORDER = get_args(Cause)
_OFF = frozenset({"none", "false", "off", "no", "skip", "0"})  # candidates that switch their role off
_LONGER = 1.5  # times the pick's calls
_Z = 1.7  # for a sign test, which 3 runs against 0 just pass. The loss itself has passed a much stricter test.
_LEAST_SHARE = 1 / 3  # the runs that show a symptom must account for this share of the loss
_ENOUGH_WITHOUT = 5  # runs, to see whether the loss is there without the symptom too
_LONGEST_ERROR = 160

NOUNS: dict[Cause, str] = {
    "cut_short": "replies cut short",
    "malformed": "malformed tool calls",
    "filtered": "replies that the provider filtered",
    "empty": "empty replies",
    "skipped": "answering by itself",
    "no_tools": "answering without its tools",
    "loop": "longer loops",
    "error": "errors",
    "actions": "actions that differ from today's",
}
_PHRASES: dict[Cause, str] = {
    "cut_short": "the replies of {role} are cut short {detail}",
    "malformed": "{role} makes malformed tool calls ({detail})",
    "filtered": "the provider filters the replies of {role}",
    "empty": "{role} gives empty replies",
    "skipped": "{role} is never reached, because {detail}",
    "no_tools": "{role} answers without calling the tools that it calls in the pick",
    "loop": "{role} runs a longer loop ({detail})",
    "error": "the agent raises an error ({detail})",
}


@dataclass(frozen=True, slots=True)
class Pair:
    """A run of the pick and another's on one datapoint. `swapped` has the other's candidates where they differ."""

    point: int
    pick: Run
    other: Run
    swapped: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Symptom:
    """A fault that shows in `role`, in `count` of `runs` runs. Any of the swapped roles in `suspects` may cause it.

    `lost` is the total by which those runs score below the pick's.
    """

    cause: Cause
    role: str
    detail: str
    suspects: frozenset[str]
    count: int = 1
    runs: int = 1
    lost: float = 0.0

    def __str__(self) -> str:
        phrase = _PHRASES[self.cause].format(role=self.role, detail=self.detail).removesuffix("()").strip()
        return f"In {self.count:,} of {self.runs:,} runs, {phrase}."


def symptoms(pairs: Sequence[Pair]) -> list[Symptom]:
    """The symptoms that go with the lower score. The likeliest root cause comes first."""
    found: defaultdict[tuple[Cause, str], dict[int, Symptom]] = defaultdict(dict)
    in_pick = Counter[tuple[Cause, str]]()
    for place, pair in enumerate(pairs):
        theirs = {(s.cause, s.role): s for s in _signs(pair.other, pair.pick, pair.swapped)}
        ours = {(s.cause, s.role) for s in _signs(pair.pick, pair.other, pair.swapped)}
        in_pick.update(ours - set(theirs))
        for key in theirs.keys() - ours:
            found[key][place] = theirs[key]
    losses = [pair.pick.score - pair.other.score for pair in pairs]
    telling = []
    for (cause, role), shown in found.items():
        more, fewer = len(shown), in_pick[cause, role]
        if more - fewer >= _Z * math.sqrt(more + fewer) and _accounts_for_the_loss(losses, set(shown)):
            [((detail, suspects), _)] = Counter((s.detail, s.suspects) for s in shown.values()).most_common(1)
            if cause == "loop":
                detail = _loop_lengths([pairs[place] for place in shown], role)
            lost = sum(losses[place] for place in shown)
            telling.append(Symptom(cause, role, detail, suspects, more, len(pairs), lost))
    most = max((symptom.count for symptom in telling), default=0)
    return sorted(telling, key=lambda s: (s.count < most / 2, _ORDER.index(s.cause), -s.count, s.role))


def _accounts_for_the_loss(losses: list[float], shown: set[int]) -> bool:
    """Whether the runs that show a symptom account for much of the loss, and lose clearly more than the others."""
    with_it = [loss for place, loss in enumerate(losses) if place in shown]
    without = [loss for place, loss in enumerate(losses) if place not in shown]
    if not 0 < _LEAST_SHARE * sum(losses) < sum(with_it):
        return False
    return len(without) < _ENOUGH_WITHOUT or fmean(without) < fmean(with_it) / 2


def _signs(run: Run, beside: Run, swapped: Mapping[str, str]) -> Iterator[Symptom]:
    """The faults that `run` shows, compared with the run `beside` it on the same datapoint."""
    order, usual = list(run.by_role), list(beside.by_role)
    is_ambiguous = run.is_ambiguous or beside.is_ambiguous
    # A role that makes no call is a setting, such as a prompt, and may cause any symptom.
    settings = {role for role in swapped if role not in order and (role not in usual or _is_off(swapped[role]))}
    if is_ambiguous:
        settings = set(swapped)

    def sign(cause: Cause, role: str, detail: str, upstream: Sequence[str]) -> Symptom:
        nearest = [each for each in upstream if each in swapped][-1:]
        return Symptom(cause, role, detail, frozenset([*nearest, *settings]))

    for place, role in enumerate(order):
        steps, others = run.by_role[role], beside.by_role.get(role, [])
        upstream = order[: place + 1]
        yield from (sign(step.flaw, role, step.detail, upstream) for step in steps if step.flaw)
        if others and len(steps) >= _LONGER * len(others):
            yield sign("loop", role, "", upstream)
        if any(step.used_tools for step in others) and not any(step.used_tools for step in steps):
            yield sign("no_tools", role, "", upstream)
    missed = [role for role in usual if role not in order]
    if run.error:
        # A call that its provider refused leaves no step, so the fault is the next role's.
        upstream = order + missed[:1] if stored_kind(run.error) else [step.role for step in run.steps] or missed[:1]
        yield sign("error", "", run.error.partition("\n")[0][:_LONGEST_ERROR], upstream)
    elif missed and not is_ambiguous:
        if _is_off(swapped.get(missed[0], "")):
            yield sign("skipped", missed[0], "it is switched off", ())
        elif upstream := usual[: usual.index(missed[0])]:
            how = "answers by itself" if run.steps[-1].role == upstream[-1] else "passes it by"
            yield sign("skipped", missed[0], f"{upstream[-1]} {how}", upstream)


def unreached(pairs: Sequence[Pair]) -> set[str]:
    """The swapped roles that the pick calls and the other combination never does. They cannot have caused its loss."""
    if len(pairs) < _ENOUGH_WITHOUT or any(pair.other.is_ambiguous for pair in pairs):
        return set()
    refused = any(pair.other.error and stored_kind(pair.other.error) for pair in pairs)
    called = {role for pair in pairs for role in pair.other.by_role}
    usual = {role for pair in pairs for role in pair.pick.by_role}
    idle = {role for role, label in pairs[0].swapped.items() if role in usual - called and not _is_off(label)}
    return idle if called and not refused else set()


def _is_off(label: str) -> bool:
    return label.lower() in _OFF


def _loop_lengths(pairs: Sequence[Pair], role: str) -> str:
    theirs = fmean(len(pair.other.by_role[role]) for pair in pairs)
    ours = fmean(len(pair.pick.by_role[role]) for pair in pairs)
    return f"{round(theirs, 1):g} calls against the pick's {round(ours, 1):g}"
