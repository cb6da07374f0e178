"""Runs the real limiter against a simulated provider on a simulated clock, with jitter on the wire and in timers."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from rolecast.core.calls import Usage
from rolecast.intercept import retry
from rolecast.intercept.limiter import Limiter, Ticket
from rolecast.intercept.quota import Quota


@dataclass
class Run:
    """`used` is the share of the allowed rate; `accepted` has the time of each call that got through."""

    used: float = 0.0
    refusals: int = 0
    asks: int = 0
    accepted: list = field(default_factory=list)

    @property
    def refused(self):
        return self.refusals / (self.refusals + len(self.accepted))


def simulate(
    allowance,
    calls=1200,
    in_flight=50,
    *,
    latency_s=0.05,
    wire_s=0.002,
    retry_after=None,
    limit=None,
    headers=None,
    tokens=None,
    noise=0.0,
    lag_s=0.001,
    seed=0,
):
    """`retry_after` is None, `whole` or `exact`. `headers` is the limit that responses state. With `tokens`, a
    function of a random generator, the allowance counts tokens. A share `noise` of requests is refused regardless."""
    rng, events, order, run = random.Random(seed), [], itertools.count(), Run()
    retry._jitter.seed(seed)
    began = now = 1000 + 60 * rng.random()
    limiter = Limiter({"m": limit} if limit else {}, clock=lambda: now)
    todo, alarms, total = iter(range(calls)), {}, 0

    def after(seconds, worker):
        alarms[worker] = next(order)
        heapq.heappush(events, (now + seconds, alarms[worker], worker))

    def one_way_s():
        return wire_s * rng.uniform(0.5, 1.5) + rng.expovariate(1 / lag_s)

    def work(me):
        nonlocal total
        for _ in todo:
            cost = tokens(rng) if tokens else 1
            ticket = Ticket("host", "m", 10, lambda: after(rng.expovariate(1 / lag_s), me))
            for refusals in itertools.count():
                while wait_s := limiter.acquire(ticket):
                    run.asks += 1
                    yield wait_s + rng.expovariate(1 / lag_s)
                yield one_way_s()
                wait_s = allowance.wait_s(cost, now) or (0.5 if rng.random() < noise else 0.0)
                if not wait_s:
                    allowance.take(cost, now)
                    run.accepted.append(now - began)
                left, reset_s = allowance.state(now)
                told = [Quota("tokens" if tokens else "requests", headers, int(left), reset_s)] if headers else []
                yield (
                    wire_s * rng.uniform(0.5, 1.5)
                    + rng.expovariate(1 / lag_s)
                    + (0 if wait_s else latency_s * rng.uniform(0.5, 1.5))
                )
                if not wait_s:
                    break
                run.refusals += 1
                wait_s = {None: None, "whole": math.ceil(wait_s), "exact": wait_s}[retry_after]
                limiter.heard(ticket, 429, told, wait_s)
                limiter.release(ticket)
                yield retry.delay_s(min(refusals, 2), wait_s)
            total += cost
            limiter.heard(ticket, 200, told, None)
            limiter.release(ticket, Usage(cost - cost // 10, cost // 10))

    workers = [work(me) for me in range(in_flight)]
    for me in range(in_flight):
        after(me * 0.0002, me)
    while events:
        at, alarm, me = heapq.heappop(events)
        if alarms[me] == alarm:
            now = at
            if (seconds := next(workers[me], None)) is not None:
                after(seconds, me)
    assert len(run.accepted) == calls
    assert limiter.waiting() == {}
    run.used = total / (now - began) / allowance.rate
    return run
