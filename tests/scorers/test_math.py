import pytest

import rolecast
from rolecast.core.errors import ConfigError
from rolecast.scorers import math


@pytest.mark.parametrize(
    ("expected", "actual", "right"),
    [
        (r"2\sqrt{2}", r"So it is $\boxed{\sqrt{8}}$.", True),
        (r"3\sqrt{2}", r"3\sqrt{2}", True),
        ("3", r"3\sqrt{2}", False),
        (r"3\sqrt{2}", "3", False),
        (r"3\sqrt{2}", "The answer is 3*sqrt(2).", True),
        ("1024", r"\boxed{2^{10}}", True),
        ("2", r"\boxed{2^{10}}", False),
        (0.5, r"<think>\boxed{3}</think>It is $\frac12$", True),
        ("x^2 + 2x + 1", "(x+1)^2", True),
        (r"\{1, 2\}", r"\boxed{\{2, 1\}}", True),
        (r"\frac{\pi}{2}", "pi/2", True),
        ("18", "She has 18 eggs.", True),
        ("1", "I cannot tell.", False),
        ("1", None, False),
    ],
)
def test_math_compares_by_value(expected, actual, right):
    assert math(expected, actual) is right


def test_any_of_and_answers_that_are_no_expression():
    assert math(["1", r"\sqrt{4}"], "2", any_of=True)
    for expected in (None, "", ["1"]):
        with pytest.raises(ConfigError, match="one expression"):
            math(expected, "1")


async def test_an_endless_expression_is_wrong_and_the_search_goes_on(monkeypatch):
    monkeypatch.setattr("rolecast.scorers.expressions._LIMIT_S", 3.0)
    outputs = {"endless": r"\boxed{9^{9^{9^{9}}}}", "right": r"\boxed{\sqrt{4}}"}
    problem = rolecast.Problem(lambda models, _: outputs[models["a"]], {"a": list(outputs)}, [("?", "2")], math)
    async with rolecast.Engine() as engine, engine.search(problem, method="brute_force") as search:
        results = await search.results()
    assert {combo.models["a"]: combo.score for combo in results.combos} == {"endless": 0, "right": 1}
