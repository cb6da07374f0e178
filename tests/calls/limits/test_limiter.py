"""The limiter on a simulated clock."""

import pytest

from bench.allowances import Bucket, FixedWindow, SlidingWindow
from rolecast.calls.health import Route
from rolecast.calls.limits.limiter import Limiter, Ticket
from rolecast.calls.limits.quota import Quota
from rolecast.core.calls import Limit, Usage
from tests.calls.simulation import simulate

servers = pytest.mark.parametrize(
    "server",
    [Bucket, lambda amount: Bucket(amount, burst=amount / 8), FixedWindow, SlidingWindow],
    ids=["bucket", "small bucket", "fixed window", "sliding window"],
)


@servers
@pytest.mark.parametrize("retry_after", [None, "whole", "exact"])
@pytest.mark.parametrize(("calls", "seeds"), [(300, 4), (1200, 1)])
def test_a_rate_told_only_by_refusals_is_found(server, retry_after, calls, seeds):
    for seed in range(seeds):
        run = simulate(server(40), calls, retry_after=retry_after, seed=seed)
        assert run.used >= 0.9
        assert run.refused <= 0.05


@servers
@pytest.mark.parametrize(
    ("round_trip_s", "conditions"),
    [
        (0.02, {"latency_s": 0.005, "retry_after": 0.25, "pause_every_s": 6}),
        (0.08, {"retry_after": 1, "cold_s": 0.25}),
        (0.08, {"models": 2, "calls": 900}),
        (0.2, {"latency_s": 0.7, "retry_after": "whole"}),
    ],
    ids=["pauses", "cold start", "two models", "far and slow"],
)
def test_a_rate_is_found_when_refusals_are_slow_to_come_back(server, round_trip_s, conditions):
    run = simulate(server(40), wire_s=round_trip_s / 2, **conditions)
    assert run.paced >= 0.9
    assert run.refused <= 0.05


@servers
@pytest.mark.parametrize(("rate", "calls"), [(10, 600), (400, 8000)])
def test_much_lower_and_higher_rates_are_found_too(server, rate, calls):
    run = simulate(server(rate), calls, wire_s=0.01)
    assert run.paced >= 0.9
    assert run.refused <= 0.05


@pytest.mark.parametrize("told", [{"limit": Limit(rpm=2400)}, {"headers": 2400}], ids=["declared", "header"])
def test_first_calls_that_arrive_late_do_not_overfill_the_next_second(told):
    run = simulate(SlidingWindow(40), 400, wire_s=0.04, cold_s=0.3, **told)
    assert run.paced >= 0.9
    assert run.refused <= 0.01


@servers
@pytest.mark.parametrize(
    "told",
    [{"limit": Limit(rpm=2400)}, {"headers": 2400}, {"limit": Limit(tpm=2_400_000)}, {"headers": 2_400_000}],
    ids=["rpm", "header rpm", "tpm", "header tpm"],
)
def test_a_known_limit_a_minute_is_kept_over_each_second_too(server, told):
    by_tokens = told in ({"limit": Limit(tpm=2_400_000)}, {"headers": 2_400_000})
    tokens = (lambda rng: rng.randint(500, 1500)) if by_tokens else None
    run = simulate(server(40_000 if by_tokens else 40), 600, tokens=tokens, **told)
    assert run.used >= 0.9
    assert run.refused <= 0.01


@pytest.mark.parametrize("server", [Bucket, FixedWindow, SlidingWindow])
def test_a_header_limit_that_is_seen_to_reset_each_second_is_not_taken_for_a_minutes(server):
    run = simulate(server(40), 1200, headers=40)
    assert run.used >= 0.9
    assert run.refused <= 0.01


@pytest.mark.parametrize("server", [Bucket, FixedWindow, SlidingWindow])
def test_a_limit_counted_over_a_minute_is_found(server):
    run = simulate(server(100, 60), 600, 10, retry_after="whole", latency_s=1)
    assert run.used >= 0.85
    assert run.refused <= 0.05


def test_a_limit_declared_too_high_is_corrected_by_refusals():
    run = simulate(SlidingWindow(40), limit=Limit(rpm=6000))
    assert run.used >= 0.9
    assert run.refused <= 0.05


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_rate_follows_a_limit_that_changes(factor):
    class Changing(Bucket):
        taken = 0

        def take(self, cost, now):
            super().take(cost, now)
            self.taken += 1
            self.rate = 40 * (factor if self.taken > 400 else 1)

    run = simulate(Changing(40), 4000)
    assert 1000 / (run.accepted[-1] - run.accepted[-1001]) >= 0.9 * 40 * factor
    assert run.refused <= 0.05


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_refusals_that_have_nothing_to_do_with_the_rate_do_not_drive_it_down(noise):
    run = simulate(Bucket(10_000), 4000, noise=noise)
    assert 1000 / (run.accepted[-1] - run.accepted[-1001]) > 200


def test_with_no_limit_a_thousand_calls_leave_within_a_second():
    assert simulate(Bucket(10_000), 1000, 1000, latency_s=30).accepted[-1] < 1


def test_a_few_callers_of_a_quick_provider_with_no_limit_soon_stop_waiting():
    run = simulate(Bucket(1_000_000), 1000, 8, latency_s=0.004, wire_s=0.0005)
    assert run.asks < 150  # pacing them all the way up to their own rate takes over 400


def test_a_long_queue_costs_few_questions():
    run = simulate(Bucket(400), 2000, 1000, limit=Limit(rpm=24_000))
    assert run.asks < 10 * 2000


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def ticket(model="m", host="host", wake=lambda: None):
    return Ticket(Route(host, model), 10, wake)


def test_callers_that_wake_together_do_not_leave_together():
    limiter, tickets = Limiter({"m": Limit(rpm=60)}, clock := Clock()), [ticket() for _ in range(100)]
    for clock.now in (0, 50, 100):
        before = len(tickets)
        tickets = [each for each in tickets if limiter.acquire(each)]
        assert len(tickets) == before - 1
    assert [each.waiting for each in tickets] == [True] * 97


def test_a_throttled_model_holds_up_no_other_model_or_host():
    limiter = Limiter({"m": Limit(rpm=1)}, Clock())
    asked = [ticket(), ticket(), ticket("other"), ticket(host="elsewhere")]
    assert [limiter.acquire(each) > 0 for each in asked] == [False, True, False, False]


def test_a_freed_place_goes_to_the_longest_waiter_unless_that_never_comes_back():
    woken, limiter = [], Limiter({"m": Limit(concurrent=1)}, clock := Clock())
    first, second, third = (ticket(wake=lambda name=name: woken.append(name)) for name in range(3))
    assert [limiter.acquire(each) > 0 for each in (first, second, third)] == [False, True, True]
    limiter.release(first)
    assert woken == [1]
    assert limiter.acquire(third) > 0
    clock.now = 5
    assert limiter.acquire(third) == 0


def test_calls_slow_down_when_something_else_is_draining_the_quota():
    def gap_s(remaining):
        limiter = Limiter({}, clock := Clock())
        limiter.acquire(first := ticket())
        for left in (590, remaining):
            limiter.heard(first, 200, [Quota("requests", 600, left, (600 - left) / 10)], None)
        clock.now = 10
        assert limiter.acquire(ticket()) == 0
        return limiter.acquire(ticket())

    assert gap_s(2) > 3 * gap_s(300)


def test_a_busy_loop_whose_timers_fire_late_loses_little_of_the_rate():
    run = simulate(SlidingWindow(40), 400, limit=Limit(rpm=2400), lag_s=0.02)
    assert run.used >= 0.9
    assert run.refused <= 0.01


@pytest.mark.parametrize("server", [FixedWindow, SlidingWindow])
def test_a_refusal_that_comes_back_late_does_not_collapse_the_rate(server):
    assert min(simulate(server(40), 400, lag_s=0.02, seed=seed).used for seed in range(4)) >= 0.8


@pytest.mark.parametrize(("exempt", "least_s", "most_s"), [(True, 0, 2.5), (False, 20, 30)])
def test_cache_reads_count_against_a_limit_on_input_only_where_the_provider_counts_them(exempt, least_s, most_s):
    now = 0.0
    limiter = Limiter(clock=lambda: now)
    for _ in range(40):
        ticket = Ticket(Route("host", "m"), 10_000, lambda: None, exempt)
        while wait_s := limiter.acquire(ticket):
            now += wait_s
        limiter.heard(ticket, 200, [Quota("input-tokens", 1_000_000)], None)
        limiter.release(ticket, Usage(10_000, 10, cache_read_tokens=9_900))
    assert least_s <= now <= most_s
