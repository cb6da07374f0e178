"""What the user allows each of an agent's tools to do in a search, and the record of what a run asked them to do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from rolecast.core.errors import ConfigError

Policy = Literal["read", "run", "hold"]
ACTIONS = "actions"
"""The metric in which a built-in scorer says whether all of a run's actions were today's. A proof bounds it apart."""
CHOICES = (
    "'read' (it only looks things up, so it runs and is not compared), 'run' (it is harmless or has a sandbox, so it "
    "runs and is compared with today's calls) or 'hold' (it never runs, and what was asked of it is compared)"
)
_POLICIES: dict[str, Policy] = {"read": "read", "run": "run", "hold": "hold"}


@dataclass(frozen=True, slots=True)
class Action:
    """One call of a `run` or `hold` tool.

    Calls that one reply asked for together have the same `step`. `role` is the role that asked, where that is known.
    A `held` call never reached the agent.
    """

    name: str
    arguments: Any
    step: int = 0
    role: str | None = None
    held: bool = False


@dataclass(frozen=True, slots=True)
class Tools:
    """Policies by tool name. A `*` in a name stands for any text."""

    policies: tuple[tuple[str, Policy], ...] = ()

    @classmethod
    def parse(cls, given: object) -> Tools:
        """Read `tools=` as users write it: `None`, one policy for all, or a mapping of names to policies."""
        if isinstance(given, Tools):
            return given
        named = {} if given is None else {"*": given} if isinstance(given, str) else given
        if not isinstance(named, Mapping):
            raise ConfigError(f"tools must map names to policies, as in {{'refund': 'hold'}}, not be {given!r:.80}.")
        policies = []
        for name, policy in named.items():
            if not isinstance(name, str) or not name.strip():
                raise ConfigError(f"A tool's name must be text, not {name!r:.80}.")
            if (known := _POLICIES.get(str(policy).strip().lower())) is None:
                raise ConfigError(f"The tool {name!r} has the policy {policy!r:.80}. Choose {CHOICES}.")
            policies.append((name.strip(), known))
        return cls(tuple(policies))

    def policy(self, tool: str) -> Policy | None:
        """The policy under the tool's own name, or else under the longest pattern that fits it.

        Between patterns of one length, the more careful policy wins, so the order in which they are written is
        never what lets a tool run.
        """
        return _policy(self.policies, tool)

    def to_dict(self) -> dict[str, Policy]:
        """As users write it."""
        return dict(self.policies)


@lru_cache(maxsize=4096)  # it is asked for every tool that each request offers
def _policy(policies: tuple[tuple[str, Policy], ...], tool: str) -> Policy | None:
    fitting = [
        (name == tool, len(name.replace("*", "")), list(_POLICIES).index(policy), policy)
        for name, policy in policies
        if re.fullmatch(".*".join(map(re.escape, name.split("*"))), tool, re.DOTALL)
    ]
    return max(fitting)[-1] if fitting else None
