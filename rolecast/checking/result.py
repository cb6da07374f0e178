"""What a check found, as a value and as a report."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from rolecast.checking.comparison import Drift
from rolecast.core.results import Decision, plain
from rolecast.report.notation import assignment, duration, per_thousand, printable

Reference = Literal["earlier run", "today's models", "earlier inputs"]
_COMPARED = {
    "today's models": "  On new inputs. Each line gives today's models, then this combination on the same inputs.",
    "earlier inputs": "  On new inputs. Each line gives this combination on the search's inputs, then on these.",
}


@dataclass(frozen=True, repr=False)
class Check:
    """What a check found. It is true if it `passed`, and prints as a report, so `assert check(...)` explains itself.

    `drift` has the figures before and now, `decision` the proof if one was asked for, and `problem` the reason if too
    few datapoints were scored. `compared_with` says what "before" is: the combination's `earlier run` on the same
    datapoints or, for new inputs, `today's models` on them, or the combination itself on the `earlier inputs`.
    """

    passed: bool
    models: dict[str, str]
    drift: Drift | None
    decision: Decision | None
    problem: str | None
    spent_usd: float
    compared_with: Reference = "earlier run"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{'Passed' if self.passed else 'Failed'}: {assignment(self.models)}"]
        if self.problem:
            lines.append(f"  {printable(self.problem)}")
        if decision := self.decision:
            lines.append(
                f"  {'Proven' if decision.status == 'proven' else 'NOT PROVEN'}: {decision.claim} {decision.reason}"
            )
        if moved := self.drift:
            if note := _COMPARED.get(self.compared_with):
                lines.append(note)
            paired = "" if self.compared_with == "earlier inputs" else "paired "
            low, high = moved.interval
            figures = {
                "score": f"{moved.score[0]:.3f} -> {moved.score[1]:.3f}; {paired}difference {moved.difference:+z.3f} "
                f"(95 % interval {low:+z.3f} to {high:+z.3f}, {moved.n} datapoints)",
                "cost": " -> ".join(map(per_thousand, moved.cost_usd)) + " per 1,000 runs",
                "latency": " -> ".join(map(duration, moved.latency_s)),
            }
            lines += [
                f"  {name:8}{text}{'  PAST ITS LIMIT' * (name in moved.failed)}" for name, text in figures.items()
            ]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """What `rolecast check --json` prints."""
        figures = asdict(self.drift) if self.drift else {}
        rest = {"decision": plain(self.decision), "problem": self.problem, "spent_usd": self.spent_usd}
        return {"passed": self.passed, "models": self.models, "compared_with": self.compared_with, **figures, **rest}
