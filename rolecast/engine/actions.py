"""Chooses how a search grades the actions of a problem's runs."""

from __future__ import annotations

from rolecast.core.grades import CompareActions, extras_of
from rolecast.problem import Problem
from rolecast.scorers.actions import AgainstToday, without_reference
from rolecast.scorers.traits import traits, unwrapped


def comparison(problem: Problem, limits: tuple[float, float] = (0.0, 1.0)) -> CompareActions | None:
    """The built-in comparison, or `None` if the runs can have no actions or the problem's scorer reads them itself.

    `limits` are the lowest and the highest score.
    """
    if _reads_actions(problem):
        return None
    policies = set(problem.tools.to_dict().values())
    if problem.labelled:
        return without_reference if "hold" in policies else None
    acts = bool(policies - {"read"}) or problem._replayed
    if not acts and not (problem.takes_models and (problem._needs_references() or problem._recorded)):
        return None
    scorer = unwrapped(problem.eval_fn)
    same_text = getattr(getattr(scorer, "_judge", scorer), "same_text", None)
    return AgainstToday(same_text, traits(scorer).pass_mark or limits[1], acts, problem._replayed, limits[0])


def unchecked(problem: Problem) -> bool:
    """Whether a held call would be compared with nothing, since there are labels and the scorer ignores actions."""
    return problem.labelled and not _reads_actions(problem)


def _reads_actions(problem: Problem) -> bool:
    return not {"actions", "expected_actions"}.isdisjoint(extras_of(problem.eval_fn))
