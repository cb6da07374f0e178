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
    """The result of `check`. It is true if the check `passed`, and a failed `assert` on it prints its figures.

    `drift` has the figures before and now. `decision` is the proof, if a goal asked for one. `problem` says why the
    check failed, if too few datapoints got a score.

    `compared_with` says where the figures for "before" come from:

    - `earlier run`: the same combination, on the same datapoints.
    - `today's models`: the baseline, on the new inputs.
    - `earlier inputs`: the same combination, on the search's inputs.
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
