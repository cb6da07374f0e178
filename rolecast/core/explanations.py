"""Why a combination loses, and what the pick would change, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rolecast.core.results import Transcript

Cause = Literal["cut_short", "malformed", "filtered", "empty", "skipped", "no_tools", "loop", "error", "actions"]


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why the combination `models` trails the pick.

    `role` is the one whose swap accounts for the loss. It is `None` if there is no clear loss, or the evaluations do
    not trace it to one role. `cause` is what the traces show of it, if anything. `actions` says, for
    some datapoints, how the combination's actions differ from today's. `text` says all this in words.
    """

    models: dict[str, str]
    role: str | None
    text: str
    cause: Cause | None = None
    actions: dict[int, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Change:
    """What one role needs to get from the baseline to another combination. With no baseline, `before` is `None`.

    `sites` are the files and lines that make the role's calls, the busiest first; a command agent has none.
    `adapted` lists what was done to its requests to suit the candidate, which an edit by hand must do too.
    `reason` says why a role that is unchanged stayed.
    """

    role: str
    before: str | None
    after: str
    sites: tuple[str, ...] = ()
    adapted: tuple[str, ...] = ()
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Account:
    """What a summary adds to the findings when there is a store to read.

    `changes` lead to the pick, and `proposed` to the contender while the baseline is kept. `losses` explain the swaps
    of one of the pick's roles that clearly lose. `samples` are some outputs, where nothing is worth picking.
    """

    changes: tuple[Change, ...] = ()
    proposed: tuple[Change, ...] = ()
    losses: tuple[Explanation, ...] = ()
    samples: tuple[Transcript, ...] = ()
