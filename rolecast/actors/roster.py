"""Decides which candidates cannot work, from the refusals that their evaluations met. Nothing here waits.

A *part* is a candidate in a role, or several together. Every combination that contains a dropped part is left out.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from rolecast.calls.ports import Refusal
from rolecast.core.calls import Call
from rolecast.core.choice import holds
from rolecast.core.outcomes import Cell
from rolecast.core.space import Space

Part = tuple[tuple[str, str], ...]
"""Some roles of a combination with their candidates' labels, in the order of the roles."""

_INPUTS = 6  # rejected in a row; a model that rejects only a fifth of inputs does that once in 15,000 times
_NAMED = 5  # parts that get a warning each, for one model
_CHECKED = 10_000  # combinations; in a larger space, only a role with no candidate left is noticed
_DROPPED = "{part} is left out for the rest of this run, and a later run will try it again. {cause}"
_MORE_DROPPED = "More combinations that call {model} are left out for the rest of this run."
_ON_EVERY_INPUT = "Its request was rejected on each of {count} input(s). {cause}"


class Parts:
    """A set of parts, which holds every combination that has one of them."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._by_roles: defaultdict[tuple[str, ...], set[Part]] = defaultdict(set)
        for part in parts:
            self.add(part)

    def __bool__(self) -> bool:
        return bool(self._by_roles)

    def add(self, part: Part) -> None:
        self._by_roles[tuple(role for role, _ in part)].add(part)

    def has(self, part: Part) -> bool:
        return part in self._by_roles.get(tuple(role for role, _ in part), ())

    def cover(self, models: Mapping[str, str]) -> bool:
        return any(tuple((role, models[role]) for role in roles) in parts for roles, parts in self._by_roles.items())

    def candidates(self, role: str) -> int:
        """How many of the role's candidates are parts by themselves."""
        return len(self._by_roles.get((role,), ()))


@dataclass(slots=True)
class _Doubt:
    """A candidate whose every request to a model has been rejected so far.

    `common` is what all those combinations share, since the cause may lie in what another role passed on.
    """

    refusal: Refusal
    common: Part
    points: set[int] = field(default_factory=set)
    waiting: list[tuple[Refusal, Callable[[bool], None]]] = field(default_factory=list)


class Roster:
    """`dropped` is told each part that is left out, with words for the user. `halt` is told why none is left."""

    def __init__(
        self, space: Space, datapoints: int, dropped: Callable[[Part, str], None], halt: Callable[[str], None]
    ) -> None:
        self._running = Counter[int]()
        self._space = space
        self._enough = min(_INPUTS, datapoints)
        self._tell_dropped = dropped
        self._halt = halt
        self._dropped = Parts()
        self._named = Counter[str]()
        self._alive = (arm for arm in range(space.size if space.size <= _CHECKED else 0) if space.allows(arm))
        self._survivor: int | None = None
        self._answered: defaultdict[int, set[tuple[str, str | None]]] = defaultdict(set)
        self._doubts: dict[tuple[Part, str], _Doubt] = {}

    @property
    def suspects(self) -> tuple[Part, ...]:
        """Those that will be dropped unless an evaluation now under way works. No more should start."""
        return tuple(d.common for d in self._doubts.values() if d.waiting and len(d.points) >= self._enough)

    def began(self, arm: int) -> None:
        self._running[arm] += 1

    def ended(self, arm: int) -> None:
        """This comes after whatever else is told of the evaluation."""
        self._running[arm] -= 1
        if not self._running[arm]:
            del self._running[arm]
        if self._doubts:
            self.weigh()

    def answered(self, arm: int, calls: Iterable[Call]) -> None:
        """An evaluation made these calls, and ended with no rejection."""
        self._answered[arm].update((call.model, call.role) for call in calls if call.purpose == "agent")

    def refused(self, cell: Cell, refusal: Refusal) -> None:
        """An evaluation met a lasting refusal. Every combination needs the judge, and the baseline's references."""
        if refusal.purpose == "judge" or cell.repeat < 0:
            self._halt(refusal.cause)
            return
        holders = self._holders(cell.arm, refusal)
        parts: list[Part] = [(holder,) for holder in holders]
        for part in parts or [self._whole(cell.arm)]:
            self._drop(part, refusal.model, refusal.cause)

    def rejected(self, cell: Cell, refusal: Refusal, verdict: Callable[[bool], None]) -> None:
        """An evaluation's request was rejected. `weigh` will tell `verdict` whether that was the input's fault.

        It never is if rolecast had changed the request: the provider would have named a long or filtered input.
        """
        whole = self._whole(cell.arm)
        key = self._holders(cell.arm, refusal) or whole, refusal.model
        doubt = self._doubts.setdefault(key, _Doubt(refusal, whole))
        doubt.common = tuple(pair for pair in doubt.common if pair in whole)
        doubt.points.add(cell.point)
        doubt.waiting.append((refusal, verdict))

    def is_known_to_work(self, arm: int, refusal: Refusal) -> bool:
        """Whether the candidate whose request was rejected has had others answered, so that the input was at fault."""
        return not refusal.changed and self._works(self._holders(arm, refusal) or self._whole(arm), refusal)

    def weigh(self, *, last: bool = False) -> None:
        """Give the verdicts that can be given. With `last`, no more evidence will come than is under way."""
        for key, doubt in list(self._doubts.items()):
            if not doubt.waiting:
                continue
            if works := self._works(key[0], doubt.refusal):
                del self._doubts[key]
            elif any(self._has(arm, key[0]) for arm in self._running):  # a rejection comes back sooner than a reply
                continue
            elif len(doubt.points) >= self._enough:
                cause = _ON_EVERY_INPUT.format(count=len(doubt.points), cause=doubt.refusal.cause)
                self._drop(doubt.common, doubt.refusal.model, cause)
            elif not last:
                continue
            while doubt.waiting:
                refusal, verdict = doubt.waiting.pop()
                verdict(works and not refusal.changed)

    def _works(self, part: Part, refusal: Refusal) -> bool:
        """A role's calls are known by the role where they have one, and else by the model."""
        return any(
            any(role == refusal.role if refusal.role else model == refusal.model for model, role in calls)
            and self._has(arm, part)
            for arm, calls in self._answered.items()
        )

    def _holders(self, arm: int, refusal: Refusal) -> Part:
        whole = self._whole(arm)
        if refusal.role is not None:
            return tuple((role, label) for role, label in whole if role == refusal.role)
        return tuple((role, label) for role, label in whole if holds(label, refusal.model))

    def _whole(self, arm: int) -> Part:
        return tuple(self._space.models(arm).items())

    def _has(self, arm: int, part: Part) -> bool:
        models = self._space.models(arm)
        return all(models[role] == label for role, label in part)

    def _drop(self, part: Part, model: str, cause: str) -> None:
        if self._dropped.has(part):
            return
        self._dropped.add(part)
        self._named[model] += 1
        if self._named[model] > _NAMED:
            self._tell_dropped(part, _MORE_DROPPED.format(model=model))
        else:
            name = ", ".join(f"{role}={label}" for role, label in part)
            self._tell_dropped(part, _DROPPED.format(part=name, cause=cause))
        if self._none_left():
            self._halt(cause)

    def _none_left(self) -> bool:
        space = self._space
        if space.size > _CHECKED:
            return any(self._dropped.candidates(role) == n for role, n in zip(space.roles, space.shape, strict=True))
        while self._survivor is None or self._dropped.cover(space.models(self._survivor)):
            if (arm := next(self._alive, None)) is None:
                return True
            self._survivor = arm
        return False
