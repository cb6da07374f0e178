"""Runs a selector on recorded evaluations, with a simulated clock in place of the other actors."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from rolecast.core.errors import ConfigError
from rolecast.core.messages import Advice, Answer, Consult, Evaluate, Reward, Skipped, Withdraw
from rolecast.core.objective import Objective
from rolecast.core.results import Findings
from rolecast.inputs.recorded import Table
from rolecast.selectors.backlog import Backlog
from rolecast.selectors.driver import Driver, Request
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.decision import Study
from rolecast.verdict.findings import sum_up

IN_FLIGHT = 20


def replay(
    table: Table,
    selector: Selector,
    *,
    objective: Objective | None = None,
    budget_usd: float | None = None,
    seed: int = 0,
    known: Iterable[Reward] = (),
    hints: Sequence[Reward] = (),
    price_of: Callable[[str], tuple[float, float] | None] = lambda label: None,
    slots: int = IN_FLIGHT,
    baseline: int | None = None,
) -> Findings:
    """Search `table`, deterministically for a seed. `known` are rewards that a store would already hold.

    Cells finish in the order that their recorded latencies give. A missing cell is skipped at no cost, and the
    first cell that the budget cannot pay for ends the search.
    """
    objective = objective or Objective()
    context = Context(table.space, table.datapoints, objective, slots, budget_usd, seed, hints, price_of)
    context.baseline = baseline
    return play(table, Driver(selector, context, (replace(reward, spent_usd=0.0) for reward in known)), selector)


def play(table: Table, driver: Driver, selector: Selector) -> Findings:
    """Run a driver, which was made for `selector`, to its end on `table`."""
    context, board = driver.context, driver.board
    reused = board.n
    done = None if _answer(table, driver) else driver.done
    if (
        done
        and context.baseline is not None
        and context.objective.goal != "match"
        and (pick := driver.ranking().pick) is not None
    ):
        # As in a live search, the baseline comes last, on the pick's rows.
        _answer(table, driver, driver.claim(Evaluate([context.baseline], list(board[pick].rewards))))
    findings = sum_up(
        Study(table.space, context.points, context.baseline, context.stakes, spent_usd=board.spent_usd),
        board,
        driver.conclusion(),
        search_id=f"replay-{context.seed}",
        method=type(selector).__name__,
        stop_reason=done.reason if done else "budget",
    )
    return replace(findings, stop_detail=done.detail if done else "", budget_usd=context.budget_usd, reused=reused)


def _answer(table: Table, driver: Driver, last: Sequence[Request] = ()) -> bool:
    """Answer the selector until the search ends, or else the `last` requests. True if the budget ended it."""
    slots, budget_usd = driver.context.slots, driver.context.budget_usd
    backlog = Backlog()
    running: list[tuple[float, int, Reward]] = []
    for request in last:
        backlog.add(request.arm, request.points)
    now = 0.0
    committed_usd = driver.board.spent_usd
    started = 0
    out_of_money = False
    while True:
        answers: list[Answer] = []
        for order in () if out_of_money else driver.ask():
            match order:
                case Request(arm, points):
                    backlog.add(arm, points)
                case Withdraw(arms):
                    answers += [Skipped(*cell, "withdrawn") for cell in backlog.drop(arms)]
                case Consult():
                    answers.append(_consult(order))
        if driver.done and not last:
            answers += [Skipped(*cell, "withdrawn") for cell in backlog.drop()]
        while len(running) < slots and (turn := backlog.next_arm()) is not None:
            cell = turn, backlog.pop(turn)
            if (reward := table.cells.get(cell)) is None:
                answers.append(Skipped(*cell, "missing"))
            elif budget_usd is not None and committed_usd + reward.spent_usd > budget_usd * (1 + 1e-12):
                out_of_money = True
                answers += [Skipped(*unpaid, "budget") for unpaid in (cell, *backlog.drop())]
            else:
                committed_usd += reward.spent_usd
                started += 1
                heapq.heappush(running, (now + reward.latency_s, started, reward))
        if not answers:
            if not running:
                return out_of_money
            now, _, reward = heapq.heappop(running)
            answers.append(reward)
        driver.tell(answers)


def _consult(consult: Consult) -> Advice:
    if callable(consult.model) and isinstance(text := consult.model(consult.prompt), str):
        return Advice(text)
    raise ConfigError("A replay calls no model, so this method needs a live search, or a plain function to consult.")
