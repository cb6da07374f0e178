"""Condition 5: the scores are of today's agent and scorer.

`engine.stale` retires the scores of an agent that has changed. Where it cannot tell, they are reused but prove nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap


def check(case: Case) -> Iterator[Gap]:
    """The gap of stored scores that could not be checked. The check's own warning says what to do."""
    if warning := case.grounds.unchecked:
        problem = "The stored scores may be those of an earlier version of the agent."
        yield Gap(Unmet("freshness", problem, warning), final=True)
