"""What the editors of all formats share: the steps that put a `Choice` into a body, and fit the result to its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rolecast.providers.draft import Draft, Path
from rolecast.providers.fields import Json, mapping, system_span, text

QUOTE = "{system}"


class Editor:
    """Edits request bodies of one format. `paths` says where each setting is, under the name that profiles use.

    `thinking_paths` are the places that say how much to think, in a format that has no single path for the effort.
    """

    paths: ClassVar[Mapping[str, Path]] = {}
    thinking_paths: ClassVar[tuple[Path, ...]] = ()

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
            self.merge(draft, dict(choice.params))
            thinking_paths = filter(None, (self.paths.get("effort"), *self.thinking_paths))
            if draft.translated and any(map(draft.get, thinking_paths)):
                effort = choice.effort  # only the params can have set it, and they win over the agent's own effort
        if effort is not None or draft.profile.known:
            thinking = self.set_effort(draft, effort)
            if draft.profile.known:
                self.fit(draft, thinking)
        if draft.reminders:
            self.set_system(draft, "\n\n".join([QUOTE] * bool(self.system(draft)) + draft.reminders))
        self.finish(draft)

    def merge(self, draft: Draft, params: Json) -> None:
        """Put a choice's `params` into the body, in whichever of the provider's spellings they are."""
        draft.merge(params)

    def system(self, draft: Draft) -> str:
        """The text of the draft's system prompt."""
        return ""

    def set_system(self, draft: Draft, template: str) -> None:
        """Replace the system prompt with `template`, in which `{system}` stands for the present one."""
        raise draft.refusal("no place for a system prompt in its format")

    def limit_path(self, draft: Draft) -> Path:
        """Where the limit on output tokens is."""
        return self.paths["limit"]

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        """Ask for `effort`, or else for the agent's own, as near as the model allows. Returns whether it will think."""
        path = self.paths.get("effort")
        if path is None:
            if effort is not None:
                raise draft.refusal("no place for an effort in its format")
            return False
        effort = draft.fit_effort(effort or text(draft.get(path)))
        draft.set(path, effort)
        return (effort or draft.profile.default_effort or "none") != "none"

    def fit(self, draft: Draft, thinking: bool) -> None:
        """Drop or adapt what the model's profile says that it refuses."""
        profile = draft.profile
        for setting, path in self.paths.items():
            if path[0] not in draft.body:
                continue
            if setting in profile.refuses:
                draft.drop(path)
            elif thinking and setting in profile.refuses_when_thinking:
                draft.drop(path, " while it thinks")
            elif isinstance(value := draft.get(path), str) and f"{setting}={value}" in profile.refuses:
                draft.drop(path, f" when it is {value}")
        if profile.one_sampler and draft.get(self.paths["temperature"]) is not None:
            draft.drop(self.paths["top_p"], " beside temperature")
        _cap(draft, self.paths["temperature"], profile.highest_temperature)
        if profile.most_output:
            _cap(draft, self.limit_path(draft), profile.most_output)

    def finish(self, draft: Draft) -> None:
        """Make the edits that depend on the final prompt, or that any model may need."""


def top_level(*names: str) -> dict[str, Path]:
    """The paths of settings that sit in the body under their own names."""
    return {name: (name,) for name in names}


def under(holder: str, **names: str) -> dict[str, Path]:
    """The paths of settings that sit in the object `holder`, each under the name given."""
    return {setting: (holder, name) for setting, name in names.items()}


def with_system(messages: list[object], prompt: str) -> list[object]:
    """`messages` with `prompt` in place of their system prompt."""
    span = system_span(messages)
    role = mapping(messages[span.start])["role"] if span.stop else "system"
    replaced = list(messages)
    replaced[span] = [{"role": role, "content": prompt}] if prompt else []
    return replaced


def _cap(draft: Draft, path: Path, most: float) -> None:
    value = draft.get(path)
    if isinstance(value, int | float) and value > most:
        draft.set(path, most)
        draft.note(f"lowered {'.'.join(path)} to {most}, the most that {draft.model} takes")
