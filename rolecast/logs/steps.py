"""The scorer of a search from a log: how many of a run's new replies match the recorded ones, step by step.

The engine also compares the run's actions as a whole, and a proof bounds that apart, so many good steps cannot hide a
wrong action.
"""

from __future__ import annotations

import inspect
import itertools
import json
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import anyio

from rolecast.core.grades import extras_of, score_of
from rolecast.core.tools import Action, Tools
from rolecast.identity.walk import Walk
from rolecast.logs.replay import ReplayedStep, Replayer
from rolecast.providers import Conversation, Media, Turn, write_request
from rolecast.report.notation import abridged
from rolecast.scorers.matching import exact
from rolecast.scorers.traits import Traits, traits
from rolecast.verdict.actions import paired

MOST_JUDGED = 3
"""Of one role's replies in one run. The judge costs as much as a call, and a conversation may have dozens."""

_NONSENSE = "Purple kettles rarely swim on the seventh violin."
_TURNS_SHOWN = 4
_PROMPT_CHARS = 2_000
_TURN_CHARS = 1_500


@dataclass(frozen=True)
class StepScorer:
    """A run's score is the share of matching steps in its worst role, so a role with few calls is not drowned out.

    A step matches if it takes the same actions with the same arguments, looks something up where today's reply did,
    and says the same. The roles in `labellers` must say it in the same spelling. The text of the others goes to
    `text_scorer`, unless it is the same.
    """

    replayer: Replayer
    text_scorer: Callable[..., Any]
    labellers: frozenset[str | None]
    tools: Tools

    @property
    def _traits(self) -> Traits:
        return Traits(judged=traits(self.text_scorer).judged)

    @property
    def _judge(self) -> object:
        """Compares the long text in an action's arguments, if it is a judge."""
        return self.text_scorer

    def _fingerprint(self) -> str:
        settings = Walk(self.text_scorer).version(), sorted(map(str, self.labellers)), sorted(self.tools.policies)
        return json.dumps(["steps of a log, version 1", *settings])

    def _warnings(self, options: object, answers: object, models: object) -> list[str]:
        advise = getattr(self.text_scorer, "_warnings", None)
        return list(advise({}, [], models)) if advise and self._traits.judged else []

    async def __call__(
        self, expected: Sequence[ReplayedStep], actual: Sequence[ReplayedStep], input: Mapping[str, Any]
    ) -> float:
        if len(expected) != len(actual):
            return 0.0
        scores: dict[str | None, list[float]] = defaultdict(list)
        reworded: dict[str | None, list[int]] = defaultdict(list)
        # The order is random, but the same for every candidate on this row, so they are judged on the same steps.
        for i in random.Random(input["calls"]).sample(range(len(expected)), len(expected)):
            if (matches := self._matches(expected[i], actual[i])) is None:
                reworded[expected[i]["role"]].append(i)
            else:
                scores[expected[i]["role"]].append(matches)
        calls = self.replayer.steps(input)
        for role, places in reworded.items():
            asked = places[:MOST_JUDGED] if self._traits.judged else places
            graded = [await self._graded(expected[i], actual[i], calls[i][1].request) for i in asked]
            scores[role] += [fmean(graded)] * len(places)  # a random sample stands for them all
        return min(map(fmean, scores.values()))

    def _matches(self, todays: ReplayedStep, new: ReplayedStep) -> bool | None:
        """Whether two replies agree, or `None` if that depends on what their words mean."""
        if bool(todays["calls"]) != bool(new["calls"]):
            return False
        if paired(self._actions(todays), self._actions(new))[1]:  # long text is left to the judge of the whole run
            return False
        is_label = todays["role"] in self.labellers
        if todays["calls"] and (is_label or not (todays["text"].strip() and new["text"].strip())):
            return True  # a model may or may not announce its calls
        if is_label:
            return bool(exact(todays["text"], new["text"], verbatim=True))
        return todays["text"].strip() == new["text"].strip() or None

    def _actions(self, step: ReplayedStep) -> list[Action]:
        calls = (call for call in step["calls"] if self.tools.policy(call["name"]) != "read")
        return [Action(call["name"], call["arguments"]) for call in calls]

    async def _graded(self, todays: ReplayedStep, new: ReplayedStep, request: Conversation) -> float:
        known = traits(self.text_scorer)
        extras = {"input": context(request)} if "input" in extras_of(self.text_scorer) else {}
        grade = partial(self.text_scorer, todays["text"], new["text"], **extras)
        result = grade() if known.built_in else await anyio.to_thread.run_sync(grade)
        value = score_of(await result if inspect.isawaitable(result) else result).value
        return value if known.pass_mark is None else float(value >= known.pass_mark)

    def _label(self, expected: Sequence[ReplayedStep]) -> str | None:
        """The labels that a run gave, so that a proof can notice a rare one that the pick never gives."""
        labels = (step["text"].strip() for step in expected if step["role"] in self.labellers and not step["calls"])
        return ", ".join(dict.fromkeys(labels)) or None

    def _control(
        self, expected: Sequence[ReplayedStep], other: Sequence[ReplayedStep] | None
    ) -> list[ReplayedStep] | None:
        """An output that is known to be bad: this run's, with another run's replies in place of its own.

        Where the run has free text, only that is replaced. Otherwise a wrong label or action would fail the output,
        and hide a judge that passes everything. With no `other` it is replaced by nonsense, if there is any.
        """

        def is_free_text(step: ReplayedStep) -> bool:
            return not step["calls"] and step["role"] not in self.labellers

        def kind(step: ReplayedStep) -> object:
            return step["role"], bool(step["calls"])

        only_text = any(map(is_free_text, expected))
        if other is None:
            return [{**s, "text": _NONSENSE} if is_free_text(s) else s for s in expected] if only_text else None
        donors = {each: itertools.cycle([s for s in other if kind(s) == each]) for each in map(kind, other)}
        return [
            next(donors[kind(step)]) if kind(step) in donors and (is_free_text(step) or not only_text) else step
            for step in expected
        ]


def context(request: Conversation) -> Any:
    """What the judge is shown of a request: its instructions and its last few turns, each cut to a bounded length.

    It also sees today's reply, which was written with the whole context. Pictures make this a list of messages.
    """
    turns = [turn for turn in request.turns if turn.role != "system"]
    shown = [f"{turn.role}: {abridged(str(turn), _TURN_CHARS)}" for turn in turns[-_TURNS_SHOWN:]]
    earlier = [f"({len(turns) - _TURNS_SHOWN} earlier turns are left out.)"] * (len(turns) > _TURNS_SHOWN)
    text = "\n\n".join([f"system: {abridged(request.system, _PROMPT_CHARS)}"] * bool(request.system) + earlier + shown)
    media = [part for turn in turns[-_TURNS_SHOWN:] for part in turn.content if isinstance(part, Media)]
    return write_request(Conversation([Turn("user", [text, *media])]), "-")["messages"] if media else text
