"""Amazon Bedrock. Its requests can be edited only if they carry an API key in place of a signature."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, mapping, mappings, text
from rolecast.providers.wire.dialects.dialect import QUOTE, Dialect, text_of, under
from rolecast.providers.wire.draft import Draft


class Converse(Dialect):
    name = "Bedrock's Converse"
    paths = under("inferenceConfig", temperature="temperature", top_p="topP", limit="maxTokens")

    def system(self, body: Json) -> str:
        return text_of(body.get("system"))

    def tools(self, body: Json) -> list[str]:
        tools = mappings(mapping(body.get("toolConfig")).get("tools"))
        return [name for tool in tools if (name := text(mapping(tool.get("toolSpec")).get("name")))]

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft.body))
        cache_points = [block for block in mappings(draft.body.get("system")) if "cachePoint" in block]
        draft.set(("system",), [{"text": prompt}, *cache_points[-1:]] if prompt else None)


class Invoke(Dialect):
    """InvokeModel on any model but Claude. Each maker has a body of its own, so only the model and params are set."""

    name = "Bedrock's InvokeModel"

    def prompt(self, body: Json) -> str:
        return text(body.get("prompt")) or text(body.get("inputText")) or super().prompt(body)

    def edit(self, draft: Draft, effort: str | None) -> None:
        choice = draft.choice
        if any(setting is not None for setting in (effort, choice.temperature, choice.max_tokens, choice.system)):
            raise draft.refusal(f"a body of the model's own ({self.name}), in which only params can set anything")
        draft.merge(choice.params or {})


CONVERSE = Converse()
INVOKE = Invoke()
