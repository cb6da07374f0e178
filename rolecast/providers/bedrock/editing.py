"""Fits a Bedrock request to a candidate."""

from __future__ import annotations

from rolecast.providers.draft import Draft
from rolecast.providers.editor import QUOTE, Editor, under
from rolecast.providers.fields import mappings, text_of


class ConverseEditor(Editor):
    paths = under("inferenceConfig", temperature="temperature", top_p="topP", limit="maxTokens")

    def system(self, draft: Draft) -> str:
        return text_of(draft.body.get("system"))

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft))
        cache_points = [block for block in mappings(draft.body.get("system")) if "cachePoint" in block]
        draft.set(("system",), [{"text": prompt}, *cache_points[-1:]] if prompt else None)


class InvokeEditor(Editor):
    """InvokeModel on any model but Claude. Each maker has a body of its own, so only the model and params are set."""

    def edit(self, draft: Draft, effort: str | None) -> None:
        choice = draft.choice
        if any(setting is not None for setting in (effort, choice.temperature, choice.max_tokens, choice.system)):
            raise draft.refusal(
                "a body of the model's own (Bedrock's InvokeModel), in which only params can set anything"
            )
        draft.merge(choice.params or {})
