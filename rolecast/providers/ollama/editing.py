"""Fits an Ollama request to a candidate."""

from __future__ import annotations

from rolecast.providers.draft import Draft
from rolecast.providers.editor import QUOTE, Editor, under, with_system
from rolecast.providers.fields import system_in, text

_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}


class OllamaEditor(Editor):
    paths = under("options", temperature="temperature", top_p="top_p", limit="num_predict")

    def system(self, draft: Draft) -> str:
        return text(draft.body.get("system")) or system_in(draft.turns())

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft))
        if isinstance(draft.body.get("messages"), list):
            draft.body["messages"] = with_system(draft.turns(), prompt)
        else:
            draft.body["system"] = prompt

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        if effort in _LEVELS:
            draft.note(f"sent the effort {effort} as {_LEVELS[effort]}, the nearest that Ollama takes")
        if effort is not None:
            draft.body["think"] = effort != "none" and _LEVELS.get(effort, effort)
        return bool(draft.body.get("think"))
