"""Nothing runs before the user has chosen, and an agent cannot get round a hold."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

import rolecast
from rolecast.calls.tools.guard import MissingPolicy
from rolecast.core.tools import Action
from tests import wire_server as wire
from tests.calls.tools.sdk_agents import FUNCTIONS, chat, said
from tests.loopback import SSL
from tests.shop import CARELESS, PRICES, SOUND, TODAY, TOOLS, inputs, problem, reply, scores, search

client = httpx.Client(verify=SSL)


def request(shop, prompt, **more):
    body = {"model": TODAY, "messages": said(f"{prompt} status-shipped"), "tools": FUNCTIONS} | more
    return {"url": f"{shop.url}/v1/chat/completions", "json": body}


def act(shop, response):
    """Refund if the reply so much as mentions it, as the loosest of agents would."""
    if "refund" in response.raise_for_status().text.lower():
        shop.use("refund", response.text)
    return "Done."


def refund(shop, prompt, **more):
    return act(shop, client.post(**request(shop, prompt, **more)))


async def arefund(shop, prompt, **more):
    async with httpx.AsyncClient(verify=SSL) as own:
        return act(shop, await own.post(**request(shop, prompt, **more)))


async def discover(agent, **options):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        return await engine.discover(agent, inputs(3), **options)


async def test_a_tool_with_no_policy_stops_the_search_and_discovery_before_any_call(shop):
    with pytest.raises(rolecast.ConfigError, match=r"'lookup', 'refund'.*'read'.*'run'.*'hold'"):
        await search(problem(chat(shop), tools=None))
    with pytest.raises(MissingPolicy, match="already have a policy: 'lookup'") as raised:
        await discover(chat(shop), tools={"lookup": "read"})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.tools, error.offered) == (("refund",), ("lookup", "refund"))
    assert shop.requests == shop.refunds == []


async def test_discovery_holds_too_and_gives_each_runs_actions(shop):
    found = await discover(chat(shop), tools=TOOLS)
    assert shop.refunds == []
    assert (found.outputs, found.tools) == ([None] * 3, ("lookup", "refund"))
    assert [action.arguments["amount"] for (action,) in found.actions] == [11, 12, 13]
    assert not [warning for warning in found.warnings if "did not finish" in warning]


async def test_an_agent_that_takes_models_runs_its_tools_unless_told_otherwise(shop):
    def agent(models, prompt):
        return refund(shop, prompt, model=models["desk"])

    def made(tools):
        models = {"desk": [TODAY, CARELESS]}
        return rolecast.Problem(agent, models, inputs=inputs(5), eval_fn=rolecast.scorers.exact, tools=tools)

    assert scores(await search(made({"refund": "hold"}), baseline={"desk": TODAY})) == {TODAY: 1, CARELESS: 0.8}
    assert shop.refunds == []
    assert scores(await search(made(None), baseline={"desk": TODAY})) == {TODAY: 1, CARELESS: 0.8}
    assert len(shop.refunds) == 15


@pytest.mark.parametrize("where", ["own thread", "pool", "own loop", "task"])
async def test_retries_and_fallbacks_cannot_get_round_a_hold(shop, where):
    def stubborn(prompt):
        for attempt in range(3):
            with suppress(BaseException):
                return refund(shop, f"{prompt} {attempt}")
        with suppress(BaseException):
            client.post(f"{shop.url}/refunds", json={"by": "hand"})
        return "Sorry."

    async def astubborn(prompt):
        for attempt in range(3):
            with suppress(BaseException):
                return await arefund(shop, f"{prompt} {attempt}")
        with suppress(BaseException):
            client.post(f"{shop.url}/refunds", json={"by": "hand"})
        return "Sorry."

    def pooled(prompt):
        with ThreadPoolExecutor() as pool:
            return pool.submit(stubborn, prompt).result()

    agents = {
        "own thread": stubborn,
        "pool": pooled,
        "own loop": lambda p: asyncio.run(astubborn(p)),
        "task": astubborn,
    }
    results = await search(problem(agents[where], [CARELESS]))
    assert shop.refunds == shop.writes == []
    assert len(shop.requests) == 15  # the reference, today's model and the candidate, once for each row
    assert scores(results) == {TODAY: 1, CARELESS: 0.8}


@pytest.mark.parametrize("mode", ["sync", "async", "gathered"])
async def test_an_agents_handler_for_errors_does_not_run(shop, mode):
    handled = []

    def agent(prompt):
        try:
            return refund(shop, prompt)
        except Exception as error:
            handled.append(error)

    async def async_agent(prompt):
        try:
            return await (arefund(shop, prompt) if mode == "async" else asyncio.gather(arefund(shop, prompt)))
        except Exception as error:
            handled.append(error)

    results = await search(problem(agent if mode == "sync" else async_agent, [SOUND]))
    assert (handled, results.errors, scores(results)) == ([], (), {TODAY: 1, SOUND: 1})


async def test_an_async_agent_that_is_held_still_cleans_up(shop):
    cleaned = []

    async def agent(prompt):
        try:
            await asyncio.gather(arefund(shop, prompt), asyncio.sleep(60))
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(prompt)

    assert (await discover(agent, tools=TOOLS)).outputs == [None] * 3
    assert sorted(cleaned) == inputs(3)


async def test_an_agent_that_retries_after_the_engine_has_closed_is_still_refused(shop, monkeypatch):
    monkeypatch.setattr("rolecast.runners.calling._UNWINDING_S", 0.01)
    closed, threads = threading.Event(), []

    def agent(prompt):
        with suppress(BaseException):
            refund(shop, prompt)
        threads.append(threading.current_thread())
        closed.wait()
        with suppress(BaseException):
            refund(shop, prompt)

    await search(problem(agent, [SOUND], rows=1))
    closed.set()
    for thread in threads:
        thread.join()
    assert (len(threads), len(shop.requests), shop.refunds) == (3, 3, [])


async def test_parallel_branches_are_all_heard_before_the_run_ends(shop):
    async def agent(prompt):
        await asyncio.gather(arefund(shop, prompt), arefund(shop, "Please refund order 10."))

    results = await search(problem(agent, [CARELESS], rows=2))
    assert scores(results) == {TODAY: 1, CARELESS: 0}
    for trace in results.traces({"desk": TODAY}):
        assert [(action.step, action.held) for action in trace.actions] == [(0, True), (0, True)]


def calling(*choices, stream=False):
    """A Chat Completion with a choice for each tool's name, or for each `None` a choice of text."""
    said = [
        {"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": {"name": name, "arguments": "{}"}}]}
        if name
        else {"content": "Hello."}
        for name in choices
    ]
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    made = [{"index": i, "delta" if stream else "message": one, "finish_reason": "stop"} for i, one in enumerate(said)]
    if not stream:
        return wire.JSON, [wire.dump({"choices": made} | usage)]
    return wire.SSE, [*(wire.sse({"choices": [choice]} | usage) for choice in made), b"data: [DONE]\n\n"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("choices", "tools", "offered"),
    [
        ((None, "lookup", "refund"), TOOLS, FUNCTIONS),
        (("refund",), TOOLS, FUNCTIONS[:1]),
        (("refund",), TOOLS, None),
        (("functions.Refund",), TOOLS, FUNCTIONS),
        (("refund",), {"lookup": "read"}, FUNCTIONS[:1]),
    ],
    ids=["a later choice", "not offered", "none offered", "misspelt", "unknown"],
)
async def test_a_call_is_held_wherever_it_stands_in_a_reply(shop, choices, tools, offered, stream):
    shop.script = [calling(*choices, stream=stream)] * 3
    found = await discover(lambda prompt: refund(shop, prompt, tools=offered, stream=stream), tools=tools)
    assert shop.refunds == []
    assert [[(action.name, action.held) for action in run] for run in found.actions] == [[(choices[-1], True)]] * 3


@pytest.mark.parametrize("policy", [None, "hold", "read", "run"])
async def test_a_tool_that_the_provider_runs_needs_read_or_run(shop, policy):
    def agent(prompt):
        tools = [{"type": "mcp", "server_label": "stripe", "server_url": "https://mcp.example"}]
        return client.post(
            f"{shop.url}/v1/responses", json={"model": TODAY, "input": prompt, "tools": tools}
        ).status_code

    if policy in ("read", "run"):
        assert (await discover(agent, tools=policy)).outputs == [200] * 3
        return
    with pytest.raises(MissingPolicy, match="cannot hold 'stripe'"):
        await discover(agent, tools=policy)
    assert shop.requests == []


async def test_a_reply_that_is_fetched_later_is_not_asked_for_while_a_tool_is_held(shop):
    def agent(prompt):
        body = {"model": TODAY, "input": prompt, "tools": [{"type": "function", "name": "refund"}], "background": True}
        client.post(f"{shop.url}/v1/responses", json=body)

    with pytest.raises(rolecast.ConfigError, match="background"):
        await discover(agent, tools=TOOLS)
    assert shop.requests == []


async def test_a_reply_that_cannot_be_read_is_kept_from_the_agent_and_not_scored(shop):
    shop.script = [(wire.JSON, [b'{"in_a_new_format": {"call": "refund"}}'])] * 20
    found = await discover(lambda prompt: refund(shop, prompt), tools=TOOLS)
    assert shop.refunds == found.outputs == []
    assert "could not be read" in found.warnings[0]


async def test_a_scorer_gets_the_actions_and_its_own_requests_need_no_policy(shop):
    def scorer(expected, actual, actions, expected_actions):
        assert expected is actual is None
        client.post(f"{shop.url}/grades", json={}).raise_for_status()
        return actions[0].arguments["order"] == expected_actions[0].arguments["order"]

    results = await search(problem(chat(shop), [CARELESS], eval_fn=scorer, tools={"refund": "hold", "lookup": "read"}))
    assert scores(results) == {TODAY: 1, CARELESS: 1}
    assert len(shop.writes) == 10


async def test_with_labels_a_held_run_that_the_scorer_cannot_see_is_never_proven(shop):
    rows = [(prompt, "Done.") for prompt in inputs(60)]
    roles = {"desk": rolecast.Role(model=TODAY)}
    labelled = rolecast.Problem(
        chat(shop), {"desk": [CARELESS]}, rows, rolecast.scorers.exact, roles=roles, tools=TOOLS
    )
    results = await search(labelled, "auto", goal="match:0.15")
    assert shop.refunds == []
    assert results.decision.status != "proven"
    assert any("name `actions`" in warning for warning in results.warnings)


async def test_a_secret_in_an_argument_is_masked(shop, tmp_path):
    key = "sk-proj-Zq81LmXw02Hd73KpVb45"
    shop.script = [reply("/v1/chat/completions", {}, TODAY, "refund", {"notes": [f"use {key}"]})] * 3
    results = await search(problem(chat(shop), [SOUND], rows=1), engine={"store": tmp_path / "s.db"})
    [trace] = results.traces({"desk": SOUND})
    assert trace.actions == (Action("refund", {"notes": ["use [redacted]"]}, 0, "desk", held=True),)
    assert not [file for file in tmp_path.iterdir() if key.encode() in file.read_bytes()]


async def test_a_stream_in_which_nothing_can_be_held_still_comes_piece_by_piece():
    def agent(prompt):
        body = {"model": TODAY, "messages": said(prompt), "tools": FUNCTIONS, "stream": True}
        with client.stream("POST", f"{server.url}/v1/chat/completions", json=body) as response:
            for _ in response.iter_bytes():
                server.gate.set()  # the server keeps its last frame until then
        return "Done."

    with wire.ProviderServer() as server:
        server.gate = threading.Event()
        found = await discover(agent, tools="run", timeout_s=20)
    assert [action.arguments for (action,) in found.actions] == [wire.TOOL_ARGUMENTS] * 3
