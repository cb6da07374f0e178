"""The cap against simulated calls, on a clock of their own."""

import heapq
import random
from dataclasses import replace

import pytest

from rolecast.calls.limits.budget import Budget, Reservation


def granted(budget, like):
    call = replace(like)
    assert budget.reserve(call) == "go"
    return call


def spend(seed, slots):
    """Calls of any length and delay within their limits, some of which time out. Each model is called until refused."""
    rng = random.Random(seed)
    budget = Budget(cap_usd := 1.0)
    quotes = [
        Reservation(str(i), (usd := 10 ** rng.uniform(-4, -2.5)) / 10, usd * rng.choice([2, 20, 100, 3000]))
        for i in range(3)
    ]
    tail, timeouts = rng.choice([0, 0.02, 0.3]), rng.choice([0, 0, 0.05])
    flying, costs, now = [], [], 0.0
    while quotes or flying:
        while quotes and len(flying) < slots:
            answer = budget.reserve(call := replace(quote := rng.choice(quotes)))
            if answer == "wait":
                budget.release(call)
                break
            if answer == "never":
                quotes = [other for other in quotes if other is not quote]
                continue
            long = rng.random() < tail
            costs.append(min(quote.worst_usd, quote.prompt_usd * (1000 if long else rng.uniform(1, 20))))
            heapq.heappush(flying, (now + rng.expovariate(1) * (20 if long else 1), len(costs), call, costs[-1]))
        if flying:
            now, _, reservation, usd = heapq.heappop(flying)
            if rng.random() < timeouts:
                budget.write_off(reservation, 0.0, None)
            else:
                budget.settle(reservation, usd)
    return cap_usd, sum(costs), max(costs), timeouts


@pytest.mark.parametrize("slots", [100, 1000])
def test_the_bill_passes_the_cap_by_at_most_one_call_and_most_of_it_is_used(slots):
    for seed in range(25):
        cap_usd, bill_usd, dearest_usd, timeouts = spend(seed, slots)
        assert bill_usd <= cap_usd + dearest_usd, seed
        assert timeouts or bill_usd >= 0.85 * cap_usd, seed


def test_a_call_whose_worst_can_never_fit_goes_alone_of_its_kind_and_holds_up_no_cheap_one():
    budget = Budget(1.0)
    dear, cheap = Reservation("dear", 0.01, 5.0), Reservation("cheap", 0.001, 0.01)
    for quote in (dear, cheap):
        budget.settle(granted(budget, quote), quote.prompt_usd)
    assert granted(budget, dear).short
    assert budget.reserve(dear) == "wait"
    assert not any(granted(budget, cheap).short for _ in range(50))


def test_input_that_the_server_adds_is_held_for_from_then_on():
    budget, quote = Budget(1.0), Reservation("a", 0.001, 0.1)
    first = granted(budget, quote)
    assert budget.reserve(replace(quote)) == "wait"
    budget.settle(first, 0.06, hidden_usd=0.05)
    assert granted(budget, quote).usd == pytest.approx(0.15)
