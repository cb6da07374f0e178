"""Finds an agent's roles in the calls that it made on a few inputs. It makes no call itself.

`sightings` notes each call, and `wording` tells the fixed part of its prompts from what came from the input or an
earlier reply. `grouping` says which calls play one role, `rules` finds a rule that holds for those calls and no
others, with `phrases` for its text, and `naming` gives each role a name and a line of source.

After a search, `templates` records what each role's calls were like, for its export.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rolecast.core.calls import Call
from rolecast.core.roles import Role
from rolecast.core.tools import Action
from rolecast.discover import grouping, naming, rules
from rolecast.discover.sightings import Group, Sighting, Watch, with_wrappers
from rolecast.providers import Conversation, ModelReply, ModelRequest

__all__ = ["Discovered", "Watch", "discovered", "from_calls"]

_SEEN_ONCE = (
    "The role {name!r} was reached by one input alone, so the text in its rule may be particular to that input. "
    "Read the rule, or run discovery on more inputs."
)
_SIGNED = "The requests of the role {name!r} are signed with AWS credentials, so they cannot be rewritten."
_MERGED = (
    "No rule can tell apart the calls made at {sites}, so they are all the role {name!r}. "
    "If they are several roles, mark each with rolecast.role."
)


class Discovered(dict[str, Role]):
    """A dict of the agent's `Role`s by name, in the order of their first calls, with what the runs showed.

    `calls` maps each role to the calls that it made, and `spent_usd` is what they cost. `outputs` has the output of
    each run that finished, which is `None` for a run that ended at a held tool. `actions` has those runs' actions.
    `tools` names the tools that the agent offered. `warnings` say what may have been missed.
    """

    def __init__(self, roles: Mapping[str, Role], calls: Mapping[str, Sequence[Call]], warnings: Sequence[str]) -> None:
        super().__init__(roles)
        self.calls = calls
        self.warnings = tuple(warnings)
        self.spent_usd = 0.0
        self.outputs: list[Any] = []
        self.actions: list[tuple[Action, ...]] = []
        self.tools: tuple[str, ...] = ()
        # For `init`: what each role's calls asked, and its first request with the body of the reply.
        self._asked: dict[str, list[Conversation]] = {}
        self._exchanges: dict[str, tuple[ModelRequest, bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A request holds the agent's key, so no copy or pickle has it."""
        return vars(self) | {"_asked": {}, "_exchanges": {}}


def discovered(watches: Sequence[Watch]) -> Discovered:
    """The roles in some runs, each on a different input. Every call in them fits its own role's rule and no other."""
    seen = [sighting for run, watch in enumerate(watches) for sighting in watch.sightings(run)]
    ruled = rules.ruled(grouping.groups(with_wrappers(seen)))
    ruled.sort(key=lambda each: _turn(each.calls))
    roles = {}
    calls = {}
    exchanges = {}
    warnings = []
    for each, name in zip(ruled, naming.names(ruled), strict=True):
        signed = any(sighting.signed for sighting in each.calls)
        roles[name] = replace(each.rule, site=naming.site(each, ruled), signed=signed)
        calls[name] = tuple(sighting.call for sighting in each.calls if sighting.call)
        exchanges[name] = [sighting.exchange for sighting in each.calls if sighting.exchange]
        if signed:
            warnings.append(_SIGNED.format(name=name))
        if len(sites := naming.sites(each.merged)) > 1:
            warnings.append(_MERGED.format(name=name, sites=" and ".join(sites)))
        if (each.rule.prompt or each.rule.message) and len({sighting.run for sighting in each.calls}) == 1:
            warnings.append(_SEEN_ONCE.format(name=name))
    found = Discovered(roles, calls, warnings)
    found._asked = {name: [request.conversation for request, _ in own] for name, own in exchanges.items()}
    found._exchanges = {name: own[0] for name, own in exchanges.items() if own}
    return found


def from_calls(
    runs: Iterable[tuple[object, Iterable[tuple[Conversation, ModelReply | None, str, Call]]]],
    redact: Callable[[str], str] = str,
) -> Discovered:
    """The roles in recorded runs, each an input with its calls: the request, the reply, the agent's name and the bill.

    A log has no stack, so the rules name only models and text. `redact` keeps secrets out of that text.
    """
    watches = []
    for given, calls in runs:
        watches.append(Watch(given, redact))
        for call in calls:
            watches[-1].recorded(*call)
    return discovered(watches)


def _turn(calls: Group) -> tuple[float, int]:
    """How far into a run a role is first called, on average: a branch that the first input skips keeps its place."""
    first: dict[int, Sighting] = {}
    for sighting in sorted(calls, key=lambda sighting: sighting.turn):
        first.setdefault(sighting.run, sighting)
    return sum(sighting.turn for sighting in first.values()) / len(first), min(first)
