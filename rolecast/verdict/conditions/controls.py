"""Condition 1: the comparison could have failed. Trials of non-inferiority call this assay sensitivity.

A scorer that passes everything shows no difference between any two models, and so would prove anything. So outputs that
are known to be bad are graded too: another row's, and the commonest one. Each kind must score clearly too low to pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rolecast.core.messages import ControlKind
from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.intervals import paired_interval
from rolecast.verdict.sizes import CONTROL_ROWS

MOST_ROWS = 300  # by then, a control that does not seem to fail is taken to pass
_CLEARLY = 1.645  # standard errors by which a control must fail
_HOPELESS = 2.0  # standard errors by which it must pass, at first, for the search to give up on the scorer
_NAMES = {
    "other": "another input's output",
    "commonest": "today's commonest output",
    "nonsense": "nonsense",
    "borrowed": "the output that the agent made of the model's replies to another input",
}


@dataclass(frozen=True, slots=True)
class _Result:
    """On `rows` rows, a control has the mean `score`, and today's setup (or the level of `above`) has `target`."""

    kind: ControlKind
    rows: int
    score: float
    target: float
    is_caught: bool
    is_hopeless: bool


def are_needed(case: Case) -> bool:
    """Whether the rows have no labels, or the scorer asks a judge. A function of the user's shows that by its calls."""
    if case.grounds.needs_controls is not None:
        return case.grounds.needs_controls
    rewards = (reward for tally in case.board.scored().values() for reward in tally.rewards.values())
    return any(reward.grading_usd for reward in rewards)


def check(case: Case) -> Iterator[Gap]:
    """One gap at most, for the control that does best."""
    if case.grounds.ignores_actions and case.grounds.held:
        problem = "Some runs ended at a held action, and the scorer has nothing to compare that action with."
        remedy = "Give eval_fn a parameter named actions, or search with inputs= so that today's actions are expected."
        yield Gap(Unmet("sensitivity", problem, remedy), final=True)
    if not are_needed(case):
        return
    if not (results := list(_results(case))):
        problem = "The scorer has not been tried on outputs that are known to be bad, so it may pass anything."
        yield Gap(Unmet("sensitivity", problem, "Run the search again, with a higher budget if that ran out."))
    elif missed := [result for result in results if not result.is_caught]:
        worst = max(
            missed, key=lambda result: (result.is_hopeless, result.score - result.target, result.kind != "other")
        )
        yield Gap(_unmet(case, worst), final=worst.is_hopeless)


def tally(case: Case) -> tuple[int, int]:
    """How many controls were graded, and how many of them scored less than the most."""
    high = case.board.objective.limits[1]
    scores = [case.proof.counted(control.score) for control in case.grounds.controls]
    return len(scores), sum(score < high for score in scores)


def _results(case: Case) -> Iterator[_Result]:
    objective, proof = case.board.objective, case.proof
    low, high = objective.limits
    today = None if case.rival is None else case.board[case.rival].rewards
    allowed = 0.0 if today is None else objective.level
    kinds = dict.fromkeys(control.kind for control in case.grounds.controls)
    for kind in kinds:
        pairs = [
            (proof.counted(score), objective.level if today is None else proof.score(today[point]))
            for point, own, score in case.grounds.controls
            if own == kind and (today is None or point in today)
        ]
        if not pairs:
            continue
        rows, leads = len(pairs), [target - score for score, target in pairs]
        _, (least, _) = paired_interval(leads, high - low, _CLEARLY)
        patience = _HOPELESS + any(leads)  # outputs that differ at all may differ more often than these rows show
        _, (_, most) = paired_interval(leads, high - low, patience * max(0.0, 1 - rows / MOST_ROWS))
        score, target = (sum(column) / rows for column in zip(*pairs, strict=True))
        # Where no output repeats, chance cannot have given each row a control that is as good as its own output.
        # So a scorer that catches hardly more than the margin is given up at once, and the bar rises with the rows.
        too_few = min(allowed * max(1, rows // CONTROL_ROWS), (high - low) / 2) + 1e-9
        is_blind = "commonest" not in kinds and rows >= CONTROL_ROWS * 3 // 4 and target - score <= too_few
        is_blind &= kind != "borrowed"  # the replies may repeat though the outputs do not
        yield _Result(
            kind, rows, score, target, least > allowed, is_blind or (most <= allowed and rows >= 2 * CONTROL_ROWS)
        )


def _unmet(case: Case, result: _Result) -> Unmet:
    objective, rows = case.board.objective, result.rows
    low, high = objective.limits
    name, span = _NAMES[result.kind], high - low
    if case.rival is None:
        problem = f"On {rows:,} inputs, {name} scored {result.score:.2f}, which is not clearly below the level."
    elif case.grounds.pass_mark is None:
        problem = f"On {rows:,} inputs, {name} scored {result.score:.2f}, and today's own scored {result.target:.2f}."
    else:
        passed, todays = (round(rows * (mean - low) / span) for mean in (result.score, result.target))
        problem = f"On {rows:,} inputs, {name} passed {passed:,} times, and today's own passed {todays:,} times."
    problem += " So a model that ignores its input could be proven too."
    lead = result.target - result.score
    is_unsteady = case.rival is not None and result.target - low < 0.8 * span
    if result.kind == "borrowed" and lead <= 0.01 * span:
        remedy = "The output does not depend on what the model says. Have the agent return the model's work."
    elif is_unsteady and case.grounds.judged and result.is_hopeless:
        remedy = (
            "The judge often fails today's own output too. Either it cannot tell answers apart, or the output does "
            "not show the agent's work. Use a stronger judge, or have the agent return its work."
        )
    elif case.rival is not None and result.target - low < 0.2 * span:
        remedy = "Today's setup seldom repeats its own output. Use a scorer that allows other wording, such as judge."
    elif case.rival is not None and lead > 0.01 * span and lead <= 2 * objective.level:
        remedy = f"Use a smaller margin, such as match:{lead / 2:.1g}, or add inputs whose outputs differ."
    elif lead > 0.01 * span:
        remedy = "Add inputs, or run the search again with a higher budget if that ran out."
    elif is_unsteady and not case.grounds.judged:
        remedy = (
            "Today's setup often differs from itself on the same input, so its outputs are a poor reference. "
            "Make it steadier, as with a lower temperature, or search a dataset that has the right answers."
        )
    elif case.grounds.judged:
        remedy = (
            "Either this judge cannot tell answers apart, or the output does not show the agent's work. "
            "Use a stronger judge or criteria that depend on the input, or have the agent return its work."
        )
    else:
        remedy = (
            "The output does not show the agent's work, or the scorer does not read it. Have the agent return its "
            "work and raise its errors, or use a scorer that sees the work. If the output only seldom differs, use a "
            "smaller margin."
        )
    return Unmet("sensitivity", problem, remedy)
