import time

import pytest

from rolecast.runners.trivial import is_trivial


def looping(expected, actual):
    while expected:
        pass


def closing_over(limit):
    return lambda expected, actual: limit(actual)


def test_comparing_and_tidying_is_trivial():
    assert is_trivial(lambda expected, actual: 1.0 if str(expected).lower() in actual.strip().lower() else 0.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda expected, actual: time.sleep(1),
        lambda expected, actual: open(actual),  # noqa: SIM115
        lambda expected, actual: [word for word in actual],  # noqa: C416
        lambda expected, actual, judge=time.sleep: judge(1),
        eval("lambda expected, actual: float(actual)", {"float": time.sleep}),
        closing_over(time.sleep),
        looping,
        max,
    ],
)
def test_whatever_could_block_is_not(function):
    assert not is_trivial(function)
