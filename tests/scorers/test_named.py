from functools import partial

import pytest

from rolecast.core.errors import ConfigError
from rolecast.scorers import contains, exact
from rolecast.scorers.advice import scorer_warnings
from rolecast.scorers.named import by_name


def test_a_named_scorer_gets_its_options():
    assert by_name("numeric", {"abs_tol": 1}, ["1"])("1", "2")
    assert by_name("exact", {}, ["1"]) is exact


@pytest.mark.parametrize(
    ("name", "options", "answers", "message"),
    [
        ("exakt", {}, [], "Did you mean 'exact'"),
        ("numeric", {"abs_tl": 1}, [], "Did you mean 'abs_tol'"),
        ("numeric", {"abs_tol": -1}, [], "^abs_tol must be at least 0"),
        ("exact", {"case_sensitive": "false"}, [], "must be true or false"),
        ("numeric", {}, ["1", "many"], "Datapoint 2: .* not 'many'"),
        ("numeric", {}, ["12,5", "3,142"], "'3,142' could be 3.142 or 3142"),
        ("choice", {}, ["A", "2"], "Datapoint 2: .* one letter"),
        ("rubric", {"model": "a"}, [], "The judge needs criteria"),
        ("prefer", {"model": {"model": "a", "efort": "low"}}, [], "Did you mean 'effort'"),
        ("judge", {}, [], "The judge needs a model"),
        ("judge", {"model": "a"}, [], "Set OPENAI_API_KEY"),
    ],
)
def test_a_named_scorer_is_checked_before_any_spend(monkeypatch, name, options, answers, message):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match=message):
        by_name(name, options, answers)


def test_lists_of_answers_earn_a_warning_unless_any_of_is_settled():
    rows = [("q", ["NYC", "New York"]), ("r", "Lyon")]
    [warning] = scorer_warnings(exact, rows, {})
    assert warning.startswith("1 of the expected answers") and "any_of=True" in warning
    assert scorer_warnings(contains, [("q", '["NYC", "New York"]')], {})
    for scorer in (contains, partial(exact, any_of=True), partial(exact, any_of=False), lambda a, b: 1):
        assert scorer_warnings(scorer, rows, {}) == []


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [("exact", "Lyon", "Paris"), ("contains", "Lyon", "Paris"), ("numeric", "7", "5"), ("choice", "B", "C")],
)
def test_a_baselines_thinking_is_no_part_of_the_expected_answer(name, same, other):
    scorer = by_name(name, {}, [])
    expected = f"<think>The answer is {other}. Or 3?</think>\n{same}"
    assert scorer(expected, same) and scorer(expected, f"<think>Hm.</think>{same}")
    assert not scorer(expected, f"<think>{same}?</think>{other}")
