"""Simulated searches for the report's tests: findings from the real ranking, and their evidence in memory."""

import random
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from rolecast.core.messages import Conclusion, Estimate, Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.results import Mark, RoleUse, Row, Transcript
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.traces import Trace, TracedCall
from rolecast.verdict.decision import Study
from rolecast.verdict.findings import sum_up

MODELS = ("sim-nano", "sim-mini", "sim-medium", "sim-large")
LONG = tuple(f"bedrock/us.simulated.{name}-20260101-v1:0" for name in MODELS)
ONE_ROLE = {"agent": MODELS}
TWO_ROLES = {"planner": MODELS, "solver": MODELS}
FIVE_ROLES = dict.fromkeys(("router", "planner", "retriever", "solver", "critic"), LONG[1:])


def call(role, model, prompt, said):
    request = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    reply = {"choices": [{"message": {"role": "assistant", "content": said}}]}
    return TracedCall(role, model, request, reply, 120, 30, 1e-4, 0.5, "stop", None, "openai", "agent", False, None, ())


class Sample:
    """Evidence, with the `findings` that follow from it. `text(kind, point)` writes inputs and outputs."""

    def __init__(
        self, candidates, rewards, *, goal="best", aims=None, baseline=None, points=None, text=None, **changes
    ):
        conclusion = Conclusion(**{name: changes.pop(name) for name in ("verdicts", "estimates") if name in changes})
        self.space, self.rewards = Space(candidates), list(rewards)
        self._text = text or (lambda kind, point: f"{kind} {point}")
        board = Scoreboard(Objective.parse(goal, **aims or {}))
        for reward in self.rewards:
            board.record(reward)
        findings = sum_up(
            Study(
                self.space, points or Points.numbered(1 + max((r.point for r in self.rewards), default=-1)), baseline
            ),
            board,
            conclusion,
            search_id="sample",
            method="brute_force",
            stop_reason="complete",
        )
        self.findings = replace(findings, **{"spent_usd": board.spent_usd, **changes})

    def rows(self):
        for r in self.rewards:
            models = self.space.models(r.arm)
            yield Row(models, r.point, f"key-{r.point}", r.score, r.cost_usd, r.latency_s, 120, 30, r.failed)

    @cached_property
    def _by_arm(self):
        found = defaultdict(dict)
        for r in sorted(self.rewards, key=lambda r: r.point):
            found[r.arm][r.point] = r
        return found

    def scores(self):
        return {arm: {point: r.score for point, r in own.items()} for arm, own in self._by_arm.items() if own}

    def marks(self, models):
        return {point: Mark(r.score, r.failed) for point, r in self._by_arm[self.space.find(models)].items()}

    def transcripts(self, models, points=None):
        own = self._by_arm[self.space.find(models)]
        for r in (own[point] for point in sorted(own.keys() & (own if points is None else points))):
            output = None if r.failed else self._text("answer" if r.score > 0 else "mistake", r.point)
            error = self._text("ValueError:", r.point) if r.failed else None
            question, answer = self._text("question", r.point), self._text("answer", r.point)
            yield Transcript(r.point, question, answer, output, error, r.score)

    def traces(self, models, points=None):
        for t in self.transcripts(models, points):
            calls = tuple(call(role, model, t.input, t.output or "") for role, model in models.items())
            yield Trace(t.datapoint, 0, t.input, t.expected, {}, t.output, t.score, {}, t.error, 0.0, 1.0, calls)


def rich(**options):
    """No labels, and everything that a summary can show: estimates, metrics, bounds, repeats, roles and slices."""
    rewards = []
    for arm, (cost, latency_s) in enumerate([(0.001, 0.4), (0.002, 0.9), (0.003, 3.0), (0.008, 1.0)]):
        for point in range(40):
            score = float(point % 10 >= (5, 2, 1, 1)[arm] + 2 * (point % 2))
            uses = {"planner": RoleUse(1, cost / 4, latency_s / 4), "solver": RoleUse(2, cost * 0.75, latency_s * 0.75)}
            more = {"metrics": {"correct": score, "tone": 0.9}, "samples": (score, score if point % 4 else 1 - score)}
            rewards.append(Reward(arm, point, score, cost, latency_s, cost, by_role=uses, **more))
    points = Points([f"row{i}" for i in range(40)], [{"lang": ("en", "de")[i % 2]} for i in range(40)], labelled=False)
    aims = {"max_cost_usd": 0.005, "max_latency_s": 2, "require": {"tone": ">=0.8"}}
    roles = dict.fromkeys(("planner", "solver"), MODELS[:2])
    estimates = {1: Estimate(0.68, (0.55, 0.8))}
    return Sample(roles, rewards, aims=aims, baseline=3, points=points, estimates=estimates, **options)


def scored(*arms, **options):
    """One role, whose candidates are given as (name, scores, cost per run). A score of None is a failure."""
    rewards = [
        Reward(arm, point, score or 0.0, cost, 1.5, cost or 0.0, failed=score is None)
        for arm, (_, scores, cost) in enumerate(arms)
        for point, score in enumerate(scores)
    ]
    return Sample({"agent": [name for name, _, _ in arms]}, rewards, **options)


def simulated(candidates, datapoints=60, **options):
    """Every combination on every datapoint. Later candidates are dearer, and tend to be better."""
    rng, space = random.Random(0), Space(candidates)
    hardness = [rng.random() for _ in range(datapoints)]
    rewards = []
    for arm in range(space.size):
        sizes = [position / max(1, count - 1) for position, count in zip(space.choice(arm), space.shape, strict=True)]
        skill = 0.3 + 0.25 * sum(sizes) / len(sizes) + 0.3 * sizes[-1] ** 0.5 + rng.gauss(0, 0.06)
        cost = sum(1e-4 * 40**size * (1 + i / 3) for i, size in enumerate(sizes))
        for point in range(datapoints):
            failed = rng.random() < 0.02
            score = float(not failed and skill + rng.gauss(0, 0.1) > hardness[point])
            rewards.append(Reward(arm, point, score, cost, 0.6 + 2 * sum(sizes), cost, failed))
    rng.shuffle(rewards)
    return Sample(candidates, rewards, **options)
