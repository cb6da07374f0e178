"""All six conditions together. Nothing is called proven but through `Checklist.holds`."""

from __future__ import annotations

from functools import cached_property

from rolecast.verdict.conditions import changes, controls, freshness, labels, margin, production, traffic
from rolecast.verdict.conditions.case import Case, Gap


class Checklist:
    """A view of one `case`, which must not change while this is in use."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._gaps: dict[int, list[Gap]] = {}

    @cached_property
    def common(self) -> list[Gap]:
        """The gaps that block every arm."""
        return [*controls.check(self.case), *freshness.check(self.case)]

    def of_baseline(self) -> list[Gap]:
        """The gaps that today's own runs show, and that so block every arm too."""
        return [*self.common, *traffic.check_unrun(self.case, None), *changes.check_any(self.case)]

    def gaps(self, arm: int) -> list[Gap]:
        """All the conditions that the arm does not meet."""
        if arm not in self._gaps:
            own = (gap for each in (labels, margin, traffic, changes, production) for gap in each.check(self.case, arm))
            self._gaps[arm] = [*self.common, *own]
        return self._gaps[arm]

    def holds(self, arm: int) -> bool:
        """Whether the arm's claim is proven, and meets every condition."""
        return self.case.proof.holds(arm) and not self.gaps(arm)

    def rules_out(self, arm: int) -> bool:
        """Whether more rows are not expected to make it hold."""
        return any(gap.final for gap in self.gaps(arm))
