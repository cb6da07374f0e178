"""A rollout of the demo's pick on simulated customers, each of whom says whether the remedy helped."""

from __future__ import annotations

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rolecast.demo.provider import PRICES
from rolecast.demo.tickets import is_right, tickets
from rolecast.live.rollout import rollout
from rolecast.live.status import RolloutStatus
from rolecast.store.location import Location

MARGIN = 0.05
_MOST_CUSTOMERS = 3_000
_AT_ONCE = 16
_BETWEEN_LOOKS = 48
_HARD_TO_PLEASE = 0.01  # the share of customers who complain about the right remedy too


def roll_out(answer: Callable[[str], dict[str, str]], export: Path, store: Location) -> RolloutStatus:
    """Serve customers until the rollout promotes or withdraws the pick, and return its status."""

    def serve(customer: int) -> None:
        with live.run(customer):
            remedy = answer(waiting[customer])["remedy"]
        pleased = is_right(waiting[customer], remedy) and random.Random(customer).random() > _HARD_TO_PLEASE
        live.outcome(customer, pleased)

    waiting = tickets(2 * _MOST_CUSTOMERS)[_MOST_CUSTOMERS:]  # none of which the search has seen
    with rollout(export, store, MARGIN, model_prices=PRICES) as live, ThreadPoolExecutor(_AT_ONCE) as threads:
        for first in range(0, _MOST_CUSTOMERS, _BETWEEN_LOOKS):
            list(threads.map(serve, range(first, min(first + _BETWEEN_LOOKS, _MOST_CUSTOMERS))))
            if (status := live.status()).state != "trying":
                break
    return status
