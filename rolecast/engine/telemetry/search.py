"""The spans of one search and of its evaluations."""

from __future__ import annotations

import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from opentelemetry import trace

from rolecast.calls.trial import observing
from rolecast.core.outcomes import Outcome, Score
from rolecast.core.secrets import Secrets
from rolecast.core.space import Space
from rolecast.engine.plan import Plan
from rolecast.engine.results import Results
from rolecast.engine.telemetry.calls import CallSpans, fail, given
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.references import REFERENCE


class SearchSpans:
    """A span for the search, under the current one, and one for each evaluation under that."""

    def __init__(self, tracer: trace.Tracer, search_id: str, plan: Plan, space: Space, secrets: Secrets) -> None:
        self._tracer = tracer
        self._search_id = search_id
        self._plan = plan
        self._space = space
        self._redact = secrets.redact
        self._agent = getattr(plan.problem.agent, "__name__", type(plan.problem.agent).__name__)

    async def around(self, run: Callable[[], Awaitable[Results]]) -> Results:
        """Await the search in its span."""
        plan = self._plan
        attributes = {
            "rolecast.search_id": self._search_id,
            "rolecast.tenant": plan.tenant,
            "rolecast.method": plan.method,
            "rolecast.goal": str(plan.objective),
            "rolecast.budget_usd": plan.budget_usd,
        }
        with self._span(f"search {self._agent}", attributes) as span:
            try:
                results = await run()
            except Exception as error:
                fail(span, type(error).__name__, self._redact(str(error)))
                raise
            span.set_attributes(
                {
                    "rolecast.stop_reason": results.stop_reason,
                    "rolecast.decision": results.decision.status,
                    "rolecast.evaluations": results.evaluations,
                    "rolecast.total_spent_usd": results.spent_usd,
                }
            )
            return results

    def watched(self, evaluation: Evaluation) -> Evaluation:
        """`evaluation`, with spans. From here on, the calls that a selector makes in this context have them too."""
        observing.set(CallSpans(self._tracer, trace.get_current_span(), self._redact))
        return partial(self._evaluate, evaluation)

    async def _evaluate(self, evaluation: Evaluation, assignment: Assignment) -> Outcome:
        cell = assignment.cell
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "rolecast",  # required, though a combination may have several
            "gen_ai.agent.name": self._agent,
            "rolecast.search_id": self._search_id,
            "rolecast.datapoint": cell.point,
            "rolecast.repeat": None if cell.repeat == REFERENCE else cell.repeat,
            **{f"rolecast.models.{role}": label for role, label in self._space.models(cell.arm).items()},
        }
        with self._span(f"invoke_agent {self._agent}", attributes) as span:
            calls = CallSpans(self._tracer, span, self._redact)
            observing.set(calls)
            outcome = await evaluation(assignment)
            if not calls.seen:  # it ran on Ray, or made none
                for call in outcome.calls[len(assignment.earlier.calls) if assignment.earlier else 0 :]:
                    calls.add(call, time.time())
            made = cell.repeat == REFERENCE and outcome.status == "ungraded"
            figures = {
                "rolecast.status": "reference" if made else outcome.status,
                "rolecast.score": outcome.score and outcome.score.value,
                "rolecast.latency_s": outcome.latency_s,
            }
            span.set_attributes(given(figures))
            if outcome.error and outcome.status in ("failed", "ungraded", "provider"):
                kind = outcome.error.partition(":")[0] if outcome.traceback else outcome.status
                fail(span, kind if kind.replace(".", "").isidentifier() else "_OTHER", outcome.error)
            if outcome.score:
                _log(outcome.score)
            return outcome

    def _span(self, name: str, attributes: dict[str, Any]) -> Any:
        # Left to itself, the SDK would record an exception's message, which may hold a prompt or a key.
        return self._tracer.start_as_current_span(
            name, attributes=given(attributes), record_exception=False, set_status_on_exception=False
        )


def _log(score: Score) -> None:
    if logs := sys.modules.get("opentelemetry.logs"):  # a host with a logger provider has imported it
        for name, value in (score.metrics or {"score": score.value}).items():
            attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}
            logs.get_logger("rolecast").emit(event_name="gen_ai.evaluation.result", attributes=attributes)
