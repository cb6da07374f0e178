"""Which of a search's candidates are about to be shut down. The search stores that, to load with the same decision."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from urllib.parse import urlsplit

from rolecast.core.choice import Choice
from rolecast.core.results import ModelEnd
from rolecast.core.space import Space
from rolecast.problem import Problem
from rolecast.providers import provider_at
from rolecast.providers.end_dates import end_date, is_near

_ROWS_READ = 1_000  # of a log, to learn who serves each model


def ending_candidates(problem: Problem, space: Space, given: Mapping[str, date | None]) -> tuple[ModelEnd, ...]:
    """The candidates that have ended, or end within 90 days. The dates `given` by the user win over the shipped ones.

    A log or a discovery says which provider serves a model. Without either, a plain name is taken for its maker's.
    """
    served = problem._served | {
        call.model: call.provider for row in problem.dataset[:_ROWS_READ] for call in row._calls
    }
    found = []
    for (role, candidates), labels in zip(problem.models.items(), space.labels, strict=True):
        provider = next((served[label] for label in labels if label in served), None)
        for candidate, label in zip(candidates, labels, strict=True):
            model, own_provider = _model_of(candidate, provider)
            end = given[model] if model in given else end_date(model, own_provider)
            if end and is_near(end):
                found.append(ModelEnd(role, label, end.isoformat()))
    return tuple(found)


def _model_of(candidate: object, provider: str | None) -> tuple[str, str | None]:
    """A candidate's model and provider. An agent that takes `models` may be given anything as a candidate."""
    if isinstance(candidate, Choice):
        if candidate.base_url:
            return candidate.model, provider_at("openai", urlsplit(candidate.base_url).hostname or "", "/v1")
        return candidate.model, candidate.provider or provider
    model = candidate.get("model") if isinstance(candidate, dict) else candidate
    return model if isinstance(model, str) else "", provider
