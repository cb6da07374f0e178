"""Condition 5: the scores are of today's agent and scorer.

`engine.stale` retires the scores of an agent that has changed. Where it cannot tell, they are reused but prove nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap


def check(case: Case) -> Iterator[Gap]:
    """The gap of stored scores that could not be checked."""
    if cause := case.grounds.unchecked:
        problem = f"The stored scores may be those of an earlier version of the agent. {cause}"
        remedy = "Run the search with fresh=True (--fresh). To vouch for stored scores, give the problem a version."
        yield Gap(Unmet("freshness", problem, remedy), final=True)
