"""Notices stored scores that the agent would no longer earn, though its code is the same.

A prompt can live where no fingerprint of the code sees it: in a file, a dict, a database. So a few stored evaluations
are run again on their stored replies, with nothing sent, and their requests are compared with those that were stored.
A date, a time or a UUID in a request is no difference.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import anyio

from rolecast.actors.executor import Material
from rolecast.core.calls import Call
from rolecast.core.outcomes import Cell, Outcome
from rolecast.core.secrets import MASK, Secrets
from rolecast.identity.dates import steady_digest, steady_text
from rolecast.runners.calling import in_own_task
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.references import REFERENCE, labelled
from rolecast.store.outputs import CUT
from rolecast.store.reader import SearchReader

_READ = 100  # runs among which a rare branch is looked for
_FEWEST = 3
_MOST = 8  # each runs the agent's tools, and delays the start
_CONFIRMING = 6  # reruns; an agent that picks one of two prompts at random then looks edited once in 128 times
_CLOCK_S = 1.05  # a wait, after which a time in a prompt has changed, and so shows as noise and not as an edit
_WORD_BREAK = re.compile(r'\\[nrt]|[\s"]+')
_CHANGED = (
    "The agent's requests have changed since its scores were stored{where}, so those scores no longer count. "
    "Calls that are the same come from the cache, if it is on."
)
_REMEDY = (
    "They are reused. If the agent has changed, run again with fresh=True (--fresh). To say yourself when it changes, "
    "give the problem a version."
)
_UNSTEADY = f"The agent's requests differ from run to run, so its stored scores cannot be checked. {_REMEDY}"
_CHARGED = (
    "The agent uses rolecast.charge, so running it again would cost money, and its stored scores cannot be checked. "
    + _REMEDY
)
_UNCACHED = (
    "Some scores are from the first release, which kept no requests, and the cache lacks the ones that the agent makes "
    f"now. So those scores cannot be checked. {_REMEDY}"
)
_RAISES = (
    "An evaluation that used to work now raises, so the stored scores cannot be checked. {remedy} The error: {error}"
)


@dataclass(frozen=True, slots=True)
class Staleness:
    """`stale` means that no stored score may be reused. A `warning` without it means that this could not be checked."""

    stale: bool = False
    warning: str | None = None


class StoredRun:
    """A stored run, and the means to compare it with a rerun. `assignment` reruns it offline, on its stored replies.

    `needs_actions` says that the search has no labels, so the stored actions are what new runs are graded against.
    """

    def __init__(self, then: Outcome, assignment: Assignment, needs_actions: bool) -> None:
        self._then = then
        self.has_requests = any(call.digest for call in then.calls)  # format 1 kept no trace of them
        self._needs_actions = needs_actions
        self._secrets = Secrets(os.environ)
        self._names = [{call.digest, self._name(call)} for call in then.calls]
        self._known = set[str | None]().union(*self._names)
        self.assignment = replace(assignment, offline=True, replies=self._replies())

    def new_calls(self, now: Outcome) -> dict[str | None, Call]:
        """The calls of a rerun that the stored run did not make, each under a name that stands for its request."""
        if now.missed and self._is_known(now.missed[0]):
            return {}  # its reply was never stored, and all that follows is the agent's answer to the refusal
        return {
            self._name(call): call for call in (*now.missed, *now.calls) if call.digest and not self._is_known(call)
        }

    def differs(self, now: Outcome) -> bool:
        """Whether a rerun made a new LLM call, or finished without one of the stored run's calls."""
        if self.new_calls(now):
            return True
        return _finished(now) and bool(self._not_made(now))

    def acts_otherwise(self, now: Outcome) -> bool:
        """Whether a rerun took other actions on the same replies, in a search that grades by stored actions."""
        return self._needs_actions and _finished(now) and _actions(now) != _actions(self._then)

    def shows_edit(self, calls: Sequence[Call]) -> bool | None:
        """Whether a request that varies from run to run has also been edited. `calls` has it from several reruns.

        Words that differ between the reruns are noise, such as a counter or a random id. It was edited if the remaining
        words fit no stored request. The answer is `None` if the requests cannot be lined up word by word.
        """
        reruns = [self._words(call) for call in calls]
        if len({len(words) for words in reruns}) > 1 or not all(call.request for call in (*calls, *self._then.calls)):
            return None
        agreed = [(place, words[0]) for place, words in enumerate(zip(*reruns, strict=True)) if len(set(words)) == 1]
        stored = (words for words in map(self._words, self._then.calls) if len(words) == len(reruns[0]))
        return not any(all(words[place] == word for place, word in agreed) for words in stored)

    def reaches_the_end(self, now: Outcome) -> bool:
        """Whether a rerun that was stopped by a new call had come to the stored run's last one."""
        return len(self._not_made(now)) <= 1

    def _not_made(self, now: Outcome) -> list[set[str | None]]:
        made = {name for call in now.calls for name in (call.digest, self._name(call))}
        return [names for names in self._names if names.isdisjoint(made)]

    def _is_known(self, call: Call) -> bool:
        return call.digest in self._known or self._name(call) in self._known

    def _name(self, call: Call) -> str | None:
        """What identifies a request: its digest without dates, or, if its text was not stored, its exact digest."""
        return steady_digest(call.model, self._text(call)) if call.request else call.digest

    def _words(self, call: Call) -> list[str]:
        return _WORD_BREAK.split(steady_text(self._text(call)))

    def _text(self, call: Call) -> str:
        return self._secrets.redact(call.request.decode(errors="replace"))

    def _replies(self) -> dict[str, Call]:
        """The stored replies that are exactly as the agent got them, by their requests' names.

        A reply that was masked or cut could change the agent's next request, so it is left out. So are the replies to
        equal requests, which cannot be told apart, and those with no finish reason, which may be errors or half a
        stream.
        """
        made = Counter(name for names in self._names for name in names)
        return {
            name: call
            for call, names in zip(self._then.calls, self._names, strict=True)
            if call.finish_reason and call.reply
            if not call.reply.endswith(CUT.encode()) and MASK.encode() not in call.reply
            for name in names
            if name and made[name] == 1
        }


def sample_stored(reader: SearchReader, material: Material) -> list[StoredRun] | None:
    """A few stored runs to check, or `None` if none could be run again for nothing. It blocks.

    A run is graded again only if a judge was called, so that the judge's requests are compared too.
    """
    stored = reader.spread(_READ)
    if not stored and any(call.digest for _, then in reader.spread(_READ, charged=True) for call in then.calls):
        return None
    sample = []
    for cell, then in _varied(stored):
        datapoint = material.dataset[cell.point]
        grade = any(call.purpose == "judge" and call.digest for call in then.calls)
        if grade and material.referee is not None:
            if (row := material.ungraded.get(Cell(material.referee, cell.point, REFERENCE))) is None:
                grade = False
                then.calls = [call for call in then.calls if call.purpose == "agent"]
            else:
                datapoint = labelled(datapoint, material.recall(row))
        row_key = material.row(cell.point) if any(call.digest for call in then.calls) else ""  # format 1 had none
        assignment = Assignment(material.candidates(cell.arm), datapoint, cell, grade=grade, row=row_key)
        sample.append(StoredRun(then, assignment, needs_actions=material.referee is not None))
    return sample


async def check_stored(evaluation: Evaluation, stored: Sequence[StoredRun] | None) -> Staleness:
    """Compare the runs of `sample_stored` with what the agent asks for today, one at a time."""
    if stored is None:
        return Staleness(warning=_CHARGED)
    suspects = []
    doubt = None
    for run in stored:
        now = await in_own_task(partial(evaluation, run.assignment))
        if not run.has_requests:  # only the cache can say that they are the same
            doubt = doubt or (_UNCACHED if now.missed else None)
        elif now.error and not now.missed and not run.new_calls(now):  # as likely a missing key or service as an edit
            doubt = doubt or _RAISES.format(remedy=_REMEDY, error=now.error)
        elif run.differs(now) or run.acts_otherwise(now):
            suspects.append((run, now))
    if suspects:
        await anyio.sleep(_CLOCK_S)
    for run, now in suspects:
        if not run.differs(now):
            if await _acts_steadily(evaluation, run, now):
                return Staleness(True, _CHANGED.format(where=" (first seen in its actions)"))
            continue
        match await _was_edited(evaluation, run, now):
            case True:
                call = next(iter(run.new_calls(now).values()), None)
                where = call and (call.site or call.role or call.model)
                return Staleness(True, _CHANGED.format(where=f" (first seen at {where})" if where else ""))
            case None:
                return Staleness(warning=_UNSTEADY)
        if not run.reaches_the_end(now):
            doubt = doubt or _UNSTEADY
    return Staleness(warning=doubt)


async def _was_edited(evaluation: Evaluation, run: StoredRun, now: Outcome) -> bool | None:
    """Run it several times more, to tell an edit from a request that varies by itself. `None` if that is unclear."""
    first = run.new_calls(now)
    calls = list(first.values())[:1]
    for _ in range(_CONFIRMING):
        again = await in_own_task(partial(evaluation, run.assignment))
        new = run.new_calls(again)
        if not run.differs(again) or bool(first) != bool(new):
            return None
        if first and first.keys().isdisjoint(new):
            calls.append(next(iter(new.values())))
            if not (edited := run.shows_edit(calls)):
                return edited
    return True


async def _acts_steadily(evaluation: Evaluation, run: StoredRun, now: Outcome) -> bool:
    """Whether further reruns all take the actions of `now`. Actions that vary by themselves are no sign of an edit."""
    for _ in range(_CONFIRMING):
        if _actions(await in_own_task(partial(evaluation, run.assignment))) != _actions(now):
            return False
    return True


def _finished(now: Outcome) -> bool:
    return not now.missed and now.status in ("scored", "ungraded")


def _actions(outcome: Outcome) -> list[str]:
    return sorted(json.dumps([each.name, each.arguments], sort_keys=True, default=repr) for each in outcome.actions)


def _varied(stored: Sequence[tuple[Cell, Outcome]]) -> list[tuple[Cell, Outcome]]:
    """A few runs that between them reach every role and calling line, since the edit may be in a rare branch."""
    usable = [pair for pair in stored if any(call.purpose == "agent" for call in pair[1].calls)]
    seen: set[object] = set()
    novel: list[tuple[Cell, Outcome]] = []
    others: list[tuple[Cell, Outcome]] = []
    for pair in usable:
        path = frozenset((call.purpose, call.role, call.site) for call in pair[1].calls)
        marks = {*path, len(pair[1].calls)}
        (others if marks <= seen else novel).append(pair)
        seen |= marks
    return (novel + others[:: max(1, len(others) // _FEWEST)])[: min(_MOST, len(novel) + _FEWEST - 1)]
