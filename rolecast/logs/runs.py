"""What `load_log` returns: the runs of an agent, each with the LLM calls that it made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rolecast.providers import Conversation, ModelReply
from rolecast.verdict.conditions.traffic import check_left_out

Gap = Literal["calls", "content", "reply", "cut", "tools", "schema", "hosted", "foreign", "failed", "long"]
"""Why a call cannot be sent again as the agent sent it. `grouping` has a sentence for each."""


@dataclass(slots=True, repr=False)
class LoggedCall:
    """One request to a model, and its reply. A log of requests alone has no `reply`.

    `provider` and `host` say where the call went, and `agent` is a framework's name for the agent that made it. Each
    is empty if the log does not say.
    """

    request: Conversation
    reply: ModelReply | None
    provider: str = ""
    host: str = ""
    agent: str = ""
    started_at: float = 0.0
    latency_s: float = 0.0
    gap: Gap | None = None
    # The log has no record of this call. It is only implied by the turns of a conversation.
    _implied: bool = False

    @property
    def model(self) -> str | None:
        """The model that the agent asked for."""
        return self.request.model

    def __repr__(self) -> str:
        return f"<LoggedCall to {self.model} with {len(self.request.turns)} turns>"


@dataclass(slots=True)
class LoggedRun:
    """One trace, or all the traces of one session or conversation. A proof counts it as one row.

    `input` is what started the run, and `output` is the agent's last answer. `calls` are in the order in which they
    began. If they cannot be replayed, `missing` says what the log lacks, and which setting would record it.
    """

    id: str
    input: Any
    output: Any
    calls: tuple[LoggedCall, ...] = field(repr=False)
    tags: Mapping[str, str] = field(default_factory=dict)
    missing: str | None = None
    # In a conversation, `output` answers a later message. These are the answer to `input`, and the calls made for it.
    _first_output: Any = field(default=None, repr=False)
    _first_calls: int = field(default=0, repr=False)


class LoggedRuns(list[LoggedRun]):
    """The runs of a log in the `format` that was recognised.

    `total` is how many the file holds. If it is more than `len(runs)`, these are a random sample, and it is an
    estimate. `warnings` say so, and count the runs that cannot be replayed.
    """

    def __init__(self, runs: Iterable[LoggedRun], format: str, total: int) -> None:
        super().__init__(runs)
        self.format = format
        self.total = total

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the user should know before relying on these runs."""
        sampled = (
            f"The log is too large to hold, so these are a random sample of {len(self):,} of its {self.total:,} or so "
            "runs. For more, raise max_mb."
        )
        gaps = Counter(run.missing for run in self if run.missing)
        unusable = [f"{n:,} of {len(self):,} runs cannot be replayed. {why}" for why, n in gaps.most_common()]
        if any(check_left_out(gaps, len(self) - gaps.total())):
            unusable[-1] += " With so many runs left out, a search can prove nothing from this log."
        return (*[sampled] * (self.total > len(self)), *unusable)
