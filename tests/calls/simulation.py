"""Runs the real limiter against a simulated provider on a simulated clock, with jitter on the wire and in timers."""

import copy
import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from rolecast.calls import retry
from rolecast.calls.health import Route
from rolecast.calls.limits.limiter import Limiter, Ticket
from rolecast.calls.limits.quota import Quota
from rolecast.core.calls import Usage


@dataclass
class Run:
    """`accepted` has the time of each call that got through.

    `used` is the share of the allowed rate up to the last answer, and `paced` up to the last request.
    """

    used: float = 0.0
    paced: float = 0.0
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
    models=1,
    pause_every_s=None,
    cold_s=0.0,
    seed=0,
):
    """Makes `calls` to each of `models`, which have an allowance each. `wire_s` is half a round trip.

    `retry_after` is None, `whole`, `exact` or a constant. `headers` is the limit that responses state. With `tokens`, a
    function of a random generator, the allowance counts tokens. A share `noise` of requests is refused regardless.
    The host stops for 50 to 300 ms about every `pause_every_s`. No request is written in the first `cold_s`.
    """
    rng, events, order, run = random.Random(seed), [], itertools.count(), Run()
    retry._jitter.seed(seed)
    tickets = set()
    began = now = 1000 + 60 * rng.random()
    allowances = {f"m{number}": copy.deepcopy(allowance) for number in range(models)}
    limiter = Limiter(dict.fromkeys(allowances, limit) if limit else {}, clock=lambda: now)
    todo, alarms, total = iter(list(allowances.items()) * calls), {}, 0
    pause_at = began + pause_every_s * rng.random() if pause_every_s else math.inf
    paused_until = began

    def after(seconds, worker):
        alarms[worker] = next(order)
        heapq.heappush(events, (now + seconds, alarms[worker], worker))

    def wait(seconds):
        """Unlike a request on the wire, the host's work stops during a pause."""
        nonlocal pause_at, paused_until
        yield seconds + rng.expovariate(1 / lag_s)
        if now >= pause_at:
            paused_until = pause_at + rng.uniform(0.05, 0.3)
            pause_at = paused_until + pause_every_s * rng.uniform(0.5, 1.5)
        while now < paused_until:
            yield paused_until - now + rng.expovariate(1 / lag_s)

    def one_way_s():
        return wire_s * rng.uniform(0.9, 1.1) + min(wire_s, 0.002) * rng.uniform(-0.4, 0.4)

    def work(me):
        nonlocal total
        for model, allowance in todo:
            cost = tokens(rng) if tokens else 1
            ticket = Ticket(Route("host", model), 10, lambda: after(rng.expovariate(1 / lag_s), me))
            for refusals in itertools.count():
                tickets.add(ticket)
                while wait_s := limiter.acquire(ticket):
                    run.asks += 1
                    yield from wait(wait_s)
                yield from wait(max(0.0, began + cold_s - now))
                yield one_way_s()
                wait_s = allowance.wait_s(cost, now) or (0.5 if rng.random() < noise else 0.0)
                if not wait_s:
                    allowance.take(cost, now)
                    run.accepted.append(now - began)
                left, reset_s = allowance.state(now)
                told = [Quota("tokens" if tokens else "requests", headers, int(left), reset_s)] if headers else []
                yield from wait(one_way_s() + (0 if wait_s else latency_s * rng.uniform(0.5, 1.5)))
                if not wait_s:
                    break
                run.refusals += 1
                wait_s = {"whole": math.ceil(wait_s), "exact": wait_s}.get(retry_after, retry_after)
                limiter.heard(ticket, 429, told, wait_s)
                limiter.release(ticket)
                yield from wait(retry.delay_s(min(refusals, 2), wait_s))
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
    assert len(run.accepted) == calls * models
    assert not any(ticket.waiting for ticket in tickets)
    allowed_s = total / models / allowance.rate
    run.used = allowed_s / (now - began)
    run.paced = allowed_s / (run.accepted[-1] - run.accepted[0] + allowed_s / calls)
    return run
