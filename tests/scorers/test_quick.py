"""Which scorers may run on the event loop. One that could wait there would hold up the whole application."""

import threading
import time
from functools import partial

import pytest

import rolecast
from rolecast import scorers
from rolecast.scorers.quick import never_waits


def looping(expected, actual):
    while expected != actual:
        pass


def importing(expected, actual):
    import find

    return find


async def awaited(expected, actual):
    return expected == actual


def closure(judge):
    return lambda expected, actual: judge(expected, actual)


def shadowing():
    return eval("lambda expected, actual: len(actual)", {"len": time.sleep})


@pytest.mark.parametrize(
    "scorer",
    [
        lambda expected, actual: expected == actual,
        lambda expected, actual: float(str(expected).lower() in actual.strip().lower()),
        lambda expected, actual: {"right": abs(expected - actual) < 0.01},
        scorers.exact,
        partial(scorers.contains, case_sensitive=True),
    ],
)
def test_a_scorer_that_only_compares_never_waits(scorer):
    assert never_waits(scorer)


@pytest.mark.parametrize(
    "scorer",
    [
        lambda expected, actual: expected == actual or time.sleep(1),
        lambda expected, actual: open(actual),  # noqa: SIM115
        lambda expected, actual: actual.read(),
        lambda expected, actual, judge=time.sleep: judge(actual),
        lambda expected, actual=time.sleep: actual(expected),
        lambda expected, actual, *, calls: calls,
        lambda expected, actual: any(time.sleep(each) for each in actual),
        looping,
        importing,
        awaited,
        closure(time.sleep),
        shadowing(),
        partial(lambda judge, expected: judge(expected), time.sleep),
        scorers.math,
        scorers.judge(rolecast.Choice("judge", base_url="http://127.0.0.1:1/v1")),
    ],
)
def test_any_other_scorer_may_wait(scorer):
    assert not never_waits(scorer)


async def test_a_value_whose_comparison_may_wait_is_still_graded_in_a_thread():
    threads = []

    class Lazy(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            if other == "expected":
                threads.append(threading.current_thread())
            return True

    async def agent(models, given):
        return Lazy("text")

    problem = rolecast.Problem(agent, {"a": ["m"]}, [("q", "expected")], lambda e, a: a == e, version="1")
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        assert (await search.results()).best.score == 1
    assert threads
    assert threading.current_thread() not in threads
