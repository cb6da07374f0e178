"""What all dialects share: the steps that put a `Choice` into a body, and fit the result to its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rolecast.providers.formats.fields import Json, mapping, mappings, text
from rolecast.providers.wire.draft import Draft, Path

QUOTE = "{system}"
CONTINUE = "Continue your last message from exactly where it stops. Do not repeat any of it."


class Dialect:
    """One API's spelling. `paths` says where each setting lives, under the names that `Traits` uses.

    `maker` is the provider whose format this is, if a `Choice` can name it.
    """

    name: ClassVar[str]
    maker: ClassVar[str | None] = None
    paths: ClassVar[Mapping[str, Path]]

    def system(self, body: Json) -> str:
        """The text of the system prompt."""
        return ""

    def prompt(self, body: Json) -> str:
        """The text of the first message from the user."""
        return first_from_user(body.get("messages"))

    def tools(self, body: Json) -> list[str]:
        """The names of the tools on offer."""
        tools = (mapping(tool.get("function")) or tool for tool in mappings(body.get("tools")))
        return [name for tool in tools if (name := text(tool.get("name")) or text(tool.get("type")))]

    def edit(self, draft: Draft, effort: str | None) -> None:
        """Put the choice's settings and `effort` into the draft, then adapt whatever its model would refuse."""
        choice = draft.choice
        if choice.system is not None:
            self.set_system(draft, choice.system)
        if choice.temperature is not None:
            draft.set(self.paths["temperature"], choice.temperature)
        if choice.max_tokens is not None:
            draft.set(self.limit_path(draft), choice.max_tokens)
        if choice.params:
            draft.merge(choice.params)
        if effort is not None or draft.traits.maker:
            thinking = self.set_effort(draft, effort)
            if draft.traits.maker:
                self.fit(draft, thinking)

    def set_system(self, draft: Draft, template: str) -> None:
        """Replace the system prompt with `template`, in which `{system}` stands for the present one."""
        raise draft.refusal(f"no place for a system prompt in its format ({self.name})")

    def limit_path(self, draft: Draft) -> Path:
        return self.paths["limit"]

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        """Ask for `effort`, or else for the agent's own, as near as the model allows. Returns whether it will think."""
        path = self.paths.get("effort")
        if path is None:
            if effort is not None:
                raise draft.refusal(f"no place for an effort in its format ({self.name})")
            return False
        effort = draft.fit_effort(effort or text(draft.get(path)))
        draft.set(path, effort)
        return (effort or draft.traits.default_effort or "none") != "none"

    def fit(self, draft: Draft, thinking: bool) -> None:
        """Drop or adapt what the model refuses."""
        traits = draft.traits
        for setting, path in self.paths.items():
            if path[0] not in draft.body:
                continue
            if setting in traits.refuses:
                draft.drop(path)
            elif thinking and setting in traits.refuses_when_thinking:
                draft.drop(path, " while it thinks")
        if traits.one_sampler and draft.get(self.paths["temperature"]) is not None:
            draft.drop(self.paths["top_p"], " beside temperature")
        _cap(draft, self.paths["temperature"], traits.hottest)
        if traits.most_output:
            _cap(draft, self.limit_path(draft), traits.most_output)


def top_level(*names: str) -> dict[str, Path]:
    """The paths of settings that sit in the body under their own names."""
    return {name: (name,) for name in names}


def under(holder: str, **names: str) -> dict[str, Path]:
    """The paths of settings that sit in the object `holder`, each under the name given."""
    return {setting: (holder, name) for setting, name in names.items()}


def text_of(content: object, between: str = "\n\n") -> str:
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return between.join(words for part in mappings(content) if (words := text(part.get("text"))))


def first_from_user(messages: object) -> str:
    return next((text_of(m.get("content")) for m in mappings(messages) if m.get("role") == "user"), "")


def system_span(messages: list[object]) -> slice:
    """Where the system prompt is: the first run of system messages. Later ones are part of the conversation."""
    start = next((i for i, message in enumerate(messages) if _is_system(message)), None)
    if start is None:
        return slice(0, 0)
    stop = start
    while stop < len(messages) and _is_system(messages[stop]):
        stop += 1
    return slice(start, stop)


def system_in(messages: object) -> str:
    if not isinstance(messages, list):
        return ""
    if len(messages) > 1 and _is_system(messages[0]) and not _is_system(messages[1]):  # as nearly always
        return text_of(messages[0].get("content"))
    return "\n\n".join(text_of(message.get("content")) for message in messages[system_span(messages)])


def with_system(messages: list[object], prompt: str) -> list[object]:
    """`messages` with `prompt` in place of their system prompt."""
    span = system_span(messages)
    role = mapping(messages[span.start])["role"] if span.stop else "system"
    replaced = list(messages)
    replaced[span] = [{"role": role, "content": prompt}] if prompt else []
    return replaced


def _is_system(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


def _cap(draft: Draft, path: Path, most: float) -> None:
    value = draft.get(path)
    if isinstance(value, int | float) and value > most:
        draft.set(path, most)
        draft.note(f"lowered {'.'.join(path)} to {most}, the most that {draft.model} takes")
