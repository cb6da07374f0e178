import asyncio
import functools
import inspect

import pytest

import rolecast
from rolecast.calls.roles.marks import marked
from tests.loopback import CALL_USD, PRICES


def test_the_innermost_mark_holds_and_each_is_taken_off_after_an_error():
    @rolecast.role("inner")
    def fail():
        raise KeyError(marked.get())

    with pytest.raises(KeyError, match="'outer', 'inner'"), rolecast.role("outer"):
        fail()
    assert marked.get() == ()


async def test_one_decorator_serves_many_tasks_and_a_coroutine_behind_a_plain_wrapper():
    async def look(delay_s):
        await asyncio.sleep(delay_s)
        return marked.get()

    direct = rolecast.role("a")(look)
    wrapped = rolecast.role("b")(functools.wraps(look)(lambda delay_s: look(delay_s)))
    assert inspect.iscoroutinefunction(direct)
    assert await asyncio.gather(direct(0.002), wrapped(0.001), direct(0), look(0)) == [("a",), ("b",), ("a",), ()]


async def test_a_generator_is_marked_and_its_consumer_is_not():
    @rolecast.role("a")
    def steps():
        sent = yield marked.get()
        yield sent, marked.get()

    @rolecast.role("b")
    async def async_steps():
        yield marked.get()

    running = steps()
    assert (next(running), marked.get(), running.send(1)) == (("a",), (), (1, ("a",)))
    running.close()
    assert [(step, marked.get()) async for step in async_steps()] == [(("b",), ())]


@pytest.mark.parametrize("misuse", [lambda: rolecast.role(print), lambda: rolecast.role("a")(dict)])
def test_a_misuse_is_named(misuse):
    with pytest.raises(rolecast.ConfigError, match=r"rolecast\.role"):
        misuse()


@pytest.mark.parametrize("takes_models", [True, False])
async def test_marks_tell_apart_two_roles_that_hold_one_model(chat, takes_models):
    def run(models, question):
        with rolecast.role("plan"):
            chat.ask(models["plan"], "first")
        return [rolecast.role("solve")(chat.ask)(models["solve"], step) for step in ("second", "third")]

    agent = run if takes_models else lambda question: run({"plan": "b", "solve": "b"}, question)
    seen = []
    problem = rolecast.Problem(
        agent, {"plan": ["a"], "solve": ["a"]}, [("q", "")], lambda a, b, calls: seen.extend(calls) or 1
    )
    async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as search:
        await search.results()
    assert [(call.role, call.model) for call in seen] == [("plan", "a"), ("solve", "a"), ("solve", "a")]
    assert [call.cost_usd for call in seen] == pytest.approx([CALL_USD] * 3)
