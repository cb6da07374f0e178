"""How many rows and dollars a proof will take, and which margin to aim for, from a few runs of today's agent.

This is what `init` can tell before any candidate has run. `estimate` makes a closer forecast, from a paid pilot.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rolecast.core.calls import Call
from rolecast.providers.pricing import Prices
from rolecast.verdict.sizes import CONTROL_ROWS, LABEL_ROWS, SCREEN_SHARE, ample_for, rows_for_proof

NOISY = 0.1
"""The usual share of rows on which two sound runs are graded differently, under a judge or where actions count."""
STEADY = 0.03
"""The same for labels, where nothing shows how often today's agent repeats itself."""
UNLUCKY = 1.5
"""One search in five takes over this many times the usual rows."""

_WIDE, _NARROW, _NARROWEST = 0.05, 0.03, 0.02
_CONTENDERS = 1.5  # candidates that run beside today's setup on a typical row of the proof
_SCREEN_RUNS = 20  # of each combination, to choose the contenders
_MOST_SCREENED = 96  # a larger space is sampled
# In a larger space, more contenders share the 5 % of error, and the cheapest that passes tends to be nearer the margin.
_FEW = 4  # combinations, as for one role
_MORE_ROWS, _MORE_CONTENDERS = 0.3, 0.25  # for each further factor of `_FEW`; the first is a share of the rows


@dataclass(frozen=True, slots=True)
class Workload:
    """What is known of a search before it starts.

    `rows` is the number of different inputs. The three costs are those of one run of today's agent, of one run of a
    typical cheaper combination, and of grading one run; each is `None` if a price is unknown. `disagreement` is the
    share of rows that one of two equally good setups passes and the other fails. Where outputs are labels,
    `uncommon` is the share of them that are not the commonest. With `references`, today's agent runs once more on
    each row, to give the expected output.
    """

    rows: int
    combinations: int
    todays_usd: float | None
    rival_usd: float | None
    judge_usd: float | None
    disagreement: float
    uncommon: float | None = None
    references: bool = True


@dataclass(frozen=True, slots=True)
class ProofPrice:
    """A proof at `margin` usually takes `rows` different inputs and `runs` runs of the agent, and costs `cost_usd`.

    `judge_usd` is the judge's part of that. `budget_usd` covers an unlucky search too, as far as the file has rows.
    """

    margin: float
    rows: int
    runs: int
    cost_usd: float | None
    judge_usd: float | None
    budget_usd: float | None


def choose_margin(work: Workload, budget_usd: float) -> ProofPrice:
    """The price at a margin of 0.03 where the rows and `budget_usd` are ample for that, and otherwise at 0.05.

    Where one label is very common the margin is narrower, or else a model that always gave that label would pass.
    """
    widest = _WIDE if work.uncommon is None else work.uncommon / 2
    margin = next((each for each in (_WIDE, _NARROW) if each <= widest), _NARROWEST)
    narrow = price_of_proof(work, _NARROW)
    # A small sample can hide noise, which a narrow margin pays for with the square of its size.
    has_rows = work.rows >= UNLUCKY * rows_for_proof(_NARROW, max(work.disagreement, NOISY))
    has_money = narrow.budget_usd is not None and narrow.budget_usd <= budget_usd
    return narrow if margin > _NARROW and has_rows and has_money else price_of_proof(work, margin)


def price_of_proof(work: Workload, margin: float) -> ProofPrice:
    """The median search that ends in a proof, however many rows the file has now."""
    larger = math.log(max(1, work.combinations / _FEW), _FEW)
    rows = round(rows_for_proof(margin, work.disagreement) * (1 + _MORE_ROWS * larger))
    references = max(rows, 0 if work.uncommon is None else min(LABEL_ROWS, work.rows)) if work.references else 0
    others = max(0, work.combinations - 1)
    screened = min(min(others, _MOST_SCREENED) * _SCREEN_RUNS, _most_screen_runs(work, margin, rows))
    rivals = min(others, _CONTENDERS + _MORE_CONTENDERS * larger) * rows + screened
    runs = round(references + rows + rivals)
    if work.todays_usd is None or work.rival_usd is None or work.judge_usd is None:
        return ProofPrice(margin, rows, runs, None, None, None)
    judge_usd = work.judge_usd * (rows + rivals + CONTROL_ROWS)
    cost_usd = work.todays_usd * (references + rows) + work.rival_usd * rivals + judge_usd
    budget_usd = math.ceil(cost_usd * min(2, UNLUCKY * work.rows / rows))
    return ProofPrice(margin, rows, runs, cost_usd, judge_usd, budget_usd)


def _most_screen_runs(work: Workload, margin: float, rows: int) -> float:
    """How many runs of candidates the screen's money pays for. One of unknown price counts as a run of today's."""
    allowance = SCREEN_SHARE * min(max(work.rows, rows), ample_for(margin))
    run_usd = (work.rival_usd or 0.0) + (work.judge_usd or 0.0)
    return allowance * (work.todays_usd / run_usd if work.todays_usd and run_usd else 1.0)


def costs_of_a_run(
    calls: Mapping[str, Sequence[Call]], runs: int, models: Mapping[str, Sequence[object]], prices: Prices
) -> tuple[float | None, float | None]:
    """The cost of one run today, and with each role's candidates at their mean price for the same tokens.

    `calls` are each role's in `runs` runs. The first of a role's `models` is today's.
    """
    todays_usd = rival_usd = 0.0
    for role, made in calls.items():
        others = [str(getattr(model, "model", model)) for model in models.get(role, ())[1:]]
        for call in made:
            if call.cost_usd is None and call.usage:
                return None, None
            own = call.cost_usd or 0.0
            known = [usd for model in others if (usd := prices.cost(call.usage, model, call.provider)) is not None]
            todays_usd += own
            rival_usd += fmean(known or [own])
    return todays_usd / runs, rival_usd / runs
