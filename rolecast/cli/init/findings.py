"""What `init` has learnt about an agent, by running it or from its log, and the search file that follows from that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rolecast.cli.init.proposing import Proposals
from rolecast.discover import Discovered
from rolecast.inputs import starter
from rolecast.logs.survey import LogSurvey
from rolecast.providers.pricing import Prices
from rolecast.replay.proof_price import STEADY, ProofPrice, Workload, choose_margin, costs_of_a_run

BUDGET_USD = 5  # enough for a first answer, and little enough to run by mistake
_MOVE_MARGIN = 0.05


@dataclass
class AgentFindings:
    """What `init` found. `roles` were seen in `runs` runs, and the search will have `rows` different inputs.

    `scorer` is as a search file names it, and `tools` are the policies. `judge_usd`, `disagreement`, `uncommon` and
    `references` are as in a `Workload`. `log` is set where there is no agent, and a log's calls are to be replayed.
    """

    roles: Discovered
    runs: int
    rows: int
    labelled: bool = False
    scorer: str | dict[str, Any] | None = None
    tools: dict[str, str] = field(default_factory=dict)
    judge_usd: float | None = 0.0
    disagreement: float = STEADY
    uncommon: float | None = None
    references: bool = True
    log: LogSurvey | None = None
    spent_usd: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @property
    def providers(self) -> dict[str, str]:
        """Whose API each role calls."""
        return {name: calls[0].provider for name, calls in self.roles.calls.items() if calls}

    @cached_property
    def proposals(self) -> Proposals:
        """The candidates to write. Raises a `ConfigError` if no role can be searched."""
        return Proposals(self.roles)

    def write(
        self, folder: Path, source: dict[str, Any], settings: dict[str, Any], prices: Prices
    ) -> tuple[Path, ProofPrice | None]:
        """Write search.toml, with `source` naming the agent and its data. With no labels, also give a proof's price."""
        proposals = self.proposals
        models = proposals.models
        price = None
        if not self.labelled:
            todays_usd, rival_usd = costs_of_a_run(self.roles.calls, self.runs, models, prices)
            combinations = math.prod(map(len, models.values()))
            costs = (todays_usd, rival_usd, self.judge_usd)
            work = Workload(self.rows, combinations, *costs, self.disagreement, self.uncommon, self.references)
            price = choose_margin(work, BUDGET_USD)
        # With labels, the usual aim is the best score. But if today's model is ending, the need is for a safe move.
        margin = price.margin if price else _MOVE_MARGIN if proposals.ending else None
        keys = {
            **source,
            **({"scorer": self.scorer} if self.scorer else {}),
            "goal": f"match:{margin}" if margin else "best",
            "budget_usd": BUDGET_USD,
            "baseline": {role: listed[0] for role, listed in models.items()},
            **({"ends": ends} if (ends := proposals.ends) else {}),
            **settings,
        }
        return starter.write_search_file(folder, keys, models, self.roles, self.tools, proposals.elsewhere), price
