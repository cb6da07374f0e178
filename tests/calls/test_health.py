"""The state machine for a provider's health, on a clock of its own."""

import math
import random

import pytest

from rolecast.calls.health import Condition, Health


def failing(calls, at=0.0):
    health = Health()
    for _ in range(calls):
        health.failed(at, "503", first=True)
    return health


def test_a_route_goes_from_working_to_down_and_a_reply_brings_it_back():
    health = Health()
    assert health.condition(0, 0) is Condition.WORKING
    health.failed(0.0, "503", first=True)
    assert [health.condition(now, 0) for now in (0.2, 0.3)] == [Condition.FAILING, Condition.STALLED]
    for _ in range(4):
        health.failed(0.3, "503", first=True)
    assert health.condition(0.3, 0) is Condition.DOWN
    health.replied()
    assert (health.condition(9, 0), health.changes_at(9)) == (Condition.WORKING, math.inf)


def test_calls_in_flight_that_may_yet_succeed_put_off_every_judgement():
    health = failing(10)
    health.exhausted(5, hopeful=5)
    health.blocks_search(5, hopeful=5)
    assert health.condition(5, hopeful=5) is Condition.STALLED
    health.exhausted(5, hopeful=4)
    assert health.barred == "503"


def test_one_input_that_always_fails_bars_nothing():
    health = failing(1)
    for now in range(1, 100):
        health.failed(now, "500", first=False)
        health.exhausted(now, 0)
        health.blocks_search(now, 0)
    assert health.condition(100, 0) is Condition.STALLED


@pytest.mark.parametrize(("calls", "after_s", "barred"), [(8, 0.9, False), (8, 2, True), (3, 2, False), (3, 31, True)])
def test_used_up_retries_bar_a_route_once_enough_calls_have_failed_for_long_enough(calls, after_s, barred):
    health = failing(calls)
    health.exhausted(after_s, 0)
    assert (health.condition(after_s, 0) is Condition.BARRED) == barred


@pytest.mark.parametrize(
    ("status", "answered", "refusals"),
    [(401, True, 1), (402, True, 1), (404, False, 1), (404, True, 2), (403, False, 2)],
)
def test_a_refusal_that_may_be_about_one_input_must_come_twice_and_a_bar_lasts(status, answered, refusals):
    health = Health()
    if answered:
        health.replied()
    for _ in range(refusals):
        assert not health.barred
        health.refused(status, "no", 0)
    health.replied()
    assert health.condition(0, 0) is Condition.BARRED


def test_a_stopping_search_waits_neither_for_a_shut_limit_nor_for_a_failing_call():
    shut = Health()
    shut.throttled(0.0)
    assert [shut.is_worth_a_wait(now, has_failed=False) for now in (1.9, 2.1)] == [True, False]
    assert [failing(1).is_worth_a_wait(1, has_failed=failed) for failed in (False, True)] == [True, False]


def test_the_user_hears_once_of_a_route_that_keeps_failing():
    health = failing(4)
    assert [health.is_news(now, 0) for now in (0.5, 1.5, 2.5)] == [False, True, False]


def test_nothing_changes_before_the_moment_that_it_names_so_nobody_need_poll():
    chance = random.Random(0)
    for _ in range(500):
        health, now = Health(), 0.0
        for _ in range(chance.randrange(12)):
            now += chance.expovariate(3)
            event = chance.choice(["failed", "failed", "failed", "throttled", "replied"])
            if event == "failed":
                health.failed(now, "503", first=chance.random() < 0.8)
            else:
                health.throttled(now) if event == "throttled" else health.replied()
        later = min(health.changes_at(now) - 1e-9, now + 100)
        answers = [(health.condition(at, 0), health.is_worth_a_wait(at, has_failed=True)) for at in (now, later)]
        assert answers[0] == answers[1]
