"""Ollama's own API, for chat and for a single prompt."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, text
from rolecast.providers.wire.dialects.dialect import QUOTE, Dialect, system_in, under, with_system
from rolecast.providers.wire.draft import Draft

_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}


class Ollama(Dialect):
    name = "Ollama's API"
    paths = under("options", temperature="temperature", top_p="top_p", limit="num_predict")

    def system(self, body: Json) -> str:
        return text(body.get("system")) or system_in(body.get("messages"))

    def prompt(self, body: Json) -> str:
        return text(body.get("prompt")) or super().prompt(body)

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft.body))
        if isinstance(draft.body.get("messages"), list):
            draft.body["messages"] = with_system(draft.body["messages"], prompt)
        else:
            draft.body["system"] = prompt

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        if effort in _LEVELS:
            draft.note(f"sent the effort {effort} as {_LEVELS[effort]}, the nearest that Ollama takes")
        if effort is not None:
            draft.body["think"] = effort != "none" and _LEVELS.get(effort, effort)
        return bool(draft.body.get("think"))


OLLAMA = Ollama()
