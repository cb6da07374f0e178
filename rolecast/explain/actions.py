"""Adds to an explanation the actions in which a combination departs from today's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from rolecast.core.explanations import Explanation
from rolecast.core.traces import Trace
from rolecast.report.actions import differences
from rolecast.report.notation import counted

Traces = Callable[[Mapping[str, str], Collection[int]], Iterable[Trace]]  # of one combination, on some datapoints

_PROBED = 5  # runs that are read to see whether the agent acts at all
_MOST_READ = 100
_QUOTED = 3


def with_actions(explanation: Explanation, scores: Mapping[int, float], traces: Traces) -> Explanation:
    """`scores` are the combination's. A wrong action is worth showing even if the loss could be chance."""
    worst = sorted(scores, key=lambda point: (scores[point], point))[:_MOST_READ]
    if not any(trace.actions or trace.expected_actions for trace in traces(explanation.models, worst[:_PROBED])):
        return explanation
    found = {t.datapoint: tuple(phrases) for t in traces(explanation.models, worst) if (phrases := differences(t))}
    if not found:
        return explanation
    count = f"{'at least ' * (len(worst) < len(scores))}{len(found):,}"
    words = [explanation.text, f"Its actions differ from today's on {count} of {counted(len(scores), 'input')}."]
    words += [f"On input {point}, {'; '.join(phrases[:_QUOTED])}." for point, phrases in [*found.items()][:_QUOTED]]
    cause = explanation.cause or ("actions" if explanation.role else None)
    return replace(explanation, text=" ".join(words), cause=cause, actions=found)
