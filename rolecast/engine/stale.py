"""Notices stored scores that the agent would no longer earn, though its code is the same.

A prompt can live where no fingerprint of the code sees it: in a file, a dict, a database. So a few stored evaluations
are run again on their stored replies, with nothing sent, and their requests are compared with those that were stored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import anyio

from rolecast.actors.executor import Material
from rolecast.core.calls import Call
from rolecast.core.outcomes import Cell, Outcome
from rolecast.core.secrets import MASK
from rolecast.runners.calling import in_own_task
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.references import REFERENCE, labelled
from rolecast.store.outputs import CUT
from rolecast.store.reader import SearchReader

_READ = 100  # runs among which a rare branch is looked for
_FEWEST = 3
_MOST = 8  # each runs the agent's tools, and delays the start
_CONFIRMING = 6  # runs; a prompt drawn at random from two passes for an edit once in 64 times
_CLOCK_S = 1.05  # a prompt that tells the time to the second has moved on by then
_CHANGED = (
    "The agent's requests have changed since its scores were stored{where}, so those scores no longer count. "
    "Calls that are the same come from the cache, if it is on."
)
_UNSTEADY = (
    "The agent's requests differ on every run, as a time or a random id in a prompt makes them, so its stored scores "
    "cannot be checked. They are reused. If the agent has changed, run again with fresh=True (--fresh)."
)
_RAISES = (
    "An evaluation that used to work now raises, so the stored scores cannot be checked. They are reused. "
    "If the agent has changed, run again with fresh=True (--fresh). The error: {error}"
)


@dataclass(frozen=True, slots=True)
class Staleness:
    """`stale` means that no stored score may be reused. `warning` is what to tell the user, if anything."""

    stale: bool = False
    warning: str | None = None


def sample_stored(reader: SearchReader, material: Material) -> list[tuple[Assignment, Outcome]]:
    """A few stored runs, each with the offline assignment that would make it again. It blocks.

    A run is graded again only if a judge was called, so that the judge's requests are compared too.
    """
    sample = []
    for cell, then in _varied(reader.spread(_READ)):
        datapoint = material.dataset[cell.point]
        grade = any(call.purpose == "judge" for call in then.calls)
        if grade and material.referee is not None:
            if (row := material.ungraded.get(Cell(material.referee, cell.point, REFERENCE))) is None:
                grade = False
                then.calls = [call for call in then.calls if call.purpose == "agent"]
            else:
                datapoint = labelled(datapoint, material.recall(row))
        models = material.candidates(cell.arm)
        sample.append((Assignment(models, datapoint, cell, grade=grade, offline=True, replies=_replies(then)), then))
    return sample


async def check_stored(evaluation: Evaluation, stored: Sequence[tuple[Assignment, Outcome]]) -> Staleness:
    """Compare the runs of `sample_stored` with what the agent asks for today, one at a time."""
    suspects = []
    error = None
    for assignment, then in stored:
        now = await in_own_task(partial(evaluation, assignment))
        if now.error and not now.missed and not _new_calls(then, now):
            error = error or now.error  # as likely a missing key or service as an edit
        elif _differs(then, now):
            suspects.append((assignment, then, now))
    if not suspects:
        return Staleness(warning=error and _RAISES.format(error=error))
    await anyio.sleep(_CLOCK_S)
    for assignment, then, now in islice(cycle(suspects), max(_CONFIRMING, len(suspects))):
        again = await in_own_task(partial(evaluation, assignment))
        first = _new_calls(then, now).keys()
        second = _new_calls(then, again).keys()
        if not _differs(then, again) or ((first or second) and first.isdisjoint(second)):
            return Staleness(warning=_UNSTEADY)
    _, then, now = suspects[0]
    call = next(iter(_new_calls(then, now).values()), None)
    where = call and (call.site or call.role or call.model)
    return Staleness(True, _CHANGED.format(where=f" (first seen at {where})" if where else ""))


def _replies(then: Outcome) -> dict[str, Call]:
    """The traced replies that are just as the agent got them. Any other could change its next request.

    Of like requests it is not known which got which, and a call with no finish reason may be an error or half a stream.
    """
    made = Counter(call.digest for call in then.calls)
    return {
        call.digest: call
        for call in then.calls
        if call.digest
        and made[call.digest] == 1
        and call.finish_reason
        and call.reply
        and not call.reply.endswith(CUT.encode())
        and MASK.encode() not in call.reply
    }


def _varied(stored: Sequence[tuple[Cell, Outcome]]) -> list[tuple[Cell, Outcome]]:
    """A few that between them reach every role and calling line, since the edit may be in a rare branch."""
    usable = [pair for pair in stored if pair[1].calls and all(call.digest for call in pair[1].calls)]
    seen: set[object] = set()
    novel: list[tuple[Cell, Outcome]] = []
    others: list[tuple[Cell, Outcome]] = []
    for pair in usable:
        path = frozenset((call.purpose, call.role, call.site) for call in pair[1].calls)
        marks = {*path, len(pair[1].calls)}
        (others if marks <= seen else novel).append(pair)
        seen |= marks
    return (novel + others[:: max(1, len(others) // _FEWEST)])[: min(_MOST, len(novel) + _FEWEST - 1)]


def _new_calls(then: Outcome, now: Outcome) -> dict[str, Call]:
    known = {call.digest for call in then.calls}
    if now.missed and now.missed[0].digest in known:
        return {}  # a reply that was never cached: all that follows is the agent's answer to its refusal
    return {call.digest: call for call in (*now.missed, *now.calls) if call.digest and call.digest not in known}


def _differs(then: Outcome, now: Outcome) -> bool:
    if _new_calls(then, now):
        return True
    finished = not now.missed and now.status in ("scored", "ungraded")
    return finished and not {call.digest for call in then.calls} <= {call.digest for call in now.calls}
