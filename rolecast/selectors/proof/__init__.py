"""What a search runs for the sake of its claim, beside what its method asks for.

Under `match`, `screen` chooses contenders and `match` runs them against the baseline until one is proven. For the
other goals, `follow_up` runs the method's pick until its level and its bounds are settled.
"""

from __future__ import annotations

from rolecast.selectors.auto import Auto
from rolecast.selectors.pilot import Pilot
from rolecast.selectors.protocol import Context, Selector


def with_proof(method: Selector, context: Context) -> Selector:
    """`method`, with whatever the goal adds to it. Call this off the event loop: it may import numpy."""
    objective = context.objective
    if isinstance(method, Pilot) or not (objective.wants_proof or objective.require):
        return method
    if objective.goal == "match":
        from rolecast.selectors.proof.match import Match

        return Match(None if isinstance(method, Auto) else method)
    from rolecast.selectors.proof.follow_up import FollowUp

    return FollowUp(method)
