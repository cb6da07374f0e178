"""A request while it is edited for a candidate, with the record of what was adapted on the way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.providers.fields import Json, mapping
from rolecast.providers.profiles import profile_for
from rolecast.providers.repairs import Repairs

Path = tuple[str, ...]


class Unsendable(ConfigError):
    """A request cannot be made of a candidate. Nothing was sent, and it says nothing of how good the model is."""


class Draft:
    """A request's body, being edited for `choice`. Edits copy what they touch, so the agent's body stays as it was.

    `changes` are sentences for the results. They quote no text of the agent's, so calls adapted alike say the same.
    `repairs` are what the reply will need in turn.

    The caller says what the editor cannot see in the body:

    - `translated`: rolecast wrote the body, from a request in another format.
    - `any_server`: it goes to an OpenAI-compatible server that the user named.
    - `may_mark`: the agent counts on a prompt cache, so rolecast may ask for one.
    - `host`: where it goes.
    - `version`: the version of Anthropic's API that the headers ask for.

    `reusable` stays true while the same edits would serve a request that differs only in its messages, provided that
    its body has none of the `clues` in it.
    """

    def __init__(self, body: Json, choice: Choice) -> None:
        self.body = dict(body)
        self.choice = choice
        self.model = choice.model
        self.profile = profile_for(choice)
        self.changes: list[str] = []
        self.repairs = Repairs()
        self.translated = self.any_server = False
        self.host = self.version = ""
        self.reminders: list[str] = []  # for the end of the system prompt, whichever prompt the candidate then has
        self.reusable = self.may_mark = True
        self.clues: list[bytes] = []

    def turns(self, name: str = "messages", *, clue: bytes | None = None) -> list[Any]:
        """The messages, which are in the field `name`. An editor must get them here, so that `reusable` is right.

        An editor that only looks for one thing gives a `clue`: bytes that any body with that thing must contain.
        """
        if clue is None:
            self.reusable = False
        else:
            self.clues.append(clue)
        turns = self.body.get(name)
        return turns if isinstance(turns, list) else []

    def get(self, path: Path) -> Any:
        value: Any = self.body
        for name in path:
            if not isinstance(value, dict):
                return None
            value = value.get(name)
        return value

    def set(self, path: Path, value: object) -> None:
        """Put `value` at `path`. `None` removes what is there, and any object that this leaves empty."""
        if value is not None or self.get(path) is not None:
            _set(self.body, path, value)

    def merge(self, params: Mapping[str, Any], within: Path = ()) -> None:
        for name, value in params.items():
            path = (*within, name)
            # An object with a type is one whole alternative, such as a kind of thinking, and does not mix with another.
            if isinstance(value, dict) and "type" not in value and isinstance(self.get(path), dict):
                self.merge(value, path)
            else:
                self.set(path, value)

    def drop(self, path: Path, when: str = "") -> None:
        """Remove a parameter that the model refuses, if it is there, and say so."""
        if self.get(path) is not None:
            self.set(path, None)
            self.note(f"dropped {'.'.join(path)}, which {self.model} refuses{when}")

    def note(self, change: str) -> None:
        if change not in self.changes:
            self.changes.append(change)

    def note_dropped(self, what: str) -> None:
        self.note(f"dropped {what}, which has no counterpart for {self.model}")

    def fit_effort(self, effort: str | None) -> str | None:
        """The nearest effort that the model takes, or `None` if it takes none."""
        if effort is None:
            return None
        if not self.profile.efforts:
            self.note(f"dropped the effort {effort}, as {self.model} has no such setting")
            return None
        nearest = self.profile.nearest(effort)
        if nearest != effort:
            self.note(f"sent the effort {effort} as {nearest}, the nearest that {self.model} takes")
        return nearest

    def refusal(self, what: str) -> Unsendable:
        """The error for a part of the agent's request that cannot be carried over."""
        return Unsendable(
            f"The agent's request has {what}, which cannot be carried over to the candidate {self.choice.label!r}. "
            "Take that candidate out of this role, or that part out of the request."
        )


def _set(holder: Json, path: Path, value: object) -> None:
    name = path[0]
    if len(path) > 1:
        inner = dict(mapping(holder.get(name)))
        _set(inner, path[1:], value)
        value = inner or None
    if value is None:
        del holder[name]
    else:
        holder[name] = value
