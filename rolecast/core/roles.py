"""The rule that says which of an agent's calls make up one role, and the record of what those calls were like."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from rolecast.core.errors import ConfigError, unknown

_TEXTS = ("model", "caller", "prompt", "message")
PARTS = (*_TEXTS, "otherwise")
_TEMPLATE = re.compile(r"((?:[0-9a-f]{8}\s*)*)(?:/([0-9]{1,9}))?")
_PYTHON_NAME = re.compile(r"(?:[^:()]+:)?[^:()]*[^:().]")


@dataclass(frozen=True, slots=True, repr=False)
class Role:
    """A rule that says which of an agent's LLM calls belong to one role. A call must meet every part that is given.

    - `model`: the call asks for this model, which is the one that the agent uses today.
    - `caller`: this function is on the call's stack. Write it as `triage`, `Bot.triage` or `support.bot:triage`, or
      give the name of a LangGraph node.
    - `prompt`: the system prompt holds this text. In a call with no system prompt, the first user message does.
    - `message`: the first user message holds this text. Use it for roles that share a system prompt.
    - `otherwise`: the call fits no other rule, apart from those that also have `otherwise`. Use it for a role whose
      calls have no function or text of their own.

    Discovery also sets two fields that are not part of the rule. `site` is the file and line that made the calls.
    `signed` says that the requests carried a signature, as AWS's do, so they cannot be rewritten.

    Raises a `ConfigError` that names the part that is wrong.
    """

    model: str | None = None
    caller: str | None = None
    prompt: str | None = None
    _: KW_ONLY
    message: str | None = None
    otherwise: bool = False
    site: str | None = field(default=None, compare=False)
    signed: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if callable(self.caller) and hasattr(self.caller, "__qualname__"):
            object.__setattr__(self, "caller", self.caller.__qualname__.rpartition("<locals>.")[2])
        if not isinstance(self.otherwise, bool):
            raise ConfigError(f"The otherwise of a Role must be true or false, not {self.otherwise!r}.")
        for part in _TEXTS:
            value = getattr(self, part)
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise ConfigError(f"The {part} of a Role must be text, not {value!r}. Leave it out to match anything.")
            if value is not None and part in ("model", "caller"):
                object.__setattr__(self, part, value.strip())
        if self.caller is not None and (not _PYTHON_NAME.fullmatch(self.caller) or re.search(r":\d", self.caller)):
            raise ConfigError(
                f"The caller of a Role names a function, as in 'triage' or 'support.bot:triage', not {self.caller!r}."
            )

    def to_dict(self) -> dict[str, Any]:
        """The parts of the rule that were given."""
        return {part: value for part in PARTS if (value := getattr(self, part))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Role:
        """The inverse of `to_dict`. Raises a `ConfigError` for an unknown part."""
        for part in data:
            if part not in PARTS:
                raise unknown("part of a role's rule:", part, PARTS)
        return cls(**data)

    def __repr__(self) -> str:
        return f"Role({', '.join(f'{part}={value!r}' for part, value in self.to_dict().items())})"


@dataclass(frozen=True, slots=True)
class Template:
    """The fixed text of some prompts, as `digests` of runs of three words. The text cannot be read back from them.

    `words` is the prompts' length, if they were all the same text but for dates and numbers.
    """

    digests: frozenset[int]
    words: int | None = None


@dataclass(frozen=True, slots=True)
class Tested:
    """What a role's calls were like in a search: its system prompts, its first user messages, and the tools on offer.

    A prompt is like those tested if it fits one of the templates, or if there are none. `tools` are digests of names.
    """

    system: tuple[Template, ...] = ()
    message: tuple[Template, ...] = ()
    tools: frozenset[int] = frozenset()

    def to_dict(self) -> dict[str, Any]:
        """As an export or a router's file holds it."""
        data: dict[str, Any] = {
            part: [_spelt(each.digests) + ("" if each.words is None else f"/{each.words}") for each in templates]
            for part, templates in (("system", self.system), ("message", self.message))
        }
        return {part: value for part, value in (data | {"tools": _spelt(self.tools)}).items() if value}

    @classmethod
    def from_dict(cls, data: Any) -> Tested:
        """The inverse of `to_dict`. Raises a `ConfigError` if the record has been damaged."""
        try:
            system, message = (tuple(map(_template, data.get(part, ()))) for part in ("system", "message"))
            if data.keys() <= {"system", "message", "tools"}:
                return cls(system, message, _template(data.get("tools", "")).digests)
        except (AttributeError, TypeError, ValueError):
            pass
        raise ConfigError("The record of a role's tested calls is damaged. Export it again, or delete the record.")


def _spelt(digests: frozenset[int]) -> str:
    return " ".join(f"{digest:08x}" for digest in sorted(digests))


def _template(spelt: str) -> Template:
    if not (found := _TEMPLATE.fullmatch(spelt)):
        raise ValueError(spelt)
    return Template(frozenset(int(digest, 16) for digest in found[1].split()), int(found[2]) if found[2] else None)


def checked_roles(roles: object) -> dict[str, Role]:
    """The user's `roles`, or a `ConfigError` if they are not named rules that differ from each other."""
    if not isinstance(roles, Mapping):
        raise ConfigError(
            f"roles must map names to rules, as in {{'triage': rolecast.Role(caller='triage')}}, not be a "
            f"{type(roles).__name__}. `await engine.discover(agent, inputs)` finds them."
        )
    names: dict[Role, str] = {}
    for name, rule in roles.items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A role's name must be text, not {name!r}.")
        if not isinstance(rule, Role):
            raise ConfigError(f"The rule of the role {name!r} must be a rolecast.Role, not a {type(rule).__name__}.")
        if rule in names:
            raise ConfigError(
                f"The roles {names[rule]!r} and {name!r} have the same rule, so no call could be told to be either. "
                "Give each a caller or a prompt of its own."
            )
        names[rule] = name
    return dict(roles)
