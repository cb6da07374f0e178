"""What the user should hear of an evaluation's calls, which its score does not show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from rolecast.core.calls import Call
from rolecast.core.traces import roles_of


def remarks(calls: Sequence[Call], models: Callable[[], Mapping[str, str]]) -> Iterator[str]:
    """Warnings, in the same words for like calls. `models` gives the labels of the combination that made them."""
    if not any(call.finish_reason == "length" for call in calls):
        return
    for call, role in zip(calls, roles_of(calls, models()), strict=True):
        if call.finish_reason == "length":
            who = call.model if role == "other" else f"{call.model} in the role {role!r}"
            limit = f"the output limit of {call.output_limit:,} tokens" if call.output_limit else "its own output limit"
            yield (
                f"Some replies of {who} were cut off at {limit} (finish reason: length). They count as they are, so "
                "scores may reflect the limit more than the model."
            )
