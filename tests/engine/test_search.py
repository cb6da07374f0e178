import asyncio
import contextlib
import contextvars
import functools
import sys
import threading
import time

import numpy as np
import pytest

import rolecast
from rolecast.selectors import Done, Evaluate, Wait
from tests.loopback import CALL_USD
from tests.searching import by_label, problem, search


def right_if_b(models, given):
    return given if models["solver"] == "b" else None


async def right_if_b_async(models, given):
    return right_if_b(models, given)


class SyncAgent:
    def __init__(self, models):
        self.models = models

    def run(self, given):
        return right_if_b(self.models, given)


class AsyncAgent(SyncAgent):
    async def run(self, given):
        return right_if_b(self.models, given)


class Callable:
    async def __call__(self, models, given):
        return right_if_b(models, given)


async def same_async(expected, actual):
    return np.bool_(expected == actual)


AGENTS = [
    right_if_b,
    right_if_b_async,
    SyncAgent,
    AsyncAgent,
    Callable(),
    functools.partial(right_if_b_async),
    lambda models, given: right_if_b_async(models, given),
]


@pytest.mark.parametrize("eval_fn", [same_async, lambda expected, actual: np.float32(expected == actual)])
@pytest.mark.parametrize("agent", AGENTS)
async def test_every_shape_of_agent_and_eval_fn_runs(agent, eval_fn):
    results = await search(problem(agent, eval_fn=eval_fn))
    assert [(c.models, c.score, c.n) for c in results.combos] == [({"solver": "b"}, 1, 10), ({"solver": "a"}, 0, 10)]
    assert results.best == results.combos[0]
    assert results.stop_reason == "complete"


async def test_the_agent_gets_the_candidate_objects_themselves():
    cold, warm = {"model": "m", "temperature": 0}, {"model": "m", "temperature": 1}
    results = await search(problem(lambda models, given: given if models["solver"] is warm else None, [cold, warm]))
    assert [combo.models["solver"] for combo in results.combos] == ["m (temperature=1)", "m (temperature=0)"]


async def test_crashing_nine_times_in_ten_loses_to_being_right_nine_times_in_ten():
    def agent(models, given):
        if models["solver"] == "a" and given % 10:
            raise KeyError("no such tool")
        return given if models["solver"] == "a" or given % 10 else None

    for method in ("brute_force", "auto"):
        assert (await search(problem(agent, count=50), method)).best.models == {"solver": "b"}
    results = await search(problem(agent, count=50))
    assert (by_label(results)["a"].score, by_label(results)["a"].failures) == (0.1, 45)
    (failure,) = results.errors
    assert (failure.error, failure.count, failure.source) == ("KeyError: 'no such tool'", 45, "agent")
    assert 'raise KeyError("no such tool")' in failure.traceback


@pytest.mark.parametrize("method", ["brute_force", "auto", "hill_climbing"])
async def test_a_broken_agent_stops_the_search_early_with_the_cause(method):
    runs = []

    async def agent(models, given):
        runs.append(given)
        raise RuntimeError("the index is missing")

    results = await search(problem(agent, {"p": list("abcdef"), "s": list("abcdef")}, count=200), method)
    assert (results.stop_reason, results.best) == ("failing", None)
    assert "RuntimeError: the index is missing" in results.stop_detail
    assert 20 <= len(runs) <= 150


async def test_a_small_search_that_only_fails_says_so():
    results = await search(problem(count=2, eval_fn=lambda expected, actual: 1 / 0))
    assert (results.stop_reason, results.best, results.skipped) == ("failing", None, 4)
    assert "eval_fn: ZeroDivisionError" in results.stop_detail


async def test_quick_failures_do_not_stop_a_search_whose_slow_evaluations_work():
    async def agent(models, given):
        if given % 2:
            raise ValueError("odd")
        await asyncio.sleep(0.2)
        return given

    results = await search(problem(agent, count=60), engine={"max_concurrent": 120})
    assert (results.stop_reason, results.evaluations) == ("complete", 120)


async def test_one_broken_combination_tried_first_does_not_stop_the_search():
    class OneAtATime:
        def start(self, context):
            self.context, self.arms = context, [1, 0]

        def ask(self):
            if self.context.board.pending:
                return Wait()
            return Evaluate([self.arms.pop()], 40) if self.arms else Done()

        def tell(self, answer):
            pass

    results = await search(problem(lambda models, given: {"b": given}[models["solver"]], count=40), OneAtATime)
    assert (results.stop_reason, results.best.models, results.best.n) == ("complete", {"solver": "b"}, 40)


async def own_cancellation():
    raise asyncio.CancelledError


async def cancelling_its_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


async def exiting():
    sys.exit(3)


@pytest.mark.parametrize("misstep", [own_cancellation, cancelling_its_task, exiting])
async def test_whatever_an_agent_raises_is_its_own_failure(misstep):
    async def agent(models, given):
        return await misstep() if given == 3 else given

    results = await search(problem(agent))
    assert [(combo.score, combo.failures) for combo in results.combos] == [(0.9, 1)] * 2


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), None, "0.5", ValueError("no grade")])
async def test_a_bad_grade_is_reported_and_never_scored(bad):
    def eval_fn(expected, actual):
        if expected == 3 and isinstance(bad, Exception):
            raise bad
        return bad if expected == 3 else 1

    results = await search(problem(eval_fn=eval_fn))
    assert [(combo.score, combo.n, combo.failures) for combo in results.combos] == [(1, 9, 0)] * 2
    assert (results.skipped, results.errors[0].source) == (2, "eval_fn")
    assert any("eval_fn" in warning for warning in results.warnings)


async def test_a_timeout_fails_the_evaluation_and_frees_its_slot(chat):
    release, refused = threading.Event(), []

    def stuck(models, given):
        if given == 3:
            release.wait()
            try:
                chat.ask("a", "too late")
            except Exception as error:
                refused.append(error)
        return given

    async def stubborn(models, given):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600 if given == 3 else 0)
        return given

    async with rolecast.Engine(max_concurrent=1) as engine:
        for agent in (stuck, stubborn):
            async with engine.search(problem(agent, "a"), "brute_force", timeout_s=1) as running:
                results = await running.results()
            assert (results.best.score, results.best.failures) == (0.9, 1)
            assert "timeout_s=1" in results.errors[0].error
        release.set()
        while not refused and not chat.requests:
            await asyncio.sleep(0.01)
    assert chat.requests == []


async def test_a_call_that_outlives_the_search_in_a_thread_is_reported(chat):
    chat.delay_s = 30
    results = await search(problem(lambda models, given: chat.ask("a", given), "a", 3), timeout_s=1)
    assert any(f"leaves out {len(chat.requests)} call(s)" in warning for warning in results.warnings)


async def test_a_pick_with_ungraded_outputs_says_what_they_could_cost_it():
    results = await search(problem(models="a", eval_fn=lambda expected, actual: 1 / (expected % 2)))
    assert any("5 of the pick's 10 outputs" in warning and "make it 0.5" in warning for warning in results.warnings)


async def test_an_agent_that_breaks_down_in_mid_search_stops_it():
    runs = []

    async def agent(models, given):
        runs.append(given)
        return given if len(runs) < 60 else 1 / 0

    results = await search(problem(agent, count=1000))
    assert (results.stop_reason, len(runs) < 300, "retry_failures" in results.stop_detail) == ("failing", True, True)


async def test_a_cached_call_counts_towards_the_timeout(chat, tmp_path):
    chat.delay_s, engine = 0.6, {"store": tmp_path / "s.db"}
    slow = problem(lambda models, given: chat.ask("a", "plan") and given, "a", 2)
    assert (await search(slow, engine=engine)).best.score == 1
    assert (await search(slow, engine=engine, fresh=True, timeout_s=0.5)).combos[0].failures == 2


async def test_an_agent_that_changes_its_input_misleads_no_other():
    def agent(models, given):
        given["messages"].append(models["solver"])
        return len(given["messages"])

    chatting = rolecast.Problem(agent, {"solver": list("abc")}, [({"messages": ["hi"]}, 2)], lambda e, a: e == a)
    assert [combo.score for combo in (await search(chatting)).combos] == [1, 1, 1]


async def test_scores_below_zero_need_a_failure_score_once_something_fails(tmp_path):
    def agent(models, given):
        return {"b": given}[models["solver"]] if given else given

    losses, engine = problem(agent, eval_fn=lambda expected, actual: -5.0), {"store": tmp_path / "s.db"}
    with pytest.raises(rolecast.ConfigError, match="failure_score"):
        await search(losses, engine=engine)
    results = await search(losses, engine=engine, failure_score=-10)
    assert [combo.score for combo in results.combos] == [-5, -9.5]
    assert results.reused > 0


async def test_context_variables_reach_the_agent_and_do_not_leak_between_evaluations():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    def agent(models, given):
        seen = tenant.get()
        tenant.set("changed")
        return given if seen == "acme" else None

    assert (await search(problem(agent), engine={"max_concurrent": 1})).combos[-1].score == 1


async def test_no_call_and_no_charge_means_an_unknown_cost():
    results = await search(problem(right_if_b))
    assert (results.best.models, results.best.cost_usd) == ({"solver": "b"}, None)
    assert any("No LLM call" in warning for warning in results.warnings)


async def test_a_charge_is_cost_and_a_judge_is_only_spend(chat):
    def agent(models, given):
        rolecast.charge(0.01 if models["solver"] == "a" else 0.02)
        return f"{models}{given}"

    results = await search(problem(agent, eval_fn=lambda expected, actual: bool(chat.ask("c", actual))))
    assert [combo.cost_usd for combo in results.combos] == pytest.approx([0.01, 0.02])
    assert results.spent_usd == pytest.approx(0.3 + 20 * CALL_USD)


async def test_the_baseline_is_run_on_the_picks_datapoints_and_compared():
    results = await search(problem(right_if_b, "abc", count=80), "arm_elimination", baseline={"solver": "a"})
    assert (results.baseline.other.models, results.baseline.difference) == ({"solver": "a"}, 1)
    assert results.baseline.n == results.best.n
    assert 0 < results.baseline.interval[0] < 1


async def test_excluded_combinations_never_run():
    seen = set()

    def agent(models, given):
        seen.add((models["p"], models["s"]))

    await search(problem(agent, {"p": list("ab"), "s": list("ab")}, exclude=lambda m: m["p"] == m["s"]), "auto")
    assert seen == {("a", "b"), ("b", "a")}


async def test_a_selectors_bug_surfaces_unwrapped_and_loses_nothing(tmp_path):
    class Buggy:
        def start(self, context):
            self.asked = False

        def ask(self):
            self.asked, asked = True, self.asked
            return Wait() if asked else Evaluate([0, 1], 10)

        def tell(self, answer):
            raise LookupError("my bug")

    def slow(models, given):
        time.sleep(0.02 * given)
        return given

    engine = {"store": tmp_path / "s.db"}
    with pytest.raises(LookupError, match="my bug"):
        await search(problem(slow), Buggy(), engine)
    assert (await search(problem(slow), engine=engine)).reused == 20


async def test_waiting_for_nothing_is_an_error_and_not_a_hang():
    class Idle:
        start = tell = lambda self, _: None
        ask = staticmethod(Wait)

    with pytest.raises(rolecast.RolecastError, match="nothing is pending"):
        await search(problem(), Idle())
