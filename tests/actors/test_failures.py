import pytest

from rolecast.actors.failures import FailureLog


def logged(*errors):
    """Each is a message, and perhaps the solver that raised it and the line."""
    log = FailureLog()
    for point, each in enumerate(errors):
        error, solver, line = (each, "a", 1) if isinstance(each, str) else each
        traceback = f'Traceback (most recent call last):\n  File "agent.py", line {line}, in solve\n{error}'
        log.add({"planner": f"p{point % 2}", "solver": solver}, point, "failed", error, traceback)
    return log.failures()


@pytest.mark.parametrize(
    "errors",
    [
        ("ValueError: no JSON in the reply", "ValueError: the tool is unknown"),
        ("KeyError: 'answer'", "KeyError: 'plan'"),
        ("APIError: Error code: 400", "APIError: Error code: 500"),
        ("APIError: gpt-4.1 has no tools", "APIError: gpt-5.1 has no tools"),
        (("KeyError: 'x'", "a", 10), ("KeyError: 'x'", "a", 20)),
    ],
)
def test_different_errors_of_one_class_are_kept_apart(errors):
    assert [(failure.datapoint, failure.count) for failure in logged(*errors)] == [(0, 1), (1, 1)]


def test_one_error_is_counted_whatever_its_numbers_with_the_candidates_that_all_its_cases_share():
    [failure] = logged(*(f"ValueError: line {n} (req_{n:024}), at 0x7f{n}a, 1.{n} s" for n in range(30)))
    assert (failure.count, failure.combinations, failure.shared, failure.varied) == (30, 2, {"solver": "a"}, True)
    assert "line 0 " in failure.error and failure.error in failure.traceback


def test_messages_that_quote_the_input_do_not_crowd_out_a_later_error():
    failures = logged(*(f"ValueError: cannot read q{n}" for n in range(500)), ("OSError: disk", "b", 2))
    assert sum(failure.count for failure in failures) == 501 and len(failures) == 32
    assert (failures[-1].error, failures[-1].models["solver"]) == ("OSError: disk", "b") and failures[-2].varied
