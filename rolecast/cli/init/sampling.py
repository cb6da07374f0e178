"""Runs an agent on a few of its inputs, to find its roles, its tools, the scorer that suits it and what a run costs."""

from __future__ import annotations

import asyncio
import json
import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import typer

from rolecast.calls.tools.guard import MissingPolicy
from rolecast.cli import session
from rolecast.cli.init.findings import AgentFindings
from rolecast.core.calls import cost_of_run
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.tools import CHOICES
from rolecast.discover import Discovered
from rolecast.replay.proof_price import NOISY, STEADY
from rolecast.report.notation import printable
from rolecast.scorers import choosing, judge
from rolecast.scorers.actions import has_long_text
from rolecast.scorers.answers import answer_text, as_data
from rolecast.verdict.sizes import rows_for_proof

SAMPLE = 8  # a branch that three inputs in ten take is then seen 94 times in 100
_LARGER_SAMPLE = 32  # for an agent whose first outputs are nearly all the same, which says little about the rest
_NEARLY_ALL = 0.75
_RUNS_PER_ROW = 4  # in a proof: today's agent twice, and one or two candidates
_NOTICE = (
    "The agent's own code runs for real, here and in the search. rolecast can hold back the tools that a model calls "
    "and HTTP requests that change something, but not the agent's other code, such as its database writes, its files "
    "and the programs that it starts. A search will run it about {least:,} to {most:,} times, so point it at a test "
    "system first."
)
_KEPT = "Nothing was written. The replies are stored, so another try does not pay for them again."


@dataclass
class Sampler:
    """`engine` holds keywords for `Engine`, and `limits` for `Engine.discover`. `tools` grows as the user is asked.

    A `budget_usd` among the limits is for all of the runs together. They all use the event loop of `runner`.
    """

    agent: Any
    engine: dict[str, Any]
    limits: dict[str, Any]
    tools: dict[str, str]
    json: bool
    runner: asyncio.Runner
    spent_usd: float = field(default=0.0, init=False)

    def sample(self, inputs: list[Any], size: int | None, answers: Sequence[object] | None) -> AgentFindings:
        """Run the agent on `size` of `inputs`, which are all different. `answers` are the expected ones, if any."""
        # Not the first few: a log is often in order of time or of kind.
        order = random.Random(0).sample(range(len(inputs)), min(size or SAMPLE, len(inputs)))
        chosen = [inputs[i] for i in order]
        self._give_notice(len(chosen), len(inputs))
        found = self._first_runs(chosen)
        if answers is None and size is None and len(inputs) > len(chosen) and _is_lopsided(found):
            rest = sorted(set(range(len(inputs))) - set(order))
            more = [inputs[i] for i in random.Random(0).sample(rest, min(_LARGER_SAMPLE - SAMPLE, len(rest)))]
            self._say(f"Its outputs were nearly all the same, so it will run on {len(more)} more inputs.")
            if larger := self._more_runs([*chosen, *more], found):
                found, chosen = larger, [*chosen, *more]
        _check_outputs(found)
        findings = AgentFindings(found, len(chosen), len(inputs), answers is not None, tools=self.tools)
        findings.warnings += found.warnings
        name = self._scorer_for_outputs(findings, chosen) if answers is None else choosing.scorer_for_answers(answers)
        findings.scorer = name
        if name == "judge":
            model = findings.proposals.lasting(choosing.default_judge(findings.proposals.today, findings.providers))
            findings.scorer = {"name": name, "model": model, **({} if findings.labelled else {"faults": True})}
            if not findings.labelled:
                self._price_the_judge(findings, model, chosen)
        findings.spent_usd = self.spent_usd
        return findings

    def _scorer_for_outputs(self, findings: AgentFindings, chosen: list[Any]) -> str:
        """Also notes in `findings` how noisy and how skewed the outputs are, which decides the margin."""
        found = findings.roles
        actions = [action for run in found.actions for action in run]
        outputs = found.outputs
        findings.disagreement = NOISY
        if has_long_text(actions):
            return "judge"
        if all(map(choosing.is_empty, outputs)):  # a run that is not held may yet return text
            return "judge" if any(action.held for action in actions) else "exact"
        repeated = None
        if choosing.are_short(outputs) and not choosing.recur(outputs):
            self._say("Its outputs are short and differ, so it will run on them again to see whether they are labels.")
            if again := self._more_runs(chosen, found, cache=False):
                repeated = (choosing.tally(outputs) & choosing.tally(again.outputs)).total() / len(outputs)
        name = choosing.scorer_for_outputs(outputs, repeated)
        if name == "exact":
            seen = 0.0 if repeated is None else 2 * repeated * (1 - repeated)
            findings.disagreement = max(seen, NOISY if actions else STEADY)
            # One is added to each count, so that a small sample does not show a label as the only one.
            others = len(outputs) - max(choosing.tally(outputs).values())
            findings.uncommon = None if actions else (others + 1) / (len(outputs) + 2)
        return name

    def _price_the_judge(self, findings: AgentFindings, model: str | Choice, chosen: list[Any]) -> None:
        """Grade two pairs of outputs. That shows what a verdict costs, and that the judge can be reached."""
        found = findings.roles
        written = [output for output in found.outputs if not choosing.is_empty(output)]
        texts = written + [action.arguments for run in found.actions for action in run if has_long_text([action])]
        if not texts:
            return

        async def grade(pair: int) -> bool:
            grader = judge(model)._in_search({name: [role.model] for name, role in found.items()}, labelled=False)
            shown = grader._blinded(texts[pair % len(texts)], texts[(pair + 1) % len(texts)])
            return await grader._ask_for_faults(chosen[pair % len(chosen)], *map(answer_text, shown))

        try:
            graded = self._discover(grade, [0, 1])
        except RolecastError as error:
            findings.judge_usd = None
            cause = str(error).removeprefix("The agent failed before any LLM call was answered. ")
            findings.warnings.append(f"The judge {model} could not be tried, so the search may fail. {cause}")
            return
        if not graded.outputs:
            findings.warnings.append(f"The judge {model} was tried twice and gave no verdict. Name another judge.")
        cost_usd = cost_of_run(call for calls in graded.calls.values() for call in calls)
        # Each output that is not empty needs a verdict, and so does each action with long text.
        findings.judge_usd = None if cost_usd is None else cost_usd / 2 * len(texts) / len(found.outputs)

    def _first_runs(self, inputs: list[Any]) -> Discovered:
        found = self._with_policies(inputs)
        if all(output is None for output in found.outputs):  # it returns nothing, so more runs would not help
            _check_outputs(found)
        return found

    def _more_runs(self, inputs: list[Any], first: Discovered, **engine: Any) -> Discovered | None:
        """Runs that only sharpen the picture. If they fail or the budget ends, the `first` ones have to do."""
        try:
            found = self._with_policies(inputs, **engine)
        except MissingPolicy:
            raise
        except RolecastError:
            return None
        return found if len(found.outputs) >= len(first.outputs) else None

    def _with_policies(self, inputs: list[Any], **engine: Any) -> Discovered:
        """A later role's tools come to light only once the earlier ones have a policy, so this may ask many times."""
        while True:
            try:
                return self._discover(self.agent, inputs, **engine)
            except MissingPolicy as missing:
                self.spent_usd += missing.spent_usd
                if self.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
                    raise
                self._ask(missing)

    def _discover(self, agent: Any, inputs: list[Any], **engine: Any) -> Discovered:
        limits = dict(self.limits)
        if "budget_usd" in limits:
            limits["budget_usd"] -= self.spent_usd
        found = session.discover(
            agent, inputs, self.engine | engine, json_logs=self.json, runner=self.runner, tools=self.tools, **limits
        )
        self.spent_usd += found.spent_usd
        return found

    def _ask(self, missing: MissingPolicy) -> None:
        self._say(f"\nThe agent has tools that need a policy before they can run. For each, choose {CHOICES}.")
        for name in missing.tools:
            hosted = name in missing.hosted
            choices = ("read", "run") if hosted else ("read", "run", "hold")
            note = ", which the provider runs itself" if hosted else ""
            question = f"  {printable(name)}{note} ({', '.join(choices)})"
            answer = ""
            while answer not in choices:
                answer = typer.prompt(question, default=None if hosted else "hold", err=True).strip().lower()
            self.tools[name] = answer

    def _give_notice(self, runs: int, rows: int) -> None:
        least, most = (min(rows, rows_for_proof(*terms)) * _RUNS_PER_ROW for terms in ((0.05, 0.0), (0.03, NOISY)))
        notice = _NOTICE.format(least=_rounded(least * 0.75), most=_rounded(most * 1.25))
        if self.json:
            typer.echo(json.dumps({"event": "notice", "level": "warning", "message": notice}), err=True)
        self._say(f"{notice}\n\nRunning the agent on {runs} of its inputs, to see which calls it makes.")

    def _say(self, text: str) -> None:
        if not self.json:
            typer.echo(text, err=True)


def _rounded(count: float) -> int:
    return int(float(f"{count:.2g}"))


def _is_lopsided(found: Discovered) -> bool:
    runs = list(zip(found.outputs, found.actions, strict=True))
    return bool(runs) and max(choosing.tally(runs).values()) >= _NEARLY_ALL * len(runs)


def _check_outputs(found: Discovered) -> None:
    """With nothing to compare, any model would be proven as good as today's."""
    if not found.outputs:
        raise RolecastError(f"{found.warnings[0]}\n{_KEPT}")
    for output in found.outputs:
        try:
            as_data(output)
        except TypeError as error:
            raise ConfigError(
                f"The agent's output cannot be graded. {error} Name a small function that calls your agent and "
                f"returns the answer from that object. {_KEPT}"
            ) from None
    if all(map(choosing.is_empty, found.outputs)) and not any(found.actions):
        raise ConfigError(
            "The agent gave no output. A function must return its answer, a command print it. If it answers only a "
            f"few inputs, pass a larger --sample. {_KEPT}"
        )
