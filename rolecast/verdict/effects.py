"""Tells which roles have no effect on what a proof compares, as when a role writes a note that is only filed.

Any model would pass in such a role, so the scores are no evidence for swapping it.
"""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Set as AbstractSet

EFFECT_ROWS = (4, 20, 60)
"""Roles are tried on ever more rows until each has shown an effect. One on 1 row in 20 shows 95 times in 100."""


def without_effect(effects: Mapping[str, AbstractSet[str | None]]) -> set[str]:
    """The roles that affect neither the result, which is `None` in `effects`, nor a role that may affect it.

    `effects` has, for each role that could be tried, what other replies in that role changed.
    """
    idle = set(effects)
    while working := {role for role in idle if not effects[role] <= idle}:
        idle -= working
    return idle
