"""Puts together what `Problem.from_log` needs: an agent that replays the log, its rows, and their scorer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from rolecast.core.choice import Choice
from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError, unknown
from rolecast.core.roles import Role, checked_roles
from rolecast.core.tools import Tools
from rolecast.logs.judging import JudgeWithSuccessor
from rolecast.logs.replay import Replayer, step_of
from rolecast.logs.roles import Cast, cast, find_roles, labellers
from rolecast.logs.rows import actions_of, billed, replayable, slicing_tags
from rolecast.logs.runs import LoggedRun
from rolecast.logs.steps import StepScorer
from rolecast.scorers.actions import has_long_text
from rolecast.scorers.choosing import default_judge
from rolecast.scorers.judges import Grader, judge
from rolecast.scorers.matching import exact
from rolecast.scorers.today import scorer_of
from rolecast.scorers.traits import traits

_FEW_UNANSWERED = 0.02  # of the runs; with more, today's model is asked for the replies that the log lacks
_UNANSWERED = "They have no reply in the log. Log each response with its request."
_NO_MODEL = (
    "The log does not say which model made its calls. Name it: load_log(path, model=...), --model, or in search.toml "
    "log = { path = ..., model = ... }."
)


class LogSearch(NamedTuple):
    """Unless the replies are `recorded`, `rows` have no expected output, and the search asks today's models for it."""

    scorer: StepScorer
    rows: tuple[Datapoint, ...]
    roles: dict[str, Role]
    recorded: bool
    left_out: dict[str, int]


def prepare(
    runs: Iterable[LoggedRun],
    models: Mapping[str, Sequence[Any]],
    roles: Mapping[str, Role] | None,
    text_scorer: Callable[..., Any] | None,
    tools: Tools,
) -> LogSearch:
    """As `Problem.from_log`."""
    usable, left_out = with_models(runs)
    answered = [run for run in usable if all(call.reply for call in run.calls)]
    recorded = len(answered) >= (1 - _FEW_UNANSWERED) * len(usable)
    if recorded and len(answered) < len(usable):
        usable, left_out[_UNANSWERED] = answered, len(usable) - len(answered)
    rules = dict(find_roles(usable)) if roles is None else checked_roles(roles)
    casts = cast(usable, rules)
    for name in models:
        rules[name] = _with_todays_model(name, rules, casts)
    # Nothing is run, so nothing has to be held. Every tool that is no look-up counts as an action.
    policies = {"*": "run"} | {name: "read" if policy == "read" else "run" for name, policy in tools.policies}
    replayer = Replayer([run.input for run in usable], casts)
    spelt = labellers(casts) if text_scorer is None or traits(text_scorer).built_in else frozenset()
    scorer = StepScorer(replayer, _text_scorer(text_scorer, casts, models), spelt, Tools.parse(policies))
    rows = []
    for run, steps, given, tags in zip(usable, casts, replayer.inputs, slicing_tags(usable), strict=True):
        expected = [step_of(role, call.reply) for role, call in steps if call.reply] if recorded else None
        rows.append(row := Datapoint(given, expected, tags))
        if recorded:
            actions = actions_of(run.calls, [role for role, _ in steps])
            row._actions = tuple(action for action in actions if scorer.tools.policy(action.name) != "read")
            row._calls = tuple(billed(call, role) for role, call in steps)
    return LogSearch(scorer, tuple(rows), rules, recorded, left_out)


def with_models(runs: Iterable[LoggedRun]) -> tuple[list[LoggedRun], dict[str, int]]:
    """As `replayable`, and a call that names no model cannot be sent either."""
    usable, left_out = replayable(runs)
    named = [run for run in usable if all(call.model for call in run.calls)]
    if not named:
        raise ConfigError(_NO_MODEL)
    return named, left_out | ({_NO_MODEL: len(usable) - len(named)} if len(named) < len(usable) else {})


def choose_judge(casts: Sequence[Cast]) -> str | Choice | None:
    """Today's model of a role that writes free text, or `None` if there is no text that would need a judge."""
    spelt = labellers(casts)
    writers = {
        role or "": call
        for steps in casts
        for role, call in steps
        if not call.reply or (call.reply.text.strip() and role not in spelt) or has_long_text(actions_of([call]))
    }
    today = {role: call.model or "" for role, call in writers.items()}
    return default_judge(today, {role: call.provider for role, call in writers.items()}) if writers else None


def _text_scorer(
    given: Callable[..., Any] | None, casts: Sequence[Cast], models: Mapping[str, Sequence[Any]]
) -> Callable[..., Any]:
    if given is None:
        model = choose_judge(casts)
        given = exact if model is None else judge(model, faults=True)
    scorer = scorer_of(SimpleNamespace(eval_fn=given, labelled=False, models=models))
    if not isinstance(scorer, Grader):
        return scorer
    todays = {call.model for steps in casts for _, call in steps}
    # `init` lists a role's candidates from the dearest down, and the last role is the one that writes the answer.
    others = [one for listed in reversed(list(models.values())) for one in listed if _name(one) not in todays]
    return JudgeWithSuccessor(scorer, others[0]) if others and _name(scorer.model) in todays else scorer


def _name(candidate: object) -> object:
    return candidate.model if isinstance(candidate, Choice) else str(candidate)


def _with_todays_model(name: str, rules: Mapping[str, Role], casts: Sequence[Cast]) -> Role:
    """The rule of a role that is searched. If it names no model, and all the role's calls ask for one, it gets that."""
    if name not in rules:
        raise unknown("role", name, rules)
    models = {call.model for steps in casts for role, call in steps if role == name}
    if not models:
        raise ConfigError(
            f"No call in the log fits the rule of the role {name!r} alone: {rules[name]!r}. A log has no stack, so a "
            "rule must tell its calls by model, prompt or message. `rolecast init --log FILE` finds such rules."
        )
    return replace(rules[name], model=models.pop()) if rules[name].model is None and len(models) == 1 else rules[name]
