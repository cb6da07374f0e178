"""Finds the role of an LLM call from the roles' rules, and holds each role's candidate. It does no I/O."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from rolecast import providers
from rolecast.calls.roles import stack
from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.stack import Frames
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError, unknown
from rolecast.core.roles import Role

_DATED = re.compile(r"(.+)-20\d\d-?\d\d-?\d\d")


@dataclass(slots=True)
class Casting:
    """The rules of an agent's roles, and one candidate for each in `models`. A role that it leaves out is not changed.

    `searched` are the roles that have other candidates too. If `rewrites` is false, the agent was handed `models`
    itself, so a call's role is only recorded. Discovery sets a `listener`, which is shown every call, and no call is
    changed. A search's evaluations share `known` and `site`, which cache what is the same for many calls.
    """

    roles: Mapping[str, Role] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    searched: frozenset[str] = frozenset()
    rewrites: bool = True
    listener: Callable[[providers.ModelRequest, Frames], None] | None = None
    known: dict[tuple[str, str, str], tuple[str, str | None]] = field(default_factory=dict)
    site: Callable[[Frames], str | None] = stack.site
    reads_prompt: bool = field(default=False, init=False)
    reads_message: bool = field(default=False, init=False)
    wanted: stack.Wanted = field(init=False)  # the frames that a search needs: for rules, for sites, or for discovery
    needs_frames: bool = field(init=False)  # for anything but a call's site

    def __post_init__(self) -> None:
        callers: tuple[str, ...] = ()
        for rule in self.roles.values():
            callers += (rule.caller,) if rule.caller else ()
            self.reads_prompt |= rule.prompt is not None
            self.reads_message |= rule.message is not None
        self.needs_frames = bool(callers or self.listener)
        self.wanted = _wanted(callers, self.listener is not None)

    def fitting(self, asked: providers.ModelRequest, frames: Frames) -> list[str]:
        """The roles that a call fits. Unless there is exactly one, it is to be left alone."""
        if marks := marked.get():
            return [marks[-1]]
        names = [name for name, rule in self.roles.items() if fits(rule, asked, frames)]
        if not names:  # some logs have only the dated name that the reply gave, where the agent asks for the alias
            names = [
                name for name, rule in self.roles.items() if (alias := _undated(rule)) and fits(alias, asked, frames)
            ]
        return ([name for name in names if not self.roles[name].otherwise] or names) if len(names) > 1 else names

    def holder(self, model: str) -> str | None:
        """For an agent that takes `models`: the role that is marked, or else the only one that was given `model`."""
        if marks := marked.get():
            return marks[-1]
        given = {name: held if type(held) is str else _model_of(held) for name, held in self.models.items()}
        # Frameworks put a provider before the name, as in openai/gpt-5.4, and send the name alone.
        holders = [name for name, held in given.items() if held == model or held.endswith((f"/{model}", f":{model}"))]
        return holders[0] if len(holders) == 1 else None


@functools.lru_cache(maxsize=64)
def _wanted(callers: tuple[str, ...], discovering: bool) -> stack.Wanted:
    names = frozenset(re.split("[.:]", caller)[-1] for caller in callers)
    if names or discovering:
        names |= stack.NODE_RUNNERS
    return stack.Wanted(names, bool, agents=True) if discovering else stack.Wanted(names, stack.is_notable)


def fits(rule: Role, asked: Any, frames: Frames) -> bool:
    """Whether a rule, taken alone, holds for a call. `asked` has a `ModelRequest`'s `model`, `system` and `prompt`."""
    return (
        (rule.model is None or rule.model == asked.model)
        and (rule.caller is None or stack.is_beneath(frames, rule.caller))
        and (rule.prompt is None or rule.prompt in (asked.system or asked.prompt))
        and (rule.message is None or rule.message in asked.prompt)
    )


def misfit(model: str, site: str | None, fitting: list[str]) -> str:
    """What to tell the user of a call that fits no rule, or several."""
    call = f"A call to {model}{f' at {site}' if site else ''}"
    if fitting:
        return (
            f"{call} fits the rules of {' and '.join(map(repr, fitting))}, and was left alone. "
            "Narrow the rules until it fits one, or mark it with rolecast.role."
        )
    return (
        f"{call} fits no role's rule, and was left alone. If it is part of a role, "
        "mend the rule, run discovery on more inputs, or mark the call with rolecast.role."
    )


def check_candidates(roles: Mapping[str, Role], models: Mapping[str, Iterable[Any]]) -> None:
    """Raise a `ConfigError` for a candidate that could be put into none of its role's calls."""
    for name, candidates in models.items():
        # A role with no rule may be marked by hand, but hardly under nearly the name of a rule that is not used.
        if name not in roles and difflib.get_close_matches(name, roles.keys() - models.keys(), 1, 0.8):
            raise unknown("role", name, roles)
        rule = roles.get(name, Role())
        for candidate in candidates:
            if not isinstance(candidate, Choice) and not (isinstance(candidate, str) and candidate.strip()):
                raise ConfigError(
                    f"The role {name!r} has the candidate {candidate!r}. An agent that does not take `models` can "
                    "only be given a model's name or a rolecast.Choice."
                )
            if rule.signed and candidate != rule.model and _stays(candidate):
                raise ConfigError(signed(name))
            providers.check(candidate, today=rule.model)


def signed(role: str) -> str:
    """Why a role cannot be searched."""
    return (
        f"The requests of the role {role!r} are signed with AWS credentials, so they cannot be edited. Have the agent "
        "take `models` and pass the candidate to its client, call Bedrock with an API key "
        "(AWS_BEARER_TOKEN_BEDROCK), or leave the role out of `models`."
    )


@functools.lru_cache(maxsize=256)
def _undated(rule: Role) -> Role | None:
    """The rule without the date at the end of its model's name, if it has one and also names some text."""
    if rule.model and (rule.prompt or rule.message) and (dated := _DATED.fullmatch(rule.model)):
        return replace(rule, model=dated[1])
    return None


def _stays(candidate: str | Choice) -> bool:
    """Whether the candidate is to be asked at the agent's own host."""
    return isinstance(candidate, str) or not (candidate.provider or candidate.base_url)


def _model_of(candidate: object) -> str:
    """The name in a candidate of any kind: a name, a `Choice`, a table of settings or a framework's model object."""
    if isinstance(candidate, Mapping):
        names = [candidate.get("model")]
    else:
        names = [candidate, *(getattr(candidate, field, None) for field in ("model", "model_name", "model_id"))]
    return next((name for name in names if isinstance(name, str)), "")
